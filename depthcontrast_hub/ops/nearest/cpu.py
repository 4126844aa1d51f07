"""Nearest neighbours in a k-d tree, which packets of nearby queries walk together, one to a vector lane.

A packet is two flat arrays of three rows: its queries' x, y and z, and their best three keys.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..cpu_runtime import kernel, parallel_for
from ..kd_tree import INDEX_MASK, KdTree, build_tree, gap, squared_length

_LEAF_SIZE = 16
_LANES = 32
_MAX_DEPTH = 64
_QUERIES_PER_THREAD = 1024
_SORTED_QUERIES = 1 << 16


class _Nodes(NamedTuple):
    """Each node's lowest point index (2L,), and the axis and position (L,) of the plane that splits it."""

    lowest: np.ndarray
    axes: np.ndarray
    planes: np.ndarray


class NearestPoints:
    """Searches one float32 cloud (N, 3) any number of times."""

    def __init__(self, points: np.ndarray) -> None:
        self._tree = build_tree(points, _LEAF_SIZE)
        self._nodes = _describe(self._tree)

    def search(self, queries: np.ndarray, distances: np.ndarray, indices: np.ndarray) -> None:
        """Fills float32 `distances` and int64 `indices`, both (Q, k), for float32 `queries` (Q, 3)."""
        work = partial(_search, self._tree, self._nodes, queries, distances, indices)
        parallel_for(work, len(queries), _QUERIES_PER_THREAD)


def nearest_neighbours(queries: Tensor, points: Tensor, k: int) -> tuple[Tensor, Tensor]:
    scans, count = queries.shape[:2]
    distances, indices = np.empty((scans, count, k), np.float32), np.empty((scans, count, k), np.int64)
    wanted, clouds = queries.numpy(), points.numpy()

    def search_scans(start: int, stop: int) -> None:
        for scan in range(start, stop):
            NearestPoints(clouds[scan]).search(wanted[scan], distances[scan], indices[scan])

    parallel_for(search_scans, scans, 1 + _QUERIES_PER_THREAD // (count + clouds.shape[1]))
    return torch.from_numpy(distances), torch.from_numpy(indices)


@kernel
def _describe(tree: KdTree) -> _Nodes:
    boxes, leaves = tree.boxes, len(tree.starts) - 1
    lowest = np.empty(2 * leaves, np.int64)
    axes, planes = np.empty(leaves, np.uint8), np.empty(leaves, np.float32)
    for leaf in range(leaves):
        lowest[leaves + leaf] = INDEX_MASK
        for place in range(tree.starts[leaf], tree.starts[leaf + 1]):
            lowest[leaves + leaf] = min(lowest[leaves + leaf], tree.order[place])
    for node in range(leaves - 1, 0, -1):
        lowest[node] = min(lowest[2 * node], lowest[2 * node + 1])
        axis = 0
        for other in (1, 2):
            if boxes[3 + other, node] - boxes[other, node] > boxes[3 + axis, node] - boxes[axis, node]:
                axis = other
        axes[node], planes[node] = axis, (boxes[3 + axis, 2 * node] + boxes[axis, 2 * node + 1]) / 2
        if boxes[3 + axis, node] == boxes[axis, node]:
            # Duplicates are pruned only if the left child, which has the lower indices, is visited first.
            planes[node] = np.inf
    return _Nodes(lowest, axes, planes)


@kernel
def _sort_by_leaf(queries: np.ndarray, nodes: _Nodes) -> np.ndarray:
    """The rows of `queries`, ordered by the leaf that each lies in."""
    leaves = len(nodes.axes)
    homes = np.ones(len(queries), np.uint32)
    level = 1
    while level < leaves:
        for row in range(len(queries)):
            node = homes[row]
            homes[row] = 2 * node + (queries[row, nodes.axes[node]] > nodes.planes[node])
        level *= 2
    places, order = np.zeros(2 * leaves + 1, np.uint32), np.empty_like(homes)
    for node in homes:
        places[node + 1] += 1
    for node in range(leaves, 2 * leaves):
        places[node + 1] += places[node]
    for row, node in enumerate(homes):
        order[places[node]] = row
        places[node] += 1
    return order


@kernel(inline="always")
def _key(distance: np.float32, index: int) -> np.int64:
    """Orders candidates by distance, then by index."""
    return np.int64(np.float32(distance).view(np.int32) & 0x7FFFFFFF) << 32 | index


@kernel
def _search(
    tree: KdTree,
    nodes: _Nodes,
    queries: np.ndarray,
    distances: np.ndarray,
    indices: np.ndarray,
    start: int,
    stop: int,
) -> None:
    xyz, best = np.empty(3 * _LANES, np.float32), np.empty(3 * _LANES, np.int64)
    stack, k = np.empty(_MAX_DEPTH, np.uint32), distances.shape[1]
    for first in range(start, stop, _SORTED_QUERIES):
        order = _sort_by_leaf(queries[first : min(first + _SORTED_QUERIES, stop)], nodes)
        for packet in range(0, len(order), _LANES):
            count = min(_LANES, len(order) - packet)
            for lane in range(_LANES):
                row = np.uint64(first + order[np.uint64(packet + min(lane, count - 1))])
                for axis in range(3):
                    xyz[axis * _LANES + lane] = queries[row, axis]
                    best[axis * _LANES + lane] = _key(np.float32(np.inf), 0)
            _walk(tree, nodes, xyz, best, k, stack)
            for lane in range(count):
                row = np.uint64(first + order[np.uint64(packet + lane)])
                for slot in range(k):
                    key = best[slot * _LANES + lane]
                    distances[row, slot] = np.sqrt(np.int32(key >> 32).view(np.float32))
                    indices[row, slot] = key & INDEX_MASK


@kernel
def _walk(tree: KdTree, nodes: _Nodes, xyz: np.ndarray, best: np.ndarray, k: int, stack: np.ndarray) -> None:
    """A node's bound includes its lowest index, so that a heap of duplicates is pruned like any other."""
    points, order, starts, boxes = tree
    leaves, worst = len(nodes.axes), best[(k - 1) * _LANES :]
    stack[0], depth = 1, 1
    while depth:
        depth -= 1
        node = stack[depth]
        x0, y0, z0 = boxes[0, node], boxes[1, node], boxes[2, node]
        x1, y1, z1 = boxes[3, node], boxes[4, node], boxes[5, node]
        index, signs = nodes.lowest[node], 0
        for lane in range(_LANES):
            x, y, z = xyz[lane], xyz[_LANES + lane], xyz[2 * _LANES + lane]
            bound = _key(squared_length(gap(x, x0, x1), gap(y, y0, y1), gap(z, z0, z1)), index)
            signs |= bound - worst[lane]
        if signs >= 0:
            continue
        if node < leaves:
            near = 2 * node + (xyz[nodes.axes[node] * _LANES + _LANES // 2] > nodes.planes[node])
            stack[depth], stack[depth + 1] = near ^ 1, near
            depth += 2
            continue
        for i in range(np.uint64(starts[node - leaves]), np.uint64(starts[node - leaves + 1])):
            x0, y0, z0, index = points[0, i], points[1, i], points[2, i], order[i]
            for lane in range(_LANES):
                x, y, z = xyz[lane], xyz[_LANES + lane], xyz[2 * _LANES + lane]
                key = _key(squared_length(x0 - x, y0 - y, z0 - z), index)
                first, second, third = best[lane], best[_LANES + lane], best[2 * _LANES + lane]
                best[lane] = min(first, key)
                best[_LANES + lane] = min(second, max(first, key))
                best[2 * _LANES + lane] = min(third, max(second, key))
