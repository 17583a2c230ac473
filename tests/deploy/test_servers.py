"""The real MONAI Label server and the real Deploy App SDK, with runs that were briefly trained on public data."""

import json
import os
import shutil
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import highdicom
import numpy as np
import pandas as pd
import pydicom
import pytest
import SimpleITK as sitk

from dcmm_monai import Model, UserError
from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.deploy import example, export
from dcmm_monai.deploy.label.jobs import Jobs
from dcmm_monai.images.regions import Sphere
from tests import ct_files
from tests.serving import label_server, moved_export, parts, run_deploy

pytestmark = [pytest.mark.skipif(sys.platform != "linux", reason="needs Linux"), pytest.mark.xdist_group("servers")]

SLICER = {"label": "nodule", "background": [], "slicer_version": "not stated", "result_extension": ".nrrd"}
OHIF = {"background": [], "result_extension": ".nrrd", "result_dtype": "uint8", "result_compress": False}
ACROSS_THE_BALL = [[20, 18, 6], [34, 18, 6]]


@pytest.fixture(scope="module")
def runs(served_run):
    return {kind: served_run(kind) for kind in ("nodule", "picture")}


@pytest.fixture(scope="module")
def servers(runs, shared_data, tmp_path_factory):
    with ExitStack() as stack:
        started = {}
        for kind, run in runs.items():
            (studies := (folder := tmp_path_factory.mktemp(kind)) / "studies").mkdir()
            if kind == "picture":
                for source in (shared_data / "chest_xray" / "test").iterdir():
                    for file in sorted(source.iterdir())[-30::2]:
                        shutil.copyfile(file, studies / file.name)
            else:
                ct_files.write_nifti(studies / "ball.nii.gz")
                ct_files.write_nifti(studies / "backwards.nii.gz", flipped=(0,))
            started[kind] = stack.enter_context(
                label_server(moved_export(run, "label", folder), studies, folder / "log")
            )
        for server in started.values():
            server.wait()
        yield started


@pytest.fixture(scope="module")
def apps(runs, tmp_path_factory):
    return {kind: moved_export(run, "deploy", tmp_path_factory.mktemp("deploy")) for kind, run in runs.items()}


@pytest.fixture(scope="module")
def graphs(runs, tmp_path_factory):
    return {kind: example.load(export(run, "torchscript", tmp_path_factory.mktemp(kind))) for kind, run in runs.items()}


def as_row(answers):
    row = {}
    for name, answer in answers["results"].items():
        row[f"{name}_pred"] = answer["value"] if answer["rating"] is None else answer["rating"]
        row |= {f"{name}_prob_{value}": chance for value, chance in answer["probabilities"].items()}
    return row


def predicted(run, cases):
    return Model.load(run).predict(cases).filter(regex="_pred$|_prob_").to_dict("records")


def squeezed_and_reversed(series, folder):
    """The same scan with every second row, numbered and named from its other end."""
    slices = sorted(map(pydicom.dcmread, series.glob("*.dcm")), key=lambda file: -file.ImagePositionPatient[2])
    folder.mkdir()
    for number, file in enumerate(slices[30:55], 1):
        file.PixelData, file.Rows = file.pixel_array[::2].tobytes(), 256
        file.PixelSpacing, file.InstanceNumber = [2 * file.PixelSpacing[0], file.PixelSpacing[1]], number
        file.save_as(folder / f"{number:03}.dcm")
    return folder


@pytest.mark.parametrize("study", ["as published", "unequal spacing, reversed", "radiograph"])
def test_every_route_gives_the_same_numbers(study, runs, servers, apps, graphs, shared_data, dcmm_monai, tmp_path):
    kind, where, positions, regions, params = "picture" if study == "radiograph" else "nodule", [], [], (), {}
    if kind == "picture":
        (folder := tmp_path / "study").mkdir()
        image = upload = Path(shutil.copyfile(shared_data / "dicom-samples" / "RG1_J2KI", folder / "chest"))
    else:
        folder = shared_data / "LIDC-IDRI"
        image, clicks = next(folder.rglob("*.dcm")).parent, [[298, 358, 90], [333, 376, 90]]
        if study != "as published":
            image = folder = squeezed_and_reversed(image, tmp_path / "study")
            clicks = [[298, 179, 12], [333, 188, 12]]
        scan = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(image)))
        scan = scan if study == "as published" else scan[:, :, ::-1]
        sitk.WriteImage(scan, upload := tmp_path / "scan.nii")
        ends = np.array([scan.TransformIndexToPhysicalPoint(click) for click in clicks])
        centre, diameter = ends.mean(0).tolist(), float(np.linalg.norm(ends[1] - ends[0]))
        assert centre == pytest.approx((56, 86, -116), abs=1.5)  # where LIDC's radiologists outlined it
        (tmp_path / "where.json").write_text(json.dumps({"nodules": [{"centre": centre, "diameter_mm": diameter}]}))
        where, positions = (
            [f"--centre={','.join(map(str, centre))}", f"--diameter={diameter}"],
            ["--nodules=where.json"],
        )
        regions, params = (Sphere(tuple(centre), diameter),), OHIF | {"foreground": clicks}

    dcmm_monai("explain", runs[kind], image, "--output-dir", tmp_path / "cli", *where)
    classes = dict.fromkeys(["calcification_pred", "internal_structure_pred"], str)
    expected = pd.read_csv(tmp_path / "cli" / "predictions.csv", dtype=classes).filter(regex="_pred$|_prob_").iloc[0]

    ended = run_deploy(apps[kind], folder, tmp_path / "deploy", *positions)
    assert ended.returncode == 0, ended.stderr
    (deployed,) = json.loads((tmp_path / "deploy" / "results.json").read_bytes())["cases"]
    served, mask = parts(servers[kind].infer("frame" if kind == "picture" else "nodule", upload, params), tmp_path)
    samples = Model.load(runs[kind]).folds[0].prepare(Case("", "", image, regions=regions))
    rows = {"graph": example.predict(*graphs[kind], samples.images, samples.weights)}
    for route, row in (rows | {"deploy": as_row(deployed), "label": as_row(served)}).items():
        assert row == pytest.approx(expected.to_dict(), abs=1e-3), route
    stretched = samples.images.repeat(2, axis=2)[:, :, : samples.images.shape[2]]
    distorted = example.predict(*graphs[kind], stretched, samples.weights)
    assert distorted != pytest.approx(expected.to_dict(), abs=1e-3)  # agreement would else mean little

    source = pydicom.dcmread(image if kind == "picture" else next(image.glob("*.dcm")))
    assert pydicom.dcmread(tmp_path / "deploy" / "report.dcm").StudyInstanceUID == source.StudyInstanceUID
    if kind == "nodule":
        outline = sitk.ReadImage(mask)
        for part in ("GetSize", "GetOrigin", "GetSpacing", "GetDirection"):
            assert getattr(outline, part)() == pytest.approx(getattr(scan, part)(), abs=1e-3)
        assert b"encoding: raw" in mask.read_bytes()[:2000]
        marked = sitk.GetArrayFromImage(outline) == 1
        assert np.median(sitk.GetArrayFromImage(scan)[marked]) > -300
        seg = highdicom.seg.segread(tmp_path / "deploy" / "segmentation-1.dcm").get_volume(combine_segments=True)
        points = seg.map_indices_to_reference(np.argwhere(seg.array))
        in_seg = {outline.TransformPhysicalPointToIndex(point) for point in points.tolist()}
        assert in_seg == set(map(tuple, np.argwhere(marked)[:, ::-1].tolist()))


def test_deploy_refuses_with_a_message_and_leaves_nothing(apps, tmp_path):
    study = ct_files.write_series(tmp_path / "study")
    (study / "nodules.json").write_text(json.dumps({"nodules": [{"centre": [6, 34, 400], "diameter_mm": 9}]}))
    ended = run_deploy(apps["nodule"], study, tmp_path / "out")
    assert ended.returncode == 2 and "outside the scan" in ended.stderr and "Traceback" not in ended.stderr
    assert not list((tmp_path / "out").glob("*"))


def test_exports_hold_no_file_about_cases(runs, apps):
    patients = set(pd.read_csv(runs["nodule"] / "splits.csv").patient_id)
    files = [path for path in (apps["nodule"] / "app" / "run").rglob("*") if path.is_file()]
    names = {path.name for path in files}
    assert {"model.pt", "calibration.json", "metrics.json"} <= names and "lineage.json" not in names
    assert not [path for path in files for patient in patients if patient.encode() in path.read_bytes()]
    assert not list(apps["nodule"].rglob("*.csv"))


def test_label_offers_what_the_viewers_list_and_listens_on_loopback_only(servers):
    info = {kind: server.wait() for kind, server in servers.items()}
    assert {name: model["type"] for name, model in info["nodule"]["models"].items()} == {"nodule": "deepgrow"}
    assert info["picture"]["models"]["frame"]["labels"] == {"NORMAL": 1, "PNEUMONIA": 2}
    assert next(iter(info["nodule"]["strategies"])) == "uncertainty" and list(info["nodule"]["trainers"]) == [
        "fine_tune"
    ]
    server = servers["nodule"]
    own = {str(link.readlink()) for pid in server.family() for link in Path(f"/proc/{pid}/fd").iterdir()}
    tables = [path.read_text().splitlines()[1:] for path in Path("/proc/net").glob("tcp*")]
    sockets = [line.split() for table in tables for line in table]
    listening = [words[1] for words in sockets if words[3] == "0A" and f"socket:[{words[9]}]" in own]
    assert listening == [f"0100007F:{server.port:04X}"]
    for header, value in (("Origin", "https://example.org"), ("Host", "example.org")):
        assert server.ask("GET", "/datastore/", headers={header: value}).status_code == 403


def test_slicer_gets_the_ratings_as_the_segments_name_whichever_way_it_numbers_slices(servers, tmp_path):
    server, clicks = servers["nodule"], SLICER | {"foreground": ACROSS_THE_BALL}
    answers, mask = parts(server.infer("nodule", "ball", clicks), tmp_path)
    assert answers["nodule"]["centre"] == pytest.approx(ct_files.BALL.centre, abs=1e-3)
    assert mask.name.endswith(".seg.nrrd")
    assert sitk.ReadImage(mask).GetMetaData("Segment0_Name") == f"nodule (model: {answers['summary']})"
    assert "slicer_version" in server.infer("nodule", "backwards", clicks).json()["detail"]
    for version, k in (("5.8 or later", 6), ("5.6 or earlier", 5)):
        turned = clicks | {"slicer_version": version, "foreground": [[i, j, k] for i, j, _ in ACROSS_THE_BALL]}
        same = server.infer("nodule", "backwards", turned, output="json").json()
        assert as_row(same) == pytest.approx(as_row(answers), abs=1e-4)


def test_one_click_is_enough_and_a_click_on_nothing_gets_an_empty_mask(served_run, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    jobs, click = Jobs(served_run("clicked")), {"foreground": [[28, 17, 6]]}
    mask, answers = jobs.infer([str(ct_files.write_nifti(tmp_path / "ball.nii"))], click, True)
    drawn = sitk.GetArrayFromImage(sitk.ReadImage(mask))
    assert 2 * (drawn & ct_files.MASK).sum() / (drawn.sum() + ct_files.MASK.sum()) > 0.5
    assert answers["measurements"]["volume_mm3"] == pytest.approx(drawn.sum() * ct_files.SPACING.prod())
    assert answers["measurements"]["short_axis_mm"] > 0 and answers["nodule"]["marked_diameter_mm"] is None

    air = np.random.default_rng(0).normal(-870, 30, ct_files.SHAPE).astype(np.int16)
    mask, answers = jobs.infer([scan := str(ct_files.write_nifti(tmp_path / "air.nii", air))], click, True)
    assert not answers["results"] and answers["score"] is None and "no nodule" in answers["flags"][0]
    assert "No result" in answers["summary"] and "no nodule" in jobs.page([scan], click)
    assert np.array_equal(sitk.GetArrayFromImage(sitk.ReadImage(mask)), 0 * drawn)
    with pytest.raises(UserError, match="no nodule"):
        jobs.uncertainty(scan, click, "")


def test_label_keeps_serving_after_bad_input(servers, shared_data, tmp_path):
    server, clicks = servers["nodule"], {"foreground": ACROSS_THE_BALL}
    before = server.infer("nodule", "ball", clicks, output="json").json()
    (tmp_path / "cut.nii.gz").write_bytes((server.studies / "ball.nii.gz").read_bytes()[:3000])
    gapped = ct_files.write_series(tmp_path / "gapped", without=[2])
    session = server.ask("PUT", "/session/", files=[("files", (p.name, p.read_bytes())) for p in gapped.iterdir()])
    for reply, cause in [
        (server.infer("nodule", tmp_path / "cut.nii.gz", clicks), "damaged"),
        (server.infer("nodule", "", clicks, session_id=session.json()["session_id"]), "slices are missing"),
        (server.infer("nodule", shared_data / "dicom-samples" / "RG2_JPLY", clicks), "no DICOM CT slices"),
        (server.infer("nodule", "ball", {"foreground": [[20, 18, 6], [34, 18, 12]]}), "outside the volume"),
        (server.infer("nodule", "ball", {"foreground": "here"}), "one point in the nodule"),
        (server.infer("nodule", "absent", clicks), "no image with this id"),
        (server.infer("lungs", "ball", clicks), "no model 'lungs'"),
        (server.ask("POST", "/infer/nodule?image=ball", data={"params": "{"}), "not JSON"),
        (servers["picture"].infer("classify", shared_data / "dicom-samples" / "CT1_RLE"), "modality is CT"),
    ]:
        assert reply.status_code == 400 and cause in reply.json()["detail"], reply.text
    assert server.infer("nodule", tmp_path / "cut.nii.gz", clicks).json()["detail"].startswith("cut.nii.gz: ")
    assert not server.held("*/cut.nii.gz")

    os.kill(server.family()[2], signal.SIGKILL)  # the worker
    assert server.infer("nodule", "ball", clicks, output="json").json() == before


def test_every_route_answers_a_mistake_with_its_cause(servers, tmp_path):
    server, ct, clicks = servers["picture"], servers["nodule"], {"foreground": ACROSS_THE_BALL}
    first, second = sorted(server.studies.glob("*.jpeg"))[:2]
    name, film, ask = first.stem, {"file": ("film.jpeg", second.read_bytes())}, server.ask
    before = {path: path.read_bytes() for path in server.studies.rglob("*.*") if path.suffix != ".json"}

    def label(text, query=f"image={name}", file="label.json", to=server, **form):
        return to.ask("PUT", f"/datastore/label?{query}", files={"label": (file, text)}, data=form)

    good = '{"diagnosis": "NORMAL"}'
    mistakes = [
        (ask("POST", "/infer/classify"), "Name an image"),
        (ask("POST", "/infer/classify", files={"image": film["file"]}), "field file"),
        (ask("POST", "/infer/classify", data={"file": "film.jpeg"}), "file: "),
        (ask("POST", "/infer/classify", files={"file": ("empty.png", b"")}), "empty.png: "),
        (ask("GET", f"/infer/classify?image={name}"), "Method Not Allowed"),
        (server.infer("classify", first.name), "less its extension"),
        (server.infer("classify", str(first)), "no image with this id"),
        (server.infer("classify", "run"), "no image with this id"),
        (server.infer("classify", name, output="image"), "output=json"),
        (server.infer("classify", name, output="dicom_seg"), "'json', 'image' or 'all'"),
        (server.infer("classify", name, session_id="old"), "may have expired"),
        (server.infer("classify", name, {"others": [second.stem]}), "one image at a time"),
        (server.infer("classify", name, {"covariates": {"age": 3}}), "'age' is not one of"),
        (server.infer("classify", name, [1, 2]), "one JSON object"),
        (server.infer("frame", name, {"result_extension": ".png"}), "result_extension"),
        (ct.infer("nodule", "ball", {"foreground": [[20, 18], [34, 18]]}), "[i, j, k]"),
        (ct.infer("nodule", "ball", {"foreground": {"i": 20}}), "[i, j, k]"),
        (ct.infer("nodule", "ball", {"foreground": [[20, 18, 6], [34, 18]]}), "[i, j, k]"),
        (ct.infer("nodule", "ball", {"foreground": [[20, 18, 6], [34, 18, float("nan")]]}), "not JSON"),
        (ct.infer("nodule", "ball", {"foreground": [[20, 18, 6], [27, 18, 6], [34, 18, 6]]}), "[i, j, k]"),
        (ct.infer("nodule", "ball"), "[i, j, k]"),
        (ct.infer("nodule", first, clicks), first.name),
        (ask("GET", "/results/old/page"), "Run the model again"),
        (ask("PUT", "/datastore/?image=new"), "file: Field required"),
        (ask("PUT", "/datastore/?image=ward/new", files=film), "slashes"),
        (ask("PUT", f"/datastore/?image={'long' * 99}", files=film), "200 bytes"),
        (ask("PUT", f"/datastore/?image={name}", files=film), "another image with this id"),
        (ask("PUT", "/datastore/?image=new", files=film, data={"params": '"p1"'}), "one JSON object"),
        (ask("PUT", "/datastore/?image=new", files={"file": ("new.png", b"")}), "is empty"),
        (ask("PUT", "/datastore/?image=new", files={"file": ("new.zip", b"PK")}), "this model reads"),
        (ask("GET", "/datastore/image?image=absent"), "NOT Found"),
        (ask("GET", "/datastore/image/info?image=absent"), "no image with this id"),
        (ask("PUT", f"/datastore/image/info?image={name}", data={"info": "[]"}), "one JSON object"),
        (ask("PUT", "/datastore/image/info?image=absent", data={"info": "{}"}), "not found"),
        (ask("DELETE", "/datastore/?id=absent"), "not found"),
        (ask("GET", "/datastore/dataset"), "No label"),
        (ask("GET", f"/datastore/label?label={name}&tag=final"), "NOT Found"),
        (label(good, ""), "image: Field required"),
        (label(good, "image=absent"), "no image with this id"),
        (label(good, f"image={name}&tag=reader/1"), "slashes"),
        (label(good, params="[]"), "one JSON object"),
        (label("{diagnosis: NORMAL}"), "cannot be read as JSON"),
        (label('["NORMAL"]'), "one JSON object"),
        (label('{"diagnosis": "flu"}'), "not one of NORMAL, PNEUMONIA"),
        (label('{"diagnose": "NORMAL"}'), "gives none of diagnosis"),
        (label("NORMAL", file="label.txt"), f"The label of {name}"),
        (label('{"malignancy": 4}', "image=ball", to=ct), "The label of ball"),
        (ask("POST", "/activelearning/best", json={}), "only uncertainty and random"),
        (ask("POST", "/activelearning/random", json=[]), "one JSON object"),
        (ask("PUT", "/session/"), "files: Field required"),
        (ask("PUT", "/session/?uncompress=true", files={"files": ("series.zip", b"no")}), "not a zip file"),
        (ask("GET", "/session/old"), "Not Found"),
        (ask("POST", "/train/finetune", json={}), "only fine_tune"),
        (ask("POST", "/train/fine_tune", json={"max_epochs": 5}), "mean epochs"),
        (ask("POST", "/train/fine_tune", json={"epochs": "five"}), "whole number"),
        (ask("POST", "/train/", json={"fine_tune": {"epochs": 0}}), "whole number"),
        (ask("POST", "/train/fine_tune", json={"one_image_per_patient": "yes"}), "true or false"),
        (ask("POST", "/train/fine_tune", data="{epochs: 5}"), "not JSON"),
        (ask("POST", "/train/fine_tune", json={}), "No label"),
        (ask("GET", "/logs/?lines=all"), "lines: "),
        (ask("GET", "/ohif/"), "DICOMweb"),
        (ask("GET", "/proxy/dicom/qido/studies"), "DICOMweb"),
    ]
    assert not [
        (cause, reply.status_code, reply.text)
        for reply, cause in mistakes
        if not 400 <= reply.status_code < 500 or cause not in reply.json()["detail"]
    ]
    assert before == {path: path.read_bytes() for path in server.studies.rglob("*.*") if path.suffix != ".json"}


def test_the_case_pages_of_the_latest_results_are_served(servers):
    server = servers["picture"]
    film = sorted(server.studies.glob("*.jpeg"))[0]
    pages = [server.infer("classify", film).json()["case_page"] for _ in range(21)]
    assert server.ask("GET", pages[0]).status_code == 404 and len(set(pages)) == 21
    assert "Research use only" in server.ask("GET", pages[1]).text
    page = server.infer("classify", film.stem).json()["case_page"]
    film.touch()
    assert server.ask("GET", page).status_code == 410


def test_files_are_noticed_during_and_after_uploads_at_the_same_time(servers):
    server, content = servers["nodule"], (servers["nodule"].studies / "ball.nii.gz").read_bytes()

    def listed():
        return server.ask("GET", "/datastore/?output=all").json()["objects"]

    def add(number):
        (server.studies / f"copied{number}.nii.gz").write_bytes(content)
        form, files = {"params": json.dumps({"patient_id": number})}, {"file": ("scan.nii.gz", content)}
        server.ask("PUT", f"/datastore/?image=sent{number}", data=form, files=files).raise_for_status()

    before = set(listed())
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, range(60)))
    add(59)  # 3D Slicer sends a volume again
    assert set(objects := listed()) - before == {f"{way}{number}" for way in ("copied", "sent") for number in range(60)}
    assert [objects[f"sent{number}"]["image"]["info"]["patient_id"] for number in range(60)] == list(range(60))
    for number in range(60):
        (server.studies / f"copied{number}.nii.gz").unlink()
        server.ask("DELETE", f"/datastore/?id=sent{number}").raise_for_status()
    assert set(listed()) == before


def test_100_requests_four_at_a_time(runs, servers, shared_data):
    """Half upload a nodule, half name a radiograph."""
    jobs = []
    for file in sorted((shared_data / "lidc-nodules" / "images").iterdir())[100:110]:
        scan = sitk.ReadImage(file)
        clicks = [[scan.GetSize()[0] // 2 + step, *(side // 2 for side in scan.GetSize()[1:])] for step in (-5, 5)]
        ends = np.array([scan.TransformIndexToPhysicalPoint(click) for click in clicks])
        case = Case("", "", file, regions=(Sphere(tuple(ends.mean(0)), np.linalg.norm(ends[1] - ends[0])),))
        jobs.append(("nodule", ("nodule", file, {"foreground": clicks}), case))
    for file in sorted(servers["picture"].studies.glob("*.jpeg"))[::3]:
        jobs.append(("picture", ("classify", file.stem), Case("", "", file)))
    expected = [row for kind in runs for row in predicted(runs[kind], [j[2] for j in jobs if j[0] == kind])]
    assert len(jobs) == 20 == len({json.dumps(row) for row in expected})

    def check(number):
        kind, request, _ = jobs[number % 20]
        answers = servers[kind].infer(*request, output="json").json()
        assert as_row(answers) == pytest.approx(expected[number % 20], abs=1e-5)

    def megabytes():
        pids = [pid for server in servers.values() for pid in server.family()]
        return np.array([int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in pids]) * 4096 / 2**20

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(20)))
        warm = megabytes()
        list(pool.map(check, range(80)))
    assert (megabytes() - warm).max() < 10


def test_the_least_certain_image_comes_first(runs, servers):
    server = servers["picture"]
    files = sorted(server.studies.glob("*.jpeg"))
    rows = predicted(runs["picture"], [Case("", "", file) for file in files])
    doubt = {file.stem: abs(row["diagnosis_prob_PNEUMONIA"] - 0.5) for file, row in zip(files, rows, strict=True)}
    assert {server.ask("POST", "/activelearning/random").json()["id"] for _ in range(len(files) + 1)} == set(doubt)
    offered = [server.ask("POST", "/activelearning/uncertainty", json={}).json()["id"] for _ in range(3)]
    assert offered == sorted(doubt, key=doubt.get)[:3]

    server = servers["nodule"]
    for name, info in (("unmarked", {}), ("marked", {"foreground": ACROSS_THE_BALL})):
        files = {"file": ("scan.nii.gz", (server.studies / "ball.nii.gz").read_bytes())}
        server.ask("PUT", f"/datastore/?image={name}", data={"params": json.dumps(info)}, files=files)
    samples = [server.ask("POST", "/activelearning/uncertainty", json={}).json() for _ in range(4)]
    assert samples[0]["uncertainty"] > 0 and "marked" in {s["id"] for s in samples if s["uncertainty"]}
    assert (samples[-1]["id"], samples[-1]["uncertainty"]) == ("unmarked", None)


def test_submitted_labels_train_a_new_run(runs, servers, tmp_path):
    server = servers["picture"]
    files = sorted(server.studies.glob("*.jpeg"))
    before, frame = parts(server.infer("frame", files[0].stem), tmp_path)
    drawn = sitk.GetArrayFromImage(sitk.ReadImage(frame))
    assert drawn.shape == (1, 224, 224) and not drawn[:, 8:-8, 8:-8].any()
    assert drawn[0, 0, 0] == {"NORMAL": 1, "PNEUMONIA": 2}[before["results"]["diagnosis"]["value"]]
    segments = [{"name": "NORMAL", "idx": 1}, {"name": "PNEUMONIA", "idx": 2}]
    (tmp_path / "label.json").write_text('{"diagnosis": "NORMAL", "patient_id": "p0"}')
    server.submit(files[0].stem, tmp_path / "label.json", {})
    for number, file in enumerate(files[1:], 1):
        painted = np.pad([[[1 + file.name.startswith("person")]]], ((0, 0), (100, 123), (100, 123))).astype(np.uint8)
        sitk.WriteImage(sitk.GetImageFromArray(painted), tmp_path / "label.nii.gz")
        server.submit(file.stem, tmp_path / "label.nii.gz", {"label_info": segments, "patient_id": f"p{number}"})

    server.ask("POST", "/train/fine_tune", json={"epochs": 1, "one_image_per_patient": False}).raise_for_status()
    while (status := server.ask("GET", "/train/").json()["status"]) in ("SUBMITTED", "RUNNING"):
        time.sleep(0.5)
    assert status == "DONE", server.log.read_text(encoding="utf-8")
    child = Path(server.wait()["train_stats"]["fine_tune"]["run"])
    assert sorted(pd.read_csv(child / "splits.csv").patient_id) == sorted(f"p{n}" for n in range(len(files)))
    parent, sources = (json.loads((run / "lineage.json").read_bytes())["sources"] for run in (runs["picture"], child))
    assert sources[:-1] == parent
    assert predicted(child, [Case("", "", files[0])]) != [as_row(before)]
    assert server.infer("frame", files[0].stem, output="json").json() == before
