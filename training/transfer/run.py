"""One fine-tuning run, from its starting weights to its scores."""

from __future__ import annotations

import json
import math
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from depthcontrast_hub import DepthContrastEncoder
from depthcontrast_hub.errors import InputError
from depthcontrast_hub.files import atomic_path
from depthcontrast_hub.layers.set_abstraction import Geometry
from depthcontrast_hub.models.point_network import PointNetwork
from depthcontrast_hub.predictor import Predictor
from depthcontrast_hub.predictor_config import PredictorConfig, digest

from .. import ranks
from ..batches import micro_batches
from ..evaluation.baseline import random_encoder
from ..evaluation.labelled import LabelledSet, Splits
from ..loop import RunOptions, train
from ..schedule import Schedule
from .samples import Samples
from .settings import Rates, Setup
from .task import MODEL_FOLDER, FineTuning, score_predictor

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Run:
    """Call its methods inside `ranks.process_group`.

    Attributes:
        start: gives the architecture and preprocessing, and the weights unless `from_scratch`.
        label_share: the share of `splits.train` to learn from. The schedule's seed draws it.
    """

    folder: Path
    labelled: LabelledSet
    splits: Splits
    start: DepthContrastEncoder
    from_scratch: bool
    label_share: float
    setup: Setup
    rates: Rates
    schedule: Schedule

    def __post_init__(self) -> None:
        if not 0 < self.label_share <= 1:
            raise InputError(f"a share of the labels must be above 0 and at most 1, not {self.label_share}")

    @property
    def scans(self) -> np.ndarray:
        count = math.ceil(round(self.label_share * len(self.splits.train), 6))
        return self.labelled.draw(self.splits.train, count, self.schedule.seed)

    def train(self, options: RunOptions) -> bool:
        """Runs or resumes, and returns whether the last step was reached."""
        smallest = min(map(len, micro_batches(0, self.schedule.batch_size, options.micro_batch)))
        if self.labelled.task == "classification" and smallest < 2:
            raise InputError("classification needs 2 or more scans at once: raise batch_size or micro_batch")
        identity = self._identity()

        def build_task() -> FineTuning:
            predictor = self._predictor(identity)
            encoder_rate, layer_decay, head_first = self.rates.resolved(self.from_scratch)
            return FineTuning(
                predictor,
                Samples(self.labelled, self.scans, predictor.encoder.config, self.setup, self.schedule.seed),
                self.splits.validation if options.evaluate_every else None,
                encoder_rate=encoder_rate,
                layer_decay=layer_decay,
                head_steps=round(head_first * self.schedule.steps),
            )

        return train(build_task, self.schedule, options, self.folder, identity)

    def scores(self, split: str, device: torch.device) -> dict[str, Any]:
        """The finished model's scores on "validation" or "test", measured once and kept in `<split>.json`."""
        path = self.folder / f"{split}.json"
        if ranks.rank() == 0 and not path.exists():
            predictor = Predictor.from_pretrained(self.folder / MODEL_FOLDER, device=device)
            found = score_predictor(predictor, self.labelled, getattr(self.splits, split))
            with atomic_path(path) as partial:
                partial.write_text(json.dumps({"format_version": FORMAT_VERSION, **found}, indent=2) + "\n")
        ranks.wait_for_all()
        try:
            found = json.loads(path.read_bytes())
            is_newer = found["format_version"] > FORMAT_VERSION
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged; delete it to score the model again") from error
        if is_newer:
            raise InputError(f"{path} has a newer format; upgrade depthcontrast-hub to read it")
        return found

    def _identity(self) -> dict[str, Any]:
        weights = "random" if self.from_scratch else digest(self.start.network.state_dict())
        return {
            "architecture": self.start.config.architecture,
            "starting_weights": weights,
            "data": {"fingerprint": self.labelled.fingerprint, **asdict(self.labelled.inputs)},
            "scans": {name: len(scans) for name, scans in vars(self.splits).items()},
            "label_share": self.label_share,
            **asdict(self.setup),
            **asdict(Rates(*self.rates.resolved(self.from_scratch))),
        }

    def _predictor(self, identity: dict[str, Any]) -> Predictor:
        setup, labelled = self.setup, self.labelled
        config = replace(self.start.config, num_points=setup.points or self.start.config.num_points)
        if self.from_scratch:
            encoder = random_encoder(config, self.schedule.seed)
        else:
            encoder = DepthContrastEncoder.from_weights(config, self.start.network.state_dict())
        provenance = {
            "fine_tuned_on": labelled.name,
            "fine_tuning": {**identity, **asdict(self.schedule)},
            "started_from": "random weights" if self.from_scratch else config.provenance,
        }
        encoder.config = replace(encoder.config, provenance=provenance)
        geometry = None
        if setup.centres or setup.neighbours:
            own = encoder.network.geometry if isinstance(encoder.network, PointNetwork) else Geometry((), ())
            geometry = Geometry(setup.centres or own.centres, setup.neighbours or own.neighbours)
        layers = config.layers if setup.layers is None else setup.layers
        return Predictor(
            encoder, PredictorConfig(labelled.task, labelled.class_names, layers, labelled.inputs, geometry)
        )
