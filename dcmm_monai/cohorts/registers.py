"""The public collections behind `Cohort.register`: whom to credit, and what of them a shared model may hold."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PublicSet:
    """One collection.

    Attributes:
        patients: the form of its patient identifiers. Empty if they may not be passed on.
        licence: empty unless it is known to let anyone pass the pictures on, with credit.
        everyone: all its patient identifiers, where they can be counted off.
    """

    credit: str
    patients: str
    licence: str = ""
    everyone: tuple[str, ...] = ()


PUBLIC_SETS = {
    "LIDC-IDRI": PublicSet(
        "Armato et al. 2011, The Cancer Imaging Archive, doi:10.7937/K9/TCIA.2015.LO9QL9SX; rated and outlined by the "
        "LIDC radiologists",
        r"LIDC-IDRI-\d{4}",
        "CC BY 3.0",
        tuple(f"LIDC-IDRI-{number:04}" for number in range(1, 1013)),
    ),
    "ChestXray": PublicSet(
        "Kermany et al. 2018, doi:10.17632/rscbjbr9sj.2; graded by the study's physicians",
        r"person\d+_(bacteria|virus)|(NORMAL2-)?IM-\d+",
        "CC BY 4.0",
    ),
    "derm7pt": PublicSet("Kawahara et al. 2019", r"\d{1,4}"),
    "SIIM-ACR": PublicSet(
        "the SIIM-ACR Pneumothorax Segmentation challenge; outlined by radiologists of SIIM and the Society of "
        "Thoracic Radiology",
        r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    ),
    "INbreast": PublicSet("Moreira et al. 2012, doi:10.1016/j.acra.2011.09.014", r"[0-9a-f]{16}"),
    "EyeDisease": PublicSet("the four-class collection of fundus photographs, from IDRiD, HRF and others", r"\d{1,5}"),
    "ABIDE": PublicSet("Di Martino et al. 2014; preprocessed by the Preprocessed Connectomes Project", r"5\d{4}"),
    "ADNI": PublicSet("the Alzheimer's Disease Neuroimaging Initiative", ""),  # given out only on application
}
