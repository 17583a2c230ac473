"""The network that a training starts from: its definition, fitted to the weights and the data, and those weights."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from dcmm_monai.engines.calibrating import remembered_cases
from dcmm_monai.engines.hardware import Hardware
from dcmm_monai.engines.inheriting import inherit, unrated_attributes, with_encoder_of
from dcmm_monai.engines.scoring import covariates_of
from dcmm_monai.errors import UserError
from dcmm_monai.files import read_json
from dcmm_monai.networks import Network
from dcmm_monai.networks.additive import NEIGHBOURS
from dcmm_monai.networks.baselines import baseline_definition
from dcmm_monai.networks.encoders import EncoderOptions
from dcmm_monai.networks.pretrained import encoder_of
from dcmm_monai.runs.bundle import Bundle
from dcmm_monai.runs.folder import check_one_model
from dcmm_monai.runs.settings import path_setting
from dcmm_monai.task import Task
from dcmm_monai.workflows.data import TrainingData

_OF_THE_TASK = ("targets", "covariates", "gated")


def with_encoder(bundle: Bundle) -> Bundle:
    """`--baseline` replaces the network, and `--parent` or `--pretrained` say which encoder it has."""
    config, network = bundle.config, bundle.config["network_def"]
    if (name := config.get("baseline")) is not None:
        network = baseline_definition(name, network)
        recipes = (file for own in ("train", "paper") if (file := bundle.root / "configs" / f"{own}.json").is_file())
        usual = config["pretrained"] in {read_json(file).get("pretrained") for file in recipes} - {"random"}
        weights = f"timm/{network['architecture']}" if usual and "architecture" in network else config["pretrained"]
        bundle = bundle.changed({"baseline": None, "network_def": network, "pretrained": weights})
    if parent := path_setting(config, "parent"):
        check_one_model(parent)
        return with_encoder_of(Bundle.open(parent), bundle)
    if config["pretrained"] == "random":  # what the recipe freezes for its weights' sake must then learn
        recipe = read_json(bundle.root / "configs" / "train.json")
        thawed = recipe["pretrained"] != "random" and network.get("frozen", 0) == recipe["network_def"].get("frozen")
        return bundle.changed({"network_def#frozen": 0}) if thawed and "frozen" in network else bundle
    if "architecture" in network or not (encoder := encoder_of(config["pretrained"])):
        return bundle
    return bundle.changed({"network_def#encoder": encoder})


def with_outputs(bundle: Bundle, task: Task) -> Bundle:
    """The network gets the task's outputs."""
    own = {key: value for key, value in bundle.config["network_def"].items() if key not in _OF_THE_TASK} | task.heads
    if "orders" in own:
        own |= {"orders": [label.ranking for label in task.attributes], "direction": task.target.direction}
    return bundle.changed({"network_def": own})


def shaped_by_data(bundle: Bundle, data: TrainingData, hardware: Hardware) -> Bundle:
    """It gets the samples' size too, room for the training cases, and no decoder that nothing would hold to masks."""
    (channels, height, width), training = data.shape, data.cohort.part("train")
    network, changes = bundle.config["network_def"], dict[str, Any](in_channels=channels)
    changes["img_size"] = height if height == width else [height, width]
    frozen = data.parent and unrated_attributes(data.cohort)
    if "cases" in network:
        changes["cases"] = max(NEIGHBOURS, len(remembered_cases(len(training))))
        if data.parent and frozen:
            changes["cases"] = Bundle.open(data.parent).resolved("network_def").get("cases", changes["cases"])
    outlined = any(data.cache.infos[case.case_id].outlined.any() for case in training)
    if network.get("decoder_depth") is not None and not outlined and not frozen:
        hardware.say("No training case has a mask, so the model will draw no outlines.")
        changes |= {"decoder_depth": None} | ({"presence_weight": 0.0} if "presence_weight" in network else {})
    return with_outputs(bundle, data.cohort.task).changed(
        {f"network_def#{key}": value for key, value in changes.items()}
    )


def starting_network(network: Network, pretrained: str, data: TrainingData, hardware: Hardware) -> Network:
    """A config's `network`: its `network_def` with the weights of the parent run, or else the pretrained ones."""
    if not isinstance(network, Network):
        raise UserError("network_def must be a subclass of dcmm_monai.networks.Network")
    task, training = data.cohort.task, data.cohort.part("train")
    if network.num_values != task.heads["num_values"] or list(network.input_shape) != data.shape:
        raise UserError(f"network_def does not fit the data, which needs {task.heads} and inputs of {data.shape}")
    if network.covariate_curves is not None:
        network.covariate_curves.centre(torch.from_numpy(covariates_of(training, task)))
    if data.parent:
        hardware.say(inherit(network, data.cohort, data.cache.preprocessing, data.parent))
        return network.to(hardware.device)
    network.encoder.prepare(
        torch.from_numpy(data.cache[training[index]].images[0]).float() for index in remembered_cases(len(training))
    )
    votes = ([vote for case in training for vote in case.votes.get(label.name, ())] for label in task.labels)
    usual = [label.as_scores(own).clip(-6) for label, own in zip(task.labels, votes, strict=True)]
    network.start_at(torch.from_numpy(np.concatenate(usual)).float())
    if pretrained == "random":
        hardware.say("Starting from random weights, as asked.")
    else:
        if Path(pretrained).expanduser().is_file() and not encoder_of(pretrained):
            hardware.say(_taken_for(pretrained, network.options))
        network.encoder.load_pretrained(pretrained)
    return network.to(hardware.device)


def _taken_for(file: str, options: EncoderOptions) -> str:
    return (
        f"{file} has no config.json beside it, so its heads and normalisation are taken to be those of "
        f"{options.architecture}. If it is another model's, name that with --network_def#encoder."
    )
