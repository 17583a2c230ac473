"""What is fitted once the weights are: calibration on validation cases, and what is kept of the training cases."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch.nn import functional as F

from dcmm_monai.cohorts.linking import patient_key
from dcmm_monai.engines.datasets import SampleDataset
from dcmm_monai.engines.predictor import Predictor
from dcmm_monai.engines.scoring import Scored, Scorer
from dcmm_monai.networks import AdditiveHierViT
from dcmm_monai.runs.folder import Calibrations
from dcmm_monai.task import Label

REMEMBERED_CASES = 1000


def calibrate(predictor: Predictor, scored: Sequence[Scored], labels: Sequence[Label]) -> Calibrations:
    """The predictor's calibrations, with those of `labels` fitted on these cases."""
    fitted, task = dict(predictor.calibrations), predictor.task
    for inference in ("heads", "prototypes")[: 1 + (scored[0].prototype_scores is not None)]:
        raw = predictor.raw_scores(scored, inference == "prototypes")
        fitted[inference] = fitted.get(inference, {}) | {
            label.name: label.calibrate(
                raw[:, task.outputs[label.name]],
                np.array([item.case.consensus(label) for item in scored], float),
                target=label in task.targets,
            )
            for label in labels
        }
    return fitted


def remembered_cases(count: int) -> np.ndarray:
    """Which of so many training cases are kept as similar cases, and shape the test for unusual inputs."""
    return np.linspace(0, count - 1, min(count, REMEMBERED_CASES)).round().astype(int)


@torch.no_grad()
def remember(scorer: Scorer, dataset: SampleDataset, with_ratings: bool) -> np.ndarray:
    """Returns the embeddings of those cases' key samples. An additive network keeps the cases, unless its ratings are
    not theirs, and takes their mean as its baseline.
    """
    network, chosen, keys = scorer.network, remembered_cases(len(dataset.cases)), []
    for index in chosen:
        samples = dataset.samples(dataset.cases[index])
        keys.append(samples.take([samples.key]))
    images = np.concatenate([key.images for key in keys])
    features = None if keys[0].features is None else np.concatenate([key.features for key in keys])
    # The mean of many embeddings does not need float32.
    scorer = replace(scorer, hardware=scorer.hardware.exact()) if network.has_prototypes else scorer
    if not isinstance(network, AdditiveHierViT):
        parts = range(0, len(images), 64)
        own = (
            scorer.analyse(images[i : i + 64], features=None if features is None else features[i : i + 64])
            for i in parts
        )
        return np.concatenate([output.embedding.numpy() for output in own])
    output = scorer.analyse(images, features=features)
    network.centre(scorer.tensor(output.scores.numpy()))
    if with_ratings and output.attribute_features is not None:
        count, cases = len(chosen), [dataset.cases[index] for index in chosen]
        rows = {case.case_id: row for row, case in enumerate(dataset.cohort.cases)}
        first = {patient_key(case): rows[case.case_id] for case in reversed(cases)}
        sides = images[:, -1, 0, 0] * (network.size_embed is not None)
        network.case_values.fill_(-1)
        network.case_crops.zero_()  # an empty place must not keep a patient of the parent run
        network.case_features[:count] = output.attribute_features
        network.case_scores[:count], network.case_values[:count] = (
            dataset.truth.scores[chosen],
            dataset.truth.values[chosen],
        )
        network.case_sizes[:count] = torch.tensor(
            [(float(s), k.facts.get("diameter_mm", 0)) for s, k in zip(sides, keys, strict=True)]
        )
        network.case_rows[:count] = torch.tensor([(rows[case.case_id], first[patient_key(case)]) for case in cases])
        for row, image in enumerate(images if network.case_crops.numel() else ()):
            pixels = network.pixels(torch.from_numpy(image).float()[None])
            height, width = network.case_crops.shape[2:]
            network.case_crops[row] = (255 * F.adaptive_avg_pool2d(pixels, (height, width))[0].clamp(0, 1)).round()
    return output.embedding.numpy()
