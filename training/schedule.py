"""The optimiser and its learning rate."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Literal

import torch

from depthcontrast_hub.errors import InputError

from .muon import Muon


@dataclass(frozen=True)
class Schedule:
    """How the weights are optimised. These settings are part of a run's identity."""

    steps: int = 1000
    """Optimiser steps. A recipe that counts epochs leaves this at 0."""
    batch_size: int = 16
    """Scans per step, over all devices."""
    optimizer: Literal["adamw", "muon", "sgd"] = "adamw"
    """SGD has momentum 0.9. AdamW and Muon leave biases and norms out of the weight decay."""
    learning_rate: float = 2e-3
    """The peak of a cosine that ends at a thousandth of it."""
    warmup_steps: int = 0
    decay_every: int = 1
    """Steps between moves along the cosine."""
    weight_decay: float = 0.05
    precision: Literal["auto", "bf16", "float32"] = "auto"
    """Of matrix products. auto is bf16 on a GPU only. A device without bfloat16 instructions uses float32."""
    seed: int = 0

    def __post_init__(self) -> None:
        require_positive(self, "batch_size", "learning_rate", "decay_every")
        if min(self.steps, self.seed, self.warmup_steps, self.weight_decay) < 0:
            raise InputError("steps, seed, warmup_steps and weight_decay cannot be negative")

    def learning_rate_at(self, step: int) -> float:
        """The rate of the step that follows `step` finished ones."""
        progress = (step - step % self.decay_every) / self.steps
        cosine = 0.001 + 0.999 * (1 + math.cos(math.pi * progress)) / 2
        return self.learning_rate * cosine * min(1.0, (step + 1) / max(1, self.warmup_steps))

    def uses_bf16(self, device: torch.device) -> bool:
        """Emulated bfloat16 is never used: it is both slower and less exact than float32."""
        is_requested = self.precision == "bf16" or (self.precision == "auto" and device.type == "cuda")
        return is_requested and has_bf16_instructions(device)

    def build_optimizer(self, groups: list[dict[str, Any]], device: torch.device) -> torch.optim.Optimizer:
        if self.optimizer == "sgd":
            return torch.optim.SGD(groups, self.learning_rate, momentum=0.9, weight_decay=self.weight_decay)
        split = [
            {**group, "params": [p for p in group["params"] if (p.ndim > 1) == decays], "weight_decay": decay}
            for group in groups
            for decays, decay in ((True, self.weight_decay), (False, 0.0))
        ]
        if self.optimizer == "muon":
            return Muon(
                split, self.learning_rate, torch.bfloat16 if self.uses_bf16(device) else torch.float32
            )
        return torch.optim.AdamW(split, self.learning_rate, fused=True)


def has_bf16_instructions(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    # oneDNN alone also reports support on AVX-512 processors where it emulates bfloat16.
    return (
        any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
        and torch.backends.mkldnn.is_available()
        and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


def require_positive(settings: object, *names: str) -> None:
    """Refuses fields that are set and are not finite and above zero."""
    for name in names:
        value = getattr(settings, name)
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"{name} must be above zero, not {value}")
