"""Loads a PyTorch checkpoint in either serialisation format, without running code from it."""

from __future__ import annotations

import pickle
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..errors import ModelError
from .legacy_checkpoint import load_legacy_checkpoint
from .restricted_pickle import ForbiddenGlobalError

ZIP_SIGNATURE = b"PK\x03\x04"

_MAX_CAUSE_LENGTH = 200


def load_checkpoint(path: Path, source: str) -> Any:
    """The saved tensors and plain values, on the CPU. `source` names the file in errors."""
    with path.open("rb") as file:
        header = file.read(256)
    if header.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        raise ModelError(f"{source} is an HTML or XML page, not a checkpoint")
    try:
        return (
            _load_zip_checkpoint(path) if header.startswith(ZIP_SIGNATURE) else load_legacy_checkpoint(path)
        )
    except ForbiddenGlobalError as error:
        raise ModelError(
            f"{source} is refused as unsafe: its pickle names {str(error)[:_MAX_CAUSE_LENGTH]!r}, "
            "and only tensors and plain values are loaded"
        ) from None
    except ValueError as error:
        raise ModelError(
            f"{source} is corrupt, cut short or not a PyTorch checkpoint: {str(error)[:_MAX_CAUSE_LENGTH]}"
        ) from None


def _load_zip_checkpoint(path: Path) -> Any:
    try:
        # `torch.load` ignores the checksums.
        with zipfile.ZipFile(path) as archive:
            if any(member.CRC for member in archive.infolist()) and archive.testzip():
                raise zipfile.BadZipFile
        with (
            path.open("rb") as file,
            torch.serialization.safe_globals(_get_numpy_scalar_globals()),
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", "Detected pickle protocol")
            return torch.load(file, map_location="cpu", weights_only=True)
    except MemoryError:
        raise
    except Exception as error:  # torch raises a dozen exception types for a damaged pickle.
        # Its message is withheld, because it advises loading the file unsafely.
        if isinstance(error, pickle.UnpicklingError) and (name := re.search(r"GLOBAL (\S+)", str(error))):
            raise ForbiddenGlobalError(name[1]) from None
        raise ValueError(f"reading its zip archive raised {type(error).__name__}") from None


def _get_numpy_scalar_globals() -> list[Any]:
    """The globals that unpickle a numpy scalar, such as a learning rate in the optimiser's state."""
    scalar = np.float64().__reduce__()[0]
    dtype_classes = [type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64")]
    return [scalar, (scalar, "numpy.core.multiarray.scalar"), np.dtype, *dtype_classes]
