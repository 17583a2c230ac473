"""Our encoders against timm's own models."""

from pathlib import Path

import pytest
import timm
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import save_file

from dcmm_monai.errors import UserError
from dcmm_monai.files import write_json
from dcmm_monai.networks import ATTENTION, MASK, AdditiveHierViT, DCMMTransformer, HierViT, TimmClassifier, ViT
from dcmm_monai.networks.baselines import TIMM_BASELINES
from dcmm_monai.networks.pretrained import encoder_of

SIZES = {"encoder": "vit_tiny_patch16_224", "img_size": 8, "patch_size": 4, "dim": 8, "depth": 2, "num_heads": 2}
VITS = {
    "vit_tiny_patch16_224": 64,
    "deit_tiny_patch16_224": 64,
    "deit_tiny_distilled_patch16_224": 64,
    "vit_small_patch14_dinov2": 56,
    "vit_small_patch14_reg4_dinov2": 56,
}
MODELS = VITS | {"resnet18": 64}
MEAN, STD = (0.3, 0.5, 0.4), (0.2, 0.3, 0.25)  # those of no model of timm's


def timm_vit(**options):
    return timm.models.VisionTransformer(8, 4, **{"embed_dim": 8, "depth": 2, "num_heads": 2} | options)


def normalised(images, mean=MEAN, std=STD):
    return (images - torch.tensor(mean)[:, None, None]) / torch.tensor(std)[:, None, None]


@pytest.fixture
def published(shaken):
    """A function from a model's name to timm's model, its file as the hub has it, and our options for that file."""

    def publish(name):
        sizes = {"img_size": MODELS[name], "depth": 2} if name in VITS else {}
        theirs = shaken(timm.create_model(name, **sizes), 0.02).eval()
        save_file(theirs.state_dict(), file := "model.safetensors")
        write_json(Path("config.json"), {"architecture": name, "pretrained_cfg": {"mean": MEAN, "std": STD}})
        return theirs, file, sizes | {"encoder": encoder_of(file), "img_size": MODELS[name]}

    return publish


@pytest.mark.parametrize("channels", [3, 1])
@pytest.mark.parametrize("name", MODELS)
def test_our_tokens_are_timms_own(published, name, channels):
    theirs, file, options = published(name)
    encoder = ViT([2], [False], in_channels=channels, **options).eval().encoder
    encoder.load_pretrained(file)
    images = torch.rand(2, channels, MODELS[name], MODELS[name])
    wanted = theirs.forward_features(normalised(images))
    if name not in VITS:
        wanted = torch.cat([wanted.mean((2, 3))[:, None], wanted.flatten(2).mT], 1)
    torch.testing.assert_close(encoder(images), wanted, rtol=1e-3, atol=1e-4)


def test_a_hub_name_gives_timms_tokens_at_another_size():
    name, images = "vit_tiny_patch16_224.augreg_in21k_ft_in1k", torch.rand(1, 3, 96, 96)
    try:
        hf_hub_download(f"timm/{name}", "model.safetensors")
    except Exception as error:
        pytest.skip(f"{name} cannot be downloaded ({type(error).__name__})")
    encoder = ViT([2], [False], encoder=encoder_of(f"timm/{name}"), img_size=96).encoder
    encoder.load_pretrained(f"timm/{name}")
    theirs = timm.create_model(name, pretrained=True, img_size=96)
    wanted = theirs.forward_features(normalised(images, theirs.pretrained_cfg["mean"], theirs.pretrained_cfg["std"]))
    torch.testing.assert_close(encoder(images), wanted, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("kind", [AdditiveHierViT, HierViT, DCMMTransformer])
@pytest.mark.parametrize("name", MODELS)
def test_hiervit_takes_any_encoder_and_dcmm_any_vit(name, kind):
    side = MODELS[name]
    options = {"encoder": name, "img_size": side, "depth": 1 if name in VITS else None}
    if kind is DCMMTransformer and name not in VITS:
        with pytest.raises(UserError, match=f"{name} is no ViT"):
            kind([2], [False], **options)
        return
    network = kind([2, 3], [False, True], **options, **({} if kind is DCMMTransformer else {"decoder_depth": 0}))
    images = torch.rand(2, 3, side, side)
    output = network.analyse(images, [ATTENTION, MASK])
    assert output.attention.shape == (2, 1, *network.encoder.grid)
    assert kind is DCMMTransformer or output.mask.shape == (2, 1, side, side)
    network.analyse(images, keep=torch.tensor([[0, 3], [1, 2]])).scores.sum().backward()
    assert next(network.encoder.parameters()).grad.isfinite().all()


@pytest.mark.parametrize("name", ["vit_small_patch14_reg4_dinov2", "resnet18"])
def test_what_is_left_out_has_no_effect(name):
    side = MODELS[name]
    network = AdditiveHierViT([2, 3], [False, True], encoder=name, img_size=side, depth=1, frozen="all").eval()
    images, (rows, columns) = torch.rand(1, 3, side, side).repeat(2, 1, 1, 1), network.encoder.grid
    images[1, :, side // 2 :] = 0
    upper = torch.arange(rows * columns // 2).expand(2, -1)
    torch.testing.assert_close(*network.analyse(images, keep=upper).embedding)
    assert not torch.allclose(*network.analyse(images).embedding)


@pytest.mark.parametrize(("frozen", "learning"), [(0, [True] * 3), (1, [False, False, True]), ("all", [False] * 3)])
def test_frozen_blocks_do_not_learn_and_their_features_stand_in_for_them(frozen, learning):
    network, images = ViT([2], [False], **SIZES, frozen=frozen), torch.rand(2, 3, 8, 8)
    parts = (network.encoder.patch_embed, *network.encoder.blocks)
    assert [all(each.requires_grad for each in part.parameters()) for part in parts] == learning
    assert torch.equal(network.analyse(images, features=network.encoder.stem(images)).scores, network(images))


@pytest.mark.parametrize("name", ["swin", "maxvit", "convit"])
def test_the_other_baselines_load_a_file_made_for_another_image_size(tmp_path, name):
    state = timm.create_model(TIMM_BASELINES[name]).state_dict()
    save_file({key: value.contiguous() for key, value in state.items()}, tmp_path / "model.safetensors")
    network = TimmClassifier([2], [False], architecture=TIMM_BASELINES[name], img_size=64, in_channels=1)
    network.encoder.load_pretrained(str(tmp_path / "model.safetensors"))
    (tmp_path / "model.safetensors").unlink()
    matrices = {key: value for key, value in network.encoder.state_dict().items() if key.endswith("fc1.weight")}
    assert matrices
    assert all(torch.equal(value, state[key]) for key, value in matrices.items())
    assert network.eval()(torch.rand(1, 1, 64, 64)).isfinite().all()


def test_other_heads_than_those_of_the_weights_are_refused(published):
    _, file, options = published("vit_tiny_patch16_224")
    with pytest.raises(UserError, match="has 6 heads, and vit_tiny_patch16_224 has 3"):
        ViT([2], [False], **options, num_heads=6).encoder.load_pretrained(file)


def test_weights_that_cannot_be_had_or_do_not_fit_stop_with_advice(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    misfits = {"shallow.pt": {"depth": 1}, "wide.pt": {"embed_dim": 16}, "scaled.pt": {"init_values": 0.5}}
    for file, options in (misfits | {"registers.pt": {"reg_tokens": 2}}).items():
        torch.save(timm_vit(**options).state_dict(), file)
    torch.save({"weights": tmp_path}, "objects.pt")
    (tmp_path / "empty.pt").touch()
    causes = dict.fromkeys(["absent.pt", "empty.pt", "objects.pt", "timm/no_such_model"], "pass --pretrained FOLDER")
    for source, cause in (causes | dict.fromkeys([*misfits, "registers.pt"], "not those of vit_tiny")).items():
        with pytest.raises(UserError, match=f"{source}.*{cause}"):
            ViT([2], [False], **SIZES).encoder.load_pretrained(source)
    with pytest.raises(UserError, match="not those of deit"):
        TimmClassifier([2], [False], architecture=TIMM_BASELINES["deit"], img_size=32).encoder.load_pretrained(
            "wide.pt"
        )
