"""Furnished rooms."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from random import Random

from . import clutter
from . import furniture as f
from .categories import Category
from .shapes import Shape, Vector

Maker = Callable[[Shape], None]

_ANYWHERE = (f.cabinet, f.chair, f.floor_lamp, f.floor_plant, f.appliance, clutter.carton, clutter.heap)

# What stands against the walls and what stands free, for each kind of room.
_PLANS: tuple[tuple[Sequence[Maker], Sequence[Maker]], ...] = (
    ((f.bed, f.bed, f.cabinet, f.cabinet, f.desk, f.shelves), (f.chair, clutter.heap)),
    ((f.sofa, f.sofa, f.cabinet, f.shelves, f.table), (f.table, f.sofa)),
    ((f.counter, f.counter, f.counter, f.cabinet), (f.table, f.counter)),
    ((f.desk, f.desk, f.shelves, f.cabinet), (f.table, f.chair, f.desk, f.person)),
    ((f.basin, f.toilet, f.counter, f.cabinet), (clutter.turned,)),
    ((*f.SURFACES, f.stairs), (*f.SURFACES, f.person)),
)


class Room(Shape):
    """A room centred on the origin, with its floor at z = 0."""

    def __init__(self, random: Random) -> None:
        super().__init__(random)
        self.width, self.depth = self.uniform(2.8, 6.5), self.uniform(3.2, 8)
        self.height = self.uniform(2.35, 3.2)
        self._taken: list[tuple[float, float, float, float]] = []
        self._shell()
        against_walls, free = random.choice(_PLANS)
        for _ in range(round(1.1 * (self.width + self.depth))):
            self._against_wall(self._make(against_walls if self.chance(0.75) else _ANYWHERE), claim=True)
        for _ in self.times(2, 3 + int(self.width * self.depth / 4)):
            self._free_standing(self._make(free if self.chance(0.75) else _ANYWHERE))
        for _ in self.times(3, 10):
            self._against_wall(self._make(clutter.WALL_THINGS), claim=False)

    def viewpoint(self) -> tuple[Vector, float]:
        """A place to hold a camera, and a yaw (0 looks along +y) that faces into the room."""
        for _ in range(20):
            x, y = self._anywhere(margin=0.7)
            if self._is_free(x, y, 0.5, 0.5):
                break
        return (x, y, self.uniform(1.0, 1.8)), math.atan2(x, -y) + self.uniform(-0.9, 0.9)

    def _shell(self) -> None:
        self.category = Category.FLOOR
        self.box((0, 0, -0.1), (self.width, self.depth, 0.1))
        self.paint()
        self.category = Category.CEILING
        self.box((0, 0, self.height), (self.width, self.depth, 0.1))
        self.category = Category.WALL
        for side in (-1, 1):
            self.box((side * (self.width / 2 + 0.05), 0, 0), (0.1, self.depth, self.height))
            self.box((0, side * (self.depth / 2 + 0.05), 0), (self.width, 0.1, self.height))
        for _ in self.times(0, 2):
            pier = Shape(self.random)
            pier.material, pier.category = self.material, self.category
            pier.box((0, 0, 0), (self.uniform(0.12, 1.2), self.uniform(0.15, 1.2), self.height))
            self._against_wall(pier, claim=True)
        self._add_rug(probability=0.4)
        if self.chance(0.5):
            self.category = Category.LAMP
            self.rod((*self._anywhere(margin=2), self.height - self.uniform(0.1, 0.7)), 0.45, 0.15, taper=0.5)

    def _add_rug(self, probability: float) -> None:
        self.paint()
        if self.chance(probability):
            self.category = Category.RUG
            self.box((*self._anywhere(margin=2), 0), (self.uniform(0.6, 2.5), self.uniform(0.6, 2), 0.015))

    def _make(self, makers: Sequence[Maker]) -> Shape:
        thing = Shape(self.random)
        self.random.choice(makers)(thing)
        return thing

    def _anywhere(self, margin: float) -> tuple[float, float]:
        return (self.width - margin) * self.uniform(-0.5, 0.5), (self.depth - margin) * self.uniform(
            -0.5, 0.5
        )

    def _against_wall(self, thing: Shape, claim: bool) -> None:
        width, _ = thing.footprint()
        back = thing.back()
        for _ in range(5):
            wall = self.random.randrange(4)
            length, across = (self.depth, self.width) if wall % 2 else (self.width, self.depth)
            along, out = max(0, length - width) * self.uniform(-0.5, 0.5), across / 2 - back
            x, y = ((along, out), (-out, along), (-along, -out), (out, -along))[wall]
            if not claim or self._claim(x, y, *((2 * back, width) if wall % 2 else (width, 2 * back))):
                self.add(thing, (x, y, 0), wall * math.pi / 2)
                return

    def _free_standing(self, thing: Shape) -> None:
        width, depth = thing.footprint()
        for _ in range(5):
            turns, (x, y) = self.random.randrange(4), self._anywhere(margin=max(width, depth))
            if self._claim(x, y, *((depth, width) if turns % 2 else (width, depth))):
                self.add(thing, (x, y, 0), turns * math.pi / 2 + self.uniform(-0.7, 0.7) * self.chance(0.4))
                return

    def _claim(self, x: float, y: float, width: float, depth: float) -> bool:
        free = self._is_free(x, y, 0.85 * width, 0.85 * depth)
        if free:
            self._taken.append((x, y, width, depth))
        return free

    def _is_free(self, x: float, y: float, width: float, depth: float) -> bool:
        return all(2 * abs(x - u) > width + w or 2 * abs(y - v) > depth + d for u, v, w, d in self._taken)
