"""Plots scratch against pretrained by share of labels: `python -m training.label_efficiency`."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import tyro

from depthcontrast_hub.cli import one_line_errors, parse_options, run_process
from depthcontrast_hub.files import atomic_path

from . import ranks
from .evaluation.metrics import TITLES
from .evaluation.sources import ModelSource
from .schedule import Schedule
from .transfer.options import TransferOptions
from .transfer.plot import render_plot
from .transfer.run import FORMAT_VERSION, Run
from .transfer.settings import DEFAULT_SCHEDULE, Rates
from .transfer.study import Design, Interrupted, Study


@dataclass(frozen=True, kw_only=True)
class Command(TransferOptions):
    """Fine-tunes from scratch and from a model at several shares of the labels, and plots the test scores."""

    start: tyro.conf.OmitArgPrefixes[ModelSource] = field(default_factory=ModelSource)
    design: tyro.conf.OmitArgPrefixes[Design] = field(default_factory=Design)
    steps: int = DEFAULT_SCHEDULE.steps
    """Optimiser steps of every run."""
    batch_size: int = DEFAULT_SCHEDULE.batch_size
    warmup_steps: int = DEFAULT_SCHEDULE.warmup_steps
    precision: Literal["auto", "bf16", "float32"] = "auto"
    seed: int = 0
    """The first draw's seed."""
    layer_decay: float | None = None
    """As in training.finetune, for the pretrained side."""
    head_first: float | None = None
    """As in training.finetune, for the pretrained side."""

    def run(self) -> dict[str, Any] | None:
        """Returns the report, or None if the study was stopped before its end."""
        start, (labelled, splits) = self.start.load(), self.open()
        schedule = Schedule(
            self.steps,
            self.batch_size,
            warmup_steps=self.warmup_steps,
            precision=self.precision,
            seed=self.seed,
        )
        rates = Rates(None, self.layer_decay, self.head_first)
        template = Run(self.output / "runs", labelled, splits, start, False, 1.0, self.setup, rates, schedule)
        _, layer_decay, head_first = rates.resolved(from_scratch=False)
        report = {
            "format_version": FORMAT_VERSION,
            "model": self.start.model,
            "architecture": start.config.architecture,
            "data": labelled.name,
            "metric": labelled.metric,
            "scans": {name: len(scans) for name, scans in vars(splits).items()},
            "settings": {
                **{name: value for name, value in asdict(schedule).items() if name != "learning_rate"},
                **asdict(labelled.inputs),
                **asdict(self.setup),
                "layer_decay": layer_decay,
                "head_first": head_first,
            },
        }
        with ranks.process_group(self.running.device) as device:
            try:
                report |= Study(template, self.design, self.running, device).results()
            except Interrupted:
                return None
            if ranks.rank() == 0:
                self._write(report)
        return report

    def _write(self, report: dict[str, Any]) -> None:
        for suffix, data in (
            ("json", f"{json.dumps(report, indent=2)}\n".encode()),
            ("svg", render_plot(report)),
        ):
            with atomic_path(self.output / f"label_efficiency.{suffix}") as partial:
                partial.write_bytes(data)
        print(f"{'labels':>7}  {'weights':<11}test {TITLES[report['metric']]}: mean (draws)")
        for point in report["results"]:
            draws = ", ".join(f"{score:.1f}" for score in point["test"])
            print(f"{100 * point['share']:6g}%  {point['side']:<11}{point['mean']:.1f} ({draws})")
        print(f"The plot is {self.output / 'label_efficiency.svg'}")


def main(arguments: Sequence[str]) -> None:
    with one_line_errors():
        parse_options(Command, arguments, "python -m training.label_efficiency").run()


if __name__ == "__main__":
    run_process(main)
