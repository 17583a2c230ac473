"""Evaluation: a model against labelled cases of patients whom it has never seen."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from dcmm_monai.cohorts.cohort import Case, Cohort
from dcmm_monai.cohorts.linking import patient_key
from dcmm_monai.engines.predictor import tabulate
from dcmm_monai.engines.scoring import Item, Scored, mean_statistics
from dcmm_monai.engines.tables import Predictions
from dcmm_monai.errors import Problems, UserError
from dcmm_monai.explain import explain
from dcmm_monai.files import read_json
from dcmm_monai.metrics import Baselines, format_summary
from dcmm_monai.metrics.shortcuts import SOURCES, describe_shortcuts
from dcmm_monai.model import Model
from dcmm_monai.networks import PROTOTYPES
from dcmm_monai.reports import CohortReport
from dcmm_monai.runs.bundle import Bundle
from dcmm_monai.runs.lineage import LINEAGE, UNCHECKED, Lineage
from dcmm_monai.runs.settings import path_setting
from dcmm_monai.workflows.baselines import with_baselines
from dcmm_monai.workflows.data import existing, shortcuts_among
from dcmm_monai.workflows.reference import against_reference, read_against_reference
from dcmm_monai.workflows.results import by_prototypes, gallery, report_on, results_folder, write_results


@dataclass
class Unseen:
    """A cohort without the `left_out` patients of whom the model has learned, and what each fold makes of the rest."""

    cohort: Cohort
    scores: list[list[Scored]]
    left_out: int
    lineage: Lineage


def evaluate(bundle: Bundle) -> Path:
    config = bundle.config
    if config["reference"] is None and (config["finding"] is not None or config["reference_is_outcome"]):
        raise UserError("a finding, or that the reference is an outcome, can be stated only with --reference COLUMN")
    model = Model(bundle.changed({"reference": None, "finding": None}))  # MONAI would take "% necrosis" for a macro
    with results_folder(path_setting(config, "output_dir"), "evaluation" + "-demo" * model.demo) as folder:
        reader, path = model.bundle.reader, existing(path_setting(config, "dataset_dir"))
        other = config["reference"] is not None
        cohort = read_against_reference(reader, path, model.task, config) if other else reader.read(path, model.task)
        # Cases labelled by another reference are scored without their votes, which would pass for the model's labels.
        known = {label.name for label in model.task.covariates}
        cases = [
            replace(c, votes={k: v for k, v in c.votes.items() if k in known}) if other else c for c in cohort.cases
        ]
        unseen = score_unseen(model, cohort, cases, config.get("other_numbering") is True, path)
        if other:
            predictions, baselines = against_reference(tabulate(model.folds, unseen.scores), unseen.cohort, model.folds)
            report = report_of(model, unseen, "external", predictions, baselines)
            report, extra = replace(report, baseline_cases="these very cases"), {}
        else:
            report = report_of(model, unseen, "external")
            extra = mean_statistics(unseen.scores[0]) | by_prototypes(
                folder, model.folds, unseen.scores, own_baselines(model)
            )
        cohort.task.save(folder / "task.json")
        write_results(folder, report, extra)
    print(*unseen.cohort.notes, f"{'DEMO results' if model.demo else 'Results'}:", sep="\n")
    print(
        format_summary(cohort.task, report.summary),
        *describe_shortcuts(report.shortcuts),
        f"Open {folder / 'report.html'}",
        sep="\n\n",
    )
    return folder


def own_baselines(model: Model) -> Baselines:
    return Baselines.from_dict(read_json(model.folds[0].bundle.root / "baselines.json"))


def score_unseen(model: Model, cohort: Cohort, cases: Sequence[Case], other_numbering: bool, path: Path) -> Unseen:
    """`cases` are the cohort's, as the model is to get them."""
    lineage = sum((Lineage.load(fold.bundle.root / LINEAGE) for fold in model.folds), Lineage())
    problems, facts = Problems(), {}

    def worth_scoring(item: Item) -> bool:
        facts[item[0].case_id] = item[1].facts
        return not lineage.has_image(item[1].facts)

    wanted = [PROTOTYPES] * model.folds[0].network.has_prototypes
    scores = model.score(filter(worth_scoring, model.prepared(cases, problems)), wanted)
    problems.raise_if_any()
    keyed = [replace(case, patient_id=patient_key(case)) for case in cases]
    seen, namesakes = lineage.seen(keyed, facts, cohort.register, other_numbering)
    notes = [f"Left out: {len(seen):,} patients whom the model or its parents learned from."] * bool(seen)
    if namesakes:
        notes.append(
            f"{len(namesakes):,} of them only share an identifier with one. "
            "If they are another hospital's patients, state that with --other-numbering."
        )
    if seen >= set(map(patient_key, cases)):
        raise UserError(
            " ".join([f"{path}: the model or its parents learned from all {len(seen)} of these patients.", *notes[1:]])
        )
    cohort = cohort.without((c.case_id for c in cases if patient_key(c) in seen), "the model learned from this patient")
    notes += [UNCHECKED] * (not lineage.complete)
    cohort = replace(
        cohort, cases=tuple(replace(case, split="test") for case in cohort.cases), notes=(*cohort.notes, *notes)
    )
    return Unseen(
        cohort, [[item for item in own if patient_key(item.case) not in seen] for own in scores], len(seen), lineage
    )


def report_of(
    model: Model,
    unseen: Unseen,
    scored: str,
    predictions: Predictions | None = None,
    baselines: Baselines | None = None,
) -> CohortReport:
    cohort, first = unseen.cohort, unseen.scores[0]
    if predictions is None:
        baselines = own_baselines(model)
        predictions = with_baselines(tabulate(model.folds, unseen.scores), baselines, cohort.task, first)
    count = model.folds[0].bundle.metadata["validation_cases"]
    report = report_on(model.folds, cohort, predictions, baselines, scored, count, unseen.left_out)
    cases = {item.case.case_id: item.case for item in first}
    here = shortcuts_among(cohort.task, [(case, item.info) for case, item in zip(cohort.cases, first, strict=True)])
    return replace(
        report,
        overlap_checked=unseen.lineage.complete,
        shortcuts=here | {name: entry for name, entry in report.shortcuts.items() if name not in SOURCES},
        gallery=gallery(
            report, lambda name: explain(model.folds, cases[name], samples=model.folds[0].prepare(cases[name]))
        ),
    )
