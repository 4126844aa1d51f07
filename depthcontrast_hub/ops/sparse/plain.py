"""The definition of each sparse operation, in torch alone. It runs on any device and in any float type."""

from __future__ import annotations

from itertools import product

import torch
from torch import Tensor

from .kernel_map import Epilogue, Table
from .keys import AXIS_BITS, BIAS, Triple, step, unpack


def parent_keys(keys: Tensor, size: int, padding: Triple, grid: Triple | None) -> Tensor:
    """Keys of the stride-2 windows in `grid` that hold (V,) voxels, unsorted, with repeats and -1s."""
    scan, *cells = unpack(keys).long().unbind(1)
    reach = torch.arange(size - 1, device=scan.device)[:, None]
    parents = (scan << 3 * AXIS_BITS)[None] + step(BIAS, BIAS, BIAS)
    for axis, cell in enumerate(cells):
        windows = (cell + padding[axis] - reach) >> 1
        moved = parents[:, None] + (windows << axis * AXIS_BITS)
        if grid is not None:
            moved.masked_fill_((windows < 0) | (windows >= grid[axis]) | (parents[:, None] < 0), -1)
        parents = moved.flatten(0, 1)
    return parents


def window_rows(corners: Tensor, keys: Tensor, size: int) -> Tensor:
    """Finds the voxels in a cubic window at each corner.

    Args:
        corners: (O,) sorted keys of each window's lowest cell.
        keys: (V,) sorted, distinct and not empty.

    Returns:
        (size**3, O) int32 positions in `keys`, or -1.
    """
    steps = corners.new_tensor([step(x, y, z) for z, y, x in product(range(size), repeat=3)])
    wanted = corners + steps[:, None]
    found = torch.searchsorted(keys, wanted).clamp_(max=len(keys) - 1)
    return torch.where(keys[found] == wanted, found, -1).int()


def transpose_rows(rows: Tensor, inputs: int) -> Tensor:
    """Turns (K, outputs) input rows into (K, inputs) output rows."""
    slot, output = (rows >= 0).nonzero(as_tuple=True)
    transposed = rows.new_full((len(rows), inputs), -1)
    transposed[slot, rows[slot, output]] = output.int()
    return transposed


def _pairs(rows: Tensor) -> list[Tensor]:
    """For each slot, (2, P) input rows and output rows."""
    outputs = [(slot >= 0).nonzero()[:, 0] for slot in rows]
    return [torch.stack([slot[output].long(), output]) for slot, output in zip(rows, outputs, strict=True)]


def convolve(features: Tensor, weight: Tensor, table: Table, epilogue: Epilogue | None = None) -> Tensor:
    """`out[o] = sum over k of features[table[k, o]] @ weight[k]`: (V, Cin), (K, Cin, Cout) to (O, Cout)."""
    precise = torch.promote_types(features.dtype, torch.float32)
    out = features.new_zeros((table.outputs, weight.shape[2]), dtype=precise)
    for matrix, pairs in zip(weight, table.plan(_pairs), strict=True):
        source, target = pairs.to(features.device)
        out.index_add_(0, target, (features[source] @ matrix).to(precise))
    if epilogue is not None:
        mean, variance, gain, bias, eps, residual, relu = epilogue
        out = (out - mean) * (gain * (variance.to(precise) + eps).rsqrt()) + bias
        out = out if residual is None else out + residual
        out = out.relu() if relu else out
    return out.to(features.dtype)


def weight_gradient(features: Tensor, gradient: Tensor, table: Table) -> Tensor:
    """The (K, Cin, Cout) gradient of `convolve`, from its (V, Cin) input and (O, Cout) output gradient."""
    slots = (pairs.to(features.device) for pairs in table.plan(_pairs))
    return torch.stack([features[source].T @ gradient[target] for source, target in slots])


def maximum_rows(features: Tensor, starts: Tensor) -> Tensor:
    """The (B, C) first rows that hold each scan's maxima. Scan b is rows `starts[b]:starts[b + 1]`."""
    scans = features.split(starts.diff().tolist())
    return torch.stack([scan.argmax(0) for scan in scans]) + starts[:-1, None].to(features.device)
