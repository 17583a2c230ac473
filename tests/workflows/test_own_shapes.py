"""Several findings, several pictures, clinical columns and a number, each from `new` to an explanation."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from dcmm_monai import Model, Nodule
from dcmm_monai.cohorts.demos.drawing import Canvas, save_picture
from dcmm_monai.errors import UserError
from dcmm_monai.files import read_json

TRAINING, OTHERS = 160, 40
LEARNING = {"epochs": 6, "sampler#max_samples": 320, "optimizer#lr": 0.003, "batch_size": 16, "views": 1}
# Whichever pretrained encoder a recipe has, these pictures are learned from random weights.
FROM_SCRATCH = {"network_def#encoder": "vit_tiny_patch16_224", "network_def#frozen": 0}
OF_RECIPE = {
    "chestxray_dcmm": FROM_SCRATCH | {"lr_factors#target_head": 1, "lr_factors#community_": 1},
    "derm7pt_hiervit": FROM_SCRATCH | {"augmentation": [], "leave_out": "null", "epochs": 8},
    "adni_dcmm": {},
    "lidc_hiervit": {"epochs": 3, "sampler#max_samples": 192},
}


def picture(rng, name, bright=0.0, dark=0.0):
    """A grey texture, with a bright disc on the left and a dark one on the right as strong as asked."""
    canvas = Canvas(rng, 32, 32)
    discs = bright * canvas.ellipse(0, -0.5, 0.45) - dark * canvas.ellipse(0, 0.5, 0.45)
    save_picture(Path("files", f"{name}.png"), 0.5 + 0.06 * canvas.texture(1) + 0.45 * discs)
    return f"files/{name}.png"


def study(rows_of):
    """The rows of every patient, from a function of a generator and the patient's name."""
    rng, names = np.random.default_rng(0), [f"P{number:03}" for number in range(TRAINING + OTHERS)]
    return pd.DataFrame([{"patient_id": name} | row for name in names for row in rows_of(rng, name)])


@pytest.fixture
def drive(dcmm_monai, monai_run, tiny, tiny_options):
    """A function that takes a table through every command.

    It returns the model, the rows of patients whom that never saw, and its predictions for them.
    """

    def run(table, *options, recipe="chestxray_dcmm", labels=("label",)):
        patients = table.patient_id.unique()
        unseen = table.patient_id.isin(patients[-len(patients) * OTHERS // (TRAINING + OTHERS) :])
        table[~unseen].to_csv("cases.csv", index=False)
        table[unseen].to_csv("others.csv", index=False)
        dcmm_monai("new", "own", "own", "--data", "cases.csv", *options)
        assert "No problems" in dcmm_monai("check", "own", "cases.csv", *tiny_options(recipe))
        places = {"dataset_dir": "cases.csv", "output_dir": "run"}
        monai_run(Path("own/configs/train.json"), **tiny(recipe) | LEARNING | OF_RECIPE[recipe] | places)
        model, others = Model.load("run"), table[unseen].drop(columns=list(labels))
        dcmm_monai("evaluate", "run", "others.csv", "--output-dir", "evaluated")
        evaluated, predicted = pd.read_csv("evaluated/predictions.csv"), model.predict(others)
        numbers = [name for name in predicted.select_dtypes(float) if "_prob_" in name or name.endswith("_pred")]
        assert numbers and np.allclose(evaluated[numbers], predicted[numbers], atol=1e-4, equal_nan=True)

        quick = tiny_options(recipe, folds=2, epochs=1, map_cases=0, **{"sampler#max_samples": 32})
        dcmm_monai("cross-validate", "own", "--dataset-dir", "cases.csv", "--output-dir", "folds", *quick)
        assert sorted(pd.read_csv("folds/predictions.csv").case_id) == sorted(pd.read_csv("run/splits.csv").case_id)
        others[others.patient_id == others.patient_id.iloc[0]].to_csv("one.csv", index=False)
        dcmm_monai("explain", "folds", "one.csv", "--output-dir", "explained")
        written = list(Path("explained").rglob("explanation.json"))
        assert written
        for why in map(read_json, written):
            assert why["baseline"] + sum(why["terms"].values()) == pytest.approx(why["score"], abs=1e-3)
        return model, table[unseen], evaluated

    return run


def auc(predictions, target, finding):
    rated = predictions.dropna(subset=[f"{target}_true", f"{target}_prob_{finding}"])  # some may get no result
    return roc_auc_score(rated[f"{target}_true"] == finding, rated[f"{target}_prob_{finding}"])


def log_odds(chance):
    return pytest.approx(np.log(chance / (1 - chance)), abs=0.02)


def adds_up(why):
    """Before the explanation spreads what rounding leaves over its terms, which would hide a missing one."""
    own, contrast = why.task.outputs[why.label.name], why.contrast
    raw = sum(term[own] @ contrast.weights for term in why.readings[0].terms({}, why._shown).values())
    assert why.baseline + raw == pytest.approx(why.score, abs=1e-3)
    return why


def test_a_column_that_lists_findings(drive):
    def rows(rng, name):
        mass, cyst = rng.random(2) < 0.4
        cell = "|".join(["Mass"] * int(mass) + ["cyst"] * int(cyst)) or "No Finding"
        return [{"image": picture(rng, name, mass, cyst), "label": "" if name == "P003" else cell}]

    model, others, scored = drive(study(rows))
    assert min(auc(scored, name, "present") for name in ("mass", "cyst")) > 0.95
    assert list(scored.mass_true == "present") == list(others.label.str.contains("Mass"))
    both = list(others.label).index("Mass|cyst")
    for name in ("mass", "cyst"):
        why = adds_up(model.explain(others.image.iloc[both], target=name))
        assert why.score == log_odds(scored[f"{name}_prob_present"][both])


def test_any_number_of_pictures_of_which_one_shows_the_finding(drive):
    def rows(rng, name):
        count, ill = rng.integers(1, 4), rng.random() < 0.5
        shown = rng.integers(count) if ill else -1
        case = {"Eye": f"{name}-left", "label": "ill" if ill else "normal"}
        return [case | {"image": picture(rng, f"{name}-{n}", n == shown), "shown": n == shown} for n in range(count)]

    model, others, scored = drive(study(rows), "--case-column", "eye", labels=("label", "shown"))
    assert list(scored.case_id) == list(others.Eye.unique()) and auc(scored, "label", "ill") > 0.95
    name, case = next(each for each in others.groupby("Eye") if len(each[1]) == 3 and each[1].shown.any())
    why = adds_up(model.explain(list(case.image)))
    assert why.score == log_odds(scored.set_index("case_id").label_prob_ill[name])
    assert max(why.terms, key=why.terms.get) == f"picture_{1 + case.shown.argmax()}"
    assert model.explain(list(case.image)[::-1]).score == pytest.approx(why.score, abs=1e-3)
    fingerprints = read_json(Path("run/lineage.json"))["sources"][0]["images"]
    learned = pd.read_csv("run/splits.csv").query("split != 'test'").case_id
    assert len(fingerprints) == pd.read_csv("cases.csv").Eye.isin(learned).sum()


def test_clinical_columns_add_what_the_picture_lacks(drive):
    def rows(rng, name):
        disc, smoker, age = rng.random() < 0.5, rng.random() < 0.5, rng.integers(20, 96)
        known = {
            "Age": "90+" if age >= 90 else "" if name == "P005" else str(age),
            "smoker": ("no", "yes")[int(smoker)],
        }
        ill = int(disc) + int(smoker) + (age - 20) / 50 > 1.75
        return [known | {"image": picture(rng, name, disc), "label": "ill" if ill else "normal", "disc": disc}]

    model, others, scored = drive(study(rows), "--covariates", "age", "smoker", labels=("label", "disc"))
    assert auc(scored, "label", "ill") > 0.93 > roc_auc_score(others.label == "ill", others.disc) + 0.1
    assert {"group_age", "group_smoker"} <= set(scored)
    young, old = (
        adds_up(model.explain(others.image.iloc[0], covariates={"Age": age, "smoker": smoker}))
        for age, smoker in ((25, "no"), ("90+", "yes"))
    )
    assert young.terms["age"] < 0 < old.terms["age"] and young.terms["smoker"] < 0 < old.terms["smoker"]
    unknown = model.explain(others.image.iloc[0])
    assert unknown.terms["age"] == pytest.approx(0, abs=1e-4) and "age is not given" in "".join(unknown.flags)
    with pytest.raises(UserError, match="row 2: smoker is 'former', which is not one of no, yes"):
        model.predict(others[:1].assign(smoker="former"))
    with pytest.raises(UserError, match="no column 'smoker'"):
        model.predict(others.drop(columns="smoker"))


def test_a_number_from_matrices(drive):
    def rows(rng, name):
        age, signals = rng.uniform(10, 60), rng.normal(size=(12, 400))
        signals[:6] += age / 40 * rng.normal(size=400)
        np.save(f"{name}.npy", np.corrcoef(signals))
        return [{"image": f"{name}.npy", "age": round(age, 1)}]

    model, others, scored = drive(study(rows), "--number", "age=years", recipe="adni_dcmm", labels=("age",))
    assert list(scored.age_true) == list(others.age)
    assert (scored.age_pred - scored.age_true).abs().mean() < (others.age - others.age.median()).abs().mean() / 2
    assert scored.age_true.between(scored.age_low, scored.age_high).mean() > 0.7
    why = adds_up(model.explain(others.image.iloc[0]))
    assert (why.score, why.contrast.unit) == (pytest.approx(scored.age_pred[0], abs=1e-3), "years")


def test_all_shapes_at_once_with_ordered_attributes(drive):
    def rows(rng, name):
        bright, dark = rng.random() < 0.5, rng.random()
        pictures = {"near": picture(rng, name, bright, dark), "far": picture(rng, f"{name}-far", bright, dark)}
        labels = {"ill": int(bright), "depth": round(10 * dark, 1) if rng.random() < 0.9 else None}
        ratings = {"glow": ("dull", "bright")[int(bright)], "shade": ("faint", "deep")[int(dark > 0.5)]}
        return [pictures | labels | ratings | {"sex": rng.choice(["F", "M", ""])}]

    options = "--image-column", "near", "far", "--label", "ill", "--number", "depth=mm", "--covariates", "sex"
    labels, order = ("ill", "depth", "glow", "shade"), ("--attributes", "glow", "shade", "--order", "glow=dull,bright")
    model, others, scored = drive(study(rows), *options, *order, recipe="derm7pt_hiervit", labels=labels)
    assert auc(scored, "ill", 1) > 0.95 and scored.depth_pred.corr(scored.depth_true) > 0.7
    case = [others.near.iloc[0], others.far.iloc[0]]
    why = adds_up(model.explain(case, covariates={"sex": "f"}))
    assert why.corrected(glow="bright").score > why.corrected(glow="dull").score
    assert {"glow", "sex"} <= adds_up(why.about("depth")).terms.keys()


def test_nodules_with_two_targets_and_a_covariate(drive, demo_nodules):
    table = demo_nodules[["patient_id", "nodule_id", "image", "mask"]].sort_values(["patient_id", "nodule_id"])
    rng = np.random.default_rng(0)
    table["packs"] = rng.integers(0, 60, len(table))
    table["biopsy"] = np.where(demo_nodules.malignancy[table.index] > 3, "malignant", "benign")
    table["emphysema"] = np.where(rng.random(len(table)) < 0.1, "", np.where(table.packs > 30, "yes", "no"))
    options = "--label", "biopsy", "--label", "emphysema", "--covariates", "packs"
    model, others, scored = drive(table, *options, recipe="lidc_hiervit", labels=("biopsy", "emphysema"))
    assert auc(scored, "biopsy", "malignant") > 0.8 and auc(scored, "emphysema", "yes") > 0.8
    nodule = Nodule(others.image.iloc[0], mask=others["mask"].iloc[0])
    assert adds_up(model.explain(nodule, "emphysema", covariates={"packs": 55}, insist=True)).terms["packs"] > 0
