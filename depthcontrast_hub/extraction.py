"""Embeddings and features of a stream of scans, whole or in tiles."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from .errors import InputError
from .inference import Runner
from .parallel import map_in_parallel
from .preprocessing import Scan, View, make_view
from .preprocessing.scan import transformed
from .preprocessing.tiling import TILE_CELL, Tile, Tiling, make_tiling, rows_of_one_view
from .result import Lookup, ScanFeatures
from .stages import ScanStages, finest_stage, join_scan, merge_pooled, pool_scan

_MOST_BYTES_IN_MEMORY = 2 << 30


def embed_scans(runner: Runner, scans: Iterable[Scan], progress: bool) -> Iterator[Tensor]:
    """Each scan's (D,) embedding."""
    for scan, view, stages in _run_scans(runner, scans):
        if view:
            yield _checked(pool_scan(stages), scan)
        else:
            yield _run_tiles(runner, scan, make_tiling(runner.config, scan), None, progress)


def extract_scans(runner: Runner, scans: Iterable[Scan], progress: bool) -> Iterator[ScanFeatures]:
    """Each scan's embedding and features."""
    for scan, view, stages in _run_scans(runner, scans):
        own_rows = None
        if view:
            finest = finest_stage(stages)
            xyz = stages[finest].xyz
            own_rows = scan.voxel_rows if finest.endswith("0") else None
            embedding, features = _checked(pool_scan(stages), scan), join_scan(stages, xyz).float().cpu()
            positions = xyz.numpy(force=True) + view.origin
        else:
            tiling = make_tiling(runner.config, scan)
            features = _zeros(len(tiling.anchors), sum(runner.channels))
            embedding, positions = _run_tiles(runner, scan, tiling, features, progress), tiling.anchors
        k = 3 if runner.config.branch == "point" else 1
        yield ScanFeatures(
            embedding,
            torch.from_numpy(transformed(positions, scan.to_caller).astype(scan.dtype)),
            features,
            torch.from_numpy(scan.valid.copy()),
            scan.image_shape,
            _lookup=Lookup(scan.xyz[: len(scan.valid)], scan.valid, positions, k, own_rows),
        )


def _run_scans(runner: Runner, scans: Iterable[Scan]) -> Iterator[tuple[Scan, View | None, ScanStages]]:
    """Each scan with its view and stages, or with None and no stages if it needs tiles."""

    def with_view(scan: Scan) -> tuple[Scan, View | None]:
        rows = rows_of_one_view(runner.config, scan)
        return scan, None if rows is None else make_view(runner.config, scan, rows)

    viewed = map_in_parallel(with_view, scans, lambda scan: scan.xyz.nbytes)
    for batch in runner.batches(viewed, lambda pair: pair[0].count):
        stages = iter(runner([view for _, view in batch if view]))
        for scan, view in batch:
            yield scan, view, next(stages) if view else {}


def _run_each_tile(runner: Runner, scan: Scan, tiling: Tiling) -> Iterator[tuple[Tile, View, ScanStages]]:
    views = ((tile, make_view(runner.config, scan, rows, TILE_CELL)) for tile, rows in tiling)
    for batch in runner.batches(views, lambda pair: len(pair[1].rows)):
        for (tile, view), stages in zip(batch, runner([view for _, view in batch]), strict=True):
            yield tile, view, stages


def _run_tiles(runner: Runner, scan: Scan, tiling: Tiling, features: Tensor | None, progress: bool) -> Tensor:
    """Returns the scan's embedding, and adds each tile's share to `features` (M, C) at the anchors."""
    from tqdm import tqdm

    done = _run_each_tile(runner, scan, tiling)
    bar = tqdm(done, total=len(tiling.tiles), unit="tile", delay=1, leave=False, disable=not progress)
    embedding, covered = None, 0.0
    for tile, view, stages in bar:
        share = float(tile.weights.sum())
        pooled = _checked(pool_scan(stages), scan)
        covered += share
        embedding = (
            pooled if embedding is None else merge_pooled(embedding, pooled, share / covered, runner.channels)
        )
        if features is not None:
            anchors, weights = (torch.from_numpy(values[tile.weights > 0]) for values in tile)
            xyz = torch.from_numpy(tiling.anchors[anchors.numpy()] - view.origin).float()
            joined = join_scan(stages, xyz.to(runner.device)).cpu().float()
            features.index_add_(0, anchors, joined.mul_(weights[:, None]))
    assert embedding is not None
    return embedding


def _checked(embedding: Tensor, scan: Scan) -> Tensor:
    embedding = embedding.cpu()
    if not embedding.isfinite().all():
        raise InputError(
            f"the features of {scan.name} are not finite: the weights have diverged, or 16 bits overflowed; "
            "for the latter, load the encoder with dtype=torch.float32"
        )
    return embedding


def _zeros(rows: int, channels: int) -> Tensor:
    """Float32 zeros, kept in a temporary file if they are too many for memory."""
    size = 4 * rows * channels
    if size <= _MOST_BYTES_IN_MEMORY:
        return torch.from_numpy(np.zeros((rows, channels), np.float32))
    folder = tempfile.gettempdir()
    if shutil.disk_usage(folder).free < size:
        raise InputError(
            f"the features take {size / 1e9:.0f} GB, which {folder} does not have free; "
            "point TMPDIR at a larger disk, or choose fewer layers"
        )
    with tempfile.TemporaryFile() as file:
        return torch.from_numpy(np.memmap(file, np.float32, "w+", shape=(rows, channels)))
