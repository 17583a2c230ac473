"""The HierViT paper's tables from your data, as Markdown. Run it again to go on after an interruption.

python scripts/hiervit_tables.py --dataset-dir DATA --output-dir OUT [--attribute-shares 0.1 0.5]
"""

import argparse
import statistics
from pathlib import Path
from typing import Any

from dcmm_monai.cli.options import open_recipe, study_parser
from dcmm_monai.cohorts import Thinning
from dcmm_monai.errors import UserError, reported
from dcmm_monai.files import read_json, write_text
from dcmm_monai.metrics import summarise
from dcmm_monai.metrics.markdown import markdown_table, paired_rows
from dcmm_monai.metrics.text import format_value, metric_name
from dcmm_monai.task import Task
from dcmm_monai.workflows.compare import task_of
from dcmm_monai.workflows.cross_validate import cross_validate
from dcmm_monai.workflows.pooling import baselines_of
from dcmm_monai.workflows.results import PROTOTYPE_INFERENCE, read_predictions
from dcmm_monai.workflows.train import train_bundle

DERM7PT = "derm7pt_hiervit"  # the paper scores its published test split, and cross-validates on LIDC-IDRI
# The target, then the attributes in the order of task.json, then Dice.
PAPER: dict[str, dict[str, tuple[float, ...]]] = {
    "lidc_hiervit": {
        "Paper": (94.8, 96.3, 99.8, 95.5, 97.4, 92.7, 94.3, 90.8, 93.3, 68.2),
        "Paper, prototype inference": (94.4, 93.7, 99.8, 95.1, 92.2, 87.9, 88.7, 86.0, 93.0),
    },
    DERM7PT: {"Paper": (76.5, 65.3, 87.6, 80.3, 67.3, 74.4, 59.2, 79.8)},
}


def main() -> None:
    parser = study_parser(__doc__, "lidc_hiervit")
    shares = "also train with the attribute ratings of only these shares of the patients"
    parser.add_argument("--attribute-shares", type=float, nargs="+", default=[], metavar="SHARE", help=shares)
    args = parser.parse_args()
    with reported():
        text = tables(args)
        write_text(args.output_dir / "tables.md", text)
    print(f"\n{text}")


def tables(args: argparse.Namespace) -> str:
    bundle = open_recipe(args.bundle, args, dataset_dir=args.dataset_dir).changed({"resume": True})
    if not bundle.task.attributes or bundle.config.get("prototype_inference") is not False:
        raise UserError(f"{args.bundle}: must be a HierViT bundle with attributes, and without prototype_inference")
    runs: dict[str, Path] = {}
    for share in sorted({1.0, *(Thinning(attributes=share).attributes for share in args.attribute_shares)})[::-1]:
        thinning = {"_target_": "dcmm_monai.cohorts.Thinning", "attributes": share, "seed": "@seed"}
        own = bundle.changed({"output_dir": str(args.output_dir.absolute() / f"attributes-{100 * share:g}")})
        own = own.changed({"thinning": thinning}) if share < 1 else own
        folder = train_bundle(own) if bundle.metadata["name"] == DERM7PT else cross_validate(own, args.jobs)
        name = "HierViT" if share == 1 else f"HierViT, {100 * share:g}% of attribute labels"
        runs |= {name: folder, f"{name}, prototype inference": folder / PROTOTYPE_INFERENCE}

    first = runs["HierViT"]
    task, metrics = task_of(first), read_json(first / "metrics.json")
    paper = PAPER.get(bundle.metadata["name"], {}) if len(task.labels) == len(bundle.task.labels) else {}
    counts = metrics["counts"]
    about = f"{counts['cases']} {metrics['scored']} cases of {counts['patients']} patients"
    return f"{papers_table(task, runs, paper)}\n\nPer case, on all {about}:\n\n{paired_table(task, runs)}\n"


def papers_table(task: Task, runs: dict[str, Path], paper: dict[str, tuple[float, ...]]) -> str:
    """By the paper's rule: per slice where there are slices, and without the cases whose mean rating is the cutoff."""
    rows: dict[str, dict[str, str]] = {}
    for name, folder in runs.items():
        run = folder.parent if folder.name == PROTOTYPE_INFERENCE else folder
        scored, folds = read_predictions(folder, task), read_json(run / "configs" / "metadata.json").get("members")
        decided = scored.cases[scored.cases[task.target.column("true")] != task.target.cutoff]
        baselines = baselines_of([run / fold for fold in folds]) if folds else baselines_of([run])[0]
        summary = summarise(task, decided, scored.slices, baselines, 0.5, resamples=0)
        level = summary["per_slice"] or summary["per_case"]
        chosen = {label.name: "within_1" if "within_1" in level[label.name] else "accuracy" for label in task.labels}
        entries = {label: (metric, level[label][metric]) for label, metric in chosen.items()}
        entries |= {"Dice": ("dice", level["mask"]["dice"])} if "mask" in level else {}
        rows[name] = {column: _cell(metric, entry["value"]) for column, (metric, entry) in entries.items()}
    trivial = "Constant answer" + (" (Dice: a disc)" if "Dice" in entries else "")
    rows[trivial] = {column: _baseline(*both) for column, both in entries.items()}
    columns = [*(label.name for label in task.labels), "Dice"]
    rows |= {name: dict(zip(columns, map(str, values), strict=False)) for name, values in paper.items()}
    measures = " or ".join(dict.fromkeys(map(metric_name, chosen.values())))
    unit = f"slice of {len(decided)} cases" if summary["per_slice"] else "case"
    rule = "" if task.target.cutoff is None else f", without a mean {task.target.name} of {task.target.cutoff:g}"
    caveat = " The paper's figures are from its own cases and protocol." if paper else ""
    return f"{measures} in per cent, per {unit}{rule}.{caveat}\n\n{markdown_table(rows)}"


def paired_table(task: Task, runs: dict[str, Path]) -> str:
    measures = ["mae", "auc"] if task.target.ordinal else ["accuracy", "auc"]
    rows = paired_rows(task, {name: [read_predictions(folder, task).cases] for name, folder in runs.items()}, measures)
    scales = [label.name for label in task.attributes if label.ordinal]
    for name, folder in runs.items():
        by_prototypes = folder.name == PROTOTYPE_INFERENCE
        metrics = read_json((folder.parent if by_prototypes else folder) / "metrics.json")
        per_case = (metrics[PROTOTYPE_INFERENCE] if by_prototypes else metrics)["per_case"]
        errors = [entry for label in scales if (entry := per_case[label]["mae"])["value"] is not None]
        rows[name]["Mean MAE of the attributes' scales"] = _mean([entry["value"] for entry in errors])
        if name == "HierViT":
            constant = {
                metric_name(metric): _baseline(metric, per_case[task.target.name].get(metric, {}))
                for metric in measures
            }
            constant["Mean MAE of the attributes' scales"] = _mean([entry["baselines"]["constant"] for entry in errors])
    return markdown_table(rows | {"Constant answer": constant})


def _cell(metric: str, value: float | None) -> str:
    return "" if value is None else format_value(metric, value, unit=False)


def _baseline(metric: str, entry: dict[str, Any]) -> str:
    return _cell(metric, entry.get("baselines", {}).get("disc" if metric == "dice" else "constant"))


def _mean(errors: list[float]) -> str:
    return _cell("mae", statistics.fmean(errors)) if errors else ""


if __name__ == "__main__":
    main()
