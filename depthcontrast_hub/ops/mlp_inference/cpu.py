"""Encodes balls a cache-sized chunk at a time, skipping padded neighbours and repeated centres."""

import numpy as np
import torch
from torch import Tensor

from ..grouping import Balls, distinct_rows
from ..linear import linear
from ..mlp_passes import cpu as passes
from . import Folded

_ROWS_PER_THREAD = 2048
_MAX_ROWS = 32768
_SHAPES = 8  # Chunks come in this many lengths, as oneDNN generates code for each new one.


def encode_balls(
    balls: Balls, projected: Tensor, for_offsets: Tensor, second: Folded, third: Folded
) -> Tensor:
    # Sampling repeats its first point once a small cloud runs out.
    is_new = torch.ones_like(balls.members[:, 0], dtype=torch.bool)
    is_new[1:] = (balls.centres[1:] != balls.centres[:-1]).any(1) | (
        balls.members[1:, 0] != balls.members[:-1, 0]
    )
    if is_new.all():
        return _encode(balls, projected, for_offsets, second, third)
    distinct = balls._replace(centres=balls.centres[is_new], members=balls.members[is_new])
    return _encode(distinct, projected, for_offsets, second, third).index_select(0, is_new.cumsum(0) - 1)


def _encode(balls: Balls, projected: Tensor, for_offsets: Tensor, second: Folded, third: Folded) -> Tensor:
    sources, offsets, _, starts = distinct_rows(balls)
    bounds = starts.numpy()
    chunk = min(_ROWS_PER_THREAD * torch.get_num_threads(), _MAX_ROWS)
    step = chunk // _SHAPES
    gathered = projected.new_zeros(chunk, projected.shape[1])
    second_weight, third_weight = second.weight.to(projected.dtype), third.weight.to(projected.dtype)
    positive = torch.ones_like(third.bias)
    pooled, first = [], 0
    while first < len(balls.centres):
        last = int(np.searchsorted(bounds, bounds[first] + chunk, side="right")) - 1
        start, stop = int(bounds[first]), int(bounds[last])
        passes.gather(
            projected,
            for_offsets,
            sources[start:stop],
            offsets[start:stop],
            gathered[: stop - start],
            floor=0,
        )
        hidden = linear(gathered[: -(-(stop - start) // step) * step], second_weight, second.bias, relu=True)
        best, _ = passes.pool(
            linear(hidden, third_weight, third.bias), starts[first : last + 1] - start, positive
        )
        pooled.append(best)
        first = last
    return torch.cat(pooled).relu_()
