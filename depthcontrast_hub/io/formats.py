"""Picks a file's reader by its suffix, and names the file in whatever goes wrong."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from ..cloud import PointCloud
from ..errors import DepthContrastError, ReadError
from .limits import MAX_FILE_BYTES, check_count

if TYPE_CHECKING:
    from .options import ReadOptions

# Each module has `read(path, options)`. They load on first use, and bring their libraries with them.
READERS = {
    ".ply": "ply",
    ".pcd": "pcd",
    ".las": "las",
    ".laz": "las",
    ".off": "off",
    ".obj": "obj",
    ".stl": "stl",
    ".xyz": "text",
    ".xyzn": "text",
    ".xyzrgb": "text",
    ".pts": "text",
    ".csv": "text",
    ".tsv": "text",
    ".txt": "text",
    ".asc": "text",
    ".npy": "arrays",
    ".npz": "arrays",
    ".bin": "raw_floats",
    ".png": "images",
}


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Turns any failure to read the file `name` into a ReadError that names it."""
    try:
        yield
    except DepthContrastError as error:
        raise ReadError(f"cannot read {name}: {error}") from error
    except ImportError as error:
        raise ReadError(
            f"cannot read {name}: a package that this format needs is missing ({error})"
        ) from error
    except MemoryError as error:
        raise ReadError(f"cannot read {name}: it does not fit in memory") from error
    except Exception as error:  # Decoders raise every kind of error on damaged bytes.
        cause = getattr(error, "strerror", None) or f"it is damaged or truncated ({error})"
        raise ReadError(f"cannot read {name}: {cause}") from error


def read_file(path: Path, options: ReadOptions) -> PointCloud:
    with reading(path):
        size = path.stat().st_size
        if not path.is_file():
            raise ReadError(
                "it is a folder, not a scan file" if path.is_dir() else "it is not a regular file"
            )
        if path.suffix.lower() not in READERS:
            raise ReadError(f"its format is not known; the formats are {' '.join(READERS)}")
        if size == 0:
            raise ReadError("it is empty")
        check_count(size, "bytes", MAX_FILE_BYTES)
        return import_module(f".{READERS[path.suffix.lower()]}", __package__).read(path, options)
