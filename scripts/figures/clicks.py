"""A nodule model from one click: its ratings, outlines and measurements, and the places that it turns down."""

from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage

from dcmm_monai import Model, Nodule
from dcmm_monai.cohorts.cohort import Case
from dcmm_monai.engines.predictor import Predictor
from dcmm_monai.explain import explain
from dcmm_monai.images.markings import locate_all
from dcmm_monai.images.outlines import Outline, measure
from dcmm_monai.images.regions import Sphere
from dcmm_monai.images.volume_files import open_volume
from scripts.figures.common import auc, compare, held_out, mae, mean, parser_for, table_of

_OFF_MM, _MARKS, _CLEAR_MM = 3.0, 100, 30.0


def clicked(fold: Predictor, case: Case, random: np.random.Generator) -> dict:
    """The click is anywhere within 3 mm of the readers' centre, on one of the sub-volume's slices."""
    volume = open_volume(case.image)
    markings = locate_all(case.regions, volume)
    centre, way = np.mean([each.outline.voxels.mean(0) for each in markings], 0), random.normal(size=3)
    offset = _OFF_MM * random.random() ** (1 / 3) * way / np.linalg.norm(way)
    depth = np.abs(np.diff(volume.heights)).mean() if len(volume.heights) > 1 else 1.0
    place = np.clip(centre + offset / (depth, *volume.spacing), 0, np.subtract(volume.shape, 1))
    why = explain([fold], replace(case, regions=(Sphere(tuple(volume.to_patient(place).tolist()), None),)), insist=True)
    masks, drawn = explain([fold], case, insist=True), [each.outline for each in markings]
    own, box = why.lesion and why.lesion.outline, Outline.of(np.argwhere(np.ones(volume.shape)))
    readers = pd.DataFrame([measure(each, volume) for each in drawn])
    row = {
        "truth": case.consensus(fold.task.target),
        "click": why.score,
        "masks": masks.score,
        "turned down": bool(why.readings[0].scored.objection or why.samples.facts.get("objection")),
        "marked and turned down": bool(masks.readings[0].scored.objection),
        "ground glass": np.mean(case.votes["texture"]) < 2.5,
        "small": readers["long_axis_mm"].mean() < 6,
        "model": np.mean([own.dice(each) for each in drawn]) if own else 0.0,
        "box": np.mean([box.dice(each) for each in drawn]),
        "readers": np.mean([a.dice(b) for a, b in combinations(drawn, 2)] or [np.nan]),
    }
    for name, values in readers.items():
        others = (values.sum() - values) / (len(values) - 1) if len(values) > 1 else np.nan
        row[f"{name}, model"] = abs(why.measurements.get(str(name), np.nan) / values.mean() - 1)
        row[f"{name}, a reader"] = (values / others - 1).abs().mean()
    return row


def other_places(ct: Path, nodule: list[float], random: np.random.Generator) -> dict[str, np.ndarray]:
    """Patient coordinates, by thresholds: air within the lungs, soft tissue that lung surrounds, and bone near it."""
    volume = open_volume(ct)
    rows = np.linspace(0.2, 0.8, 30) * volume.shape[0] // 1
    slices = ndimage.gaussian_filter(np.concatenate([volume.read([int(row)]) for row in rows]), (0, 1, 1))
    lung = np.stack([ndimage.binary_fill_holes(plane) & ~plane for plane in slices > -500])
    around = ndimage.uniform_filter(lung.astype(float), (1, *(20 / volume.spacing).round()))
    kinds = {
        "lung": lung & (slices < -750) & (around > 0.9),
        "vessels": (slices > -300) & (slices < 300) & (around > 0.6),
        "ribs": (slices > 300) & (around > 0.02) & (around < 0.4),
    }
    places = {}
    for kind, where in kinds.items():
        voxels = random.permutation(np.argwhere(where))[: 10 * _MARKS].astype(float)
        voxels[:, 0] = rows[voxels[:, 0].astype(int)]
        points = volume.to_patient(voxels)
        places[kind] = points[np.linalg.norm(points - nodule, axis=1) > _CLEAR_MM][:_MARKS]
    return places


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--ct", type=Path, help="a whole CT")
    parser.add_argument("--nodule", type=float, nargs=3, default=[1e9] * 3, help="the centre of its nodule")
    options, random = parser.parse_args(), np.random.default_rng(0)
    if options.ct:
        model = Model.load(Model.load(options.run).folds[0].bundle.root)
        for kind, points in other_places(options.ct, options.nodule, random).items():
            results = model.predict([Nodule(options.ct, centre=point) for point in points])
            print(f"Turned down, {kind}: {results[model.task.target.column('pred')].isna().sum()} of {len(points)}")
        print(model.explain(Nodule(options.ct, centre=options.nodule)))
    pairs = list(held_out(options))
    table = table_of([case for _, case in pairs], [clicked(fold, case, random) for fold, case in pairs])
    compare("MAE", table, mae, "click", "masks")
    compare("AUC", table[table["truth"] != 3].assign(finding=table["truth"] > 3), auc, "click", "masks")
    compare("3-D Dice, mean over the readers", table, mean, "model", "box", "readers")
    for name, own in (("all", table), *((name, table[table[name]]) for name in ("ground glass", "small"))):
        refused = own[["turned down", "marked and turned down"]].sum().tolist()
        print(f"Turned down, {name}: {refused[0]} of {len(own)} from a click, {refused[1]} with masks")
    print("Median error as a share of the readers' mean:", table.filter(like=", ").median().round(3), sep="\n")


if __name__ == "__main__":
    main()
