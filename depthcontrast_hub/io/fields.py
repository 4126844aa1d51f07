"""Finds position, colour and intensity among named columns, and builds the cloud from them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..cloud import PointCloud, position_dtype
from ..errors import ReadError
from .limits import check_count
from .organised import camera_up

if TYPE_CHECKING:
    from .options import ReadOptions

Fields = Mapping[str, np.ndarray]

AXES = ("x", "y", "z")
COLOURS = ("red", "green", "blue")

_AXIS_SPELLINGS = (
    "{0} pos{0} {0}pos position{0} point{0} points{0} coord{0} {0}coord {0}coordinate p{0} points{1}"
)
# In order of preference, in lower case and without punctuation.
_SPELLINGS = {
    "x": f"{_AXIS_SPELLINGS.format('x', 0)} easting east".split(),
    "y": f"{_AXIS_SPELLINGS.format('y', 1)} northing north".split(),
    "z": f"{_AXIS_SPELLINGS.format('z', 2)} elevation elev height altitude".split(),
    **{
        name: [name, name[0], f"diffuse{name}", f"color{name[0]}", f"colour{name[0]}", f"{name[0]}f"]
        for name in COLOURS
    },
    "rgb": ["rgb", "rgba"],
    "intensity": [
        "intensity",
        "scalarintensity",
        "intensities",
        "reflectance",
        "reflectivity",
        "remission",
        "i",
    ],
}

# Below this, float32 resolves a millimetre.
_FLOAT32_REACH = 8192


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def find_roles(names: Iterable[str]) -> dict[str, int]:
    """The column of each of x, y, z, red, green, blue, packed rgb and intensity that is among `names`."""
    plain = [plain_name(name) for name in names]
    roles = {}
    for role, spellings in _SPELLINGS.items():
        spelling = next((spelling for spelling in spellings if spelling in plain), None)
        if spelling is not None:
            roles[role] = plain.index(spelling)
    return roles


def names_axes(names: Iterable[str]) -> bool:
    return find_roles(names).keys() >= set(AXES)


def required_roles(names: Sequence[str]) -> dict[str, int]:
    """As `find_roles`, where x, y and z must each be there exactly once."""
    roles = find_roles(names)
    plain = [plain_name(name) for name in names]
    for axis in AXES:
        if axis not in roles:
            raise ReadError(f"it has no {axis} among its columns ({', '.join(names[:20])})")
        if plain.count(plain[roles[axis]]) > 1:
            raise ReadError(f"it has more than one column named {names[roles[axis]]}")
    return roles


def pick_fields(names: Sequence[str], columns: Sequence[np.ndarray] | np.ndarray) -> dict[str, np.ndarray]:
    """The columns that have a role, keyed by it."""
    return {role: columns[index] for role, index in required_roles(names).items()}


def pick_record_fields(records: np.ndarray) -> dict[str, np.ndarray]:
    names = records.dtype.names or ()
    return pick_fields(names, [records[name] for name in names])


def typed_columns(table: np.ndarray, types: Sequence[np.dtype]) -> list[np.ndarray]:
    """Columns parsed from text as float64, in their declared types unless that would lose digits."""
    columns = []
    for column, declared in zip(table.T, types, strict=True):
        with np.errstate(invalid="ignore", over="ignore"):
            typed = column.astype(declared)
        loses = (np.abs(column) > _FLOAT32_REACH) if declared.kind == "f" else (typed != column)
        columns.append(column if loses.any() else typed)
    return columns


def build_cloud(
    fields: Fields,
    options: ReadOptions,
    *,
    unit: str | None = None,
    faces: np.ndarray | None = None,
    image_shape: tuple[int, int] | None = None,
) -> PointCloud:
    """A cloud that shares no memory with `fields`, which are (N,) columns keyed by role."""
    count = len(fields["x"])
    check_count(count)
    xyz = np.empty((count, 3), position_dtype(np.result_type(*(fields[axis].dtype for axis in AXES))))
    for index, axis in enumerate(AXES):
        xyz[:, index] = fields[axis]
    up = "z"
    if image_shape is not None:
        no_return = ~xyz.any(axis=1)
        if no_return.sum() > 1:  # Drivers fill the pixels that saw nothing with zeros.
            xyz[no_return] = np.nan
        up = camera_up(xyz, image_shape) or up
    intensity = fields.get("intensity")
    if intensity is not None and options.intensity_max is not None:
        intensity = (intensity / options.intensity_max).clip(0, 1)
    cloud = PointCloud(
        xyz,
        _colour(fields),
        intensity,
        unit=options.unit or unit,
        up=options.up or up,
        faces=faces,
        image_shape=image_shape,
    )
    valid = cloud.valid
    if not valid.any():
        raise ReadError(
            f"none of its {count:,} points has a valid position" if count else "it holds no points"
        )
    cloud.xyz[~valid] = np.nan
    return cloud


def _colour(fields: Fields) -> np.ndarray | None:
    if fields.keys() >= set(COLOURS):
        rgb = np.stack([fields[name] for name in COLOURS], axis=1)
        return rgb.view(np.uint8) if rgb.dtype == np.int8 else rgb
    if "rgb" not in fields:
        return None
    # 0xAARRGGBB, as an integer or as the float32 with those bits.
    packed = fields["rgb"]
    as_bits = packed.dtype.kind == "f" and packed.itemsize == 4
    packed = packed.astype("<f4") if as_bits else np.nan_to_num(packed).astype(np.int64).astype("<u4")
    return packed.view(np.uint8).reshape(-1, 4)[:, 2::-1]
