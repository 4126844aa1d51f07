"""Scores from a confusion matrix."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from depthcontrast_hub.errors import InputError

TITLES = {"accuracy": "accuracy", "class_accuracy": "class accuracy", "miou": "mIoU"}


def confusion_matrix(labels: Tensor, predictions: Tensor, classes: int) -> Tensor:
    """(classes, classes + 1) counts by true class and prediction, from two (N,) tensors.

    Negative labels are left out. Negative predictions, for points that the encoder could not see, fill the
    last column, so that they count as errors.
    """
    labelled = labels >= 0
    cells = labels[labelled] * (classes + 1) + predictions[labelled] % (classes + 1)
    return torch.bincount(cells, minlength=classes * (classes + 1)).view(classes, classes + 1)


def scores(confusion: Tensor, class_names: Sequence[str]) -> dict[str, Any]:
    """Accuracy, mean class accuracy, mean IoU and each class's IoU, in percent.

    The means run over the classes that occur in the labels, so that they do not depend on the model.
    """
    counts = confusion.cpu().double()
    correct, true, predicted = counts.diagonal(), counts.sum(1), counts.sum(0)[:-1]
    present = true > 0
    if not present.any():
        raise InputError("the scans to score hold no labelled point")
    iou = 100 * correct / (true + predicted - correct)
    return {
        "accuracy": float(100 * correct.sum() / true.sum()),
        "class_accuracy": float((100 * correct / true)[present].mean()),
        "miou": float(iou[present].mean()),
        "iou": {name: float(iou[number]) for number, name in enumerate(class_names) if present[number]},
    }
