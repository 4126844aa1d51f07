"""`python -m training.prepare SOURCE... --output FOLDER`: turns recorded data into shards for pretraining."""

from __future__ import annotations

import multiprocessing
import os
import signal
import sys
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import asdict, dataclass, field
from itertools import islice
from pathlib import Path

import tyro
from tqdm import tqdm

from depthcontrast_hub.cli import one_line_errors, parse_options, run_process
from depthcontrast_hub.errors import DepthContrastError, InputError, ReadError
from depthcontrast_hub.io import ReadOptions

from .raw.convert import Selection, convert
from .raw.listing import FileList, describe_options, is_video, list_files
from .shards import writer
from .shards.layout import SKIPPED
from .workers import exit_when_ready

_FILES_PER_SHARD = 64

Batch = list[tuple[Path, str]]  # The files of one shard, each with its name.


@dataclass(frozen=True)
class Prepare:
    """Turns scans and RGB-D recordings into compact shards for pretraining. Run it again to resume."""

    sources: tyro.conf.Positional[tuple[Path, ...]]
    """Folders or files: scans, depth images, sweeps, ScanNet .sens, Redwood zips or .npy lists of paths."""
    output: Path
    """A new or empty folder. Give it to pretraining as --data."""
    workers: int | None = None
    """Processes that convert files. By default one for each available core, up to 32."""
    selection: tyro.conf.OmitArgPrefixes[Selection] = field(default_factory=Selection)
    read: tyro.conf.OmitArgPrefixes[ReadOptions] = field(default_factory=ReadOptions)

    def run(self) -> None:
        if not self.sources:
            raise InputError(
                "name at least one source, as in: python -m training.prepare scans/ --output shards/"
            )
        if self.workers is not None and self.workers < 1:
            raise InputError(f"--workers must be at least 1, not {self.workers}")
        lists = [list_files(source) for source in self.sources]
        plan = {
            "sources": [files.fingerprint() for files in lists],
            **{f"--{name.replace('_', '-')}": value for name, value in self._settings().items()},
        }
        with writer.claim_folder(self.output, plan):
            sizes = [len(batch) for batch in self._batches(lists)]
            left = {shard for shard in range(len(sizes)) if not writer.is_finished(self.output, shard)}
            done = sum(sizes) - sum(sizes[shard] for shard in left)
            with tqdm(total=sum(sizes), initial=done, unit="file", desc="prepare", disable=None) as progress:
                work = ((shard, batch) for shard, batch in enumerate(self._batches(lists)) if shard in left)
                for shard, skipped in self._convert_all(work, len(left)):
                    for reason in skipped:
                        progress.write(f"skipped: {reason}", file=sys.stderr)
                    progress.update(sizes[shard])
            totals = writer.write_index(self.output, len(sizes), plan)
            if totals["scans"] == 0:
                reason = (self.output / SKIPPED).read_text(encoding="utf-8").partition("\n")[0]
                writer.discard(self.output)
                raise ReadError(f"no scan could be prepared; {reason or 'the recordings have no frames'}")
        megabytes = totals["bytes"] / 1e6
        print(f"{self.output}: {totals['scans']:,} scans, {totals['points']:,} points, {megabytes:,.1f} MB")
        if totals["skipped"]:
            print(f"Skipped {totals['skipped']:,} files or frames, listed in {self.output / SKIPPED}")

    def _settings(self) -> dict[str, object]:
        return asdict(self.selection) | describe_options(self.read)

    def _batches(self, lists: Sequence[FileList]) -> Iterator[Batch]:
        """A recording fills a shard by itself, and other files share one."""
        for number, files in enumerate(lists):
            prefix = f"{number}/" if len(lists) > 1 else ""
            batch: Batch = []
            others = 0
            for index in range(len(files)):
                name = files.name(index)
                if is_video(name):
                    yield [(files.path(index), prefix + name)]
                    continue
                if others % self.selection.file_step == 0:
                    batch.append((files.path(index), prefix + name))
                others += 1
                if len(batch) == _FILES_PER_SHARD:
                    yield batch
                    batch = []
            if batch:
                yield batch

    def _convert_all(self, work: Iterable[tuple[int, Batch]], count: int) -> Iterator[tuple[int, list[str]]]:
        """Yields shards as they finish. Only a few are queued at a time, so memory does not grow."""
        workers = min(self.workers or _default_workers(), count)
        if workers <= 1:
            yield from (self._convert(shard, batch) for shard, batch in work)
            return
        work = iter(work)
        running: set[Future[tuple[int, list[str]]]] = set()
        with ProcessPoolExecutor(workers, initializer=_end_with_parent) as pool:
            try:
                while running := running | {
                    pool.submit(self._convert, *item) for item in islice(work, workers - len(running))
                }:
                    finished, running = wait(running, return_when=FIRST_COMPLETED)
                    yield from (future.result() for future in finished)
            except BrokenProcessPool:
                raise DepthContrastError(
                    "a worker was killed, perhaps for want of memory; resume with fewer --workers"
                ) from None

    def _convert(self, shard: int, batch: Batch) -> tuple[int, list[str]]:
        skipped: list[str] = []
        scans = (
            scan
            for path, name in batch
            for scan in convert(path, name, self.selection, self.read, skipped.append)
        )
        writer.write_shard(self.output, shard, scans, skipped)
        return shard, skipped


def _default_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, 32)


def _end_with_parent() -> None:
    """Keeps a worker from outliving a killed command, and from writing while the next one resumes."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if parent := multiprocessing.parent_process():
        exit_when_ready(parent.sentinel, 1)


def main(arguments: Sequence[str]) -> None:
    with one_line_errors():
        try:
            parse_options(Prepare, arguments, "python -m training.prepare").run()
        except KeyboardInterrupt:
            sys.exit("interrupted; run the same command to resume")


if __name__ == "__main__":
    run_process(main)
