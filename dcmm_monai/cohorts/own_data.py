"""A user's own images, and what the readers of public image sets share."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dcmm_monai.cohorts.class_folders import read_class_folders
from dcmm_monai.cohorts.cohort import Case, Cohort
from dcmm_monai.cohorts.image_rows import labelled_cohort, unlabelled_cohort
from dcmm_monai.cohorts.image_table import image_tables, named_path, one_of, read_image_table
from dcmm_monai.cohorts.labels import NO_PATIENTS
from dcmm_monai.cohorts.published import passed_over
from dcmm_monai.cohorts.reader import FaultyTable, Reader
from dcmm_monai.cohorts.splits import check_patients
from dcmm_monai.cohorts.subgroups import read_cells
from dcmm_monai.errors import Problems, UserError
from dcmm_monai.files import data_files
from dcmm_monai.tables import Table, is_table, spelling
from dcmm_monai.task import Task

_OWN_LAYOUT = "a folder of images for each class, or a table (CSV, TSV, XLSX) with the columns image, label, patient_id"
_EACH_ALONE = "No table says which pictures belong together, so each is scored as a case of its own."


class ImageReader(Reader):
    """Reads a publisher's layout if it is there, else a user's table or class folders.

    Attributes:
        layout: the publisher's layout, for messages.
        tables: the names of the publisher's table, in lower case, the best first.
    """

    layout = ""
    tables: tuple[str, ...] = ()

    def read_published(self, files: Sequence[Path], task: Task) -> Cohort | None:
        """The cohort, if `files` are laid out as published."""
        return None

    def read_rows(self, table: Table, task: Task) -> Cohort:
        return labelled_cohort(table, task)

    def is_image(self, path: Path) -> bool:
        from dcmm_monai.images.picture import is_picture

        return is_picture(path)

    def read(self, path: Path, task: Task) -> Cohort:
        path = self._existing(path)
        if path.is_dir():
            files = list(data_files(path))
        elif path.name.casefold() in self.tables:
            files = [path, *(file for file in data_files(path.parent) if not is_table(file))]
        elif is_table(path) or path.suffix.casefold() == ".txt":
            files = []
        else:
            raise self._unexpected(path, "is neither a folder nor a table")
        cohort = self.read_published(files, task) or self._read_own(path, files, task)
        names = " or ".join(label.name for label in task.targets)
        if len(cohort.unrated) == len(cohort.cases):
            raise UserError(f"{path}: no {task.case_noun} has a label for {names}")
        cohort = cohort.without(cohort.unrated, f"no label for {names}")
        return replace(cohort, cases=tuple(sorted(cohort.cases, key=lambda case: case.case_id)))

    def read_unlabelled(self, path: Path, task: Task) -> Cohort:
        path = self._existing(path)
        files = list(data_files(path)) if path.is_dir() else [path]
        tables, _ = image_tables(files, task)
        if path.is_dir():
            cohort = self._in_folder(path, files, tables, task)
        elif tables or (is_table(path) and not self.is_image(path)):
            cohort = unlabelled_cohort(tables[0] if tables else read_image_table(path, task), task)
        else:
            cohort = Cohort(task, (Case(path.name, "", path, origin=str(path)),))
        if not cohort.cases and not cohort.exclusions:
            raise UserError(" ".join([f"{path}: holds no images{'.' * bool(cohort.notes)}", *cohort.notes]))
        problems = Problems()
        cases = tuple(_with_dicom_patient(case, problems) for case in cohort.cases)
        problems.raise_if_any()
        return replace(cohort, cases=cases)

    def _in_folder(self, folder: Path, files: Sequence[Path], tables: Sequence[Table], task: Task) -> Cohort:
        """Every image as a case, with what the folder's tables say of it. A task that needs a table goes by that."""
        if (task.case_column or task.covariates) and (table := one_of(tables, folder)):
            cohort = unlabelled_cohort(table, task)
            named = {named_path(row, name) for row in table.rows for name in (*task.image_columns, "mask")}
            unlisted = filter(self.is_image, (file for file in files if file not in named and file != table.path))
            return replace(cohort, notes=passed_over(unlisted, folder, f"not in {table.path.name}"))
        rows = {named_path(row, "image"): row for table in tables for row in table.rows}
        masks = {named_path(row, "mask") for table in tables for row in table.rows if row.value("mask")}
        cases, others = [], []
        for file in (file for file in files if file not in masks and all(file != table.path for table in tables)):
            if not self.is_image(file):
                others.append(file)
                continue
            case, row = Case(file.relative_to(folder).as_posix(), "", file, origin=str(file)), rows.get(file)
            cases.append(replace(case, patient_id=row.value("patient_id"), cells=read_cells(row)) if row else case)
        notes = passed_over(others, folder) + passed_over(filter(masks.__contains__, files), folder, "masks")
        return Cohort(task, tuple(cases), notes=notes + (_EACH_ALONE,) * bool(task.case_column))

    def _read_own(self, path: Path, files: Sequence[Path], task: Task) -> Cohort:
        tables, unused = image_tables(files, task) if path.is_dir() else ([read_image_table(path, task)], [])
        cohort: Cohort | None
        if table := one_of(
            [own for own in tables if own.has(task.findings_column or task.target.name)] or tables, path
        ):
            cohort = self.read_rows(table, task)
        elif not (images := list(filter(self.is_image, files))):
            raise self._unexpected(path, "holds no images", unused)
        else:
            try:
                cohort = read_class_folders(path, images, task)
            except UserError as error:
                raise self._unexpected(path, f"cannot be read as class folders: {error}", unused) from None
            if cohort is None:
                raise self._unexpected(path, "has images, but no table or class folders", unused)
            notes = passed_over(sorted(set(files) - set(images)), path)
            cohort = replace(cohort, notes=(*notes, *(f"Not used: {cause}." for cause in unused)))
        problems = Problems()
        cases = [_with_dicom_patient(case, problems) for case in cohort.cases]
        if task.one_image_per_patient:
            cases = [replace(case, patient_id=case.patient_id or case.case_id) for case in cases]
        with problems.at(""):
            check_patients(cases)
        FaultyTable.raise_if_any(problems, cases)
        return replace(cohort, cases=tuple(cases))

    def _existing(self, path: Path) -> Path:
        if not path.exists():
            raise self._unexpected(path, "does not exist")
        return path.resolve() if path.is_dir() else path.parent.resolve() / path.name

    def _unexpected(self, path: Path, cause: str, details: Sequence[str] = ()) -> UserError:
        expected = "; or ".join(filter(None, [self.layout, _OWN_LAYOUT]))
        return UserError("\n".join([f"{path}: {cause}", *details, f"Expected {expected}."]))


class OwnDataReader(ImageReader):
    """A folder for each class, optionally under train, val and test, or a table."""

    def read(self, path: Path, task: Task) -> Cohort:
        cohort = super().read(path, task)
        if unknown := [case.case_id for case in cohort.cases if not case.patient_id]:
            count = f"{len(unknown):,} of {len(cohort.cases):,}"
            raise UserError(f"{path}: no patient is known for {count} images, such as {unknown[0]}. {NO_PATIENTS}")
        return cohort

    def write_demo(self, folder: Path, task: Task) -> None:
        from dcmm_monai.cohorts.demos.own_data import write_own_data

        write_own_data(folder, task)


def _with_dicom_patient(case: Case, problems: Problems) -> Case:
    if case.patient_id:
        return case
    from dcmm_monai.images.picture import dicom_patient_id

    patients = [patient for file in case.files if (patient := dicom_patient_id(file))]
    if len(set(map(spelling, patients))) > 1:
        problems.add(case.origin, f"the pictures of {case.case_id} are of different patients, by their DICOM headers")
    return replace(case, patient_id=patients[0]) if patients else case
