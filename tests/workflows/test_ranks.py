"""Two CPU ranks against one."""

import os
import subprocess
import sys
from functools import partial

import pandas as pd
import pytest
import torch
from mlflow import MlflowClient

from dcmm_monai.runs.shipped import SHIPPED
from tests.commands import Child, free_port, monai_words

if sys.platform != "linux":
    pytest.skip("names Linux's loopback interface", allow_module_level=True)

from tests.mishaps import as_rank


def assert_same_cases(one, two, tolerance):
    assert (one / "splits.csv").read_bytes() == (two / "splits.csv").read_bytes()
    tables = (pd.read_csv(run / "predictions.csv") for run in (one, two))
    pd.testing.assert_frame_equal(*tables, atol=tolerance, rtol=0)


def test_torchrun_gives_one_run_whose_push_searched_every_ranks_cases(training, monai_run, tmp_path):
    """With a rate of 0 the weights stay the seed's, so one rank and two must choose the very same prototypes."""
    configs = [SHIPPED / "derm7pt_hiervit" / "configs" / name for name in ("train.json", "paper.json")]
    arguments = partial(training, "derm7pt_hiervit", config=configs, **{"optimizer#lr": 0.0, "epochs": 1})
    monai_run(**arguments(tmp_path / "one"))
    options = arguments(None, tracking_uri=None)
    launcher = [
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    command = [sys.executable, "-m", *launcher, "-m", "monai.bundle", *monai_words(options.pop("config"), options)]
    done = subprocess.run(command, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("on 2 ranks") == done.stdout.count("Run finished") == 1

    (two,) = (tmp_path / "runs").glob("derm7pt_hiervit-*")
    assert_same_cases(tmp_path / "one", two, 1e-3)
    weights = [torch.load(run / "models" / "model.pt") for run in (tmp_path / "one", two)]
    torch.testing.assert_close(*({k: v for k, v in w.items() if k.startswith("prototypes.")} for w in weights))
    client = MlflowClient(f"sqlite:///{tmp_path}/runs/mlflow.db")
    (record,) = client.search_runs([client.get_experiment_by_name("derm7pt_hiervit").experiment_id])
    assert (record.info.run_name, record.info.status) == (two.name, "FINISHED")


def test_two_ranks_take_the_steps_of_one(training, monai_run, tmp_path):
    """Without what is drawn at random or taken over a whole batch, the halves' gradients average to the whole's."""
    plain = {"augmentation": [], "leave_out": "null", "network_def#drop_path": 0.0, "network_def#formulation": "paper"}
    arguments, port = partial(training, "chestxray_dcmm", **plain), free_port()
    monai_run(**arguments(tmp_path / "one"))
    ranks = [Child(tmp_path / f"{n}.log", partial(as_rank, n, 2, port), **arguments(tmp_path / "two")) for n in (0, 1)]
    assert ["Run finished" in rank.ends_with(0) for rank in ranks] == [True, False]
    assert_same_cases(tmp_path / "one", tmp_path / "two", 2e-3)
