import subprocess
import sys
from pathlib import Path

import pytest

from dcmm_monai import Model, Nodule
from dcmm_monai.workflows import explain


def test_help_imports_no_slow_library():
    command = [sys.executable, "-X", "importtime", "-m", "dcmm_monai.cli", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(name in result.stdout for name in ("new", "check", "cross-validate", "compare", "evaluate", "export"))
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "argparse" in imported and not imported & {"numpy", "torch", "monai", "pandas"}


@pytest.mark.parametrize("centre", [["--centre", "-12.5,30,-140"], ["--centre=-12.5,30,-140"]])
def test_negative_coordinates(dcmm_monai, monkeypatch, centre):
    calls = []
    monkeypatch.setattr(Model, "load", lambda *_: None)
    monkeypatch.setattr(explain, "explain_case", lambda model, case, *_, **__: calls.append(case))
    dcmm_monai("explain", "run", "scan", *centre, "--diameter", "8", "--output-dir", "out")
    assert calls == [Nodule(Path("scan"), centre=(-12.5, 30, -140), diameter=8)]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("explain run scan --output-dir out --centre 1,2", "not three numbers"),
        ("explain run scan --output-dir out --centre 1,2,nan", "not three numbers"),
        ("check lidc_hiervit data --set epochs", "KEY=VALUE"),
        ("check lidc_hiervit data --set epoch=3", "Did you mean --epochs"),
        ("check lidc_hiervit data --overlay papre", "papre.json"),
        ("check lidc_hiervit data --overlay paper", "no such file or folder"),
        ("cross-validate lidc_hiervit --dataset-dir= --output-dir out", "the path is empty"),
        ("cross-validate lidc_hiervit --dataset-dir . --output-dir out --jobs 0", "whole number from 1"),
        ("evaluate lidc_hiervit . --output-dir out", "not a run"),
        ("compare one", "two or more"),
        ("compare one two", "not the folder of a finished run"),
    ],
)
def test_mistakes_end_with_their_cause(dcmm_monai, tmp_path, words, cause):
    assert cause in dcmm_monai(*words.split(), status=2)
    assert not (tmp_path / "out").exists()


def test_runs_with_other_questions_are_not_compared(dcmm_monai, tiny_run):
    assert "predicts malignancy" in dcmm_monai(
        "compare", tiny_run("chestxray_dcmm"), tiny_run("lidc_hiervit"), status=2
    )
