"""Headerless float32 .bin files: KITTI (4 values a point), nuScenes (5) and mmdetection3d (6)."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..cloud import PointCloud
from ..errors import ReadError
from .columns import guess_columns, stated_columns
from .fields import build_cloud, pick_fields

if TYPE_CHECKING:
    from .options import ReadOptions

_USUAL_WIDTHS = (3, 4, 5, 6)
_NUSCENES_WIDTH = 5
_PERIODS = range(2, 13)
_SAMPLE = 27_720  # A multiple of every period.
_BINS = 12
_LARGEST_PLAUSIBLE = 1e8
_NAME_THE_COLUMNS = (
    "name its columns with columns= (--columns): x,y,z,intensity for KITTI, "
    "x,y,z,intensity,_ for nuScenes, x,y,z,r,g,b for mmdetection3d"
)


def read(path: Path, options: ReadOptions) -> PointCloud:
    if path.stat().st_size % 4:
        raise ReadError("it is truncated, or not float32: its size is not a multiple of 4 bytes")
    values = np.asarray(np.memmap(path, "<f4", "r"))
    names = stated_columns(options)
    width = len(names) if names else _find_width(values, path)
    if len(values) % width:
        raise ReadError(
            f"its {len(values):,} float32 values do not make whole points of {width}, so it is truncated "
            f"or has another width; if the latter, {_NAME_THE_COLUMNS}"
        )
    table = values.reshape(-1, width)
    return build_cloud(pick_fields(names or guess_columns(table), table.T), options)


def _find_width(values: np.ndarray, path: Path) -> int:
    """Size alone seldom settles it: one KITTI sweep in five also divides into nuScenes points."""
    sample = values[:_SAMPLE]
    finite = sample[np.isfinite(sample)]
    if (np.abs(finite) > _LARGEST_PLAUSIBLE).any():
        raise ReadError(f"its bytes do not look like float32 points; if they are, {_NAME_THE_COLUMNS}")
    period = _period(sample)
    if period is None and path.name.lower().endswith(".pcd.bin"):
        return _NUSCENES_WIDTH
    widths = [period] if period else [width for width in _USUAL_WIDTHS if len(values) % width == 0]
    if len(widths) != 1:
        raise ReadError(
            f"it is unclear how many of its {len(values):,} values make a point; {_NAME_THE_COLUMNS}"
        )
    return widths[0]


def _period(values: np.ndarray) -> int | None:
    """The width at which columns differ most in their distributions, or None if no width stands out.

    A wrong width mixes the columns, and so blurs them; a multiple of the right one adds nothing.
    """
    values = np.nan_to_num(values)
    bins = np.searchsorted(np.quantile(values, np.linspace(0, 1, _BINS + 1)[1:-1]), values)
    evidence = {period: _evidence(bins, period) for period in _PERIODS}
    best = max(evidence.values())
    period = next(period for period in _PERIODS if evidence[period] >= best - 0.05 * abs(best))
    return period if best > 100 and period >= 3 else None


def _evidence(bins: np.ndarray, period: int) -> float:
    """The G statistic of bin against column, less twice what chance alone would give."""
    cells = np.arange(len(bins)) % period * _BINS + bins
    observed = np.bincount(cells, minlength=period * _BINS).reshape(period, _BINS)
    expected = np.outer(observed.sum(axis=1), observed.sum(axis=0)) / len(bins)
    seen = observed > 0
    statistic = 2 * (observed[seen] * np.log(observed[seen] / expected[seen])).sum()
    return float(statistic) - 2 * (period - 1) * (_BINS - 1)
