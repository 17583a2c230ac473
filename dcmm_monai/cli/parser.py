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
    stated,
)
from dcmm_monai.deploy import FORMATS
from dcmm_monai.errors import reported

_RUN = "the folder that training or a cross-validation wrote"
_OTHER_NUMBERING = "state that these patients' identifiers are another hospital's than the training patients'"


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
    _calibrate(command(commands.calibrate, "make a run for another hospital: its calibration and thresholds"))
    _explain(command(commands.explain, "explain a run's answer for one case, or for many"))
    _export(command(commands.export, "write a run as TorchScript, ONNX, a MONAI Label or Deploy app, or for a hub"))
    series = command(commands.lidc_series, "list the series of LIDC-IDRI that training needs, for idc download")
    series.add_argument("manifest", type=path, metavar="FILE", help="the list to write, such as lidc.s5cmd")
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
        "label": {"metavar": "COLUMN", "help": "what to predict; by default the column label", **several},
        "number": {"metavar": "COLUMN[=UNIT]", "help": "a quantity to predict, or a covariate's unit", **several},
        "attributes": {"metavar": "COLUMN", "help": "ratings by which HierViT explains its answer", **several},
        "covariates": {"metavar": "COLUMN", "help": "clinical columns that the model gets too", **several},
        "image-column": {"metavar": "COLUMN", "help": "the files; several for one case's pictures in a row", **several},
        "case-column": {"metavar": "COLUMN", "help": "rows that share its value are the pictures of one case"},
        "mask-column": {"metavar": "COLUMN", "help": "the lesions' masks; by default mask"},
        "patient-column": {"metavar": "COLUMN", "help": "by default patient_id or subject, else the DICOM headers"},
        "one-image-per-patient": {"action": "store_true", "help": "state that no two cases are of one patient"},
        "scale": {"metavar": "COLUMN[=LOW:HIGH]", "help": "numbers that are ordered ratings", **several},
        "classes": {"metavar": "COLUMN", "help": "numbers that are codes for classes", **several},
        "order": {"metavar": "COLUMN=LOW,...,HIGH", "help": "an attribute's values, towards the finding", **several},
        "finding": {"metavar": "[COLUMN=]CLASS", "help": "what sensitivity refers to; for a scale, a name", **several},
        "cutoff": {"metavar": "[COLUMN=]RATING", "help": "for a scale: ratings above it are the finding", **several},
        "empty-cells": {"choices": ("unrated", "no-finding"), "help": "what an empty cell of a target means"},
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
    parser.add_argument("--site-column", metavar="COLUMN", help="hold out whole sites, as this column names them")
    parser.epilog = "Repeat the command to go on after an interruption. For ten folds: --set folds=10"


def _compare(parser: argparse.ArgumentParser) -> None:
    what = "runs, cross-validations or evaluations with the same test cases; differences are to the first"
    parser.add_argument("runs", type=path, nargs="+", metavar="RUN", help=what)
    where = "for the table as CSV, and overlaid ROC curves; by default under runs/"
    parser.add_argument("--output-dir", type=path, metavar="OUT", help=where)


def _evaluate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=path, metavar="RUN", help=_RUN)
    parser.add_argument("data", type=path, metavar="DATA", help=DATA)
    add_output_option(parser)
    _add_prediction_options(parser)
    parser.add_argument("--other-numbering", action="store_true", help=_OTHER_NUMBERING)
    other = parser.add_argument_group("against another reference standard, such as biopsy")
    other.add_argument("--reference", metavar="COLUMN", help="the table's column that holds it, as two classes")
    other.add_argument("--finding", metavar="CLASS", help="the class that the model's finding stands for")
    other.add_argument("--reference-is-outcome", action="store_true", help="it is no one's reading of the image")


def _calibrate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=path, metavar="RUN", help=_RUN)
    parser.add_argument("data", type=path, metavar="DATA", help="the other hospital's labelled cases")
    add_output_option(parser)
    one = parser.add_mutually_exclusive_group()
    for name in ("sensitivity", "specificity"):
        one.add_argument(f"--{name}", type=float, metavar="SHARE", help=f"set the threshold for this {name} at least")
    two = parser.add_argument_group("two thresholds, between which cases are referred to a person")
    two.add_argument("--max-missed", type=float, metavar="SHARE", help="of the findings, below the lower one")
    two.add_argument("--max-false-alarms", type=float, metavar="SHARE", help="of the others, above the upper one")
    parser.add_argument("--other-numbering", action="store_true", help=_OTHER_NUMBERING)
    parser.add_argument("--device", default="auto", help="auto, cpu or cuda")


def _explain(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=path, metavar="RUN", help=_RUN)
    what = "a picture (or a case's several), a CT volume or series, or a table or folder of many cases"
    parser.add_argument("image", type=path, nargs="+", metavar="IMAGE", help=what)
    add_output_option(parser)
    _add_prediction_options(parser)
    nodule = parser.add_argument_group("a nodule")
    where = nodule.add_mutually_exclusive_group()
    where.add_argument("--mask", type=path, metavar="M", help="its mask, DICOM SEG or RT Structure Set")
    where.add_argument("--centre", type=point, metavar="X,Y,Z", help="its centre, in DICOM patient mm (LPS)")
    where.add_argument("--pixel", type=point, metavar="SLICE,COLUMN,ROW", help="its centre, as a viewer numbers it")
    where.add_argument("--marks", type=path, metavar="FILE", help="3D Slicer's .mrk.json, or a DICOM SR")
    nodule.add_argument(
        "--diameter", type=float, metavar="MM", help="as measured; by default the model finds its extent"
    )
    nodule.add_argument("--segment", metavar="NAME", help="of a mask with several segments, or the number of one mark")
    parser.add_argument(
        "--covariates", type=stated, nargs="+", default=[], metavar="NAME=VALUE", help="clinical columns"
    )
    parser.add_argument("--target", metavar="NAME", help="of several targets, the one to explain first")
    parser.add_argument("--finding", metavar="CLASS", help="the class to explain, if not the task's finding")
    parser.add_argument("--insist", action="store_true", help="give a result also where the model turns the case down")
    parser.add_argument("--title", default="", metavar="TEXT", help="of the page")
    parser.add_argument("--no-other-patients", action="store_true", help="leave the similar cases' pictures out")
    parser.add_argument("--dicom", action="store_true", help="also write the result as DICOM objects")
    parser.add_argument("--compare-with", type=path, metavar="RUN", help="a --baseline vit run, whose map is shown too")


def _export(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=path, metavar="RUN", help=_RUN)
    parser.add_argument("--format", required=True, choices=FORMATS)
    pictures = "for a hub: keep the similar cases' pictures, if the data's licence allows it"
    parser.add_argument("--keep-pictures", action="store_true", help=pictures)
    add_output_option(parser)
