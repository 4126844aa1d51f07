"""The Point Cloud Library's PCD: text, binary and compressed."""

from __future__ import annotations

import io
import struct
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np

from ..cloud import PointCloud
from ..errors import ReadError
from .ascii_rows import filled_lines, read_rows
from .fields import build_cloud, pick_fields, typed_columns
from .limits import MAX_HEADER_BYTES, check_claim, check_count, check_found, check_only_padding

if TYPE_CHECKING:
    from .options import ReadOptions

_LZF_RATIO = 88  # The most that LZF can achieve: 264 bytes from 3.
_MAX_VALUES_PER_POINT = 2**16


@dataclass
class _Header:
    names: list[str]  # One for each value of a point: a field with a COUNT above 1 is repeated as "_".
    types: list[np.dtype]
    points: int
    image_shape: tuple[int, int] | None
    encoding: str


def read(path: Path, options: ReadOptions) -> PointCloud:
    with path.open("rb") as file:
        header = _read_header(file)
        available = path.stat().st_size - file.tell()
        if header.points == 0:
            raise ReadError("it holds no points")
        if header.encoding == "ascii":
            with io.TextIOWrapper(file, "latin-1") as text:
                columns = _read_text(text, header, available)
        else:
            dtype = np.dtype([(f"f{index}", kind) for index, kind in enumerate(header.types)])
            if header.encoding == "binary":
                check_claim(header.points, dtype.itemsize, available)
                body = np.asarray(np.memmap(path, mode="r"))[file.tell() :]
                records = np.frombuffer(body.data, dtype, header.points)
                check_only_padding(body[records.nbytes :])
            else:
                records = _decompress(file, header, dtype, available)
            columns = [records[name] for name in dtype.names or ()]
    return build_cloud(pick_fields(header.names, columns), options, image_shape=header.image_shape)


def _read_header(file: IO[bytes]) -> _Header:
    entries: dict[str, list[str]] = {}
    while (
        "data" not in entries and file.tell() < MAX_HEADER_BYTES and (line := file.readline(MAX_HEADER_BYTES))
    ):
        if words := line.decode("utf-8-sig", "replace").lower().split():
            entries[words[0]] = words[1:]
    for key in ("fields", "size", "type", "data"):
        if not entries.get(key):
            raise ReadError(f"its header has no {key.upper()} line, so it is truncated or not a PCD file")
    fields = entries["fields"]
    counts = [int(count) for count in entries.get("count", ["1"] * len(fields))]
    if not len(fields) == len(entries["size"]) == len(entries["type"]) == len(counts):
        raise ReadError("FIELDS, SIZE, TYPE and COUNT in its header differ in length")
    check_count(sum(map(abs, counts)), "values for each point", _MAX_VALUES_PER_POINT)
    names, types = [], []
    for name, size, kind, count in zip(fields, entries["size"], entries["type"], counts, strict=True):
        names += [name] if count == 1 else ["_"] * count
        types += [np.dtype(f"<{kind}{size}")] * count

    width, height = (int(entries.get(key, ["1"])[0]) for key in ("width", "height"))
    points = int(entries["points"][0]) if "points" in entries else width * height
    if entries["data"][0] not in ("ascii", "binary", "binary_compressed"):
        raise ReadError(f"its DATA is {entries['data'][0]}, not ascii, binary or binary_compressed")
    is_grid = min(width, height) > 1 and width * height == points
    return _Header(names, types, points, (height, width) if is_grid else None, entries["data"][0])


def _read_text(text: IO[str], header: _Header, available: int) -> list[np.ndarray]:
    check_claim(header.points, 2 * len(header.names), available + 1)
    lines = filled_lines(text)
    first = next(lines, "")
    table = read_rows(chain([first], lines), header.points, len(header.names))
    check_found(header.points, header.points + sum(1 for line in lines if line.strip("\0\n")))
    columns = typed_columns(table, header.types)
    for index, name in enumerate(header.names):
        if name in ("rgb", "rgba") and header.types[index] == np.float32:
            # Some writers declare a float, but print the packed integer rather than the float with its bits.
            packed = table[:, index]
            prints_integers = first.split()[index].isdigit() and ((packed >= 0) & (packed % 1 == 0)).all()
            columns[index] = packed if prints_integers else packed.astype(np.float32)
    return columns


def _decompress(file: IO[bytes], header: _Header, dtype: np.dtype, available: int) -> np.ndarray:
    import pypcd4

    sizes = file.read(8)
    packed, unpacked = struct.unpack("<II", sizes)
    if packed > available - 8:
        raise ReadError(
            f"it is truncated: it claims {packed:,} compressed bytes, but {available - 8:,} are left"
        )
    check_claim(header.points, dtype.itemsize, min(unpacked, packed * _LZF_RATIO))
    check_found(header.points, unpacked // dtype.itemsize)
    # A tidy header, since pypcd4 refuses older ones and names padding from the global random generator.
    tidy = pypcd4.MetaData(
        fields=dtype.names,
        size=[kind.itemsize for kind in header.types],
        type=[kind.kind.upper() for kind in header.types],
        count=[1] * len(header.types),
        points=header.points,
        width=header.points,
    ).compose_header(pypcd4.Encoding.BINARY_COMPRESSED)
    return pypcd4.PointCloud.from_fileobj(io.BytesIO(tidy.encode() + sizes + file.read(packed))).pc_data
