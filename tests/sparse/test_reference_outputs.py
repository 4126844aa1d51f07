"""Layers, voxelisers and whole networks against outputs recorded with MinkowskiEngine and spconv."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support.sparse import BACKENDS, DEVICES, WAYMO_RANGE, using

from depthcontrast_hub.config import architecture_config
from depthcontrast_hub.hub.original_layout import from_original
from depthcontrast_hub.models import build_network
from depthcontrast_hub.ops.sparse.convolution import convolve
from depthcontrast_hub.ops.sparse.keys import pack
from depthcontrast_hub.ops.sparse.level import Level
from depthcontrast_hub.structures import VoxelBatch
from depthcontrast_hub.voxelize import voxelize

FROM_ZYX = [0, 3, 2, 1]
ORIGINAL_CAP = 16_000
MODULES = {
    "sparse_unet": {
        f"block{n + 1}": stage
        for n, stage in enumerate(["enc1", "enc2", "enc3", "enc4", "dec3", "dec2", "dec1", "dec0"])
    },
    "lidar_unet": {"conv1": "enc0", "conv2": "enc1", "conv3": "enc2", "conv4": "enc3", "conv5": "dec0"},
}


def assert_matches(found, expected):
    torch.testing.assert_close(found.cpu(), expected, atol=3e-4, rtol=1e-4)


def arrays(path):
    with np.load(path) as file:
        return {name: torch.from_numpy(values) for name, values in file.items()}


def recorded(test_data, architecture):
    expected = arrays(test_data / "reference" / architecture / "expected.npz")
    if architecture == "lidar_unet":
        expected["coords"] = expected["coords"][:, FROM_ZYX]
    return expected


def original_network(seeded, architecture, **changes):
    config = replace(architecture_config(architecture), **changes)
    if config.is_lidar and "point_range" not in changes:
        config = replace(config, point_range=WAYMO_RANGE)
    with torch.device("meta"):
        network = build_network(config)
    network.load_state_dict(from_original(config, seeded.state_dict(architecture), "seeded"), assign=True)
    return network.eval()


def in_key_order(coords, features):
    keys, order = pack(coords).sort()
    return keys, features[order]


@pytest.mark.parametrize(("name", "device"), BACKENDS)
@pytest.mark.parametrize(
    ("layer", "undone_by", "padding"),
    [
        ("me_subm_cube", None, None),
        ("me_subm_hybrid", None, None),
        ("me_k1", None, None),
        ("me_down", "me_up", (0, 0, 0)),
        ("sp_subm", None, None),
        ("sp_down", "sp_inverse", (1, 1, 1)),
        ("sp_down_p011", "sp_inverse_p011", (1, 1, 0)),
    ],
)
def test_layers(test_data, layer, undone_by, padding, name, device):
    layers = arrays(test_data / "reference" / "sparse_layers.npz")
    is_spconv = layer.startswith("sp_")

    def side(layer, which, coarse):
        coords = layers[f"{layer}.{which}_coords"]
        coords = coords[:, FROM_ZYX] if is_spconv else coords // torch.tensor([1, *[1 + coarse] * 3])
        return in_key_order(coords, layers[f"{layer}.{which}_features"])

    def check(layer, pairs, target, from_coarse, to_coarse):
        weight = layers[f"{layer}.weight"]
        weight = weight.reshape(-1, *weight.shape[-2:])
        if layer == "me_subm_hybrid":
            weight = weight[(layers[f"{layer}.offsets"] * torch.tensor([1, 3, 9])).sum(1).argsort()]
        keys, expected = side(layer, "out", to_coarse)
        assert torch.equal(target.keys.cpu(), keys)
        assert_matches(
            convolve(side(layer, "in", from_coarse)[1].to(device), weight.to(device), pairs), expected
        )

    grid = tuple(layers[f"{layer}.in_shape"].tolist()[::-1]) if is_spconv else None
    fine = Level(side(layer, "in", False)[0].to(device), 2, grid)
    with using(name):
        if undone_by is None:
            check(layer, fine.identity if layer == "me_k1" else fine.neighbours, fine, False, False)
        else:
            coarse, pairs = fine.downsample(3 if is_spconv else 2, padding)
            check(layer, pairs, coarse, False, True)
            check(undone_by, pairs.reversed(), fine, True, False)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("architecture", MODULES)
def test_networks_in_eval_and_train_mode(test_data, seeded, architecture, device):
    expected = recorded(test_data, architecture)
    network = original_network(seeded, architecture).to(device).requires_grad_(False)
    batch = VoxelBatch(expected["coords"], expected["features"]).to(device)
    out = network(batch)
    assert_matches(out.pooled, expected["pooled"])
    assert_matches(out.features[expected["voxel_rows"]], expected["voxel_features"])
    for module, name in MODULES[architecture].items():
        stage = out.stages[name]
        scans = [stage.features[stage.coords[:, 0] == scan] for scan in range(2)]
        assert list(map(len, scans)) == expected[f"count.{module}"].tolist()
        assert_matches(torch.stack([scan.mean(0) for scan in scans]), expected[f"mean.{module}"])

    with torch.autocast(device, torch.bfloat16):
        rounded = network(batch)
    assert torch.cosine_similarity(rounded.pooled.float(), out.pooled).min() > 0.999

    # The stored statistics are those of one training pass over this batch.
    stored = {key: value.cpu().clone() for key, value in network.named_buffers() if "running" in key}
    for norm in network.modules():
        if isinstance(norm, torch.nn.BatchNorm1d):
            norm.reset_running_stats()
            norm.momentum = 1.0
    network.train()(batch)
    for key, value in stored.items():
        assert_matches(network.get_buffer(key), value)


def test_lidar_unet_as_the_original_loader_fed_it(test_data, seeded):
    expected = recorded(test_data, "lidar_unet")
    kitti_range = (0.0, -40.0, -3.0, 70.4, 40.0, 1.0)
    network = original_network(seeded, "lidar_unet", lidar_input="xyz", point_range=kitti_range)
    with torch.no_grad():
        out = network(VoxelBatch(expected["coords"], expected["features"][:, :3]))
    assert_matches(out.pooled, expected["xyz_only_pooled"])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("scan", [0, 1])
@pytest.mark.parametrize("architecture", MODULES)
def test_voxelisers(test_data, architecture, scan, device):
    expected, config = recorded(test_data, architecture), architecture_config(architecture)
    if architecture == "lidar_unet":
        config = replace(config, point_range=tuple(expected["point_range"][scan].tolist()))
    points = expected[f"points_{scan}"].to(device)
    voxels, rows = voxelize(
        config, points[:, :3], points[:, 3:], torch.full((len(points),), scan, device=device)
    )
    # The original stops making voxels at its cap, in the order in which points reach them.
    kept = sorted([row for row in dict.fromkeys(rows.tolist()) if row >= 0][:ORIGINAL_CAP])
    in_scan = expected["coords"][:, 0] == scan
    keys, features = in_key_order(expected["coords"][in_scan], expected["features"][in_scan])
    assert torch.equal(pack(voxels.coords[kept]).cpu(), keys)
    torch.testing.assert_close(voxels.features[kept].cpu(), features, atol=1e-6, rtol=1e-6)
    assert (len(voxels.coords) > ORIGINAL_CAP) == ((architecture, scan) == ("lidar_unet", 1))
