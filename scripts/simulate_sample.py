"""Simulates the demo's room: python scripts/simulate_sample.py"""

from pathlib import Path
from random import Random

import numpy as np

from depthcontrast_hub import PointCloud
from depthcontrast_hub.io import write_ply
from training.simulator.raycast import cast
from training.simulator.rooms import Room
from training.simulator.sensors import shaded_colour

SEED, STATIONS, RAYS, CELL_METRES = 6, 24, 40_000, 0.03


def open_room(seed: int) -> PointCloud:
    """A room scanned from many places, without its ceiling and two of its walls."""
    room, rng = Room(Random(seed)), np.random.default_rng(seed)
    solids, points, colours = room.table(), [], []
    for _ in range(STATIONS):
        origin, directions = (
            np.array([*room.viewpoint()[0][:2], rng.uniform(1, 2.2)]),
            rng.normal(size=(RAYS, 3)),
        )
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        hits = cast(solids, origin, directions)
        points.append(origin + directions * hits.distance.clip(max=100)[:, None])
        colours.append(shaded_colour(rng, solids, hits, points[-1]))
    xyz, rgb = np.concatenate(points), np.concatenate(colours)
    half = np.array([room.width, room.depth]) / 2
    shown = (
        (xyz[:, :2] > 0.15 - half).all(1) & (xyz[:, :2] < half + 0.01).all(1) & (np.abs(xyz[:, 2] - 1) < 1.25)
    )
    xyz, rgb = xyz[shown] + rng.normal(0, 0.002, (shown.sum(), 3)), rgb[shown]
    rows = np.unique(np.floor(xyz / CELL_METRES + 0.5) @ (1, 1e3, 1e6), return_index=True)[1]
    return PointCloud(xyz[rows].astype(np.float32), rgb[rows])


if __name__ == "__main__":
    cloud = open_room(SEED)
    write_ply(Path(__file__).parents[1] / "depthcontrast_hub" / "samples" / "room.ply", cloud.xyz, cloud.rgb)
