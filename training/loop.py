"""The training loop that pretraining and fine-tuning share: resumable, on any number of devices."""

from __future__ import annotations

import os
import platform
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from depthcontrast_hub.errors import InputError

from . import ranks, run_folder
from .batches import micro_batches
from .optimization import Stepper
from .progress import Progress
from .schedule import Schedule, require_positive
from .task import Task
from .workers import STOP_SIGNALS, prefetch_batches

_MAX_SKIPPED_IN_A_ROW = 25


@dataclass(frozen=True)
class RunOptions:
    """How a run is carried out. These may change when it is resumed."""

    device: str = "auto"
    """auto, cpu or cuda."""
    micro_batch: int = 32
    """The most scans that one device takes at once. A larger share is accumulated."""
    workers: int | None = None
    """Loader processes per device. By default none on a CPU, and the free cores on a GPU."""
    minutes: float | None = None
    """Stop cleanly after this long. The same command goes on from there."""
    stop_at: int | None = None
    """Stop cleanly after this step, without changing the schedule."""
    checkpoint_minutes: float = 5.0
    log_every: int = 10
    """Steps per line of metrics.jsonl."""
    evaluate_every: int | None = None
    """Steps between validations, besides the one at the end."""

    def __post_init__(self) -> None:
        require_positive(
            self, "micro_batch", "minutes", "stop_at", "checkpoint_minutes", "log_every", "evaluate_every"
        )
        if self.workers is not None and self.workers < 0:
            raise InputError(f"workers cannot be {self.workers}")


def train(
    build_task: Callable[[], Task],
    schedule: Schedule,
    options: RunOptions,
    output: Path,
    identity: Mapping[str, Any],
) -> bool:
    """Runs or resumes a task in `output`, and returns whether it reached its last step.

    `identity` holds the plain values, besides the schedule, that tell this run from another.
    """
    require_positive(schedule, "steps")
    with ExitStack() as stack:
        signalled = stack.enter_context(_deferred_signals())
        device = stack.enter_context(ranks.process_group(options.device))
        torch.manual_seed(schedule.seed)
        task = build_task().to(device).train()
        claim = run_folder.claim(output, {**identity, **asdict(schedule)}, task.outputs)
        ranks.on_first_rank(lambda: stack.enter_context(claim))
        run = _Run(Stepper(task, schedule, device), options, output, device)
        run.advance(signalled)
        finished = run.step == schedule.steps

        def conclude() -> None:
            # After a signal, a kill follows soon: the checkpoint is all that there is time for.
            if finished or not signalled.is_set():
                task.export(output, run.record)
            hint = f"the result is in {output}" if finished else "run the same command to go on"
            print(f"Step {run.step} of {schedule.steps}: {hint}", file=sys.stderr)

        ranks.on_first_rank(conclude)
        return finished


class _Run:
    def __init__(self, stepper: Stepper, options: RunOptions, output: Path, device: torch.device) -> None:
        self.stepper, self.options, self.output, self.device = stepper, options, output, device
        self.step = 0
        self.record: dict[str, Any] = {"steps": 0, "seconds": 0.0, "hardware": []}
        checkpoint = run_folder.load_checkpoint(output)
        if checkpoint is not None:
            stepper.task.load_state_dict(checkpoint["task"])
            stepper.optimizer.load_state_dict(checkpoint["optimizer"])
            self.record = checkpoint["record"]
            self.step = self.record["steps"]

    def advance(self, signalled: threading.Event) -> None:
        """Trains until the end, a limit or a signal, and leaves a checkpoint."""
        schedule, options = self.stepper.schedule, self.options
        steps = range(self.step, min(schedule.steps, options.stop_at or schedule.steps))
        if not steps:
            return
        if (hardware := _hardware(self.device)) not in self.record["hardware"]:
            self.record["hardware"].append(hardware)

        def parts(step: int) -> list[range]:
            return micro_batches(step, schedule.batch_size, options.micro_batch)

        plan = (samples for step in steps for samples in parts(step))
        workers = _default_workers(self.device) if options.workers is None else options.workers
        with ExitStack() as stack:
            batches = stack.enter_context(
                closing(prefetch_batches(self.stepper.task.load, plan, workers, self.device))
            )
            progress = None
            if ranks.rank() == 0:
                progress = stack.enter_context(closing(Progress(self.output, self.step, schedule.steps)))
            started = saved = time.monotonic()
            skipped = 0
            for step in steps:
                before = time.monotonic()
                metrics = self.stepper.step(step, parts(step), batches)
                now = time.monotonic()
                self.step = self.record["steps"] = step + 1
                self.record["seconds"] += now - before
                if progress:
                    self._report(
                        progress, {**metrics, "scans_per_second": schedule.batch_size / (now - before)}
                    )
                skipped = skipped + 1 if metrics["skipped"] else 0
                if skipped == _MAX_SKIPPED_IN_A_ROW:
                    raise InputError(f"{skipped} steps in a row were not finite; lower the learning rate")
                out_of_time = options.minutes is not None and now - started > 60 * options.minutes
                stop = self._any_rank(signalled.is_set() or out_of_time or self.step == steps.stop)
                if stop or now - saved > 60 * options.checkpoint_minutes:
                    self._save()
                    saved = now
                if stop:
                    return

    def _report(self, progress: Progress, metrics: dict[str, float]) -> None:
        progress.advance(metrics["loss"])
        last = self.step == self.stepper.schedule.steps
        evaluate = last or self.step % (self.options.evaluate_every or sys.maxsize) == 0
        if evaluate:
            metrics |= self.stepper.task.evaluate()
            self.stepper.task.train()
        if evaluate or metrics["skipped"] or self.step % self.options.log_every == 0:
            progress.log(self.step, metrics)

    def _any_rank(self, flag: bool) -> bool:
        return bool(ranks.mean_over_ranks(torch.tensor(float(flag), device=self.device)))

    def _save(self) -> None:
        if ranks.rank() == 0:
            state = {"task": self.stepper.task.state_dict(), "optimizer": self.stepper.optimizer.state_dict()}
            run_folder.save_checkpoint(self.output, {**state, "record": self.record})


@contextmanager
def _deferred_signals() -> Iterator[threading.Event]:
    """Turns SIGTERM and Ctrl-C into a request to stop after this step. A second Ctrl-C stops at once."""
    signalled = threading.Event()

    def request_stop(number: int, _frame: object) -> None:
        if signalled.is_set() and number == signal.SIGINT and ranks.world_size() == 1:
            raise KeyboardInterrupt
        signalled.set()

    previous = {number: signal.signal(number, request_stop) for number in STOP_SIGNALS}
    try:
        yield signalled
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _default_workers(device: torch.device) -> int:
    if device.type == "cpu":
        return 0
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(1, min(16, cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)) - 1))


def _hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{ranks.world_size()} x {torch.cuda.get_device_name(device)}"
    return f"{ranks.world_size() * torch.get_num_threads()} x {platform.machine()} CPU thread"
