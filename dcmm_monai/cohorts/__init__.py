"""One reader for each data set, all giving one Cohort; splits and duplicates."""

from dcmm_monai.cohorts.adni import AdniReader
from dcmm_monai.cohorts.chest_xray import ChestXrayReader
from dcmm_monai.cohorts.derm7pt import Derm7ptReader
from dcmm_monai.cohorts.duplicates import link_duplicates
from dcmm_monai.cohorts.eye_disease import EyeDiseaseReader
from dcmm_monai.cohorts.inbreast import InbreastReader
from dcmm_monai.cohorts.lidc import LidcReader
from dcmm_monai.cohorts.own_data import OwnDataReader
from dcmm_monai.cohorts.siim import SiimReader
from dcmm_monai.cohorts.splits import check_split, count_folds, split_cohort
from dcmm_monai.cohorts.summary import describe
from dcmm_monai.cohorts.thinning import Thinning

__all__ = [
    "AdniReader",
    "ChestXrayReader",
    "Derm7ptReader",
    "EyeDiseaseReader",
    "InbreastReader",
    "LidcReader",
    "OwnDataReader",
    "SiimReader",
    "Thinning",
    "check_split",
    "count_folds",
    "describe",
    "link_duplicates",
    "split_cohort",
]
