import pytest
from pydicom import Dataset

from dcmm_monai.images.metadata import FACT_TAGS, dicom_facts

pytestmark = pytest.mark.filterwarnings("ignore:Invalid value")


def facts(**tags):
    assert set(tags) <= set(FACT_TAGS)
    header = Dataset()
    header.update(tags)
    return dicom_facts(header)


def test_only_what_is_known_is_given():
    found = facts(Modality="CR", PatientSex="F", ViewPosition="", Laterality="L", SliceThickness=0, PatientAge="000Y")
    assert found == {"modality": "CR", "sex": "F", "laterality": "L"}


@pytest.mark.parametrize(("stated", "years"), [("045Y", 45), ("018M", 1.5), ("45", 45), ("", 30), ("413", None)])
def test_age(stated, years):
    found = facts(PatientAge=stated, PatientBirthDate="19800601", StudyDate="20100601")
    assert found.get("age_years") == pytest.approx(years, abs=0.01)


def test_the_patient_key_tells_hospitals_apart_and_needs_more_than_an_identifier():
    here, there = (facts(PatientID="001", InstitutionName=name)["patient_key"] for name in ("North", "South"))
    assert here != there
    assert here == facts(PatientID="001", InstitutionName="NORTH")["patient_key"]
    assert not facts(PatientID="001", InstitutionName="Anonymized", PatientBirthDate="19000101")
    assert not facts(PatientID="removed", InstitutionName="North")


def test_numbered_pseudonyms_are_patients():
    keys = {facts(PatientID=name, InstitutionName="North")["patient_key"] for name in ("ANON001", "Anon_02")}
    assert len(keys) == 2
