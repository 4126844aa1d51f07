import dataclasses
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from support.checkpoints import pickled, random_model, same_tensors, training_checkpoint

from depthcontrast_hub import hub
from depthcontrast_hub.config import ARCHITECTURES
from depthcontrast_hub.errors import ModelError
from depthcontrast_hub.hub.original_layout import from_original, to_original

KEY = "module.trunk.0.sa1.mlp_module.layer0.conv.weight"
LIDAR = {"lidar_input": "xyzi", "point_range": (0, -40, -3, 70.4, 40, 1)}


@pytest.fixture
def load(tmp_path):
    def load(content, **options):
        path = tmp_path / "checkpoint.pth.tar"
        path.write_bytes(content if isinstance(content, bytes) else pickled(content))
        return hub.load_model(path, **options)

    return load


@pytest.mark.parametrize("prefix", ["module.", ""])
@pytest.mark.parametrize(
    "architecture", ["pointnet2_1x", "pointnet2_2x", "pointnet2_msg", "sparse_unet_small"]
)
def test_the_trained_trunk_loads_with_or_without_module(load, architecture, prefix):
    model = random_model(architecture)
    random_state = torch.get_rng_state()
    config, state = load(training_checkpoint(model, prefix=prefix))
    assert same_tensors(state, model[1])
    assert dataclasses.replace(config, provenance={}) == dataclasses.replace(model[0], missing_colour=0.5)
    assert config.provenance["source"] == "checkpoint.pth.tar"
    assert torch.equal(torch.get_rng_state(), random_state)


def test_a_joint_file_needs_a_branch(load):
    point, voxel = random_model(), random_model("sparse_unet_small")
    content = pickled(training_checkpoint(point, voxel))
    with pytest.raises(ModelError, match="branch="):
        load(content)
    assert same_tensors(load(content, branch="point")[1], point[1])
    assert same_tensors(load(content, branch="voxel")[1], voxel[1])


def rename(old, new):
    return lambda weights: weights.update({new: weights.pop(old)})


def drop_trunk_0(weights):
    for key in [key for key in weights if ".trunk.0." in key]:
        del weights[key]


VARIANCE = "module.trunk.0.fp1.mlp.layer0.bn.bn.running_var"
TWIN = KEY.replace("trunk.0", "trunk.1")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (rename(KEY, KEY.replace("weight", "wieght")), "missing: sa1.*weight; unexpected: sa1.*wieght"),
        (rename(KEY, KEY.replace("trunk", "trnuk")), "unexpected key .*trnuk"),
        (rename(TWIN, TWIN.replace("weight", "wieght")), "momentum copy differ"),
        (lambda weights: weights.pop(KEY), "missing: sa1.mlp_module.layer0.conv.weight"),
        (lambda weights: weights.update({"module.trunk.0.extra": torch.ones(1)}), "unexpected: extra"),
        (lambda weights: weights.update({KEY[7:]: weights[KEY]}), "twice"),
        (lambda weights: weights.update({KEY: torch.ones(128, 3, 1, 1)}), "wrong shape"),
        (lambda weights: weights.update({KEY: weights[KEY] / 0}), "non-finite"),
        (lambda weights: weights.update({KEY: weights[KEY].log()}), "non-finite"),
        (lambda weights: weights.update({VARIANCE: -weights[VARIANCE]}), "negative variances"),
        (lambda weights: weights.update({KEY: [1.0]}), "not a dense tensor"),
        (
            lambda weights: weights.update({KEY: torch.ones(1).half().expand(10**12)}),
            "claims 1,000,000,000,000",
        ),
        (drop_trunk_0, "no trained encoder"),
    ],
)
def test_any_difference_in_the_tensors_is_an_error(load, change, message):
    checkpoint = training_checkpoint(random_model())
    change(checkpoint["model"])
    with pytest.raises(ModelError, match=message):
        load(checkpoint)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "corrupt"),
        (b"\x80\x02garbage", "corrupt"),
        (b"\n<!DOCTYPE html><html>Sign in</html>", "HTML"),
        ([1, 2], "not a DepthContrast checkpoint"),
        ({"state_dict": {}}, "not a DepthContrast checkpoint"),
        ({"model": {"trunk.0.fc.weight": torch.ones(1)}}, "none of the known architectures"),
        ({"model": {"trunk.0.sa1.mlp_module.layer0.conv.weight": torch.ones(320, 3)}}, "width 5x"),
    ],
)
def test_other_files_are_refused(load, content, message):
    with pytest.raises(ModelError, match=message):
        load(content)


@pytest.mark.parametrize("zipped", [False, True])
def test_a_cut_file_is_refused(load, zipped):
    content = pickled(training_checkpoint(random_model()), zipped=zipped)
    for size in (10, 5000, len(content) // 2, len(content) - 30):
        with pytest.raises(ModelError, match="cut short"):
            load(content[:size])


def test_a_flipped_bit_is_caught_where_the_format_has_checksums(load):
    content = bytearray(pickled(training_checkpoint(random_model()), zipped=True))
    assert same_tensors(load(bytes(content))[1], random_model()[1])
    content[len(content) // 2] ^= 1
    with pytest.raises(ModelError, match="corrupt"):
        load(bytes(content))


@pytest.mark.parametrize("dump", [pickle.dumps, pickled, lambda value: pickled(value, zipped=True)])
def test_a_pickle_cannot_run_code(load, tmp_path, monkeypatch, dump):
    class TouchesAFile:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    with pytest.raises(ModelError, match="unsafe") as raised:
        load(dump({"model": TouchesAFile()}))
    assert not (tmp_path / "ran").exists()
    assert "weights_only" not in str(raised.value)


def test_numpy_numbers_beside_the_weights_are_harmless(load):
    checkpoint = training_checkpoint(random_model()) | {"optimizer": {"lr": np.float64(0.1)}}
    assert same_tensors(load(checkpoint)[1], random_model()[1])


@pytest.mark.parametrize("options", [{}, {"lidar_input": "xyz"}, {"point_range": LIDAR["point_range"]}])
def test_an_original_lidar_unet_must_be_told_how_it_was_fed(load, options):
    with pytest.raises(ModelError, match=r"lidar_input.*point_range"):
        load(training_checkpoint(random_model("lidar_unet")), **options)


def test_lidar_kernels_load_from_either_spconv_layout(load):
    model = random_model("lidar_unet")
    checkpoint = training_checkpoint(model)
    config, state = load(checkpoint, **LIDAR)
    assert config.point_range == LIDAR["point_range"] and same_tensors(state, model[1])
    newer = {k: v.permute(4, 0, 1, 2, 3) if v.ndim == 5 else v for k, v in checkpoint["model"].items()}
    assert same_tensors(load({"model": newer}, **LIDAR)[1], model[1])


def test_a_lidar_stem_fed_three_channels_ignores_its_unused_tail(load):
    checkpoint = training_checkpoint(random_model("lidar_unet"))
    stem = torch.cat([torch.arange(1296.0), torch.full((432,), torch.nan)])
    checkpoint["model"]["module.trunk.0.conv_input.0.weight"] = stem.view(3, 3, 3, 4, 16)
    config, state = load(checkpoint, **LIDAR | {"lidar_input": "xyz"})
    assert torch.equal(state["conv_input.0.weight"], stem[:1296].view(27, 3, 16))
    assert same_tensors(from_original(config, to_original(config, state), "a copy"), state)
    with pytest.raises(ModelError, match="non-finite"):
        load(checkpoint, **LIDAR)


def test_only_residual_kernels_are_in_the_hybrid_order():
    config, state = random_model("sparse_unet_small")
    trunk = to_original(config, state)
    # Offsets of some slots of MinkowskiEngine 0.4's HYBRID region.
    for slot, (x, y, z) in {
        0: (0, 0, 0),
        1: (-1, 0, 0),
        6: (-1, 1, 0),
        17: (0, 1, -1),
        24: (1, -1, 1),
    }.items():
        cube = (x + 1) + 3 * (y + 1) + 9 * (z + 1)
        assert torch.equal(trunk["block2.0.conv1.kernel"][slot], state["block2.0.conv1.weight"][cube])
    assert torch.equal(trunk["conv0p1s1.kernel"], state["conv0p1s1.weight"])
    assert torch.equal(trunk["conv1p1s2.kernel"], state["conv1p1s2.weight"])


def test_the_hybrid_order_is_the_one_measured_on_the_engine(test_data):
    layers = np.load(test_data / "reference" / "sparse_layers.npz")
    cube = torch.from_numpy(layers["me_subm_cube.offsets"])[:, None]
    trunk = to_original(ARCHITECTURES["sparse_unet"], {"block1.0.conv1.weight": cube})
    assert np.array_equal(trunk["block1.0.conv1.kernel"][:, 0], layers["me_subm_hybrid.offsets"])


def test_an_authors_name_served_as_a_torch_1_5_file_matches_the_reference(test_data, mirror):
    directory = test_data / "reference" / "pointnet2_1x"
    mirror.files["pointnet1x/checkpoint-ep150.pth.tar"] = (
        directory / "saved_by_torch_1_5.pth.tar"
    ).read_bytes()
    encoder = torch.hub.load(str(Path(__file__).parents[2]), "pointnet2_1x_redwood", source="local")
    expected = {key: torch.from_numpy(array) for key, array in np.load(directory / "expected.npz").items()}
    with torch.no_grad():
        output = encoder(expected["points"])
    actual = output.pooled, output.features[:, expected["rows"].long()]
    torch.testing.assert_close(actual, (expected["pooled"], expected["row_features"]), atol=3e-4, rtol=1e-4)


def test_a_file_saved_by_torch_1_5_on_a_gpu(test_data, seeded):
    config, state = hub.load_model(test_data / "reference" / "pointnet2_1x" / "saved_by_torch_1_5.pth.tar")
    assert same_tensors(state, from_original(config, seeded.state_dict("pointnet2_1x"), "the reference"))
