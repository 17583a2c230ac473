"""Time the product beside a fair baseline in the same run, as rows of a Markdown table. Use an idle machine.

    python scripts/benchmark.py ROW ... [--data FOLDER] [--previous PYTHON] [--cases N] [--precision float32]

The baseline is plain timm with the same encoder, precision, allocator and fused optimiser, or the previous release.
"""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from dcmm_monai.cli.options import count, path, setting, stated
from scripts.benchmarks.measure import Options, in_own_process, run_row

GENERATED = {
    "demo": "training.demo",
    "explanation": "scoring.explanation",
    "load": "scoring.load",
    "hiervit-step": "steps.hiervit_step",
    "dcmm-step": "steps.dcmm_step",
    "scale": "training.scale",
}
ON_PUBLIC_DATA = {
    "to-loss": "fine_tuning.to_loss",
    "fold": "training.fold",
    "nodules": "scoring.nodules",
    "radiographs": "scoring.radiographs",
    "archive": "inputs.archive",
    "grouping": "inputs.grouping",
    "crops": "inputs.crops",
    "copies": "copies.copies",
    "cohort-commands": "commands.cohorts",
    "case-commands": "commands.single_cases",
    "servers": "servers.servers",
}


def main() -> None:
    rows = GENERATED | ON_PUBLIC_DATA
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("rows", nargs="+", choices=rows, metavar="ROW", help=f"any of {', '.join(rows)}")
    add("--data", type=path, help="holds lidc-nodules, LIDC-IDRI, chest_xray and dicom-samples")
    add("--previous", type=path, metavar="PYTHON", help="the Python of an installation of the previous release")
    add("--cases", type=count, metavar="N", help="use at most so many cases, files or images a step")
    add("--epochs", type=count, metavar="N", help="of every training, in place of the recipe's")
    add("--precision", default="auto", choices=("auto", "float32", "bfloat16"), help="of training; scoring is float32")
    sets = "for to-loss, by default chestxray_dcmm; for explanation and load, the bundles, by default all"
    add("--bundles", nargs="+", type=_bundle, default=[], metavar="BUNDLE[=DATA]", help=sets)
    add("--runs", type=path, metavar="FOLDER", help="keeps the models that are scored; FOLDER/BUNDLE may be your run")
    add("--set", type=setting, action="append", default=[], metavar="KEY=VALUE", help="changes our recipes")
    add("--device", default="cpu")
    add("--compile", action="store_true", help="compile our training steps")
    args = parser.parse_args()
    if not args.data and (needy := ON_PUBLIC_DATA.keys() & args.rows):
        parser.error(f"{', '.join(sorted(needy))} needs --data")
    with tempfile.TemporaryDirectory() as scratch:
        options = Options(
            data=(args.data or Path()).resolve(),
            runs=(args.runs or Path(scratch, "runs")).resolve(),
            scratch=Path(scratch),
            previous=args.previous and args.previous.absolute(),  # resolved, it would leave its environment
            cases=args.cases,
            bundles=dict(args.bundles),
            training={"device": args.device, "precision": args.precision, "compile": args.compile}
            | ({"epochs": args.epochs} if args.epochs else {}),
            changes=dict(args.set),
        )
        print("| Benchmark | Ours | Baseline | Ours ÷ baseline, in time |\n|---|---|---|---|", flush=True)
        for name in args.rows:
            in_own_process(run_row, name, rows[name], options)


def _bundle(text: str) -> tuple[str, Path | None]:
    name, data = stated(text) if "=" in text else (text, "")
    return name, path(data).resolve() if data else None


if __name__ == "__main__":
    main()
