"""What the trainer, the predictor and the exports may ask of any network."""

import io
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dcmm_monai.migration import upgrade_weights
from dcmm_monai.networks.curves import Curves
from dcmm_monai.networks.encoders import EncoderOptions, make_encoder
from dcmm_monai.networks.layers import ALL_TOKENS, Trace, in_float32
from dcmm_monai.networks.out_of_distribution import OutOfDistribution

ATTENTION, PROTOTYPES, MASK = "attention", "prototypes", "mask"
_COVARIATE_KNOTS = 3


@dataclass
class Truth:
    """What is known of B cases.

    Attributes:
        scores: (B, sum of widths), each label's encoded votes.
        values: (B, labels): the index of the rounded rating or the consensus class; −1 where nobody rated.
        covariates: (B, sum of their widths), encoded likewise; NaN where not known.
    """

    scores: Tensor
    values: Tensor
    covariates: Tensor


@dataclass
class Output:
    """Everything that one pass gives. B samples, A attributes, a grid of h × w patches, L communities.

    Attributes:
        scores: (B, columns). For each label, targets first, a number scaled to 0–1 or logits; then the network's
            `extras`, which are pooled like them.
        embedding: (B, D), the encoder's mean patch token.
        prototype_scores: like `scores`, by prototype inference.
        mask: (B, 1, H, W) logits.
        attribute_features: (B, A, ...), by which samples are alike in each attribute.
        attention: (B, maps, h, w), where the network looks: one map for each attribute, otherwise one.
        memberships, degrees: (B, heads, h, w, L) and (B, heads, h, w), π and θ of the last block that has communities.
        other_targets: in training, the targets' scores by other routes, each of which gets the targets' loss too.
        penalties: weighted terms that the network adds to the loss, by name.
        statistics: scalars that every run logs, by name.
    """

    scores: Tensor
    embedding: Tensor
    prototype_scores: Tensor | None = None
    mask: Tensor | None = None
    attribute_features: Tensor | None = None
    attention: Tensor | None = None
    memberships: Tensor | None = None
    degrees: Tensor | None = None
    other_targets: dict[str, Tensor] = field(default_factory=dict)
    penalties: dict[str, Tensor] = field(default_factory=dict)
    statistics: dict[str, Tensor] = field(default_factory=dict)


class Network(nn.Module, ABC):
    """A classifier whose state dict holds all that it has learned. Constructors download nothing.

    A case's result comes in three steps: `analyse` each sample, pool their scores, and `conclude`.
    Training sets the arguments that follow from the task and the data.

    Args:
        num_values, ordinal: how many values each label has, targets first, and whether its head gives one number.
        in_channels: channels of the input, the size channel included.
        windows: HU ranges, each of which becomes one of the encoder's channels. Without, the input is in 0–1.
        size_channel: whether the input's last channel is constant, and holds the crop's side in mm.
        targets: how many of the labels are targets.
        covariates: the widths of the clinical columns, each of which adds a term to the targets.
        gated: whether a last score says how much each of a case's pictures counts.
        options: those of `EncoderOptions`.
    """

    prototype_inference = False
    has_prototypes = False
    make_encoder = staticmethod(make_encoder)

    def __init__(
        self,
        num_values: Sequence[int],
        ordinal: Sequence[bool],
        in_channels: int = 3,
        windows: Sequence[Sequence[float]] = (),
        size_channel: bool = False,
        targets: int = 1,
        covariates: Sequence[int] = (),
        gated: bool = False,
        **options: Any,
    ) -> None:
        super().__init__()
        self.options, self.windows = EncoderOptions(**options), list(windows)
        self.input_shape, self.channels = (in_channels, *self.options.size), len(windows) or in_channels - size_channel
        self.encoder = encoder = self.make_encoder(self.options, self.channels)
        self.size_embed = (
            nn.Sequential(nn.Linear(1, 64), nn.GELU(), nn.Linear(64, encoder.dim)) if size_channel else None
        )
        self.num_values, self.ordinal, self.targets = list(num_values), list(ordinal), targets
        self.widths = [1 if single else count for count, single in zip(num_values, ordinal, strict=True)]
        self.target_width, self.label_width = sum(self.widths[:targets]), sum(self.widths)
        self.extras: dict[str, int] = {}
        knots = [width if width > 1 else _COVARIATE_KNOTS for width in covariates]
        self.covariate_curves = Curves(knots, covariates, self.target_width) if covariates else None
        self.gate = nn.Linear(encoder.dim, 1) if gated else None
        self.out_of_distribution = OutOfDistribution(encoder.dim)
        self.register_load_state_dict_pre_hook(upgrade_weights)

    @abstractmethod
    def look(self, images: Tensor, wanted: Collection[str], keep: Tensor | None, features: Tensor | None) -> Output:
        """`analyse`, without the gate."""

    def analyse(
        self, images: Tensor, wanted: Collection[str] = (), keep: Tensor | None = None, features: Tensor | None = None
    ) -> Output:
        """Score `images` (B, C, H, W). For `keep` and `features`, see `Encoder`.

        `ATTENTION` (with communities), `PROTOTYPES` and `MASK` cost extra, and come only if they are `wanted`.
        """
        output = self.look(images, wanted, keep, features)
        if self.gate is not None:
            gate = in_float32(self.gate, F.layer_norm(output.embedding, (self.encoder.dim,)))
            output.scores = torch.cat([output.scores, gate], 1)
            if output.prototype_scores is not None:
                output.prototype_scores = torch.cat([output.prototype_scores, gate], 1)
        return output

    def conclude(self, pooled: Tensor, covariates: Tensor) -> Tensor:
        """The labels' scores (n, sum of widths) of n cases, from their samples' `pooled` scores."""
        targets = self.read_targets(pooled) + self.covariate_terms(covariates).sum(1)
        return torch.cat([targets, pooled[:, self.target_width : self.label_width]], 1)

    def read_targets(self, pooled: Tensor) -> Tensor:
        """(n, `target_width`), from the images alone."""
        return pooled[:, : self.target_width]

    def covariate_terms(self, covariates: Tensor) -> Tensor:
        """(n, covariates, `target_width`)."""
        if self.covariate_curves is None:
            return covariates.new_zeros(len(covariates), 0, self.target_width)
        return self.covariate_curves(covariates)

    def start_at(self, usual: Tensor) -> None:
        """Let a new network begin with the `usual` raw scores (sum of widths,), so that no steps go to finding them."""

    def learn(self, output: Output, pooled: Tensor, truth: Truth, present: Tensor) -> None:
        """In a training step, put the cases' scores into `output`, with all else that the loss is to get.

        `present` (B,) is 1 for a sample that shows a lesion, 0 for one that shows none, and otherwise −1.
        """
        output.scores = self.conclude(pooled, truth.covariates)

    def pixels(self, images: Tensor) -> Tensor:
        """The encoder's channels."""
        if self.windows:
            return torch.cat([((images[:, :1] - low) / (high - low)).clamp(0, 1) for low, high in self.windows], 1)
        return images if self.size_embed is None else images[:, :-1]

    def tokens(
        self, images: Tensor, keep: Tensor | None, features: Tensor | None, trace: Trace, rows: slice = ALL_TOKENS
    ) -> Tensor:
        shift = None if self.size_embed is None else in_float32(self.size_embed, 2 * (images[:, -1, :1, :1] / 20).log())
        return self.encoder(self.pixels(images), keep, features, trace, shift, rows)

    def extra(self, scores: Any, name: str) -> Any:
        """The columns of one of the `extras`."""
        start = self.label_width + sum(list(self.extras.values())[: list(self.extras).index(name)])
        return scores[..., start : start + self.extras[name]]

    @property
    def columns(self) -> int:
        return self.label_width + sum(self.extras.values()) + (self.gate is not None)

    def forward(self, images: Tensor) -> Tensor:
        """One tensor in and one out, as MONAI's verification and export commands need."""
        output = self.analyse(images, [PROTOTYPES] if self.prototype_inference else [])
        return output.scores if output.prototype_scores is None else output.prototype_scores

    def __prepare_scriptable__(self) -> nn.Module:
        """What `torch.jit.script`, and so MONAI's `ckpt_export`, compiles: a trace of `forward` with any batch size.

        Freezing drops all that the scores do not need, the training cases' crops among it.
        """
        images = torch.ones(2, *self.input_shape, device=self.out_of_distribution.centre.device)
        with torch.no_grad():
            frozen = torch.jit.freeze(torch.jit.trace(self.eval(), images, check_trace=False))
        # The compiler takes a frozen graph only as part of a plain module, and only once it has been read back.
        return _Frozen(torch.jit.load(io.BytesIO(frozen.save_to_buffer())))


class _Frozen(nn.Module):
    def __init__(self, graph: nn.Module) -> None:
        super().__init__()
        self.graph = graph

    def forward(self, images: Tensor) -> Tensor:
        return self.graph(images)
