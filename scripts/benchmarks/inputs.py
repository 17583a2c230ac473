"""Reading and preparing images, against pylidc and against a first look."""

import importlib
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from dcmm_monai.cohorts import LidcReader
from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.cohorts.pylidc_database import group_outlines, read_scans
from dcmm_monai.images import series
from dcmm_monai.runs.bundle import Bundle
from scripts.benchmarks.measure import Line, Options, medians, seconds

real_pylidc = importlib.import_module("tests.lidc_reference").real_pylidc


def grouping(options: Options) -> Iterator[Line]:
    ours: dict[str, list[list[int]]] = {}
    theirs: dict[str, list[list[int]]] = {}

    def with_ours() -> None:
        for scan in read_scans():
            ours[scan.series_uid] = [[outline.id for outline in group] for group in group_outlines(scan)]

    def with_pylidc() -> None:
        with real_pylidc() as pylidc:
            for scan in pylidc.query(pylidc.Scan):
                groups = scan.cluster_annotations(verbose=False)
                theirs[scan.series_instance_uid] = [[outline.id for outline in group] for group in groups]

    own, other = seconds(with_ours), seconds(with_pylidc)
    what = f"the outlines of {len(ours):,} scans into nodules, {'the same' if ours == theirs else 'OTHERS'} as pylidc's"
    yield Line(what, f"{own:.2f} s", f"`cluster_annotations()`: {other:.0f} s", own / other)


def crops(options: Options) -> Iterator[Line]:
    """Each round reads a new copy of the series, so that nothing remembered from an earlier one helps."""
    bundle, rounds = Bundle.open("lidc_hiervit"), 9
    copies = [Path(shutil.copytree(options.data / "LIDC-IDRI", f"series-{n}")).absolute() for n in range(rounds + 1)]

    def our_cases(folder: Path) -> tuple[Case, ...]:
        return LidcReader().read(folder, bundle.task).cases

    def our_crops(cases: tuple[Case, ...]) -> None:
        for case in cases:
            bundle.input.examine(case, bundle.preprocessing, None)

    with real_pylidc(options.data / "LIDC-IDRI") as pylidc:

        def their_scan() -> Any:
            query = pylidc.query(pylidc.Scan)
            query.session.expunge_all()
            return query.filter(pylidc.Scan.patient_id == "LIDC-IDRI-0001").one()

        def their_crops(scan: Any) -> None:
            volume = scan.to_volume(verbose=False)
            for outline in scan.annotations:
                volume[outline.bbox()].copy(), outline.boolean_mask()

        cohorts, scan, folders = iter([*map(our_cases, copies)]), their_scan(), iter(copies)
        for start, ours, theirs in (
            ("with the outlines at hand", lambda: our_crops(next(cohorts)), lambda: their_crops(scan)),
            ("with their look-up", lambda: our_crops(our_cases(next(folders))), lambda: their_crops(their_scan())),
        ):
            own, other = medians(ours, theirs, rounds=rounds)
            yield Line(
                f"from a DICOM series to a nodule's crops, {start}",
                f"{own:.3f} s",
                f"pylidc: {other:.2f} s",
                own / other,
            )


def archive(options: Options) -> Iterator[Line]:
    """Finding the series among links to one scan's files, of which one changes before the second look."""
    files = list(Path(shutil.copytree(options.data / "LIDC-IDRI", "scan")).rglob("*.dcm"))
    (folder := Path("archive")).mkdir()
    for number in range((count := options.cases or 20_000) - 1):
        (folder / f"{number}.dcm").hardlink_to(files[number % len(files)])
    changing = Path(shutil.copyfile(files[0], folder / "changing.dcm"))
    look = partial(series.find_series, folder, cache=Path("cache"))
    first = seconds(look)
    changing.touch()
    with patch.object(series, "read_instance", wraps=series.read_instance) as reading:
        second = seconds(look)
    ours = f"{second:.2f} s; headers read: {reading.call_count}"
    yield Line(
        f"a second look at {count:,} DICOM files, one changed", ours, f"the first: {first:.2f} s", second / first
    )
