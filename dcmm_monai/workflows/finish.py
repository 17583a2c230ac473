"""The end of a training: calibrate and test the maps on validation, score the test cases once, and write the run."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.engines.calibrating import calibrate, remember
from dcmm_monai.engines.fitting import Fitting
from dcmm_monai.engines.inheriting import unrated_attributes
from dcmm_monai.engines.predictor import Predictor, tabulate
from dcmm_monai.engines.scoring import Scored, mean_statistics
from dcmm_monai.explain import explain
from dcmm_monai.explain.map_tests import check_maps, evidence_places, similar_case_agreement
from dcmm_monai.files import write_json, write_text
from dcmm_monai.metrics import format_summary, summarise
from dcmm_monai.metrics.shortcuts import describe_shortcuts
from dcmm_monai.networks import PROTOTYPES, AdditiveHierViT
from dcmm_monai.reports.model_card import model_card
from dcmm_monai.runs.bundle import Bundle
from dcmm_monai.runs.configs import data_format, write_configs
from dcmm_monai.runs.folder import MODEL, save_calibrations, save_tensors, sha256
from dcmm_monai.runs.lineage import LINEAGE, Lineage, Source
from dcmm_monai.tables import write_table
from dcmm_monai.workflows.atlas import write_atlas
from dcmm_monai.workflows.baselines import fit_baselines, with_baselines
from dcmm_monai.workflows.calibrate import set_thresholds
from dcmm_monai.workflows.data import TrainingData
from dcmm_monai.workflows.results import by_prototypes, gallery, report_on, write_results

_MOST_MISSED = 0.1  # of the validation nodules, for a model that may turn marks down
_FEWEST_LESIONS = 30  # by which that is judged. Training cases make up the number.


def finish(
    bundle: Bundle, data: TrainingData, fitting: Fitting, folder: Path, setup: dict[str, str], demo: bool
) -> None:
    """All ranks score, and the first writes the run into `folder`. No source file is opened again."""
    cohort, hardware, dataset, config = data.cohort, fitting.hardware, fitting.trainer.dataset, bundle.config
    task, predictor = cohort.task, Predictor(bundle, cohort.task, fitting.network, hardware, demo)

    def score(cases: Sequence[Case]) -> list[Scored]:
        items = ((case, dataset.samples(case)) for case in hardware.share(cases))
        return hardware.gather(predictor.score(items, [PROTOTYPES] * predictor.network.has_prototypes))

    hardware.say(f"Keeping epoch {fitting.best['epoch']}. Calibrating on validation, then scoring.")
    inherited = bool(unrated_attributes(cohort))
    embeddings = remember(fitting.evaluator.scorer, dataset, with_ratings=not inherited)
    validation, network = score(cohort.part("val")), predictor.network
    if isinstance(network, AdditiveHierViT) and network.admit(predictor.tensor(predictor.pooled(validation, False))):
        validation = score(cohort.part("val"))
    more = max(_FEWEST_LESIONS - len(validation), 0) * predictor.finds_lesions
    if np.mean([bool(item.objection) for item in validation + score(cohort.part("train")[:more])]) > _MOST_MISSED:
        hardware.say("The model misses too many real nodules to turn a mark down, or to find one's extent.")
        predictor.finds_lesions, validation = False, [replace(item, objection="") for item in validation]
    if inherited and data.parent:
        predictor.calibrations = Predictor.load(data.parent, device="cpu").calibrations
    predictor.calibrations = calibrate(predictor, validation, task.targets if inherited else task.labels)
    set_thresholds([predictor], [validation], missed=config["max_missed"], false_alarms=config["max_false_alarms"])
    usual = np.stack([item.embedding for item in validation])
    predictor.network.out_of_distribution.fit(predictor.tensor(embeddings), predictor.tensor(usual))
    scored = score(cohort.part("test")) if config["score_test"] else validation
    if hardware.rank > 0:
        return

    write_atlas(folder, predictor, cohort.part("val"), data.cache)
    predictor.metrics = _tests_of_explanations(predictor, data, config["map_cases"])
    baselines, which = (
        fit_baselines(task, cohort.part("train"), data.cache),
        "test" if config["score_test"] else "validation",
    )
    predictions = with_baselines(tabulate([predictor], [scored]), baselines, task, scored)
    report = report_on([predictor], cohort, predictions, baselines, which, len(validation))
    on_validation = summarise(task, tabulate([predictor], [validation]).cases, None, baselines, report.threshold, 0)
    cases = {case.case_id: case for case in cohort.cases}
    report = replace(
        report,
        validation=on_validation,
        overlap_checked=data.ancestry.complete,
        gallery=gallery(report, lambda name: explain([predictor], cases[name], samples=data.cache[cases[name]])),
    )
    extra = mean_statistics(scored) | by_prototypes(folder, [predictor], [scored], baselines)
    extra |= {
        "validation": on_validation | mean_statistics(validation),
        "best_epoch": fitting.best["epoch"],
        "epochs": fitting.history,
    }
    write_results(folder, report, extra)
    write_json(folder / "baselines.json", baselines.to_dict())
    _write_provenance(folder, data)
    save_calibrations(folder, predictor.calibrations)
    save_tensors(folder / MODEL, {name: value.cpu() for name, value in predictor.network.state_dict().items()})
    about = {
        "demo": demo,
        "model_sha256": sha256(folder / MODEL),
        "validation_cases": len(validation),
        "community_head": predictor.community_head,
        "finds_lesions": predictor.finds_lesions,
        "network_data_format": data_format(bundle, data.shape, predictor.network.columns),
        "setup": setup,
    }
    write_configs(folder, bundle, task, about)
    figures = format_summary(task, report.summary)
    write_text(folder / "docs" / "README.md", model_card(report, figures))
    lines = [
        f"\n{'DEMO results' if demo else 'Results'} on the {which} cases:\n{figures}\n",
        *describe_shortcuts(report.shortcuts),
    ]
    hardware.say("\n".join(lines))


def _tests_of_explanations(predictor: Predictor, data: TrainingData, count: int) -> dict[str, Any]:
    """The `explanations` and `shortcuts` of metrics.json."""
    cases = data.cohort.part("val")
    chosen = [cases[index] for index in np.linspace(0, len(cases) - 1, min(count, len(cases))).round().astype(int)]
    explanations = [why for case in chosen if (why := explain([predictor], case, samples=data.cache[case])).has_result]
    return {
        "explanations": check_maps(explanations) | {"similar_cases": similar_case_agreement(explanations)},
        "shortcuts": data.shortcuts() | evidence_places(explanations),
    }


def _write_provenance(folder: Path, data: TrainingData) -> None:
    cohort = data.cohort
    splits = [(case.case_id, case.patient_id, case.split) for case in cohort.cases]
    write_table(folder / "splits.csv", pd.DataFrame(splits, columns=["case_id", "patient_id", "split"]))
    write_table(folder / "exclusions.csv", pd.DataFrame(map(vars, cohort.exclusions), columns=["case_id", "reason"]))
    learned_from = Source.of(cohort.part("train") + cohort.part("val"), data.facts, cohort.register)
    (data.ancestry + Lineage((learned_from,))).save(folder / LINEAGE)
