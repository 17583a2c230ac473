"""The inputs of the kept runs. Their recorded numbers depend on every pixel, so nothing here may ever change.

`RandomState` is the generator whose stream NumPy guarantees. Each function writes `count` cases, of one patient each,
and returns their table. The kept runs were trained on seed 0; another seed gives other patients.
"""

import csv

import nibabel
import numpy as np
from PIL import Image


def nodules(folder, seed, count):
    """Balls in lung, the larger the more suspicious, on grids of 1 x 1 x 2 mm."""
    rows = []
    for name, random, ill in _patients(folder, seed, count):
        radius, solid = 4 + 3 * ill + 3 * random.rand(), random.rand() < 0.5
        x, y, z = np.ogrid[-24:24, -24:24, -14:14:2]
        mask = (x / random.uniform(0.85, 1.15)) ** 2 + y**2 + z**2 <= radius**2
        hu = np.where(mask, 60 if solid else -250, -850) + random.randint(-40, 41, mask.shape)
        for file, voxels in ((f"{name}.nii.gz", hu.astype(np.int16)), (f"{name}_mask.nii.gz", mask.astype(np.uint8))):
            nibabel.Nifti1Image(voxels, np.diag([-1.0, -1.0, 2.0, 1.0])).to_filename(folder / file)
        row = {"patient_id": name, "nodule_id": f"{name}_1", "image": f"{name}.nii.gz", "mask": f"{name}_mask.nii.gz"}
        row |= {"malignancy": 1 + 3 * ill + random.randint(2), "subtlety": 3 + 2 * solid, "internal_structure": 1}
        row |= {"calcification": 6 - 3 * (solid and not ill), "sphericity": 4 + random.randint(2), "margin": 3 + solid}
        rows.append(row | {"lobulation": 1 + ill, "spiculation": 1 + 4 * ill, "texture": 2 + 3 * solid})
    return _table(folder, rows)


def lesions(folder, seed, count):
    """Colour pictures of derm7pt's size with a spot, which is darker and bluer in melanoma."""
    rows = []
    for name, random, ill in _patients(folder, seed, count):
        y, x = np.ogrid[-16:16, -24:24]
        spot = (x - random.randint(-3, 4)) ** 2 + y**2 <= random.uniform(6, 11) ** 2
        colour = np.array([120, 80, 60]) + (ill + random.uniform(-0.5, 0.5)) * np.array([-40, -10, 30])
        pixels = np.where(spot[..., None], colour, [215, 175, 155]) + random.randint(-25, 26, (32, 48, 1))
        Image.fromarray(pixels.astype(np.uint8).repeat(16, 0).repeat(16, 1)).save(folder / f"{name}.png")
        row = {"patient_id": name, "image": f"{name}.png", "diagnosis": ("nevus", "melanoma")[ill]}
        row |= dict.fromkeys(("blue_whitish_veil", "regression_structures"), ("absent", "present")[ill])
        row |= dict.fromkeys(("vascular_structures", "pigmentation"), ("regular", "irregular")[ill])
        row |= dict.fromkeys(("streaks", "dots_and_globules"), ("absent", "regular")[random.randint(2)])
        rows.append(row | {"pigment_network": ("typical", "atypical")[ill]})
    return _table(folder, rows)


def films(folder, seed, count):
    """Grey pictures with two dark fields, one of which is clouded in pneumonia."""
    rows = []
    for name, random, ill in _patients(folder, seed, count):
        y, x = np.ogrid[-32:32, -36:36]
        pixels = np.where((abs(x) - 16) ** 2 / 144 + y**2 / 576 <= 1, 60, 190) + random.randint(-30, 31, (64, 72))
        pixels += ((x - 16) ** 2 + (y - 8) ** 2 <= 100) * (50 * ill + random.randint(60))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{name}.png")
        rows.append({"patient_id": name, "image": f"{name}.png", "label": ("NORMAL", "PNEUMONIA")[ill]})
    return _table(folder, rows)


def matrices(folder, seed, count):
    """Streamline counts between 16 regions, with weaker links among the first six in MCI."""
    rows = []
    for name, random, ill in _patients(folder, seed, count):
        counts = np.triu(random.randint(100, 1000, (16, 16)), 1)
        counts[:6, :6] //= 1 + ill * random.randint(2, 9)
        np.savetxt(folder / f"{name}.txt", counts + counts.T, "%d")
        rows.append({"subject": name, "file": f"{name}.txt", "diagnosis": ("CN", "MCI")[ill]})
    return _table(folder, rows)


def _patients(folder, seed, count):
    folder.mkdir(parents=True)
    return [(f"p{seed}-{i:03}", np.random.RandomState([seed, i]), i % 2) for i in range(count)]


def _table(folder, rows):
    with (folder / "cases.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    return folder / "cases.csv"


def network_input(shape):
    """Two samples for an exported graph."""
    return np.random.RandomState(0).rand(2, *shape).astype(np.float32)
