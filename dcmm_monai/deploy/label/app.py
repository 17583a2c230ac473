"""The MONAI Label app. It passes every job on to the worker."""

import logging
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from monailabel.datastore.dicom import DICOMWebDatastore
from monailabel.interfaces.app import MONAILabelApp
from monailabel.interfaces.datastore import Datastore
from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType
from monailabel.interfaces.tasks.strategy import Strategy
from monailabel.interfaces.tasks.train import TrainTask
from monailabel.tasks.activelearning.random import Random

from dcmm_monai import __version__
from dcmm_monai.deploy.label.client import Worker
from dcmm_monai.deploy.label.segments import SLICER_VERSIONS, segment_names
from dcmm_monai.errors import UserError
from dcmm_monai.files import read_json, write_json
from dcmm_monai.runs.kinds import Kind
from dcmm_monai.task import Task

logger = logging.getLogger(__name__)
Request = dict[str, Any]
_CLICKS = ("foreground", "slicer_version")


class App(MONAILabelApp):
    def __init__(self, app_dir: str, studies: str, conf: dict[str, str]) -> None:
        self.run = Path(app_dir, "run")
        self.task, self.kind = Task.load(self.run / "configs" / "task.json"), Kind.of_run(self.run)
        self.worker = Worker(conf["python"], self.run)
        metadata = read_json(self.run / "configs" / "metadata.json")
        name = metadata["name"] + " (DEMO, of no clinical use)" * metadata["demo"]
        description = f"{self.task.intended_use.summary} For research use only.".strip()
        super().__init__(
            app_dir, studies, conf, name, description, __version__, segment_names(self.task.target, self.kind)
        )

    def init_infers(self) -> dict[str, InferTask]:
        if self.kind is Kind.NODULES:
            # With labels of its own, 3D Slicer would run it on every new volume, without clicks.
            about = "Click on two opposite edges of a nodule, where it is widest."
            options = {"slicer_version": list(SLICER_VERSIONS)}
            return {"nodule": Inference(self.worker, InferType.DEEPGROW, None, 3, about, options)}
        labels = {name: value for value, name in enumerate(self.labels, 1)}
        infers = {"classify": Inference(self.worker, InferType.CLASSIFICATION, labels, 2, "Labels and scores.")}
        if self.kind is Kind.PICTURES:
            about = "A frame around the picture, in the segment of the predicted class."
            infers["frame"] = Inference(self.worker, InferType.SEGMENTATION, labels, 2, about)
        return infers

    def init_strategies(self) -> dict[str, Strategy]:
        return {"uncertainty": UncertaintyFirst(self.worker), "random": Random()}

    def init_trainers(self) -> dict[str, TrainTask]:
        if isinstance(self.datastore(), DICOMWebDatastore):  # a SEG in the archive keeps no ratings
            return {}
        return {"fine_tune": FineTuning(self.conf["python"], self.run, Path(self.studies))}

    def on_init_complete(self) -> None:
        logger.info("Loaded %s", self.worker.ask("describe"))
        super().on_init_complete()

    def infer(self, request: Request, datastore: Datastore | None = None) -> Request:
        store, name = datastore or self.datastore(), str(request["image"])
        try:
            result = super().infer(request | {"image": name}, store)
        except Exception:
            if Path(name).parent == Path(tempfile.gettempdir()):  # MONAI Label removes an upload only after success
                Path(name).unlink(missing_ok=True)
            raise
        if self.kind is Kind.NODULES and not Path(name).exists():
            store.update_image_info(name, dict.fromkeys(_CLICKS) | _clicks(request))
        return result

    def _download_dcmqi_tools(self) -> None:
        """Nothing is downloaded."""


class Inference(InferTask):
    def __init__(self, worker: Worker, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.worker = worker

    def is_valid(self) -> bool:
        return True

    def __call__(self, request: Request) -> tuple[str | None, Request]:
        if not request["image"]:
            raise UserError("The studies hold no image with this id.")
        masked = self.type != InferType.CLASSIFICATION
        return self.worker.ask("infer", image=_source(request["image"]), request=request, masked=masked)


class UncertaintyFirst(Strategy):
    """Scores are kept until an image or its marking changes."""

    def __init__(self, worker: Worker) -> None:
        super().__init__("The unlabelled image of which the model is least sure. Skipped images come again last.")
        self.worker, self.offered, self.scores = worker, dict[str, float](), dict[str, tuple[object, Request]]()

    def __call__(self, request: Request, datastore: Datastore) -> Request | None:
        samples = [self._sample(name, datastore) for name in sorted(datastore.get_unlabeled_images())]
        if not samples:
            return None
        sample = min(samples, key=lambda s: (self.offered.get(s["id"], 0), "problem" in s, -(s["uncertainty"] or 0)))
        self.offered[sample["id"]] = time.time()
        return sample

    def _sample(self, name: str, datastore: Datastore) -> Request:
        if isinstance(datastore, DICOMWebDatastore) and name not in datastore.list_images():
            return {"id": name, "uncertainty": None, "problem": "it has not been fetched from the archive yet"}
        image, mask = datastore.get_image_uri(name), datastore.get_label_uri(name, "original")
        clicks = _clicks(datastore.get_image_info(name))
        state = (clicks, [Path(path).stat().st_mtime_ns for path in (image, mask) if Path(path).is_file()])
        if name not in self.scores or self.scores[name][0] != state:
            try:
                score = {"uncertainty": self.worker.ask("uncertainty", image=_source(image), clicks=clicks, mask=mask)}
            except UserError as error:
                score = {"uncertainty": None, "problem": str(error)}
            self.scores[name] = state, score
        return {"id": name} | self.scores[name][1]


class FineTuning(TrainTask):
    def __init__(self, python: str, run: Path, studies: Path) -> None:
        super().__init__("Fine-tune on the submitted labels, into a new run. The served model stays as it is.")
        self.worker, self.latest = Worker(python, run, studies), studies / "runs" / "latest.json"
        self.epochs = read_json(run / "configs" / "train.json")["epochs"]

    def config(self) -> Request:
        return {"epochs": self.epochs, "one_image_per_patient": False}

    def stats(self) -> Request:
        return read_json(self.latest) if self.latest.exists() else {}

    def __call__(self, request: Request, datastore: Datastore) -> Request:
        submissions = [
            {
                "id": name,
                "image": datastore.get_image_uri(name),
                "label": datastore.get_label_uri(name, "final"),
                "info": {"patient_id": datastore.get_image_info(name).get("patient_id")}
                | datastore.get_label_info(name, "final"),
            }
            for name in sorted(datastore.get_labeled_images())
        ]
        options = {
            "epochs": request.get("epochs"),
            "one_image_per_patient": request.get("one_image_per_patient") is True,
        }
        with closing(self.worker) as worker:
            result = worker.ask("fine_tune", submissions=submissions, **options)
        write_json(self.latest, result)
        return result


def _clicks(request: Request) -> Request:
    return {key: request[key] for key in _CLICKS if request.get(key)}


def _source(image: str) -> str:
    """The DICOM series behind a NIfTI file that MONAI Label made of it, which has lost the header and any gaps."""
    series = Path(image.removesuffix(".nii.gz"))
    return str(series) if series.is_dir() and series.is_relative_to(tempfile.gettempdir()) else image
