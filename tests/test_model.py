"""`Model`, as docs/python.md describes it."""

import shutil
from pathlib import Path

import jupyter_client
import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from PIL import Image

from dcmm_monai import Model, Nodule, UserError
from dcmm_monai.files import read_json, write_json, write_text
from tests.runs import kept_inputs


def numbers(table):
    return table.filter(regex="_prob_|malignancy_pred").to_numpy(float)


@pytest.fixture(scope="module")
def chest(tiny_run):
    return Model.load(str(tiny_run("chestxray_dcmm")))


@pytest.fixture
def films(tmp_path):
    return sorted(kept_inputs.films(tmp_path / "films", 3, 3).parent.glob("*.png"))


def test_every_form_of_a_picture_gives_the_rows_of_predictions_csv(chest, films, monai_run, tmp_path):
    monai_run(chest.bundle.root / "configs/inference.json", dataset_dir="films/cases.csv", output_dir="out")
    written, arrays = pd.read_csv("out/predictions.csv"), [np.asarray(Image.open(film)) for film in films]
    assert list(chest.predict("films/cases.csv")) == list(written)
    forms = {
        "table": tmp_path / "films/cases.csv",
        "folder": "films",
        "frame": pd.DataFrame({"Image": [f"films/{film.name}" for film in films]}, index=[7, 7, 2]),
        "frame of paths": pd.DataFrame({"path": films, "patient_id": [1, 2, 3]}),
        "paths": films,
        "arrays": arrays,
        "floats": [array / 255 for array in arrays],
        "PIL": list(map(Image.open, films)),
        "SimpleITK": list(map(sitk.ReadImage, films)),
        "mixed": (str(films[0]), arrays[1], Image.open(films[2]).convert("RGB")),
    }
    for name, data in forms.items():
        np.testing.assert_allclose(numbers(chest.predict(data)), numbers(written), atol=1e-4, err_msg=name)
    for one in (films[0], str(films[0]), arrays[0], Image.open(films[0]), sitk.ReadImage(films[0])):
        np.testing.assert_allclose(numbers(chest.predict(one)), numbers(written[:1]), atol=1e-4)
        why = chest.explain(one)
        np.testing.assert_allclose(numbers(why.predictions.cases), numbers(written[:1]), atol=1e-4)
        assert why.maps["diagnosis"].shape == arrays[0].shape
    assert chest.predict([films[0]] * 2)["case_id"].is_unique


def test_every_form_of_a_nodule(tiny_run, demo_nodules):
    model, row = Model.load(tiny_run("lidc_hiervit")), demo_nodules.iloc[0]
    wanted = numbers(model.predict(demo_nodules[:2], insist=True))
    ct, mask = sitk.ReadImage(row["image"]), sitk.ReadImage(row["mask"])
    for nodule in (Nodule(row["image"], mask=row["mask"]), Nodule(ct, mask=mask), Nodule(ct, mask=Path(row["mask"]))):
        np.testing.assert_allclose(numbers(model.predict(nodule, insist=True)), wanted[:1], atol=1e-4)
        assert model.explain(nodule, insist=True).maps["margin"].shape == sitk.GetArrayFromImage(ct).shape[1:]
    column, line, index = pixel = [side // 2 for side in ct.GetSize()]
    centre = ct.TransformIndexToPhysicalPoint(pixel)
    marks = [
        Nodule(ct, centre, 9),
        Nodule(row["image"], np.array(centre), 9),
        Nodule(ct, None, 9, pixel=(index, column, line)),
    ]
    first, *others = numbers(model.predict(marks, insist=True))
    np.testing.assert_allclose(others, [first] * 2, atol=1e-4)


def test_a_matrix_as_an_array(tiny_run, demo_data):
    model, file = Model.load(tiny_run("adni_dcmm")), next(demo_data("adni_dcmm").rglob("*.npy"))
    np.testing.assert_allclose(numbers(model.predict(np.load(file))), numbers(model.predict(file)), atol=1e-5)


def test_a_cross_validation_is_the_mean_of_its_folds(tiny_folds, demo_nodules):
    whole, *folds = (Model.load(tiny_folds / name) for name in (".", "fold0", "fold1"))
    assert len({len(fold.network.case_rows) for fold in whole.folds}) == 2, "the folds should differ in size"
    own = [numbers(model.predict(demo_nodules[50:54], insist=True)) for model in (whole, *folds)]
    np.testing.assert_allclose(own[0], (own[1] + own[2]) / 2, atol=1e-6)
    assert repr(whole) == "<Model lidc_hiervit: malignancy, 2 folds>"


def test_mistakes_name_their_cause(chest, tiny_run, demo_nodules, films):
    nodules, ct = Model.load(tiny_run("lidc_hiervit")), demo_nodules["image"][0]
    films[1].write_bytes(b"not a picture")
    for call, data, cause in [
        (chest.predict, "absent.png", "absent.png: no such file"),
        (chest.predict, films, films[1].name),
        (chest.predict, pd.DataFrame({"age": [1]}), "no column"),
        (chest.predict, pd.DataFrame({"image": ["absent.png"]}), "absent.png"),
        (chest.predict, [np.zeros((9, 40, 40))], "image 1"),
        (chest.predict, [np.full((40, 40), np.nan)], "image 1"),
        (chest.predict, [None], "image 1"),
        (chest.explain, films[0].parent, "is no file"),
        (chest.explain, Nodule(films[0], (0, 0, 0)), "reads the whole image"),
        (nodules.predict, ct, "rates a nodule that you mark"),
        (nodules.explain, ct, "give a mask"),
        (nodules.explain, Nodule(ct, (1, 2), 5), "three numbers"),
        (nodules.explain, Nodule(ct, (1, 2, 3), "large"), "diameter"),
        (nodules.explain, Nodule(np.zeros((9, 40, 40)), (1, 2, 3), 5), "SimpleITK"),
        (Model.load, "films", "not a run"),
    ]:
        with pytest.raises(UserError, match=cause):
            call(data)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A function that publishes a copy of a run as owner/name, and gives that folder and the hub's requests."""
    requests = []

    def snapshot_download(name, revision, allow_patterns):
        from huggingface_hub.utils import filter_repo_objects

        requests.append((name, revision))
        root, snapshot = tmp_path / "repositories" / name, tmp_path / f"snapshot{len(requests)}"
        if not root.is_dir():
            raise OSError("Repository Not Found\nand much else")
        files = [path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file()]
        for file in filter_repo_objects(files, allow_patterns=allow_patterns):
            (snapshot / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(root / file, snapshot / file)
        snapshot.mkdir(exist_ok=True)
        return str(snapshot)

    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot_download)
    return lambda run: (shutil.copytree(run, tmp_path / "repositories/owner/name"), requests)


def test_a_model_from_the_hub_is_the_same_model(hub, tiny_folds, demo_nodules):
    _, requests = hub(tiny_folds)
    models = Model.load("hf-hub:owner/name@v1"), Model.load(tiny_folds)
    assert requests == [("owner/name", "v1")]
    pd.testing.assert_frame_equal(*(model.predict(demo_nodules[:2]) for model in models))
    nodule = Nodule(demo_nodules["image"][60], mask=demo_nodules["mask"][60])
    assert models[0].explain(nodule).to_dict() == models[1].explain(nodule).to_dict()


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"image_size": "$16 * 2"}, r"\$16"),
        ({"imports": ["$import math"]}, "import math"),
        ({"image_size": "%other.json#size"}, "%other"),
        ({"postprocessing": {"_target_": "builtins.dict"}}, "builtins.dict"),
        ({"postprocessing#_target_": "builtins.dict"}, "builtins.dict"),
        ({"postprocessing": {"_target_": "dcmm_monai.files.write_text"}}, "write_text"),
        ({"postprocessing": {"_target_": "@name"}, "name": "builtins.dict"}, "@name"),
        ({"postprocessing#_mode_": "debug"}, "_mode_"),
    ],
)
@pytest.mark.parametrize("place", [".", "fold1"])
def test_a_config_from_the_hub_may_only_name_our_classes(hub, tiny_folds, entries, cause, place):
    config = hub(tiny_folds)[0] / place / "configs" / "inference.json"
    write_json(config, read_json(config) | entries)
    with pytest.raises(UserError, match=f"{cause}.*trust_remote_code=True"):
        Model.load("hf-hub:owner/name")


def test_other_refusals_of_the_hub_and_trusting_it(hub, chest, films):
    with pytest.raises(UserError, match=r"hf-hub:owner/name: could not be downloaded \(Repository Not Found\)"):
        Model.load("hf-hub:owner/name")
    configs = hub(chest.bundle.root)[0] / "configs"
    write_json(configs / "inference.json", read_json(configs / "inference.json") | {"image_size": "$16 * 2"})
    trusted = Model.load("hf-hub:owner/name", trust_remote_code=True)
    pd.testing.assert_frame_equal(trusted.predict(films), chest.predict(films))

    write_text(configs.parent / "scripts" / "mine.py", "")
    write_json(configs / "metadata.json", read_json(configs / "metadata.json") | {"members": ["../elsewhere"]})
    with pytest.raises(UserError, match=r"(?s)code in scripts/.*'../elsewhere' as a fold"):
        Model.load("hf-hub:owner/name")
    shutil.rmtree(configs)
    with pytest.raises(UserError, match="is not a dcmm-monai model"):
        Model.load("hf-hub:owner/name")


def test_the_tour_runs(tmp_path):
    notebook = nbformat.read(Path(__file__).parents[1] / "docs" / "tour.ipynb", 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    manager = jupyter_client.AsyncKernelManager(kernel_name="python3", transport="ipc", ip=str(tmp_path / "k"))
    nbclient.NotebookClient(notebook, km=manager, timeout=300).execute(cleanup_kc=True)
    shown = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("<iframe" in output.get("data", {}).get("text/html", "") for output in shown)
    assert list(tmp_path.glob("runs/*/explanation.html"))
