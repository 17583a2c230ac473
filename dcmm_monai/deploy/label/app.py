"""The MONAI Label app. It passes every job on to the worker."""

import logging
from contextlib import closing
from pathlib import Path
from typing import Any

from monailabel.interfaces.app import MONAILabelApp
from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType
from monailabel.interfaces.tasks.strategy import Strategy
from monailabel.interfaces.tasks.train import TrainTask

from dcmm_monai import __version__
from dcmm_monai.deploy.label import MATRICES, NODULES, why_no_fine_tuning
from dcmm_monai.deploy.label.client import Worker
from dcmm_monai.deploy.label.next_sample import AnyImage, UncertaintyFirst
from dcmm_monai.deploy.label.segments import SLICER_VERSIONS, segment_names
from dcmm_monai.deploy.label.studies import Archive, Studies, StudiesFolder
from dcmm_monai.errors import UserError
from dcmm_monai.files import read_json, write_json
from dcmm_monai.task import Task

logger = logging.getLogger(__name__)
Request = dict[str, Any]
_PICTURE_MODALITIES = ("CR", "DMS", "DX", "ES", "GM", "IO", "MG", "OP", "PX", "RG", "US", "XC")


class LabelApp(MONAILabelApp):
    def __init__(self, app_dir: str, studies: str, conf: dict[str, str]) -> None:
        self.run = Path(app_dir, "run")
        self.task, self.worker = Task.load(self.run / "configs" / "task.json"), Worker(conf["python"], self.run)
        metadata = read_json(self.run / "configs" / "metadata.json")
        self.kind, self.marked = metadata["input"], metadata["input"] == NODULES
        self.no_fine_tuning = why_no_fine_tuning(self.kind, len(metadata.get("members") or ()))
        name = metadata["name"] + " (DEMO, of no clinical use)" * metadata["demo"]
        description = f"{self.task.intended_use.summary} For research use only.".strip()
        super().__init__(app_dir, studies, conf, name, description, __version__, segment_names(self.task, self.marked))

    @property
    def models(self) -> dict[str, "Inference"]:
        return self._infers

    def init_datastore(self) -> Studies:
        if self.studies.startswith(("http://", "https://")):
            stock = super().init_datastore()  # for its client, which has the user's credentials
            stock._observer.stop()
            usual = ("CT",) if self.marked else _PICTURE_MODALITIES
            self.studies_store: Studies = Archive(stock._client, self.task.intended_use.modalities or usual)
        else:
            self.studies_store = StudiesFolder(self.studies, self._check_label)
        return self.studies_store

    def datastore(self) -> Studies:
        self.studies_store.catch_up()
        return self.studies_store

    def info(self) -> Request:
        self.studies_store.catch_up()
        return super().info()

    def init_infers(self) -> dict[str, InferTask]:
        if self.marked:
            # With labels of its own, 3D Slicer would run it on every new volume, without clicks.
            about = "Click once in a nodule. To state its size, click on two opposite edges instead."
            options = {"slicer_version": list(SLICER_VERSIONS)}
            return {"nodule": Inference(self.worker, InferType.DEEPGROW, None, 3, about, options)}
        labels = {name: value for value, name in enumerate(self.labels, 1)}
        infers = {"classify": Inference(self.worker, InferType.CLASSIFICATION, labels, 2, "Labels and scores.")}
        if self.kind != MATRICES:
            about = "A frame around the picture, in the segment of the predicted class."
            infers["frame"] = Inference(self.worker, InferType.SEGMENTATION, labels, 2, about)
        return infers

    def init_strategies(self) -> dict[str, Strategy]:
        return {"uncertainty": UncertaintyFirst(self.worker, self.marked), "random": AnyImage()}

    def init_trainers(self) -> dict[str, TrainTask]:
        if isinstance(self.studies_store, Archive):
            self.no_fine_tuning = "Fine-tuning needs the studies to be a folder: a SEG in an archive keeps no ratings."
        if self.no_fine_tuning:
            return {}
        return {"fine_tune": FineTuning(self.conf["python"], self.run, Path(self.studies))}

    def on_init_complete(self) -> None:
        logger.info("Loaded %s", self.worker.ask("describe"))
        super().on_init_complete()

    def next_sample(self, request: Request) -> Request:
        """MONAI Label's own would fetch the series, for a path that no viewer needs."""
        if (name := str(request["strategy"])) not in self._strategies:
            raise UserError(f"There is no strategy {name!r}, only {' and '.join(self._strategies)}.")
        return self._strategies[name](request, self.datastore()) or {}

    def _check_label(self, submission: Request) -> None:
        self.worker.ask("check_label", submission=submission)

    def _download_dcmqi_tools(self) -> None:
        """Nothing is downloaded."""


class Inference(InferTask):
    def __init__(self, worker: Worker, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.worker, self.masked = worker, self.type != InferType.CLASSIFICATION

    def is_valid(self) -> bool:
        return True

    def __call__(self, request: Request) -> tuple[str | None, Request]:
        return self.worker.ask("infer", images=request["images"], request=request, masked=self.masked)


class FineTuning(TrainTask):
    def __init__(self, python: str, run: Path, studies: Path) -> None:
        super().__init__("Fine-tune on the submitted labels, into a new run. The served model stays as it is.")
        self.worker, self.latest = Worker(python, run, studies), studies / "runs" / "latest.json"
        self.epochs = read_json(run / "configs" / "train.json")["epochs"]

    def config(self) -> Request:
        return {"epochs": self.epochs, "one_image_per_patient": False}

    def stats(self) -> Request:
        return read_json(self.latest) if self.latest.exists() else {}

    def __call__(self, request: Request, datastore: Studies) -> Request:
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
