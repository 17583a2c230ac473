import pytest

from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.runs.lineage import Lineage, Source


def cohort(*rows):
    """Cases and their facts, from (patient, fingerprint, DICOM key)."""
    cases = [Case(str(index), row[0], ()) for index, row in enumerate(rows)]
    keys = ("fingerprint", "patient_key")
    return cases, {str(index): dict(zip(keys, row[1:], strict=False)) for index, row in enumerate(rows)}


@pytest.mark.parametrize(
    ("rows", "register", "seen", "namesakes"),
    [
        ([("renamed", "image 1"), ("new", "image 3")], "", {"renamed"}, set()),
        ([("renamed", "image 3", "header 2")], "", {"renamed"}, set()),
        ([("P1", "image 3")], "", {"P1"}, {"P1"}),
        ([("p1", "image 3")], "LIDC", {"p1"}, set()),
        ([("P1", "image 1"), ("P2", "image 3"), ("P3", "image 4")], "", {"P1", "P2"}, set()),
    ],
)
def test_who_counts_as_seen(tmp_path, rows, register, seen, namesakes):
    Lineage((Source.of(*cohort(("P1", "image 1"), ("P2", "image 2", "header 2")), "LIDC"),)).save(tmp_path / "a.json")
    assert "P1" not in (tmp_path / "a.json").read_text(encoding="utf-8")
    lineage = Lineage.load(tmp_path / "a.json")
    assert lineage.seen(*cohort(*rows), register, other_numbering=False) == (seen, namesakes)
    assert lineage.seen(*cohort(*rows), register, other_numbering=True) == (seen - namesakes, set())
