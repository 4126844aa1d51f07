"""The encoder that users load and call."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from . import hub
from .cloud import PointCloud
from .config import EncoderConfig, PointRange, architecture_config
from .errors import InputError
from .extraction import embed_scans, extract_scans
from .files import StrPath
from .inference import Runner, check_device, check_dtype, check_layers
from .models import Network, build_network
from .parallel import ALONE, file_bytes, map_in_parallel
from .preprocessing import Cloud, Scan, collate, make_view, prepare_scan
from .processes import reduce_encoder
from .result import ScanFeatures
from .structures import EncoderOutput, VoxelBatch

Layers = str | Sequence[str] | None


class DepthContrastEncoder(nn.Module):
    """A network with the preprocessing that it was trained for.

    Attributes:
        config: the architecture, preprocessing and origin of the weights.
        network: the backbone. Its state dict is what a model folder stores.
        compute_dtype: what `extract_features` and `embed` compute in. None is float32 on a CPU and
            float16 on a GPU.
    """

    def __init__(self, config: EncoderConfig, network: Network) -> None:
        super().__init__()
        self.config = config
        self.network = network
        self.compute_dtype: torch.dtype | None = None

    @classmethod
    def from_architecture(cls, name: str) -> DepthContrastEncoder:
        """An encoder with random weights, in train mode like any new module."""
        config = architecture_config(name)
        return cls(config, build_network(config))

    @classmethod
    def from_pretrained(
        cls,
        source: StrPath,
        *,
        device: torch.device | str = "cpu",
        dtype: torch.dtype | None = None,
        branch: Literal["point", "voxel"] | None = None,
        revision: str | None = None,
        cache_dir: StrPath | None = None,
        token: str | bool | None = None,
        local_files_only: bool = False,
        force_download: bool = False,
        lidar_input: Literal["xyzi", "xyz"] | None = None,
        point_range: PointRange | None = None,
    ) -> DepthContrastEncoder:
        """Loads every weight or raises, and returns the encoder in eval mode.

        Args:
            source: a model name, a Hugging Face repository id, a URL, a folder or an original `.pth.tar`.
            dtype: sets `compute_dtype`. The parameters stay in float32.
            branch: which encoder to take from a file that holds two.
            lidar_input, point_range: how an original `lidar_unet` file was fed, which it does not record.
        """
        device, dtype = check_device(device), check_dtype(dtype)
        config, weights = hub.load_model(
            source,
            branch=branch,
            revision=revision,
            cache_dir=cache_dir,
            token=token,
            local_files_only=local_files_only,
            force_download=force_download,
            lidar_input=lidar_input,
            point_range=point_range,
        )
        encoder = cls.from_weights(config, weights, source).to(device)
        encoder.compute_dtype = dtype
        return encoder

    @classmethod
    def from_weights(
        cls, config: EncoderConfig, weights: dict[str, Tensor], source: object = "the state dict"
    ) -> DepthContrastEncoder:
        """An encoder in eval mode with exactly these weights of its network. Errors name `source`."""
        with torch.random.fork_rng(devices=[]), torch.device("cpu"):
            network = build_network(config)
        check_layers(network, config.layers)
        hub.check_state_dict(network.state_dict(), weights, source)
        network.load_state_dict(weights)
        return cls(config, network).eval()

    def save_pretrained(self, folder: StrPath, *, dtype: torch.dtype | None = None) -> Path:
        """Writes `config.json`, `model.safetensors` and a model card. `dtype` is the stored weights'."""
        return hub.save_model(folder, self.config, self.network.state_dict(), dtype=dtype)

    def push_to_hub(self, repo_id: str, **options: Any) -> str:
        """Uploads what `save_pretrained` writes. `options` include `token` and `private`."""
        return hub.push_model(self.config, self.network.state_dict(), repo_id, **options)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def stage_channels(self) -> dict[str, int]:
        """The names that `layers` may hold, each with its feature width."""
        return dict(self.network.stage_channels)

    def forward(self, batch: Tensor | VoxelBatch) -> EncoderOutput:
        """Runs the network, differentiably, on a batch such as `preprocess` makes."""
        return self.network(batch)

    def preprocess(self, clouds: Iterable[Cloud], *, fit_unit_sphere: bool = False) -> Tensor | VoxelBatch:
        """A batch on the encoder's device, with one entry per cloud. Large scans are thinned, not tiled."""
        scans = self._scans(clouds, fit_unit_sphere)
        views = list(map_in_parallel(partial(make_view, self.config), scans, lambda scan: scan.xyz.nbytes))
        if not views:
            raise InputError("a batch needs at least one cloud")
        return collate(self.config, views, self.device)

    def extract_features(
        self, cloud: Cloud, *, layers: Layers = None, fit_unit_sphere: bool = False, progress: bool = True
    ) -> ScanFeatures:
        """The embedding and the features of one scan, computed in eval mode and without gradients.

        Args:
            cloud: a path, a `PointCloud`, or (N, 3) positions in metres with z up.
            layers: the stages to join, from `stage_channels`. The default is `config.layers`.
            fit_unit_sphere: scale the cloud to a radius of 1 m, for objects that have no real size.
            progress: show a progress bar while a large scan's tiles are worked through.
        """
        runner = self.runner(layers)
        scan = prepare_scan(self.config, cloud, fit_unit_sphere=fit_unit_sphere)
        return next(extract_scans(runner, [scan], progress))

    def embed(
        self,
        clouds: Iterable[Cloud],
        *,
        layers: Layers = None,
        fit_unit_sphere: bool = False,
        progress: bool = True,
    ) -> Tensor:
        """(B, D): the `embedding` of each cloud, in batches, with the options of `extract_features`."""
        runner = self.runner(layers)
        rows = list(embed_scans(runner, self._scans(clouds, fit_unit_sphere), progress))
        return torch.stack(rows) if rows else torch.empty(0, 2 * sum(runner.channels))

    def runner(self, layers: Layers = None) -> Runner:
        """What `extraction` needs to stream prepared scans through this encoder."""
        chosen = check_layers(self.network, self.config.layers if layers is None else layers)
        return Runner(self.config, self.network, chosen, check_dtype(self.compute_dtype))

    def _scans(self, clouds: Iterable[Cloud], fit_unit_sphere: bool) -> Iterator[Scan]:
        is_one = isinstance(clouds, str | os.PathLike | PointCloud) or (
            isinstance(clouds, np.ndarray | Tensor) and clouds.ndim == 2
        )
        many: Iterable[Any] = [clouds] if is_one else clouds

        def prepare(numbered: tuple[int, Cloud]) -> Scan:
            number, cloud = numbered
            return prepare_scan(self.config, cloud, fit_unit_sphere=fit_unit_sphere, name=f"scan {number}")

        # An iterator may refill one array or file, so what it yields is read before it goes on.
        is_lasting = isinstance(many, list | tuple | np.ndarray | Tensor)
        return map_in_parallel(
            prepare, enumerate(many), lambda pair: _bytes(pair[1]) if is_lasting else ALONE
        )


ForkingPickler.register(DepthContrastEncoder, reduce_encoder)


def _bytes(cloud: Cloud) -> int:
    if isinstance(cloud, str | os.PathLike):
        return file_bytes(cloud)
    if isinstance(cloud, Tensor) and not cloud.is_cpu:
        return ALONE  # Only the caller's thread knows the stream that it is being computed on.
    return getattr(cloud.xyz if isinstance(cloud, PointCloud) else cloud, "nbytes", 0)
