"""`depthcontrast extract`"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path

import tyro
from torch import distributed
from tqdm import tqdm

from ..errors import DepthContrastError, InputError
from ..io import ReadOptions, find_scans
from .encoder_options import EncoderOptions
from .extract_jobs import Extractor, Job


@dataclass
class _Report:
    written: int = 0
    finished: int = 0
    failures: list[str] = field(default_factory=list)

    def add_failure(self, job: Job, error: Exception) -> None:
        is_explained = isinstance(error, DepthContrastError | OSError)
        reason = " ".join((str(error) if is_explained else repr(error)).split())
        self.failures.append(reason if str(job.source) in reason else f"{job.source}: {reason}")


@dataclass(frozen=True)
class Command:
    """Write the features of a scan, or of every scan under a folder, as .npz files."""

    source: tyro.conf.Positional[Path]
    """A scan file, or a folder that is searched with its subfolders."""
    output: Path | None = None
    """A .npz file for one scan, or a folder. By default ./NAME.npz, or ./NAME_features for a folder."""
    per_point: bool = False
    """Also stream one row per input point to the file. That takes several kilobytes a point."""
    encoder: tyro.conf.OmitArgPrefixes[EncoderOptions] = field(default_factory=EncoderOptions)
    reader: tyro.conf.OmitArgPrefixes[ReadOptions] = field(default_factory=ReadOptions)

    def run(self) -> None:
        source, output = self.source, self.output
        if source.is_dir():
            self._extract_folder(source, output or Path(f"{source.resolve().name}_features"))
        elif not source.exists():
            raise InputError(f"no such file or folder: {source}")
        elif _rank()[0] == 0:
            self._extract_file(source, output or Path())

    def _extract_file(self, source: Path, output: Path) -> None:
        is_folder = output.is_dir() or not output.suffix
        job = Job(source, output / f"{source.name}.npz" if is_folder else output)
        if job.target.suffix.lower() != ".npz":
            raise InputError(f"--output must be a .npz file or a folder, not {output}")
        if job.target.exists() and job.target.samefile(source):
            raise InputError(f"will not overwrite the input {source}; choose another --output")
        extractor = Extractor(self.encoder, self.reader, self.per_point)
        if not extractor.is_finished(job):
            for _, error in extractor.run([job]):
                if error:
                    raise error
        print(f"features are in {job.target}")

    def _extract_folder(self, folder: Path, output: Path) -> None:
        if output.is_file() or (output.suffix.lower() == ".npz" and not output.is_dir()):
            raise InputError(f"{folder} is a folder, so --output must be one too, not {output}")
        jobs = _folder_jobs(folder, output)
        inputs = {job.source.resolve() for job in jobs}
        extractor = Extractor(self.encoder, self.reader, self.per_point)
        rank, ranks = _rank()
        report, wanted = _Report(), []
        with _gathered(report) as reports:
            for job in jobs[rank::ranks]:
                try:
                    if job.target.resolve() in inputs:
                        raise InputError(f"will not overwrite {job.target}, which is an input")
                    if extractor.is_finished(job):
                        report.finished += 1
                    else:
                        wanted.append(job)
                except (DepthContrastError, OSError) as error:
                    report.add_failure(job, error)
            bar = tqdm(extractor.run(wanted), total=len(wanted), unit="scan", delay=1, disable=rank > 0)
            for job, failure in bar:
                if failure:
                    report.add_failure(job, failure)
                else:
                    report.written += 1
        if reports:
            _conclude(reports, output)


def _folder_jobs(folder: Path, output: Path) -> list[Job]:
    """A target keeps its scan's whole name, so that a.ply and a.pcd do not collide."""
    jobs = [Job(path, output / f"{path.relative_to(folder)}.npz") for path in find_scans(folder)]
    if output.resolve() != folder.resolve() and output.resolve().is_relative_to(folder.resolve()):
        # A damaged output looks like a damaged scan, and must be replaced rather than read.
        targets = {job.target.resolve() for job in jobs}
        jobs = [job for job in jobs if job.source.resolve() not in targets]
    if not jobs:
        raise InputError(f"{folder} holds no scan in a known format")
    return jobs


def _rank() -> tuple[int, int]:
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


@contextmanager
def _gathered(report: _Report) -> Iterator[list[_Report]]:
    """Yields a list that afterwards holds the reports that this process is to print.

    torchrun stops every rank when one fails, so none may exit with an error before all have finished.
    """
    rank, ranks = _rank()
    reports = [report]
    if ranks == 1 or not distributed.is_torchelastic_launched():
        yield reports
        return
    distributed.init_process_group("gloo", timeout=timedelta(days=7))
    try:
        yield reports
        reports *= ranks
        distributed.all_gather_object(reports, report)
        if rank > 0:
            reports.clear()
    finally:
        distributed.destroy_process_group()


def _conclude(reports: list[_Report], output: Path) -> None:
    written, finished = sum(part.written for part in reports), sum(part.finished for part in reports)
    failures = sorted(failure for part in reports for failure in part.failures)
    print(f"{written} written to {output}, {finished} already finished, {len(failures)} failed")
    for failure in failures:
        print(f"failed: {failure}", file=sys.stderr)
    if failures:
        raise InputError(f"{len(failures)} of {written + finished + len(failures)} scans failed")
