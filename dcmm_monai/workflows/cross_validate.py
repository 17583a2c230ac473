"""Cross-validation: a run for each fold of the patients, and their predictions pooled."""

from functools import partial
from pathlib import Path

from dcmm_monai.errors import UserError, interruptible
from dcmm_monai.files import read_json, write_json
from dcmm_monai.metrics import format_folds, format_summary
from dcmm_monai.runs.bundle import Bundle
from dcmm_monai.runs.folder import RunInProgress, check_same
from dcmm_monai.runs.settings import Settings
from dcmm_monai.runs.tracking import Tracker
from dcmm_monai.workflows.compare import task_of
from dcmm_monai.workflows.data import is_demo, training_data
from dcmm_monai.workflows.jobs import train_all
from dcmm_monai.workflows.pooling import pool_folds
from dcmm_monai.workflows.train import setup_of, train

METADATA = Path("configs", "metadata.json")


class _CrossValidationInProgress(RunInProgress):
    @property
    def finished(self) -> bool:
        return (self.folder / METADATA).exists() and "members" in read_json(self.folder / METADATA)


@interruptible()
def cross_validate(bundle: Bundle, jobs: int = 1) -> Path:
    """Returns the `output_dir`. Called again, it keeps the folds that are finished and goes on with the others."""
    bundle = bundle.changed({"fold": 0, "resume": True})
    settings = Settings.of(bundle.config)
    if settings.output_dir is None:
        raise UserError("a cross-validation needs an output folder")
    progress = _CrossValidationInProgress(folder := settings.output_dir)
    if not progress.finished:
        progress.check_free(resume=True)
    data = training_data(bundle, settings, rotating=True)
    setup = setup_of(bundle, data)
    if progress.finished:
        check_same(folder, read_json(folder / METADATA)["setup"], setup)
        progress.tidy()
        print(f"Already finished: {folder}")
    else:
        folds = [folder / f"fold{index}" for index in range(settings.folds)]
        bundles = [bundle.changed({"fold": index, "output_dir": str(fold)}) for index, fold in enumerate(folds)]
        name = bundle.metadata["name"] + "-demo" * is_demo(settings)
        with (
            progress.claim(setup),
            Tracker(settings.tracking_uri, name, folder.name, progress.record) as tracker,
        ):
            train_all(bundles, partial(train, within=tracker.started(), rotating=True), jobs)
            report = pool_folds(folder, folds, data.unsplit, bundle.config["device"])
            _write_ensemble(folder, folds, setup)
            tracker.results(folder)
        print("", *report.notes, sep="\n")
    metrics = read_json(folder / "metrics.json")
    which = "validation" if metrics["scored"] == "validation" else "test"
    print(f"\n{'DEMO results' if metrics['demo'] else 'Results'} on the {which} cases of all folds:")
    print(format_summary(task_of(folder), metrics), format_folds(metrics["by_fold"]), sep="\n\n")
    print(f"\nOpen {folder / 'report.html'}")
    return folder


def _write_ensemble(folder: Path, folds: list[Path], setup: dict[str, str]) -> None:
    """Configs by which `folder` is evaluated and used as a run is. The metadata comes last, and marks it finished."""
    for name in ("train.json", "evaluate.json", "inference.json", "task.json"):
        write_json(folder / "configs" / name, read_json(folds[0] / "configs" / name))
    metadata = {key: value for key, value in read_json(folds[0] / METADATA).items() if key != "model_sha256"}
    write_json(folder / METADATA, metadata | {"members": [fold.name for fold in folds], "setup": setup})
