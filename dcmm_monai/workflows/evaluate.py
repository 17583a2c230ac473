"""Evaluation: a run against labelled cases of patients whom it has never seen."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.cohorts.linking import patient_key
from dcmm_monai.engines.evaluator import Item, Scored
from dcmm_monai.engines.predictor import Predictor, tabulate
from dcmm_monai.errors import Problems, UserError
from dcmm_monai.files import read_json
from dcmm_monai.metrics import Baselines, format_summary
from dcmm_monai.runs.bundle import Bundle
from dcmm_monai.runs.lineage import Lineage
from dcmm_monai.runs.settings import path_setting
from dcmm_monai.workflows.assess import further_figures, report_on
from dcmm_monai.workflows.data import existing
from dcmm_monai.workflows.members import load_members, prepared, score_all
from dcmm_monai.workflows.reference import against_reference, read_against_reference
from dcmm_monai.workflows.results import results_folder, write_results


def evaluate(bundle: Bundle) -> Path:
    config = bundle.config
    if config["reference"] is None and (config["finding"] is not None or config["reference_is_outcome"]):
        raise UserError("a finding, or that the reference is an outcome, can be stated only with --reference COLUMN")
    bundle = bundle.changed({"reference": None, "finding": None})  # MONAI would take "% necrosis" for a macro
    members = load_members(bundle)
    first = members[0]
    folder = results_folder(config, "evaluation-demo" if first.demo else "evaluation")
    reader, path = bundle.build("cohort"), existing(path_setting(config, "dataset_dir"))
    other_reference = config["reference"] is not None
    cohort = (
        read_against_reference(reader, path, first.task, config) if other_reference else reader.read(path, first.task)
    )

    # Cases labelled by another reference are scored without votes, which would be read as the model's own labels.
    cases = [replace(case, votes={}) if other_reference else case for case in cohort.cases]
    scores, seen, namesakes = _score_unseen(members, cases, cohort.register)
    if not scores[0]:
        raise UserError(f"{path}: the model or its parents learned from all {len(seen)} of these patients")
    cohort = cohort.without(
        (c.case_id for c in cohort.cases if patient_key(c) in seen), "the model learned from this patient"
    )
    cohort = replace(cohort, cases=tuple(replace(case, split="test") for case in cohort.cases))
    if namesakes:
        note = (
            f"{len(namesakes)} patients have the identifier of a training patient, but share no image or header with "
            "the training data. They are taken to be other people."
        )
        cohort = replace(cohort, notes=(*cohort.notes, note))

    predictions = tabulate(members, scores)
    if other_reference:
        predictions, baselines = against_reference(predictions, cohort, first.task, members)
        extra = {}
    else:
        baselines = Baselines.from_dict(read_json(first.bundle.root / "baselines.json"))
        extra = further_figures(members, scores, baselines)
    validation_cases = first.bundle.metadata["validation_cases"]
    report = report_on(members, cohort, predictions, baselines, "external", validation_cases, len(seen))
    report = replace(report, baseline_cases="these very cases") if other_reference else report
    cohort.task.save(folder / "task.json")
    write_results(folder, report, extra)
    if seen:
        print(f"Left out: {len(seen)} patients whom the model or its parents learned from.")
    print(*cohort.notes, f"{'DEMO results' if first.demo else 'Results'}:", sep="\n")
    print(format_summary(cohort.task, report.summary), f"Open {folder / 'report.html'}", sep="\n\n")
    return folder


def _score_unseen(
    members: Sequence[Predictor], cases: Sequence[Case], register: str
) -> tuple[list[list[Scored]], set[str], set[str]]:
    """Each member's scores of the patients whom none has learned from, and what `Lineage.seen` gives."""
    lineages = (Lineage.load(member.bundle.root / "lineage.json") for member in members)
    lineage, problems, facts = Lineage(tuple(source for own in lineages for source in own.sources)), Problems(), {}

    def worth_scoring(item: Item) -> bool:
        case, samples = item
        facts[case.case_id] = samples.facts
        return not any(samples.facts["fingerprint"] in source.images for source in lineage.sources)

    scores = score_all(members, filter(worth_scoring, prepared(members, cases, problems)))
    problems.raise_if_any()
    seen, namesakes = lineage.seen([replace(case, patient_id=patient_key(case)) for case in cases], facts, register)
    return [[item for item in scored if patient_key(item.case) not in seen] for scored in scores], seen, namesakes
