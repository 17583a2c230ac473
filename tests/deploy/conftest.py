import shutil

import pandas as pd
import pytest
from filelock import FileLock


@pytest.fixture(scope="session")
def served_run(shared_data, tiny, common):
    """A function from "nodule" or "picture" to a run that was briefly trained on public data."""
    from dcmm_monai.runs.bundle import Bundle
    from dcmm_monai.workflows.train import train

    def nodules(folder):
        table = pd.read_csv(shared_data / "lidc-nodules" / "annotations.csv").query("patient_id <= 'LIDC-IDRI-0045'")
        for column in ("image", "mask"):
            table[column] = f"{shared_data / 'lidc-nodules'}/" + table[column]
        table.to_csv(folder / "nodule.csv", index=False)
        return "lidc_hiervit", folder / "nodule.csv"

    def pictures(folder):
        for split, count in (("train", 60), ("test", 10)):
            for source in (shared_data / "chest_xray" / split).iterdir():
                (target := folder / "picture" / split / source.name).mkdir(parents=True, exist_ok=True)
                for file in sorted(source.iterdir())[:count]:
                    shutil.copyfile(file, target / file.name)
        return "chestxray_dcmm", folder / "picture"

    def run(kind):
        (folder := common / "served").mkdir(exist_ok=True)
        with FileLock(folder / f"{kind}.lock"):
            if not (path := folder / f"{kind}-run").exists():
                name, data = {"nodule": nodules, "picture": pictures}[kind](folder)
                changes = {"dataset_dir": str(data), "output_dir": str(path), "epochs": 4, "sampler#max_samples": 384}
                train(Bundle.open(name, overrides=tiny(name) | changes))
        return path

    return run
