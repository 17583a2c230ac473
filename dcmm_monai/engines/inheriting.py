"""Starting a network from an earlier run, for another task."""

from pathlib import Path
from typing import cast

from dcmm_monai.cohorts.cohort import Cohort
from dcmm_monai.engines.predictor import Predictor
from dcmm_monai.errors import UserError
from dcmm_monai.networks import AdditiveHierViT, Network
from dcmm_monai.runs.bundle import Bundle
from dcmm_monai.runs.cache import recipe_of
from dcmm_monai.task import Label
from dcmm_monai.transforms.pipelines import Preprocessing

_ATTRIBUTE_PARTS = ("branches", "attribute_heads", "mix", "rating_mix", "prototypes", "rating_heads", "curves")
_TARGET_HEADS = ("target_head", "curves", "baseline", "other_head", "other_mean", "covariate_curves")
_ENCODER_OPTIONS = ("encoder", "patch_size", "depth", "dim", "num_heads")


def unrated_attributes(cohort: Cohort) -> list[Label]:
    training = cohort.part("train")
    return [label for label in cohort.task.attributes if not any(case.votes.get(label.name) for case in training)]


def same_outputs(these: tuple[Label, ...], those: tuple[Label, ...]) -> bool:
    return [(x.name, x.key, x.values) for x in these] == [(x.name, x.key, x.values) for x in those]


def with_encoder_of(parent: Bundle, bundle: Bundle) -> Bundle:
    """The encoder that is to be fine-tuned is the parent's, whichever the bundle would start from."""
    theirs, ours = parent.resolved("network_def"), bundle.config["network_def"]
    if "architecture" in theirs or "architecture" in ours:
        return bundle
    own = {key: value for key, value in ours.items() if key not in _ENCODER_OPTIONS}
    return bundle.changed({"network_def": own | {key: theirs[key] for key in _ENCODER_OPTIONS if key in theirs}})


def inherit(network: Network, cohort: Cohort, preprocessing: Preprocessing, folder: Path) -> str:
    """Copy the parent's weights wherever they mean the same, and say which were kept and replaced.

    Where an attribute has no ratings to hold it in place, all that the attributes rest on is frozen: training
    would otherwise move the ratings that explanations show, with nothing to check them against.
    """
    parent, task = Predictor.load(folder, device="cpu"), cohort.task
    weights, state = parent.network.state_dict(), network.state_dict()
    replaced = set() if same_outputs(task.attributes, parent.task.attributes) else set(_ATTRIBUTE_PARTS)
    if not same_outputs((*task.targets, *task.covariates), (*parent.task.targets, *parent.task.covariates)):
        replaced |= set(_TARGET_HEADS)
    if [label.order for label in task.attributes] != [label.order for label in parent.task.attributes]:
        replaced.add("curves")
    remembered = [name for name in state if name.startswith("case_")]
    parts = list(dict.fromkeys(_part(name) for name in state if name not in remembered))
    parts.remove("out_of_distribution")
    replaced |= {_part(name) for name in state if name not in weights or weights[name].shape != state[name].shape}
    learning = getattr(network, "target_parts", parts) if unrated_attributes(cohort) else parts
    frozen = [part for part in parts if part not in (*learning, "other_mean")]
    if misfit := replaced & {*frozen, "encoder"}:
        raise UserError(f"{folder}: its {', '.join(sorted(misfit))} does not fit this bundle's network_def")
    if frozen and (recipe_of(preprocessing.fixed), network.windows) != (
        recipe_of(parent.preprocessing.fixed),
        parent.network.windows,
    ):
        raise UserError(f"{folder}: its attributes can be kept only with its own preprocessing and network_def")
    network.load_state_dict({name: weights[name] for name in state if _part(name) in {*parts} - replaced}, strict=False)
    lines = [f"Kept from the parent run: {', '.join(part for part in parts if part not in replaced)}"]
    lines.append(f"Replaced: {', '.join(part for part in parts if part in replaced) or 'nothing'}")
    if frozen:
        for name, parameter in network.named_parameters():
            parameter.requires_grad &= _part(name) in learning
        if isinstance(network, AdditiveHierViT):
            network.keep_cases_of(cast(AdditiveHierViT, parent.network))
        lines.append("Not every attribute is rated here, so only the target branch learns. Ratings stay the parent's.")
    return "\n".join(lines)


def _part(name: str) -> str:
    return name.split(".")[0]
