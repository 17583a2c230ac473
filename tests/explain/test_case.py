from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from dcmm_monai.engines import Predictor
from dcmm_monai.explain import explain
from dcmm_monai.explain.imprecision import as_sphere
from dcmm_monai.images.markings import locate
from dcmm_monai.images.volume_files import open_volume
from dcmm_monai.networks.baselines import TimmClassifier
from dcmm_monai.networks.prototypes import as_branch
from dcmm_monai.reports import case_page


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("lidc_hiervit", {}),
        ("lidc_hiervit", {"prototype_inference": True}),
        ("derm7pt_hiervit", {}),
        ("chestxray_dcmm", {}),
        ("adni_dcmm", {}),
    ],
)
def test_the_numbers_are_the_predictors_from_one_pass(model, monkeypatch, name, overrides):
    predictor, cases = model(name, **overrides)
    expected, passes, analyse = predictor.predict(cases[3:4]).cases, [], predictor.network.analyse
    monkeypatch.setattr(predictor.network, "analyse", lambda *a, **k: passes.append(1) or analyse(*a, **k))
    found = explain(predictor, cases[3])
    row = found.predictions.cases.iloc[0]
    assert len(passes) == 1
    pd.testing.assert_frame_equal(found.predictions.cases, expected, atol=1e-6, rtol=0)
    for answer in (found.target, *found.attributes):
        label = answer.label
        assert row[label.column("pred")] == (answer.rating if label.ordinal else label.classes[answer.index])
        assert all(row[label.probability_column(value)] == chance for value, chance in answer.probabilities.items())
    if predictor.task.checklist:
        assert found.checklist == sum(answer.label.points[answer.index] for answer in found.attributes)


@pytest.mark.parametrize("by_prototypes", [False, True])
def test_each_correction_is_the_networks_own_intervention(model, by_prototypes):
    predictor, cases = model("lidc_hiervit", prototype_inference=by_prototypes)
    network, samples = predictor.network, predictor.prepare(cases[5])
    found, tokens = explain(predictor, cases[5]), predictor.analyse(samples.images).attribute_tokens
    rest = tokens.clone()
    for a, bank in enumerate(network.banks if by_prototypes else ()):
        stored, maps = bank.vectors.detach()[bank.valid], tokens[:, a, :-1]
        nearest = stored[bank.distances(tokens[:, a])[:, bank.valid].argmin(1)].view_as(maps)
        rest[:, a] = as_branch(nearest, network.attribute_heads[a](nearest[:, 0]))
    kinds = set()
    for a, (answer, own, bank) in enumerate(zip(found.attributes, found.evidence, network.banks, strict=True)):
        for value, target in enumerate(own.corrections):
            if value == answer.index:
                kinds.add("confirmed")
                assert target == found.target
            elif not bank.valid[value].any():
                kinds.add("unavailable")
                assert target is None
            else:
                kinds.add("corrected")
                branches = rest.clone()
                with torch.no_grad():
                    branches[:, a] = network.intervene(tokens, torch.full(tokens.shape[:2], value))[:, a]
                    score = np.average(network.score_target(branches)[:, 0].numpy(), weights=samples.weights)
                calibration = predictor.calibration()
                chance = (calibration.slope[0] * score + calibration.offset[0]).sigmoid().item()
                assert target.rating == pytest.approx(1 + 4 * score, abs=1e-4)
                assert target.probabilities["suspicious"] == pytest.approx(chance, abs=1e-4)
    assert kinds == {"confirmed", "unavailable", "corrected"}


def test_a_prototypes_own_case_finds_itself_with_its_true_rating(model):
    predictor, cases = model("lidc_hiervit")
    splits = pd.read_csv(predictor.bundle.root / "splits.csv", dtype=str)
    a, label = len(predictor.task.attributes) - 1, predictor.task.attributes[-1]
    bank = list(predictor.network.banks)[a]
    case = next(case for case in cases if case.case_id == splits["case_id"][int(bank.source[bank.valid][-1])])
    found = explain(predictor, case)
    prototype = found.evidence[a].prototype
    assert prototype.rating == pytest.approx(np.mean(case.votes[label.name]), abs=1e-5)
    assert prototype.index == round(np.mean(case.votes[label.name])) - 1
    assert prototype.side_mm == pytest.approx(found.nodule.window_mm, rel=1e-3)
    shown = found.view.resized(len(prototype.crop)).pixels
    assert np.corrcoef(shown.ravel(), prototype.crop.ravel())[0, 1] > 0.9


def test_a_mask_and_its_measurement_give_the_same_place_and_size(model):
    predictor, cases = model("lidc_hiervit")
    case = replace(cases[0], regions=cases[0].regions[:1])
    marking = locate(case.regions[0], open_volume(case.image))
    sphere = as_sphere(marking, open_volume(case.image))
    outlined, measured = (explain(predictor, each).nodule for each in (case, replace(case, regions=(sphere,))))
    for nodule in (outlined, measured):
        assert nodule.centre == pytest.approx(sphere.centre, abs=1e-6)
        assert nodule.marked_diameter_mm == pytest.approx(sphere.diameter, abs=1e-3)
    assert outlined.marked.dice(marking.outline) > 0.97
    assert measured.marked is None


def test_a_network_without_maps_gives_a_page_that_says_so(model):
    trained, cases = model("chestxray_dcmm")
    network = TimmClassifier(**trained.task.heads, architecture="test_vit", img_size=32, in_channels=1)
    found = explain(Predictor(trained.bundle, trained.task, network, trained.hardware, demo=False), cases[0])
    assert found.attention is None and found.communities is None
    assert np.array_equal(found.picture, found.view.pixels)
    assert "gives no map" in case_page(found)
