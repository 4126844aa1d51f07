# mypy: allow-untyped-defs
# ruff: noqa: ANN001, ANN202
"""Sparse convolution in Triton, as products that gather their own rows. `plain` defines these functions.

Sums are float32, float32 products are IEEE, and no kernel uses atomics, so results repeat exactly.
Tile shapes are fixed and channel counts are run-time arguments, so a network needs only a few compilations.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .gpu_maps import maximum_rows, parent_keys, transpose_rows, window_rows
from .gpu_plans import TILE_ROWS, group_tiles, list_pairs
from .kernel_map import Epilogue, Table

__all__ = ["convolve", "maximum_rows", "parent_keys", "transpose_rows", "weight_gradient", "window_rows"]

# Operands are loaded through an index, and Triton divides the stages between the two loads.
_STAGES = 5
# The weight gradient is split along its pairs until it has about this many programs.
_PROGRAMS = 2048
_ROWS_PER_PART = 1024


def _block(channels: int, largest: int) -> int:
    return max(16, min(largest, triton.next_power_of_2(channels)))


def convolve(features: Tensor, weight: Tensor, table: Table, epilogue: Epilogue | None = None) -> Tensor:
    slots, inputs, width = weight.shape
    out = features.new_empty((table.outputs, width))
    narrow = features.element_size() == 2
    columns = _block(width, 128 if narrow else 64)
    depth = _block(inputs, (32 if inputs % 64 else 64) if narrow else 16)
    statistics: tuple[Tensor | None, ...] = (None,) * 4
    eps, residual, relu = 0.0, None, False
    if epilogue is not None:
        statistics, (eps, residual, relu) = tuple(x.contiguous() for x in epilogue[:4]), epilogue[4:]
    added = out if residual is None else residual.to(out.dtype).contiguous()
    with torch.cuda.device_of(out):
        tiles = table.plan(group_tiles)
        _convolve[(len(tiles.counts) * triton.cdiv(width, columns),)](
            features.contiguous(), weight.contiguous(), out, *tiles, *statistics, added,
            float(eps), int(residual is not None), int(relu), table.outputs, slots, inputs, width,
            TILE_ROWS, columns, depth, num_warps=8 if columns == 128 else 4, num_stages=_STAGES,
        )  # fmt: skip
    return out


@triton.jit(do_not_specialize=["has_residual", "relu", "outputs", "slots"])
def _convolve(
    features, weight, out, order, counts, tile_slots, sources, mean, variance, gain, bias, residual,
    eps, has_residual, relu, outputs, slots, inputs, width,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    # The programs of one tile run side by side, and so share its input rows in the L2 cache.
    panels = tl.cdiv(width, COLUMNS)
    tile = (tl.program_id(0) // panels).to(tl.int64)
    column = tl.program_id(0) % panels * COLUMNS + tl.arange(0, COLUMNS)
    in_width = column < width
    lane = tl.arange(0, ROWS)
    steps = tl.cdiv(inputs, DEPTH)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    # One flat loop over slots and channels, so that the pipeline never drains.
    for step in range(tl.load(counts + tile) * steps):
        used = tile * slots + step // steps
        channel = step % steps * DEPTH + tl.arange(0, DEPTH)
        in_depth = channel < inputs
        source = tl.load(sources + used * ROWS + lane).to(tl.int64)[:, None]
        left = tl.load(features + source * inputs + channel[None, :], (source >= 0) & in_depth[None, :], 0)
        matrix = weight + tl.load(tile_slots + used) * inputs * width
        right = tl.load(
            matrix + channel[:, None] * width + column[None, :], in_depth[:, None] & in_width[None, :], 0
        )
        total = tl.dot(left, right, total, input_precision="ieee")

    live = tile * ROWS + lane < outputs
    place = tl.load(order + tile * ROWS + lane, live, 0)[:, None] * width + column[None, :]
    stored = live[:, None] & in_width[None, :]
    if mean is not None:
        spread = tl.load(variance + column, in_width, 1).to(tl.float32) + eps
        scale = tl.load(gain + column, in_width, 0).to(tl.float32) * tl.rsqrt(spread)
        shift = tl.load(bias + column, in_width, 0) - tl.load(mean + column, in_width, 0) * scale
        total = total * scale[None, :] + shift[None, :]
        if has_residual != 0:
            total += tl.load(residual + place, stored, 0).to(tl.float32)
        if relu != 0:
            total = tl.where(total < 0, 0.0, total)
    tl.store(out + place, total.to(out.dtype.element_ty), stored)


def weight_gradient(features: Tensor, gradient: Tensor, table: Table) -> Tensor:
    slots, inputs, width = len(table.rows), features.shape[1], gradient.shape[1]
    narrow = features.element_size() == 2
    channels, columns = (_block(count, 128 if narrow else 64) for count in (inputs, width))
    blocks = triton.cdiv(inputs, channels) * triton.cdiv(width, columns)
    parts = max(1, min(_PROGRAMS // (blocks * slots), table.outputs // _ROWS_PER_PART))
    partial = features.new_empty((parts, slots, inputs, width), dtype=torch.float32)
    with torch.cuda.device_of(features):
        _correlate[blocks, slots, parts](
            features.contiguous(), gradient.contiguous(), partial, *table.plan(list_pairs), inputs, width,
            channels, columns, 32, num_warps=8 if channels == columns == 128 else 4, num_stages=_STAGES,
        )  # fmt: skip
    return partial.sum(0).to(features.dtype)


@triton.jit
def _correlate(
    features, gradient, partial, sources, targets, starts, inputs, width,
    CHANNELS: tl.constexpr, COLUMNS: tl.constexpr, PAIRS: tl.constexpr,
):  # fmt: skip
    panels = tl.cdiv(width, COLUMNS)
    channel = tl.program_id(0) // panels * CHANNELS + tl.arange(0, CHANNELS)[:, None]
    column = tl.program_id(0) % panels * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    slot, part, parts = tl.program_id(1), tl.program_id(2), tl.num_programs(2)
    start = tl.load(starts + slot)
    count = (tl.load(starts + slot + 1) - start).to(tl.int32)
    total = tl.zeros((CHANNELS, COLUMNS), tl.float32)
    for first in range(part * PAIRS, count, parts * PAIRS):
        pair = first + tl.arange(0, PAIRS)
        live = pair < count
        source = tl.load(sources + start + pair, live, 0).to(tl.int64)[None, :]
        target = tl.load(targets + start + pair, live, 0).to(tl.int64)[:, None]
        # Loaded already transposed, since `tl.trans` keeps the load out of the pipeline on Ampere.
        left = tl.load(features + source * inputs + channel, live[None, :] & (channel < inputs), 0)
        right = tl.load(gradient + target * width + column, live[:, None] & (column < width), 0)
        total = tl.dot(left, right, total, input_precision="ieee")
    matrix = partial + (part * tl.num_programs(1) + slot).to(tl.int64) * inputs * width
    tl.store(matrix + channel * width + column, total, (channel < inputs) & (column < width))
