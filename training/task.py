"""What the training loop needs to know about a kind of training."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from torch import nn

from .batches import BatchLoader


class Task(nn.Module):
    """Everything that is trained or remembered, as one module whose state is the checkpoint.

    `forward(batch)` takes what `load` returned, still on the CPU, and returns scalar tensors by name, "loss"
    among them. It runs under autocast, and torch's global generator is seeded for it.

    Attributes:
        load: maps sample numbers to a batch.
        outputs: the names that `export` writes in the run's folder.
        has_unused_parameters: whether some trainable parameter gets no gradient.
    """

    load: BatchLoader
    outputs: tuple[str, ...] = ()
    has_unused_parameters = False

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Lists of "params", each with an optional "lr_scale" and a "first_step" before which it rests."""
        return [{"params": [p for p in self.parameters() if p.requires_grad]}]

    def finish_step(self, applied: bool) -> None:
        """Called on every rank after a step. `applied` is false if it was not finite, and was undone."""

    def evaluate(self) -> dict[str, float]:
        """Validation scores. Called on the first rank; it must not change the state."""
        return {}

    def export(self, folder: Path, record: dict[str, Any]) -> None:
        """Writes the result, on the first rank. `record` holds the steps, seconds and hardware so far."""
        raise NotImplementedError
