"""The probe protocol: fit on training scans, choose on a validation slice, and score a split."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from depthcontrast_hub import DepthContrastEncoder
from depthcontrast_hub.errors import InputError
from depthcontrast_hub.predictor_config import UNLABELLED

from ..schedule import require_positive
from .classifiers import FeatureSpace, neighbour_votes, softmax_path, thin
from .features import Examples, extract_examples, join
from .labelled import LabelledSet
from .metrics import confusion_matrix, scores

# Raise this with any change to the numbers that a probe gives.
FORMAT_VERSION = 1

_PENALTIES = (1.0, 1e-1, 1e-2, 1e-3, 1e-4, 1e-5)
# More passes over the many rows of a segmentation hardly move its score.
_PASSES = {"classification": 40, "segmentation": 12}
_NEIGHBOUR_COUNTS = (1, 5, 20, 50)
_NEIGHBOUR_ROWS = 16_384

Scores = dict[str, Any]


@dataclass(frozen=True)
class Protocol:
    """What a probe measures."""

    split: Literal["test", "validation"] = "test"
    """The split to score. validation is a slice of the training split, and reads no test scan."""
    max_scans: int | None = None
    """A seeded subset: this many training scans, the validation slice included, and as many test scans."""
    max_points: int = 200_000
    """The most labelled points to sample from the training scans together, for segmentation."""
    layers: tuple[str, ...] | None = None
    """The stages to probe. By default, the model's own choice."""
    random_headings: Literal["none", "scored", "all"] = "none"
    """Which scans get a random rotation about the up axis: those that are scored, or the fitted ones too."""
    seed: int = 0
    """Seeds the subset, the sampled points, the headings and the baseline's weights."""

    def __post_init__(self) -> None:
        require_positive(self, "max_points")
        if self.seed < 0:
            raise InputError("seed cannot be negative")


class Probe:
    """Measures encoders on the same scans and points."""

    def __init__(self, labelled: LabelledSet, protocol: Protocol) -> None:
        self.labelled, self.protocol = labelled, protocol
        self.splits = labelled.subset(protocol.max_scans, protocol.seed)
        share = protocol.max_points // (len(self.splits.train) + len(self.splits.validation))
        self.points_per_scan = max(1, min(labelled.points_per_scan, share))
        self._classes = len(labelled.class_names)

    def __call__(self, encoder: DepthContrastEncoder) -> dict[str, Scores]:
        """The scores of the "linear" and "nearest" probes, each with the setting that validation chose."""
        train = _seen(self._extract(encoder, self.splits.train, is_scored=False))
        validation = self._extract(encoder, self.splits.validation, is_scored=True)
        space = FeatureSpace(train.features)
        tried: list[Scores] = []
        for found in self._linear(space, train, validation):
            tried.append(found)
            if self._highest(tried) not in tried[-2:]:
                break
        linear, nearest = self._highest(tried), self._highest(self._nearest(space, train, validation))
        if self.protocol.split == "test":
            if self.protocol.random_headings == "scored":
                validation = self._extract(encoder, self.splits.validation, is_scored=False)
            train = join([train, _seen(validation)])
            del validation
            space, test = (
                FeatureSpace(train.features),
                self._extract(encoder, self.splits.test, is_scored=True),
            )
            linear = _with_same("penalty", linear, self._linear(space, train, test))
            nearest = _with_same("neighbours", nearest, self._nearest(space, train, test))
        return {"linear": linear, "nearest": nearest}

    def _extract(self, encoder: DepthContrastEncoder, scans: np.ndarray, *, is_scored: bool) -> Examples:
        layers, seed = self.protocol.layers, self.protocol.seed
        is_rotated = self.protocol.random_headings in (("scored", "all") if is_scored else ("all",))
        examples = extract_examples(
            encoder,
            self.labelled,
            scans,
            points_per_scan=self.points_per_scan,
            layers=layers,
            seed=seed,
            random_headings=is_rotated,
        )
        return Examples(*(part.to(encoder.device) for part in examples))

    def _linear(self, space: FeatureSpace, train: Examples, scored: Examples) -> Iterator[Scores]:
        passes = _PASSES[self.labelled.task]
        path = softmax_path(space, train.features, train.labels, self._classes, _PENALTIES, passes)
        for penalty, (weight, bias) in zip(_PENALTIES, path, strict=True):
            predictions = torch.addmm(bias, scored.features, weight).argmax(1)
            yield {**self._scores(scored, predictions), "penalty": penalty}

    def _nearest(self, space: FeatureSpace, train: Examples, scored: Examples) -> list[Scores]:
        train, scored = (Examples(*(thin(part, _NEIGHBOUR_ROWS) for part in e)) for e in (train, scored))
        bank, queries = space.directions(train.features), space.directions(scored.features)
        votes = neighbour_votes(bank, train.labels, queries, self._classes, _NEIGHBOUR_COUNTS)
        return [{**self._scores(scored, predictions), "neighbours": k} for k, predictions in votes.items()]

    def _highest(self, tried: list[Scores]) -> Scores:
        return max(tried, key=lambda found: found[self.labelled.metric])

    def _scores(self, scored: Examples, predictions: Tensor) -> Scores:
        confusion = confusion_matrix(scored.labels, predictions.where(scored.seen, UNLABELLED), self._classes)
        return scores(confusion, self.labelled.class_names)


def _seen(examples: Examples) -> Examples:
    return examples if examples.seen.all() else Examples(*(part[examples.seen] for part in examples))


def _with_same(setting: str, chosen: Scores, results: Iterable[Scores]) -> Scores:
    return next(found for found in results if found[setting] == chosen[setting])
