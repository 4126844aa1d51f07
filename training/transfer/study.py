"""Scratch against pretrained at several shares of the labels, with equal budget and equal tuning."""

from __future__ import annotations

import itertools
import math
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch

from depthcontrast_hub.errors import InputError

from ..loop import RunOptions
from ..schedule import require_positive
from .run import Run
from .settings import Rates

SIDES = ("scratch", "pretrained")


class Candidate(NamedTuple):
    learning_rate: float
    encoder_rate: float


@dataclass(frozen=True)
class Design:
    """Which runs the study makes."""

    shares: tuple[float, ...] = (0.1, 0.2, 0.5, 1.0)
    """The shares of the labelled training scans."""
    draws: int = 3
    """Runs per share and side, each with other scans and another seed."""
    learning_rates: tuple[float, ...] = (1e-3, 3e-3, 1e-2)
    """The peak learning rates that both sides try."""
    encoder_rates: tuple[float, ...] = (1.0, 0.3)
    """The encoder's rates, as shares of the head's, that both sides try."""
    search_shares: tuple[float, ...] = ()
    """The shares at which to search, by default all. The others take the nearest one's choice."""

    def __post_init__(self) -> None:
        require_positive(self, "draws")
        for name in ("shares", "learning_rates", "encoder_rates"):
            values = getattr(self, name)
            if not values or len(set(values)) < len(values):
                raise InputError(f"{name} must be one or more distinct numbers, not {values}")

    @property
    def candidates(self) -> list[Candidate]:
        return [Candidate(*pair) for pair in itertools.product(self.learning_rates, self.encoder_rates)]


class Interrupted(Exception):
    """A limit or a signal stopped a run before its last step."""


class Study:
    """Each run is `template` with other labels, rates and seed, in a subfolder of the template's."""

    def __init__(self, template: Run, design: Design, options: RunOptions, device: torch.device) -> None:
        self.template, self.design, self.options, self.device = template, design, options, device
        self.metric = template.labelled.metric
        self.searched = sorted(design.search_shares or design.shares)
        self._started = time.monotonic()
        # Building each run checks its values, before any time is spent.
        for share, candidate in itertools.product((*design.shares, *self.searched), design.candidates):
            self._run("pretrained", share, candidate, 0)

    def results(self) -> dict[str, Any]:
        """Makes whichever runs are missing. No test scan is scored until every choice is made."""
        search = list(self._search())
        points = [self._point(side, share, search) for share in sorted(self.design.shares) for side in SIDES]
        return {"search": search, "results": points}

    def _search(self) -> Iterator[dict[str, Any]]:
        for share, candidate, side in itertools.product(self.searched, self.design.candidates, SIDES):
            run = self._finished(self._run(side, share, candidate, 0))
            score = run.scores("validation", self.device)[self.metric]
            yield {"side": side, "share": share, **candidate._asdict(), "validation": score}

    def _point(self, side: str, share: float, search: list[dict[str, Any]]) -> dict[str, Any]:
        nearest = min(self.searched, key=lambda searched: abs(math.log(searched / share)))
        tried = [row for row in search if (row["side"], row["share"]) == (side, nearest)]
        best = max(tried, key=lambda row: row["validation"])
        candidate = Candidate(best["learning_rate"], best["encoder_rate"])
        runs = [self._run(side, share, candidate, draw) for draw in range(self.design.draws)]
        found = [self._finished(run).scores("test", self.device)[self.metric] for run in runs]
        return {
            "side": side,
            "share": share,
            "scans": len(runs[0].scans),
            **candidate._asdict(),
            "test": found,
            "mean": statistics.fmean(found),
        }

    def _run(self, side: str, share: float, candidate: Candidate, draw: int) -> Run:
        template, (learning_rate, encoder_rate) = self.template, candidate
        return replace(
            template,
            folder=template.folder / f"{side}-share{share:g}-lr{learning_rate:g}x{encoder_rate:g}-draw{draw}",
            from_scratch=side == "scratch",
            label_share=share,
            rates=replace(template.rates if side == "pretrained" else Rates(), encoder_rate=encoder_rate),
            schedule=replace(
                template.schedule, learning_rate=learning_rate, seed=template.schedule.seed + draw
            ),
        )

    def _finished(self, run: Run) -> Run:
        options = self.options
        if options.minutes is not None:
            # A run whose time is up still makes one step, so that every call gets somewhere.
            left = options.minutes - (time.monotonic() - self._started) / 60
            options = replace(options, minutes=max(left, 1e-9))
        if not run.train(options):
            raise Interrupted
        return run
