"""Reports a run's health to the terminal, `metrics.jsonl` and TensorBoard."""

from __future__ import annotations

import json
import math
from pathlib import Path

from tqdm import tqdm

from depthcontrast_hub.files import atomic_path

from .run_folder import METRICS_FILE


def read_metrics(folder: Path) -> list[dict[str, float]]:
    """The complete lines of a run's `metrics.jsonl`; a killed run may have left half of one."""
    path = folder / METRICS_FILE
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


class Progress:
    """Starts at `step`, and forgets what an interrupted run logged after it."""

    def __init__(self, folder: Path, step: int, steps: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._path = folder / METRICS_FILE
        kept = [json.dumps(row) + "\n" for row in read_metrics(folder) if row["step"] <= step]
        with atomic_path(self._path) as partial:
            partial.write_text("".join(kept))
        self._board = SummaryWriter(str(folder / "tensorboard"), purge_step=step + 1)
        self._bar = tqdm(total=steps, initial=step, unit="step", dynamic_ncols=True, mininterval=1)

    def advance(self, loss: float) -> None:
        self._bar.set_postfix(loss=f"{loss:.3f}", refresh=False)
        self._bar.update()

    def log(self, step: int, values: dict[str, float]) -> None:
        row = {name: value if math.isfinite(value) else None for name, value in values.items()}
        with self._path.open("a") as lines:
            lines.write(json.dumps({"step": step, **row}) + "\n")
        for name, value in values.items():
            self._board.add_scalar(name, value, step)

    def close(self) -> None:
        self._bar.close()
        self._board.close()
