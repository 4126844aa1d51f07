"""Pools and joins the stages of a forward pass, differentiably, for point and voxel networks alike."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from .ops import dispatch
from .ops.interpolate import Source, interpolate_joined
from .ops.nearest import nearest_neighbours
from .structures import EncoderOutput, Stage

ScanStages = dict[str, Stage]
"""The chosen stages of one scan, without a batch axis: xyz (M, 3) and features (M, C).

`pool_scan` and `join_scan` also take, and then keep, the batch axis that `group_scans` may leave.
"""


def pool_stages(output: EncoderOutput, layers: Sequence[str]) -> Tensor:
    """(B, 2C) float32: the maximum and the mean of each of `layers`, joined."""
    if whole := _unpadded(output, layers):
        return pool_scan(whole)
    return torch.stack([pool_scan(stages) for stages in split_scans(output, layers)])


def join_stages(output: EncoderOutput, layers: Sequence[str], xyz: Tensor | Sequence[Tensor]) -> Tensor:
    """The features of `layers` at given positions.

    Args:
        xyz: (B, Q, 3), or one (Q_b, 3) tensor per scan, in the frame of the batch.

    Returns:
        (Q_0 + Q_1 + ..., C), scan after scan.
    """
    return torch.cat([join_scan(*group).flatten(0, -2) for group in group_scans(output, layers, xyz)])


def group_scans(
    output: EncoderOutput, layers: Sequence[str], xyz: Tensor | Sequence[Tensor]
) -> list[tuple[ScanStages, Tensor]]:
    """Each scan's stages with its part of `xyz`, or on a GPU one pair for a whole unpadded batch."""
    if isinstance(xyz, Tensor) and (whole := _unpadded(output, layers)):
        return [(whole, xyz)]
    return list(zip(split_scans(output, layers), xyz, strict=True))


def _unpadded(output: EncoderOutput, layers: Sequence[str]) -> ScanStages | None:
    """A GPU's point stages, if they need no splitting. Scan by scan, it would spend its time on launches."""
    if not dispatch.uses_triton(output.xyz):
        return None
    stages = {name: output.stages[name] for name in layers}
    is_whole = all(stage.coords is None and _own_rows(stage.xyz).all() for stage in stages.values())
    return stages if is_whole else None


def _own_rows(xyz: Tensor) -> Tensor:
    """(B, M) bool. Cyclic padding and exhausted sampling both begin by repeating the first point."""
    return (xyz == xyz[:, :1]).all(2).cumsum(1) == 1


def split_scans(output: EncoderOutput, layers: Sequence[str]) -> list[ScanStages]:
    """Each scan's own rows of `layers`. The centres that pad a small cloud are left out."""
    if len(output.pooled) == 1 and output.stages[layers[0]].coords is not None:
        return [{name: output.stages[name] for name in layers}]
    split = [_split(output.stages[name]) for name in layers]
    return [dict(zip(layers, stages, strict=True)) for stages in zip(*split, strict=True)]


def _split(stage: Stage) -> list[Stage]:
    if stage.coords is None:
        counts = _own_rows(stage.xyz).sum(1).tolist()
        scans = zip(stage.xyz, stage.features, counts, strict=True)
        return [Stage(xyz[:count], features[:count]) for xyz, features, count in scans]
    scan = stage.coords[:, 0]
    parts = [stage.xyz, stage.features, stage.coords]
    if (scan[1:] < scan[:-1]).any():
        order = scan.argsort(stable=True)
        parts = [part[order] for part in parts]
    counts = scan.bincount().tolist()
    return [Stage(*own) for own in zip(*(part.split(counts) for part in parts), strict=True)]


def pool_scan(stages: ScanStages) -> Tensor:
    """(2C,) float32: the maximum and the mean of each stage, joined."""
    features = [stage.features.float() for stage in stages.values()]
    if dispatch.suits_numba(*features) and features[0].ndim == 2:
        from .ops.cpu_pooling import maximum_and_mean

        return torch.from_numpy(
            np.concatenate([maximum_and_mean(rows.contiguous().numpy()) for rows in features])
        )
    return torch.cat([pooled for rows in features for pooled in (rows.amax(-2), rows.mean(-2))], -1)


def merge_pooled(first: Tensor, second: Tensor, share: float, channels: Sequence[int]) -> Tensor:
    """Merges two results of `pool_scan`, for stages this wide. `second` has this `share` in the means."""
    is_maximum = torch.cat([torch.arange(2 * width, device=first.device) < width for width in channels])
    return torch.where(is_maximum, first.maximum(second), first.lerp(second, share))


def finest_stage(stages: Mapping[str, Stage]) -> str:
    """The name of the stage whose positions lie closest together."""
    if next(iter(stages.values())).coords is None:
        return max(stages, key=lambda name: stages[name].xyz.shape[-2])
    # A voxel stage's name ends in its level. Row counts would mislead: strided convolution adds voxels.
    return min(stages, key=lambda name: name[-1])


def join_scan(stages: ScanStages, xyz: Tensor) -> Tensor:
    """(Q, C): the stages side by side at positions `xyz` (Q, 3).

    The finest voxels give a position the features of the one it lies in, or else of the nearest.
    Everything else is interpolated from the three nearest rows.
    """
    finest = stages[finest_stage(stages)]
    searches: list[tuple[Tensor, tuple[Tensor, Tensor]]] = []
    sources = []
    for stage in stages.values():
        if torch.equal(stage.xyz, xyz):
            sources.append(Source(_batched(stage.features), None))
            continue
        found = next((found for searched, found in searches if torch.equal(searched, stage.xyz)), None)
        if found is None:
            k = 1 if stage.coords is not None and torch.equal(stage.xyz, finest.xyz) else 3
            found = nearest_neighbours(_batched(xyz), _batched(stage.xyz), k)
            searches.append((stage.xyz, found))
        sources.append(Source(_batched(stage.features), found))
    joined = interpolate_joined(sources)
    return joined if xyz.ndim == 3 else joined[0]


def _batched(rows: Tensor) -> Tensor:
    return rows if rows.ndim == 3 else rows[None]
