"""The model card of a run: `docs/README.md`."""

import textwrap

from dcmm_monai.metrics.text import format_counts
from dcmm_monai.reports import weaknesses
from dcmm_monai.reports.cohort import CohortReport
from dcmm_monai.task import Label


def model_card(report: CohortReport, figures: str) -> str:
    """Users' text stands only in indented blocks, where Markdown leaves it as it is."""
    task = report.task
    about = {
        "Bundle": report.model_name,
        "Network": report.network,
        "Targets" if task.targets[1:] else "Target": "; ".join(map(_with_values, task.targets)),
        "Attributes": ", ".join(label.caption for label in task.attributes) or "none",
        **({"Clinical columns": ", ".join(label.caption for label in task.covariates)} if task.covariates else {}),
        "Reference standard": task.reference_standard,
        "Intended use": task.intended_use.summary or "not stated",
        **{
            f"Split '{name}'": format_counts(task, {"cases": cases, "patients": patients}, "case")
            for name, (cases, patients) in report.flow.splits.items()
        },
    }
    found = [("", weakness) for weakness in weaknesses.shortcut_weaknesses(report.shortcuts, report.learned_shortcuts)]
    found += [(f"{target.label.caption}: ", weakness) for target in report.targets for weakness in target.weaknesses]
    weak = "\n".join(f"{start}{weakness.headline}. {weakness.detail}" for start, weakness in found)
    demo = (
        "**DEMO: trained on generated images. Its figures say nothing about real patients.**\n\n" if report.demo else ""
    )
    return (
        f"# Model card\n\n{demo}For research use only. Not a medical device.\n\n"
        + _block("\n".join(f"{key}: {value}" for key, value in about.items()))
        + f"## Results on the {report.scored} cases\n\n"
        + _block(figures)
        + (f"Weaknesses:\n\n{_block(weak)}" if weak else "")
        + "`report.html` explains these figures.\n\n## Use\n\n"
        + _block("dcmm-monai evaluate RUN DATA --output-dir OUT\ndcmm-monai explain RUN IMAGE --output-dir OUT")
        + "This folder names the patients of its data set, and a HierViT model holds crops of training images. "
        "Share it as you would share that data.\n"
    )


def _with_values(label: Label) -> str:
    return f"{label.caption} ({label.error_unit or 'a number' if label.continuous else ', '.join(label.values)})"


def _block(text: str) -> str:
    return textwrap.indent(text, "    ") + "\n\n"
