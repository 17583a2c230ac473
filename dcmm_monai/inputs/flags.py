"""What is unusual about an input, in a clinician's words."""

from collections.abc import Mapping
from typing import Any

from dcmm_monai.task import Task

UNFAMILIAR = "the image is unlike those that the model was trained on"
NO_RESULT, INSISTED = "no result: ", "a result was insisted on, although "
_PROOFS = ("the picture is blank", "no breast was found in the picture", "no retina was found in the picture")
_ONE_REGION = {"CHEST", "THORAX", "LUNG"}


def objection_to(facts: Mapping[str, Any], task: Task) -> str:
    """What proves that this is no case for the model, if anything does."""
    colour, trained = facts.get("colour"), task.intended_use.colour or ("none" if facts["shape"][0] == 1 else "")
    if colour and trained == "none":
        return "the image is in colour, and the model is for grey images"
    if colour is False and trained == "all":
        return "the image is grey, and the model is for colour images"
    return next((flag for flag in facts.get("flags", ()) if flag in _PROOFS), facts.get("objection", ""))


def input_flags(facts: Mapping[str, Any], task: Task, distance: float) -> list[str]:
    """`distance` is that of `OutOfDistribution`."""
    flags, use = [flag for flag in facts.get("flags", ()) if flag not in _PROOFS], task.intended_use
    if distance > 1:
        flags.append(UNFAMILIAR)
    for name, key, limits, unit in (
        ("the patient's age", "age_years", use.ages, "years"),
        ("the slice thickness", "slice_thickness_mm", use.slice_thickness_mm, "mm"),
    ):
        if limits and key in facts and not limits[0] <= round(facts[key], 2) <= limits[1]:
            flags.append(f"{name} is outside the intended {limits[0]:g} to {limits[1]:g} {unit}")
    if use.region_counts and (count := facts.get("region_count")) not in use.region_counts:
        known = " or ".join(map(str, use.region_counts))
        flags.append(f"the matrix has {count} regions, and those that the model was trained on had {known}")
    if is_other_body_part(facts.get("body_part", ""), task):
        flags.append(f"the header names another body part than the intended {' or '.join(use.body_parts).lower()}")
    return flags


def is_other_body_part(part: str, task: Task) -> bool:
    wanted = {name.upper() for name in task.intended_use.body_parts}
    wanted |= _ONE_REGION if wanted & _ONE_REGION else set()
    return bool(wanted and part) and not any(name in part.upper() for name in wanted)
