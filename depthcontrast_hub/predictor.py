"""A fine-tuned encoder with the head that names a scan, or each of its points."""

from __future__ import annotations

import copy
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from . import hub
from .cloud import PointCloud
from .encoder import DepthContrastEncoder
from .errors import InputError, ModelError
from .files import StrPath
from .hub.folder import HEAD_FILES, head_name
from .hub.options import LoadOptions
from .hub.repository import fetch_file
from .hub.weights import encode_tensors
from .inference import check_device, check_dtype, check_layers, forward_as_served
from .io import read_point_cloud
from .models.point_network import PointNetwork
from .predictor_config import UNLABELLED, Hashes, PredictorConfig, digest, dump_record, parse_record
from .preprocessing import Cloud
from .stages import finest_stage, group_scans, join_scan, join_stages, pool_stages
from .structures import Stage, VoxelBatch

_RECORD = "predictor"
_HEAD_WIDTH = 256
_DROPOUT = {"classification": 0.3, "segmentation": 0.1}
_ROWS_AT_ONCE = 32_768


@dataclass(frozen=True, eq=False)
class Prediction:
    """Tensors on the CPU: of shape () for a classified scan, and (N,) in input order for a segmented one.

    Attributes:
        labels: int64 indices into `class_names`. A point without a position in the model's range gets -1.
        confidence: float32, the probability that the model gives that class.
    """

    labels: Tensor
    confidence: Tensor
    class_names: tuple[str, ...]

    @property
    def names(self) -> str | np.ndarray:
        """The scan's class name, or an (N,) array of each point's, with "" for -1."""
        return np.array([*self.class_names, ""], dtype=object)[self.labels.numpy()]


class Predictor(nn.Module):
    """`python -m training.finetune` makes one. A new one has a random head.

    Attributes:
        encoder: the encoder. It takes on `config.geometry`.
        head: maps the joined stages to class scores.
    """

    def __init__(self, encoder: DepthContrastEncoder, config: PredictorConfig) -> None:
        super().__init__()
        self.encoder, self.config = encoder, config
        width = sum(encoder.stage_channels[name] for name in check_layers(encoder.network, config.layers))
        if config.geometry:
            if not isinstance(encoder.network, PointNetwork):
                raise InputError(
                    f"{encoder.config.architecture} reads voxels, and has no centres or neighbours"
                )
            encoder.network.check_geometry(config.geometry)
            encoder.network.geometry = config.geometry
        self.head = nn.Sequential(
            nn.Linear(width if config.task == "segmentation" else 2 * width, _HEAD_WIDTH, bias=False),
            nn.BatchNorm1d(_HEAD_WIDTH),
            nn.ReLU(),
            nn.Dropout(_DROPOUT[config.task]),
            nn.Linear(_HEAD_WIDTH, len(config.class_names)),
        ).to(encoder.device)

    @classmethod
    def from_pretrained(
        cls,
        source: StrPath,
        *,
        device: torch.device | str = "cpu",
        dtype: torch.dtype | None = None,
        **options: Any,
    ) -> Predictor:
        """Loads a folder that `save_pretrained` wrote, or its Hugging Face repository, in eval mode.

        `dtype` and `options`, such as `revision` and `token`, are those of the encoder's `from_pretrained`.
        """
        device = check_device(device)
        encoder_config, weights = hub.load_model(source, **options)
        provenance = dict(encoder_config.provenance)
        if _RECORD not in provenance:
            raise ModelError(f"{source} is an encoder with no head; python -m training.finetune adds one")
        config, hashes = parse_record(provenance.pop(_RECORD), source)
        if hashes.encoder != digest(weights):
            raise ModelError(f"the encoder in {source} is no longer the one that its head was trained with")
        encoder_config = replace(encoder_config, provenance=provenance)
        encoder = DepthContrastEncoder.from_weights(encoder_config, weights, source)
        encoder.compute_dtype = check_dtype(dtype)
        with torch.random.fork_rng(devices=[]):
            predictor = cls(encoder, config)
        path = _find_head(source, head_name(hashes.head), LoadOptions(**options))
        head = hub.read_tensors(path, hashes.head)
        hub.check_state_dict(predictor.head.state_dict(), head, path)
        predictor.head.load_state_dict(head)
        return predictor.to(device).eval()

    def save_pretrained(self, folder: StrPath) -> Path:
        """Writes the encoder's model folder, which also loads as an encoder, with the head beside it.

        The head's file is named by its hash, and `config.json` names it. So wherever a save is interrupted,
        the folder loads as the old predictor or the new one.
        """
        folder, weights = Path(folder).expanduser(), self.encoder.network.state_dict()
        hashes = Hashes(digest(weights), encode_tensors(self.head.state_dict())[1])
        path = folder / head_name(hashes.head)
        hub.write_tensors(path, self.head.state_dict())
        provenance = {**self.encoder.config.provenance, _RECORD: dump_record(self.config, hashes)}
        hub.save_model(folder, replace(self.encoder.config, provenance=provenance), weights)
        for earlier in set(folder.glob(HEAD_FILES)) - {path}:
            earlier.unlink()
        return folder

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.config.class_names

    def forward(self, batch: Tensor | VoxelBatch, xyz: Tensor | Sequence[Tensor] | None = None) -> Tensor:
        """Class scores, differentiably and with no preprocessing.

        Args:
            xyz: for segmentation, where to score: (B, Q, 3), or one (Q_b, 3) tensor per scan.

        Returns:
            (B, classes), or for segmentation (Q_0 + Q_1 + ..., classes).
        """
        output, layers = forward_as_served(self.encoder.network, batch), self.config.layers
        if self.config.task == "classification":
            return self.head(pool_stages(output, layers))
        if xyz is None:
            raise InputError("a segmentation model needs xyz, the positions to score")
        if isinstance(batch, VoxelBatch):
            return self.head(join_stages(output, layers, xyz))
        # As in `predict`: scores are computed at the finest centres, and interpolated from there.
        groups, queries = zip(*group_scans(output, layers, xyz), strict=True)
        places = [stages[finest_stage(stages)].xyz for stages in groups]
        rows = [join_scan(*own).flatten(0, -2) for own in zip(groups, places, strict=True)]
        scores = self.head(torch.cat(rows)).split([len(own) for own in rows])
        spread = (
            join_scan({"scores": Stage(at, own.unflatten(0, at.shape[:-1]))}, wanted)
            for at, own, wanted in zip(places, scores, queries, strict=True)
        )
        return torch.cat([own.flatten(0, -2) for own in spread])

    @torch.no_grad()
    def predict(self, cloud: Cloud, *, progress: bool = True) -> Prediction:
        """Labels a path, a `PointCloud` or (N, 3) positions, of any size, as the model would in eval mode."""
        inputs, encoder, layers = self.config.inputs, self.encoder, self.config.layers
        if isinstance(cloud, str | os.PathLike):
            cloud = read_point_cloud(cloud)
        cloud, fit = inputs.select(cloud) if isinstance(cloud, PointCloud) else cloud, inputs.fit_unit_sphere
        head = copy.deepcopy(self.head).cpu().float().eval()
        if self.config.task == "classification":
            embedding = encoder.embed([cloud], layers=layers, fit_unit_sphere=fit, progress=progress)
            confidence, label = head(embedding)[0].float().softmax(0).max(0)
            return Prediction(label, confidence, self.class_names)
        result = encoder.extract_features(cloud, layers=layers, fit_unit_sphere=fit, progress=progress)
        scores = torch.cat([head(rows).float() for rows in result.features.split(_ROWS_AT_ONCE)])
        labels, confidence = torch.empty_like(result.valid, dtype=torch.int64), torch.empty(len(result.valid))
        for start in range(0, len(labels), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            confidence[rows], labels[rows] = result.spread(scores, rows).softmax(1).max(1)
        return Prediction(labels.where(result.valid, UNLABELLED), confidence * result.valid, self.class_names)


def _find_head(source: StrPath, name: str, options: LoadOptions) -> Path:
    if (local := Path(source).expanduser()).exists():
        return (local if local.is_dir() else local.parent) / name
    if path := fetch_file(str(source).removeprefix("hf://"), name, options.revision, options):
        return path
    raise ModelError(f"{source} lacks its head, {name}")
