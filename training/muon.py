"""Muon (Jordan et al. 2024) for every layer's weights, with Adam for the rest.

`torch.optim.Muon` takes only 2-D parameters, which leaves out sparse kernels, biases and norms.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
_SQUARE_MOMENTUM = 0.99
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
# Gives an orthogonal update the typical size of Adam's, so that one learning rate serves both.
_ADAM_RMS = 0.2
# More would leave the cache.
_CPU_BATCH_ELEMENTS = 1 << 18


def orthogonalise(matrices: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """(B, M, N) matrices with their singular values moved close to 1, by matrix products in `dtype`."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = (matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)).to(dtype).squeeze(0)
    add_product = torch.addmm if x.ndim == 2 else torch.baddbmm  # A CPU is slower at a batch of one.
    a, b, c = _NEWTON_SCHULZ
    for _ in range(5):
        gram = x.mT @ x if is_tall else x @ x.mT
        factor = add_product(gram, gram, gram, beta=b, alpha=c)
        x = add_product(x, *((x, factor) if is_tall else (factor, x)), beta=a)
    return x.to(matrices.dtype).view_as(matrices)


def _batches(parameters: list[Tensor]) -> Iterator[list[Tensor]]:
    """The parameters that have gradients: all the vectors together, and the matrices by shape."""
    alike = defaultdict(list)
    for parameter in parameters:
        if parameter.grad is not None:
            alike[parameter.shape if parameter.ndim > 1 else ()].append(parameter)
    for members in alike.values():
        count = max(1, _CPU_BATCH_ELEMENTS // members[0].numel()) if members[0].is_cpu else len(members)
        yield from (members[start : start + count] for start in range(0, len(members), count))


class Muon(torch.optim.Optimizer):
    """Works on lists of parameters, since a GPU would spend its time on launches for each alone."""

    def __init__(
        self, groups: list[dict[str, Any]], learning_rate: float, compute_dtype: torch.dtype = torch.float32
    ) -> None:
        super().__init__(groups, {"lr": learning_rate, "weight_decay": 0.0})
        self._compute_dtype = compute_dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for parameters in _batches(group["params"]):
                updates = (self._orthogonal_updates if parameters[0].ndim > 1 else self._adam_updates)(
                    parameters
                )
                torch._foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])
                torch._foreach_sub_(parameters, updates, alpha=group["lr"])

    def _average(
        self, name: str, parameters: list[Any], values: Sequence[Tensor], momentum: float
    ) -> list[Tensor]:
        """Moves each parameter's running average of this `name` towards its value."""
        for parameter in parameters:
            if name not in self.state[parameter]:
                self.state[parameter][name] = torch.zeros_like(parameter)
        averages = [self.state[parameter][name] for parameter in parameters]
        torch._foreach_lerp_(averages, list(values), 1 - momentum)
        return averages

    def _orthogonal_updates(self, parameters: list[Any]) -> tuple[Tensor, ...]:
        gradients = [parameter.grad for parameter in parameters]
        means = self._average("mean", parameters, gradients, _MOMENTUM)
        ahead = torch.stack(torch._foreach_lerp(gradients, means, _MOMENTUM))
        matrices = ahead.flatten(1, -2)
        updates = orthogonalise(matrices, self._compute_dtype).mul_(
            _ADAM_RMS * max(matrices.shape[1:]) ** 0.5
        )
        return updates.view_as(ahead).unbind()

    def _adam_updates(self, parameters: list[Any]) -> tuple[Tensor, ...]:
        gradients, states = [parameter.grad for parameter in parameters], [self.state[p] for p in parameters]
        means = self._average("mean", parameters, gradients, _MOMENTUM)
        squares = self._average(
            "square", parameters, torch._foreach_mul(gradients, gradients), _SQUARE_MOMENTUM
        )
        for state in states:
            state["steps"] = state.get("steps", 0) + 1
        spreads = torch._foreach_div(squares, [1 - _SQUARE_MOMENTUM ** state["steps"] for state in states])
        torch._foreach_sqrt_(spreads)
        torch._foreach_add_(spreads, 1e-8)
        updates = torch._foreach_div(means, [1 - _MOMENTUM ** state["steps"] for state in states])
        torch._foreach_div_(updates, spreads)
        return updates
