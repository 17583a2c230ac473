"""Options that several commands and the table scripts share."""

import argparse
import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dcmm_monai.runs.bundle import Bundle

BUNDLE = "a bundle's folder, or a shipped bundle's name"
DATA = "the folder or table of the cases"


def path(text: str) -> Path:
    """An empty text, as an unset shell variable gives, would be the working directory."""
    if not text.strip():
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(text).expanduser()


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1")
    return int(text)


def point(text: str) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, text.split(",")))
    except ValueError:
        numbers = ()
    if len(numbers) != 3 or not all(map(math.isfinite, numbers)):
        raise argparse.ArgumentTypeError(f"{text!r} is not three numbers, such as -12.5,30,-140")
    return numbers


def stated(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE, such as epochs=5")
    return key, value


def setting(text: str) -> tuple[str, Any]:
    key, value = stated(text)
    try:
        return key, json.loads(value)
    except ValueError:
        return key, value


def add_recipe_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--overlay", action="append", default=[], help="a config to apply after train.json: paper, or a JSON file"
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        type=setting,
        metavar="KEY=VALUE",
        help="override an entry of the config, such as epochs=5 or 'network_def#depth=6'; may be repeated",
    )


def add_output_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output-dir", type=path, required=True, metavar="OUT", help="the folder to write")


def add_training_options(parser: argparse.ArgumentParser) -> None:
    """For a command that trains several models."""
    parser.add_argument("--dataset-dir", type=path, required=True, metavar="DATA", help=DATA)
    add_output_option(parser)
    add_recipe_options(parser)
    parser.add_argument("--jobs", type=count, default=1, metavar="N", help="trainings to run at once, as on a GPU")


def study_parser(description: str, bundle: str) -> argparse.ArgumentParser:
    """The options of a script that makes a paper's tables."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bundle", default=bundle, help=f"{BUNDLE}; by default {bundle}")
    add_training_options(parser)
    return parser


def open_recipe(name: str | Path, args: argparse.Namespace, **paths: Path) -> "Bundle":
    """The bundle `name` with the options of `add_recipe_options`, and with `paths` as entries of its config."""
    from dcmm_monai.runs.bundle import Bundle

    places = {key: str(place.absolute()) for key, place in paths.items()}
    return Bundle.open(name, overlays=args.overlay, overrides=dict(args.set) | places)
