import shutil

import pytest

from dcmm_monai import Model, UserError
from dcmm_monai.images import series
from dcmm_monai.runs.bundle import Bundle
from dcmm_monai.workflows.calibrate import calibrate
from dcmm_monai.workflows.evaluate import evaluate


@pytest.mark.parametrize("job", ["train", "predict", "evaluate", "calibrate"])
def test_a_second_look_at_an_archive_reads_only_changed_files(job, shared_data, tiny_run, tmp_path, monkeypatch):
    run, archive, read = tiny_run("lidc_hiervit"), shutil.copytree(shared_data / "LIDC-IDRI", tmp_path / "data"), []
    (tmp_path / "runs").mkdir(exist_ok=True)
    original, recipe = series.read_instance, Bundle.open("lidc_hiervit", overrides={"dataset_dir": str(archive)})
    monkeypatch.setattr(series, "read_instance", lambda path: read.append(path) or original(path))
    monkeypatch.setattr("dcmm_monai.cohorts.lidc_archive.read_scans", lambda found: [])  # so it ends after the headers
    work = {
        "train": lambda: recipe.build("data", recipe.parser("data", hardware=None)),
        "predict": lambda: Model.load(run).predict(archive),
        "evaluate": lambda: evaluate(Bundle.open(run, "evaluate", overrides={"dataset_dir": str(archive)})),
        "calibrate": lambda: calibrate(run, archive, tmp_path / "calibrated"),
    }[job]

    def files_read():
        read.clear()
        with pytest.raises(UserError, match="holds neither"):
            work()
        return read

    files = sorted(archive.rglob("*.dcm"))
    assert set(files_read()) >= set(files)
    assert files_read() == []
    files[7].touch()
    assert files_read() == [files[7]]
