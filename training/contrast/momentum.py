"""The key encoder's two rules: follow the query encoder slowly, and never share its batch statistics."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from .. import ranks


@torch.no_grad()
def follow(follower: nn.Module, leader: nn.Module, momentum: float) -> None:
    """Moves parameters towards the leader's. BatchNorm statistics stay the follower's own."""
    torch._foreach_lerp_(list(follower.parameters()), list(leader.parameters()), 1 - momentum)


@torch.no_grad()
def shuffled_forward(encode: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor]) -> list[Tensor]:
    """Encodes (B, ...) inputs in random groups, and returns the (B, ...) outputs in the original order.

    Otherwise BatchNorm statistics would tell which batch a key came from. Groups are drawn across ranks;
    a single process splits its batch in two.
    """
    count, world = len(inputs[0]), ranks.world_size()
    order = ranks.from_first_rank(torch.randperm(count * world, device=inputs[0].device))
    mine = slice(ranks.rank() * count, (ranks.rank() + 1) * count)
    everyone = [ranks.gather(values) for values in inputs]
    groups = order[mine].chunk(2 if world == 1 and count >= 4 else 1)
    outputs = [encode(*(values[group] for values in everyone)) for group in groups]
    back = order.argsort()[mine]
    return [ranks.gather(torch.cat(parts))[back] for parts in zip(*outputs, strict=True)]
