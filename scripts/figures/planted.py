"""Copy real pictures, with a bright disc at a random place in half of them, as data for `new` and `maps --masks`."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

_SIDE, _RADIUS, _BRIGHTER = 224, 9, 60


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", type=Path, help="a folder of PNG files, one for each patient")
    parser.add_argument("output", type=Path)
    options, random, rows = parser.parse_args(), np.random.default_rng(0), []
    (options.output / "masks").mkdir(parents=True)
    for number, file in enumerate(sorted(options.pictures.glob("*.png"))):
        pixels = np.asarray(Image.open(file).convert("L").resize((_SIDE, _SIDE)), float) * (1 - _BRIGHTER / 255)
        centre = random.uniform(_RADIUS, _SIDE - _RADIUS, (2, 1, 1))
        disc = (np.linalg.norm(np.indices(pixels.shape) - centre, axis=0) < _RADIUS) * (number % 2 == 1)
        Image.fromarray((pixels + _BRIGHTER * disc).astype(np.uint8)).save(options.output / file.name)
        Image.fromarray(disc).save(options.output / "masks" / file.name)
        rows.append({"image": file.name, "patient_id": file.stem, "label": "planted" if disc.any() else "normal"})
    pd.DataFrame(rows).to_csv(options.output / "cases.csv", index=False)


if __name__ == "__main__":
    main()
