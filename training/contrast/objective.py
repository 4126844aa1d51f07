"""DepthContrast's objective: each format's queries against each format's keys."""

from __future__ import annotations

import copy
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from .. import ranks
from ..augmentation import Scans, draw_views
from ..settings import Format, Loss, Recipe
from .classifier import Classifier
from .losses import Term, category_loss, point_loss, scan_loss, spread
from .momentum import follow, shuffled_forward
from .projector import PROJECTION_WIDTH, Projector
from .queue import KeyQueue


class Branch(nn.Module):
    """One format's trained encoder, its momentum copy, and the queue of that copy's keys."""

    def __init__(self, settings: Format, loss: Loss) -> None:
        super().__init__()
        self.query = Projector(settings, point_level=loss.point_level != 0)
        self.key = copy.deepcopy(self.query).requires_grad_(False)
        self.queue = KeyQueue(loss.queue, PROJECTION_WIDTH)
        self.classifier = Classifier(self.query, loss.category_points) if loss.category else None
        self.pending_keys: list[Tensor] = []


class Objective(nn.Module):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.recipe = recipe
        self.branches = {name: Branch(settings, recipe.loss) for name, settings in recipe.trained.items()}
        for name, branch in self.branches.items():
            self.add_module(name, branch)

    def forward(self, scans: Scans) -> dict[str, Tensor]:
        """The total "loss", with each term's loss and accuracy and each format's spread."""
        loss, names = self.recipe.loss, list(self.branches)
        full_precision = torch.autocast(scans.xyz.device.type, enabled=False)
        with full_precision:
            augmentations = [settings.views for settings in self.recipe.trained.values()]
            views, anchors, kept = draw_views(scans, augmentations * 2, loss.anchors)
        queries, keys, metrics = {}, {}, {}
        total = scans.xyz.new_zeros(())
        for index, (name, branch) in enumerate(self.branches.items()):
            view, other = views[index], views[len(names) + index]
            keys[name] = shuffled_forward(branch.key, (other.xyz, other.channels, other.anchors))
            output = branch.query.encode(view.xyz, view.channels)
            queries[name] = branch.query.project(output, view.anchors)
            branch.pending_keys.append(keys[name][0])
            metrics[f"spread/{name}"] = spread(queries[name][0])
            if branch.classifier is not None:
                term = category_loss(*branch.classifier(output, view))
                total = total + loss.category * term.loss
                metrics[f"loss/{name}_category"], metrics[f"accuracy/{name}_category"] = term

        with full_precision:
            apart = (anchors[:, :, None] - anchors[:, None]).norm(dim=3)
            apart.diagonal(dim1=1, dim2=2).fill_(torch.inf)
            for query, key in self.recipe.terms:
                paired = kept[names.index(query)] & kept[len(names) + names.index(key)]
                for level, weight, term in self._terms(queries[query], keys[key], key, paired, apart):
                    total = total + loss.weight(query, key) * weight * term.loss
                    metrics[f"loss/{query}_{key}{level}"] = term.loss
                    metrics[f"accuracy/{query}_{key}{level}"] = term.accuracy
        return {"loss": total, **metrics}

    def _terms(
        self, queries: list[Tensor], keys: list[Tensor], key_format: str, paired: Tensor, apart: Tensor
    ) -> Iterator[tuple[str, float, Term]]:
        loss, branch = self.recipe.loss, self.branches[key_format]
        yield "", loss.scan_level, scan_loss(queries[0], keys[0], branch.queue.keys, loss.temperature)
        for stage, radius, query, key in zip(
            branch.key.point_heads, loss.radii, queries[1:], keys[1:], strict=False
        ):
            yield (
                f"@{stage}",
                loss.point_level,
                point_loss(query, key, paired, apart < radius, loss.point_temperature),
            )

    def finish_step(self, applied: bool) -> None:
        """Moves the key encoders and fills the queues with all ranks' keys, unless the step was undone."""
        for branch in self.branches.values():
            if applied:
                follow(branch.key, branch.query, self.recipe.loss.momentum)
                branch.queue.push(ranks.gather(torch.cat(branch.pending_keys)))
            branch.pending_keys.clear()
