"""A model to hand on: what predicting and explaining need, and nothing that says whose images it learned from.

Every file is written anew from a list of what may go, so that what a later run folder adds stays behind.
"""

import re
from collections import defaultdict
from pathlib import Path, PureWindowsPath
from typing import Any

import safetensors.torch
import torch

import dcmm_monai
from dcmm_monai.cohorts.registers import PUBLIC_SETS
from dcmm_monai.engines.predictor import Predictor
from dcmm_monai.errors import UserError
from dcmm_monai.files import new_folder, read_json, write_json, write_text
from dcmm_monai.model import Model
from dcmm_monai.networks import AdditiveHierViT, HierViT
from dcmm_monai.reports.hub_card import hub_card
from dcmm_monai.runs.bundle import Bundle
from dcmm_monai.runs.configs import copy_belongings, portable_config
from dcmm_monai.runs.folder import FORMAT_VERSION, SHAREABLE_MODEL, check_place, save_calibrations, sha256
from dcmm_monai.runs.hub import foreign_code, texts_of
from dcmm_monai.runs.lineage import LINEAGE, TRAINED_ON, Lineage
from dcmm_monai.runs.shipped import SHIPPED
from dcmm_monai.tables import read_written_table

_METRICS = {"demo", "scored", "inference", "counts", "threshold", "thresholds", "referrals", "per_case", "per_slice"}
_METRICS |= {"explanations", "shortcuts", "validation", "prototype_inference", "overlap_checked"}
_OWN_WEIGHTS = "your-pretrained-weights.safetensors"


def export_hub(run: Path, output_dir: Path, keep_pictures: bool = False) -> Path:
    """Write a run or a cross-validation for the Hugging Face hub. `keep_pictures` keeps those of the similar cases."""
    check_place(output_dir)
    model = Model.load(run, "cpu")
    lineage = sum((Lineage.load(fold.bundle.root / LINEAGE) for fold in model.folds), Lineage())
    generated = model.demo and lineage.complete and len(lineage.sources) == len(model.folds)
    patients = {} if generated else _patients(lineage)
    _check_pictures(run, model.folds[0], keep_pictures, patients)
    with new_folder(output_dir) as draft:
        listed: dict[str, set[str]] = defaultdict(set)
        for fold in model.folds:
            own = draft / fold.bundle.root.relative_to(model.bundle.root)
            (own / SHAREABLE_MODEL).parent.mkdir(parents=True)
            (own / SHAREABLE_MODEL).write_bytes(safetensors.torch.save(_anonymous_weights(fold, keep_pictures)))
            save_calibrations(own, fold.calibrations)
            pictures = keep_pictures or not isinstance(fold.network, AdditiveHierViT)
            _write_bundle(own, fold.bundle.root, pictures, {"model_sha256": sha256(own / SHAREABLE_MODEL)})
            if public := {} if generated else _public_identifiers(fold.bundle.root):
                write_json(own / TRAINED_ON, public)
            for register, names in public.items():
                listed[register] |= {*names}
        everyone = {register: sorted(names) for register, names in listed.items()}
        if model.bundle.metadata.get("members"):
            _write_bundle(draft, model.bundle.root, pictures, {})
            if everyone:
                write_json(draft / TRAINED_ON, everyone)
        card = hub_card(
            Bundle.open(draft, "inference"),
            model.folds,
            patients=patients,
            listed=everyone,
            pictures=keep_pictures,
            own_code=bool(foreign_code(draft).messages),
            apache=sha256(draft / "LICENSE") == sha256(SHIPPED / "lidc_hiervit" / "LICENSE"),
        )
        write_text(draft / "README.md", card)
        write_text(draft / "docs" / "README.md", card.partition("\n---\n\n")[2])  # where the zoo looks
    return output_dir


def _patients(lineage: Lineage) -> dict[str, int]:
    """How many of each register. Data of which there is no record counts as private."""
    hashes: dict[str, set[str]] = {} if lineage.complete else {"": set()}
    for source in lineage.sources:
        hashes.setdefault(source.register, set()).update(source.patients)
    return {register: len(own) for register, own in hashes.items()}


def _check_pictures(run: Path, fold: Predictor, keep_pictures: bool, patients: dict[str, int]) -> None:
    if keep_pictures and not fold.network.has_prototypes:
        raise UserError(f"{run}: this model shows no similar cases, so it has no pictures to keep")
    closed = [own or "private data" for own in patients if not (own in PUBLIC_SETS and PUBLIC_SETS[own].licence)]
    cause = f"it learned from {' and '.join(closed)}, whose pictures are not known to be free to pass on"
    if closed and keep_pictures:
        raise UserError(f"{run}: {cause}. Leave out --keep-pictures.")
    if closed and isinstance(fold.network, HierViT) and fold.network.has_prototypes:
        raise UserError(
            f"{run}: {cause}. The paper's HierViT keeps training pictures patch by patch as its prototypes, and "
            "cannot work without them. Train the bundle's default network to share a model of this data."
        )


def _anonymous_weights(fold: Predictor, keep_pictures: bool) -> dict[str, torch.Tensor]:
    """Remembered cases lose their rows in `splits.csv`. All that stays of those is which are of one patient."""
    weights = {name: value.contiguous().clone() for name, value in fold.network.state_dict().items()}
    for name, value in weights.items():
        if name == "case_rows":
            value[:, 0], value[:, 1] = -1, value[:, 1].unique(return_inverse=True)[1]
        elif re.fullmatch(r"prototypes\.\d+\.source", name):
            weights[name] = value.unique(return_inverse=True)[1]
        elif name == "case_crops" and not keep_pictures:
            weights[name] = value.new_zeros(*value.shape[:2], 0, 0)
        elif re.fullmatch(r"prototypes\.\d+\.crops", name) and not keep_pictures:
            value.zero_()
    return weights


def _public_identifiers(run: Path) -> dict[str, list[str]]:
    """A data set's are given whole or not at all: a private identifier may happen to equal one of a parent run's."""
    split = read_written_table(path)["patient_id"].tolist() if (path := run / "splits.csv").is_file() else []
    found: dict[str, set[str]] = defaultdict(set)
    for source in Lineage.load(run / LINEAGE).sources:
        if (public := PUBLIC_SETS.get(source.register)) and public.patients:
            names = source.named([name for name in public.everyone or split if re.fullmatch(public.patients, name)])
            found[source.register] |= names
    return {register: sorted(names) for register, names in found.items() if names}


def _write_bundle(folder: Path, run: Path, room_for_pictures: bool, about: dict[str, str]) -> None:
    """All of a model's folder but its weights and calibration."""
    for which in ("train", "evaluate", "inference"):
        bundle = Bundle.open(run, which)
        config = _without_places(bundle if room_for_pictures else bundle.changed({"network_def#crop_size": 0}))
        for key, text in texts_of(config):
            if text.startswith(("/", "~", "./", "../")) or PureWindowsPath(text).is_absolute():
                raise UserError(f"{run / 'configs' / which}.json: {key} holds the path {text}. Take it out first.")
        write_json(folder / "configs" / f"{which}.json", config)
    bundle.task.save(folder / "configs" / "task.json")
    metadata = {key: value for key, value in bundle.metadata.items() if key != "setup"}
    metadata |= {"format_version": FORMAT_VERSION, "shareable": True}
    metadata["required_packages_version"] = {"dcmm-monai": dcmm_monai.__version__}
    write_json(folder / "configs" / "metadata.json", metadata | about)
    copy_belongings(bundle, folder)
    write_json(folder / "metrics.json", {key: value for key, value in bundle.metrics.items() if key in _METRICS})
    if (run / "baselines.json").is_file():
        baselines = read_json(run / "baselines.json")
        baselines.get("linear", {}).pop("site", None)  # it names the hospitals
        write_json(folder / "baselines.json", baselines)


def _without_places(bundle: Bundle) -> dict[str, Any]:
    """Handlers only watch a training, and name the folders and servers that they write to."""
    config = {key: value for key, value in portable_config(bundle).items() if key in bundle.config}
    config |= {"parent": None, "handlers": []} if "train" in config else {}
    config |= {key: config[key] | {"handlers": []} for key in ("train", "validate") if key in config}
    if not re.fullmatch(r"random|timm/[\w.]+", config.get("pretrained", "random")):
        config["pretrained"] = _OWN_WEIGHTS
    return config
