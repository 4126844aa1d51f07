"""Simulated scans of rooms, single objects and streets. A scan depends only on its seed."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from random import Random

import numpy as np

from depthcontrast_hub.cloud import PointCloud
from depthcontrast_hub.errors import InputError

from ..schedule import require_positive
from . import artefacts, clutter, furniture, street_objects
from .detailed_rooms import DetailedRoom
from .raycast import cast, rotation
from .rooms import Maker, Room
from .sensors import depth_camera, scan_from_stations, shaded_colour, spinning_lidar
from .shapes import CATEGORY, CENTRE, HALF_SIZE, POROSITY, Shape
from .streets import street

_OBJECTS: tuple[Maker, ...] = (
    *(partial(make, things=0) for make in furniture.SURFACES),
    *furniture.PLAIN,
    *(
        clutter.turned,
        clutter.turned,
        clutter.lamp,
        clutter.screen,
        clutter.laptop,
        clutter.door,
        clutter.window,
    ),
    *(street_objects.car, street_objects.truck, street_objects.bicycle),
    *(clutter.assembly,) * 2,
    *(artefacts.jointed,) * 7,
    *(artefacts.streamlined, artefacts.framed, artefacts.hollow) * 3,
)


@dataclass(eq=False, repr=False, kw_only=True)
class SimulatedScan(PointCloud):
    """A cloud with the (N,) `Category` of the solid that each point lies on."""

    categories: np.ndarray


@dataclass(frozen=True)
class Simulator:
    """What the simulated scans hold."""

    rays: int = 50_000
    """Rays per room or object."""
    objects: float = 0.2
    """The share of indoor scans that are single objects in the unit sphere."""
    sector: float = 360.0
    """Degrees of a LiDAR's turn that one scan covers."""
    detailed_rooms: float = 0.0
    """The probability that a room has recessed doors and windows, columns, beams and boards."""
    whole_rooms: float = 0.0
    """The probability that a room is scanned whole, with twice the rays, rather than as a depth frame."""

    def __post_init__(self) -> None:
        require_positive(self, "sector")
        if self.rays < 64 or self.sector > 360:
            raise InputError("the simulator needs at least 64 rays and a sector of at most 360 degrees")
        for name in ("detailed_rooms", "whole_rooms"):
            if not 0 <= getattr(self, name) <= 1:
                raise InputError(f"simulator.{name} must be between 0 and 1, got {getattr(self, name)}")

    def scan(self, seed: tuple[int, ...], lidar: bool) -> SimulatedScan:
        """Points in metres with z up, with intensity for LiDAR and with colour otherwise."""
        rng = np.random.default_rng(seed)
        single_object = rng.random() < self.objects
        while True:
            if lidar:
                cloud = street_scan(rng, self.sector)
            else:
                cloud = object_scan(rng, self.rays) if single_object else self._scan_room(rng)
            # A sensor that was placed inside something sees next to nothing.
            if len(cloud) >= min(self.rays / 4, 20 * self.sector) and np.ptp(cloud.xyz, axis=0).max() > 1:
                return cloud

    def _scan_room(self, rng: np.random.Generator) -> SimulatedScan:
        # A probability of zero draws no number, so a run without these settings resumes on the same scans.
        is_detailed, is_whole = (
            probability > 0 and rng.random() < probability
            for probability in (self.detailed_rooms, self.whole_rooms)
        )
        room_class = DetailedRoom if is_detailed else Room
        if is_whole:
            return scan_whole_room(rng, 2 * self.rays, room_class)
        return room_scan(rng, self.rays, room_class=room_class)


def _layout_random(rng: np.random.Generator) -> Random:
    return Random(int(rng.integers(2**63)))  # Far quicker than numpy for one number at a time.


def room_scan(
    rng: np.random.Generator, rays: int, cameras: int | None = None, room_class: type[Room] = Room
) -> SimulatedScan:
    """One depth frame, level or as the camera was held, or several frames fused in the room's frame."""
    room = room_class(_layout_random(rng))
    solids = room.table()
    cameras = cameras or (3 if rng.random() < 0.1 else 1)
    frames = []
    for _ in range(cameras):
        position, yaw = room.viewpoint()
        pitch, roll = rng.uniform(-0.55, 0.0), rng.normal(0, 0.03)
        turn = rotation(yaw, pitch, roll)
        xyz, rgb, categories = depth_camera(rng, solids, np.array(position), turn, rays // cameras)
        if cameras > 1:
            xyz = xyz @ turn.T + position
        elif rng.random() < 0.4:
            xyz = xyz @ rotation(0.0, pitch, roll).T
        frames.append((xyz, rgb, categories))
    xyz, rgb, categories = (np.concatenate(parts) for parts in zip(*frames, strict=True))
    return SimulatedScan(xyz.astype(np.float32), rgb, categories=categories)


def scan_whole_room(
    rng: np.random.Generator, ray_count: int, room_class: type[Room] = DetailedRoom
) -> SimulatedScan:
    """All of a room at a random heading, with its floor at z = 0."""
    xyz, rgb, categories = scan_from_stations(rng, room_class(_layout_random(rng)), ray_count)
    xyz = xyz @ rotation(rng.uniform(-math.pi, math.pi), 0.0, 0.0).T
    return SimulatedScan(xyz.astype(np.float32), rgb, categories=categories)


def object_scan(rng: np.random.Generator, rays: int) -> SimulatedScan:
    """One object seen from all sides, scaled to the unit sphere."""
    thing = Shape(_layout_random(rng))
    thing.random.choice(_OBJECTS)(thing)
    solids = thing.table()
    if rng.random() < 0.5:  # Points that are drawn from a mesh lie on its hidden faces too.
        solids[:, POROSITY] = solids[:, POROSITY].clip(min=0.6)
    centres, halves = solids[:, CENTRE : CENTRE + 3], solids[:, HALF_SIZE : HALF_SIZE + 3]
    low, high = (centres - halves).min(0), (centres + halves).max(0)
    corners = np.array([(x, y, z) for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)])
    sides = []
    for corner in corners + rng.normal(0, 0.3, (8, 3)):
        origin = (low + high) / 2 + 2 * corner * (high - low).max()
        directions = rng.uniform(low, high, (rays // 8, 3)) - origin
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        hits = cast(solids, origin, directions)
        seen = np.isfinite(hits.distance)
        xyz = origin + directions * np.where(seen, hits.distance, 0)[:, None]
        rgb = shaded_colour(rng, solids, hits, xyz)
        sides.append((xyz[seen], rgb[seen], solids[hits.solid[seen], CATEGORY]))
    xyz, rgb, categories = (np.concatenate(parts) for parts in zip(*sides, strict=True))
    stretch = np.exp(rng.normal(0, 0.15, 3))
    xyz = (xyz - (low + high) / 2) * stretch @ rotation(rng.integers(4) * math.pi / 2, 0.0, 0.0).T
    xyz /= np.linalg.norm(xyz, axis=1).max(initial=1e-6)
    return SimulatedScan(xyz.astype(np.float32), rgb, categories=categories)


def street_scan(rng: np.random.Generator, sector: float = 360.0, beams: int | None = None) -> SimulatedScan:
    """A sweep, or `sector` degrees of one, in the sensor's frame."""
    beams = beams or int(rng.choice((16, 32, 64, 128), p=(0.08, 0.2, 0.65, 0.07)))
    solids = street(_layout_random(rng)).table()
    xyz, intensity, categories = spinning_lidar(rng, solids, math.radians(sector), beams)
    return SimulatedScan(xyz.astype(np.float32), intensity=intensity, categories=categories)
