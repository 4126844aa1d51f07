"""Depth cameras, room scanners and spinning LiDARs, with their noise and their holes."""

from __future__ import annotations

import math

import numpy as np

from .categories import Category
from .raycast import Hits, cast, rotation
from .rooms import Room
from .shapes import CATEGORY, COLOUR, POROSITY, REFLECTANCE, ROUGHNESS


def _waves(rng: np.random.Generator, xyz: np.ndarray, wavelength: float) -> np.ndarray:
    """(N,) smooth noise of unit variance at (N, 3) positions."""
    frequencies = rng.normal(0, 2 * math.pi / wavelength / math.sqrt(3), (5, 3)).astype(np.float32)
    phases = rng.uniform(0, 2 * math.pi, (5, 1)).astype(np.float32)
    return np.sin(frequencies @ xyz.T.astype(np.float32) + phases).sum(0) * math.sqrt(2 / 5)


def _surface_distance(
    rng: np.random.Generator, solids: np.ndarray, hits: Hits, directions: np.ndarray
) -> np.ndarray:
    """(R,) distances after bumps, and after the depth that rays reach into porous solids."""
    distance = np.minimum(hits.distance, 1e3)
    bumps = _waves(rng, directions * distance[:, None], 0.5) / np.maximum(hits.facing, 0.25)
    inside = rng.standard_exponential(len(distance)) * 4 * solids[hits.solid, POROSITY]
    return distance + solids[hits.solid, ROUGHNESS] * (bumps + inside)


def shaded_colour(rng: np.random.Generator, solids: np.ndarray, hits: Hits, xyz: np.ndarray) -> np.ndarray:
    """(R, 3) in [0, 1]."""
    pattern = rng.uniform(0, 0.4, len(solids))[hits.solid] ** 2 * _waves(rng, xyz, 0.25)
    light = (0.7 + 0.3 * hits.facing) * (1 + 0.12 * _waves(rng, xyz, 4.0) + pattern)
    return (solids[hits.solid, COLOUR : COLOUR + 3] * light[:, None]).clip(0, 1)


def depth_camera(
    rng: np.random.Generator, solids: np.ndarray, origin: np.ndarray, turn: np.ndarray, rays: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(N, 3) points in the camera's frame, which looks along +y with z up; colours; (N,) categories."""
    half_width = rng.uniform(0.5, 0.75)
    pixels = np.stack(
        [rng.uniform(-1, 1, rays) * half_width, np.ones(rays), rng.uniform(-0.75, 0.75, rays) * half_width], 1
    )
    length = np.sqrt(np.einsum("ij,ij->i", pixels, pixels))
    directions = pixels @ turn.T / length[:, None]
    hits = cast(solids, origin, directions)
    depth = _surface_distance(rng, solids, hits, directions) / length

    # Some rays straddle an edge, and land between the two surfaces.
    mixed = int(rays * rng.uniform(0, 0.4))
    beside = directions[:mixed] @ rotation(*rng.normal(0, 0.008, 3)).T
    jump = cast(solids, origin, beside).distance.clip(max=1e3) / length[:mixed] - depth[:mixed]
    depth[:mixed] += jump * rng.random(mixed) * (np.abs(jump) > 0.15)

    noise = rng.uniform(0.0002, 0.0014) * np.minimum(depth, 8) ** 2 + 0.001
    depth += noise * (0.6 * rng.standard_normal(rays) + _waves(rng, pixels, 0.15))
    if rng.random() < 0.5:
        step = rng.uniform(0.001, 0.003)
        depth = 1 / (step * np.round(1 / (step * depth.clip(0.1)) + 0.5))
    elif rng.random() < 0.5:
        step = rng.uniform(0.005, 0.03)
        depth = step * np.round(depth / step)

    seen = (depth > 0.3) & (depth < 10)
    if rng.random() < 0.6:
        absorbs = rng.random(len(solids)) < 0.03
        seen &= (hits.facing > rng.uniform(0, 0.2)) & ~absorbs[hits.solid] & (_waves(rng, pixels, 0.4) < 1.9)
    xyz = pixels * depth[:, None]
    return xyz[seen], shaded_colour(rng, solids, hits, xyz)[seen], solids[hits.solid[seen], CATEGORY]


def scan_from_stations(
    rng: np.random.Generator, room: Room, ray_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A tripod or handheld reconstruction: (N, 3) points in the room's frame; colours; (N,) categories."""
    solids, station_count = room.table(), int(rng.integers(2, 8))
    stations = []
    for _ in range(station_count):
        origin = np.array(room.viewpoint()[0])
        directions = rng.standard_normal((ray_count // station_count, 3)) * (1, 1, 0.6)
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        hits = cast(solids, origin, directions)
        xyz = origin + directions * _surface_distance(rng, solids, hits, directions)[:, None]
        stations.append((xyz, shaded_colour(rng, solids, hits, xyz), hits.solid))
    xyz, rgb, solid_indices = (np.concatenate(values) for values in zip(*stations, strict=True))

    half_extent = np.array([room.width, room.depth]) / 2 + rng.choice((0.2, 0.4, 1.5))
    mask = (np.abs(xyz[:, :2]) < half_extent).all(1) & (np.abs(xyz[:, 2]) < 5)
    # Glass and dark objects give no return. Floors, walls and ceilings always do.
    categories = solids[:, CATEGORY]
    dropout = np.where(categories == Category.WINDOW, 0.2, 0.02) * (categories > Category.CEILING)
    mask &= (rng.random(len(solids)) > dropout)[solid_indices]
    if rng.random() < 0.35:  # Handheld scans have holes, and seldom reach the ceiling.
        mask &= xyz[:, 2] < rng.uniform(1.8, 2.7) + 0.2 * _waves(rng, xyz, 2.0)
        mask &= _waves(rng, xyz, 1.2) < 1.7
    # Reconstruction software keeps one point per voxel, which evens out the density.
    rows = np.flatnonzero(mask)
    voxel_keys = np.floor(xyz[rows] / rng.uniform(0.025, 0.05) + 1024).astype(np.int64) @ (
        1 << 40,
        1 << 20,
        1,
    )
    rows = rows[np.unique(voxel_keys, return_index=True)[1]]
    noise = rng.uniform(0.001, 0.008) * rng.standard_normal((len(rows), 3))
    return xyz[rows] + noise, rgb[rows], categories[solid_indices[rows]]


def spinning_lidar(
    rng: np.random.Generator, solids: np.ndarray, sector: float, beams: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(N, 3) points in the sensor's frame over `sector` radians of a turn; (N,) intensities; categories."""
    low, high = ((-25, 3), (-25, 3), (-18, 3), (-25, 15), (-30, 10))[rng.integers(5)]
    elevation = np.radians(np.linspace(low, high, beams) + rng.normal(0, 0.04, beams))
    step = math.radians(rng.uniform(0.16, 0.3))
    azimuth = (
        rng.uniform(-math.pi, math.pi) + np.arange(0, sector, step)[:, None] + rng.uniform(0, step, beams)
    )
    flat = np.cos(elevation)
    rays = np.stack([flat * np.cos(azimuth), flat * np.sin(azimuth), np.sin(elevation) + 0 * azimuth], -1)
    rays = rays.reshape(-1, 3)
    beam = np.arange(len(rays)) % beams

    heading = rng.uniform(-math.pi, math.pi) if rng.random() < 0.2 else rng.normal(0, 0.05)
    directions = rays @ rotation(heading, *rng.normal(0, 0.012, 2)).T
    hits = cast(solids, np.array([0, 0, rng.uniform(1.6, 2.0)]), directions)
    distance = _surface_distance(rng, solids, hits, directions)
    distance += rng.uniform(0.004, 0.02) * rng.standard_normal(len(rays))
    distance += rng.uniform(0.004, 0.045) * rng.standard_normal(beams)[beam]
    xyz = rays * distance[:, None]
    xyz[:, 2] += rng.uniform(0, 0.012) * np.minimum(distance, 60) * _waves(rng, xyz * (1, 1, 0), 70.0)
    xyz[:, 2] += rng.uniform(0, 0.04) * _waves(rng, xyz * (1, 1, 0), 10.0)  # Camber and dips.

    reflectance = solids[hits.solid, REFLECTANCE]
    gain = rng.uniform(0.8, 1.3) * (1 + rng.uniform(0, 0.2) * rng.standard_normal(beams))[beam]
    grain = 0.025 + 0.3 * solids[hits.solid, ROUGHNESS]
    intensity = reflectance * gain * (0.75 + 0.25 * hits.facing) + grain * rng.standard_normal(len(rays))
    reach = 25 + 250 * np.sqrt(reflectance * hits.facing)
    seen = (distance > 2) & (distance < np.minimum(reach, 80)) & (rng.random(len(rays)) > 0.03)
    return xyz[seen], intensity[seen].clip(0, 1), solids[hits.solid[seen], CATEGORY]
