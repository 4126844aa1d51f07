"""The choices that make one fine-tuning run differ from another."""

from __future__ import annotations

import math
from dataclasses import dataclass

from depthcontrast_hub.errors import InputError

from ..schedule import Schedule, require_positive

DEFAULT_SCHEDULE = Schedule(steps=2000, batch_size=16, learning_rate=3e-3, warmup_steps=20)


@dataclass(frozen=True)
class Setup:
    """What the model sees, and how its scans are augmented."""

    layers: tuple[str, ...] | None = None
    """The stages that the head reads. By default, the model's own choice."""
    points: int | None = None
    """Points per scan or tile, if not the model's own number. Prediction uses it too."""
    centres: tuple[int, ...] = ()
    """A point network's centres at each level, such as 1024 512 256 128. Prediction uses them too."""
    neighbours: tuple[int, ...] = ()
    """A point network's most neighbours at each level, such as 32 16 16 16."""
    turn: float = 0.25
    """The largest rotation about the up axis, in radians. 3.1416 suits scans that face any way."""
    scale: float = 0.1
    """The largest relative change of size."""
    flip: bool = True
    """Mirror left and right at random. Turn it off if that changes a label."""
    channel_dropout: float = 0.1
    """The share of scans that lose their colour or intensity, so that the model works without."""

    def __post_init__(self) -> None:
        require_positive(self, "points")
        if not (0 <= self.turn < math.inf and 0 <= self.scale < 1 and 0 <= self.channel_dropout <= 1):
            raise InputError("turn cannot be negative, and scale and channel_dropout lie between 0 and 1")


@dataclass(frozen=True)
class Rates:
    """How the encoder learns, relative to the head. Unset values suit the starting weights."""

    encoder_rate: float | None = None
    """The last stage's rate as a share of the head's: 0.3 if pretrained, else 1. 0 fixes the weights."""
    layer_decay: float | None = None
    """Each earlier stage's rate as a share of the next one's: 0.9 if pretrained, else 1."""
    head_first: float | None = None
    """The share of the steps in which only the head learns: 0.1 if pretrained, else 0."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not 0 <= value <= 1:
                raise InputError(f"{name} must be between 0 and 1, not {value}")

    def resolved(self, from_scratch: bool) -> tuple[float, ...]:
        """The three values, with the unset ones filled in."""
        defaults = (1.0, 1.0, 0.0) if from_scratch else (0.3, 0.9, 0.1)
        given = (self.encoder_rate, self.layer_decay, self.head_first)
        return tuple(
            default if value is None else value for value, default in zip(given, defaults, strict=True)
        )
