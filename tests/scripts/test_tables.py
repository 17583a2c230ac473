import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

SCRIPTS = Path(__file__).parents[2] / "scripts"


@pytest.fixture
def rows_of(demo_data, tiny_options, monkeypatch):
    """A function that runs a script, and gives its tables' cells by row and column."""

    def run(script, name, *options, **changes):
        settings = tiny_options(name, epochs=1, **{"sampler#max_samples": 32} | changes)
        monkeypatch.setattr(
            sys, "argv", [script, f"--dataset-dir={demo_data(name)}", "--output-dir=out", *settings, *options]
        )
        runpy.run_path(str(SCRIPTS / script), run_name="__main__")
        rows = {}
        for line in Path("out/tables.md").read_text(encoding="utf-8").splitlines():
            if line.startswith("|"):
                name, *cells = (cell.strip() for cell in line.split("|")[1:-1])
                rows[name] = rows.get(name, {}) | dict(zip(rows[""], cells, strict=True)) if name else cells
        return rows

    return run


def test_dcmm_against_a_baseline_over_seeds(rows_of, tmp_path):
    import timm
    import torch

    torch.save(timm.create_model("vit_tiny_patch16_224", embed_dim=32, depth=1, num_heads=2).state_dict(), "vit.pt")
    options = "--groups baselines --seeds 0 1 --skip sbm swin maxvit convit --weights deit=absent.safetensors"
    weights = {"pretrained": tmp_path / "vit.pt", "network_def#encoder": "vit_tiny_patch16_224"}
    rows = rows_of("dcmm_tables.py", "chestxray_dcmm", *options.split(), **weights)
    aucs = {}
    for name in ("dcmm", "vit"):
        tables = [pd.read_csv(f"out/{name}/seed{seed}/predictions.csv") for seed in (0, 1)]
        aucs[name] = [roc_auc_score(t.diagnosis_true == "PNEUMONIA", t.diagnosis_prob_PNEUMONIA) for t in tables]
    assert rows["vit"]["AUC"] == f"{np.mean(aucs['vit']):.3f} ± {np.std(aucs['vit'], ddof=1):.3f}"
    assert rows["vit"]["Δ AUC (95% interval)"].startswith(f"{np.mean(aucs['vit']) - np.mean(aucs['dcmm']):+z.3f} (")
    assert rows["deit"]["Accuracy"].startswith("not run") and not Path("out/deit").exists()


def test_hiervit_with_fewer_attribute_labels(rows_of, demo_nodules):
    demo_nodules[:24].to_csv("nodules.csv", index=False)
    rows = rows_of(
        "hiervit_tables.py", "lidc_hiervit", "--dataset-dir=nodules.csv", "--attribute-shares", "0.1", folds=2
    )
    slices = pd.read_csv("out/attributes-10/prototype_inference/slices.csv").query("malignancy_true != 3")
    assert slices.margin_true.notna().all()
    slices = slices.dropna(subset="margin_pred")  # a tiny model may outline nothing
    within_1 = ((slices.margin_true.round() - slices.margin_pred.round()).abs() <= 1).mean()
    assert rows["HierViT, 10% of attribute labels, prototype inference"]["margin"] == f"{100 * within_1:.1f}"
    assert (rows["Paper"]["malignancy"], rows["Paper"]["spiculation"], rows["Paper"]["Dice"]) == (
        "94.8",
        "90.8",
        "68.2",
    )
