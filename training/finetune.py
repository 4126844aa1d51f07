"""Trains a classifier or a segmenter: `python -m training.finetune --data FILE_OR_FOLDER --output DIR`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import tyro

from depthcontrast_hub import DepthContrastEncoder
from depthcontrast_hub.cli import one_line_errors, parse_options, run_process
from depthcontrast_hub.config import ARCHITECTURES

from . import ranks
from .evaluation.metrics import TITLES
from .evaluation.sources import ModelSource
from .schedule import Schedule
from .transfer.options import TransferOptions
from .transfer.run import Run
from .transfer.settings import DEFAULT_SCHEDULE, Rates


@dataclass(frozen=True, kw_only=True)
class Command(TransferOptions):
    """Fine-tunes an encoder on labelled scans. OUTPUT/model is the result, for `depthcontrast predict`."""

    start: tyro.conf.OmitArgPrefixes[ModelSource] = field(default_factory=ModelSource)
    from_scratch: tyro.conf.FlagCreatePairsOff[bool] = False
    """Start from random weights. --model may then also be an architecture."""
    label_share: float = 1.0
    """Learn from this share of the training scans, drawn by --seed."""
    split: Literal["test", "validation"] = "test"
    """The split to score at the end. validation reads no test scan, for runs that compare settings."""
    rates: tyro.conf.OmitArgPrefixes[Rates] = field(default_factory=Rates)
    schedule: tyro.conf.OmitArgPrefixes[Schedule] = DEFAULT_SCHEDULE

    def run(self) -> bool:
        """Trains, and returns whether the last step was reached."""
        if self.from_scratch and self.start.model in ARCHITECTURES:
            start = DepthContrastEncoder.from_architecture(self.start.model)
        else:
            start = self.start.load()
        run = Run(
            self.output,
            *self.open(),
            start,
            self.from_scratch,
            self.label_share,
            self.setup,
            self.rates,
            self.schedule,
        )
        with ranks.process_group(self.running.device) as device:
            if not run.train(self.running):
                return False
            scores = run.scores(self.split, device)
            if ranks.rank() == 0:
                print(
                    f"{self.split}:", ", ".join(f"{title} {scores[key]:.1f}" for key, title in TITLES.items())
                )
        return True


def main(arguments: Sequence[str]) -> None:
    with one_line_errors():
        parse_options(Command, arguments, "python -m training.finetune").run()


if __name__ == "__main__":
    run_process(main)
