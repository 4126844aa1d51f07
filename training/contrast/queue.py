"""The newest keys, kept as negatives."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional


class KeyQueue(nn.Module):
    """A ring of (size, width) unit vectors, random at first."""

    keys: Tensor
    position: Tensor

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.register_buffer("keys", functional.normalize(torch.randn(size, width), dim=1))
        self.register_buffer("position", torch.tensor(0))

    def push(self, keys: Tensor) -> None:
        """Replaces the oldest keys with (B, width) new ones."""
        keys = keys[-len(self.keys) :]
        self.keys[(self.position + torch.arange(len(keys), device=keys.device)) % len(self.keys)] = keys
        self.position.add_(len(keys)).remainder_(len(self.keys))
