"""Balls of neighbours, laid out as the rows that a shared MLP reads."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad


def flat_rows(indices: Tensor, count: int) -> Tensor:
    """Turns (B, M, K) indices into scans of `count` points into (B * M, K) rows of the flattened batch."""
    first_rows = torch.arange(len(indices), device=indices.device) * count
    return (indices + first_rows[:, None, None]).flatten(0, 1)


def most_filler(rows: int) -> int:
    """Row counts round up to a multiple of this, so that few shapes occur: oneDNN compiles each new one."""
    return max(16, 1 << max(rows.bit_length() - 5, 0))


class Balls(NamedTuple):
    """The G balls of a flattened batch.

    Attributes:
        xyz: (P, 3) float32 points.
        centres: (G, 3) float32.
        members: (G, K) rows of `xyz`, padded as `ball_query` pads them.
        scale: what offsets from the centre are multiplied by.
    """

    xyz: Tensor
    centres: Tensor
    members: Tensor
    scale: float

    def offsets(self) -> Tensor:
        """(G, K, 3). Subtracting in float32 keeps them accurate however far away the ball is."""
        neighbours = self.xyz.index_select(0, self.members.flatten()).view(*self.members.shape, 3)
        return (neighbours - self.centres[:, None]) * self.scale


class Rows(NamedTuple):
    """Balls without their padding: R rows, ball after ball, then less than `most_filler(R)` of filler.

    Attributes:
        sources: (R,) the point that each row reads.
        offsets: (R, 3) float32.
        repeats: (R,) float32, how often the row occurs in the padded balls; 0 for filler.
        starts: (G + 1,) where each ball's rows begin.
    """

    sources: Tensor
    offsets: Tensor
    repeats: Tensor
    starts: Tensor


def distinct_rows(balls: Balls) -> Rows:
    """Drops the padding, which cannot change a maximum and enters batch statistics only as a count."""
    k = balls.members.shape[1]
    padding = (balls.members[:, 1:] == balls.members[:, :1]).sum(1)
    starts = pad((k - padding).cumsum(0), (1, 0))
    used = int(starts[-1])
    filler = -used % most_filler(used)
    ball = torch.repeat_interleave(k - padding, output_size=used)
    first_places = torch.arange(len(padding), device=ball.device) * k - starts[:-1]
    places = torch.arange(used, device=ball.device) + first_places.index_select(0, ball)
    sources = balls.members.flatten().index_select(0, places)
    offsets = (balls.xyz.index_select(0, sources) - balls.centres.index_select(0, ball)) * balls.scale
    repeats = offsets.new_ones(used).scatter_(0, starts[:-1], (padding + 1).float())
    return Rows(pad(sources, (0, filler)), pad(offsets, (0, 0, 0, filler)), pad(repeats, (0, filler)), starts)
