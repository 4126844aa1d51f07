"""Re-estimates BatchNorm statistics without changing any weight."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from depthcontrast_hub.inference import forward_as_served


def batch_norms(module: nn.Module) -> list[nn.BatchNorm1d | nn.SyncBatchNorm]:
    return [part for part in module.modules() if isinstance(part, nn.BatchNorm1d | nn.SyncBatchNorm)]


@torch.no_grad()
def calibrate_batch_norm(module: nn.Module, batches: Iterable[Any]) -> None:
    """Sets a network's statistics to their mean over the batches, as `extract_features` would run them."""
    momenta = {norm: norm.momentum for norm in batch_norms(module)}
    was_training = module.training
    for norm in momenta:
        norm.reset_running_stats()
        norm.momentum = None
    module.train()
    try:
        for batch in batches:
            forward_as_served(module, batch)
    finally:
        module.train(was_training)
        for norm, momentum in momenta.items():
            norm.momentum = momentum
