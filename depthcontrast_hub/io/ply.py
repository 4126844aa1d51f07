"""PLY, in text or binary of either byte order. Properties are found by name; vertices keep their order."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np

from ..cloud import PointCloud
from ..errors import ReadError
from .ascii_rows import filled_lines, read_faces, read_rows, triangulate
from .fields import build_cloud, pick_fields, typed_columns
from .limits import MAX_HEADER_BYTES, check_claim, check_found, check_only_padding

if TYPE_CHECKING:
    from .options import ReadOptions

_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_C_TYPES = {
    "char": "i1",
    "uchar": "u1",
    "short": "i2",
    "ushort": "u2",
    "int": "i4",
    "uint": "u4",
    "float": "f4",
}


@dataclass
class _Property:
    name: str
    dtype: np.dtype
    length_dtype: np.dtype | None = None  # Set for a list.


@dataclass
class _Element:
    name: str
    count: int
    properties: list[_Property] = field(default_factory=list)

    @property
    def corner_list(self) -> int | None:
        """Which property holds a face's vertex indices."""
        lists = [index for index, item in enumerate(self.properties) if item.length_dtype]
        named = [index for index in lists if self.properties[index].name.startswith("vertex_ind")]
        return (named or lists)[0] if self.name == "face" and lists else None


def read(path: Path, options: ReadOptions) -> PointCloud:
    with path.open("rb") as file:
        is_text, elements = _read_header(file)
        vertex = next((element for element in elements if element.name == "vertex"), None)
        if vertex is None:
            raise ReadError("it has no vertex element")
        if any(item.length_dtype for item in vertex.properties):
            raise ReadError("its vertices have list properties, which are not supported")
        _check_claims(elements, is_text, path.stat().st_size - file.tell())
        if is_text:
            with io.TextIOWrapper(file, "latin-1") as text:
                columns, faces = _read_text(filled_lines(text), elements)
        else:
            columns, faces = _read_binary(np.asarray(np.memmap(path, mode="r"))[file.tell() :], elements)
    return build_cloud(pick_fields([item.name for item in vertex.properties], columns), options, faces=faces)


def _read_header(file: IO[bytes]) -> tuple[bool, list[_Element]]:
    if file.readline(16).decode("utf-8-sig", "replace").strip().lower() != "ply":
        raise ReadError("it does not start with 'ply', so it is not a PLY file")
    order = "="
    elements: list[_Element] = []

    def dtype(name: str) -> np.dtype:
        return np.dtype(_C_TYPES.get(name, name)).newbyteorder(order)  # type: ignore[arg-type]

    while file.tell() < MAX_HEADER_BYTES and (line := file.readline(MAX_HEADER_BYTES)):
        match line.decode("latin-1").lower().split():
            case ["format", name, *_] if name in _ORDERS:
                order = _ORDERS[name]
            case ["element", name, count]:
                elements.append(_Element(name, int(count)))
            case ["property", "list", length, kind, name] if elements:
                elements[-1].properties.append(_Property(name, dtype(kind), dtype(length)))
            case ["property", kind, *name_words] if elements and name_words and kind != "list":
                elements[-1].properties.append(_Property("_".join(name_words), dtype(kind)))
            case ["end_header"]:
                return order == "=", elements
            case ["format" | "element" | "property", *_]:
                raise ReadError(f"its header has a line that is not valid PLY: {line.strip()[:80]!r}")
    raise ReadError("it is truncated: its header has no end_header")


def _check_claims(elements: list[_Element], is_text: bool, available: int) -> None:
    available += is_text  # The last line needs no newline.
    for element in elements:
        least = sum(
            2 if is_text else (item.length_dtype or item.dtype).itemsize for item in element.properties
        )
        check_claim(element.count, least, available, f"{element.name} records")
        available -= element.count * least


def _read_text(lines: Iterator[str], elements: list[_Element]) -> tuple[list[np.ndarray], np.ndarray | None]:
    columns, faces = [], None
    for element in elements:
        corner_list = element.corner_list
        if element.name == "vertex":
            table = read_rows(lines, element.count, len(element.properties))
            columns = typed_columns(table, [item.dtype for item in element.properties])
        elif corner_list is not None:
            if any(item.length_dtype for item in element.properties[:corner_list]):
                raise ReadError(
                    "its faces have another list before their vertex indices; save it as binary PLY"
                )
            faces = read_faces(lines, element.count, corner_list)
        elif element.properties:
            check_found(
                element.count, sum(1 for _ in islice(lines, element.count)), f"{element.name} records"
            )
    if next(lines, "").strip("\0\x1a \n"):
        raise ReadError("its header is wrong: the file holds more records than the header claims")
    return columns, faces


def _read_binary(body: np.ndarray, elements: list[_Element]) -> tuple[list[np.ndarray], np.ndarray | None]:
    columns: list[np.ndarray] = []
    faces = None
    for element in elements:
        corner_list = element.corner_list
        records = _uniform_records(body, element)
        if records is None:
            sizes, corners, used = _ragged_lists(body, element)
            if corner_list is not None:
                faces = triangulate(sizes, corners)
        else:
            used = records.nbytes
            if element.name == "vertex":
                columns = [records[name] for name in records.dtype.names or ()]
            elif corner_list is not None:
                faces = triangulate(records[f"length{corner_list}"], records[f"{corner_list}"].reshape(-1))
        body = body[used:]
    check_only_padding(body)
    return columns, faces


def _uniform_records(body: np.ndarray, element: _Element) -> np.ndarray | None:
    """All records at once, if every list is as long as in the first record."""
    layout: list[tuple] = []
    lengths = {}
    for index, item in enumerate(element.properties):
        if item.length_dtype is None:
            layout.append((f"{index}", item.dtype))
            continue
        offset = np.dtype(layout).itemsize
        length = int(np.frombuffer(body.data, item.length_dtype, 1, offset)[0]) if element.count else 0
        lengths[f"length{index}"] = length
        layout += [(f"length{index}", item.length_dtype), (f"{index}", item.dtype, (length,))]
    dtype = np.dtype(layout)
    if element.count * dtype.itemsize == 0:
        return np.empty(0, dtype)
    records = np.frombuffer(body.data, dtype, min(element.count, len(body) // dtype.itemsize))
    if not all((records[name] == length).all() for name, length in lengths.items()):
        return None
    if len(records) == element.count:
        return records
    if not lengths or element.count - len(records) > len(body) - records.nbytes:
        check_found(element.count, len(records), f"{element.name} records")
    return None


def _ragged_lists(body: np.ndarray, element: _Element) -> tuple[np.ndarray, np.ndarray, int]:
    """Walks records of varying size. Gives their polygon sizes, their joined corners and the bytes used."""
    data, offset, corner_list = body.data, 0, element.corner_list
    sizes, corners = [], bytearray()
    steps = [
        (item.dtype.itemsize, item.length_dtype and struct.Struct(_struct_code(item.length_dtype)))
        for item in element.properties
    ]
    for done in range(element.count):
        for index, (itemsize, length_format) in enumerate(steps):
            length = 1
            if length_format:
                if offset + length_format.size > len(data):
                    check_found(element.count, done, f"{element.name} records")
                (length,) = length_format.unpack_from(data, offset)
                offset += length_format.size
            end = offset + length * itemsize
            if not offset <= end <= len(data):
                check_found(element.count, done, f"{element.name} records")
            if index == corner_list:
                sizes.append(length)
                corners += data[offset:end]
            offset = end
    return np.array(sizes), np.frombuffer(corners, element.properties[corner_list or 0].dtype), offset


def _struct_code(dtype: np.dtype) -> str:
    return (">" if dtype.byteorder == ">" else "<") + dtype.char
