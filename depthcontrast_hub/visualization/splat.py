"""Draws points as discs, nearest in front. Importing this module imports numba."""

import numpy as np

from ..ops.cpu_runtime import kernel


@kernel
def splat(seen: np.ndarray, radii: np.ndarray, depth: np.ndarray, owner: np.ndarray) -> None:
    """Fills `depth` and `owner` (H, W) from `seen` (N, 3), the column, row and depth of points in pixels."""
    height, width = depth.shape
    for point in range(len(seen)):
        x, y, z, radius = seen[point, 0], seen[point, 1], seen[point, 2], radii[point]
        for row in range(max(int(y - radius), 0), min(int(y + radius) + 1, height)):
            for column in range(max(int(x - radius), 0), min(int(x + radius) + 1, width)):
                squared = (column + 0.5 - x) ** 2 + (row + 0.5 - y) ** 2
                # Discs recede towards their rim, so that each pixel shows the point closest to it.
                distance = z + np.sqrt(squared)
                if squared <= radius * radius and distance < depth[row, column]:
                    depth[row, column], owner[row, column] = distance, point
