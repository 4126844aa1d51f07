"""Objects of no category, made by rules of construction that many real things follow."""

from __future__ import annotations

import math

from .shapes import BOX, CONE, ELLIPSOID, Shape, Vector


def _any_solid(s: Shape, centre: Vector, size: Vector, **pose: float) -> None:
    """A solid around `centre`, with its mirror image unless it lies on the plane x = 0."""
    kind = s.random.choice((BOX, BOX, CONE, ELLIPSOID))
    taper = s.uniform(0.1, 1.5) if s.chance(0.4) else 1.0
    for side in (1, -1) if centre[0] else (1,):
        base = (side * centre[0], centre[1], centre[2] - size[2] / 2)
        yaw, roll = (side * pose.get(name, 0.0) for name in ("yaw", "roll"))
        s.solid(kind, base, size, yaw=yaw, pitch=pose.get("pitch", 0.0), roll=roll, taper=taper)


def _any_size(s: Shape, longest: float) -> Vector:
    """Of a block, a plate or a bar."""
    sides = [longest * s.uniform(0.35, 1) for _ in range(3)]
    for axis in s.random.sample(range(3), s.random.randint(0, 2)):
        sides[axis] *= s.uniform(0.03, 0.3)
    return sides[0], sides[1], sides[2]


def jointed(s: Shape) -> None:
    """Parts that each grow from a face of an earlier one."""
    parts: list[tuple[Vector, Vector]] = [((0, 0, 0), _any_size(s, 1))]
    _any_solid(s, *parts[0])
    for _ in s.times(1, 7):
        (centre, size), own = s.random.choice(parts), _any_size(s, s.uniform(0.25, 1))
        axis, side = s.random.randrange(3), s.random.choice((-1, 1))
        place = [
            centre[a] + size[a] / 2 * s.random.choice((0, 0, -0.9, 0.9, s.uniform(-1, 1))) for a in range(3)
        ]
        place[axis] = centre[axis] + side * 0.47 * (size[axis] + own[axis])
        parts.append(((place[0], place[1], place[2]), own))
        pose = {s.random.choice(("yaw", "pitch", "roll")): s.uniform(-0.7, 0.7) * s.chance(0.3)}
        _any_solid(s, parts[-1][0], own, **pose)


def streamlined(s: Shape) -> None:
    """A long body along y, with fins and pods."""
    width, height = s.uniform(0.06, 0.4), s.uniform(0.05, 0.25)
    s.ball((0, 0, -height / 2), (width, 1, height))
    for _ in s.times(1, 4):
        y, span, chord = s.uniform(-0.45, 0.45), s.uniform(0.05, 0.55), s.uniform(0.05, 0.3)
        if s.chance(0.5):
            _any_solid(s, (span / 2, y, 0), (span, chord, 0.015), yaw=s.uniform(-0.2, 0.7))
        elif s.chance(0.5):
            _any_solid(s, (0, y, span / 4), (0.015, chord, span / 2), pitch=s.uniform(-0.5, 0))
        else:
            _any_solid(s, (span / 2 * s.chance(0.6), y, s.uniform(-0.1, 0.1)), (chord / 2, chord, chord / 2))


def framed(s: Shape) -> None:
    """Boards between posts or panels, perhaps under a roof."""
    width, depth, height = s.uniform(0.3, 1), s.uniform(0.15, 1), s.uniform(0.25, 1)
    post = s.uniform(0.02, 0.08)
    for y in (-depth / 2, depth / 2) if (has_posts := s.chance(0.6)) else (0,):
        s.box((width / 2, y, 0), size := (post, post if has_posts else depth, height))
        s.box((-width / 2, y, 0), size)
    for level in {s.random.choice((0, 0.25, 0.5, 0.75, 1, 1)) for _ in s.times(1, 5)}:
        s.box((0, 0, level * height), (width + post, depth + post, s.uniform(0.01, 0.08)))
    if s.chance(0.5):
        s.box((0, depth / 2, height * s.chance(0.5)), (width, 0.02, height * s.uniform(0.4, 1)))
    if s.chance(0.2):
        for side in (-1, 1):
            s.box((side * width / 4, 0, height + 0.2 * width), (0.65 * width, depth, 0.01), roll=side * 0.7)


def hollow(s: Shape) -> None:
    """A shell of staves around z, which flares or narrows in stages, perhaps with a handle."""
    radius, z = s.uniform(0.1, 0.4), 0.0
    s.rod((0, 0, 0), 2 * radius, 0.02)
    for _ in s.times(1, 3):
        rise, upper = s.uniform(0.1, 0.45), max(0.04, radius + s.uniform(-0.2, 0.25))
        middle, slant = (radius + upper) / 2, math.hypot(rise, upper - radius)
        for stave in range(14):
            turn = stave * math.tau / 14
            base = (middle * math.cos(turn), middle * math.sin(turn), z + (rise - slant) / 2)
            s.box(base, (0.015, 0.5 * middle, slant), yaw=turn, roll=math.atan2(upper - radius, rise))
        radius, z = upper, z + rise
    if s.chance(0.3):
        for height in (0.25, 0.8):
            s.box((radius + 0.07, 0, height * z), (0.2, 0.04, 0.03))
        s.box((radius + 0.17, 0, 0.25 * z), (0.03, 0.04, 0.55 * z))
