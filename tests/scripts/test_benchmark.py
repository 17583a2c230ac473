import re
from dataclasses import replace

import pytest

from scripts.benchmarks import fine_tuning, inputs, scoring, steps
from scripts.benchmarks.measure import Options, run_row


@pytest.fixture
def options(tmp_path):
    return Options(tmp_path, tmp_path / "kept", tmp_path, None, 16, {}, {"device": "cpu", "precision": "float32"}, {})


def test_the_time_to_a_loss_is_that_of_the_first_epoch_that_reaches_it(options, tiny, demo_data, monkeypatch):
    name = "chestxray_dcmm"
    options = replace(options, bundles={name: demo_data(name)}, changes=tiny(name))
    (line,) = fine_tuning.to_loss(options)
    assert "16 training and 8 validation cases, 2 epochs" in line.what
    assert re.fullmatch(r"plain timm, all blocks: [\d.]+ s to a loss of 0\.\d+", line.baseline)

    monkeypatch.setattr(fine_tuning, "_plain", lambda *_: [(10, 0.6), (20, 0.4), (30, 0.5)])
    for ours, ratio in ([(2, 0.5), (5, 0.4), (8, 0.3)], 0.25), ([(2, 0.5), (5, 0.41)], None):
        monkeypatch.setattr(fine_tuning, "_ours", lambda *_, curve=ours: curve)
        assert next(fine_tuning.to_loss(options)).ratio == ratio


def test_a_row_is_markdown_and_alone_on_standard_output(options, tiny_run, demo_data, capsys):
    name = "lidc_hiervit"
    options.runs.mkdir()
    (options.runs / name).symlink_to(tiny_run(name))
    run_row("explanation", "scoring.explanation", replace(options, bundles={name: demo_data(name)}, cases=1))
    assert re.fullmatch(
        r"\| `explanation`: lidc_hiervit.* with 9 maps.* \| [\d.]+ s.* \|  \|  \|\n", capsys.readouterr().out
    )


def test_the_rows_on_public_data(options, shared_data, tiny_run):
    options = replace(options, data=shared_data, cases=4)
    options.runs.mkdir()
    (options.runs / "chestxray_dcmm").symlink_to(tiny_run("chestxray_dcmm"))
    assert next(inputs.archive(options)).ours.endswith("headers read: 1")
    assert next(scoring.radiographs(options)).what.startswith("scoring 4 radiographs")


@pytest.mark.parametrize(("row", "network"), [(steps.dcmm_step, "DCMMTransformer"), (steps.hiervit_step, "HierViT")])
def test_a_step_beside_plain_timm(options, row, network):
    small = {"image_size": 32, "network_def#depth": 1, "network_def#encoder": "vit_tiny_patch16_224"}
    (line,) = row(replace(options, cases=1, changes=small))
    assert line.what.startswith(network) and line.ratio > 0
