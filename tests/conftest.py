import io
import os
import shutil
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock
from hypothesis import settings

from dcmm_monai.files import atomic
from dcmm_monai.task import Classes, Number, Scale, Task
from tests.commands import monai_words, run_monai

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
_MATRIX_AS_PICTURE = {"image_size": 96, "network_def#patch_size": 24}  # the demo's have 90 regions


@pytest.fixture(scope="session")
def shared_data():
    if not DATA.is_dir():
        pytest.skip("the public data is not at ../shared/data")
    return DATA


@pytest.fixture(autouse=True)
def own_working_directory(tmp_path, monkeypatch):
    """Training puts its cache and MLflow store under the working directory."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def common(tmp_path_factory):
    """A folder that the whole session shares, with all its xdist workers."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session")
def tiny(common):
    """A function from a bundle's name to the overrides that train it in seconds."""

    def overrides(name):
        network, size = {"dim": 32, "depth": 1, "num_heads": 2, "patch_size": 8}, {"image_size": 32}
        if name == "adni_dcmm":  # a matrix keeps its size
            network, size = {"dim": 16, "depth": 1, "num_heads": 2}, {}
        return {f"network_def#{key}": value for key, value in network.items()} | {
            **size,
            "pretrained": "random",
            "epochs": 2,
            "map_cases": 2,
            "device": "cpu",
            "precision": "float32",
            "optimizer#lr": 0.002,
            "sampler#max_samples": 192,
            "cache_dir": str(common / "cache"),
            "tracking_uri": f"sqlite:///{(common / 'mlflow.db').as_posix()}",
        }

    return overrides


@pytest.fixture(scope="session")
def tiny_options(tiny):
    """The same overrides, and any `changes`, as options of `dcmm-monai`."""
    return lambda name, **changes: [f"--set={key}={value}" for key, value in (tiny(name) | changes).items()]


@pytest.fixture(scope="session")
def dcmm_monai():
    """A function that runs `dcmm-monai` in this process, checks its exit status, and returns all that it printed."""
    from dcmm_monai.cli import main

    def run(*words, status=0):
        with io.StringIO() as output, redirect_stdout(output), redirect_stderr(output):
            try:
                ended = main([str(word) for word in words]) or 0
            except SystemExit as stop:
                ended = stop.code
            assert ended == status, output.getvalue()
            return output.getvalue()

    return run


@pytest.fixture(scope="session")
def monai_run():
    """A function that runs `python -m monai.bundle run` in this process, as `dcmm_monai` runs our command."""

    def run(config, status=0, **options):
        with io.StringIO() as output, redirect_stdout(output), redirect_stderr(output):
            assert run_monai(monai_words(config, options)) == status, output.getvalue()
            return output.getvalue()

    return run


@pytest.fixture(scope="session")
def training(tiny, demo_data):
    """A function from a bundle's name, an output folder and any changes to the arguments of a tiny `monai_run`."""
    from dcmm_monai.runs.shipped import SHIPPED

    def arguments(name, folder, **changes):
        places = {"config": SHIPPED / name / "configs" / "train.json", "output_dir": folder}
        return tiny(name) | places | {"dataset_dir": demo_data(name)} | changes

    return arguments


@pytest.fixture(scope="session")
def demo_data(common):
    """A function from a bundle's name to a folder of its generated files. Copy it to change it."""
    from dcmm_monai.runs.bundle import Bundle

    def folder(name):
        path = common / "data" / name
        with FileLock(common / f"{name}-data.lock"):
            if not path.exists():
                bundle = Bundle.open(name)
                with atomic(path) as draft:
                    draft.mkdir()
                    bundle.build("cohort").write_demo(draft, bundle.task)
        return path

    return folder


@pytest.fixture(scope="session")
def demo_nodules(demo_data):
    """The generated nodule table with one reader, and paths that hold wherever it is saved. Copy it to change it."""
    folder = demo_data("lidc_hiervit")
    table = pd.read_csv(folder / "annotations.csv").drop_duplicates("nodule_id", ignore_index=True)
    return table.assign(**{name: f"{folder}/" + table[name] for name in ("image", "mask")})


@pytest.fixture(scope="session")
def tiny_run(common, training, monai_run):
    """A function from a bundle's name to a run that MONAI trained on `demo_data`. Copy it to change it.

    With `paper`, the run follows paper.json, and so has the paper's own network.
    """

    def folder(name, paper=False):
        path = common / "runs" / (name + "-paper" * paper)
        arguments = training(name, path, resume=True)
        if paper:
            arguments["config"] = [arguments["config"], arguments["config"].with_name("paper.json")]
            arguments |= {"epochs": 1, "batch_size": 4, "sampler#max_samples": 12, "optimizer#lr": None}
            arguments |= {"lidc_hiervit": {"network_def#decoder_depth": 1}, "adni_dcmm": _MATRIX_AS_PICTURE}.get(
                name, {}
            )
        with FileLock(common / f"{path.name}-run.lock"):
            if not (path / "models" / "model.pt").exists():
                monai_run(**arguments)
        return path

    return folder


@pytest.fixture(scope="session")
def tiny_folds(common, dcmm_monai, demo_nodules, tiny_options):
    """A cross-validation of `lidc_hiervit` in two folds, on the first 41 of `demo_nodules`. Copy it to change it."""
    path, table = common / "runs" / "lidc_hiervit-folds", common / "nodules-of-the-folds.csv"
    with FileLock(common / "folds-run.lock"):
        if not (path / "configs" / "metadata.json").exists():
            demo_nodules[:41].to_csv(table, index=False)
            options = tiny_options("lidc_hiervit", folds=2, epochs=1, **{"sampler#max_samples": 96})
            dcmm_monai("cross-validate", "lidc_hiervit", "--dataset-dir", table, "--output-dir", path, *options)
    return path


@pytest.fixture(scope="session")
def task_kinds():
    """One task of each kind that the bundles and users' tables have."""
    malignancy = Scale("malignancy", scale=(1, 5), finding="suspicious", cutoff=3)
    shapes = Scale("spiculation", scale=(1, 5)), Classes("calcification", classes=tuple("123456"))
    signs = (
        Classes("veil", classes=("absent", "present"), points=(0, 2)),
        Classes("streaks", classes=("absent", "regular", "irregular"), points=(0, 0, 1)),
    )
    diagnosis = Classes("diagnosis", classes=("nevus", "melanoma", "keratosis"), finding="melanoma")
    pneumonia = Classes("diagnosis", classes=("normal", "pneumonia"), finding="pneumonia")
    age, nouns = Number("age", number=(10, 70), unit="years"), {"case_noun": "lesion", "patient_noun": "lesion"}
    return {
        "nodules": Task((malignancy,), shapes, "the mean suspicion of up to four radiologists", case_noun="nodule"),
        "two classes": Task((pneumonia,)),
        "several classes": Task((Classes("disease", classes=("normal", "cataract", "glaucoma", "retinopathy")),)),
        "checklist": Task((diagnosis,), signs, "histology", True, checklist="7-point score", **nouns),
        "plain scale": Task((Scale("grade", scale=(0, 4)),)),
        "number": Task((age,)),
        "several targets": Task((pneumonia, Classes("effusion", classes=("absent", "present")), malignancy, age)),
    }


@pytest.fixture(scope="session")
def simulate():
    """A function that draws a predictions table for a task, as a model with `noise` in its scores would write it."""

    def draw(task, count, seed=0, noise=0.45):
        rng = np.random.default_rng(seed)
        table = {"case_id": [f"case-{i}" for i in range(count)]}
        table["patient_id"] = [f"{i:03}" for i in rng.integers(count, size=count)]
        size = rng.normal(size=count)
        for label in task.labels:
            names = np.array(label.values)
            if label.continuous:
                truth = rng.uniform(*label.number, count)
                estimate = truth + 10 * noise * rng.normal(size=count)
                parts = {"true": truth, "pred": estimate, "low": estimate - 7.4, "high": estimate + 7.4}
            elif label.ordinal:
                level = np.mean(label.scale) + 0.6 * size + 0.6 * rng.normal(size=count)
                votes = np.clip(np.round(level[:, None] + 0.6 * rng.normal(size=(count, 4))), *label.scale).astype(int)
                votes = [row[:readers] for row, readers in zip(votes, rng.integers(1, 5, count), strict=True)]
                rating = np.clip(level + noise * rng.normal(size=count), *label.scale)
                parts = {"true": [row.mean() for row in votes], "pred": rating}
                parts["votes"] = ["|".join(map(str, row)) for row in votes]
                if label.finding:
                    parts[f"prob_{label.finding}"] = 1 / (1 + np.exp(-2.3 * (rating - label.cutoff - 0.2)))
            else:
                truth = rng.integers(len(names), size=count)
                odds = np.exp((np.eye(len(names))[truth] + noise * rng.normal(size=(count, len(names)))) / 0.2)
                odds /= odds.sum(1, keepdims=True)
                parts = {"true": names[truth], "pred": names[odds.argmax(1)]}
                parts |= {f"prob_{name}": column for name, column in zip(names, odds.T, strict=True)}
                if label.numbered:
                    parts |= {"expected": odds @ label.numbered, "mean": np.take(label.numbered, truth)}
            table |= {label.column(part): column for part, column in parts.items()}
        if task.checklist:
            for part in ("true", "pred"):
                points = [[a.points[a.classes.index(x)] for x in table[a.column(part)]] for a in task.attributes]
                table[f"checklist_{part}"] = np.sum(points, 0)
        if task.case_noun == task.patient_noun:
            table["patient_id"] = table["case_id"]
        if task.case_noun == "nodule":
            table["diameter_mm"] = 3 + 6 * np.exp(0.7 * size)
        return pd.DataFrame(table).assign(flags="", group_sex=rng.choice(["F", "M"], count))

    return draw


@pytest.fixture(scope="module")  # Playwright holds an event loop, which would get in the way of other tests
def chromium():
    if (program := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def open_page(chromium, tmp_path):
    """A function that opens HTML from a file, offline. The test fails on any console error or any further request."""
    context, faults, path = chromium.new_context(offline=True), [], tmp_path / "opened-page.html"
    context.on("console", lambda message: message.type == "error" and faults.append(message.text))
    context.on("weberror", lambda error: faults.append(str(error.error)))
    context.on("request", lambda r: r.url.startswith(("data:", path.as_uri())) or faults.append(r.url))

    def show(html):
        path.write_text(html, encoding="utf-8")
        page = context.new_page()
        page.goto(path.as_uri())
        return page

    yield show
    context.close()
    assert not faults
