"""Small things that lie on tables, shelves and floors, and hang on walls."""

from __future__ import annotations

import math

from .categories import Category
from .shapes import BOX, CONE, ELLIPSOID, Material, Shape


def turned(s: Shape) -> None:
    """A bottle, cup, bowl or vase."""
    s.category = Category.VESSEL
    diameter, z = s.uniform(0.05, 0.2), 0.0
    for _ in s.times(1, 4):
        height, taper = s.uniform(0.03, 0.15), s.uniform(0.3, 1.6)
        if s.chance(0.25):
            s.ball((0, 0, z - 0.2 * height), (1.3 * diameter, 1.3 * diameter, 1.6 * height))
        s.rod((0, 0, z), diameter, height, taper=taper)
        diameter, z = min(0.3, diameter * taper), z + height


def carton(s: Shape) -> None:
    s.category = Category.CARTON
    s.box((0, 0, 0), (s.uniform(0.08, 0.5), s.uniform(0.08, 0.4), s.uniform(0.05, 0.35)))


def stack(s: Shape) -> None:
    s.category = Category.BOOKS
    z = 0.0
    for _ in s.times(1, 4):
        thickness = s.uniform(0.005, 0.05)
        s.paint()
        s.box((0, 0, z), (s.uniform(0.15, 0.35), s.uniform(0.15, 0.3), thickness), yaw=s.uniform(-0.4, 0.4))
        z += thickness


def heap(s: Shape) -> None:
    """A bag, a toy or some clothes."""
    s.category = Category.CLOTH
    s.paint(roughness=0.02)
    for _ in s.times(1, 3):
        base = (s.uniform(-0.1, 0.1), s.uniform(-0.1, 0.1), -0.03)
        s.ball(base, (s.uniform(0.15, 0.5), s.uniform(0.12, 0.35), s.uniform(0.1, 0.4)), yaw=s.any_yaw())


def lamp(s: Shape, stem: float | None = None) -> None:
    s.category = Category.LAMP
    stem = stem or s.uniform(0.15, 0.5)
    s.rod((0, 0, 0), s.uniform(0.1, 0.25), s.uniform(0.02, 0.2), taper=s.uniform(0.2, 1))
    s.rod((0, 0, 0), 0.03, stem)
    s.paint()
    s.rod((0, 0, stem), s.uniform(0.2, 0.45), s.uniform(0.15, 0.3), taper=s.uniform(0.4, 1))


def screen(s: Shape, width: float | None = None) -> None:
    s.category = Category.SCREEN
    width, foot = width or s.uniform(0.35, 0.65), s.uniform(0.03, 0.18)
    s.box((0, 0, 0), (0.4 * width, 0.2, 0.02))
    s.box((0, 0.03, 0), (0.08, 0.04, foot + 0.1))
    depth = s.uniform(0.25, 0.4) if s.chance(0.2) else 0.04
    s.box((0, 0, foot), (width, depth, width * s.uniform(0.55, 0.8)), pitch=s.uniform(-0.15, 0))


def laptop(s: Shape) -> None:
    s.category = Category.LAPTOP
    width, depth, lean = s.uniform(0.28, 0.4), s.uniform(0.2, 0.27), s.uniform(0, 0.5)
    s.box((0, 0, 0), (width, depth, 0.02))
    s.box((0, depth / 2 * (1 + math.sin(lean)), 0), (width, 0.01, depth), pitch=-lean)


def plant(s: Shape, height: float | None = None) -> None:
    s.category = Category.PLANT
    height = height or s.uniform(0.25, 0.6)
    s.rod((0, 0, 0), 0.1 + 0.12 * height, 0.3 * height, taper=s.uniform(1, 1.5))
    s.material = Material(0.15, s.uniform(0.3, 0.6), 0.15, 0.3, roughness=0.03, porosity=0.3)
    s.rod((0, 0, 0), 0.02, 0.7 * height)
    for _ in s.times(4, 9):
        base = (height * s.uniform(-0.2, 0.2), height * s.uniform(-0.2, 0.2), height * s.uniform(0.3, 0.7))
        size = (height * s.uniform(0.1, 0.3), height * s.uniform(0.03, 0.2), height * s.uniform(0.2, 0.5))
        s.ball(base, size, yaw=s.any_yaw(), pitch=s.uniform(-1, 1))


def assembly(s: Shape, size: float = 0.3) -> None:
    """A mirrored cluster of solids, which stands for every object that has no rule here."""
    for _ in s.times(2, 6):
        kind = s.random.choice((BOX, BOX, CONE, ELLIPSOID))
        x, y, z = (size * s.uniform(0, 0.35) * s.chance(0.6) for _ in range(3))
        width, depth, height = (size * s.uniform(0.2, 1) ** 2 for _ in range(3))
        yaw, roll = (s.uniform(-0.8, 0.8) * s.chance(0.3) for _ in range(2))
        for side in (1, -1) if x else (1,):
            s.solid(kind, (side * x, y, z), (width, depth, height), yaw=side * yaw, roll=side * roll)


SMALL_THINGS = (
    turned,
    turned,
    turned,
    carton,
    carton,
    stack,
    stack,
    heap,
    lamp,
    screen,
    laptop,
    plant,
    assembly,
)


def scatter(s: Shape, width: float, depth: float, z: float, most: int) -> None:
    """Puts up to `most` small things on a surface centred on the origin."""
    for _ in s.times(0, most):
        thing = Shape(s.random)
        s.random.choice(SMALL_THINGS)(thing)
        at = (width * s.uniform(-0.42, 0.42), depth * s.uniform(-0.3, 0.35), z)
        s.add(thing, at, s.uniform(-0.5, 0.5))


def picture(s: Shape) -> None:
    """A picture, mirror or board."""
    s.category = Category.PICTURE
    width = s.uniform(0.2, 1.4)
    s.box((0, 0, s.uniform(1.0, 1.6)), (width, s.uniform(0.02, 0.06), min(1.1, width * s.uniform(0.5, 1.4))))


def door(s: Shape) -> None:
    s.category = Category.DOOR
    width = s.uniform(0.75, 1.0)
    _frame(s, width, 0, 2.05)
    swing = s.uniform(0.3, 1.7) * s.chance(0.4)
    hinge = (width / 2 * (math.cos(swing) - 1), -width / 2 * math.sin(swing), 0)
    s.box(hinge, (width, 0.04, 2.03), yaw=-swing)


def _frame(s: Shape, width: float, bottom: float, top: float) -> None:
    for side in (-1, 1):
        s.box((side * width / 2, 0, bottom), (0.08, 0.07, top - bottom))
    s.box((0, 0, top), (width + 0.08, 0.07, 0.08))


def window(s: Shape) -> None:
    s.category = Category.WINDOW
    width, sill, top = s.uniform(0.7, 2.2), s.uniform(0.6, 1.1), s.uniform(1.9, 2.3)
    _frame(s, width, sill, top)
    s.box((0, 0, sill - 0.04), (width + 0.1, 0.16, 0.04))
    s.paint(roughness=s.uniform(0.005, 0.04))
    s.box((0, 0, sill), (width, 0.02, top - sill))
    if s.chance(0.4):
        add_curtains(s, width, s.uniform(0.05, sill), top + 0.1)
    elif s.chance(0.5):
        s.category = Category.BLINDS
        for slat in s.times(4, 12):
            s.box((0, -0.05, top - 0.08 * (slat + 1)), (width, 0.01, 0.07), pitch=0.6)


def add_curtains(s: Shape, width: float, bottom: float, top: float) -> None:
    s.category = Category.CURTAIN
    s.paint(roughness=0.01)
    fold = s.uniform(0.1, 0.2)
    for index in range(max(2, int(width * s.uniform(0.15, 0.6) / fold))):
        for side in (-1, 1):
            s.rod(
                (side * (width / 2 + 0.1 - index * fold), -0.08, bottom),
                fold * s.uniform(0.8, 1.2),
                top - bottom,
            )


def ledge(s: Shape) -> None:
    s.category = Category.SHELVES
    width, z = s.uniform(0.5, 1.6), s.uniform(1.1, 1.7)
    s.box((0, 0, z), (width, 0.28, 0.03))
    scatter(s, width, 0.1, z + 0.03, 4)


def hanging_cloth(s: Shape) -> None:
    s.category = Category.CLOTH
    for index in s.times(1, 4):
        s.paint(roughness=0.02)
        s.ball((0.2 * index, 0, s.uniform(0.6, 1.0)), (s.uniform(0.25, 0.5), 0.2, s.uniform(0.5, 1.0)))


WALL_THINGS = (picture, picture, picture, picture, door, door, window, window, ledge, hanging_cloth)
