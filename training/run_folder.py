"""A run's folder: what run it holds, and its checkpoint."""

from __future__ import annotations

import json
import pickle
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from depthcontrast_hub.errors import InputError
from depthcontrast_hub.files import atomic_path

FORMAT_VERSION = 1
RUN_FILE = "run.json"
CHECKPOINT_FILE = "checkpoint.pt"
METRICS_FILE = "metrics.jsonl"


@contextmanager
def claim(folder: Path, identity: Mapping[str, Any], outputs: tuple[str, ...]) -> Iterator[None]:
    """Holds `folder` for the run that `identity` describes, unless it belongs to another."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(f"another process is training in {folder}") from None
    try:
        _check_or_record(folder, json.loads(json.dumps(identity, default=str)), outputs)
        for leftover in folder.glob(".partial-*.pt"):
            leftover.unlink()
        yield
    finally:
        lock.release()


def _check_or_record(folder: Path, identity: dict[str, Any], outputs: tuple[str, ...]) -> None:
    """A run that failed before it wrote any result leaves the folder free."""
    paths = [folder / name for name in (CHECKPOINT_FILE, METRICS_FILE, *outputs)]
    results = [path.name for path in paths if path.is_dir() or (path.exists() and path.stat().st_size)]
    if (folder / RUN_FILE).exists():
        changes = list(_differences(read_identity(folder), identity))
        if not changes:
            return
        if results:
            raise InputError(
                f"{folder} holds a different run ({'; '.join(changes[:5])}). Choose another --output"
            )
    elif results:
        raise InputError(
            f"{folder} already holds {results[0]}, which is not from this run. Choose another --output"
        )
    with atomic_path(folder / RUN_FILE) as partial:
        partial.write_text(json.dumps({"format_version": FORMAT_VERSION, "run": identity}, indent=2))


def _differences(stored: Any, wanted: Any, name: str = "") -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(wanted, dict):
        # A setting that is newer than the stored run was off in it.
        for key in [*stored, *(key for key in wanted if key not in stored and wanted[key])]:
            yield from _differences(stored.get(key), wanted.get(key), f"{name}.{key}".lstrip("."))
    elif stored != wanted:
        yield f"{name} is {stored} there and {wanted} here"


def read_identity(folder: Path) -> dict[str, Any]:
    path = folder / RUN_FILE
    try:
        record = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from error
    return _of_known_version(record, path)["run"]


def save_checkpoint(folder: Path, state: dict[str, Any]) -> None:
    with atomic_path(folder / CHECKPOINT_FILE) as partial:
        torch.save({"format_version": FORMAT_VERSION, **state}, partial)


def load_checkpoint(folder: Path) -> dict[str, Any] | None:
    """The folder's checkpoint, on the CPU, or None if it has none yet."""
    path = folder / CHECKPOINT_FILE
    if not path.exists():
        return None
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, OSError, EOFError, pickle.UnpicklingError) as error:
        raise InputError(f"{path} is damaged; restore it, or delete it to start the run again") from error
    return _of_known_version(state, path)


def _of_known_version(record: Any, path: Path) -> dict[str, Any]:
    version = record.get("format_version") if isinstance(record, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path} was not written by depthcontrast-hub")
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}; upgrade depthcontrast-hub to read it")
    return record
