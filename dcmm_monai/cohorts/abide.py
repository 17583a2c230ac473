"""ABIDE I as the Preprocessed Connectomes Project ships it: a table of people, and a file for each."""

import re
from collections.abc import Sequence
from pathlib import Path

from dcmm_monai.cohorts.cohort import Case, Cohort
from dcmm_monai.cohorts.labels import whole
from dcmm_monai.cohorts.published import by_key, published_table
from dcmm_monai.cohorts.subgroups import read_cells
from dcmm_monai.errors import Problems, UserError
from dcmm_monai.tables import read_table, spelling
from dcmm_monai.task import Task

TABLES = ("phenotypic_v1_0b_preprocessed1.csv", "phenotypic_v1_0b_preprocessed.csv", "phenotypic_v1_0b.csv")
_NAMES = (  # a person's number and the atlas; the later is preferred
    re.compile(r".+_00(\d{5})_rois_(\w+)\.1d", re.IGNORECASE),
    re.compile(r"(\d{5})_(\w+)_correlation\.mat", re.IGNORECASE),
)
_DIAGNOSES, _SEXES = {"2": "control", "1": "autism"}, {"1": "male", "2": "female"}


def read_abide(files: Sequence[Path], task: Task, labelled: bool = True) -> Cohort | None:
    """One case for each person who has a file; None if `files` are not ABIDE's."""
    if not (source := published_table(files, TABLES)):
        return None
    scans, notes = _scans(files)
    if not scans:
        return None
    problems, cases, absent = Problems(), dict[str, Case](), 0
    for row in read_table(source, ["SUB_ID", "SITE_ID", "DX_GROUP"]).rows:
        if (person := whole(row["SUB_ID"]).lstrip("0")) not in scans:
            absent += 1
            continue
        with problems.at(row.where):
            if person in cases:
                raise UserError(f"SUB_ID {person} is in {cases[person].origin} too")
            if labelled and whole(row["DX_GROUP"]) not in _DIAGNOSES:
                raise UserError(f"DX_GROUP is {row['DX_GROUP']!r}, which is neither 1 (autism) nor 2 (control)")
            votes = {task.target.name: (task.target.parse(_DIAGNOSES[whole(row["DX_GROUP"])]),)} if labelled else {}
            site = re.sub(r"_\d$", "", spelling(row["SITE_ID"]))  # UM_1 and UM_2 are two samples of one site.
            given = {"site": site, "age": row.value("AGE_AT_SCAN"), "sex": _SEXES.get(whole(row["SEX"]), "")}
            groups = {name: value for name, value in given.items() if value}
            cases[person] = Case(
                person, person, scans[person], votes, (), groups, origin=row.where, cells=read_cells(row)
            )
    problems.raise_if_any()
    unlisted = [Case(person, person, file, origin=str(file)) for person, file in scans.items() if person not in cases]
    notes += (f"{absent:,} people of {source.name} have no file.",) if absent else ()
    return Cohort(task, (*cases.values(), *unlisted), notes=notes, register="ABIDE")


def _scans(files: Sequence[Path]) -> tuple[dict[str, Path], tuple[str, ...]]:
    kinds = [{file: match for file in files if (match := name.fullmatch(file.name))} for name in _NAMES]
    if len(atlases := {match[2].casefold() for kind in kinds for match in kind.values()}) > 1:
        raise UserError(f"the ABIDE folder has files of the atlases {', '.join(sorted(atlases))}; keep those of one")
    people = {file: match[1] for kind in kinds for file, match in kind.items()}
    (series, _), (matrices, _) = (by_key(kind, people.__getitem__) for kind in kinds)
    note = (
        f"{len(matrices):,} people are read from correlations (.mat), and {len(series.keys() - matrices):,} from time"
    )
    return series | matrices, (f"{note} series (.1D).",)
