"""Labelled scans, and how they are split."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from depthcontrast_hub.cloud import PointCloud
from depthcontrast_hub.config import EncoderConfig
from depthcontrast_hub.errors import InputError
from depthcontrast_hub.predictor_config import Inputs, TaskName
from depthcontrast_hub.preprocessing import Scan, prepare_scan

VALIDATION_EVERY = 5


class LabelledScan(NamedTuple):
    """A cloud and its int64 class numbers: (1,) for the whole scan, or (N,) with `UNLABELLED` gaps."""

    cloud: PointCloud
    labels: np.ndarray


@dataclass(frozen=True)
class Splits:
    """Scan numbers. `validation` is held out of the training data for making choices."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


class LabelledSet(ABC):
    """Numbered scans with labels.

    Attributes:
        scan_classes: (scans,) each scan's class. None for segmentation.
        points_per_scan: how many labelled points of one scan a probe needs at most.
        fingerprint: tells this set from another, and survives a copy to another machine.
        modified: changes with the files' times, where `fingerprint` does not cover their contents.
        inputs: what an encoder is given of each scan.
    """

    name: str
    class_names: tuple[str, ...]
    splits: Splits
    fingerprint: str
    modified = ""
    scan_classes: np.ndarray | None = None
    points_per_scan = 2048
    inputs = Inputs()

    @property
    def task(self) -> TaskName:
        return "segmentation" if self.scan_classes is None else "classification"

    @property
    def metric(self) -> str:
        """The score that choices are made by."""
        return "miou" if self.scan_classes is None else "accuracy"

    @abstractmethod
    def read(self, scan: int) -> LabelledScan:
        """A scan with every channel that it has."""

    def describe(self, scan: int) -> str:
        return f"scan {scan} of {self.name}"

    def prepared(self, config: EncoderConfig, scan: int) -> tuple[Scan, np.ndarray]:
        """A scan in the frame of a model, and its labels."""
        cloud, labels = self[scan]
        fit, name = self.inputs.fit_unit_sphere, self.describe(scan)
        return prepare_scan(config, cloud, fit_unit_sphere=fit, name=name), labels

    @contextmanager
    def naming(self, config: EncoderConfig, scans: Iterable[int]) -> Iterator[None]:
        """An encoder's errors name no file. If one of `scans` is the cause, raises one that does."""
        try:
            yield
        except InputError:
            for scan in scans:
                self.prepared(config, scan)
            raise

    def __getitem__(self, scan: int) -> LabelledScan:
        cloud, labels = self.read(scan)
        return LabelledScan(self.inputs.select(cloud), labels)

    def draw(self, scans: np.ndarray, count: int, seed: int) -> np.ndarray:
        """At most `count` of `scans`, sorted. A smaller draw is part of a larger one with the same seed.

        Classes keep their shares, and each is drawn once before any is drawn twice.
        """
        shuffled = np.random.default_rng(seed).permutation(scans)
        if self.scan_classes is not None:
            classes = self.scan_classes[shuffled]
            share_drawn = rank_in_group(classes) / np.bincount(classes)[classes]
            shuffled = shuffled[np.argsort(share_drawn, kind="stable")]
        return np.sort(shuffled[:count])

    def subset(self, max_scans: int | None, seed: int) -> Splits:
        """At most `max_scans` for training and validation together, and as many test scans."""
        if max_scans is None:
            return self.splits
        if max_scans < 2:
            raise InputError(f"max_scans must be at least 2, not {max_scans}")
        train, validation, test = self.splits.train, self.splits.validation, self.splits.test
        validation = self.draw(validation, max(1, max_scans // 3, max_scans - len(train)), seed)
        train = self.draw(train, max_scans - len(validation), seed)
        return Splits(train, validation, self.draw(test, max_scans, seed))


def rank_in_group(groups: np.ndarray) -> np.ndarray:
    """(N,) how many earlier entries of `groups` equal each entry."""
    order = np.argsort(groups, kind="stable")
    ranks = np.empty(len(groups), dtype=np.int64)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks


def hold_out(scans: np.ndarray, groups: np.ndarray, run: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Splits `scans` into those kept and those held out: every fifth run of `run` scans in each group.

    The second run is the first held out, so that a group of one is kept and a group of two is in both parts.
    """
    held = rank_in_group(groups) // run % VALIDATION_EVERY == 1
    return scans[~held], scans[held]
