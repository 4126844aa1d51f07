import dataclasses
import json
import typing
import zipfile

import pytest
import torch
from support.checkpoints import pickled, random_model, same_tensors, training_checkpoint

from depthcontrast_hub import cli, hub
from depthcontrast_hub.cli.export import Command
from depthcontrast_hub.config import ARCHITECTURES
from depthcontrast_hub.errors import ExportError, ModelError
from depthcontrast_hub.export import TARGETS, export_weights
from depthcontrast_hub.hub.legacy_checkpoint import load_legacy_checkpoint
from depthcontrast_hub.hub.original_layout import from_original

INDOOR_POINTS = {f"pointnet2_{width}x" for width in (1, 2, 3, 4)}
FAITHFUL = {
    "original": INDOOR_POINTS | {"pointnet2_msg", "sparse_unet", "lidar_unet"},
    "votenet": INDOOR_POINTS,
    "mmdet3d": INDOOR_POINTS | {"pointnet2_msg"},
    "openpcdet": {"pointnet2_msg", "lidar_unet"},
    "minkowski": {"sparse_unet", "sparse_unet_small"},
    "torchsparse": {"sparse_unet", "sparse_unet_small"},
}


@pytest.fixture
def export(tmp_path):
    def export(model, to):
        instructions = export_weights(*model, to, tmp_path / "out.pth")
        return torch.load(tmp_path / "out.pth"), instructions

    return export


@pytest.mark.parametrize("to", TARGETS)
def test_an_unfaithful_export_is_refused_with_the_reason_and_the_alternatives(tmp_path, to):
    assert set(TARGETS[to].architectures) == FAITHFUL[to]
    for architecture in ARCHITECTURES.keys() - FAITHFUL[to]:
        others = ", ".join(name for name in FAITHFUL if architecture in FAITHFUL[name])
        with pytest.raises(ExportError, match=f"faithfully to {to}: .+ It exports to {others}$"):
            export_weights(ARCHITECTURES[architecture], {}, to, tmp_path / "out.pth")
    assert not list(tmp_path.iterdir())


def test_incomplete_weights_are_not_exported(tmp_path):
    config, state = random_model()
    state.popitem()
    with pytest.raises(ModelError, match="missing"):
        export_weights(config, state, "votenet", tmp_path / "out.pth")


@pytest.mark.parametrize("architecture", ["pointnet2_1x", "pointnet2_msg", "lidar_unet"])
def test_an_original_export_loads_back_with_its_preprocessing_and_licence(export, tmp_path, architecture):
    config, state = random_model(architecture)
    config = dataclasses.replace(config, license="CC-BY-NC-4.0", provenance={"credit": "them"}, num_points=9)
    _, instructions = export((config, state), "original")
    loaded_config, loaded = hub.load_model(tmp_path / "out.pth")
    assert loaded_config == config and same_tensors(loaded, state)
    assert "CC BY-NC 4.0" in instructions


@pytest.mark.parametrize("to", TARGETS)
def test_both_formats_hold_the_same_export_and_replace_each_other(export, tmp_path, to):
    model, path = (
        random_model(min(FAITHFUL[to], key=lambda name: (name == "sparse_unet", name))),
        tmp_path / "out.pth",
    )
    expected, instructions = export(model, to)
    assert zipfile.is_zipfile(path) and "export with --legacy-format" in instructions
    export_weights(*model, to, path, legacy_format=True)
    assert not zipfile.is_zipfile(path)
    actual = load_legacy_checkpoint(path)
    assert actual.pop("depthcontrast-hub") == expected.pop("depthcontrast-hub")
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    export(model, to)
    assert zipfile.is_zipfile(path)


def test_an_export_that_the_user_saved_again_is_not_replaced(export, tmp_path):
    checkpoint, _ = export(random_model(), "votenet")
    torch.save(checkpoint, tmp_path / "out.pth")
    with pytest.raises(ExportError, match="not an earlier export"):
        export(random_model(), "votenet")


def test_a_legacy_original_export_loads_back(tmp_path):
    path = tmp_path / "out.pth"
    cli.main(["export", "pointnet2_1x_sim", "--to", "original", "--output", str(path), "--legacy-format"])
    (config, state), (expected_config, expected_state) = map(hub.load_model, (path, "pointnet2_1x_sim"))
    assert not zipfile.is_zipfile(path)
    assert config == expected_config and same_tensors(state, expected_state)


@pytest.mark.parametrize(
    "architecture", ["pointnet2_1x", "pointnet2_3x", "pointnet2_msg", "sparse_unet", "lidar_unet"]
)
def test_the_reference_weights_come_back_unchanged(export, seeded, architecture):
    trunk, config = seeded.state_dict(architecture), ARCHITECTURES[architecture]
    backbone = {key: value for key, value in trunk.items() if not key.startswith("head.")}
    model = config, from_original(config, trunk, "the reference")
    places = {"original": ("model", f"module.trunk.{2 if architecture == 'sparse_unet' else 0}.")}
    if architecture != "sparse_unet":
        places |= {
            "openpcdet": ("model_state", "backbone_3d."),
            "votenet": ("model_state_dict", "backbone_net."),
        }
    for to, (entry, prefix) in places.items():
        if architecture in FAITHFUL[to]:
            written = export(model, to)[0][entry]
            found = {
                key.removeprefix(prefix): value for key, value in written.items() if key.startswith(prefix)
            }
            assert same_tensors(found, backbone)


def test_votenet_is_told_the_widths_of_the_tensors(export):
    checkpoint, instructions = export(random_model("pointnet2_2x"), "votenet")
    state = checkpoint["model_state_dict"]
    for stage, block, layers in [(f"sa{n}", "mlp_module", 3) for n in (1, 2, 3, 4)] + [
        ("fp1", "mlp", 2),
        ("fp2", "mlp", 2),
    ]:
        shapes = [state[f"backbone_net.{stage}.{block}.layer{j}.conv.weight"].shape for j in range(layers)]
        # VoteNet adds the three coordinates to a set abstraction's first width itself.
        first = shapes[0][1] - 3 * (block == "mlp_module") or "input_feature_dim"
        assert f"{stage}: mlp=[{first}, {', '.join(str(shape[0]) for shape in shapes)}]" in instructions
    assert "--no_height" in instructions and "seed_feat_dim=512" in instructions


def test_mmdet3d_gets_zero_biases_a_neck_and_the_right_eps(export):
    model = random_model("pointnet2_msg")
    checkpoint, instructions = export(model, "mmdet3d")
    state = checkpoint["state_dict"]
    biases = [value for key, value in state.items() if key.endswith("conv.bias")]
    assert len(biases) == 24 and not torch.cat(biases).any() and len(state) == len(model[1]) + 24
    assert state["neck.FP_modules.0.mlps.layer0.conv.weight"].shape == (512, 1536, 1, 1)
    assert torch.equal(
        state["backbone.SA_modules.3.mlps.1.layer2.bn.bias"], model[1]["sa4.mlps.1.2.norm.bias"]
    )
    assert "eps=1e-5" in instructions


def test_minkowski_gets_the_original_keys_with_every_kernel_a_cube(export):
    config, weights = random_model("sparse_unet_small")
    checkpoint, instructions = export((config, weights), "minkowski")
    state = checkpoint["state_dict"]
    for name in ("conv0p1s1", "conv1p1s2", "block2.0.conv1", "convtr7p2s2"):
        assert torch.equal(state[f"{name}.kernel"], weights[f"{name}.weight"])
    assert state["block2.0.downsample.0.kernel"].shape == (32, 64)
    assert torch.equal(state["block2.0.downsample.1.bn.weight"], weights["block2.0.downsample.1.weight"])
    assert "PLANES = (32, 64, 96, 128, 96, 96, 64, 48)" in instructions
    assert "LAYERS = (1, 2, 2, 1, 1, 1, 1, 1)" in instructions


def test_torchsparse_gets_even_kernels_with_z_running_fastest(export):
    config, weights = random_model("sparse_unet_small")
    state = export((config, weights), "torchsparse")[0]["state_dict"]
    for name in ("conv1p1s2", "convtr4p16s2"):
        for slot, (x, y, z) in enumerate(torch.cartesian_prod(*[torch.arange(2)] * 3)):
            assert torch.equal(state[f"{name}.kernel"][slot], weights[f"{name}.weight"][x + 2 * y + 4 * z])
    assert torch.equal(state["block2.0.conv1.kernel"], weights["block2.0.conv1.weight"])
    assert state["block2.0.downsample.0.kernel"].shape == (32, 64)
    assert torch.equal(state["bn0.weight"], weights["bn0.weight"]) and len(state) == len(weights)


def test_the_command_prints_instructions_and_protects_other_files(tmp_path, capsys):
    assert typing.get_args(Command.__annotations__["to"]) == tuple(TARGETS)
    source, output = tmp_path / "source.pth.tar", tmp_path / "new" / "out.pth"
    source.write_bytes(pickled(training_checkpoint(random_model())))

    def run(output, *more):
        cli.main(["export", str(source), "--to", "original", "--output", str(output), *more])

    run(output)
    run(output)
    assert "--no_height --scale 1" in capsys.readouterr().out
    assert json.loads(torch.load(output)["depthcontrast-hub"])["format_version"] == 1
    with pytest.raises(SystemExit, match="is the source"):
        run(source, "--overwrite")
    with pytest.raises(SystemExit, match="is a folder"):
        run(tmp_path)
    output.write_bytes(source.read_bytes())
    with pytest.raises(SystemExit, match="not an earlier export"):
        run(output)
    assert output.read_bytes() == source.read_bytes()
    run(output, "--overwrite")
    assert output.read_bytes() != source.read_bytes()
