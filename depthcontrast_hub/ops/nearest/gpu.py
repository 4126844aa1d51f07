# mypy: allow-untyped-defs
# ruff: noqa: ANN001, ANN202
"""Nearest neighbours with queries in the lanes, each keeping its best three in registers.

A few queries in a large cloud would leave most of the GPU idle, so such a cloud is searched in parts.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad

_QUERIES = 128
_UNROLL = 8
_PROGRAMS = 2048
_POINTS_PER_PART = 1024


def nearest_neighbours(queries: Tensor, points: Tensor, k: int) -> tuple[Tensor, Tensor]:
    scans, per_scan, _ = queries.shape
    padded = pad(points, (0, 0, 0, -points.shape[1] % _UNROLL), value=math.inf)
    tiles = scans * triton.cdiv(per_scan, _QUERIES)
    parts = max(1, min(_PROGRAMS // max(tiles, 1), padded.shape[1] // _POINTS_PER_PART))
    squares = queries.new_empty(scans, per_scan, parts * k)
    indices = torch.empty_like(squares, dtype=torch.int64)
    _search[tiles, parts](
        queries,
        padded,
        squares,
        indices,
        per_scan,
        padded.shape[1],
        k,
        _QUERIES,
        _UNROLL,
        num_warps=2,
        enable_fp_fusion=False,
    )
    if parts > 1:
        # The parts lie in index order, so a stable sort keeps the lowest index first in a tie.
        best = squares.argsort(dim=2, stable=True)[..., :k]
        squares, indices = squares.gather(2, best), indices.gather(2, best)
    return squares.sqrt_(), indices


@triton.jit
def _write(squares, indices, place, square, index, mask):
    tl.store(squares + place, square, mask=mask)
    tl.store(indices + place, index.to(tl.int64), mask=mask)


@triton.jit(do_not_specialize=["per_scan", "size", "k"])
def _search(
    queries, points, squares, indices, per_scan, size, k, QUERIES: tl.constexpr, UNROLL: tl.constexpr
):
    tiles = tl.cdiv(per_scan, QUERIES)
    scan = (tl.program_id(0) // tiles).to(tl.int64)
    query = tl.program_id(0) % tiles * QUERIES + tl.arange(0, QUERIES)
    row = scan * per_scan + tl.minimum(query, per_scan - 1)
    x, y, z = tl.load(queries + 3 * row), tl.load(queries + 3 * row + 1), tl.load(queries + 3 * row + 2)
    first = tl.full((QUERIES,), float("inf"), tl.float32)
    second, third = first, first
    first_index = tl.zeros((QUERIES,), tl.int32)
    second_index, third_index = first_index, first_index
    part, parts = tl.program_id(1), tl.num_programs(1)
    span = tl.cdiv(size // UNROLL, parts) * UNROLL
    for start in range(part * span, tl.minimum((part + 1) * span, size), UNROLL):
        block = points + (scan * size + start) * 3
        for i in tl.static_range(UNROLL):
            dx = tl.load(block + 3 * i) - x
            dy = tl.load(block + 3 * i + 1) - y
            dz = tl.load(block + 3 * i + 2) - z
            distance = dx * dx + dy * dy + dz * dz
            beats_first, beats_second, beats_third = distance < first, distance < second, distance < third
            third = tl.where(beats_second, second, tl.where(beats_third, distance, third))
            third_index = tl.where(beats_second, second_index, tl.where(beats_third, start + i, third_index))
            second = tl.where(beats_first, first, tl.where(beats_second, distance, second))
            second_index = tl.where(beats_first, first_index, tl.where(beats_second, start + i, second_index))
            first = tl.where(beats_first, distance, first)
            first_index = tl.where(beats_first, start + i, first_index)
    places = tl.where(query < per_scan, k, 0)
    place = (row * parts + part) * k
    _write(squares, indices, place, first, first_index, places > 0)
    _write(squares, indices, place + 1, second, second_index, places > 1)
    _write(squares, indices, place + 2, third, third_index, places > 2)
