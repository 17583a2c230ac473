"""MLflow, kept off the training thread so that a slow or absent server never costs the run."""

import logging
import os
import re
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from filelock import FileLock

from dcmm_monai.errors import UserError
from dcmm_monai.files import atomic, read_json, write_text
from dcmm_monai.runs.settings import RUNS

_SUMMARY_FILES = ("configs", "docs", "metrics.json", "models")
_CASE_FILES = ("predictions.csv", "report.html", "splits.csv")


class Tracker:
    """One MLflow run. Its identifier is kept in `id_file`, so that a resumed run goes on in the same record."""

    def __init__(self, uri: str | None, experiment: str, name: str, id_file: Path, parent: str | None = None) -> None:
        self.uri = uri or f"sqlite:///{(RUNS / 'mlflow.db').absolute().as_posix()}"
        self.store = Path(self.uri.removeprefix("sqlite:///")).absolute() if self.uri.startswith("sqlite:///") else None
        self.run_id: str | None = None
        self._failed = False
        self._thread = ThreadPoolExecutor(1)
        self._started = self._thread.submit(self._attempt, lambda: self._start(experiment, name, id_file, parent))

    def started(self) -> str | None:
        """Wait for the run's identifier, which nested runs take as their `parent`."""
        self._started.result()
        return self.run_id

    def parameters(self, config: Mapping[str, Any]) -> None:
        self._later(lambda: self._log(params=_flat(config)))

    def metrics(self, values: Mapping[str, float], step: int = 0) -> None:
        self._later(lambda: self._log(metrics=values, step=step))

    def results(self, folder: Path) -> None:
        """A finished folder's figures and files. Those about single cases stay on this machine."""
        summary = read_json(folder / "metrics.json")
        self.metrics({f"{summary['scored']}/{key}": value for key, value in flatten(summary).items()})
        for name in _SUMMARY_FILES + (_CASE_FILES if self.store else ()):
            self._later(lambda name=name: self._upload(folder / name))  # type: ignore[misc]

    def __enter__(self) -> "Tracker":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        status = "FINISHED" if kind is None else "FAILED" if issubclass(kind, Exception) else "KILLED"
        self._later(lambda: self.client.set_terminated(self.run_id, status))
        self._thread.shutdown()

    def _start(self, experiment: str, name: str, id_file: Path, parent: str | None) -> None:
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
        from mlflow import MlflowClient

        logging.getLogger("mlflow").setLevel(logging.CRITICAL)  # its notes and tracebacks would tear the progress bar
        if self.store:
            self.store.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{self.store or id_file}.lock"):  # creating the schema or the experiment twice at once fails
            if self.store and not self.store.exists():
                self._create_store(self.store)
            self.client: Any = MlflowClient(self.uri)
            found = self.client.get_experiment_by_name(experiment)
            if found and found.lifecycle_stage == "deleted":
                raise UserError(f"its experiment {experiment} was deleted; restore it, or remove it with `mlflow gc`")
            location = (self.store.parent / "mlflow-artifacts").as_uri() if self.store else None
            experiment_id = found.experiment_id if found else self.client.create_experiment(experiment, location)
        if id_file.exists():
            self.run_id = id_file.read_text(encoding="utf-8")
            self.client.update_run(self.run_id, "RUNNING")
            return
        tags = {"mlflow.parentRunId": parent} if parent else {}
        self.run_id = self.client.create_run(experiment_id, tags=tags, run_name=name).info.run_id
        write_text(id_file, str(self.run_id))

    @staticmethod
    def _create_store(store: Path) -> None:
        """Built aside, since a store whose migrations were cut short cannot be opened again."""
        from mlflow import MlflowClient

        with atomic(store) as draft:
            MlflowClient(f"sqlite:///{draft.as_posix()}")._tracking_client.store.engine.dispose()

    def _log(self, params: Mapping[str, str] = {}, metrics: Mapping[str, float] = {}, step: int = 0) -> None:
        from mlflow.entities import Metric, Param

        now = int(1000 * time.time())
        self.client.log_batch(
            self.run_id,
            metrics=[Metric(key, value, now, step) for key, value in metrics.items()],
            params=[Param(key, value) for key, value in params.items()],
        )

    def _upload(self, path: Path) -> None:
        if path.exists():
            self.client.log_artifact(self.run_id, str(path))

    def _later(self, action: Callable[[], object]) -> None:
        self._thread.submit(self._attempt, action)

    def _attempt(self, action: Callable[[], object]) -> None:
        if self._failed:
            return
        try:
            action()
        except Exception as error:
            self._failed = True
            where = self.store or urlsplit(self.uri).hostname or "--tracking_uri"
            cause = error if isinstance(error, UserError) else getattr(error, "strerror", None) or type(error).__name__
            print(
                f"\nMLflow at {where} failed ({cause}). The run goes on without it, "
                "and its folder will hold every result.",
                file=sys.stderr,
            )


def _flat(config: Any, prefix: str = "") -> dict[str, str]:
    if isinstance(config, list) and any(isinstance(item, dict) for item in config):
        config = dict(enumerate(config))
    if not isinstance(config, Mapping):
        return {prefix.rstrip("."): str(config)}
    return {key: text for name, value in config.items() for key, text in _flat(value, f"{prefix}{name}.").items()}


def flatten(summary: Mapping[str, Any]) -> dict[str, float]:
    """Each defined value, its interval's ends and its baselines under a name that MLflow accepts."""
    flat = {f"counts/{name}": float(count) for name, count in summary["counts"].items()}
    for level in ("per_case", "per_slice"):
        taken: set[str] = set()
        for section, metrics in summary[level].items():
            safe = re.sub(r"[^\w-]", "_", section)[:150]
            while safe in taken:
                safe += "_"
            taken.add(safe)
            for metric, entry in metrics.items():
                if entry["value"] is not None:
                    beside = dict(zip(("low", "high"), entry["interval"] or (), strict=False)) | entry["baselines"]
                    flat[f"{level}/{safe}/{metric}"] = entry["value"]
                    flat |= {f"{level}/{safe}/{metric}_{name}": value for name, value in beside.items()}
    return flat
