"""Exact farthest point sampling that only visits the k-d leaves which a new sample can affect."""

import numpy as np
import torch
from torch import Tensor

from ..cpu_runtime import kernel, parallel_for
from ..kd_tree import INDEX_MASK, build_tree, gap, squared_length

_LEAF_SIZE = 256
_INFINITY_BITS = 0x7F800000


def farthest_point_sample(xyz: Tensor, count: int) -> Tensor:
    scans = xyz.numpy()
    samples = np.zeros((len(scans), count), np.int64)

    def work(start: int, stop: int) -> None:
        for scan in range(start, stop):
            axes, order, starts, boxes = build_tree(scans[scan], _LEAF_SIZE)
            leaves = len(starts) - 1
            # A key is a distance's bits above the inverted index: one integer maximum also settles ties.
            keys = (_INFINITY_BITS << 32) | (INDEX_MASK - order)
            leaf_keys = np.maximum.reduceat(keys, starts[:-1])
            leaf_boxes = np.ascontiguousarray(boxes[:, leaves:])
            bounds = np.empty(leaves, np.int64)
            _sample(scans[scan], axes, starts, leaf_boxes, keys, leaf_keys, bounds, samples[scan])

    parallel_for(work, len(scans))
    return torch.from_numpy(samples)


@kernel(inline="always")
def _as_key(distance: np.float32) -> np.int64:
    return np.int64(np.float32(distance).view(np.int32) & 0x7FFFFFFF) << 32


@kernel
def _sample(
    xyz: np.ndarray,
    axes: np.ndarray,
    starts: np.ndarray,
    boxes: np.ndarray,
    keys: np.ndarray,
    leaf_keys: np.ndarray,
    bounds: np.ndarray,
    samples: np.ndarray,
) -> None:
    for step in range(1, len(samples)):
        last = samples[step - 1]
        x, y, z = xyz[last, 0], xyz[last, 1], xyz[last, 2]
        for leaf in range(len(bounds)):
            bounds[leaf] = _as_key(
                squared_length(
                    gap(x, boxes[0, leaf], boxes[3, leaf]),
                    gap(y, boxes[1, leaf], boxes[4, leaf]),
                    gap(z, boxes[2, leaf], boxes[5, leaf]),
                )
            )
        farthest = 0
        for leaf in range(len(bounds)):
            if bounds[leaf] < leaf_keys[leaf]:
                best = 0
                # Unsigned indices spare numba's check for negative ones, which would stop vectorisation.
                for i in range(np.uint64(starts[leaf]), np.uint64(starts[leaf + 1])):
                    distance = squared_length(axes[0, i] - x, axes[1, i] - y, axes[2, i] - z)
                    key = min(keys[i], _as_key(distance) | (keys[i] & INDEX_MASK))
                    keys[i] = key
                    best = max(best, key)
                leaf_keys[leaf] = best
            farthest = max(farthest, leaf_keys[leaf])
        if farthest >> 32 == 0:
            return
        samples[step] = INDEX_MASK - (farthest & INDEX_MASK)
