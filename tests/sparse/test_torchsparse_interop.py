"""torchsparse must be compiled from source, so a stand-in with its constructor and fields takes its place."""

import sys
from types import SimpleNamespace

import pytest
import torch
from support.sparse import random_batch, random_network

from depthcontrast_hub.errors import DepthContrastError, InputError
from depthcontrast_hub.structures import Stage
from depthcontrast_hub.torchsparse_interop import to_sparse_tensor


class SparseTensor:
    def __init__(self, feats, coords, stride=1):
        self.feats, self.coords, self.stride = feats, coords, (stride,) * 3


@pytest.fixture
def torchsparse(monkeypatch):
    module = SimpleNamespace(__version__="2.1.0", SparseTensor=SparseTensor)
    monkeypatch.setitem(sys.modules, "torchsparse", module)
    return module


@pytest.mark.parametrize("architecture", ["sparse_unet_small", "lidar_unet"])
def test_in_and_out(torchsparse, architecture):
    network, batch = random_network(architecture), random_batch(architecture)
    out = network(to_sparse_tensor(batch))
    assert torch.equal(out.features, network(batch).features)
    tensor = to_sparse_tensor(out.stages["dec2"], stride=4)
    assert tensor.feats is out.stages["dec2"].features and tensor.feats.requires_grad
    assert (tensor.coords.dtype, tensor.stride) == (torch.int32, (4, 4, 4))
    with pytest.raises(InputError, match="stride 1"):
        network(tensor)


def test_versions_that_put_the_batch_last_are_refused(torchsparse):
    torchsparse.__version__ = "2.0.0b"
    batch = random_batch("lidar_unet")
    with pytest.raises(InputError, match=r"\(x, y, z, batch\)"):
        to_sparse_tensor(batch)
    with pytest.raises(InputError, match=r"\(x, y, z, batch\)"):
        random_network("lidar_unet")(SparseTensor(batch.features, batch.coords))


def test_clear_errors(monkeypatch):
    monkeypatch.setitem(sys.modules, "torchsparse", None)
    with pytest.raises(DepthContrastError, match="needs torchsparse"):
        to_sparse_tensor(random_batch("lidar_unet"))
    with pytest.raises(InputError, match="holds points"):
        to_sparse_tensor(Stage(torch.zeros(1, 2, 3), torch.zeros(1, 2, 8)))
