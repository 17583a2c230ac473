"""Inference: predictions for cases that need no labels."""

from pathlib import Path

import pandas as pd

from dcmm_monai.engines.predictor import tabulate
from dcmm_monai.errors import Problems, UserError
from dcmm_monai.runs.bundle import Bundle
from dcmm_monai.runs.settings import path_setting
from dcmm_monai.tables import write_table
from dcmm_monai.workflows.data import existing
from dcmm_monai.workflows.members import load_members, prepared, score_all
from dcmm_monai.workflows.results import results_folder, write_predictions


def infer(bundle: Bundle) -> Path:
    """Every readable case is written before the others are raised as one error."""
    members = load_members(bundle)
    folder = results_folder(bundle.config, "inference-demo" if members[0].demo else "inference")
    cohort = bundle.build("cohort").read_unlabelled(
        existing(path_setting(bundle.config, "dataset_dir")), members[0].task
    )
    problems = Problems()
    scores = score_all(members, prepared(members, cohort.cases, problems))
    if members[0].demo:
        print("DEMO: this model was trained on generated images. Its predictions are of no clinical use.")
    if scores[0]:
        predictions = tabulate(members, scores)
        write_predictions(folder, predictions)
        flagged = (predictions.cases["flags"] != "").sum()
        print(f"Scored {len(scores[0])} cases, {flagged} of them flagged as unusual: {folder / 'predictions.csv'}")
    for exclusion in cohort.exclusions:
        problems.add(exclusion.case_id, exclusion.reason)
    if problems.messages:
        write_table(folder / "failures.csv", pd.DataFrame({"problem": problems.messages}))
        raise UserError(
            "\n  ".join([f"these could not be scored (see {folder / 'failures.csv'}):", *problems.messages])
        )
    return folder
