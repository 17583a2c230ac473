"""Models from the Hugging Face hub. A config is a program, so a stranger's may only name our own classes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dcmm_monai.errors import Problems, UserError, first_line
from dcmm_monai.files import read_json

HUB = "hf-hub:"
_FILES = ["configs/*.json", "models/calibration.json", "models/model.*", "metrics.json", "baselines.json", "scripts/*"]
_CLASSES = {
    "cohorts": "AdniReader ChestXrayReader Derm7ptReader EyeDiseaseReader InbreastReader LidcReader OwnDataReader "
    "SiimReader",
    "transforms": "CentreCropPictured CropFundusd CropNoduled FitPictured LoadConnectomed LoadNoduled LoadPictured "
    "NormalizeContrastd NormalizeMammogramd",
    "networks": "AdditiveHierViT DCMMTransformer HierViT SBMTransformer TimmClassifier ViT",
    "engines": "WeightedMean",
    "workflows": "run_evaluation run_inference",
}
ALLOWED = {f"dcmm_monai.{package}.{name}" for package, names in _CLASSES.items() for name in names.split()}
ALLOWED |= {"monai.inferers.SimpleInferer", "monai.transforms.Compose"}


def download(source: str, trust_remote_code: bool) -> Path:
    """The folder of "hf-hub:owner/name[@revision]" in the hub's own cache."""
    from huggingface_hub import snapshot_download

    name, _, revision = source.removeprefix(HUB).partition("@")
    patterns = [*_FILES, *(f"fold*/{pattern}" for pattern in _FILES)]
    try:
        folder = Path(snapshot_download(name, revision=revision or None, allow_patterns=patterns))
    except Exception as error:
        raise UserError(f"{source}: could not be downloaded ({first_line(error)})") from error
    if not trust_remote_code:
        check_harmless(folder, source)
    return folder


def check_harmless(folder: Path, source: str) -> None:
    if not all((folder / "configs" / name).is_file() for name in ("inference.json", "metadata.json")):
        raise UserError(f"{source}: is not a dcmm-monai model")
    if (problems := foreign_code(folder)).messages:
        raise UserError(f"{source}: would run code of its own ({problems}). Read it, then pass trust_remote_code=True.")


def foreign_code(folder: Path) -> Problems:
    """Only each `inference.json` is ever built from."""
    problems = Problems()
    if any(path.name.casefold() == "scripts" for path in folder.rglob("*")):
        problems.add("", "it has code in scripts/")
    for fold in read_json(folder / "configs" / "metadata.json").get("members") or ():
        if not (str(fold).startswith("fold") and str(fold)[4:].isdecimal()):
            problems.add("", f"it names {fold!r} as a fold")
    configs = [read_json(file) for file in folder.rglob("inference.json")]
    for key, text in dict.fromkeys(texts_of(configs)):
        if text.startswith(("$", "%")) or (key == "_target_" and text not in ALLOWED) or key == "_mode_":
            problems.add("", f"its config holds {key}: {text[:80]!r}")
    return problems


def texts_of(config: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Every text in a config, with the key that it stands under."""
    if key == "_target_" or isinstance(config, str):
        yield key, str(config)
    elif isinstance(config, dict | list):
        # MONAI reads "a#_target_" as the entry _target_ of a, and "+a" as an addition to a.
        for name, value in config.items() if isinstance(config, dict) else ((key, item) for item in config):
            yield from texts_of(value, name.replace("::", "#").rpartition("#")[2].lstrip("+"))
