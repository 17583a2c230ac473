"""The GPU's paths against the CPU's, on generated data and without a network."""

import numpy as np
import pytest
import torch

from dcmm_monai import Model, train
from dcmm_monai.files import read_json
from dcmm_monai.networks import DCMMTransformer, HierViT

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")]
BUNDLES = ["lidc_hiervit", "chestxray_dcmm"]
SIZES = {"img_size": 32, "patch_size": 8, "dim": 64, "depth": 2, "num_heads": 2}


@pytest.mark.parametrize("blocks", [None, [-1], [0, 1]])
def test_fused_attention_equals_plain_attention(monkeypatch, blocks):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    torch.manual_seed(0)
    heads = ([5, 5, 3], [True, True, False])
    network = DCMMTransformer(*heads, blocks=blocks, **SIZES) if blocks else HierViT(*heads, **SIZES)
    images, results = torch.rand(4, 3, 32, 32), []
    for device in ("cpu", "cuda"):  # only a GPU takes the fused path
        scores = network.to(device)(images.to(device))
        learned = [parameter for parameter in network.parameters() if parameter.requires_grad]
        results.append([scores, *torch.autograd.grad(scores.sin().sum(), learned, materialize_grads=True)])
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4, check_device=False)


@pytest.mark.parametrize("name", BUNDLES)
def test_predictions_are_those_of_the_cpu(tiny_run, demo_data, name):
    models = [Model.load(tiny_run(name), device) for device in ("cpu", "cuda")]
    cases = models[0].read(demo_data(name)).cases[:24]
    on_cpu, on_gpu = (model.predict(cases).select_dtypes("number") for model in models)
    np.testing.assert_allclose(on_gpu, on_cpu, atol=1e-3)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("name", BUNDLES)
def test_training_in_mixed_precision(tiny, demo_data, tmp_path, name, compiled):
    places = {"dataset_dir": str(demo_data(name)), "output_dir": str(tmp_path / "run")}
    options = {"device": "cuda", "precision": "auto", "compile": compiled, "epochs": 6}
    run = train(name, **tiny(name) | places | options).bundle.root
    losses = [epoch["train/target"] for epoch in read_json(run / "metrics.json")["epochs"]]
    assert losses[-1] < losses[0]
    weights = torch.load(run / "models" / "model.pt", weights_only=True)
    assert all(value.device.type == "cpu" and value.isfinite().all() for value in weights.values())
