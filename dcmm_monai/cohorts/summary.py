"""A cohort in words."""

from collections import Counter, defaultdict

from dcmm_monai.cohorts.cohort import SPLITS, Case, Cohort
from dcmm_monai.cohorts.learnable import class_of
from dcmm_monai.cohorts.linking import patient_key
from dcmm_monai.errors import listed
from dcmm_monai.task import Label


def describe(cohort: Cohort) -> str:
    """Counts by class and split, what was excluded and why, and the notes."""
    task, cases = cohort.task, cohort.cases
    parts = {split: part for split in SPLITS if (part := cohort.part(split))} | {"all": cases}
    patients = {name: len({patient_key(case) for case in part if case.patient_id}) for name, part in parts.items()}
    rows = [
        *(row for label in task.targets for row in _counts(label, parts)),
        [f"{task.case_noun}s", *(f"{len(part):,}" for part in parts.values())],
        ["patients", *(f"{count:,}" for count in patients.values())],
    ]
    width = max(len(row[0]) for row in rows)
    title = f"{len(cases):,} {task.case_noun}s" + (f" of {patients['all']:,} patients" if patients["all"] else "")
    lines = [f"Demo cohort, generated: {title}" if cohort.demo else title]
    lines += [f"  {name:<{width}}" + "".join(f"{cell:>8}" for cell in cells) for name, *cells in rows]

    if unknown := sum(not case.patient_id for case in cases):
        lines.append(f"No patient is known for {unknown:,} {task.case_noun}s.")
    rated = Counter(name for case in cases for name in case.votes)
    for kind, labels in (("Attributes", task.attributes), ("Covariates", task.covariates)):
        if partly := [f"{label.name} {rated[label.name]:,}" for label in labels if rated[label.name] < len(cases)]:
            lines.append(f"{kind} that only some {task.case_noun}s have: {', '.join(partly)}")
    if task.case_column:
        sizes = sorted(Counter(len(case.files) for case in cases).items())
        lines.append(f"Pictures of a {task.case_noun}: {', '.join(f'{size} in {count:,}' for size, count in sizes)}")
    excluded = defaultdict(list)
    for exclusion in cohort.exclusions:
        excluded[exclusion.reason].append(exclusion.case_id)
    for reason, ids in excluded.items():
        lines.append(f"Excluded {len(ids):,}: {reason} ({listed(ids)})")
    return "\n".join([*lines, *cohort.notes])


def _counts(label: Label, parts: dict[str, tuple[Case, ...]]) -> list[list[str]]:
    classes = [Counter(class_of(case, label) for case in part) for part in parts.values()]
    values = dict(enumerate(label.values)) | ({-1: "unlabelled"} if classes[-1][-1] else {})
    return [
        [label.name + (" (rounded mean)" if label.scale else ""), *parts],
        *([value, *(f"{counts[index]:,}" for counts in classes)] for index, value in values.items()),
    ]
