"""Turns scan files into feature files, several at once, and goes on past a bad file."""

from __future__ import annotations

import hashlib
import json
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from ..encoder import DepthContrastEncoder
from ..errors import InputError, ReadError
from ..extraction import extract_scans
from ..feature_file import NewerFormatError, read_metadata, save_features, stored_bytes
from ..io import ReadOptions
from ..parallel import file_bytes, map_in_parallel
from ..preprocessing import Scan, prepare_scan
from ..result import ScanFeatures
from ..version import __version__
from .encoder_options import EncoderOptions


class Job(NamedTuple):
    source: Path
    target: Path


class _Work[Value](NamedTuple):
    """A job on its way, with what it has come to or with the error that stopped it."""

    job: Job
    metadata: dict[str, Any]
    value: Value | Exception


class Extractor:
    """Writes feature files that record everything they depend on, so that it can tell which are current."""

    def __init__(self, options: EncoderOptions, reader: ReadOptions, per_point: bool) -> None:
        encoder = options.load()
        self.runner = encoder.runner(options.layers)
        self.options, self.reader, self.per_point = options, reader, per_point
        reads_colour = encoder.config.branch == "voxel" and not encoder.config.is_lidar
        settings = {
            "version": __version__,
            "architecture": encoder.config.architecture,
            "model_sha256": _fingerprint(encoder),
            "layers": self.runner.layers,
            "fit_unit_sphere": options.fit_unit_sphere,
            "dtype": options.dtype,
            "per_point": per_point,
            "reader": asdict(reader)
            | {"colour": _folder_stamp(reader.colour) if reader.colour and reads_colour else None},
        }
        self.settings = json.loads(json.dumps(settings))

    def _metadata(self, job: Job) -> dict[str, Any]:
        status = job.source.stat()
        return self.settings | {
            "input": {"name": job.source.name, "bytes": status.st_size, "modified_ns": status.st_mtime_ns}
        }

    def is_finished(self, job: Job) -> bool:
        """Whether the target is current. Raises if it is a file that must not be replaced."""
        if not job.target.exists():
            return False
        try:
            return read_metadata(job.target) == self._metadata(job)
        except ReadError as error:
            if isinstance(error, NewerFormatError):
                raise
            if _holds_other_data(job.target):
                raise InputError(f"will not overwrite {job.target}, which is not a feature file") from error
            return False

    def run(self, jobs: Iterable[Job]) -> Iterator[tuple[Job, Exception | None]]:
        """Does the jobs, and yields each with the error that stopped it, if any."""
        read = map_in_parallel(self._read, jobs, lambda job: file_bytes(job.source))
        batches = self.runner.batches(
            read, lambda work: work.value.count if isinstance(work.value, Scan) else 0
        )
        extracted = chain.from_iterable(map(self._extract, batches))
        return map_in_parallel(self._write, extracted, self._output_bytes)

    def _read(self, job: Job) -> _Work[Scan]:
        try:
            # Taken first, so that a file that changes while it is read is done again next time.
            metadata = self._metadata(job) if job.source.exists() else {}
            cloud, fit = self.reader.read(job.source), self.options.fit_unit_sphere
            scan = prepare_scan(self.runner.config, cloud, fit_unit_sphere=fit, name=str(job.source))
        except Exception as error:
            return _Work(job, {}, _bare(error))
        return _Work(job, metadata, scan)

    def _extract(self, batch: list[_Work[Scan]]) -> Iterator[_Work[ScanFeatures]]:
        scans = [work.value for work in batch if isinstance(work.value, Scan)]
        results = extract_scans(self.runner, scans, progress=True)
        for number, (job, metadata, value) in enumerate(batch):
            try:
                outcome = value if isinstance(value, Exception) else next(results)
            except Exception as error:
                if len(scans) > 1:  # Any scan of a shared pass may be the cause.
                    for work in batch[number:]:
                        yield from self._extract([work])
                    return
                outcome = _bare(error)
            yield _Work(job, metadata, outcome)

    def _output_bytes(self, work: _Work[ScanFeatures]) -> int:
        result = work.value
        return 0 if isinstance(result, Exception) else stored_bytes(result, self.per_point)

    def _write(self, work: _Work[ScanFeatures]) -> tuple[Job, Exception | None]:
        job, metadata, result = work
        if isinstance(result, Exception):
            return job, result
        try:
            save_features(job.target, result, per_point=self.per_point, metadata=metadata)
        except Exception as error:
            return job, _bare(error)
        return job, None


def _bare(error: Exception) -> Exception:
    """A traceback would keep the scan in memory for as long as its error is listed."""
    return error.with_traceback(None)


def _holds_other_data(path: Path) -> bool:
    """False for a damaged archive, which holds nothing that could be lost."""
    try:
        with zipfile.ZipFile(path) as archive:
            return not {"embedding.npy", "format_version.npy"} <= set(archive.namelist())
    except zipfile.BadZipFile:
        return False


def _fingerprint(encoder: DepthContrastEncoder) -> str:
    preprocessing = asdict(encoder.config) | {"license": None, "provenance": None}
    digest = hashlib.sha256(json.dumps(preprocessing, sort_keys=True).encode())
    for tensor in encoder.network.state_dict().values():
        digest.update(tensor.numpy(force=True).tobytes())
    return digest.hexdigest()


def _folder_stamp(path: Path) -> str:
    """Changes when the file, or any file in the folder, does."""
    files = sorted(file for file in path.iterdir() if file.is_file()) if path.is_dir() else [path]
    stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return hashlib.sha256(json.dumps(stamps).encode()).hexdigest()
