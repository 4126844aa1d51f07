"""Each kind of sparse convolution equals a dense one read at its voxels, and so do its gradients."""

import pytest
import torch
from support.sparse import BACKENDS, level_of, randn, random_coords, using
from torch.nn.functional import conv3d, conv_transpose3d

from depthcontrast_hub.ops.sparse.convolution import convolve

GRID = (8, 6, 8)
# As (size, padding along x, y, z, whether it runs from the coarse level to the fine one).
KINDS = {
    "submanifold": (3, None, False),
    "pointwise": (1, None, False),
    "down": (2, (0, 0, 0), False),
    "transposed": (2, (0, 0, 0), True),
    "strided": (3, (1, 1, 1), False),
    "inverse": (3, (1, 1, 1), True),
    "strided, z unpadded": (3, (1, 1, 0), False),
    "inverse, z unpadded": (3, (1, 1, 0), True),
}


def cells(level):
    scan, x, y, z = level.coords.cpu().long().T
    return scan, slice(None), z, y, x


def dense(level, features):
    volume = features.new_zeros(level.scans, features.shape[1], *level.grid[::-1])
    volume[cells(level)] = features
    return volume


def dense_convolution(volume, weight, size, padding, upward):
    kernel = weight.unflatten(0, (size,) * 3)
    if padding is None:
        return conv3d(volume, kernel.permute(4, 3, 0, 1, 2), padding=size // 2)
    if upward:
        return conv_transpose3d(
            volume, kernel.permute(3, 4, 0, 1, 2), stride=2, padding=padding[::-1], output_padding=1
        )
    return conv3d(volume, kernel.permute(4, 3, 0, 1, 2), stride=2, padding=padding[::-1])


@pytest.mark.parametrize(("name", "device"), BACKENDS)
@pytest.mark.parametrize("kind", KINDS)
def test_outputs_and_gradients(kind, name, device):
    size, padding, upward = KINDS[kind]
    with using(name):
        source = target = level_of(random_coords(70, GRID, scans=2).to(device), GRID)
        if padding is None:
            pairs = source.neighbours if size == 3 else source.identity
        else:
            target, pairs = source.downsample(size, padding)
        if upward:
            source, target, pairs = target, source, pairs.reversed()
        operands = [randn(len(source), 5).requires_grad_(), randn(size**3, 5, 7, seed=1).requires_grad_()]
        upstream = randn(len(target), 7, seed=2)
        out = convolve(*(operand.to(device) for operand in operands), pairs).cpu()
        gradients = torch.autograd.grad(out, operands, upstream)

    volume = dense(source, operands[0].double())
    expected = dense_convolution(volume, operands[1].double(), *KINDS[kind])[cells(target)].float()
    torch.testing.assert_close(out, expected, atol=2e-5, rtol=1e-5)
    torch.testing.assert_close(
        gradients, torch.autograd.grad(expected, operands, upstream), atol=2e-5, rtol=1e-5
    )


@pytest.mark.parametrize("kind", ["down", "strided", "strided, z unpadded"])
def test_a_coarse_voxel_exists_wherever_its_window_holds_one(kind):
    size, padding, _ = KINDS[kind]
    fine = level_of(random_coords(9, GRID, scans=3), GRID)
    coarse, _ = fine.downsample(size, padding)
    counts = dense_convolution(dense(fine, torch.ones(len(fine), 1)), torch.ones(size**3, 1, 1), *KINDS[kind])
    assert counts.shape[2:] == coarse.grid[::-1]
    assert torch.equal(counts[:, 0].nonzero()[:, [0, 3, 2, 1]], coarse.coords.long())


def test_float64_passes_gradcheck():
    level = level_of(random_coords(10, (3, 3, 3)))
    operands = (randn(10, 2).double().requires_grad_(), randn(27, 2, 1).double().requires_grad_())
    assert torch.autograd.gradcheck(lambda *both: convolve(*both, level.neighbours), operands, fast_mode=True)
