"""Casts a fan of rays from one origin onto solids."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from depthcontrast_hub.ops.cpu_runtime import kernel

from .shapes import BOX, CENTRE, CONE, HALF_SIZE, KIND, PITCH, POROSITY, ROLL, TAPER, YAW, Vector


class Hits(NamedTuple):
    """Each (R,): a ray's distance (infinite for a miss), its solid, and the cosine of its incidence."""

    distance: np.ndarray
    solid: np.ndarray
    facing: np.ndarray


def cast(solids: np.ndarray, origin: np.ndarray, directions: np.ndarray) -> Hits:
    """Intersects unit (R, 3) `directions` from a (3,) `origin` with a `Shape.table`."""
    azimuths = np.arctan2(directions[:, 1], directions[:, 0])
    order = np.argsort(azimuths)
    hits = Hits(np.full(len(order), np.inf), np.zeros(len(order), np.int64), np.zeros(len(order)))
    _cast(solids, origin, directions[order], azimuths[order], *hits)
    restore = np.empty_like(order)
    restore[order] = np.arange(len(order))
    return Hits(*(values[restore] for values in hits))


@kernel
def rotation(yaw: float, pitch: float, roll: float) -> np.ndarray:
    """(3, 3): roll about y, then pitch about x, then yaw about z."""
    cz, sz = math.cos(yaw), math.sin(yaw)
    cx, sx = math.cos(pitch), math.sin(pitch)
    cy, sy = math.cos(roll), math.sin(roll)
    return np.array(
        (
            (cz * cy - sz * sx * sy, -sz * cx, cz * sy + sz * sx * cy),
            (sz * cy + cz * sx * sy, cz * cx, sz * sy - cz * sx * cy),
            (-cx * sy, sx, cx * cy),
        )
    )


@kernel
def _cast(
    solids: np.ndarray,
    origin: np.ndarray,
    directions: np.ndarray,
    azimuths: np.ndarray,
    distance: np.ndarray,
    hit_solid: np.ndarray,
    facing: np.ndarray,
) -> None:
    """Rays are sorted by azimuth, so each solid visits only the wedge that holds its bounding sphere."""
    for index in range(len(solids)):
        solid = solids[index]
        half = (solid[HALF_SIZE], solid[HALF_SIZE + 1], solid[HALF_SIZE + 2])
        to = (solid[CENTRE] - origin[0], solid[CENTRE + 1] - origin[1], solid[CENTRE + 2] - origin[2])
        radius = math.sqrt(_dot(half, half)) * max(1.0, solid[TAPER])
        away = math.hypot(to[0], to[1])
        bearing = math.atan2(to[1], to[0]) if radius < away else 0.0
        spread = math.asin(radius / away) if radius < away else math.pi
        turn = rotation(solid[YAW], solid[PITCH], solid[ROLL])
        start = _to_unit_solid((-to[0], -to[1], -to[2]), turn, half)
        for wrap in (-2 * math.pi, 0.0, 2 * math.pi):
            first = np.searchsorted(azimuths, bearing + wrap - spread)
            for ray in range(first, np.searchsorted(azimuths, bearing + wrap + spread, side="right")):
                direction = (directions[ray, 0], directions[ray, 1], directions[ray, 2])
                along = _dot(to, direction)
                if _dot(to, to) - along * along > radius * radius or along - radius > distance[ray]:
                    continue
                step = _to_unit_solid(direction, turn, half)
                if solid[KIND] == BOX:
                    reach, normal = _hit_box(start, step)
                elif solid[KIND] == CONE:
                    reach, normal = _hit_cone(start, step, solid[TAPER])
                else:
                    reach, normal = _hit_sphere(start, step)
                if 0 < reach < distance[ray] and (reach * 7919.123) % 1.0 >= solid[POROSITY]:
                    stretched = (normal[0] / half[0], normal[1] / half[1], normal[2] / half[2])
                    distance[ray] = reach
                    hit_solid[ray] = index
                    facing[ray] = abs(_dot(normal, step)) / math.sqrt(_dot(stretched, stretched))


@kernel
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel
def _to_unit_solid(vector: Vector, turn: np.ndarray, half: Vector) -> Vector:
    return (
        _dot(vector, (turn[0, 0], turn[1, 0], turn[2, 0])) / half[0],
        _dot(vector, (turn[0, 1], turn[1, 1], turn[2, 1])) / half[1],
        _dot(vector, (turn[0, 2], turn[1, 2], turn[2, 2])) / half[2],
    )


@kernel
def _hit_box(start: Vector, step: Vector) -> tuple[float, Vector]:
    enter, leave, face = -math.inf, math.inf, 0
    for axis in range(3):
        a, b = (-1 - start[axis]) / step[axis], (1 - start[axis]) / step[axis]
        if min(a, b) > enter:
            enter, face = min(a, b), axis
        leave = min(leave, max(a, b))
    return enter if enter <= leave else math.inf, (1.0 * (face == 0), 1.0 * (face == 1), 1.0 * (face == 2))


@kernel
def _hit_sphere(start: Vector, step: Vector) -> tuple[float, Vector]:
    reach = _entry(_dot(step, step), _dot(start, step), _dot(start, start) - 1)
    return reach, (start[0] + reach * step[0], start[1] + reach * step[1], start[2] + reach * step[2])


@kernel
def _hit_cone(start: Vector, step: Vector, taper: float) -> tuple[float, Vector]:
    """The radius runs from 1 at z = -1 to `taper` at z = 1."""
    slope, middle = (taper - 1) / 2, (taper + 1) / 2
    cap = -math.copysign(1.0, step[2])
    reach = (cap - start[2]) / step[2]
    if math.hypot(start[0] + reach * step[0], start[1] + reach * step[1]) <= middle + slope * cap:
        return reach, (0.0, 0.0, 1.0)
    radius, growth = middle + slope * start[2], slope * step[2]
    reach = _entry(
        step[0] ** 2 + step[1] ** 2 - growth**2,
        start[0] * step[0] + start[1] * step[1] - radius * growth,
        start[0] ** 2 + start[1] ** 2 - radius**2,
    )
    normal = (start[0] + reach * step[0], start[1] + reach * step[1], -slope * (radius + reach * growth))
    return reach if abs(start[2] + reach * step[2]) <= 1 else math.inf, normal


@kernel
def _entry(a: float, b: float, c: float) -> float:
    """Where a t^2 + 2 b t + c turns negative."""
    discriminant = b * b - a * c
    return (-b - math.sqrt(discriminant)) / a if discriminant > 0 else math.inf
