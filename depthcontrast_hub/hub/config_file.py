"""`config.json`: an encoder's configuration, and the hash of the weights that belong to it."""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Callable
from typing import Any

from ..config import ARCHITECTURES, EncoderConfig
from ..errors import InputError, ModelError
from ..voxelize import range_cells

FORMAT_VERSION = 1
LIBRARY_NAME = "depthcontrast-hub"
_FIELDS = {field.name for field in dataclasses.fields(EncoderConfig)}


def dump_config(config: EncoderConfig, sha256: str | None = None) -> str:
    """The text of `config.json`, checked to read back. An exported checkpoint holds it without the hash."""
    header = {"library_name": LIBRARY_NAME, "format_version": FORMAT_VERSION}
    if sha256:
        header["weights_sha256"] = sha256
    try:
        text = json.dumps(header | vars(config), indent=2, allow_nan=False) + "\n"
    except (TypeError, ValueError) as error:
        raise ModelError(f"a model's configuration may hold only plain JSON values: {error}") from error
    config_from(json.loads(text), "the model's configuration")
    return text


def parse_document(text: str | bytes, source: object) -> dict[str, Any]:
    """The JSON object, once it is known to be this library's and of a version that it reads."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{source} is corrupt: it is not valid JSON ({error})") from error
    if not isinstance(document, dict) or document.get("library_name") != LIBRARY_NAME:
        raise ModelError(f"{source} describes some other kind of model, not a DepthContrast encoder")
    version = document.get("format_version")
    if type(version) is not int or version < 1:
        raise ModelError(f"{source}: format_version must be a positive integer, not {version!r}")
    if version > FORMAT_VERSION:
        raise ModelError(
            f"{source} has format_version {version}, newer than this release reads ({FORMAT_VERSION}); "
            f"upgrade {LIBRARY_NAME}"
        )
    return document


def parse_config(text: str | bytes, source: object) -> tuple[EncoderConfig, str]:
    """The validated configuration and the weights' SHA-256."""
    document = parse_document(text, source)
    sha256 = document.get("weights_sha256", None)
    if not (isinstance(sha256, str) and re.fullmatch("[0-9a-f]{64}", sha256)):
        raise ModelError(f"{source}: weights_sha256 must be 64 hexadecimal digits, not {sha256!r}")
    return config_from(document, source), sha256


def config_from(document: dict[str, Any], source: object) -> EncoderConfig:
    """The validated configuration in a result of `parse_document`."""
    found = set(document) - {"library_name", "format_version", "weights_sha256"}
    for kind, keys in (("has the unknown key", found - _FIELDS), ("lacks", _FIELDS - found)):
        if keys:
            raise ModelError(f"{source} {kind} {', '.join(sorted(keys))}")
    values: dict[str, Any] = {
        name: tuple(document[name]) if isinstance(document[name], list) else document[name]
        for name in _FIELDS
    }
    config = EncoderConfig(**values)
    validate_config(config, source)
    return config


def validate_config(config: EncoderConfig, source: object) -> None:
    """Raises unless every value is of the kind that the architecture uses."""

    def require(name: str, holds: Callable[[Any], object], wanted: str) -> None:
        if not holds(value := getattr(config, name)):
            raise ModelError(f"{source}: {name} must be {wanted}, not {value!r}")

    require("architecture", lambda name: name in list(ARCHITECTURES), f"one of {', '.join(ARCHITECTURES)}")
    default = ARCHITECTURES[config.architecture]
    require("layers", _are_names, "a list of distinct stage names")
    require("lidar_input", lambda value: value in ("xyzi", "xyz"), '"xyzi" or "xyz"')
    require("missing_colour", lambda value: _is_number(value) and 0 <= value <= 1, "between 0 and 1")
    require("license", lambda value: value is None or isinstance(value, str), "text or null")
    require("provenance", lambda value: isinstance(value, dict), "an object")
    if config.num_points is not None:
        require("num_points", lambda value: type(value) is int and value > 0, "a positive integer or null")
    for name, holds, wanted in (
        ("tile_size", lambda size: _is_number(size) and size > 0, "a positive length"),
        ("voxel_size", lambda size: _are_numbers(size, 3) and min(size) > 0, "three positive lengths"),
        ("point_range", _is_box, "(x0, y0, z0, x1, y1, z1), each lower bound below its upper bound"),
    ):
        if getattr(default, name) is None:
            require(name, lambda value: value is None, f"null for {config.architecture}")
        else:
            require(name, holds, wanted)
    if config.point_range and config.voxel_size:
        try:
            range_cells(config.point_range, config.voxel_size)
        except InputError as error:
            raise ModelError(f"{source}: {error}") from error


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e30


def _are_numbers(values: object, count: int) -> bool:
    return isinstance(values, tuple) and len(values) == count and all(map(_is_number, values))


def _is_box(values: Any) -> bool:
    return _are_numbers(values, 6) and all(values[axis] < values[axis + 3] for axis in range(3))


def _are_names(values: object) -> bool:
    return (
        isinstance(values, tuple)
        and all(isinstance(name, str) and name.isidentifier() for name in values)
        and 0 < len(values) == len(set(values))
    )
