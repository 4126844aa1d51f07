# mypy: allow-untyped-defs
# ruff: noqa: ANN001, ANN202
"""Encodes balls with two tiled matrix products: one gathers as it loads, the other pools as it stores.

Of the three layers' activations, only the second's ever reach memory.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad

from ..grouping import Balls
from . import Folded

_MAX_HIDDEN_ELEMENTS = 1 << 28
_ALIGNMENT = 16


def encode_balls(
    balls: Balls, projected: Tensor, for_offsets: Tensor, second: Folded, third: Folded
) -> Tensor:
    members = balls.members
    k = max(16, triton.next_power_of_2(members.shape[1]))
    if k != members.shape[1]:
        members = torch.cat([members, members[:, :1].expand(-1, k - members.shape[1])], 1)
    if extra := -len(second.bias) % _ALIGNMENT:  # Wide loads need aligned rows.
        second = Folded(pad(second.weight, (0, 0, 0, extra)), pad(second.bias, (0, extra)))
        third = Folded(pad(third.weight, (0, extra)), third.bias)
    second_weight, third_weight = (layer.weight.to(projected.dtype).contiguous() for layer in (second, third))

    pooled = projected.new_empty(len(members), len(third.bias))
    step = max(1, _MAX_HIDDEN_ELEMENTS // (k * len(second.bias) * _ALIGNMENT)) * _ALIGNMENT
    hidden = projected.new_empty(min(step, len(members)) * k, len(second.bias))
    for part, centres, out in zip(
        members.split(step), balls.centres.split(step), pooled.split(step), strict=True
    ):
        gathering = (part, balls.xyz, centres, for_offsets, balls.scale, k, len(projected) - 1)
        _launch(projected, second_weight, second.bias, hidden, part.numel(), gathering, pool=1)
        _launch(
            hidden, third_weight, third.bias, out, part.numel(), (None, None, None, None, 0.0, k, 0), pool=k
        )
    return pooled


def _launch(
    inputs: Tensor,
    weight: Tensor,
    bias: Tensor,
    out: Tensor,
    count: int,
    gathering: tuple[object, ...],
    *,
    pool: int,
) -> None:
    width, depth = weight.shape
    # IEEE float32 products run without tensor cores, where large tiles only spill registers.
    rows, deep = (64, 16) if inputs.dtype == torch.float32 else (128, 32)
    columns = 128 if rows == 128 and width % 128 == 0 else 64
    grid = (triton.cdiv(count, rows) * triton.cdiv(width, columns),)
    _layer[grid](
        inputs,
        weight,
        bias,
        out,
        count,
        depth,
        width,
        *gathering,
        pool,
        rows,
        columns,
        deep,
        num_warps=columns // 16,
        num_stages=3,
    )


@triton.jit(do_not_specialize=["count", "k", "last_source"])
def _layer(
    inputs,
    weight,
    bias,
    out,
    count,
    depth,
    width,
    members,
    xyz,
    centres,
    for_offsets,
    scale,
    k,
    last_source,
    POOL: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEEP: tl.constexpr,
):
    """relu(a @ weight.T + bias), maximised over each POOL rows. With `members`, a is a ball's first layer."""
    across = tl.cdiv(width, COLUMNS)
    tile = (tl.program_id(0) // across).to(tl.int64)
    column = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)
    wanted = column[None, :] < width
    source = tl.minimum(tile * ROWS + tl.arange(0, ROWS), count - 1)
    if members is not None:
        centre = centres + 3 * (source.to(tl.int32) // k)
        source = tl.load(members + source)
        dx = ((tl.load(xyz + 3 * source) - tl.load(centre)) * scale)[:, None]
        dy = ((tl.load(xyz + 3 * source + 1) - tl.load(centre + 1)) * scale)[:, None]
        dz = ((tl.load(xyz + 3 * source + 2) - tl.load(centre + 2)) * scale)[:, None]
        source = tl.minimum(source, last_source)

    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, depth, DEEP):
        inner = start + tl.arange(0, DEEP)
        present = inner < depth
        a = tl.load(inputs + source[:, None] * depth + inner[None, :], mask=present[None, :], other=0.0)
        if members is not None:
            z = a.to(tl.float32)
            z += dx * tl.load(for_offsets + inner, mask=present, other=0.0)[None, :]
            z += dy * tl.load(for_offsets + depth + inner, mask=present, other=0.0)[None, :]
            z += dz * tl.load(for_offsets + 2 * depth + inner, mask=present, other=0.0)[None, :]
            a = tl.where(z < 0, 0.0, z).to(a.dtype)
        b = tl.load(
            weight + column[None, :] * depth + inner[:, None], mask=wanted & present[:, None], other=0.0
        )
        total = tl.dot(a, b, total, input_precision="ieee")

    if POOL > 1:
        total = tl.max(tl.reshape(total, (ROWS // POOL, POOL, COLUMNS)), 1)
    total += tl.load(bias + column[None, :], mask=wanted, other=0.0)
    row = (tile * (ROWS // POOL) + tl.arange(0, ROWS // POOL))[:, None]
    tl.store(
        out + row * width + column[None, :],
        tl.where(total < 0, 0.0, total),
        mask=(row * POOL < count) & wanted,
    )
