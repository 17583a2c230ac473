"""Cross-validation: a run for each fold of the patients, and their predictions pooled."""

from functools import partial
from pathlib import Path

from dcmm_monai.cohorts import count_folds
from dcmm_monai.errors import UserError, interruptible
from dcmm_monai.files import read_json, write_json
from dcmm_monai.metrics import format_folds, format_summary
from dcmm_monai.runs.bundle import Bundle
from dcmm_monai.runs.configs import copy_belongings
from dcmm_monai.runs.folder import RunInProgress, check_same
from dcmm_monai.runs.settings import check_settings, path_setting
from dcmm_monai.runs.tracking import Tracker
from dcmm_monai.workflows.compare import task_of
from dcmm_monai.workflows.jobs import train_all
from dcmm_monai.workflows.pooling import pool_folds
from dcmm_monai.workflows.train import is_demo, setup_of, train_bundle

METADATA = Path("configs", "metadata.json")


class _CrossValidationInProgress(RunInProgress):
    @property
    def finished(self) -> bool:
        return (self.folder / METADATA).exists() and "members" in read_json(self.folder / METADATA)


@interruptible()
def cross_validate(bundle: Bundle, jobs: int = 1) -> Path:
    """Returns the `output_dir`. Called again, it keeps the folds that are finished and goes on with the others."""
    bundle = bundle.changed({"fold": 0, "resume": True, "rotate": True})
    config = bundle.config
    if (folder := path_setting(config, "output_dir")) is None:
        raise UserError("a cross-validation needs an output folder")
    check_settings(config)
    progress = _CrossValidationInProgress(folder)
    if not progress.finished:
        progress.check_free(resume=True)
    data = bundle.build("data", bundle.parser("data", hardware=None))
    setup = setup_of(bundle, data)
    if progress.finished:
        check_same(folder, read_json(folder / METADATA)["setup"], setup)
        progress.tidy()
        print(f"Already finished: {folder}")
    else:
        folds = [
            folder / f"fold{index}"
            for index in range(count_folds(data.unsplit, config["folds"], config["site_column"]))
        ]
        bundles = [bundle.changed({"fold": index, "output_dir": str(fold)}) for index, fold in enumerate(folds)]
        name = bundle.metadata["name"] + "-demo" * is_demo(config)
        with (
            progress.claim(setup),
            Tracker(config["tracking_uri"], name, folder.name, progress.record) as tracker,
        ):
            train_all(bundles, partial(train_bundle, within=tracker.started()), jobs)
            report = pool_folds(folder, folds, data, bundle.config["device"])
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
    copy_belongings(Bundle.open(folds[0]), folder)
    metadata = {key: value for key, value in read_json(folds[0] / METADATA).items() if key != "model_sha256"}
    write_json(folder / METADATA, metadata | {"members": [fold.name for fold in folds], "setup": setup})
