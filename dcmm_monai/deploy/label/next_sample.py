"""Which image a reader gets next. Skipped images come again last."""

import random
import time
from pathlib import Path
from typing import Any

from monailabel.interfaces.tasks.strategy import Strategy

from dcmm_monai.deploy.label.client import Worker
from dcmm_monai.deploy.label.results import given, stamp
from dcmm_monai.deploy.label.studies import Studies
from dcmm_monai.errors import UserError

Sample = dict[str, Any]
CANDIDATES = 5  # how many of an archive's series are fetched and scored ahead of the reader


class AnyImage(Strategy):
    """MONAI Label's own fails once every image has been offered within the same second."""

    def __init__(self) -> None:
        super().__init__("Any unlabelled image. Skipped images come again last.")
        self.offered: dict[str, float] = {}

    def __call__(self, request: dict[str, Any], studies: Studies) -> Sample | None:
        if not (names := studies.get_unlabeled_images()):
            return None
        name = min(names, key=lambda name: (self.offered.get(name, 0), random.random()))
        self.offered[name] = time.time()
        return {"id": name}


class UncertaintyFirst(Strategy):
    """Scores are kept until an image or its marking changes."""

    def __init__(self, worker: Worker, needs_marks: bool) -> None:
        super().__init__("The unlabelled image of which the model is least sure. Skipped images come again last.")
        self.worker, self.needs_marks = worker, needs_marks
        self.offered, self.scores = dict[str, float](), dict[str, tuple[object, Sample]]()

    def __call__(self, request: dict[str, Any], studies: Studies) -> Sample | None:
        if not (names := sorted(studies.get_unlabeled_images())):
            return None
        if not self.needs_marks:
            fresh = sorted((name for name in names if name not in self.offered), key=lambda n: n not in self.scores)
            for name in fresh[:CANDIDATES]:
                studies.source(name)
        samples = [{"id": name} | self._score(name, studies) for name in names]
        sample = min(samples, key=lambda s: (self.offered.get(s["id"], 0), "problem" in s, -(s["uncertainty"] or 0)))
        self.offered[sample["id"]] = time.time()
        return sample

    def _score(self, name: str, studies: Studies) -> Sample:
        marks, mask = given(studies.get_image_info(name)), studies.get_label_uri(name, "original")
        if self.needs_marks and "foreground" not in marks and not mask:
            return {"uncertainty": None, "problem": "no nodule has been marked on it yet"}
        if (source := studies.local_source(name)) is None:
            return {"uncertainty": None, "problem": "it has not been fetched from the archive yet"}
        state = (marks, stamp(source), mask and stamp(Path(mask)))
        if name not in self.scores or self.scores[name][0] != state:
            images = sorted(source.iterdir()) if source.is_dir() and not self.needs_marks else [source]
            try:
                each = [self.worker.ask("uncertainty", image=str(image), given=marks, mask=mask) for image in images]
                score: Sample = {"uncertainty": max(each)}
            except UserError as error:
                score = {"uncertainty": None, "problem": str(error)}
            self.scores[name] = state, score
        return self.scores[name][1]
