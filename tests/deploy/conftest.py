import shutil

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock
from PIL import Image

from dcmm_monai.files import read_json, write_json

LEARNING = {"epochs": 8, "batch_size": 8, "sampler#max_samples": 384, "network_def#frozen": 0}
OUTLINING = {
    "epochs": 3,
    "batch_size": 16,
    "sampler#max_samples": None,
    "sampler#draws_per_case": 32,
    "leave_out": None,
}
OUTLINING |= {"optimizer#lr": 0.006, "loss#mask_weight": 2, "network_def#presence_weight": 1}


@pytest.fixture(scope="session")
def served_run(shared_data, tiny, common):
    """A function from "nodule" or "picture" to a run that was briefly trained on public data.

    "clicked" is the nodule run as trained. It finds a ball from a click, but not a real nodule on the chest wall, so
    "nodule" is a copy that turns no mark down.
    """
    from dcmm_monai import train

    def nodules(folder):
        table = pd.read_csv(shared_data / "lidc-nodules" / "annotations.csv").query("patient_id <= 'LIDC-IDRI-0045'")
        for column in ("image", "mask"):
            table[column] = f"{shared_data / 'lidc-nodules'}/" + table[column]
        table.to_csv(folder / "nodule.csv", index=False)
        return "lidc_hiervit", folder / "nodule.csv", OUTLINING

    def pictures(folder):
        for split, count in (("train", 60), ("test", 10)):
            for source in (shared_data / "chest_xray" / split).iterdir():
                (target := folder / "picture" / split / source.name).mkdir(parents=True, exist_ok=True)
                for file in sorted(source.iterdir())[:count]:
                    shutil.copyfile(file, target / file.name)
        return "chestxray_dcmm", folder / "picture", LEARNING

    def run(kind):
        (folder := common / "served").mkdir(exist_ok=True)
        with FileLock(folder / f"{kind}.lock"):
            if not (path := folder / f"{kind}-run").exists() and kind == "nodule":
                metadata = shutil.copytree(run("clicked"), path) / "configs" / "metadata.json"
                write_json(metadata, read_json(metadata) | {"finds_lesions": False})
            elif not path.exists():
                name, data, changes = {"clicked": nodules, "picture": pictures}[kind](folder)
                train(name, **tiny(name) | changes, dataset_dir=data, output_dir=path)
        return path

    return run


@pytest.fixture(scope="session")
def clinical_run(common, tiny, dcmm_monai):
    """Every shape at once: two findings with referral and a number, from two pictures, a rating, age and sex."""
    from dcmm_monai import train

    with FileLock(common / "clinical.lock"):
        if not (run := (folder := common / "clinical") / "run").exists():
            folder.mkdir()
            rng, rows = np.random.default_rng(0), []
            for number in range(120):
                mass, spots, age = number % 2, number // 2 % 2, int(rng.integers(35, 85))
                row = {"patient_id": number, "breast": number, "age": age, "sex": rng.choice(["female", "male"])}
                row |= {"mass": mass, "spots": spots, "density": age / 2 + rng.normal(), "shape": "abc"[number % 3]}
                for view in range(2):
                    pixels = rng.integers(90 + 80 * mass, size=(32, 32), dtype=np.uint8)
                    Image.fromarray(pixels).save(folder / f"{number}-{view}.png")
                    rows.append(row | {"image": f"{number}-{view}.png"})
            pd.DataFrame(rows).to_csv(table := folder / "cases.csv", index=False)
            shapes = "--label mass spots --number density=percent --attributes shape --covariates age sex"
            dcmm_monai("new", "own", folder / "bundle", "--data", table, *shapes.split(), "--case-column", "breast")
            options = tiny("derm7pt_hiervit") | {"network_def#other": True, "optimizer#lr": 0.01}
            train(folder / "bundle", **options, dataset_dir=table, output_dir=run)
            calibration = read_json(path := run / "models" / "calibration.json")
            calibration["heads"]["spots"]["referral"] = [0.001, 0.999]
            write_json(path, calibration)
    return run
