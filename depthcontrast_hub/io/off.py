"""OFF meshes, with their COFF and NOFF variants and ModelNet's run-together header."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

from ..cloud import PointCloud
from ..errors import ReadError
from .ascii_rows import filled_lines, open_text, read_faces, read_rows
from .fields import AXES, COLOURS, build_cloud
from .limits import check_claim

if TYPE_CHECKING:
    from .options import ReadOptions

_LEAST_LINE_BYTES = 6


def read(path: Path, options: ReadOptions) -> PointCloud:
    with open_text(path) as file:
        lines = filled_lines(file)
        keyword = re.match(r"\s*(?:ST)?(C?)(N?)OFF([^#]*)", next(lines, "").upper())
        if keyword is None:
            raise ReadError("it does not start with 'OFF', so it is not an OFF file")
        has_colour, has_normals, counts = keyword.groups()
        if "BINARY" in counts:
            raise ReadError("binary OFF is not supported; save it as text or as PLY")
        vertex_count, face_count = map(int, (counts.strip() or next(lines, "")).split()[:2])
        check_claim(vertex_count, _LEAST_LINE_BYTES, path.stat().st_size, "vertices")
        check_claim(face_count, 2, path.stat().st_size, "faces")
        table = read_rows(lines, vertex_count, None, "vertices")
        faces = read_faces(lines, face_count)
    if table.shape[1] < 3:
        raise ReadError(f"its vertices have {table.shape[1]} values each, and need x, y and z")
    fields = dict(zip(AXES, table.T, strict=False))
    if has_colour:
        fields |= zip(COLOURS, table.T[6 if has_normals else 3 :], strict=False)
    return build_cloud(fields, options, faces=faces)
