"""One optimiser step over all ranks and micro-batches, which either happens whole or not at all."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from . import ranks
from .allocator import keep_freed_memory
from .calibration import batch_norms
from .schedule import Schedule
from .task import Task


class _ParametersOnly(nn.Module):
    """A task as DistributedDataParallel sees it: with no buffers, so that none is broadcast.

    Queues are equal on all ranks by construction, and running statistics do not affect training.
    """

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task_parameters = nn.ParameterList(task.parameters())
        self._run_task = task.__call__

    def forward(self, batch: Any) -> dict[str, Tensor]:
        return self._run_task(batch)


class Stepper:
    def __init__(self, task: Task, schedule: Schedule, device: torch.device) -> None:
        if device.type == "cpu":
            keep_freed_memory()
        self.task = task
        self.schedule = schedule
        self.optimizer = schedule.build_optimizer(task.parameter_groups(), device)
        self._autocast = torch.autocast(device.type, torch.bfloat16, enabled=schedule.uses_bf16(device))
        self._statistics = [buffer for norm in batch_norms(task) for buffer in norm.buffers()]
        self._saved_statistics = [buffer.clone() for buffer in self._statistics]
        self._parallel = None
        if ranks.world_size() > 1:
            self._parallel = DistributedDataParallel(
                _ParametersOnly(task), find_unused_parameters=task.has_unused_parameters
            )

    def step(self, step: int, parts: list[range], batches: Iterator[Any]) -> dict[str, float]:
        """Trains on one batch from `batches` per entry of `parts`, and returns means over all ranks."""
        _copy(self._saved_statistics, self._statistics)
        totals = self._accumulate(parts, batches)
        gradients = [p.grad for p in self.task.parameters() if p.grad is not None]
        totals["gradient_norm"] = torch.nn.utils.get_total_norm(gradients)
        means = ranks.mean_over_ranks(torch.stack(list(totals.values())))
        metrics = dict(zip(totals, means.tolist(), strict=True))

        rate = self.schedule.learning_rate_at(step)
        applied = bool(np.isfinite(metrics["loss"] + metrics["gradient_norm"]))
        if applied:
            for group in self.optimizer.param_groups:
                group["lr"] = rate * group.get("lr_scale", 1.0) * (step >= group.get("first_step", 0))
            self.optimizer.step()
        else:
            _copy(self._statistics, self._saved_statistics)
        self.task.zero_grad()
        self.task.finish_step(applied)
        return {**metrics, "learning_rate": rate, "skipped": float(not applied)}

    def _accumulate(self, parts: list[range], batches: Iterator[Any]) -> dict[str, Tensor]:
        totals: dict[str, Any] = defaultdict(float)
        for samples in parts:
            batch = next(batches)
            seeds = np.random.SeedSequence((self.schedule.seed, samples.start, ranks.rank()))
            torch.manual_seed(int(seeds.generate_state(1)[0]))
            share = len(samples) / sum(map(len, parts))
            with self._parallel.no_sync() if self._parallel and samples is not parts[-1] else nullcontext():
                with self._autocast:
                    values = (self._parallel or self.task)(batch)
                (values["loss"] * share).backward()
            for name, value in values.items():
                totals[name] += value.detach().float() * share
        return totals


def _copy(targets: list[Tensor], sources: list[Tensor]) -> None:
    """A GPU copies a list of one dtype in a single launch."""
    for dtype in {tensor.dtype for tensor in sources}:
        into, values = ([x for x in side if x.dtype == dtype] for side in (targets, sources))
        torch._foreach_copy_(into, values)
