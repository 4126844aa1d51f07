"""Names what a view's points lie on."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from depthcontrast_hub.structures import EncoderOutput

from ..augmentation import View
from ..simulator.categories import MOST_CATEGORIES
from .projector import Projector, features_at

_DEFAULT_POINT_COUNT = 512


class Classifier(nn.Module):
    """One linear layer on the joined stages. With more, the features would not have to be linear."""

    def __init__(self, projector: Projector, point_count: int | None) -> None:
        super().__init__()
        self.point_count = point_count or _DEFAULT_POINT_COUNT
        widths = projector.widths(projector.settings.category_stages)
        self.heads = nn.ModuleDict(
            {stage: nn.Linear(width, MOST_CATEGORIES) for stage, width in widths.items()}
        )
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def forward(self, output: EncoderOutput, view: View) -> tuple[Tensor, Tensor]:
        """(R, K) float32 logits and (R,) categories, for a sample of each view's points."""
        xyz, categories = view.xyz[:, -self.point_count :], view.categories[:, -self.point_count :]
        stages = {name: output.stages[name] for name in self.heads}
        # Interpolation commutes with the layer, and the logits are narrower than the features.
        scored = [stage._replace(features=self.heads[name](stage.features)) for name, stage in stages.items()]
        logits = torch.stack([features_at(stage, xyz) for stage in scored]).float().sum(0)
        return logits.flatten(0, 1), categories.flatten()
