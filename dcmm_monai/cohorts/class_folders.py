"""A folder of images for each class, on its own or under train, val and test."""

import os
from collections.abc import Sequence
from pathlib import Path

from dcmm_monai.cohorts.cohort import Case, Cohort
from dcmm_monai.cohorts.labels import complete, split_name
from dcmm_monai.errors import Problems, UserError
from dcmm_monai.task import Task


def read_class_folders(folder: Path, images: Sequence[Path], task: Task) -> Cohort | None:
    """The cohort without patients, or None if the images do not lie in such folders."""
    top = Path(os.path.commonpath([image.parent for image in images]))
    if top != folder and task.target.values and any(image.parent == top for image in images):
        top = top.parent  # A model can be evaluated on a single class.
    places = {image: image.relative_to(top).parts[:-1] for image in images}
    names = {image: next((part for part in parts[:2] if not split_name(part)), "") for image, parts in places.items()}
    if sum(map(bool, names.values())) <= len(images) / 2:
        return None
    if masks := [image for image, parts in places.items() if {"mask", "masks"} & set(map(str.casefold, parts))]:
        raise UserError(f"{masks[0].parent} seems to hold masks, which need a table with a mask column")
    target = complete(task.target, names.values())
    problems, votes = Problems(), {}
    for name, image in {name: image for image, name in names.items() if name}.items():
        with problems.at(str(top.joinpath(*places[image][: places[image].index(name) + 1]))):
            votes[name] = {target.name: (target.parse(name),)}
    for image in (image for image in images if not names[image]):
        problems.add(str(image), "is in no class's folder")
    problems.raise_if_any()
    cases = [
        Case(
            image.relative_to(top).as_posix(),
            "",
            image,
            votes[names[image]],
            split=next(filter(None, map(split_name, parts[:2])), ""),
            origin=str(image),
        )
        for image, parts in places.items()
    ]
    return Cohort(task.with_target(target), tuple(cases))
