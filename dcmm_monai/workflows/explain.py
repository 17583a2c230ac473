"""Explanations as files: a folder for one case, or many with an index page."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from dcmm_monai.engines.tables import Predictions
from dcmm_monai.errors import Problems, UserError
from dcmm_monai.explain import Explanation, wording
from dcmm_monai.files import atomic, write_json, write_text
from dcmm_monai.images.nifti import write_mask
from dcmm_monai.model import Model, Nodule
from dcmm_monai.networks import ViT
from dcmm_monai.reports.case import case_page, index_entry, index_page
from dcmm_monai.tables import is_table
from dcmm_monai.workflows.infer import raise_failures
from dcmm_monai.workflows.results import results_folder, write_predictions

PAGE = "explanation.html"


def save_explanation(
    why: Explanation,
    folder: Path,
    title: str = "",
    other_patients: bool = True,
    dicom: bool = False,
    comparison: Explanation | None = None,
) -> Path:
    """Args:
    other_patients: whether the page shows the similar cases' pictures.
    dicom: whether to write the result as DICOM too.
    comparison: a plain ViT's explanation of the same case, whose attention is shown beside this one's.
    """
    with results_folder(folder.expanduser().absolute(), "") as folder:
        run = why.fold.bundle.root
        pages = {"report": (run.parent if len(why.readings) > 1 else run) / "report.html", "atlas": run / "atlas.html"}
        links = {
            name: Path(os.path.relpath(page, folder.resolve())).as_posix()
            for name, page in pages.items()
            if page.is_file()
        }
        page = case_page(why, title, other_patients, comparison, links)
        if dicom:
            from dcmm_monai.dicom import write_results

            write_results(why, folder / "dicom")
        for row in why.rows:
            for name, values in why.maps_on(row).items():
                with atomic(folder / "maps" / f"{name}{f'-picture_{row + 1}' * (row != why.row)}.npy") as draft:
                    np.save(draft, values)
        if why.lesion and why.lesion.outline:
            write_mask(why.lesion.outline.within(why.lesion.volume.shape), why.lesion.volume, folder / "outline.nii.gz")
        write_predictions(folder, why.predictions)
        write_json(folder / "explanation.json", why.to_dict())
        write_text(folder / PAGE, page)
    return folder


def holds_many(model: Model, source: Any) -> bool:
    """A table, a folder of pictures, or a file with several marks. A matrix may look like a table."""
    if isinstance(source, Nodule):
        return source.marks is not None and len(model.read(source).cases) > 1
    if not isinstance(source, Path) or not source.exists():
        return False
    if source.is_dir():
        return not model.folds[0].input.marked or any(map(is_table, source.iterdir()))
    if not is_table(source):
        return False
    images = [case.image for case in model.read(source).cases]
    return not (len(images) == 1 and isinstance(images[0], Path) and images[0].resolve() == source.resolve())


def explain_case(
    model: Model,
    case: Any,
    output_dir: Path,
    asked: Mapping[str, Any],
    compare_with: Path | None = None,
    **options: Any,
) -> None:
    """`asked` are arguments of `Model.explain`, and `options` of `save_explanation`."""
    with results_folder(output_dir.absolute(), "") as folder:
        other = _plain_vit(compare_with, model) if compare_with else None
        why = model.explain(case, **asked)
        save_explanation(why, folder, comparison=other.explain(case, **asked) if other else None, **options)
    lines = [*wording.cautions(why), *wording.results(why), *wording.terms(why), *wording.sizes(why)]
    lines += ["To have a result all the same, add --insist."] * (not why.has_result)
    print(*lines, f"Research use only. Open {folder / PAGE}", sep="\n")


def explain_cases(
    model: Model, data: Any, output_dir: Path, asked: Mapping[str, Any], title: str = "", **options: Any
) -> None:
    """Each case gets a numbered folder. Those that can be read are written before the others are raised."""
    with results_folder(output_dir.absolute(), "") as folder:
        cohort, problems, entries, tables = model.read(data), Problems(), [], list[Predictions]()
        for number, case in enumerate(tqdm(cohort.cases, "Explaining", unit="case", delay=2), 1):
            with problems.at(case.origin):
                why, place = model.explain(case, **asked), Path("cases", str(number).zfill(len(str(len(cohort.cases)))))
                save_explanation(why, folder / place, title, **options)
                entries.append(index_entry(why, (place / PAGE).as_posix()))
                tables.append(why.predictions)
        for exclusion in cohort.exclusions:
            problems.add(exclusion.case_id, exclusion.reason)
        if tables:
            slices = [each.slices for each in tables if each.slices is not None]
            write_predictions(
                folder, Predictions(pd.concat([each.cases for each in tables]), pd.concat(slices) if slices else None)
            )
            write_text(folder / "index.html", index_page(entries, model.name, model.demo, title))
            print(
                *[wording.DEMO] * model.demo,
                *cohort.notes,
                f"Explained {len(tables)} cases. Open {folder / 'index.html'}",
                sep="\n",
            )
        raise_failures(problems, folder)


def _plain_vit(run: Path, model: Model) -> Model:
    other, network = Model.load(run, model.bundle.config["device"]), model.folds[0].network
    if not isinstance(network, ViT):
        raise UserError(f"--compare-with is for a DCMM run, and this is a {type(network).__name__}")
    if type(other.folds[0].network) is not ViT:
        raise UserError(
            f"{run}: holds a {type(other.folds[0].network).__name__}; give a run trained with --baseline vit"
        )
    ours, theirs = ((own.name, own.values, own.question) for own in (model.task.target, other.task.target))
    if ours != theirs:
        raise UserError(f"{run}: predicts {theirs[0]} ({', '.join(theirs[1])}), not {ours[0]} ({', '.join(ours[1])})")
    return other
