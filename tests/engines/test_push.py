import numpy as np
import pandas as pd
import pytest
import torch

from dcmm_monai.engines import Predictor


@pytest.mark.parametrize("name", ["lidc_hiervit", "derm7pt_hiervit"])
def test_every_prototype_is_a_training_sample_of_its_value_under_the_saved_weights(tiny_run, demo_data, name):
    run = tiny_run(name, paper=True)
    predictor, splits = Predictor.load(run), pd.read_csv(run / "splits.csv", dtype=str)
    network, training = predictor.network, splits.loc[splits["split"] == "train", "case_id"]
    by_id = {
        case.case_id: case for case in predictor.bundle.build("cohort").read(demo_data(name), predictor.task).cases
    }
    cases = {row: by_id[case_id] for row, case_id in training.items()}
    images = {row: predictor.prepare(case).images for row, case in cases.items()}
    tokens = {row: predictor.analyse(own).attribute_features for row, own in images.items()}

    counts = []
    for index, (label, bank) in enumerate(zip(predictor.task.attributes, network.banks, strict=True)):
        for value, valid in enumerate(bank.valid):
            own = {
                r
                for r, case in cases.items()
                if case.votes.get(label.name) and label.index(case.consensus(label)) == value
            }
            rows = bank.source[value, valid].tolist()
            assert set(rows) <= own
            assert bool(rows) == bool(own)
            assert not bank.crops[value, ~valid].any()
            counts.append(len(rows))
            for row, slot in zip(rows, valid.nonzero()[:, 0], strict=True):
                gaps = (tokens[row][:, index, :-1].flatten(1) - bank.vectors[value, slot]).abs().amax(1)
                assert gaps.min() < 1e-4
                crop, score = bank.crops[value, slot], bank.scores[value, slot]
                pixels = network.pixels(torch.from_numpy(images[row]).float())[gaps.argmin()]
                assert (crop - 255 * pixels[: len(crop)]).abs().max() <= 0.501
                shown = np.interp(score.item(), (0, 1), label.scale) if label.ordinal else score.argmax().item()
                assert shown == pytest.approx(cases[row].consensus(label), abs=1e-5)
    assert name != "lidc_hiervit" or 0 in counts  # no generated nodule has popcorn calcification
