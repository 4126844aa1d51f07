"""What a caller can say about a file that the file does not say itself."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ..cloud import PointCloud, check_frame
from ..errors import InputError
from ..files import StrPath
from .depth import check_encoding, pinhole_parameters
from .formats import read_file


@dataclass(frozen=True)
class ReadOptions:
    """How to read scan files. Each option is ignored by the formats that do not need it."""

    unit: str | None = None
    """Unit of the coordinates: m, cm, mm, in or ft. By default what the file declares, else metres."""
    up: str | None = None
    """Axis that points up: z, y, x, or a negative one (--up=-y). By default what the file implies, else z."""
    columns: str | None = None
    """Every column of a text, .npy or .bin table, such as x,y,z,intensity,_ or x,y,z,r,g,b. _ skips one."""
    decimal: Literal["point", "comma"] | None = None
    """Decimal mark of a text file whose numbers, such as 1,234, can be read both ways."""
    intensity_max: float | None = None
    """Intensity that stands for full brightness. By default 1, 255, 4095 or 65535, whichever fits."""
    intrinsics: tuple[float, float, float, float] | None = None
    """fx fy cx cy of depth images, in pixels."""
    depth_scale: float | None = None
    """Stored units per metre in depth images: 1000 for millimetres, 5000 for TUM RGB-D."""
    depth_encoding: Literal["plain", "sunrgbd"] | None = None
    """sunrgbd undoes the bit rotation of SUN RGB-D's depth images."""
    colour: Path | None = None
    """Colour image registered to the depth image, or a folder of them named like the depth images."""

    def __post_init__(self) -> None:
        check_frame(self.unit, "z" if self.up is None else self.up)
        check_encoding(self.depth_encoding)
        if self.decimal not in (None, "point", "comma"):
            raise InputError(f"decimal must be point or comma, not {self.decimal!r}")
        if self.intensity_max is not None and not self.intensity_max > 0:
            raise InputError(f"intensity_max must be positive, not {self.intensity_max}")
        if self.intrinsics is not None:
            object.__setattr__(self, "intrinsics", pinhole_parameters(self.intrinsics))
        if self.colour is not None:
            object.__setattr__(self, "colour", Path(self.colour))
        if self.columns is not None and not isinstance(self.columns, str):
            object.__setattr__(self, "columns", ",".join(self.columns))

    def read(self, path: StrPath) -> PointCloud:
        return read_file(Path(path).expanduser(), self)


def read_point_cloud(
    path: StrPath, *, unit: str | None = None, up: str | None = None, **options: Any
) -> PointCloud:
    """Reads every point of a file, in file order and in the file's own coordinates.

    Args:
        path: a PLY, PCD, LAS, LAZ, OFF, OBJ, STL, XYZ, PTS, CSV, TXT, .npy, .npz, .bin or depth PNG file.
        unit: "m", "cm", "mm", "in" or "ft", instead of what the file declares.
        up: the axis that points up, such as "y" or "-y", instead of what the file implies.
        options: other fields of `ReadOptions`, such as `columns`, `intrinsics` and `depth_scale`.

    Raises:
        ReadError: the file is missing, damaged, ambiguous, too large or has no valid point.
    """
    return ReadOptions(unit=unit, up=up, **options).read(path)
