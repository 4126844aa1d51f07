"""Streets that run along x, with the sensor's vehicle at the origin and the road at z = 0."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from random import Random

from . import street_objects as o
from .categories import Category
from .clutter import assembly
from .furniture import person
from .shapes import Material, Shape

_REACH = 65.0


def street(random: Random) -> Shape:
    s = Shape(random)
    s.category = Category.ROAD
    s.paint(reflectance=s.uniform(0.1, 0.3))
    s.box((0, 0, -1), (400, 400, 1))
    for yaw in (0, math.pi):
        s.add(_Roadside(random), (0, 0, 0), yaw)
    return s


class _Roadside(Shape):
    """Everything on the +y side of the sensor's lane."""

    def __init__(self, random: Random) -> None:
        super().__init__(random)
        self.kerb = self.uniform(1.8, 8)
        self.verge = self.kerb + self.uniform(1.2, 4) * self.chance(0.75)
        self.step = self.uniform(0.02, 0.16)
        self.is_town = self.chance(0.7)
        self._traffic()
        junction = _REACH * self.uniform(-1, 1) ** 3
        gap = self.uniform(2, 9) * self.chance(0.6)
        self._block(-_REACH - 15, junction - gap)
        self._block(junction + gap, _REACH + 15)

    def _spots(self, start: float, stop: float, nearest: float, farthest: float) -> Iterator[float]:
        x = start + self.uniform(0, farthest)
        while x < stop:
            yield x
            x += self.uniform(nearest, farthest)

    def _put(self, make: Callable[[Shape], None], x: float, y: float, z: float = 0, yaw: float = 0) -> None:
        thing = Shape(self.random)
        make(thing)
        self.add(thing, (x, y, z), yaw)

    def _traffic(self) -> None:
        self.category = Category.ROAD
        self.paint(reflectance=self.uniform(0.4, 0.9))
        for dash in range(-5, 5 if self.chance(0.5) else -5):
            self.box((7 * dash, 1.6, 0), (3, 0.14, 0.002))
        for x in self._spots(7, _REACH, 8, 60):
            self._put(o.car, x, self.uniform(-0.4, 0.4))
        if self.kerb > 3.3:
            for x in self._spots(-_REACH, _REACH, 5.2, self.uniform(7, 40)):
                make = self.random.choices((o.car, o.truck, o.cyclist), (20, 1, 3))[0]
                yaw = math.pi * self.chance(0.5) + self.uniform(-0.06, 0.06)
                self._put(make, x, self.kerb - self.uniform(0.6, 1.1), yaw=yaw)

    def _block(self, start: float, stop: float) -> None:
        middle, length = (start + stop) / 2, stop - start
        self.category = Category.PAVEMENT
        self.paint(reflectance=self.uniform(0.2, 0.4))
        self.box((middle, self.kerb + 30, 0), (length, 60, self.step))
        for x in self._spots(start, stop, 5, 30):
            self._put(o.pole, x, self.kerb + self.uniform(0.2, 1.5), yaw=math.pi * self.chance(0.5))
        for x in self._spots(start, stop, 1, 35 if self.is_town else 150):
            make = self.random.choice((person, person, o.bicycle, partial(assembly, size=1.4)))
            self._put(make, x, self.uniform(self.kerb + 0.3, self.verge + 0.5), self.step, self.any_yaw())
        while start < stop - 4:
            length = min(stop - start, self.uniform(8, 25))
            self._plot(start + length / 2, length)
            start += length

    def _plot(self, x: float, length: float) -> None:
        paved, setback = self.is_town and self.chance(0.35), self.uniform(0, 1) ** 2 * 14
        if not paved:
            self.category = Category.GRASS
            roughness = 0.006 + 0.05 * self.uniform(0, 1) ** 2
            self.material = Material(0.25, 0.45, 0.15, self.uniform(0.2, 0.55), roughness)
            slope = self.uniform(0, 1) ** 2 * (0.1 if self.is_town else 0.35)
            self.box((x, self.verge + 20, self.step - 0.97 + 20 * slope), (length, 40, 1), pitch=slope)
            for _ in self.times(0, 3):
                size = (self.uniform(3, 12), self.uniform(2, 8), self.uniform(0.3, 1.2))
                away = size[1] / 2 + self.uniform(0, 6)
                base = (x + length * self.uniform(-0.5, 0.5), self.verge + away, self.step - 0.6 * size[2])
                self.ball(base, size)
        for _ in self.times(0, 1):
            side = Shape(self.random)
            o.boundary(side, across := self.uniform(4, 14))
            self.add(side, (x + length / 2, self.verge + 0.3 + across / 2, self.step), math.pi / 2)
        if self.chance(0.5):
            self._put(
                partial(o.boundary, length=length * self.uniform(0.6, 1)), x, self.verge + 0.3, self.step
            )
        if self.chance(0.8 if self.is_town else 0.1):
            house = partial(o.building, length=length * self.uniform(0.5, 1))
            self._put(house, x, self.verge + setback, yaw=self.uniform(-0.4, 0.4) * (setback > 4))
        for _ in self.times(0, 5 if self.is_town else 10):
            along, away = (
                x + length * self.uniform(-0.5, 0.5),
                self.verge + 0.5 + 18 * self.uniform(0, 1) ** 2,
            )
            if paved:
                self._put(o.car, along, away + 2, self.step, math.pi / 2)
            else:
                self._put(self.random.choice((o.tree, o.bush)), along, away, self.step)
