"""Which input row reaches which output row through which slot of a kernel."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor


class Table:
    """One direction of a kernel map, with the layouts that backends derive from it.

    Attributes:
        rows: (K, outputs) int32, the input row that each output reads through each slot, or -1.
    """

    def __init__(self, rows: Tensor) -> None:
        self.rows = rows
        self._plans: dict[object, Any] = {}

    @property
    def outputs(self) -> int:
        return self.rows.shape[1]

    def plan[Plan](self, build: Callable[[Tensor], Plan]) -> Plan:
        """`build(rows)`, computed once for all the layers that share this table."""
        if build not in self._plans:
            self._plans[build] = build(self.rows)
        return self._plans[build]


class KernelMap(NamedTuple):
    """The pairs of a convolution, seen from its outputs and from its inputs.

    When both are one table, the convolution stays on its voxels, and the way back is through the mirrored
    slot `K - 1 - k`.
    """

    forward: Table
    backward: Table

    @classmethod
    def symmetric(cls, rows: Tensor) -> KernelMap:
        table = Table(rows)
        return cls(table, table)

    @property
    def is_symmetric(self) -> bool:
        return self.forward is self.backward

    def reversed(self) -> KernelMap:
        """The map of the transposed or inverse convolution that undoes a strided one."""
        return KernelMap(self.backward, self.forward)


class Epilogue(NamedTuple):
    """What a convolution does to its sums before it stores them: BatchNorm in eval mode, a sum, ReLU.

    The statistics are read at every call, so there is no folded copy to go stale.

    Attributes:
        mean, variance, gain, bias: (Cout,).
        residual: None, or (outputs, Cout), added after the normalisation.
    """

    mean: Tensor
    variance: Tensor
    gain: Tensor
    bias: Tensor
    eps: float
    residual: Tensor | None
    relu: bool
