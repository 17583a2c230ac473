"""MONAI's own handlers, metrics and transforms in our configs, written as the model zoo writes them."""

import numpy as np
import pandas as pd
import pytest
import torch
from mlflow import MlflowClient
from monai.bundle import ConfigParser
from monai.engines import Evaluator, Trainer
from sklearn.metrics import roc_auc_score
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.data import DataLoader, Dataset

from dcmm_monai import Model
from dcmm_monai.engines.trainer import Step
from dcmm_monai.files import read_json, write_json
from dcmm_monai.networks import Network
from dcmm_monai.runs.shipped import SHIPPED
from tests.runs import kept_inputs

CHEST = "chestxray_dcmm"
LOSS = "$monai.handlers.from_engine(['loss'], first=True)"
PAIR = "$monai.handlers.from_engine(['pred', 'label'])"


@pytest.fixture
def rewired(training, monai_run, tmp_path):
    """A function that trains on a few films with an overlay, and returns all that was printed."""

    def run(overlay, status=0, name=CHEST, **changes):
        write_json(tmp_path / "overlay.json", overlay)
        table = (kept_inputs.films if name == CHEST else kept_inputs.nodules)(tmp_path / "data", 0, 40)
        arguments = training(name, "run", dataset_dir=table, **{"sampler#max_samples": 64} | changes)
        return monai_run(status=status, **arguments | {"config": [arguments["config"], tmp_path / "overlay.json"]})

    return run


@pytest.mark.parametrize("place", ["handlers", "train#handlers", "validate#handlers"])
def test_stock_handlers_get_the_real_network_and_metrics(rewired, tmp_path, place):
    uri, losses = f"sqlite:///{(tmp_path / 'own.db').as_posix()}", {"output_transform": LOSS}
    if place == "validate#handlers":
        losses = {"iteration_log": False}
    # The key metric must rise by 100 to count, so the third epoch is the last.
    stop = {"patience": 2, "min_delta": 100, "score_function": "$lambda engine: engine.state.metrics['val_score']"}
    saver = {"save_dir": "saved", "save_dict": {"model": "@network"}, "save_key_metric": True, "save_interval": 1}
    handlers = [
        {"_target_": "EarlyStopHandler", "trainer": None, **stop},
        {"_target_": "CheckpointSaver", "key_metric_filename": "best.pt", **saver},
        {"_target_": "TensorBoardStatsHandler", "log_dir": "board", **losses},
        {
            "_target_": "MLFlowHandler",
            "tracking_uri": uri,
            "experiment_name": "own",
            "close_on_complete": True,
            **losses,
        },
        {"_target_": "StatsHandler", **losses},
    ]
    validation = {"_target_": "ValidationHandler", "validator": "@validate#evaluator", "interval": 1}
    overlay = {place: handlers, "schedule": None, "average": None}
    rewired(overlay | {"train#handlers": [validation, *overlay.get("train#handlers", ())]}, epochs=6)

    metrics = read_json(tmp_path / "run/metrics.json")
    scores = [epoch["val/score"] for epoch in metrics["epochs"]]
    assert len(scores) == 3 and metrics["best_epoch"] == 1 + np.argmax(scores)
    kept = Model.load("run").folds[0].network.state_dict()
    for file in ("best.pt", f"model_epoch={metrics['best_epoch']}.pt"):
        saved = torch.load(tmp_path / "saved" / file)
        assert all(torch.equal(saved[key], kept[key]) for key in kept if key.startswith(("encoder", "target_head")))
    board = EventAccumulator("board").Reload()
    assert [event.value for event in board.Scalars("val_score")] == pytest.approx(scores)
    client = MlflowClient(uri)
    records = client.search_runs([client.get_experiment_by_name("own").experiment_id])  # an evaluator closes each
    points = [point for record in records for point in client.get_metric_history(record.info.run_id, "val_score")]
    assert [point.value for point in sorted(points, key=lambda point: point.step)] == pytest.approx(scores)


def test_a_stock_metric_can_choose_the_epoch(rewired, tmp_path):
    auc = {"val_auc": {"_target_": "ROCAUC", "output_transform": PAIR}}
    printed = rewired({"validate#key_metric": auc, "schedule": None}, epochs=3, score_test="false")
    metrics, table = read_json(tmp_path / "run/metrics.json"), pd.read_csv("run/predictions.csv")
    curve = [epoch["val/auc"] for epoch in metrics["epochs"]]
    assert metrics["best_epoch"] == 1 + np.argmax(curve) and "val_auc" in printed
    assert max(curve) == pytest.approx(roc_auc_score(table.diagnosis_true != "NORMAL", table.diagnosis_prob_PNEUMONIA))


def test_the_zoos_ids_build_from_a_plain_parser(tiny, tmp_path):
    parser = ConfigParser()
    parser.read_config(SHIPPED / CHEST / "configs" / "train.json")
    table = kept_inputs.films(tmp_path / "data", 0, 30)
    parser.update(tiny(CHEST) | {"bundle_root": str(SHIPPED / CHEST), "dataset_dir": str(table), "epochs": 1})
    kinds = {"network": Network, "train#trainer": Trainer, "validate#evaluator": Evaluator, "train#handlers": list}
    kinds |= {f"{part}#dataset": Dataset for part in ("train", "validate")}
    kinds |= {f"{part}#dataloader": DataLoader for part in ("train", "validate")} | {"validate#key_metric": dict}
    built = {key: parser.get_parsed_content(key) for key in kinds}
    assert [key for key, kind in kinds.items() if not isinstance(built[key], kind)] == []
    assert built["train#trainer"].network is built["validate#evaluator"].network is built["network"]
    assert next(iter(built["train#dataloader"]))["image"].shape[1:] == (1, 32, 32)
    before = built["network"].target_head.weight.clone()
    built["train#trainer"].run()
    built["validate#evaluator"].run()
    assert not torch.equal(before, built["network"].target_head.weight)
    assert built["validate#evaluator"].state.metrics["val_score"] < 0


def test_random_transforms_are_drawn_anew_in_training_and_never_in_inference(rewired, monkeypatch, tmp_path):
    steps = [
        {"_target_": "dcmm_monai.transforms.LoadPictured"},
        {"_target_": "CenterSpatialCropd", "keys": "image", "roi_size": [60, 60]},
        {"_target_": "RandFlipd", "keys": "image", "prob": 0.5, "spatial_axis": 1},
        {"_target_": "Resized", "keys": "image", "spatial_size": [32, 32]},
        {"_target_": "RandGaussianNoised", "keys": "image", "prob": 1.0, "std": 0.01},
    ]
    seen, analyse = {True: [], False: []}, Network.analyse
    monkeypatch.setattr(Network, "analyse", lambda self, x, *a: seen[self.training].append(x) or analyse(self, x, *a))
    rewired({"preprocessing#transforms": steps, "augmentation": []})
    model, trained = Model.load("run"), torch.cat(seen[True]).flatten(1)
    plain = np.concatenate([model.folds[0].prepare(case).images for case in model.read("data/cases.csv").cases])
    plain = torch.from_numpy(plain).float()
    gaps, nearest = torch.cdist(trained, torch.cat([plain, plain.flip(3)]).flatten(1)).min(1)
    assert len(trained.unique(dim=0)) == len(trained) and gaps.max() < 0.02 * 32
    assert len(set(nearest[nearest < 40].tolist()) & set((nearest[nearest >= 40] - 40).tolist())) > 10
    assert all((plain == image).flatten(1).all(1).any() for images in seen[False] for image in images)

    tested = pd.read_csv("run/predictions.csv").set_index("case_id").filter(like="_prob_")
    again = model.predict("data/cases.csv").set_index("case_id").loc[tested.index, tested.columns]
    np.testing.assert_allclose(again, tested, atol=1e-5)


def test_a_stock_flip_takes_a_nodules_mask_along_and_spares_its_size(rewired, monkeypatch):
    steps = [
        {"_target_": "RandAffined", "keys": "image", "prob": 1.0, "translate_range": 6, "padding_mode": "border"},
        {"_target_": "RandFlipd", "keys": "image", "prob": 0.5},
        {"_target_": "RandGaussianNoised", "keys": "image", "prob": 1.0, "std": 5},
    ]
    batches, forward = [], Step.forward
    monkeypatch.setattr(Step, "forward", lambda self, batch, keep: batches.append(batch) or forward(self, batch, keep))
    rewired({"augmentation": steps, "sampler#teaching_share": 0}, name="lidc_hiervit", epochs=1)
    images, masks = (torch.cat([batch[key] for batch in batches]) for key in ("image", "mask"))
    bright, inside = images[:, :1] > -500, masks > 0.5
    assert 2 * (bright & inside).sum() / (bright.sum() + inside.sum()) > 0.9
    assert not images[:, 1].std((1, 2)).any()


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ({"_target_": "RandSpatialCropd", "keys": "image", "roi_size": 16}, "changes the image's size at random"),
        ({"_target_": "Lambdad", "keys": "image", "func": "$lambda x: x.flip(2)"}, "moves pixels without saying how"),
        ({"_target_": "Resized", "keys": "label", "spatial_size": 16}, "cannot take a sample"),
    ],
)
def test_a_transform_that_cannot_work_is_refused_with_the_reason(rewired, step, cause):
    printed = rewired({"+preprocessing#transforms": [step]}, status=2)
    assert cause in printed and step["_target_"] in printed
