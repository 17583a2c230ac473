"""One result for several views of the same breast or eye, where the model scores them one by one."""

from collections.abc import Sequence
from dataclasses import dataclass

from dcmm_monai.dicom.sources import laterality, source_images
from dcmm_monai.explain import Explanation
from dcmm_monai.tables import spelling
from dcmm_monai.task import Answer, Label

SIDE_RULE = "That of this side's most suspicious view. The model was trained, calibrated and tested on single views."


@dataclass(frozen=True)
class Side:
    """The `views` whose `laterality` is L, or R, and by target the `worst` of them."""

    laterality: str
    views: tuple[Explanation, ...]
    worst: dict[str, Explanation]

    @property
    def answers(self) -> dict[str, Answer]:
        return {name: view.answers[name] for name, view in self.worst.items()}


def per_side(explanations: Sequence[Explanation]) -> list[Side]:
    """The sides of which two or more views have a result, by their DICOM headers."""
    single = [why for why in explanations if why.has_result and not (why.lesion or why.fold.input.together)]
    pictures, sides = [(laterality(source_images(why)[0]), why) for why in single], []
    for side in "RL":
        views = tuple(why for own, why in pictures if own == side)
        if len(views) > 1 and (worst := _worst(views)):
            sides.append(Side(side, views, worst))
    return sides


def _worst(views: Sequence[Explanation]) -> dict[str, Explanation]:
    worst = {}
    for label in views[0].task.targets:
        if levels := [level for why in views for level in _suspicion(label, why.answers[label.name])]:
            worst[label.name] = views[levels.index(max(levels))]
    return worst


def _suspicion(label: Label, answer: Answer) -> list[float]:
    """Empty for a number, and for classes of which none is known to be the bad or the good one."""
    chances = {spelling(name): chance for name, chance in answer.probabilities.items()}
    if label.question:
        return [answer.probabilities[label.question]]
    if label.scale:
        return [float(answer.value)]
    return [chances["malignant"]] if "malignant" in chances else [-chances["normal"]] if "normal" in chances else []
