"""All that training would find in the data, and a look at what the network will get."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from dcmm_monai.cohorts import describe
from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.cohorts.splits import case_class
from dcmm_monai.errors import UserError
from dcmm_monai.files import write_text
from dcmm_monai.inputs.flags import input_flags, objection_to
from dcmm_monai.metrics.shortcuts import describe_shortcuts
from dcmm_monai.reports.contact_sheet import Tile, contact_sheet
from dcmm_monai.runs.bundle import Bundle
from dcmm_monai.runs.folder import check_place
from dcmm_monai.runs.settings import check_settings, new_folder_name
from dcmm_monai.transforms.pipelines import Augmentation
from dcmm_monai.workflows.calibrate import check_bounds_can_be_set
from dcmm_monai.workflows.data import TrainingData, readable_data, split_data

_SHOWN = 12
_NAMED = 5


def check(bundle: Bundle, output_dir: Path | None = None) -> None:
    """What can be read is described also when the rest is not. Problems are raised last, as one error."""
    config, folder = bundle.config, output_dir or new_folder_name("check")
    check_settings(config)
    check_place(folder)
    with torch.device("meta"):
        for part in ("network_def", "loss", "sampler", "optimizer"):
            bundle.build(part)
    # The config's own `data`, in two halves, so that the second can go on from a first that has problems.
    parser = bundle.parser("data", hardware=None)
    parts = {key: bundle.build(f"data#{key}", parser) for key in config["data"] if key != "_target_"}
    thinning = parts.pop("thinning", None)
    data, problems = readable_data(**parts)
    if not data.cohort.cases:
        problems.raise_if_any()
    try:
        data = split_data(data, parts["split"], thinning)
        check_bounds_can_be_set(data.cohort.task, data.cohort.part("val"), config)
    except UserError as error:
        if str(error) not in str(problems):
            problems.add("", str(error))
    print(describe(data.cohort), *describe_shortcuts(data.shortcuts()), sep="\n")
    flagged, facts = defaultdict(list), data.facts
    for case in data.cohort.cases:
        own = facts[case.case_id], data.cohort.task
        for flag in filter(None, [objection_to(*own), *input_flags(*own, 0)]):
            flagged[flag].append(case)
    for flag, cases in flagged.items():
        print(f"Unusual in {len(cases):,}: {flag} (such as {', '.join(case.case_id for case in cases[:_NAMED])})")
    sheet = folder / "contact-sheet.html"
    write_text(sheet, _sheet(bundle, data, flagged))
    print(f"\nThe images as the network will see them: {sheet}", flush=True)
    problems.raise_if_any()
    print("No problems: the data is ready for training.")


def _sheet(bundle: Bundle, data: TrainingData, flagged: dict[str, list[Case]]) -> str:
    cohort, target = data.cohort, data.cohort.task.target
    by_class = defaultdict(list)
    for case in cohort.cases:
        by_class[case_class(case, cohort)].append(case)
    groups = {f"{target.caption}: {target.word(i)}": by_class[i] for i in range(len(target.values)) if i in by_class}
    groups |= {f"Unusual: {flag}": cases for flag, cases in flagged.items()}
    rows = {title: _tiles(data, cases) for title, cases in groups.items()}
    steps = [*data.cache.preprocessing.random, *(bundle.build("augmentation") or ())]
    if steps and (training := cohort.part("train")):
        augmentation = Augmentation(steps, bool(bundle.resolved("network_def").get("size_channel")))
        torch.manual_seed(0)
        rows["One training case, as augmentation varies it"] = _tiles(data, training[:1] * _SHOWN, augmentation)
    return contact_sheet(rows, bundle.resolved("network_def").get("windows"))


def _tiles(data: TrainingData, cases: Sequence[Case], augmentation: Augmentation | None = None) -> list[Tile]:
    tiles = []
    for index in np.linspace(0, len(cases) - 1, min(len(cases), _SHOWN)).round().astype(int):
        samples = data.cache[case := cases[index]]
        key = samples.take([samples.key])
        images = torch.from_numpy(key.images).float()
        masks = None if key.masks is None else torch.from_numpy(key.masks) / 255
        if augmentation:
            images, masks = augmentation(images, masks)
        tiles.append(Tile(case.case_id, images[0].numpy(), None if masks is None else masks[0, 0].numpy()))
    return tiles
