"""Rooms with architectural detail: recessed doors and windows, columns, beams, boards and ceiling lights."""

from __future__ import annotations

import math

from . import clutter, furniture
from .categories import Category
from .rooms import Room
from .shapes import Shape

# How far the floor and the ceiling extend past the walls, in metres, to be visible through open doors.
_OVERHANG = 3.0
_DOOR_CLEARANCE = 1.4


class DetailedRoom(Room):
    """A furnished room, corridor or hall whose walls have thickness and openings."""

    def _shell(self) -> None:
        if self.chance(0.12):  # A corridor.
            self.width, self.depth = self.uniform(1.7, 3), self.uniform(5, 10)
        elif self.chance(0.15):  # A hall.
            self.width, self.depth = self.uniform(5, 9), self.uniform(6, 10)
        self.height = self.uniform(2.3, 3.6)
        for category, z in ((Category.FLOOR, -0.1), (Category.CEILING, self.height)):
            self.paint()
            self.category = category
            self.box((0, 0, z), (self.width + 2 * _OVERHANG, self.depth + 2 * _OVERHANG, 0.1))
        self.paint()
        thickness, skirting_height = self.uniform(0.1, 0.35), self.uniform(0.05, 0.15) * self.chance(0.5)
        for wall_index in range(4):
            self._add_wall(wall_index, thickness, skirting_height)
        for _ in self.times(0, 2):
            self._add_column()
        for _ in self.times(1, 2) if self.chance(0.35) else ():
            self._add_beam()
        self._add_ceiling_lights()
        self._add_rug(probability=0.3)
        for _ in self.times(0, 2):
            makers = furniture.shelves, clutter.carton, clutter.heap, _add_waste_bin
            self._against_wall(self._make(makers), claim=True)
        if self.chance(0.35):
            self._against_wall(self._make((_add_board,)), claim=False)

    def _add_wall(self, wall_index: int, thickness: float, skirting_height: float) -> None:
        """Builds the wall along +y, with windows if it is exterior and doors otherwise, then rotates it."""
        length, span = (self.depth, self.width) if wall_index % 2 else (self.width, self.depth)
        wall, y = Shape(self.random), span / 2
        wall.material, wall.category = self.material, Category.WALL

        def add_segment(left: float, right: float, bottom: float, top: float) -> None:
            x, width = (left + right) / 2, right - left
            wall.box((x, y + thickness / 2, bottom), (width, thickness, top - bottom))
            if skirting_height and bottom == 0:
                wall.box((x, y, 0), (width, 0.03, skirting_height))

        left, is_exterior = -length / 2 - thickness, self.chance(0.4)
        for _ in self.times(0, 3 if is_exterior else 2):
            width = self.uniform(0.7, 2.2) if is_exterior else self.uniform(0.75, 1.1)
            start = max(left + 0.1, -length / 2 + 0.05) + self.uniform(0, 0.6 * length)
            if start + width > length / 2 - 0.05:
                break
            top = min(self.height - 0.1, self.uniform(2.0, 2.9 if is_exterior else 2.25))
            add_segment(left, start, 0, self.height)
            add_segment(start, start + width, top, self.height)
            opening, x = Shape(self.random), start + width / 2
            if is_exterior:
                sill = self.uniform(0.3, 1.1)
                add_segment(start, start + width, 0, sill)
                _add_recessed_window(opening, width, sill, top, thickness)
            else:
                _add_recessed_door(opening, width, top, thickness)
                centre = ((x, y), (-y, x), (-x, -y), (y, -x))[wall_index]
                size = (_DOOR_CLEARANCE, width) if wall_index % 2 else (width, _DOOR_CLEARANCE)
                self._taken.append((*centre, *size))
            wall.add(opening, (x, y, 0))
            left = start + width
        add_segment(left, length / 2 + thickness, 0, self.height)
        if not is_exterior:  # The far wall of the adjoining room.
            wall.box((0, y + self.uniform(1.2, _OVERHANG), 0), (length + 2 * _OVERHANG, 0.1, self.height))
        self.add(wall, (0, 0, 0), wall_index * math.pi / 2)

    def _add_column(self) -> None:
        column = Shape(self.random)
        column.material = self.material
        if self.chance(0.25):  # A partition.
            column.category, footprint = Category.WALL, (self.uniform(0.1, 1.6), self.uniform(0.6, 1.6))
        else:
            column.category, footprint = Category.COLUMN, (self.uniform(0.25, 0.7), self.uniform(0.15, 0.6))
        column.box((0, 0, 0), (*footprint, self.height))
        if self.chance(0.12):
            self._free_standing(column)
        else:
            self._against_wall(column, claim=True)

    def _add_beam(self) -> None:
        self.category = Category.BEAM
        width, drop = self.uniform(0.2, 0.7), self.uniform(0.15, 0.6)
        offset = self.random.choice((-0.5, 0.5, self.uniform(-0.4, 0.4)))
        if self.chance(0.5):
            self.box((offset * (self.width - width), 0, self.height - drop), (width, self.depth, drop))
        else:
            self.box((0, offset * (self.depth - width), self.height - drop), (self.width, width, drop))

    def _add_ceiling_lights(self) -> None:
        self.paint()
        self.category = Category.LAMP
        size = (self.uniform(0.15, 0.6), self.uniform(0.5, 2), self.uniform(0.04, 0.12))
        drop = self.uniform(0, 0.6) * self.chance(0.5)
        for _ in self.times(0, 3):
            x, y = self._anywhere(margin=1.6)
            if self.chance(0.7):
                self.box((x, y, self.height - size[2] - drop), size)
            else:
                self.rod((x, y, self.height - self.uniform(0.15, 0.8)), 0.45, 0.15, taper=0.5)


def _add_recessed_door(shape: Shape, width: float, top: float, wall_thickness: float) -> None:
    shape.category = Category.DOOR
    y, frame_depth = wall_thickness / 2, wall_thickness + 0.04
    for side in (-1, 1):
        shape.box((side * width / 2, y, 0), (0.08, frame_depth, top))
    shape.box((0, y, top - 0.04), (width + 0.08, frame_depth, 0.08))
    if shape.chance(0.85):
        angle, hinge_side = shape.uniform(-1.8, 1.8) * shape.chance(0.35), shape.random.choice((-1, 1))
        leaf = Shape(shape.random)
        leaf.category = Category.DOOR
        leaf.box((-hinge_side * width / 2, 0, 0.01), (width, 0.04, top - 0.03))
        leaf.box((-hinge_side * (width - 0.12), 0, 1.0), (0.12, 0.16, 0.03))
        shape.add(leaf, (hinge_side * width / 2, shape.uniform(0.03, wall_thickness), 0), angle)


def _add_recessed_window(shape: Shape, width: float, sill: float, top: float, wall_thickness: float) -> None:
    shape.category = Category.WINDOW
    y, pane_count = shape.uniform(0.05, wall_thickness), shape.random.randint(1, 3)
    for index in range(pane_count + 1):
        shape.box(((index / pane_count - 0.5) * width, y, sill), (0.08, 0.09, top - sill))
    for z in (sill, top - 0.06, shape.uniform(sill, top)):
        shape.box((0, y, z), (width, 0.09, 0.06))
    shape.paint(roughness=0.04 * shape.uniform(0, 1) ** 2)
    shape.box((0, y + 0.02, sill), (width, 0.02, top - sill))
    if shape.chance(0.25):
        clutter.add_curtains(shape, width, shape.uniform(0.05, sill), top + 0.1)
    elif shape.chance(0.3):
        shape.category = Category.BLINDS
        for index in range(int(shape.uniform(0.3, 1) * (top - sill) / 0.08)):
            shape.box((0, 0.02, top - 0.08 * (index + 1)), (width, 0.01, 0.07), pitch=0.6)
    if sill > 0.6 and shape.chance(0.35):
        shape.paint()
        shape.category = Category.RADIATOR
        shape.box((0, -0.09, 0.12), (width * shape.uniform(0.5, 1), 0.1, sill - 0.25))


def _add_board(shape: Shape) -> None:
    shape.category = Category.PICTURE
    width, z = shape.uniform(1.1, 2.6), shape.uniform(0.75, 1.05)
    shape.box((0, 0, z), (width, shape.uniform(0.02, 0.05), shape.uniform(0.85, 1.25)))
    shape.box((0, -0.04, z), (width, 0.07, 0.02))


def _add_waste_bin(shape: Shape) -> None:
    shape.category = Category.VESSEL
    shape.rod((0, 0, 0), shape.uniform(0.2, 0.4), shape.uniform(0.25, 0.7), taper=shape.uniform(1, 1.3))
