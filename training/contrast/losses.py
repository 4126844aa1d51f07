"""InfoNCE for whole scans and for points, which is called outside autocast, and the category loss."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

# Keeps a category that has one or two rows in a batch from weighing too much.
_FEW_ROWS = 16


class Term(NamedTuple):
    """A loss, and the share of queries that scored the right answer highest."""

    loss: Tensor
    accuracy: Tensor


def scan_loss(queries: Tensor, keys: Tensor, queue: Tensor, temperature: float) -> Term:
    """Scores (B, D) queries against their own (B, D) keys and a (Q, D) queue."""
    queries = queries / temperature
    own, others = (queries * keys).sum(1), queries @ queue.T
    loss = torch.logaddexp(own, others.logsumexp(1)) - own
    return Term(loss.mean(), (own > others.detach().amax(1)).float().mean())


def point_loss(queries: Tensor, keys: Tensor, paired: Tensor, neighbours: Tensor, temperature: float) -> Term:
    """Scores each anchor's query against every key of the batch.

    Args:
        queries: (B, A, D).
        keys: (B, A, D), at the same anchors.
        paired: (B, A), whether both views kept the anchor. Other queries do not count.
        neighbours: (B, A, A), other anchors of the scan that are too close to serve as negatives.
    """
    count, anchors = paired.shape
    logits = (queries / temperature).flatten(0, 1) @ keys.flatten(0, 1).T
    own_scan = logits.detach().view(count, anchors, count, anchors).diagonal(dim1=0, dim2=2)
    own_scan.masked_fill_(neighbours.permute(1, 2, 0), -torch.inf)
    weights = paired.flatten() / paired.sum().clamp(min=1)
    losses = functional.cross_entropy(
        logits, torch.arange(len(logits), device=logits.device), reduction="none"
    )
    correct = logits.diagonal() >= logits.detach().amax(1)
    return Term(losses @ weights, correct.float() @ weights)


def category_loss(logits: Tensor, categories: Tensor) -> Term:
    """Cross-entropy of (R, K) float32 logits. Rows whose (R,) category is negative do not count.

    A category weighs as the square root of its rows, or else walls and roads would decide the loss.
    """
    known, categories = categories >= 0, categories.long().clamp(min=0)
    counts = logits.new_zeros(logits.shape[1]).index_add_(0, categories, known.float())
    weights = known * (counts + _FEW_ROWS).rsqrt()[categories]
    weights = weights / weights.sum().clamp(min=1e-6)
    losses = functional.cross_entropy(logits, categories, reduction="none")
    return Term((losses * weights).sum(), ((logits.argmax(1) == categories) * weights).sum())


def spread(vectors: Tensor) -> Tensor:
    """How far (B, D) unit vectors lie from their mean: near 1 when healthy, 0 when they have collapsed."""
    return vectors.detach().var(0, correction=0).sum().sqrt()
