"""Which images and patients a model and its parents learned from, as hashes."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.errors import UserError
from dcmm_monai.files import read_json, write_json
from dcmm_monai.tables import read_written_table, spelling

LINEAGE = "lineage.json"
TRAINED_ON = "trained_on.json"  # in its place in a shared model: by public set, the identifiers of its patients
UNCHECKED = "Overlap with the model's training patients could not be checked: it came without lineage.json."
Facts = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Source:
    """One run's training and validation data.

    Attributes:
        images: each image's fingerprint, with the hash of its patient's identifier.
        patients: hashes of those identifiers.
        dicom_patients: hashes of the institution, identifier and birth date in DICOM headers.
    """

    register: str
    images: dict[str, str]
    patients: list[str]
    dicom_patients: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, cases: Iterable[Case], facts: Facts, register: str) -> "Source":
        known = [(facts[case.case_id], _hash(case.patient_id)) for case in cases]
        return cls(
            register,
            images={own: patient for fact, patient in known for own in _fingerprints(fact)},
            patients=sorted({patient for _, patient in known}),
            dicom_patients=sorted({fact["patient_key"] for fact, _ in known if "patient_key" in fact}),
        )

    def named(self, candidates: Iterable[str]) -> set[str]:
        """Its patients' identifiers, if all are among `candidates`, and otherwise none."""
        names, hashes = {_hash(name): name for name in candidates}, set(self.patients) - {_hash("")}
        return {names[hashed] for hashed in hashes} if hashes <= names.keys() else set()


@dataclass(frozen=True)
class Lineage:
    """It is `complete` unless the model, or a parent, came without its record."""

    sources: tuple[Source, ...] = ()
    complete: bool = True

    @classmethod
    def load(cls, path: Path) -> "Lineage":
        if not path.exists():
            public = read_json(listed) if (listed := path.with_name(TRAINED_ON)).is_file() else {}
            return cls(tuple(Source(name, {}, list(map(_hash, own))) for name, own in public.items()), complete=False)
        try:
            content = read_json(path)
            return cls(tuple(Source(**source) for source in content["sources"]), content.get("complete", True))
        except (KeyError, TypeError) as error:
            raise UserError(f"{path}: damaged ({error})") from error

    def save(self, path: Path) -> None:
        write_json(path, {"sources": [vars(source) for source in self.sources], "complete": self.complete})

    def __add__(self, other: "Lineage") -> "Lineage":
        return Lineage(self.sources + other.sources, self.complete and other.complete)

    def has_image(self, facts: Mapping[str, Any]) -> bool:
        return any(own in source.images for source in self.sources for own in _fingerprints(facts))

    def seen(
        self, cases: Iterable[Case], facts: Facts, register: str, other_numbering: bool
    ) -> tuple[set[str], set[str]]:
        """The patients among `cases` who count as learned from, and those of them who only share an identifier.

        A patient is known by an image, by the DICOM header, or by the identifier. That last is not enough where the
        user states `other_numbering`, unless both data sets draw on one register after all: a public one, or one
        shown by an image that both hold under one identifier.
        """
        known = [(case.patient_id, _hash(case.patient_id), facts[case.case_id]) for case in cases]
        seen, namesakes = set(), set()
        for source in self.sources:
            patients, keys = set(source.patients), set(source.dicom_patients)
            one_register = bool(register and register == source.register) or any(
                source.images.get(own) == hashed for _, hashed, fact in known for own in _fingerprints(fact)
            )
            for patient, hashed, fact in known:
                copied, named = any(own in source.images for own in _fingerprints(fact)), hashed in patients
                if copied or fact.get("patient_key") in keys or (named and one_register):
                    seen.add(patient)
                elif named and not other_numbering and not (register and source.register):
                    namesakes.add(patient)
        return seen | namesakes, namesakes - seen


def rows_of_patient(run: Path, case: Case, facts: Mapping[str, Any]) -> set[int]:
    """The rows of the run's `splits.csv` that are this case's patient's, as far as the run can tell."""
    if not (run / "splits.csv").is_file() or not (run / LINEAGE).is_file():
        return set()
    images, rows = _patients_of(run, (run / LINEAGE).stat().st_mtime_ns)
    hashes = {_hash(case.patient_id), *map(images.get, _fingerprints(facts))} - {_hash("")}
    return {row for row, hashed in enumerate(rows) if hashed in hashes}


@lru_cache(maxsize=8)
def _patients_of(run: Path, changed: int) -> tuple[dict[str, str], list[str]]:
    images = {
        image: patient for source in Lineage.load(run / LINEAGE).sources for image, patient in source.images.items()
    }
    return images, list(map(_hash, read_written_table(run / "splits.csv")["patient_id"]))


def _fingerprints(facts: Mapping[str, Any]) -> list[str]:
    return facts.get("fingerprints") or [facts["fingerprint"]]


def _hash(patient_id: str) -> str:
    return hashlib.sha256(spelling(patient_id).encode()).hexdigest()
