"""The seven-point checklist dermoscopy set."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from dcmm_monai.cohorts.cohort import Case, Cohort
from dcmm_monai.cohorts.labels import read_votes
from dcmm_monai.cohorts.own_data import ImageReader
from dcmm_monai.cohorts.published import published_table
from dcmm_monai.cohorts.subgroups import read_cells, read_subgroups
from dcmm_monai.errors import Problems, UserError
from dcmm_monai.tables import locate, read_table, spelling
from dcmm_monai.task import Task

_NEVI = ("blue", "clark", "combined", "congenital", "dermal", "recurrent", "reed or spitz")
_DEPTHS = ("in situ", "less than 0.76 mm", "0.76 to 1.5 mm", "more than 1.5 mm")
GROUPS: dict[str, dict[str, tuple[str, ...]]] = {
    "diagnosis": {
        "nevus": tuple(f"{kind} nevus" for kind in _NEVI),
        "melanoma": ("melanoma", *(f"melanoma ({depth})" for depth in _DEPTHS), "melanoma metastasis"),
        "miscellaneous": ("dermatofibroma", "lentigo", "melanosis", "miscellaneous", "vascular lesion"),
    },
    "vascular_structures": {
        "regular": ("arborizing", "comma", "hairpin", "within regression", "wreath"),
        "irregular": ("dotted", "linear irregular"),
    },
    "pigmentation": {
        "regular": ("diffuse regular", "localized regular"),
        "irregular": ("diffuse irregular", "localized irregular"),
    },
    "regression_structures": {"present": ("blue areas", "white areas", "combinations")},
}
INDEX_FILES = {"train": "train_indexes.csv", "val": "valid_indexes.csv", "test": "test_indexes.csv"}


class Derm7ptReader(ImageReader):
    layout = "release_v0/images/ beside release_v0/meta/{meta,train_indexes,valid_indexes,test_indexes}.csv"
    tables = ("meta.csv",)

    def read_published(self, files: Sequence[Path], task: Task) -> Cohort | None:
        source = published_table(files, self.tables)
        if not source or source.parent.name.casefold() != "meta":
            return None
        table = read_table(source, ["case_num", "derm", *(label.name for label in task.labels)])
        table = table.recoded({name: partial(_grouped, name) for name in GROUPS})
        images = locate(source.parents[1], "images")
        problems, cases = Problems(), dict[str, Case]()
        splits = _splits(source.parent, len(table.rows), problems)
        for index, row in enumerate(table.rows):
            votes, number = read_votes([row], task, problems), row["case_num"]
            with problems.at(row.where):
                if not number or number in cases:
                    raise UserError(f"case_num {number!r} is blank or used twice")
                if index not in splits:
                    raise UserError(f"none of {', '.join(INDEX_FILES.values())} has its index, {index}")
                subgroups = read_subgroups(row, ["sex", "location", "level_of_diagnostic_difficulty"])
                image = row.path("derm", images)
                case = Case(number, number, image, votes, (), subgroups, splits[index], origin=row.where)
                cases[number] = replace(case, cells=read_cells(row))
        problems.raise_if_any()
        note = "The release names no patients: each lesion counts as one."
        return Cohort(task, tuple(cases.values()), notes=(note,), register="derm7pt")

    def write_demo(self, folder: Path, task: Task) -> None:
        from dcmm_monai.cohorts.demos.lesions import write_derm7pt

        write_derm7pt(folder, GROUPS, INDEX_FILES)


def _grouped(column: str, text: str) -> str:
    return next((name for name, raw in GROUPS[column].items() if spelling(text) in raw), text)


def _splits(folder: Path, count: int, problems: Problems) -> dict[int, str]:
    splits: dict[int, str] = {}
    for split, name in INDEX_FILES.items():
        for row in read_table(locate(folder, name), ["indexes"]).rows:
            if not row["indexes"].isdecimal() or (index := int(row["indexes"])) >= count:
                problems.add(row.where, f"{row['indexes']!r} is not an index of meta.csv's {count} rows")
            elif splits.setdefault(index, split) != split:
                problems.add(row.where, f"index {index} is also in {INDEX_FILES[splits[index]]}")
    return splits
