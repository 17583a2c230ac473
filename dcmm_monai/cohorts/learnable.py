"""Whether a split cohort holds what its task is to learn."""

from dcmm_monai.cohorts.cohort import SPLITS, Case, Cohort
from dcmm_monai.errors import Problems, UserError, listed
from dcmm_monai.task import Label


def class_of(case: Case, label: Label) -> int:
    """The position of the case's consensus among the label's values, or -1 where it has none."""
    consensus = case.consensus(label)
    return -1 if consensus is None else label.index(consensus)


def check_learnable(cohort: Cohort) -> None:
    problems = Problems()
    for labels, check in ((cohort.task.targets, _check_target), (cohort.task.covariates, _check_covariate)):
        for label in labels:
            with problems.at(""):
                check(label, cohort)
    problems.raise_if_any()


def absent_classes(cohort: Cohort) -> list[str]:
    """A note on each class of a target that some split lacks."""
    notes = []
    for target in cohort.task.targets:
        present = {split: {class_of(case, target) for case in cohort.part(split)} - {-1} for split in SPLITS}
        for index in sorted(set().union(*present.values())):
            if absent := " or ".join(split for split in SPLITS if index not in present[split]):
                notes.append(f"Too few patients have {target.name} {target.values[index]}: none in {absent}.")
    return notes


def _check_target(target: Label, cohort: Cohort) -> None:
    """Training needs cases with the finding, and cases that differ from them."""
    noun, several = cohort.task.case_noun, len(cohort.task.targets) > 1

    def answer(case: Case) -> str:
        if (consensus := case.consensus(target)) is None:
            return ""
        if target.cutoff is None:
            return f"{consensus:g}" if target.ordinal else target.classes[int(consensus)]
        return "" if consensus == target.cutoff else target.finding if consensus > target.cutoff else "a lower rating"

    taught = set(map(answer, cohort.part("train"))) - {""}
    if target.finding and target.finding not in taught:
        elsewhere = sum(answer(case) == target.finding for case in cohort.cases)
        where = f"Validation and test have {elsewhere:,}" if elsewhere else "The data has none"
        finding = f"{target.name} {target.finding}" if several else target.finding
        advice = " Leave it out of the targets." * several
        raise UserError(f"no training {noun} has the finding {finding}, so it cannot be learned. {where}.{advice}")
    if not taught:
        raise UserError(f"no training {noun} has a label for {target.name}")
    if len(taught) < 2:
        only = f"every training {noun} has {target.name} {min(taught)}"
        raise UserError(f"{only}, and a model needs two classes or ratings to learn from")


def _check_covariate(label: Label, cohort: Cohort) -> None:
    """The term of a value that training never saw would be made up."""
    noun, taught = cohort.task.case_noun, {class_of(case, label) for case in cohort.part("train")} - {-1}
    if not taught:
        raise UserError(f"no training {noun} has a value of the covariate {label.name}")
    if unseen := [repr(name) for index, name in enumerate(label.classes) if index not in taught]:
        raise UserError(
            f"no training {noun} has {label.name} {listed(unseen)}, so its effect cannot be learned. In the table, "
            "merge that class with another or leave its cells empty, and make the bundle again."
        )
