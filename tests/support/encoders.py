"""Small synthetic scans, and encoders whose random weights give features of a useful size."""

from dataclasses import replace
from functools import cache

import numpy as np
import torch

from depthcontrast_hub import DepthContrastEncoder

INDOOR = ["pointnet2_1x", "sparse_unet_small"]
LIDAR = ["pointnet2_msg", "lidar_unet"]
ALL = INDOOR + LIDAR


def room(count=3000, size=(4.0, 3.0, 2.5), seed=0):
    """(count, 3) float64: a floor, two walls and a table top, with a corner at the origin."""
    generator = np.random.default_rng(seed)
    xyz = generator.random((count, 3))
    part = generator.integers(7, size=count)
    xyz[part < 3, 2] = 0
    xyz[part == 3, 0] = 0
    xyz[(part == 4) | (part == 5), 1] = 0
    xyz[part == 6] = xyz[part == 6] * (0.3, 0.3, 0) + (0.5, 0.5, 0.3)
    return xyz * size + generator.normal(0, 0.003, xyz.shape)


def sweep(count=4000, seed=0):
    """(count, 3) float32: rings on the ground all round a sensor, out to a wall 70 m away."""
    generator = np.random.default_rng(seed)
    azimuth = generator.uniform(-np.pi, np.pi, count)
    slope = generator.choice(np.linspace(-0.4, 0.02, 16), count)
    distance = np.minimum(1.7 / np.maximum(-slope, 1e-3), 70)
    return (np.stack([np.cos(azimuth), np.sin(azimuth), slope], 1) * distance[:, None]).astype(np.float32)


def depth_image(height=48, width=64):
    """uint16 millimetres of a floor and a wall, and the camera's (fx, fy, cx, cy)."""
    intrinsics = (0.8 * width, 0.8 * width, width / 2 - 0.5, height / 2 - 0.5)
    down = (np.arange(height)[:, None] - intrinsics[3]) / intrinsics[1]
    wall = np.linspace(3, 4, width)
    return (1000 * np.minimum(wall, 1 / np.maximum(down, 1e-3))).astype(np.uint16), intrinsics


@cache
def _calibrated(architecture):
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        encoder = DepthContrastEncoder.from_architecture(architecture)
        for module in encoder.modules():
            if isinstance(module, torch.nn.BatchNorm1d):
                module.momentum = 1.0
        encoder(encoder.preprocess(sweep() if architecture in LIDAR else room()))
    return encoder.eval()


def calibrated(architecture, **changes):
    """An encoder in eval mode with these changes to its config. Its network is shared between tests."""
    encoder = _calibrated(architecture)
    return DepthContrastEncoder(replace(encoder.config, **changes), encoder.network).eval()


def assert_same(actual, expected):
    """Equal but for float32 rounding, which depends on how the rows of a matrix product are blocked."""
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-3)
