"""The OpenPCDet export, run on spconv from PyPI under an older interpreter."""

import dataclasses

import pytest
import torch
from support.checkpoints import random_model

from benchmarks.peers import run_spconv
from depthcontrast_hub import DepthContrastEncoder
from depthcontrast_hub.export import export_weights
from depthcontrast_hub.voxelize import voxelize


@pytest.mark.parametrize("lidar_input", ["xyzi", "xyz"])
@torch.no_grad()
def test_spconv_computes_the_same_features_from_the_export(tmp_path, peer_python, lidar_input):
    config, state = random_model("lidar_unet")
    config = dataclasses.replace(config, point_range=(0, -40, -3, 70.4, 40, 5))
    points = torch.rand(3000, 4, generator=torch.Generator().manual_seed(0)) * torch.tensor([3, 3, 3, 1])
    batch, _ = voxelize(config, points[:, :3], points[:, 3:], torch.arange(3000) % 2)
    channels = len(lidar_input)
    config = dataclasses.replace(config, lidar_input=lidar_input)
    state["conv_input.0.weight"] = state["conv_input.0.weight"][:, :channels]
    encoder = DepthContrastEncoder.from_weights(config, state)
    expected = encoder(batch._replace(features=batch.features[:, :channels].contiguous())).features

    instructions = export_weights(config, state, "openpcdet", tmp_path / "out.pth")
    assert "POINT_CLOUD_RANGE: [0, -40, -3, 70.4, 40, 5]" in instructions
    actual = run_spconv(peer_python, "spconv", encoder.network, batch, export=tmp_path / "out.pth")[
        "features"
    ]
    assert expected.std(0).max() > 0.01
    torch.testing.assert_close(actual, expected, atol=3e-4, rtol=1e-4)
