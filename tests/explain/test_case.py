"""The result as a sum, corrections, maps and similar cases, on trained runs."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from dcmm_monai import Model, Nodule, UserError
from dcmm_monai.explain import wording
from dcmm_monai.files import read_json, write_json
from dcmm_monai.images.markings import locate
from dcmm_monai.images.volume_files import open_volume

LIDC, DERM, CHEST = "lidc_hiervit", "derm7pt_hiervit", "chestxray_dcmm"
RATING = [(LIDC, kind + by) for kind in ("run", "paper", "folds") for by in ("", " by prototypes")] + [(DERM, "run")]
ALL = [*RATING, (DERM, "paper"), (CHEST, "run"), (CHEST, "paper"), ("eyedisease_dcmm", "run"), ("adni_dcmm", "run")]


def assert_adds_up(why):
    assert why.baseline + sum(why.terms.values()) == pytest.approx(why.score, abs=1e-9)
    if len(why.readings) == 1:  # and before the last digits are shared out
        own = why.task.outputs[why.label.name]
        terms = why.readings[0].terms(why.corrections, {name: x.index for name, x in why.own_answers.items()})
        assert {name: raw[own] @ why.contrast.weights for name, raw in terms.items()} == pytest.approx(
            why.terms, abs=1e-4
        )


@pytest.mark.parametrize(("name", "kind"), ALL)
def test_the_terms_add_up_to_the_prediction(loaded, name, kind):
    model, cases = loaded(name, kind)
    why, label = model.explain(cases[3], insist=True), model.task.target
    pd.testing.assert_frame_equal(why.predictions.cases, table := model.predict(cases[3:4], insist=True))
    row = table.iloc[0]
    assert_adds_up(why)
    if label.ordinal:
        assert np.clip(why.score, *label.scale) == pytest.approx(row[label.column("pred")], abs=1e-5)
    else:
        chances = {label.word(i): row[label.probability_column(value)] for i, value in enumerate(label.classes)}
        assert why.score == pytest.approx(np.log(chances[why.contrast.towards] / chances[why.contrast.against]))
    assert why.ratings == {each.name: row[each.column("pred")] for each in model.task.attributes}
    assert ("ensemble" in why.terms) == kind.startswith("folds")
    if model.task.attributes and not kind.startswith("paper"):
        assert why.terms.keys() >= why.ratings.keys()
    if model.task.checklist:
        assert why.checklist == row["checklist_pred"]


def test_another_finding_has_its_own_sum(loaded):
    model, cases = loaded(DERM)
    for index, value in enumerate(model.task.target.classes):
        why = model.explain(cases[0], finding=value)
        assert why.contrast.towards == model.task.target.word(index) != why.contrast.against
        assert_adds_up(why)


def test_an_ensembles_terms_are_its_folds_mean(loaded, tiny_folds):
    model, cases = loaded(LIDC, "folds")
    why, folds = model.explain(cases[0], insist=True), [Model.load(tiny_folds / f"fold{n}") for n in (0, 1)]
    own = [fold.explain(cases[0], insist=True) for fold in folds]
    means = pd.DataFrame([each.terms for each in own]).mean().to_dict()
    assert why.terms == pytest.approx(means | {"ensemble": 0}, abs=1e-5)
    np.testing.assert_allclose(why.maps["margin"], np.mean([each.maps["margin"] for each in own], 0), atol=1e-6)


@pytest.mark.parametrize(("name", "kind"), RATING)
def test_ratings_are_corrected_together(loaded, name, kind):
    model, cases = loaded(name, kind)
    why, (first, second) = model.explain(cases[5], insist=True), model.task.attributes[-2:]
    values = {label.name: label.values[why.answers[label.name].index - 1] for label in (first, second)}
    if kind.startswith("paper"):
        values = {
            first.name: 1 + 4 * (why.ratings[first.name] < 3),
            second.name: 2 + 3 * (why.ratings[second.name] < 4),
        }
    both = why.corrected(**values)
    assert_adds_up(both)
    assert both.score != why.score and not why.corrections
    assert both.score == why.corrected(**{first.name: values[first.name]}).corrected(**values).score
    for label in (first, second):
        assert both.answers[label.name].index == label.index(label.parse(str(values[label.name])))
    if not kind.startswith("paper"):
        alone = [why.corrected(**{key: value}).score - why.score for key, value in values.items()]
        assert both.score - why.score == pytest.approx(sum(alone), abs=1e-5)
        moved = {key for key in why.terms if abs(both.terms[key] - why.terms[key]) > 1e-6}
        assert moved <= values.keys()


def test_a_correction_that_cannot_be_made_is_refused(loaded):
    model, cases = loaded(LIDC, "paper")
    for ratings, cause in [
        ({"malignancy": 1}, "not one of subtlety"),
        ({"margin": 6}, "not on its scale"),
        ({"calcification": "popcorn"}, "no training case had"),
    ]:
        with pytest.raises(UserError, match=cause):
            model.explain(cases[0], insist=True).corrected(**ratings)


@pytest.fixture(scope="module")
def shakeable(tiny_run, tiny_folds, loaded):
    """Models of their own, whose curves a test may change."""
    return {name: (Model.load(tiny_run(name)), loaded(name)[1]) for name in (LIDC, DERM)} | {
        "folds": (Model.load(tiny_folds), loaded(LIDC)[1])
    }


@pytest.mark.parametrize("name", [LIDC, DERM, "folds"])
@given(seed=st.integers(0, 999))
def test_no_correction_goes_against_an_order(shakeable, name, seed):
    """Whatever the curves have learned, and whatever else has been corrected."""
    (model, cases), random = shakeable[name], np.random.default_rng(seed)
    for fold in model.folds:
        values = fold.network.curves.values
        values.data = torch.from_numpy(random.normal(0, 0.1, values.shape)).float()
    label, other = random.choice([each for each in model.task.attributes if each.order], 2, replace=False)
    why = model.explain(cases[seed % 20], insist=True).corrected(**{other.name: random.choice(other.values)})
    target = model.task.target

    def chance(each):
        return each.answers[target.name].probabilities[target.question]

    chances = [chance(why.corrected(**{label.name: value})) for value in label.order]
    assert (np.diff(chances) >= -1e-6).all()
    if (shown := why.answers[label.name].index) in label.ranking:
        rank = label.ranking.index(shown)
        assert max(chances[:rank], default=0) - 1e-6 <= chance(why) <= min(chances[rank + 1 :], default=1) + 1e-6


@pytest.mark.parametrize(("name", "kind"), [(DERM, "run"), (DERM, "paper"), (CHEST, "run"), ("inbreast_dcmm", "run")])
def test_a_pictures_maps_add_up_on_its_own_pixels(loaded, name, kind):
    model, cases = loaded(name, kind)
    why = model.explain(cases[1])
    assert list(why.maps) == [label.name for label in model.task.labels]
    found = why.maps[why.label.name]
    assert (
        found.shape == sitk.GetArrayFromImage(sitk.ReadImage(cases[1].image)).squeeze().shape[-2 - (name == DERM) :][:2]
    )
    assert found.sum(dtype=float) == pytest.approx(why.score - why.baseline, abs=1e-4)


def test_a_nodules_maps_add_up_to_what_its_slice_gives(loaded):
    model, cases = loaded(LIDC)
    why = model.explain(Nodule(cases[2].image, mask=cases[2].regions[0].path), insist=True)
    shape = sitk.GetArrayFromImage(sitk.ReadImage(cases[2].image)).shape
    own = why.predictions.slices.set_index("slice").loc[why.lesion.key_slice]
    typical = 1 + 4 * why.calibrations["margin"].typical[0]
    for name, start in {"malignancy": why.baseline, "margin": typical}.items():
        assert why.maps[name].shape == shape[1:]
        assert np.clip(start + why.maps[name].sum(dtype=float), 1, 5) == pytest.approx(own[f"{name}_pred"], abs=1e-4)


def test_a_communitys_term_is_the_sum_of_the_map_over_its_patches(loaded):
    model, cases = loaded(CHEST)
    why = model.explain(cases[0])
    groups, values = why.readings[0].communities(0), why.patch_maps(0)["diagnosis"]
    assert why.terms == pytest.approx(
        {f"community_{n + 1}": values[groups == n].sum() for n in set(groups.flat)}, abs=1e-5
    )


def test_a_failed_map_is_not_shown(tiny_run, loaded, tmp_path):
    run = shutil.copytree(tiny_run(DERM), tmp_path / "run")
    metrics = read_json(run / "metrics.json")
    tests = metrics["explanations"]["evidence"]
    assert {entry["verdict"] for entry in tests.values()} == {"untested"}
    tests["streaks"]["verdict"], tests["pigmentation"]["verdict"] = "failed", "passed"
    write_json(run / "metrics.json", metrics)
    why = Model.load(run).explain(loaded(DERM)[1][0])
    written = read_json(why.save("out") / "explanation.json")
    assert set(why.maps) == set(written["maps"]) == tests.keys() - {"streaks"}
    assert {path.stem for path in tmp_path.glob("out/maps/*")} == set(why.maps)
    assert (written["map_tests"]["streaks"], written["map_tests"]["pigmentation"]) == ("failed", "passed")


def test_similar_cases_are_the_nearest_of_other_patients(loaded):
    """Against the features of every training case, worked out anew."""
    model, cases = loaded(LIDC)
    fold, splits = model.folds[0], pd.read_csv(model.bundle.root / "splits.csv").set_index("case_id")["split"]
    training = [case for case in cases if splits[case.case_id] == "train"]
    samples = [fold.prepare(case) for case in training]
    features = fold.analyse(np.stack([each.images[each.key] for each in samples])).attribute_features.numpy()
    patients = pd.Series([case.patient_id for case in training])
    twin = int(patients.duplicated().argmax())  # of a patient with two nodules
    pooled = np.average(fold.analyse(samples[twin].images).attribute_features, 0, samples[twin].weights)
    why = model.explain(training[twin], insist=True)
    for index, label in enumerate(model.task.attributes):
        order = patients[np.linalg.norm(features[:, index] - pooled[index], axis=1).argsort()]
        rows = order[order != patients[twin]].drop_duplicates().index[:3]
        similar = why.similar[label.name]
        assert [case.side_mm for case in similar.nearest] == [samples[row].images[0, -1, 0, 0] for row in rows]
        assert [label.parse(str(case.rating.value)) for case in similar.nearest] == pytest.approx(
            [training[row].consensus(label) for row in rows]
        )
        assert similar.contrast is None or similar.contrast.rating.index != why.answers[label.name].index

    # A bare file says nothing of its patient, who is known by the image.
    bare = model.explain(replace(training[twin], case_id="", patient_id=""), insist=True)
    assert bare.to_dict()["similar"] == why.to_dict()["similar"]


def test_a_mask_and_its_measurement_give_the_same_place_and_size(loaded):
    model, cases = loaded(LIDC)
    image, mask = cases[0].image, cases[0].regions[0]
    marking = locate(mask, volume := open_volume(image))
    centre = volume.to_patient(marking.centre)
    marks = Nodule(image, mask=mask.path), Nodule(image, centre, marking.diameter)
    outlined, measured = (model.explain(each, insist=True).lesion for each in marks)
    for nodule in (outlined, measured):
        assert nodule.centre == pytest.approx(centre, abs=0.5)
        assert nodule.marked_diameter_mm == pytest.approx(marking.diameter, abs=1e-3)
    assert outlined.marked.dice(marking.outline) > 0.95
    assert measured.marked is None


def test_a_result_that_the_ratings_do_not_carry_says_so(loaded):
    model, cases = loaded(DERM, "paper")
    assert "The ratings do not explain" in wording.terms(model.explain(cases[0]))[-1]
    model, cases = loaded(LIDC)
    assert len(wording.terms(model.explain(cases[0], insist=True))) == 1


def test_one_and_24_megapixels_give_the_same_answer(loaded):
    model, cases = loaded(DERM)
    sizes = [Image.open(cases[0].image).resize(size, Image.Resampling.BILINEAR) for size in ((1224, 816), (6000, 4000))]
    small, large = model.predict(sizes).filter(like="_prob_").to_numpy()
    np.testing.assert_allclose(small, large, atol=0.01)
