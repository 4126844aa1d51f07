"""Pools a scan's features in one pass. Importing this module imports numba."""

import numpy as np

from .cpu_runtime import kernel


@kernel
def maximum_and_mean(rows: np.ndarray) -> np.ndarray:
    """(2C,) float32: the column maxima and then the column means of (M, C) `rows`."""
    count, width = rows.shape
    pooled, sums = np.empty(2 * width, np.float32), np.zeros(width)
    pooled.fill(-np.inf)
    for row in range(count):
        for column in range(width):
            value = rows[row, column]
            pooled[column] = value if value > pooled[column] or value != value else pooled[column]
            sums[column] += value
    for column in range(width):
        pooled[width + column] = sums[column] / count
    return pooled
