"""LAS and LAZ survey files, with the unit that their coordinate system declares."""

from __future__ import annotations

import multiprocessing
import re
import struct
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import laspy
import numpy as np

from ..cloud import METRES_PER_UNIT, PointCloud
from ..errors import ReadError
from .fields import AXES, COLOURS, build_cloud
from .limits import check_claim, check_count, check_found

if TYPE_CHECKING:
    from .options import ReadOptions

_CHUNK = 1_000_000
_RECORD_HEADER_BYTES = 54

# GeoTIFF keys and their EPSG values.
_MODEL_TYPE, _HORIZONTAL_UNIT, _VERTICAL_UNIT = 1024, 3076, 4099
_GEOGRAPHIC = 2
_EPSG_METRES = {9001: 1.0, 9002: 0.3048, 9003: 1200 / 3937}


def read(path: Path, options: ReadOptions) -> PointCloud:
    size = path.stat().st_size
    with path.open("rb") as file:
        _check_record_counts(file, size)
        with laspy.open(file, laz_backend=laspy.LazBackend.Lazrs) as reader:
            header = reader.header
            if header.are_points_compressed:
                chunks = _checked_chunks(file, header, size)
                # The parallel decoder's thread pool does not survive a fork into a loader worker.
                if chunks > 1 and multiprocessing.parent_process() is None:
                    reader.laz_backend = laspy.LazBackend.LazrsParallel
            else:
                check_claim(header.point_count, header.point_format.size, size - header.offset_to_point_data)
            unit, z_factor = (None, 1.0) if options.unit else _declared_unit(header)
            fields = _read_fields(reader)
    fields["z"] *= z_factor
    # Every record has room for these, and writers leave them zero when they have none.
    for channel in (("intensity",), COLOURS):
        if not any(fields[name].any() for name in channel if name in fields):
            fields = {name: column for name, column in fields.items() if name not in channel}
    return build_cloud(fields, options, unit=unit)


def _read_fields(reader: Any) -> dict[str, np.ndarray]:
    count = reader.header.point_count
    stored = set(reader.header.point_format.dimension_names)
    fields = {axis: np.empty(count) for axis in AXES}
    fields |= {name: np.empty(count, np.uint16) for name in ("intensity", *COLOURS) if name in stored}
    done = 0
    for chunk in reader.chunk_iterator(_CHUNK):
        for name, column in fields.items():
            column[done : done + len(chunk)] = chunk[name]
        done += len(chunk)
    check_found(count, done)
    return fields


def _check_record_counts(file: IO[bytes], size: int) -> None:
    start = file.read(247)
    file.seek(0)
    if start[:4] != b"LASF":
        raise ReadError("it does not start with 'LASF', so it is not a LAS file")
    check_claim(struct.unpack_from("<I", start, 96)[0], 1, size, "header bytes")
    check_claim(struct.unpack_from("<I", start, 100)[0], _RECORD_HEADER_BYTES, size, "metadata records")
    if tuple(start[24:26]) >= (1, 4):
        first, count = struct.unpack_from("<QI", start, 235)
        check_claim(count, _RECORD_HEADER_BYTES, max(size - first, 0), "trailing metadata records")


def _checked_chunks(file: IO[bytes], header: Any, size: int) -> int:
    """The number of chunks in a LAZ file's table, or 0 if it has none.

    It shows truncation and false counts. The decoder trusts it, and aborts the process if it is damaged.
    """
    import lazrs

    check_count(header.point_count)
    layout = lazrs.LazVlr(header.vlrs.get("LasZipVlr")[0].record_data)
    check_found(header.point_format.size, layout.item_size(), "bytes for each point")
    start = file.seek(header.offset_to_point_data)
    (table_start,) = struct.unpack("<q", file.read(8))
    if table_start > size - 8:
        raise ReadError(f"it is truncated: its points run to byte {table_start:,}, but it has {size:,} bytes")
    table = []
    if table_start > start and header.point_count:
        file.seek(table_start + 4)
        check_claim(struct.unpack("<I", file.read(4))[0], 1, size, "chunks")
        file.seek(start)
        table = lazrs.read_chunk_table(file, layout)
        check_claim(sum(length for _, length in table), 1, size, "bytes of compressed points")
        room = [points for points, _ in table]
        if header.point_count > sum(room) or (len(room) > 1 and max(room) > header.point_count):
            raise ReadError(
                f"it is damaged or truncated: its header claims {header.point_count:,} points, "
                f"but its chunks are made for {sum(room):,}"
            )
    file.seek(start)
    return len(table)


def _declared_unit(header: Any) -> tuple[str | None, float]:
    """The horizontal unit if one is declared, and the factor that brings z to it."""
    records = [*header.vlrs, *(header.evlrs or ())]
    keys = {key.id: key.value_offset for record in records for key in getattr(record, "geo_keys", ())}
    wkt = next(
        (record.string for record in records if hasattr(record, "parse_crs") and hasattr(record, "string")),
        "",
    )
    plane, *height = re.split(r"VERT_?C(?:R)?S\s*\[", wkt.upper(), maxsplit=1)
    projected = re.search(r"PROJC(?:R)?S|LOCAL_CS|ENGCRS", plane)
    if not projected and (keys.get(_MODEL_TYPE) == _GEOGRAPHIC or re.search(r"GEOGC(?:R)?S", plane)):
        raise ReadError(
            "its coordinates are degrees of longitude and latitude; project them first, "
            "or give unit= (--unit) if its coordinate system is wrong"
        )
    horizontal = _last_wkt_unit(plane) or _EPSG_METRES.get(keys.get(_HORIZONTAL_UNIT, 0))
    vertical = _last_wkt_unit("".join(height)) or _EPSG_METRES.get(keys.get(_VERTICAL_UNIT, 0))
    if horizontal is None:
        return (_unit_name(vertical) if vertical else None), 1.0
    unit = _unit_name(horizontal)
    return unit, (1.0 if vertical is None or _unit_name(vertical) == unit else vertical / horizontal)


def _last_wkt_unit(wkt: str) -> float | None:
    """Metres per unit. A system's own unit follows those of the systems that it is built on."""
    factors = re.findall(r'(?<![A-Z])(?:LENGTH)?UNIT\s*\[\s*"(?!DEGREE)[^"]*"\s*,\s*([\d.E+-]+)', wkt)
    return float(factors[-1]) if factors else None


def _unit_name(metres: float) -> str:
    """The US survey foot counts as a foot: they differ by two parts in a million."""
    for name, length in METRES_PER_UNIT.items():
        if abs(metres / length - 1) < 1e-4:
            return name
    raise ReadError(f"it declares a unit of {metres:g} m, which is not supported; give unit= (--unit)")
