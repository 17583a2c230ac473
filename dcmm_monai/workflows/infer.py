"""Inference: predictions for cases that need no labels."""

from pathlib import Path

import pandas as pd

from dcmm_monai.errors import Problems, UserError
from dcmm_monai.explain.wording import DEMO
from dcmm_monai.metrics.columns import with_result
from dcmm_monai.model import Model
from dcmm_monai.runs.bundle import Bundle
from dcmm_monai.runs.settings import path_setting
from dcmm_monai.tables import write_table
from dcmm_monai.workflows.data import existing
from dcmm_monai.workflows.results import results_folder, write_predictions


def infer(bundle: Bundle) -> Path:
    """Every readable case is written before the others are raised as one error."""
    model, problems = Model(bundle), Problems()
    with results_folder(path_setting(bundle.config, "output_dir"), "inference" + "-demo" * model.demo) as folder:
        cohort = model.read(existing(path_setting(bundle.config, "dataset_dir")))
        predictions = model.tabulate(model.score(model.prepared(cohort.cases, problems)), bundle.config["insist"])
        print(*[DEMO] * model.demo, *cohort.notes, sep="\n")
        if predictions:
            write_predictions(folder, predictions)
            answered = with_result(model.task, predictions.cases)
            flagged = (answered["flags"] != "").sum()
            print(f"Scored {len(answered)} cases, {flagged} of them flagged as unusual: {folder / 'predictions.csv'}")
            if turned_down := len(predictions.cases) - len(answered):
                print(f"{turned_down} more got no result, and their flags say why.")
                print("To have one all the same, add --insist true.")
        for exclusion in cohort.exclusions:
            problems.add(exclusion.case_id, exclusion.reason)
        raise_failures(problems, folder)
    return folder


def raise_failures(problems: Problems, folder: Path) -> None:
    if problems.messages:
        write_table(folder / "failures.csv", pd.DataFrame({"problem": problems.messages}))
        raise UserError(f"these could not be scored (see {folder / 'failures.csv'}):\n  {problems}")
