"""The model card of a shared model: `README.md`, with the front matter that the Hugging Face hub reads."""

import textwrap
from collections.abc import Mapping, Sequence

import timm

from dcmm_monai.cohorts.registers import PUBLIC_SETS
from dcmm_monai.engines.predictor import Predictor
from dcmm_monai.metrics import format_summary
from dcmm_monai.reports.weaknesses import explanation_weaknesses, shortcut_weaknesses
from dcmm_monai.runs.bundle import Bundle
from dcmm_monai.runs.lineage import TRAINED_ON

_CASES = {
    "test": "On cases held out for testing.",
    "cross-validation": "Each case was scored by the one fold that had not seen it, and not by the folds together.",
    "validation": "No test case was scored. These cases also chose the model, which flatters it.",
    "calibration": "No test case was scored. These cases also set the threshold, which flatters it.",
}


def hub_card(
    bundle: Bundle,
    folds: Sequence[Predictor],
    *,
    patients: Mapping[str, int],
    listed: Mapping[str, Sequence[str]],
    pictures: bool,
    own_code: bool,
    apache: bool,
) -> str:
    """Users' text stands only in indented blocks, where Markdown leaves it as it is.

    Args:
        patients: how many the model learned from, by register; "" is private data.
        listed: the identifiers in `TRAINED_ON`.
    """
    task, network, metadata = bundle.task, folds[0].network, bundle.metadata
    about = {
        "Name": metadata["name"],
        "Network": type(network).__name__ + f", an ensemble of {len(folds)}" * (len(folds) > 1),
        "Predicts": "; ".join(label.caption for label in task.targets),
        "Explained by": ", ".join(label.caption for label in task.attributes) or "a map",
        "Also needs": ", ".join(label.caption for label in task.covariates),
        "Reference standard": task.reference_standard,
        "Intended use": task.intended_use.summary or "not stated",
    }
    case = 'Nodule("series/", centre=(x, y, z))' if folds[0].input.marked else '"FILE"'
    use = (
        f"from dcmm_monai import Model{', Nodule' * folds[0].input.marked}\n\n"
        f'model = Model.load("hf-hub:OWNER/NAME"{", trust_remote_code=True" * own_code})\n'
        f'model.explain({case}).save("OUT")'
    )
    data = [_data(register, count, len(listed.get(register, ()))) for register, count in patients.items()]
    held = "It holds no patient's pixels."
    if network.has_prototypes:
        held = "It holds the ratings and features of training cases, to name similar ones, " + (
            "and their pictures, cropped and reduced, under the data's licence." if pictures else "but no pictures."
        )
    parts = [
        f"---\nlicense: {'apache-2.0' if apache else 'other'}\nlibrary_name: monai\n"
        "pipeline_tag: image-classification\ntags: [medical, interpretability, dcmm-monai]\n---",
        "# Model card",
        "**DEMO: trained on generated images. Its figures say nothing about real patients.**" * folds[0].demo,
        "For research use only. Not a medical device.",
        _block({key: value for key, value in about.items() if value}),
        f"## Use\n\nWith dcmm-monai {metadata['required_packages_version']['dcmm-monai']} or later:",
        f"```python\n{use}\n```",
        "Its configs name code from outside dcmm-monai. Read them, and any `scripts/`, first." * own_code,
        "## Results",
        *_results(bundle),
        "## Training data",
        "\n".join(data) or "Generated images.",
        held,
        "## Credits and licence",
        _block({"Authors": metadata.get("authors", "not stated"), **_encoder(folds[0])}),
        *(_block({"Method": reference}) for reference in metadata.get("references", ())),
        f"`LICENSE`{' (Apache-2.0)' * apache} covers this folder, as far as the terms of the data and encoder allow.",
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _results(bundle: Bundle) -> list[str]:
    if "per_case" not in (metrics := bundle.metrics):
        return ["The run holds no figures."]
    found = [
        *shortcut_weaknesses(metrics.get("shortcuts", {}), {}),
        *explanation_weaknesses(bundle.task, metrics["per_case"], metrics.get("explanations", {}).get("evidence", {})),
    ]
    return [
        f"{_CASES[metrics['scored']]} The columns after `n` are baselines. `metrics.json` has the other figures.",
        textwrap.indent(format_summary(bundle.task, metrics), "    "),
        *(["Weaknesses:", _block({own.headline: own.detail for own in found})] if found else []),
    ]


def _data(register: str, patients: int, listed: int) -> str:
    if not (public := PUBLIC_SETS.get(register)):
        known = f"- Data that is not public, of {patients:,} patients. They are not named here."
        return known if patients else "- It may have learned from further data: a model came without its record."
    terms = public.licence or "Its publisher's terms may restrict this model too"
    named = f"`{TRAINED_ON}` lists {'them' if listed == patients else f'{listed:,} of them'}: test on others."
    return f"- {register}: {public.credit}. {terms}. {patients:,} patients. {named * bool(listed)}".rstrip()


def _encoder(fold: Predictor) -> dict[str, str]:
    name = fold.network.options.architecture
    if not timm.is_model(name) or Bundle.open(fold.bundle.root).config.get("pretrained") == "random":
        return {}
    licence = getattr(timm.get_pretrained_cfg(name), "license", None)
    return {"Encoder": f"timm's {name}" + f", whose published weights are under {licence}" * bool(licence)}


def _block(entries: Mapping[str, str]) -> str:
    return textwrap.indent("\n".join(f"{key}: {value}" for key, value in entries.items()), "    ")
