"""Scenes and objects as lists of boxes, cones and ellipsoids."""

from __future__ import annotations

import colorsys
import math
from random import Random
from typing import NamedTuple

import numpy as np

from .categories import Category

Vector = tuple[float, float, float]

BOX, CONE, ELLIPSOID = 0, 1, 2

# Columns of `Shape.table`. A solid is turned by roll (about y), then pitch (about x), then yaw (about z).
KIND, CENTRE, YAW, HALF_SIZE, PITCH, ROLL, TAPER = 0, 1, 4, 5, 8, 9, 10
COLOUR, REFLECTANCE, ROUGHNESS, POROSITY, CATEGORY = 11, 14, 15, 16, 17


class Material(NamedTuple):
    """A surface. Roughness is the height of its bumps in metres; porosity, the share of rays that pass."""

    red: float
    green: float
    blue: float
    reflectance: float
    roughness: float = 0.0
    porosity: float = 0.0


class Shape:
    """Solids around an origin on the ground. An object's back is towards +y.

    `material` and `category` apply to the solids that follow.
    """

    def __init__(self, random: Random) -> None:
        self.random = random
        self.solids: list[tuple[float, ...]] = []
        self.material = self.paint()
        self.category = Category.OTHER

    def uniform(self, low: float, high: float) -> float:
        return low + (high - low) * self.random.random()

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def times(self, fewest: int, most: int) -> range:
        return range(self.random.randint(fewest, most))

    def any_yaw(self) -> float:
        return self.uniform(-math.pi, math.pi)

    def paint(
        self, reflectance: float | None = None, roughness: float = 0.0, porosity: float = 0.0
    ) -> Material:
        """Draws the material of the solids that follow."""
        draw = self.random.random
        colour = colorsys.hsv_to_rgb(draw(), draw() ** 3, 0.1 + 0.9 * draw() ** 0.7)
        self.material = Material(
            *colour, 0.6 * draw() if reflectance is None else reflectance, roughness, porosity
        )
        return self.material

    def solid(
        self,
        kind: int,
        base: Vector,
        size: Vector,
        yaw: float = 0.0,
        pitch: float = 0.0,
        roll: float = 0.0,
        taper: float = 1.0,
    ) -> None:
        """Stands a solid on `base` and turns it about its centre. Taper is a cone's top over its bottom."""
        half = (max(size[0], 1e-3) / 2, max(size[1], 1e-3) / 2, max(size[2], 1e-3) / 2)
        centre = (base[0], base[1], base[2] + half[2])
        self.solids.append((kind, *centre, yaw, *half, pitch, roll, taper, *self.material, self.category))

    def box(self, base: Vector, size: Vector, **pose: float) -> None:
        self.solid(BOX, base, size, **pose)

    def ball(self, base: Vector, size: Vector, **pose: float) -> None:
        self.solid(ELLIPSOID, base, size, **pose)

    def rod(self, base: Vector, diameter: float, height: float, **pose: float) -> None:
        self.solid(CONE, base, (diameter, diameter, height), **pose)

    def wheel(self, x: float, y: float, diameter: float, width: float) -> None:
        """A disc that rests on the ground and rolls along x."""
        self.rod((x, y, (diameter - width) / 2), diameter, width, pitch=math.pi / 2)

    def add(self, other: Shape, at: Vector, yaw: float = 0.0) -> None:
        cos, sin = math.cos(yaw), math.sin(yaw)
        self.solids += [
            (
                s[0],
                at[0] + cos * s[1] - sin * s[2],
                at[1] + sin * s[1] + cos * s[2],
                at[2] + s[3],
                s[4] + yaw,
                *s[5:],
            )
            for s in other.solids
        ]

    def footprint(self) -> tuple[float, float]:
        """The width and depth about the origin, ignoring how the solids are turned."""
        width = max(abs(s[CENTRE]) + s[HALF_SIZE] for s in self.solids)
        depth = max(abs(s[CENTRE + 1]) + s[HALF_SIZE + 1] for s in self.solids)
        return 2 * width, 2 * depth

    def back(self) -> float:
        """How far the object reaches behind its origin."""
        return max(s[CENTRE + 1] + s[HALF_SIZE + 1] for s in self.solids if abs(s[PITCH]) < 1)

    def table(self) -> np.ndarray:
        """(solids, 18) float64."""
        return np.array(self.solids)
