"""Furniture of random proportions, with its clutter."""

from __future__ import annotations

import math

from . import clutter
from .categories import Category
from .shapes import BOX, CONE, ELLIPSOID, Shape


def _legs(s: Shape, width: float, depth: float, height: float) -> None:
    kind, thickness = s.random.choice((BOX, CONE)), s.uniform(0.025, 0.07)
    for x in (-1, 1):
        for y in (-1, 1):
            base = (x * (width - thickness) / 2, y * (depth - thickness) / 2, 0)
            s.solid(kind, base, (thickness, thickness, height))


def _pedestal(s: Shape, height: float) -> None:
    s.rod((0, 0, 0), s.uniform(0.05, 0.12), height)
    for spoke in range(3):
        s.box((0, 0, 0.03), (0.6, 0.04, 0.04), yaw=spoke * math.pi / 3)


def chair(s: Shape) -> None:
    s.category = Category.CHAIR
    width, depth, seat = s.uniform(0.38, 0.55), s.uniform(0.38, 0.52), s.uniform(0.38, 0.5)
    if s.chance(0.3):
        _pedestal(s, seat)
    else:
        _legs(s, width, depth, seat)
    s.solid(CONE if s.chance(0.25) else BOX, (0, 0, seat), (width, depth, s.uniform(0.03, 0.1)))
    if s.chance(0.1):
        return
    back, gap, lean = s.uniform(0.3, 0.65), s.uniform(0, 0.6), s.uniform(0, 0.2)
    panel = (width, s.uniform(0.03, 0.09), back * (1 - gap))
    s.solid(ELLIPSOID if s.chance(0.25) else BOX, (0, depth / 2, seat + back * gap), panel, pitch=-lean)
    posts, arms = s.random.randint(2, 5), s.chance(0.35)
    for post in range(posts):
        s.box(((post / (posts - 1) - 0.5) * 0.85 * width, depth / 2, seat), (0.03, 0.03, 0.8 * back))
    for side in (-1, 1) if arms else ():
        s.box((side * width / 2, 0, seat + 0.22), (0.05, depth, 0.03))
        s.box((side * width / 2, -0.35 * depth, seat), (0.03, 0.03, 0.22))


def table(s: Shape, things: int = 6) -> None:
    s.category = Category.TABLE
    width, depth = s.uniform(0.5, 2.0), s.uniform(0.5, 1.1)
    height = s.uniform(0.35, 0.55) if s.chance(0.25) else s.uniform(0.68, 0.78)
    is_round = s.chance(0.2)
    s.solid(CONE if is_round else BOX, (0, 0, height - 0.04), (width, depth, 0.04))
    if is_round:
        _pedestal(s, height)
    else:
        _legs(s, 0.95 * width, 0.95 * depth, height)
        s.box((0, 0, height - 0.1), (0.92 * width, 0.92 * depth, 0.08))
    clutter.scatter(s, width, depth, height, things)
    if things and height > 0.6:
        _seat_around(s, width, depth, (1, -1))


def _seat_around(s: Shape, width: float, depth: float, sides: tuple[int, ...]) -> None:
    seat = Shape(s.random)
    chair(seat)
    places = max(1, int(width / 0.65))
    for side in sides:
        for place in range(places):
            if s.chance(0.7):
                at = (((place + 0.5) / places - 0.5) * width, side * (depth / 2 + s.uniform(-0.1, 0.3)), 0)
                s.add(seat, at, (side < 0) * math.pi + s.uniform(-0.4, 0.4))


def desk(s: Shape, things: int = 8) -> None:
    s.category = Category.DESK
    width, depth, height = s.uniform(1.0, 2.0), s.uniform(0.55, 0.8), s.uniform(0.7, 0.78)
    s.box((0, 0, height - 0.04), (width, depth, 0.04))
    for side in (-1, 1):
        support = 0.4 if s.chance(0.4) else 0.03
        s.box((side * (width - support) / 2, 0, 0), (support, 0.95 * depth, height - 0.04))
    if s.chance(0.5):
        s.box((0, 0.45 * depth, 0.3), (width, 0.02, height - 0.3))
    clutter.scatter(s, width, depth, height, things)
    if things:
        _seat_around(s, 0.6, depth, (-1,))


def _cushions(s: Shape, width: float, y: float, z: float, most: int) -> None:
    s.category = Category.CUSHION
    for _ in s.times(0, most):
        s.paint(roughness=0.01)
        size = (s.uniform(0.4, 0.7), s.uniform(0.15, 0.25), s.uniform(0.35, 0.5))
        s.ball(
            (width * s.uniform(-0.35, 0.35), y, z - 0.08),
            size,
            pitch=-s.uniform(0.2, 1.3),
            yaw=s.uniform(-0.3, 0.3),
        )


def sofa(s: Shape, things: int = 4) -> None:
    s.category = Category.SOFA
    seats, depth, seat = s.random.randint(1, 3), s.uniform(0.75, 1.0), s.uniform(0.38, 0.48)
    width, back, arm = seats * s.uniform(0.55, 0.75), s.uniform(0.7, 1.0), s.uniform(0.1, 0.28)
    s.paint(roughness=0.008)
    s.box((0, 0, 0.05), (width, depth, seat - 0.1))
    s.box((0, depth / 2 - 0.1, 0.05), (width + arm, 0.2, back - 0.1), pitch=-0.1)
    kind, arm_height = s.random.choice((BOX, ELLIPSOID)), s.uniform(0.5, 0.65)
    for index in range(seats):
        x = ((index + 0.5) / seats - 0.5) * width
        s.solid(kind, (x, -0.05, seat - 0.15), (0.98 * width / seats, depth, 0.2))
        s.solid(kind, (x, depth / 2 - 0.25, seat), (0.98 * width / seats, 0.22, back - seat), pitch=-0.25)
    for side in (-1, 1):
        s.box((side * (width + arm) / 2, 0, 0.03), (arm, depth, arm_height - 0.05))
        s.rod((side * (width + arm) / 2, 0, arm_height - depth / 2), arm, depth, pitch=math.pi / 2)
    _cushions(s, width, 0.05, seat + 0.1, things)


def bed(s: Shape, things: int = 3) -> None:
    s.category = Category.BED
    width, length, height = s.uniform(0.9, 1.9), s.uniform(1.9, 2.1), s.uniform(0.4, 0.7)
    s.box((0, length / 2, 0), (width + 0.05, 0.07, height + s.uniform(0.1, 0.8)))
    if s.chance(0.35):
        s.box((0, -length / 2, 0), (width + 0.05, 0.06, height + s.uniform(-0.1, 0.25)))
    s.paint(roughness=s.uniform(0.005, 0.025))
    s.box((0, 0, 0.12), (width, length, height - 0.15))
    s.ball((0, -0.1, height - 0.15), (1.1 * width, length, 0.24))
    _cushions(s, width, length / 2 - 0.3, height, 5)
    clutter.scatter(s, width, length, height, things // 2)


def _fronts(s: Shape, width: float, depth: float, z: float, height: float, rows: int) -> None:
    """A carcass with doors or drawers."""
    s.box((0, 0, z), (width, depth, height))
    columns = max(1, round(width / 0.55))
    for column in range(columns):
        for row in range(rows):
            x, bottom = ((column + 0.5) / columns - 0.5) * width, z + height * row / rows
            s.box((x, -depth / 2, bottom + 0.015), (width / columns - 0.03, 0.04, height / rows - 0.03))


def cabinet(s: Shape, things: int = 4) -> None:
    """A night stand, dresser, wardrobe or fridge."""
    width, depth = s.uniform(0.4, 1.5), s.uniform(0.35, 0.7)
    height = s.uniform(1.5, 2.1) if s.chance(0.3) else s.uniform(0.45, 1.2)
    s.category = (
        Category.CUPBOARD if height > 1.2 else Category.DRESSER if width > 0.7 else Category.NIGHT_STAND
    )
    _legs(s, width, depth, 0.1)
    _fronts(s, width, depth, s.uniform(0, 0.1), height, s.random.randint(1, 4))
    if things and height < 1 and s.chance(0.3):
        television = Shape(s.random)
        clutter.screen(television, s.uniform(0.6, 1.2))
        s.add(television, (0, 0, height + 0.05))
    else:
        clutter.scatter(s, width, depth, height + 0.05, things)


def counter(s: Shape, things: int = 8) -> None:
    s.category = Category.CUPBOARD
    width, height = s.uniform(1.0, 3.2), s.uniform(0.82, 0.92)
    _fronts(s, width, 0.58, 0.08, height - 0.12, s.random.randint(1, 2))
    if s.chance(0.7):
        upper = Shape(s.random)
        upper.category = Category.CUPBOARD
        _fronts(upper, width * s.uniform(0.5, 1), 0.33, s.uniform(1.3, 1.5), s.uniform(0.6, 0.9), 1)
        s.add(upper, (0, 0.15, 0))
    s.paint()
    s.category = Category.COUNTER
    s.box((0, 0, height - 0.04), (width + 0.03, 0.64, 0.04))
    clutter.scatter(s, width, 0.6, height, things)


def shelves(s: Shape, things: int = 3) -> None:
    s.category = Category.SHELVES
    width, depth, levels, gap = (
        s.uniform(0.6, 1.8),
        s.uniform(0.25, 0.45),
        s.random.randint(2, 6),
        s.uniform(0.3, 0.4),
    )
    wood = s.material
    for side in (-1, 1):
        s.box((side * width / 2, 0, 0), (0.025, depth, levels * gap))
    if s.chance(0.7):
        s.box((0, depth / 2, 0), (width, 0.015, levels * gap))
    for level in range(levels + 1):
        s.material, s.category = wood, Category.SHELVES
        s.box((0, 0, level * gap), (width, depth, 0.025))
        for _ in s.times(0, 2 * things if level < levels else 0):
            s.paint()
            s.category = Category.BOOKS
            books = (s.uniform(0.05, 0.35), depth * s.uniform(0.5, 0.95), gap * s.uniform(0.4, 0.85))
            s.box(((width - books[0]) * s.uniform(-0.5, 0.5), 0, level * gap + 0.025), books)


def basin(s: Shape, things: int = 1) -> None:
    """A bath, sink or crate: open at the top."""
    width, depth, height = s.uniform(0.4, 1.7), s.uniform(0.4, 0.8), s.uniform(0.15, 0.55)
    z, rim = (0.85 - height) * (width < 0.8), s.uniform(0.03, 0.09)
    s.category = Category.SINK if z else Category.BATH
    s.rod((0, 0, 0), 0.2, z)
    s.box((0, 0, z), (width, depth, 0.05))
    for side in (-1, 1):
        s.box((side * width / 2, 0, z), (rim, depth, height))
        s.box((0, side * depth / 2, z), (width, rim, height))
    clutter.scatter(s, width, depth, z, things)


def toilet(s: Shape) -> None:
    s.category = Category.TOILET
    s.solid(CONE, (0, -0.08, 0), (0.25, 0.4, 0.38), taper=s.uniform(1.2, 1.5))
    s.ball((0, -0.1, 0.35), (0.4, 0.55, 0.09))
    s.box((0, 0.25, 0.38), (s.uniform(0.38, 0.5), 0.2, s.uniform(0.3, 0.42)))


def stairs(s: Shape) -> None:
    s.category = Category.STAIRS
    width = s.uniform(0.8, 1.3)
    for step in s.times(3, 9):
        s.box((0.27 * step - 1, 0, 0), (0.27, width, 0.18 * (step + 1)))


def floor_lamp(s: Shape) -> None:
    clutter.lamp(s, s.uniform(1.1, 1.6))


def floor_plant(s: Shape) -> None:
    clutter.plant(s, s.uniform(0.7, 1.7))


def appliance(s: Shape) -> None:
    clutter.assembly(s, s.uniform(0.6, 1.3))


def person(s: Shape) -> None:
    s.category = Category.PERSON
    height, stride = s.uniform(1.4, 1.95), s.uniform(0, 0.35)
    for side in (-1, 1):
        s.rod((side * 0.1, side * stride * 0.4, 0), 0.12, 0.5 * height, taper=1.5, pitch=side * stride)
    s.paint(roughness=0.01)
    s.ball((0, 0, 0.42 * height), (s.uniform(0.38, 0.5), s.uniform(0.24, 0.35), 0.46 * height))
    for side in (-1, 1):
        s.rod((side * 0.24, 0, 0.45 * height), 0.09, 0.37 * height, pitch=s.uniform(-0.5, 0.5))
    s.paint()
    s.ball((0, 0, 0.86 * height), (0.17, 0.2, 0.14 * height))


# Each takes the most small things to put on it.
SURFACES = (table, desk, sofa, bed, cabinet, counter, shelves, basin)
PLAIN = (chair, toilet, stairs, floor_lamp, floor_plant, appliance, person)
