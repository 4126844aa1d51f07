"""Fine-tuning as a task for the training loop."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from tqdm import tqdm

from depthcontrast_hub import DepthContrastEncoder
from depthcontrast_hub.predictor import Predictor
from depthcontrast_hub.predictor_config import UNLABELLED
from depthcontrast_hub.structures import VoxelBatch

from ..calibration import batch_norms
from ..evaluation.labelled import LabelledSet
from ..evaluation.metrics import confusion_matrix, scores
from ..task import Task
from .samples import Batch, Samples

MODEL_FOLDER = "model"
_NORM_MOMENTUM = 0.1


class FineTuning(Task):
    """`encoder_rate`, `layer_decay` and `head_steps` are as in `Rates`."""

    outputs = (MODEL_FOLDER, "validation.json", "test.json")
    has_unused_parameters = True

    def __init__(
        self,
        predictor: Predictor,
        samples: Samples,
        validation: np.ndarray | None,
        *,
        encoder_rate: float,
        layer_decay: float,
        head_steps: int,
    ) -> None:
        super().__init__()
        self.predictor, self.load, self.labelled = predictor, samples, samples.labelled
        self.validation = validation
        self.encoder_rate, self.layer_decay, self.head_steps = encoder_rate, layer_decay, head_steps
        self.ignores_xy = _ignores_xy(predictor.encoder)
        predictor.encoder.requires_grad_(encoder_rate > 0)
        for norm in batch_norms(predictor):
            # The voxel networks' own momenta would leave the statistics stale after a short run.
            norm.momentum = _NORM_MOMENTUM

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        inputs, xyz, labels = (part.to(self.predictor.encoder.device) for part in batch)
        assert isinstance(xyz, Tensor) and isinstance(labels, Tensor)
        if self.ignores_xy and isinstance(inputs, VoxelBatch):
            inputs = VoxelBatch(inputs.coords, functional.pad(inputs.features[:, 2:], (2, 0)))
        logits, labels = self.predictor(inputs, xyz).float(), labels.flatten()
        count = (labels != UNLABELLED).sum().clamp(min=1)
        loss = functional.cross_entropy(logits, labels, ignore_index=UNLABELLED, reduction="sum")
        return {"loss": loss / count, "accuracy": 100 * (logits.argmax(1) == labels).sum() / count}

    def parameter_groups(self) -> list[dict[str, Any]]:
        encoder = self.predictor.encoder
        by_stage: dict[int, list[nn.Parameter]] = defaultdict(list)
        for name, parameter in encoder.network.named_parameters():
            by_stage[stage_number(encoder, name)].append(parameter)
        last = max(map(list(encoder.stage_channels).index, self.predictor.config.layers))
        return [{"params": list(self.predictor.head.parameters())}] + [
            {
                "params": parameters,
                "lr_scale": self.encoder_rate * self.layer_decay ** max(0, last - stage),
                "first_step": self.head_steps,
            }
            for stage, parameters in by_stage.items()
        ]

    def evaluate(self) -> dict[str, float]:
        if self.validation is None:
            return {}
        found = score_predictor(self.predictor, self.labelled, self.validation)
        return {f"validation/{name}": value for name, value in found.items() if name != "iou"}

    def export(self, folder: Path, record: dict[str, Any]) -> None:
        encoder = self.predictor.encoder
        encoder.config = replace(encoder.config, provenance={**encoder.config.provenance, **record})
        self.predictor.save_pretrained(folder / MODEL_FOLDER)


def stage_number(encoder: DepthContrastEncoder, parameter: str) -> int:
    """The position in `stage_channels` of the stage that a parameter of the network belongs to."""
    module = parameter.partition(".")[0]
    if encoder.config.branch == "point":
        return list(encoder.stage_channels).index(module)
    digit = re.search(r"\d", module)
    number = int(digit[0]) if digit else 1
    if not encoder.config.is_lidar:
        return number + module.startswith(("convtr", "bntr"))
    if module.startswith(("conv_up", "inv_conv")):
        return 8 - number + module.startswith("inv_conv")
    return 7 if module == "conv5" else number - 1


def _ignores_xy(encoder: DepthContrastEncoder) -> bool:
    """Whether pretraining kept `lidar_unet` blind to x and y, which would soon swamp its other inputs."""
    if encoder.config.architecture != "lidar_unet":
        return False
    return not encoder.network.get_parameter("conv_input.0.weight")[:, :2].any()


def score_predictor(predictor: Predictor, labelled: LabelledSet, scans: np.ndarray) -> dict[str, Any]:
    """Scores of `predict` on every label of these scans."""
    classes = len(labelled.class_names)
    confusion = torch.zeros(classes, classes + 1, dtype=torch.int64)
    for scan in tqdm(scans.tolist(), desc="scoring", unit="scan", leave=False, disable=None):
        cloud, labels = labelled[scan]
        if labelled.task == "segmentation":
            labels = np.where(cloud.valid, labels, UNLABELLED)
        with labelled.naming(predictor.encoder.config, [scan]):
            predicted = predictor.predict(cloud).labels.flatten()
        confusion += confusion_matrix(torch.from_numpy(labels), predicted, classes)
    return scores(confusion, labelled.class_names)
