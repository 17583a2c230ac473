"""Writes the runs that `test_kept_run.py` opens, and what they give: PYTHON tests/runs/make_kept_run.py

PYTHON has release 0.1.0 installed, whose names this uses. A released format's folders are never written again, so
those that are there are left alone. For a new format, change the names below and run it with that release.
"""

import json
import os
import runpy
import shutil
import sys
import tempfile
from pathlib import Path

import kept_inputs
import torch

from dcmm_monai.cli import main
from dcmm_monai.engines import Predictor
from dcmm_monai.explain import explain
from dcmm_monai.runs.folder import FORMAT_VERSION
from dcmm_monai.runs.shipped import SHIPPED

KEPT = Path(__file__).resolve().with_name("kept") / f"format-{FORMAT_VERSION}"
TINY = {"pretrained": "random", "image_size": 16, "epochs": 12, "optimizer#lr": 0.004, "precision": "float32"}
TINY |= {"network_def#dim": 8, "network_def#depth": 1, "network_def#num_heads": 2, "network_def#patch_size": 4}
DCMM = TINY | {"network_def#depth": 2, "sampler#min_samples": 300}
HIERVIT = TINY | {"network_def#prototypes_per_value": 1}
RUNS = {  # name: the bundle, its inputs, its options
    "hiervit_nodules": (SHIPPED / "lidc_hiervit", kept_inputs.nodules, HIERVIT | {"epochs": 20}),
    "hiervit_pictures": (SHIPPED / "derm7pt_hiervit", kept_inputs.lesions, HIERVIT | {"epochs": 24}),
    "dcmm_pictures": (SHIPPED / "chestxray_dcmm", kept_inputs.films, DCMM),
    "dcmm_matrices": (SHIPPED / "adni_dcmm", kept_inputs.matrices, DCMM),
    "vit_baseline": (SHIPPED / "chestxray_dcmm", kept_inputs.films, DCMM | {"baseline": "vit"}),
    "cross_validation": (SHIPPED / "chestxray_dcmm", kept_inputs.films, DCMM | {"folds": 2}),
    "own_data": (KEPT / "new_bundle", kept_inputs.films, DCMM),
}


def monai(config, **options):
    words = [word for key, value in options.items() for word in (f"--{key}", str(value))]
    sys.argv = ["", "run", "--config_file", str(config), *words]
    runpy.run_module("monai.bundle", run_name="__main__", alter_sys=True)


def train(name, bundle, inputs, options):
    table = inputs(Path(name, "training"), 0, 120)
    if "folds" in options:
        changes = [f"--set={key}={value}" for key, value in options.items()]
        main(["cross-validate", str(bundle), f"--dataset-dir={table}", f"--output-dir={name}/run", *changes])
    else:
        monai(bundle / "configs" / "train.json", dataset_dir=table, output_dir=f"{name}/run", **options)
    shutil.copytree(f"{name}/run", KEPT / name / "run", ignore=shutil.ignore_patterns("*.html", "demo_data"))


def record(name, inputs):
    run, table = KEPT / name / "run", inputs(Path(name, "new"), 1, 12)
    monai(run / "configs" / "inference.json", dataset_dir=table, output_dir=f"{name}/inferred")
    shutil.copy(f"{name}/inferred/predictions.csv", KEPT / name)
    if name.startswith("hiervit"):
        main(["evaluate", str(run), str(table), f"--output-dir={name}/by_prototypes", "--prototype-inference"])
        shutil.copy(f"{name}/by_prototypes/predictions.csv", KEPT / name / "by_prototypes.csv")
        record_corrections(name, table)
    record_scores(name)


def record_corrections(name, table):
    """The first case's result after each single correction, by attribute and value."""
    predictor = Predictor.load(KEPT / name / "run")
    why = explain(predictor, predictor.bundle.build("cohort").read(table, predictor.task).cases[0])
    results = {
        answer.label.name: {
            value: {"rating": target.rating, "probabilities": target.probabilities}
            for value, target in zip(answer.label.values, evidence.corrections, strict=True)
            if target
        }
        for answer, evidence in zip(why.attributes, why.evidence, strict=True)
    }
    (KEPT / name / "corrections.json").write_text(json.dumps(results, indent=1) + "\n")


def record_scores(name):
    run = KEPT / name / "run" / ("fold0" if name == "cross_validation" else "")
    main(["export", str(run), "--format=torchscript", f"--output-dir={name}/export"])
    image = json.loads((run / "configs" / "metadata.json").read_bytes())["network_data_format"]["inputs"]["image"]
    shape = [image["num_channels"], *image["spatial_shape"]]
    scores = torch.jit.load(f"{name}/export/model.ts")(torch.from_numpy(kept_inputs.network_input(shape)))
    (KEPT / name / "scores.json").write_text(json.dumps({"shape": shape, "scores": scores.tolist()}) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        if not (KEPT / "new_bundle").exists():
            main(["new", "ward", str(KEPT / "new_bundle"), f"--data={kept_inputs.films(Path('ward'), 0, 120)}"])
        for name, (bundle, inputs, options) in RUNS.items():
            if not (KEPT / name).exists():
                train(name, bundle, inputs, options)
                record(name, inputs)
        if not (KEPT / "lidc_hiervit" / "scores.json").exists():
            record_scores("lidc_hiervit")
