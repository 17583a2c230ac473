"""A cohort in words."""

from collections import Counter, defaultdict

from dcmm_monai.cohorts.cohort import Cohort
from dcmm_monai.cohorts.linking import patient_key
from dcmm_monai.cohorts.splits import SPLITS, case_class
from dcmm_monai.errors import listed


def describe(cohort: Cohort) -> str:
    """Counts by class and split, what was excluded and why, and the notes."""
    task, cases = cohort.task, cohort.cases
    parts = {split: part for split in SPLITS if (part := cohort.part(split))} | {"all": cases}
    patients = {name: len({patient_key(case) for case in part if case.patient_id}) for name, part in parts.items()}
    classes = [Counter(case_class(case, cohort) for case in part) for part in parts.values()]
    values = dict(enumerate(task.target.values)) | ({-1: "unlabelled"} if classes[-1][-1] else {})
    rows = [
        [task.target.name + (" (rounded mean)" if task.target.ordinal else ""), *parts],
        *([value, *(f"{counts[index]:,}" for counts in classes)] for index, value in values.items()),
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
    if partly := [f"{label.name} {rated[label.name]:,}" for label in task.attributes if rated[label.name] < len(cases)]:
        lines.append(f"Attributes that only some {task.case_noun}s have: {', '.join(partly)}")
    excluded = defaultdict(list)
    for exclusion in cohort.exclusions:
        excluded[exclusion.reason].append(exclusion.case_id)
    for reason, ids in excluded.items():
        lines.append(f"Excluded {len(ids):,}: {reason} ({listed(ids)})")
    return "\n".join([*lines, *cohort.notes])
