"""The commands and their options."""

import argparse
import sys
from collections.abc import Callable, Sequence
from typing import Any

import dcmm_monai
from dcmm_monai.cli import commands
from dcmm_monai.cli.options import (
    BUNDLE,
    DATA,
    add_output_option,
    add_recipe_options,
    add_training_options,
    path,
    point,
)
from dcmm_monai.deploy import FORMATS
from dcmm_monai.errors import reported

_RUN = "the folder that training wrote"


def main(argv: Sequence[str] | None = None) -> None:
    args = _parser().parse_args(_with_centre_joined(sys.argv[1:] if argv is None else argv))
    with reported():
        args.work(args)


def _with_centre_joined(argv: Sequence[str]) -> list[str]:
    """argparse takes a value such as -12.5,30,-140 for an option, unless it follows an equals sign."""
    joined: list[str] = []
    for word in argv:
        if joined[-1:] == ["--centre"]:
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "dcmm-monai",
        description=dcmm_monai.__doc__,
        epilog="To train: python -m monai.bundle run --config_file BUNDLE/configs/train.json --dataset_dir DATA",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {dcmm_monai.__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(work: Callable[[argparse.Namespace], None], summary: str) -> argparse.ArgumentParser:
        name = work.__name__.replace("_", "-")
        own = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        own.set_defaults(work=work)
        return own

    _new(command(commands.new, "copy a bundle, or make one for your own data"))
    _check(command(commands.check, "show what is found, excluded and wrong in the data, before any training"))
    _cross_validate(command(commands.cross_validate, "train a model for each fold of the patients, and pool results"))
    _compare(command(commands.compare, "set runs side by side, with paired intervals"))
    _evaluate(command(commands.evaluate, "write the cohort report of a run on labelled cases"))
    _explain(command(commands.explain, "explain a run's answer for one case"))
    _export(command(commands.export, "write a run as TorchScript, ONNX, or a MONAI Label or Deploy app"))
    return parser


def _add_prediction_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--prototype-inference", action="store_true", help="HierViT: decide by the nearest prototypes")
    parser.add_argument("--device", default="auto", help="auto, cpu or cuda")


def _new(parser: argparse.ArgumentParser) -> None:
    name = "a shipped bundle or a bundle's folder to start from; with --data also a new name, to go by the data"
    parser.add_argument("name", metavar="NAME", help=name)
    parser.add_argument("folder", type=path, metavar="DIR", help="the new bundle's folder")
    parser.add_argument("--data", type=path, metavar="TABLE", help="a CSV, TSV or XLSX table, or a folder per class")
    parser.add_argument("--parent", type=path, metavar="RUN", help="with --data: fine-tune this run")
    group = parser.add_argument_group("what the data says")
    several = {"nargs": "+", "action": "extend", "default": []}
    options: dict[str, dict[str, Any]] = {
        "label": {"metavar": "COLUMN", "help": "what to predict; by default the column label"},
        "attributes": {"metavar": "COLUMN", "help": "ratings by which HierViT explains its answer", **several},
        "image-column": {"metavar": "COLUMN", "help": "the files; by default image, file or path"},
        "patient-column": {"metavar": "COLUMN", "help": "by default patient_id or subject, else the DICOM headers"},
        "one-image-per-patient": {"action": "store_true", "help": "state that no two images are of one patient"},
        "scale": {"metavar": "COLUMN[=LOW:HIGH]", "help": "numbers that are ordered ratings", **several},
        "classes": {"metavar": "COLUMN", "help": "numbers that are codes for classes", **several},
        "finding": {"metavar": "CLASS", "help": "the class that sensitivity refers to; for a scale, a name"},
        "cutoff": {"type": float, "metavar": "RATING", "help": "for a scale: ratings above this are the finding"},
        "reference-standard": {"metavar": "TEXT", "help": "where the labels come from, such as biopsy"},
        "reference-is-outcome": {"action": "store_true", "help": "they are no one's reading of the image"},
        "modality": {"metavar": "CODE", "help": "DICOM modalities to accept; by default the data's", **several},
    }
    for option, details in options.items():
        group.add_argument(f"--{option}", **details)


def _check(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundle", metavar="BUNDLE", help=BUNDLE)
    parser.add_argument("data", type=path, metavar="DATA", help=DATA)
    parser.add_argument("--output-dir", type=path, metavar="OUT", help="for the contact sheet; by default under runs/")
    add_recipe_options(parser)


def _cross_validate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundle", metavar="BUNDLE", help=BUNDLE)
    add_training_options(parser)
    parser.epilog = "Repeat the command to go on after an interruption. For ten folds: --set folds=10"


def _compare(parser: argparse.ArgumentParser) -> None:
    what = "runs, cross-validations or evaluations with the same test cases; differences are to the first"
    parser.add_argument("runs", type=path, nargs="+", metavar="RUN", help=what)


def _evaluate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=path, metavar="RUN", help=f"{_RUN}, or a cross-validation's as an ensemble")
    parser.add_argument("data", type=path, metavar="DATA", help=DATA)
    add_output_option(parser)
    _add_prediction_options(parser)
    other = parser.add_argument_group("against another reference standard, such as biopsy")
    other.add_argument("--reference", metavar="COLUMN", help="the table's column that holds it, as two classes")
    other.add_argument("--finding", metavar="CLASS", help="the class that the model's finding stands for")
    other.add_argument("--reference-is-outcome", action="store_true", help="it is no one's reading of the image")


def _explain(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=path, metavar="RUN", help=_RUN)
    parser.add_argument("image", type=path, metavar="IMAGE", help="a picture, a volume, or a folder of DICOM files")
    add_output_option(parser)
    _add_prediction_options(parser)
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--mask", type=path, metavar="M", help="a nodule's mask")
    where.add_argument("--centre", type=point, metavar="X,Y,Z", help="a nodule's centre, in DICOM patient mm (LPS)")
    parser.add_argument("--diameter", type=float, metavar="MM", help="the nodule's diameter, with --centre")
    parser.add_argument("--dicom", action="store_true", help="also write the result as DICOM objects")
    parser.add_argument("--compare-with", type=path, metavar="RUN", help="a --baseline vit run, whose map is shown too")


def _export(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=path, metavar="RUN", help=_RUN)
    parser.add_argument("--format", required=True, choices=FORMATS)
    add_output_option(parser)
