import threading

import pandas as pd
import pytest
from mlflow import MlflowClient
from werkzeug.serving import make_server

from dcmm_monai.files import read_json
from tests.commands import free_port


def record_of(uri, run):
    client = MlflowClient(uri)
    experiment = client.get_experiment_by_name(read_json(run / "configs" / "metadata.json")["name"])
    (record,) = client.search_runs([experiment.experiment_id], f"attributes.run_name = '{run.name}'")
    return client, record


def test_the_local_store_has_parameters_curves_results_and_files(tiny, tiny_run):
    run = tiny_run("lidc_hiervit")
    client, record = record_of(tiny("lidc_hiervit")["tracking_uri"], run)
    metrics = read_json(run / "metrics.json")
    assert record.info.status == "FINISHED"
    assert {"epochs": "2", "network_def.dim": "32", "optimizer.lr": "0.002"}.items() <= record.data.params.items()
    for name in ("train/loss", "val/loss"):
        curve = [(point.step, point.value) for point in client.get_metric_history(record.info.run_id, name)]
        assert curve == [(step, epoch[name]) for step, epoch in enumerate(metrics["epochs"], 1)]
    error = metrics["per_case"]["malignancy"]["mae"]
    assert record.data.metrics["test/per_case/malignancy/mae"] == error["value"]
    assert record.data.metrics["test/per_case/malignancy/mae_constant"] == error["baselines"]["constant"]
    files = {item.path for item in client.list_artifacts(record.info.run_id)}
    assert files >= {"configs", "models", "metrics.json", "predictions.csv", "report.html"}


def test_an_unreachable_server_does_not_cost_the_run(training, tiny_run, monai_run, tmp_path):
    output = monai_run(**training("adni_dcmm", "run", tracking_uri=f"http://127.0.0.1:{free_port()}"))
    assert output.count("The run goes on without it") == 1
    assert (tmp_path / "run/predictions.csv").read_bytes() == (tiny_run("adni_dcmm") / "predictions.csv").read_bytes()


def test_a_deleted_experiment_is_named_and_does_not_cost_the_run(training, monai_run, tmp_path):
    client = MlflowClient(uri := f"sqlite:///{(tmp_path / 'own.db').as_posix()}")
    client.delete_experiment(client.create_experiment("adni_dcmm"))
    output = monai_run(**training("adni_dcmm", "run", tracking_uri=uri, epochs=1))
    assert "its experiment adni_dcmm was deleted; restore it" in output and "Run finished" in output


@pytest.fixture
def server(tmp_path, monkeypatch):
    """MLflow's own server application, on a loopback port."""
    monkeypatch.setenv("_MLFLOW_SERVER_FILE_STORE", f"sqlite:///{(tmp_path / 'server.db').as_posix()}")
    monkeypatch.setenv("_MLFLOW_SERVER_ARTIFACT_ROOT", "mlflow-artifacts:/")
    monkeypatch.setenv("_MLFLOW_SERVER_ARTIFACT_DESTINATION", str(tmp_path / "received"))
    monkeypatch.setenv("_MLFLOW_SERVER_SERVE_ARTIFACTS", "true")
    from mlflow.server import app

    listening = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=listening.serve_forever).start()
    yield f"http://127.0.0.1:{listening.port}"
    listening.shutdown()


def test_a_server_gets_the_model_and_nothing_about_single_cases(server, training, monai_run, tmp_path):
    monai_run(**training("chestxray_dcmm", "run", tracking_uri=server))
    assert record_of(server, tmp_path / "run")[1].info.status == "FINISHED"
    received = [path for path in (tmp_path / "received").rglob("*") if path.is_file()]
    assert {"model.pt", "metrics.json", "task.json"} <= {path.name for path in received}
    assert {path.suffix for path in received} == {".pt", ".json", ".md", ".conf"}
    everything = b"".join(path.read_bytes() for path in [*received, tmp_path / "server.db"])
    (source,) = read_json(tmp_path / "run" / "lineage.json")["sources"]
    private = [*pd.read_csv(tmp_path / "run" / "splits.csv")["patient_id"], *source["images"], *source["patients"]]
    assert [text for text in private if text.encode() in everything] == []
