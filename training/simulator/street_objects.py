"""Vehicles, cyclists, street furniture, plants and buildings. Vehicles drive along x."""

from __future__ import annotations

from .categories import Category
from .furniture import person
from .shapes import BOX, CONE, ELLIPSOID, Material, Shape


def _wheels(s: Shape, length: float, width: float, diameter: float) -> None:
    s.paint(reflectance=0.05)
    for x in (-0.31, 0.31):
        for side in (-1, 1):
            s.wheel(x * length, side * (width / 2 - 0.1), diameter, 0.22)


def car(s: Shape) -> None:
    s.category = Category.CAR
    length, width, waist = s.uniform(3.5, 4.9), s.uniform(1.6, 1.9), s.uniform(0.8, 1.05)
    roof, cabin, shift = (
        waist + s.uniform(0.45, 0.7),
        length * s.uniform(0.55, 0.8),
        length * s.uniform(-0.12, 0),
    )
    body = s.paint(reflectance=0.4 * s.uniform(0, 1) ** 2)
    s.box((0, 0, 0.22), (0.92 * length, width, waist - 0.35))
    s.ball((0, 0, 0.2), (1.05 * length, 1.08 * width, waist - 0.05))
    s.ball((shift, 0, roof - 0.1), (0.75 * cabin, 0.85 * width, 0.16))
    s.material = body._replace(reflectance=0.02, porosity=0.5)
    s.solid(CONE, (shift, 0, waist - 0.15), (1.1 * cabin, 1.05 * width, roof - waist + 0.1), taper=0.68)
    s.paint(reflectance=0.95)
    s.box((0, 0, 0.45), (1.03 * length, 0.5, 0.12))
    _wheels(s, length, width, s.uniform(0.6, 0.72))


def truck(s: Shape) -> None:
    s.category = Category.TRUCK
    length, width, height = s.uniform(5, 11), s.uniform(2, 2.5), s.uniform(2.1, 3.6)
    s.box((-0.8, 0, 0.5), (length - 1.6, width, height - 0.5))
    s.box((length / 2 - 0.8, 0, 0.4), (1.5, 0.95 * width, height * s.uniform(0.55, 0.88)))
    _wheels(s, length, width, s.uniform(0.75, 1.05))


def bicycle(s: Shape) -> None:
    s.category = Category.BICYCLE
    bulk = s.uniform(0.2, 0.45) if s.chance(0.4) else 0.06
    s.box((0, 0, 0.45), (1.0, bulk, 0.1 + bulk))
    s.box((0.45, 0, 1.0), (0.05, 0.55, 0.05))
    s.rod((-0.25, 0, 0.4), 0.06, 0.55)
    s.paint(porosity=0.6 if bulk < 0.1 else 0)
    for x in (-0.55, 0.55):
        s.wheel(x, 0, 0.66, 0.4 * bulk)


def cyclist(s: Shape) -> None:
    bicycle(s)
    rider = Shape(s.random)
    person(rider)
    s.add(rider, (-0.1, 0, 0.15), 1.57)


def pole(s: Shape) -> None:
    s.category = Category.POLE
    height = s.random.choice((s.uniform(0.8, 1.2), s.uniform(2.2, 3.5), s.uniform(2.2, 3.5), s.uniform(5, 9)))
    s.rod((0, 0, 0), 0.06 + 0.02 * height, height, taper=0.8)
    if height > 5:
        s.box((0, 0, height), (0.2, 2.0, 0.12))
    elif height > 2:
        s.paint(reflectance=s.uniform(0.7, 1))
        s.category = Category.SIGN
        side = s.uniform(0.45, 0.9)
        s.solid(s.random.choice((BOX, ELLIPSOID)), (0.06, 0, height - side), (0.04, side, side))


def foliage(s: Shape, category: Category = Category.BUSH) -> None:
    s.category = category
    density = s.uniform(0, 1)  # From a loose crown to a clipped hedge.
    green, depth, porosity = s.uniform(0.3, 0.6), 0.2 - 0.17 * density, s.uniform(0.05, 0.6 - 0.4 * density)
    s.material = Material(0.15, green, 0.1, s.uniform(0.15, 0.5), depth, porosity)


def tree(s: Shape) -> None:
    s.category = Category.TRUNK
    trunk, crown = s.uniform(1.2, 3.5), s.uniform(1.5, 5.5)
    s.paint(reflectance=s.uniform(0.2, 0.4), roughness=0.01)
    s.rod((0, 0, -0.3), s.uniform(0.15, 0.6), trunk + crown / 2, taper=0.7, roll=s.uniform(-0.08, 0.08))
    foliage(s, Category.CROWN)
    if s.chance(0.2):
        s.rod((0, 0, 0.5 * trunk), crown, 2 * crown, taper=0.1)
        return
    for _ in s.times(2, 5):
        size = crown * s.uniform(0.5, 1)
        s.ball(
            (crown * s.uniform(-0.3, 0.3), crown * s.uniform(-0.3, 0.3), trunk + s.uniform(0, 1)),
            (size, size, size),
        )


def bush(s: Shape) -> None:
    foliage(s)
    scale = s.random.choice((0.4, 1.0, 1.0, 1.8))
    for _ in s.times(1, 5):
        size = (scale * s.uniform(0.8, 3.5), scale * s.uniform(0.8, 3), scale * s.uniform(0.8, 3.5))
        s.ball((scale * s.uniform(-1, 1), scale * s.uniform(-1, 1), -0.3 * size[2]), size, yaw=s.any_yaw())


def hedge(s: Shape, length: float) -> None:
    """Along x: clipped square, or a row of shrubs."""
    foliage(s)
    width, height, overgrown = s.uniform(0.6, 1.6), s.uniform(0.5, 2.8), s.chance(0.6)
    s.box((0, 0, 0), (length, width, height * (0.6 if overgrown else 1)))
    for shrub in range(int(length / 1.3) if overgrown else 0):
        size = (s.uniform(1.4, 2.8), width * s.uniform(1.1, 1.9), height * s.uniform(0.9, 1.6))
        s.ball((1.3 * shrub + 0.65 - length / 2, s.uniform(-0.2, 0.2), -0.2 * height), size)


def boundary(s: Shape, length: float) -> None:
    """A hedge, wall, fence or guard rail along x."""
    if s.chance(0.45):
        hedge(s, length)
        return
    height = s.uniform(0.5, 2.0)
    s.category = Category.FENCE
    s.paint(roughness=s.uniform(0, 0.012), porosity=s.uniform(0.2, 0.8) * s.chance(0.5))
    gap = 0.4 * s.chance(0.25)
    s.box((0, 0, gap), (length, s.uniform(0.04, 0.3), 0.35 if gap else height))
    s.paint()
    for post in range(int(length / 2.5)):
        s.box((2.5 * post - length / 2, 0, 0), (0.1, 0.1, 0.7 if gap else height))
    if not gap and s.chance(0.3):
        behind = Shape(s.random)
        hedge(behind, length)
        s.add(behind, (0, s.uniform(0.7, 1.5), 0))


def building(s: Shape, length: float) -> None:
    """A house whose front is at y = 0."""
    s.category = Category.BUILDING
    depth, height = s.uniform(7, 14), s.uniform(2.6, 14)
    s.paint(reflectance=s.uniform(0.15, 0.55), roughness=0.03 * s.uniform(0, 1) ** 2)
    s.box((0, depth / 2, -1), (length, depth, height + 1))
    s.box((0, depth / 2, height), (length + 0.6, depth + 0.8, 0.25))
    for _ in s.times(0, 2):
        size = (s.uniform(1.5, 4), s.uniform(1, 4), s.uniform(1, 3))
        s.box((length * s.uniform(-0.4, 0.4), 0, 2.6 * s.chance(0.4)), size)
    # Rays that pass the glass come back from inside, or not at all.
    s.paint(reflectance=s.uniform(0, 0.1) ** 2 * 10, roughness=s.uniform(0.02, 0.15), porosity=0.3)
    spacing = s.uniform(2.2, 4)
    for storey in range(min(2, int(height / 2.6))):
        for column in range(int(length / spacing)):
            s.box(((column + 0.5) * spacing - length / 2, 0, 1 + 2.8 * storey), (1.1, 0.16, 1.3))
