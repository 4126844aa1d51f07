"""Voxels, maps and backends for the tests of sparse convolution."""

from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from unittest import mock

import pytest
import torch

from depthcontrast_hub.config import architecture_config
from depthcontrast_hub.models import build_network
from depthcontrast_hub.ops.sparse import backend
from depthcontrast_hub.ops.sparse.keys import pack
from depthcontrast_hub.ops.sparse.level import Level
from depthcontrast_hub.structures import VoxelBatch

needs_triton = pytest.mark.skipif(find_spec("triton") is None, reason="needs Triton")
_interpreted = pytest.mark.skipif(torch.cuda.is_available(), reason="the kernels run on the GPU instead")

# As (backend, device).
TUNED = [
    pytest.param("cpu", "cpu", id="numba"),
    pytest.param("gpu", "cpu", id="interpreter", marks=[needs_triton, _interpreted]),
    pytest.param("gpu", "cuda", id="cuda", marks=[needs_triton, pytest.mark.gpu]),
]
BACKENDS = [pytest.param("plain", "cpu", id="plain"), *TUNED]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
WAYMO_RANGE = (0.0, -75.0, -3.0, 75.0, 75.0, 3.0)


@contextmanager
def using(name):
    """Runs every sparse operation on one backend."""
    module = import_module(f"depthcontrast_hub.ops.sparse.{name}")
    with mock.patch.object(backend, "select", lambda tensor: module):
        yield module


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def random_coords(count, grid, scans=1, seed=0):
    """`count` distinct rows (batch, x, y, z) for each scan, shuffled together."""
    generator = torch.Generator().manual_seed(seed)
    cells = torch.cartesian_prod(*map(torch.arange, grid))
    picks = [cells[torch.randperm(len(cells), generator=generator)[:count]] for _ in range(scans)]
    coords = torch.cat([torch.nn.functional.pad(pick, (1, 0), value=scan) for scan, pick in enumerate(picks)])
    return coords[torch.randperm(len(coords), generator=generator)]


def level_of(coords, grid=None):
    return Level(pack(coords).sort().values, int(coords[:, 0].max()) + 1, grid)


def random_batch(architecture, count=150, scans=2, seed=0):
    coords = random_coords(count, (20, 12, 5), scans, seed)
    return VoxelBatch(coords, randn(len(coords), 4 if architecture == "lidar_unet" else 3, seed=seed))


def random_network(architecture, **changes):
    """A network in eval mode whose BatchNorm layers all do something, with some negative scales."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        network = build_network(replace(architecture_config(architecture), **changes))
        for norm in network.modules():
            if isinstance(norm, torch.nn.BatchNorm1d):
                norm.weight.uniform_(-0.5, 1.5)
                norm.bias.uniform_(-0.2, 0.5)
                norm.running_mean.uniform_(-0.1, 0.1)
                norm.running_var.uniform_(0.1, 0.5)
    return network.eval()
