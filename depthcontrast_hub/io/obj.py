"""Wavefront OBJ meshes: each `v` line is one point, whatever groups, materials and textures use it."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..cloud import PointCloud
from ..errors import ReadError
from .ascii_rows import BLOCK_CHARACTERS, open_text, parse_rows, triangulate
from .fields import AXES, COLOURS, build_cloud

if TYPE_CHECKING:
    from .options import ReadOptions

_VERTEX, _FACE = (re.compile(rf"\n[ \t]*{letter}[ \t]([^\n#]*)") for letter in "vf")
_TEXTURE_AND_NORMAL = re.compile(r"/\S*")


def read(path: Path, options: ReadOptions) -> PointCloud:
    tables: list[np.ndarray] = []
    faces = [np.empty((0, 3), np.int64)]
    with open_text(path) as file:
        while block := file.read(BLOCK_CHARACTERS):
            block = "\n" + block + file.readline()
            while block.endswith("\\\n"):
                block += file.readline() or "\n"
            block = block.replace("\\\n", " ")
            if polygons := _FACE.findall(block):
                faces.append(_triangles(polygons, block, sum(map(len, tables))))
            if vertices := _VERTEX.findall(block):
                tables.append(_vertex_table(vertices))
    if not tables:
        raise ReadError("it has no vertex lines, so it is empty or not an OBJ file")
    width = min(table.shape[1] for table in tables)
    columns = np.concatenate([table[:, :width] for table in tables]).T
    fields = dict(zip((*AXES, *COLOURS), columns, strict=False))
    return build_cloud(fields, options, faces=np.concatenate(faces))


def _vertex_table(lines: list[str]) -> np.ndarray:
    """(V, 6) if every vertex has a colour, else (V, 3)."""
    try:
        return parse_rows(lines, usecols=range(6))
    except ValueError:
        return parse_rows(lines, usecols=range(3))


def _triangles(polygons: list[str], block: str, earlier_vertices: int) -> np.ndarray:
    text = _TEXTURE_AND_NORMAL.sub("", "\n".join(polygons))
    sizes = np.array([len(line.split()) for line in text.split("\n")])
    corners = parse_rows([text.replace("\n", " ")], dtype=np.int64, ndmin=1)
    if sizes.min() < 3 or not corners.all():
        raise ReadError("it is damaged or truncated: a face has fewer than three corners, or uses vertex 0")
    if corners.min() > 0:
        return triangulate(sizes, corners - 1)
    # A negative index counts back from the vertices that precede its face.
    vertex_starts, face_starts = (
        [line.start() for line in kind.finditer(block)] for kind in (_VERTEX, _FACE)
    )
    preceding = np.repeat(earlier_vertices + np.searchsorted(vertex_starts, face_starts), sizes)
    return triangulate(sizes, np.where(corners < 0, preceding + corners, corners - 1))
