"""The DCMM-Transformer paper's tables from your data, as Markdown. Run it again to go on, or to add groups or seeds.

python scripts/dcmm_tables.py --bundle chestxray_dcmm --dataset-dir DATA --output-dir OUT [--groups ablations]
"""

import argparse
import statistics
from pathlib import Path
from typing import Any

import timm

from dcmm_monai.cli.options import open_recipe, setting, study_parser
from dcmm_monai.errors import UserError, reported
from dcmm_monai.files import read_json, write_text
from dcmm_monai.metrics.markdown import markdown_table, paired_rows
from dcmm_monai.metrics.text import format_value, metric_name
from dcmm_monai.networks.baselines import TIMM_BASELINES
from dcmm_monai.networks.dcmm import FORMULATIONS
from dcmm_monai.networks.pretrained import pretrained_state
from dcmm_monai.runs.bundle import Bundle
from dcmm_monai.runs.folder import MODEL
from dcmm_monai.workflows.compare import read_scored, task_of
from dcmm_monai.workflows.jobs import train_all
from dcmm_monai.workflows.train import train_bundle

GROUPS = ("baselines", "ablations", "formulations", "blocks", "few", "communities")
PAPER_SETS = ("chestxray_dcmm", "siim_dcmm", "inbreast_dcmm", "adni_dcmm", "eyedisease_dcmm")
PAPER = {  # accuracy, from its tables 1 and 2
    "dcmm": (96.0, 88.2, 85.1, 74.1, 93.3),
    "vit": (92.3, 86.9, 79.7, 66.7, 92.5),
    "sbm": (95.8, 85.8, 78.4, 64.2, 91.3),
    "deit": (95.8, 86.8, 83.8, 65.4, 91.7),
    "convit": (93.6, 79.6, 81.1, 71.6, 92.4),
    "swin": (95.0, 87.6, 84.8, 65.4, 92.9),
    "maxvit": (94.5, 86.4, 83.3, 71.7, 93.2),
    "no-entropy": (95.2, 84.2, 83.8, 66.7, 92.3),
    "no-degree": (94.9, 86.9, 83.8, 66.7, 92.9),
    "no-mixed-membership": (95.6, 87.5, 81.8, 65.4, 93.0),
}
Rows = dict[str, dict[str, Any]]


def main() -> None:
    parser = study_parser(__doc__, "chestxray_dcmm")
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=GROUPS, help="the tables to make")
    parser.add_argument("--skip", nargs="+", default=[], metavar="ROW", help="rows to leave out, such as maxvit")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], metavar="SEED")
    few = "for the group few: shares of the training patients"
    parser.add_argument("--shares", type=float, nargs="+", default=[0.02, 0.1], metavar="SHARE", help=few)
    weights = f"a local file of pretrained weights for one of {', '.join(TIMM_BASELINES)}"
    parser.add_argument("--weights", type=setting, nargs="+", default=[], metavar="NAME=FILE", help=weights)
    args = parser.parse_args()
    with reported():
        text = tables(args)
        write_text(args.output_dir / "tables.md", text)
    print(f"\n{text}")


def plan(bundle: Bundle, args: argparse.Namespace) -> dict[str, Rows]:
    """Each table's rows as changes to the bundle. A row's name is its folder's, and the first is the reference."""
    network, weights = bundle.resolved("network_def"), dict(args.weights)
    if "formulation" not in network:
        raise UserError(f"{args.bundle}: its network is not a DCMMTransformer")
    if unknown := weights.keys() - TIMM_BASELINES.keys():
        raise UserError(f"--weights names {min(unknown)}, which is not one of {', '.join(TIMM_BASELINES)}")

    def varied(key: str, values: dict[str, Any]) -> Rows:
        return {name: {f"network_def#{key}": value} for name, value in values.items() if value != network.get(key)}

    baselines: Rows = {name: {"baseline": name} for name in ("vit", "sbm", *TIMM_BASELINES)}
    for name, model in TIMM_BASELINES.items():
        if bundle.config["pretrained"] != "random":  # then all rows start from random weights
            baselines[name]["pretrained"] = weights.get(name, f"timm/{model}")
    depth = network["depth"] or len([*timm.create_model(network["encoder"]).get_submodule("blocks").children()])
    groups = {
        "baselines": baselines,
        "ablations": varied("entropy_weight", {"no-entropy": 0})
        | varied("degree", {"no-degree": False})
        | varied("mixed_membership", {"no-mixed-membership": False}),
        "formulations": varied("formulation", {f"formulation-{name}": name for name in FORMULATIONS}),
        "blocks": varied("blocks", {f"last-{n}-blocks": list(range(-n, 0)) for n in (min(3, depth), depth)}),
        "communities": varied(
            "communities", {f"communities-{count}": count for count in (4, 8, 16, *range(80, 181, 20))}
        ),
    }
    own: Rows = {"dcmm": {}}
    planned = {group.capitalize(): own | groups[group] for group in args.groups if group != "few"}
    for share in args.shares if "few" in args.groups else ():
        few = {"thinning": {"_target_": "dcmm_monai.cohorts.Thinning", "patients": share, "seed": "@seed"}}
        title = f"{100 * share:g}% of the training patients, and all validation patients"
        planned[title] = {f"dcmm-{share:g}": few, f"vit-{share:g}": few | baselines["vit"]}
    if unknown := {*args.skip} - {name for rows in planned.values() for name in list(rows)[1:]}:
        raise UserError(f"--skip names {min(unknown)}, which is no row that these groups can do without")
    return {title: {k: v for k, v in rows.items() if k not in args.skip} for title, rows in planned.items()}


def tables(args: argparse.Namespace) -> str:
    bundle, out = open_recipe(args.bundle, args, dataset_dir=args.dataset_dir), args.output_dir.absolute()
    planned, seeds = plan(bundle, args), list(dict.fromkeys(args.seeds))
    rows = {name: changes for own in planned.values() for name, changes in own.items()}
    runs = {name: [out / name / f"seed{seed}" for seed in seeds] for name in rows}
    bundle.build("data", bundle.parser("data", hardware=None))  # fills the cache once, for all jobs
    for name, changes in rows.items():
        if "pretrained" in changes and not all((run / MODEL).exists() for run in runs[name]):
            try:
                pretrained_state(changes["pretrained"])
            except UserError as error:
                print(f"{name} is left out; --weights {name}=FILE would bring it back. {error.__cause__}")
                del runs[name]
    bundles = [
        bundle.changed(rows[name] | {"seed": seed, "output_dir": str(own[index]), "resume": True})
        for index, seed in enumerate(seeds)
        for name, own in runs.items()
    ]
    train_all(bundles, train_bundle, args.jobs)

    metrics, network = read_json(next(iter(runs.values()))[0] / "metrics.json"), bundle.resolved("network_def")
    spread = f"Mean ± SD over the seeds {', '.join(map(str, seeds))}; intervals resample patients and seeds."
    if len(seeds) == 1:
        spread = f"Seed {seeds[0]} alone: intervals resample patients, and leave out how much trainings vary."
    heading = (
        f"{metrics['counts']['cases']} {metrics['scored']} cases of {metrics['counts']['patients']} patients. "
        f"{spread} "
        f"dcmm is the {network['formulation']} formulation with {network['communities']} communities, "
        f"at {network['img_size']} px for {bundle.config['epochs']} epochs."
        + (" Every row starts from random weights." if bundle.config["pretrained"] == "random" else "")
    )
    return (
        "\n\n".join([heading, *(f"### {title}\n\n{table(bundle, own, runs)}" for title, own in planned.items())]) + "\n"
    )


def table(bundle: Bundle, names: Rows, runs: dict[str, list[Path]]) -> str:
    done = {name: runs[name] for name in names if name in runs}
    first = next(iter(done.values()))[0]
    task, metrics = task_of(first), read_json(first / "metrics.json")
    measures = ["mae", "auc"] if task.target.ordinal else ["accuracy", "auc"]
    scored = {name: [read_scored(run / "predictions.csv", task) for run in own] for name, own in done.items()}
    rows = paired_rows(task, scored, measures)
    for name, own in done.items():
        in_use = [read_json(run / "metrics.json").get("communities_in_use") for run in own]
        rows[name]["Communities in use"] = f"{statistics.fmean(in_use):.1f}" if all(in_use) else ""
    absent = {metric_name(measures[0]): "not run: its pretrained weights could not be loaded"}
    rows = {name: rows.get(name, dict(absent)) for name in names}
    if bundle.metadata["name"] in PAPER_SETS and metrics["scored"] == "test":
        for name in rows.keys() & PAPER.keys():
            rows[name]["Paper's accuracy, by its own protocol"] = str(
                PAPER[name][PAPER_SETS.index(bundle.metadata["name"])]
            )
    constant = {name: metrics["per_case"][task.target.name].get(name, {}).get("baselines", {}) for name in measures}
    rows["constant answer"] = {
        metric_name(k): format_value(k, v.get("constant"), unit=False) for k, v in constant.items()
    }
    return markdown_table(rows)


if __name__ == "__main__":
    main()
