"""Write public data sets as the tables that `dcmm-monai new` reads, to try it on a hospital's kinds of data.

Give the folder of each set that you have. docs/datasets.md has the commands that use the tables.
"""

import argparse
import csv
import random
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from dcmm_monai.cohorts import AdniReader, ChestXrayReader, Derm7ptReader, InbreastReader
from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.cohorts.reader import Reader
from dcmm_monai.errors import UserError, reported
from dcmm_monai.runs.shipped import SHIPPED
from dcmm_monai.tables import locate, read_table
from dcmm_monai.task import Task

Rows = list[dict[str, object]]
_DESCRIPTORS = ("Shape", "Margin", "Echogenicity", "Posterior_features", "Halo", "Calcifications", "Skin_thickening")
_SIGNS = {  # a finding, and the column and the starts of the cells that show it
    "irregular shape": ("Shape", ("irregular",)),
    "uncircumscribed margin": ("Margin", ("not circumscribed",)),
    "shadowing": ("Posterior_features", ("shadowing", "combined")),
    "halo": ("Halo", ("yes",)),
    "calcifications": ("Calcifications", ("in a mass", "intraductal")),
}


def derm7pt(folder: Path) -> dict[str, Rows]:
    rows = []
    for case, row in _published(Derm7ptReader(), "derm7pt_hiervit", folder):
        images = next(parent for parent in case.files[0].parents if parent.name.casefold() == "images")
        own = {"case_id": case.case_id, "derm": row.pop("image"), "clinic": locate(images, case.cell("clinic"))}
        rows.append(own | row | {"split": case.split, "elevation": case.cell("elevation")})
    return {"derm7pt": rows}


def inbreast(folder: Path) -> dict[str, Rows]:
    """A breast on one day is malignant if any of its views is. One view is its oblique one, where it has that."""
    breasts = defaultdict(list)
    for case, row in _published(InbreastReader(), "inbreast_dcmm", folder):
        breasts[f"{case.patient_id}_{case.cell('Laterality')}_{case.cell('Acquisition date')}"].append(row)
    views: Rows = []
    for breast, rows in sorted(breasts.items()):
        label = "malignant" if any("malignant" in row.values() for row in rows) else "not malignant"
        for number, row in enumerate(sorted(rows, key=lambda row: row["view"] == "cc"), 1):
            kept = {name: row.get(name, "") for name in ("image", "patient_id", "view", "acr")}
            views.append({"case_id": f"{breast}_{number}", "breast": breast, "label": label} | kept)
    oblique = [row | {"case_id": row["breast"]} for row in views if str(row["case_id"]).endswith("_1")]
    return {"inbreast": views, "inbreast_one_view": oblique}


def abide(folder: Path) -> dict[str, Rows]:
    return {"abide": [row for _, row in _published(AdniReader(), "adni_dcmm", folder)]}


def chestxray(folder: Path) -> dict[str, Rows]:
    """The test folder's patients in two halves, drawn within each class."""
    rows = [row for case, row in _published(ChestXrayReader(), "chestxray_dcmm", folder) if case.split == "test"]
    patients = sorted({(str(row["diagnosis"]), str(row["patient_id"])) for row in rows})
    random.Random(0).shuffle(patients)
    first = {patient for _, patient in sorted(patients, key=lambda item: item[0])[::2]}
    return {
        "chestxray_calibration": [row for row in rows if row["patient_id"] in first],
        "chestxray_held_out": [row for row in rows if row["patient_id"] not in first],
    }


def tuberculosis(folder: Path) -> dict[str, Rows]:
    """A file's name holds its hospital, its patient and its class, as in CHNCXR_0001_0.png."""
    tables: dict[str, Rows] = {}
    for site, start in (("shenzhen", "CHNCXR"), ("montgomery", "MCUCXR")):
        files = [file for file in sorted(folder.rglob(f"{start}_*_[01].png")) if "mask" not in file.parent.name.lower()]
        tables[site] = [
            {"image": file, "patient_id": file.stem[:-2], "site": site}
            | {"label": ("normal", "tuberculosis")[int(file.stem[-1])]}
            for file in files
        ]
    return {"tuberculosis": [row for rows in tables.values() for row in rows], **tables}


def breast(folder: Path) -> dict[str, Rows]:
    """The four scans without a lesion have no descriptors, and are left out."""
    if not (books := sorted(folder.rglob("BrEaST*.xlsx"))):
        raise UserError(f"{folder}: holds no workbook named like BrEaST-Lesions-USG-clinical-data-Dec-15-2023.xlsx")
    files, rows = {file.name: file for file in folder.rglob("case*.png")}, Rows()
    for row in read_table(books[0], ["CaseID", "Classification"]).rows:
        if row["Classification"] != "normal":
            signs = [sign for sign, (column, starts) in _SIGNS.items() if row[column].startswith(starts)]
            rows.append(
                {"image": files[row["Image_filename"]], "mask": files[row["Mask_tumor_filename"]]}
                | {"patient_id": row["CaseID"], "label": row["Classification"], "age": row["Age"]}
                | {name.lower(): row[name] for name in _DESCRIPTORS}
                | {"findings": "|".join(signs) or "no finding"}
            )
    return {"breast": rows}


def _published(reader: Reader, bundle: str, folder: Path) -> list[tuple[Case, dict[str, object]]]:
    """Each case as a shipped bundle reads it, with its row."""
    cohort = reader.read(folder, Task.load(SHIPPED / bundle / "configs" / "task.json"))
    labels = cohort.task.labels
    return [
        (
            case,
            {"image": case.image, "patient_id": case.patient_id or case.case_id}
            | {label.name: label.spell(case.votes[label.name][0]) for label in labels}
            | dict(case.subgroups),
        )
        for case in cohort.cases
    ]


def main() -> None:
    sets: list[Callable[[Path], dict[str, Rows]]] = [derm7pt, inbreast, abide, chestxray, tuberculosis, breast]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output-dir", type=Path, required=True, metavar="OUT")
    for tables in sets:
        parser.add_argument(f"--{tables.__name__}", type=Path, metavar="FOLDER")
    args = parser.parse_args()
    with reported():
        args.output_dir.mkdir(parents=True, exist_ok=True)
        for tables in (tables for tables in sets if getattr(args, tables.__name__)):
            for name, rows in tables(getattr(args, tables.__name__).resolve()).items():
                with (path := args.output_dir / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
                    writer = csv.DictWriter(file, list(dict.fromkeys(column for row in rows for column in row)))
                    writer.writeheader()
                    writer.writerows(rows)
                print(f"{path}: {len(rows):,} rows")


if __name__ == "__main__":
    main()
