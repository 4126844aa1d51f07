# mypy: allow-untyped-defs
# ruff: noqa: ANN001, ANN202
"""Kernel maps and pooling in Triton. `plain` defines the public functions. Nothing here waits for the GPU.

No kernel is specialised on a number of voxels, so a new scan size never compiles anything.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .keys import AXIS_BITS, BIAS, Triple

BLOCK = 256
_POOLED_ROWS = 64
_POOLED_CHANNELS = 64
_POOLING_PARTS = 16
_LOW_HALF = 2**32 - 1


def parent_keys(keys: Tensor, size: int, padding: Triple, grid: Triple | None) -> Tensor:
    parents = keys.new_empty(((size - 1) ** 3, len(keys)))
    lowest, stops = (0, grid) if grid else (-BIAS, (BIAS, BIAS, BIAS))
    with torch.cuda.device_of(keys):
        _list_parents[triton.cdiv(len(keys), BLOCK), len(parents)](
            keys, parents, len(keys), size - 1, lowest, *padding, *stops, AXIS_BITS, BLOCK
        )
    return parents


@triton.jit
def _window(key, back, padding, lowest, stop, AXIS: tl.constexpr, AXIS_BITS: tl.constexpr):
    """One axis's field of a parent's key, or -1 if the parent lies outside the grid."""
    bias = 1 << (AXIS_BITS - 1)
    cell = (((key >> AXIS * AXIS_BITS) & (2 * bias - 1)) - bias + padding - back) >> 1
    return tl.where((cell >= lowest) & (cell < stop), (cell + bias) << AXIS * AXIS_BITS, -1)


@triton.jit(
    do_not_specialize=["count", "reach", "lowest", "pad_x", "pad_y", "pad_z", "stop_x", "stop_y", "stop_z"]
)
def _list_parents(
    keys, parents, count, reach, lowest, pad_x, pad_y, pad_z, stop_x, stop_y, stop_z,
    AXIS_BITS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    row, choice = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.program_id(1)
    key = tl.load(keys + row, row < count, 0)
    parent = key >> 3 * AXIS_BITS << 3 * AXIS_BITS
    parent |= _window(key, choice // (reach * reach), pad_x, lowest, stop_x, 0, AXIS_BITS)
    parent |= _window(key, choice // reach % reach, pad_y, lowest, stop_y, 1, AXIS_BITS)
    parent |= _window(key, choice % reach, pad_z, lowest, stop_z, 2, AXIS_BITS)
    tl.store(parents + choice.to(tl.int64) * count + row, parent, row < count)


def window_rows(corners: Tensor, keys: Tensor, size: int) -> Tensor:
    outputs = len(corners)
    rows = corners.new_empty((size**3, outputs), dtype=torch.int32)
    with torch.cuda.device_of(rows):
        _search_lines[triton.cdiv(outputs, BLOCK), size**2](
            corners, keys, rows, outputs, len(keys), len(keys).bit_length(), size, AXIS_BITS, BLOCK
        )
    return rows


@triton.jit(do_not_specialize=["outputs", "inputs", "halvings"])
def _search_lines(
    corners, keys, rows, outputs, inputs, halvings,
    SIZE: tl.constexpr, AXIS_BITS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """One binary search serves a whole line of the window, whose cells have consecutive keys."""
    output = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = output < outputs
    line = tl.program_id(1).to(tl.int64)
    first = tl.load(corners + output, live, 0) + (line % SIZE << AXIS_BITS) + (line // SIZE << 2 * AXIS_BITS)
    row = tl.zeros((BLOCK,), tl.int32)
    for halving in range(halvings):
        probe = row + (1 << (halvings - 1 - halving))
        inside = probe <= inputs
        row = tl.where(inside & (tl.load(keys + probe - 1, inside, 0) < first), probe, row)
    for x in tl.static_range(SIZE):
        found = tl.load(keys + row, row < inputs, -1) == first + x
        tl.store(rows + (line * SIZE + x) * outputs + output, tl.where(found, row, -1), live)
        row += found.to(tl.int32)


def transpose_rows(rows: Tensor, inputs: int) -> Tensor:
    slots, outputs = rows.shape
    transposed = rows.new_full((slots, inputs), -1)
    with torch.cuda.device_of(rows):
        _transpose[triton.cdiv(outputs, BLOCK), slots](rows, transposed, outputs, inputs, BLOCK)
    return transposed


@triton.jit(do_not_specialize=["outputs", "inputs"])
def _transpose(rows, transposed, outputs, inputs, BLOCK: tl.constexpr):
    output = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    slot = tl.program_id(1).to(tl.int64)
    source = tl.load(rows + slot * outputs + output, output < outputs, -1)
    tl.store(transposed + slot * inputs + source, output, source >= 0)


def maximum_rows(features: Tensor, starts: Tensor) -> Tensor:
    scans, width = len(starts) - 1, features.shape[1]
    best = starts.new_empty((scans, _POOLING_PARTS, width))
    with torch.cuda.device_of(features):
        _find_maxima[scans, _POOLING_PARTS, triton.cdiv(width, _POOLED_CHANNELS)](
            features.contiguous(), starts, best, width, _POOLED_ROWS, _POOLED_CHANNELS
        )
    return ~best.amax(1) & _LOW_HALF


@triton.jit
def _find_maxima(features, starts, best, width, ROWS: tl.constexpr, CHANNELS: tl.constexpr):
    """Ranks by one integer: the value's bits in sortable form above, and the inverted row number below."""
    scan, part, parts = tl.program_id(0), tl.program_id(1), tl.num_programs(1)
    channel = tl.program_id(2) * CHANNELS + tl.arange(0, CHANNELS)
    stop = tl.load(starts + scan + 1)
    top = tl.full((ROWS, CHANNELS), -(2**63), tl.int64)
    for first in range(tl.load(starts + scan) + part * ROWS, stop, parts * ROWS):
        row = (first + tl.arange(0, ROWS)).to(tl.int64)[:, None]
        live = (row < stop) & (channel < width)[None, :]
        value = tl.load(features + row * width + channel[None, :], live, 0).to(tl.float32)
        bits = value.to(tl.int32, bitcast=True)
        magnitude = bits & 0x7FFFFFFF
        # NaN keeps its magnitude, which is above that of infinity.
        sortable = tl.where(value < 0, -magnitude, magnitude).to(tl.int64)
        top = tl.where(live, tl.maximum(top, (sortable << 32) + (0xFFFFFFFF - row)), top)
    place = (scan * parts + part).to(tl.int64) * width + channel
    tl.store(best + place, tl.max(top, 0), channel < width)
