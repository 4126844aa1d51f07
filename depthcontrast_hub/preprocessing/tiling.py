"""Cuts a large indoor scan into overlapping tiles whose weights sum to one everywhere."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..config import EncoderConfig
from .sampling import OFF_GRID
from .scan import Scan

# Thinning a tile to one point per cell keeps the dense ground under a scanner from using up the sample.
TILE_CELL = 0.025
# The points of a group of tiles are found in one pass over the scan. Groups grow only to bound the passes.
_GROUP_POINTS = 1 << 20
_MOST_GROUPS = 16

# Lengths in units of the tile size. A tile is half as tall as it is wide, so that it holds about one storey.
_ROOM = np.array([1.5, 1.5, 1.0])
TILE_SHAPE = np.array([1.0, 1.0, 0.5])
_ANCHOR_SPACING = {"point": 1 / 32, "voxel": 1 / 80}
_STRAY_DISTANCE = 0.25
_MOST_STRAYS = 250

# Lengths in units of a tile's side along the axis in question.
_OVERLAP = 0.25
_BLEND = 0.2
_LONGEST = 1.25
_WIDEST_SPARSE_TILE = 100
# So few points all become centres at every level, however far apart they lie.
_SPARSE_TILE_POINTS = 256


def rows_of_one_view(config: EncoderConfig, scan: Scan) -> np.ndarray | None:
    """The scan's rows, less a few strays far outside a room, or None if the scan needs tiles."""
    if config.tile_size is None:
        return scan.rows
    room = _ROOM * config.tile_size
    if (np.ptp(scan.bounds(), axis=0) <= room).all():
        return scan.rows
    limits = _without_extremes(scan, min(scan.count // 100, _MOST_STRAYS))
    if (limits[1] - limits[0] > room).any():
        return None
    margin = _STRAY_DISTANCE * config.tile_size
    return np.concatenate(list(scan.chunks_within(limits + np.array([[-margin], [margin]]))))


def _without_extremes(scan: Scan, count: int) -> np.ndarray:
    """The scan's (2, 3) bounds once `count` points are left out at each end of each axis."""
    limits = np.empty((2, 3))
    for axis in range(3):
        ends = scan.xyz[:0, axis]
        for rows in scan.chunks():
            ends = np.sort(np.concatenate([ends, scan.xyz[:, axis][rows]]))
            ends = np.delete(ends, slice(count + 1, -count - 1))
        limits[:, axis] = ends[[count, -1 - count]]
    return limits


class Tile(NamedTuple):
    """Some anchors (A,), and this tile's share (A,) in the features of each."""

    anchors: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True, eq=False)
class Tiling:
    """Tiles are sets of small grid cells. Their features are blended at one anchor per occupied cell.

    Attributes:
        corner, spacing: of the grid.
        keys: (M,) the occupied cells, sorted.
        counts: (M,) the number of points in each.
        anchors: (M, 3) float64, the mean of each cell's points.
    """

    scan: Scan
    corner: np.ndarray
    spacing: float
    keys: np.ndarray
    counts: np.ndarray
    anchors: np.ndarray
    tiles: list[Tile]

    def __iter__(self) -> Iterator[tuple[Tile, np.ndarray]]:
        """Each tile with the rows of the scan that lie in it."""
        for group in self._groups():
            if len(group) == 1:
                yield group[0], self._find_points(group, with_cells=False)[0]
                continue
            rows, cells = self._find_points(group, with_cells=True)
            for tile in group:
                yield tile, rows[self._mask([tile])[cells]]

    def _groups(self) -> Iterator[list[Tile]]:
        """Consecutive tiles within the limit on points. A tile that is over it stands alone."""
        limit = max(_GROUP_POINTS, self.scan.count // _MOST_GROUPS)
        group: list[Tile] = []
        held = 0
        for tile in self.tiles:
            points = int(self.counts[tile.anchors].sum())
            if group and held + points > limit:
                yield group
                group, held = [], 0
            group.append(tile)
            held += points
        yield group

    def _mask(self, tiles: list[Tile]) -> np.ndarray:
        """(M,) bool: the cells of these tiles."""
        mask = np.zeros(len(self.keys), bool)
        for tile in tiles:
            mask[tile.anchors] = True
        return mask

    def _find_points(self, tiles: list[Tile], *, with_cells: bool) -> np.ndarray:
        """(1 or 2, R) uint32: the rows of the scan that lie in these tiles, and perhaps their cells."""
        from .kernels import bounds
        from .tiling_kernels import find_cells

        wanted = self._mask(tiles)
        margin = np.array([[-2], [2]]) * self.spacing
        box = bounds(self.anchors, wanted) + margin
        found, end = np.empty((1 + with_cells, self.counts[wanted].sum()), np.uint32), 0
        for rows in self.scan.chunks_within(box):
            cells = find_cells(self.scan.xyz, rows, self.corner, self.spacing, self.keys)
            inside = wanted[cells]
            start, end = end, end + int(np.count_nonzero(inside))
            found[:, start:end] = [rows[inside], cells[inside]][: len(found)]
        return found[:, :end]


def make_tiling(config: EncoderConfig, scan: Scan) -> Tiling:
    from .tiling_kernels import add_offsets, cell_keys, find_cells

    assert config.tile_size is not None
    corner = scan.bounds()[0] - OFF_GRID
    spacing = _ANCHOR_SPACING[config.branch] * config.tile_size
    keys, counts = _count(cell_keys(scan.xyz, rows, corner, spacing) for rows in scan.chunks())
    offsets = np.zeros((len(keys), 3))
    for rows in scan.chunks():
        add_offsets(scan.xyz, rows, corner, find_cells(scan.xyz, rows, corner, spacing, keys), offsets)
    offsets /= counts[:, None]
    whole = Tile(np.arange(len(counts), dtype=np.int32), np.ones(len(counts), np.float32))
    tiles = list(_cut(whole, offsets / (TILE_SHAPE * config.tile_size), counts))
    return Tiling(scan, corner, spacing, keys, counts, offsets + corner, tiles)


def _count(chunks: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The distinct keys of all chunks, sorted, and how often each occurs."""
    keys = counts = np.empty(0, np.int64)
    for chunk in chunks:
        found, times = np.unique(chunk, return_counts=True)
        places = np.searchsorted(keys, found)
        known = np.searchsorted(keys, found, side="right") > places
        counts[places[known]] += times[known]
        keys, counts = (
            np.insert(keys, places[~known], found[~known]),
            np.insert(counts, places[~known], times[~known]),
        )
    return keys, counts


def _cut(whole: Tile, positions: np.ndarray, counts: np.ndarray) -> Iterator[Tile]:
    """Halves `whole` until each part is a tile. `positions` (M, 3) are in tile sides."""
    pending = [whole]
    while pending:
        tile = pending.pop()
        own = positions[tile.anchors]
        extent = np.ptp(own, axis=0)
        is_sparse = counts[tile.anchors].sum() <= _SPARSE_TILE_POINTS
        if extent.max() <= (_WIDEST_SPARSE_TILE if is_sparse else _LONGEST):
            yield tile
            continue
        along = own[:, extent.argmax()]
        along = along - _cutting_plane(along)
        ramp = np.clip(along / _BLEND + 0.5, 0, 1).astype(np.float32)
        upper_share = ramp * ramp * (3 - 2 * ramp)
        for inside, share in ((along > -_OVERLAP / 2, upper_share), (along < _OVERLAP / 2, 1 - upper_share)):
            half = Tile(tile.anchors[inside], (tile.weights * share)[inside])
            if half.weights.any():
                pending.append(half)


def _cutting_plane(along: np.ndarray) -> float:
    """An empty gap, which costs no overlap, or else a plane that leaves a whole number of equal tiles."""
    ordered = np.sort(along)
    gaps = np.flatnonzero(np.diff(ordered) > _OVERLAP)
    if len(gaps):
        gap = gaps[np.abs(gaps - len(ordered) / 2).argmin()]
        return ordered[gap : gap + 2].mean()
    length = ordered[-1] - ordered[0] - _OVERLAP
    count = math.ceil(length / (1 - _OVERLAP))
    return ordered[0] + _OVERLAP / 2 + length * (count // 2) / count
