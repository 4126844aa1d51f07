"""Linear and nearest-neighbour classifiers on frozen features."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

_COVARIANCE_ROWS = 16_384
_NEIGHBOUR_CHANNELS = 256
_NEIGHBOUR_TEMPERATURE = 0.07


def thin(rows: Tensor, count: int) -> Tensor:
    """At most `count` evenly spaced rows."""
    return rows if len(rows) <= count else rows[torch.arange(count) * len(rows) // count]


class FeatureSpace:
    """The mean, spread and principal axes of (N, D) training features.

    Attributes:
        variances: (R,) of the standardised features along `axes`, largest first.
        axes: (D, R). R is less than D only if there are fewer rows than channels.
    """

    def __init__(self, features: Tensor) -> None:
        self.mean, spread = features.mean(0), features.std(0, correction=0)
        # A channel that hardly varies in training must not blow up when it fires on another scan.
        self.spread = spread.clamp(min=max(0.01 * float(spread.median()), 1e-6))
        sample = self.standardise(thin(features, _COVARIANCE_ROWS))
        if len(sample) < sample.shape[1]:
            self.axes, singular_values, _ = torch.linalg.svd(sample.T, full_matrices=False)
            self.variances = singular_values.square() / len(sample)
        else:
            variances, axes = torch.linalg.eigh(sample.T @ sample / len(sample))
            self.variances, self.axes = variances.flip(0).clamp(min=0), axes.flip(1)

    def standardise(self, features: Tensor) -> Tensor:
        return (features - self.mean).div_(self.spread)

    def directions(self, features: Tensor) -> Tensor:
        """(N, <= 256) unit vectors along the leading axes."""
        return F.normalize(self.standardise(features) @ self.axes[:, :_NEIGHBOUR_CHANNELS], dim=1)


def softmax_path(
    space: FeatureSpace,
    features: Tensor,
    labels: Tensor,
    classes: int,
    penalties: Sequence[float],
    passes: int,
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yields the (D, classes) weight and (classes,) bias for each penalty in turn, for raw features.

    Each minimises mean cross-entropy + penalty / 2 * |weight on standardised features|^2, by L-BFGS from the
    last solution. A class's curvature is about its share times the feature covariance; dividing that out
    brings the cost from hundreds of passes over the (N, D) features to about `passes`.
    """
    standardised = space.standardise(features)
    shares = (torch.bincount(labels, minlength=classes) + 1e-3) / len(labels)
    # The bias is one more axis, of unit variance and free of the penalty.
    variances = F.pad(space.variances, (0, 1), value=1.0)[:, None]
    solution = torch.cat([features.new_zeros(len(space.variances), classes), shares.log()[None]])
    for penalty in penalties:
        curvature = 0.25 * variances * shares + penalty
        solution = _minimise(standardised, labels, space.axes, solution, curvature.rsqrt(), penalty, passes)
        weight = space.axes @ solution[:-1] / space.spread[:, None]
        yield weight, solution[-1] - space.mean @ weight


def _minimise(
    features: Tensor, labels: Tensor, axes: Tensor, start: Tensor, scale: Tensor, penalty: float, passes: int
) -> Tensor:
    step = torch.zeros_like(start, requires_grad=True)
    optimiser = torch.optim.LBFGS([step], max_iter=passes, max_eval=passes, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimiser.zero_grad()
        solution = start + step * scale
        logits = torch.addmm(solution[-1], features, axes @ solution[:-1])
        loss = F.cross_entropy(logits, labels) + penalty / 2 * solution[:-1].square().sum()
        loss.backward()
        return loss.detach()

    optimiser.step(objective)
    return start + step.detach() * scale


def neighbour_votes(
    bank: Tensor, labels: Tensor, queries: Tensor, classes: int, counts: Sequence[int]
) -> dict[int, Tensor]:
    """(Q,) predictions for each number of neighbours, from (N, D) and (Q, D) unit vectors.

    Each neighbour votes with weight exp(cosine / 0.07).
    """
    nearest = [(chunk @ bank.T).topk(min(max(counts), len(bank))) for chunk in queries.split(512)]
    weights = (torch.cat([found.values for found in nearest]) / _NEIGHBOUR_TEMPERATURE).exp()
    voted = labels[torch.cat([found.indices for found in nearest])]
    tally = queries.new_zeros(len(queries), classes)
    return {k: tally.scatter_add(1, voted[:, :k], weights[:, :k]).argmax(1) for k in counts}
