"""Writes a prepared folder. Each shard is finished on its own, so a killed run loses only those under way."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from depthcontrast_hub.cloud import PointCloud
from depthcontrast_hub.errors import InputError
from depthcontrast_hub.files import atomic_path

from .layout import (
    INDEX,
    MANIFEST,
    NAMES,
    RECORD,
    SHARDS,
    SKIPPED,
    pack,
    read_manifest,
    shard_path,
    write_manifest,
)

_LOCK = ".lock"
_PARTIAL = ".partial-*"
_LOCK_WAIT_SECONDS = 3  # The workers of a killed run need a moment to notice.


@contextmanager
def claim_folder(folder: Path, plan: dict[str, Any]) -> Iterator[None]:
    """Holds `folder` for this plan, unless it has another plan's shards, other files or another writer."""
    _check_holds_only(folder, plan)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / _LOCK, timeout=_LOCK_WAIT_SECONDS):
            _check_holds_only(folder, plan)
            for leftover in (*folder.glob(_PARTIAL), *(folder / SHARDS).glob(_PARTIAL)):
                leftover.unlink()
            if not (folder / MANIFEST).exists():
                write_manifest(folder, {"plan": plan})
            yield
    except Timeout:
        raise InputError(f"another process is preparing {folder}") from None


def _check_holds_only(folder: Path, plan: dict[str, Any]) -> None:
    if (folder / MANIFEST).exists():
        earlier = read_manifest(folder).get("plan", {})
        if differing := [key for key in plan | earlier if plan.get(key) != earlier.get(key)]:
            raise InputError(
                f"{folder} was prepared with different {' and '.join(differing)}; "
                "choose another --output, or delete it"
            )
    elif folder.exists():
        other = next(
            (path for path in folder.iterdir() if path.name != _LOCK and not path.match(_PARTIAL)), None
        )
        if other is not None:
            raise InputError(
                f"{folder} holds other files, such as {other.name}; choose a new or empty --output"
            )


def write_shard(
    folder: Path, shard: int, scans: Iterable[tuple[str, PointCloud]], skipped: list[str]
) -> None:
    """Writes the points, then the receipt that marks them finished. Drawing `scans` may extend `skipped`."""
    records = []
    with atomic_path(shard_path(folder, shard)) as partial, partial.open("wb") as file:
        for name, cloud in scans:
            data, record = pack(cloud)
            records.append({"name": name, "offset": file.tell(), "checksum": zlib.crc32(data), **record})
            file.write(data)
        size = file.tell()
    with atomic_path(_receipt_path(folder, shard)) as partial:
        partial.write_text(json.dumps({"bytes": size, "scans": records, "skipped": skipped}))


def is_finished(folder: Path, shard: int) -> bool:
    try:
        return _receipt(folder, shard)["bytes"] == shard_path(folder, shard).stat().st_size
    except (OSError, ValueError):
        return False


def write_index(folder: Path, shards: int, plan: dict[str, Any]) -> dict[str, Any]:
    """Joins the shards' receipts, one at a time, and marks the folder finished. Returns its manifest."""
    totals = {"scans": 0, "points": 0, "bytes": 0, "skipped": 0}
    digest = hashlib.sha256()
    with (
        atomic_path(folder / INDEX) as index_path,
        atomic_path(folder / NAMES) as names_path,
        atomic_path(folder / SKIPPED) as skipped_path,
        index_path.open("wb") as index,
        names_path.open("wb") as names,
        skipped_path.open("w", encoding="utf-8", errors="backslashreplace") as skipped,
    ):
        for shard in range(shards):
            receipt = _receipt(folder, shard)
            rows = []
            for scan in receipt["scans"]:
                name = os.fsencode(scan["name"])
                scan |= {"shard": shard, "name_offset": names.tell(), "name_bytes": len(name)}
                rows.append(tuple(scan[field] for field in RECORD.names or ()))
                names.write(name)
                digest.update(name)
            records = np.array(rows, RECORD)
            index.write(records.tobytes())
            digest.update(records.tobytes())
            skipped.writelines(f"{' '.join(reason.split())}\n" for reason in receipt["skipped"])
            totals["scans"] += len(records)
            totals["points"] += int(records["points"].sum())
            totals["bytes"] += receipt["bytes"]
            totals["skipped"] += len(receipt["skipped"])
    manifest = {**totals, "fingerprint": digest.hexdigest(), "plan": plan}
    write_manifest(folder, manifest)
    return manifest


def discard(folder: Path) -> None:
    """Removes what this module wrote, so that the folder can take another plan."""
    shutil.rmtree(folder / SHARDS)
    for name in (INDEX, NAMES, SKIPPED, MANIFEST):
        (folder / name).unlink()


def _receipt_path(folder: Path, shard: int) -> Path:
    return shard_path(folder, shard).with_suffix(".json")


def _receipt(folder: Path, shard: int) -> dict[str, Any]:
    return json.loads(_receipt_path(folder, shard).read_text())
