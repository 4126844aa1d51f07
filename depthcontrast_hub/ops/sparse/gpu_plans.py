# mypy: allow-untyped-defs
# ruff: noqa: ANN001, ANN202
"""The layouts of a table that the Triton products read. Nothing here waits for the GPU."""

from functools import cache
from itertools import product
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from .gpu_maps import BLOCK

TILE_ROWS = 128
MAX_SLOTS = 32


class Tiles(NamedTuple):
    """Output rows grouped by which neighbours they have, so that a tile can skip the slots that none uses.

    Attributes:
        order: (O,) the output rows, tile after tile.
        counts: (T,) how many slots each tile uses.
        slots: (T, K), those slots first.
        sources: (T, K, TILE_ROWS) the input rows through those slots, or -1.
    """

    order: Tensor
    counts: Tensor
    slots: Tensor
    sources: Tensor


class Pairs(NamedTuple):
    """A table's pairs, by slot.

    Attributes:
        sources, targets: input rows and output rows, with unused room at the end.
        starts: (K + 1,), where each slot's pairs begin.
    """

    sources: Tensor
    targets: Tensor
    starts: Tensor


@cache
def _slot_bits(slots: int, device: torch.device) -> Tensor:
    """Each slot's bit in the sorting key. The cube's corners are occupied least, and so matter most."""
    distance = torch.tensor([sum(map(abs, offset)) for offset in product((-1, 0, 1), repeat=3)], device="cpu")
    return (1 << distance[:slots].argsort(stable=True).argsort()).to(device, torch.int32)


def group_tiles(rows: Tensor) -> Tiles:
    slots, outputs = rows.shape
    count = triton.cdiv(outputs, TILE_ROWS)
    ranks = rows.new_empty(outputs)
    _rank_masks[(triton.cdiv(outputs, BLOCK),)](
        rows, _slot_bits(slots, rows.device), ranks, slots, outputs, BLOCK
    )
    shapes = ((count,), (count, slots), (count, slots, TILE_ROWS))
    tiles = Tiles(ranks.argsort(stable=True), *map(rows.new_empty, shapes))
    _compact_slots[(count,)](rows, *tiles, slots, outputs, MAX_SLOTS, TILE_ROWS)
    return tiles


@triton.jit(do_not_specialize=["slots", "outputs"])
def _rank_masks(rows, slot_bits, ranks, slots, outputs, BLOCK: tl.constexpr):
    """A mask's rank in the Gray code, where neighbours in the order differ in few slots."""
    output = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = output < outputs
    rank = tl.zeros((BLOCK,), tl.int32)
    for slot in range(slots):
        present = tl.load(rows + slot * outputs.to(tl.int64) + output, live, -1) >= 0
        rank ^= tl.where(present, 2 * tl.load(slot_bits + slot) - 1, 0)
    tl.store(ranks + output, rank, live)


@triton.jit(do_not_specialize=["slots", "outputs"])
def _compact_slots(
    rows, order, counts, tile_slots, sources, slots, outputs, SLOTS: tl.constexpr, ROWS: tl.constexpr
):
    tile = tl.program_id(0).to(tl.int64)
    lane, slot = tl.arange(0, ROWS), tl.arange(0, SLOTS)
    live = tile * ROWS + lane < outputs
    output = tl.load(order + tile * ROWS + lane, live, 0)
    table = rows + slot.to(tl.int64)[:, None] * outputs + output[None, :]
    source = tl.load(table, (slot < slots)[:, None] & live[None, :], -1)
    used = tl.max(source, 1) >= 0
    place = tile * slots + tl.cumsum(used.to(tl.int32), 0) - 1
    tl.store(counts + tile, tl.sum(used.to(tl.int32), 0))
    tl.store(tile_slots + place, slot, used)
    tl.store(sources + place[:, None] * ROWS + lane[None, :], source, used[:, None])


def list_pairs(rows: Tensor) -> Pairs:
    slots, outputs = rows.shape
    ends = (rows >= 0).flatten().cumsum(0)
    pairs = Pairs(rows.new_empty(len(ends)), rows.new_empty(len(ends)), ends.new_zeros(slots + 1))
    _list[triton.cdiv(outputs, BLOCK), slots](rows, ends, *pairs, outputs, BLOCK)
    return pairs


@triton.jit(do_not_specialize=["outputs"])
def _list(rows, ends, sources, targets, starts, outputs, BLOCK: tl.constexpr):
    output = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    slot = tl.program_id(1).to(tl.int64)
    source = tl.load(rows + slot * outputs + output, output < outputs, -1)
    place = tl.load(ends + slot * outputs + output, output < outputs, 0) - 1
    tl.store(sources + place, source, source >= 0)
    tl.store(targets + place, output, source >= 0)
    if tl.program_id(0) == 0:
        tl.store(starts + slot + 1, tl.load(ends + (slot + 1) * outputs - 1))
