"""Which points of each scan a view keeps. Every function takes (B, N, 3) points and a (B, N) mask."""

from __future__ import annotations

import torch
from torch import Tensor

_SHAPE_DRAWS = 32
_CENTRE_DRAWS = 100
_CENTRES_AT_ONCE = 4
_FAR_METRES = 40.0


def uniform(low: float, high: float, *shape: int, like: Tensor) -> Tensor:
    return torch.empty(shape, device=like.device).uniform_(low, high)


def take(values: Tensor, indices: Tensor) -> Tensor:
    """Rows (B, M) of (B, N, C) values, as (B, M, C)."""
    return values.gather(1, indices[..., None].expand(-1, -1, values.shape[2]))


def inside(xyz: Tensor, centres: Tensor, size: Tensor) -> Tensor:
    """(B, T, N): whether each point lies in the boxes of (B, 3) `size` around (B, T, 3) `centres`."""
    excess = (xyz.mT.contiguous()[:, None] - centres[..., None]).abs_().sub_(size[:, None, :, None] / 2)
    return excess.amax(2) <= 0


def cuboid(xyz: Tensor, keep: Tensor, smallest: float, min_points: int, full_height: bool) -> Tensor:
    """Keeps a box whose sides are `smallest` to 1 of the scan's extent, centred on one of its points.

    The box must hold more than `min_points`, or half of a scan with fewer than twice that. A scan for which
    none is found stays whole.
    """
    scans = torch.arange(len(xyz), device=xyz.device)
    shares = uniform(smallest, 1, len(xyz), _SHAPE_DRAWS, 3, like=xyz)
    ratios = shares / shares.roll(1, 2)
    compact = (torch.minimum(ratios, 1 / ratios) >= 0.75).any(2)
    size = shares[scans, compact.byte().argmax(1)] * _extent(xyz, keep)
    if full_height:
        size[:, 2] = torch.inf

    needed = (keep.sum(1) // 2).clamp(max=min_points)
    result, pending = keep.clone(), scans
    for _ in range(_CENTRE_DRAWS // _CENTRES_AT_ONCE):
        points, kept = xyz[pending], keep[pending]
        boxes = inside(points, _random_points(points, kept, _CENTRES_AT_ONCE), size[pending]) & kept[:, None]
        found, first = (boxes.sum(2) > needed[pending, None]).max(1)
        result[pending] = torch.where(found[:, None], boxes[scans[: len(pending)], first], kept)
        pending = pending[~found]
        if not len(pending):
            break
    return result


def drop_patch(xyz: Tensor, keep: Tensor, share: float) -> Tensor:
    """Erases a box of `share` of the extent around a kept point, unless nothing would be left."""
    return narrow(keep, ~inside(xyz, _random_points(xyz, keep, 1), share * _extent(xyz, keep))[:, 0])


def narrow(keep: Tensor, wanted: Tensor) -> Tensor:
    """`keep & wanted`, except in scans where that would be empty."""
    left = keep & wanted
    return torch.where(left.any(1, keepdim=True), left, keep)


def resample(xyz: Tensor, keep: Tensor, distinct: Tensor, count: int, far_first: bool) -> Tensor:
    """(B, count) rows in random order: at most (B,) `distinct` kept points, repeated at random to fill up."""
    rank = uniform(0, 1, *keep.shape, like=xyz)
    if far_first:
        rank += xyz.norm(dim=2) > _FAR_METRES
    chosen = rank.masked_fill(~keep, -1).topk(min(count, keep.shape[1]), dim=1).indices
    distinct = torch.minimum(distinct, keep.sum(1)).clamp(max=count)[:, None]
    slots = uniform(0, 1, len(xyz), count, like=xyz).argsort(1)
    repeats = torch.randint_like(slots, 2**31) % distinct
    return chosen.gather(1, torch.where(slots < distinct, slots, repeats))


def _extent(xyz: Tensor, keep: Tensor) -> Tensor:
    kept = torch.where(keep[:, None], xyz.mT, _random_points(xyz, keep, 1).mT).contiguous()
    return kept.amax(2) - kept.amin(2)


def _random_points(xyz: Tensor, keep: Tensor, count: int) -> Tensor:
    """(B, count, 3) kept points."""
    running = keep.cumsum(1)
    places = torch.randint(2**31, (len(xyz), count), device=xyz.device) % running[:, -1:]
    return take(xyz, torch.searchsorted(running, places + 1))
