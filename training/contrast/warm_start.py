"""Initialises a run from other runs' checkpoints, or from saved models."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from torch import Tensor

from depthcontrast_hub import hub
from depthcontrast_hub.errors import InputError
from depthcontrast_hub.hub.folder import CONFIG_FILE

from ..run_folder import load_checkpoint, read_identity
from ..settings import Format
from .objective import Branch, Objective

_NARROW_TO_WIDE = [f"pointnet2_{width}x" for width in (1, 2, 3, 4)]
_UNTRAINED_CONFIG_FIELDS = ("layers", "num_points", "tile_size", "license", "provenance")

# These layers read [coarse features, skip], so a wider network's skip starts further along.
_SKIPS = {"fp1.mlp.0.linear.weight": "sa3", "fp2.mlp.0.linear.weight": "sa2"}


def warm_start(objective: Objective, folders: Sequence[Path], license: str | None) -> list[dict[str, Any]]:
    """Takes each format's encoders, heads and queue from runs' checkpoints, and returns their provenance.

    Narrower PointNet++ networks are laid side by side in a wider one, as far as its channels reach, and each
    then computes what it did. The heads and the queue are the first one's.

    A model directory supplies only its network. `license` is the one that the new run will record.
    """
    narrow: list[Mapping[str, Tensor]] = []
    records = []
    for folder in folders:
        if (folder / CONFIG_FILE).is_file():
            records.append(_load_saved_model(objective, folder, license))
            continue
        checkpoint = load_checkpoint(folder)
        if checkpoint is None:
            raise InputError(
                f"{folder} holds no checkpoint; --init-from takes a run's --output or a model directory"
            )
        state, identity = checkpoint["task"], read_identity(folder)
        shared = [name for name in objective.branches if f"objective.{name}.queue.keys" in state]
        if not shared:
            raise InputError(f"{folder} pretrained no {' or '.join(objective.branches)} network")
        for name in shared:
            branch, prefix = objective.branches[name], f"objective.{name}."
            _check_start(branch.query.settings, identity[name], name, folder)
            earlier = {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}
            architecture = branch.query.settings.architecture
            if identity[name]["architecture"] == architecture:
                _fill(branch, earlier, [])
                continue
            needed = sum(_width(other, "sa1") for other in (*narrow, earlier))
            if needed > branch.query.network.stage_channels["sa1"]:
                raise InputError(f"{architecture} has no room for {folder} beside the runs before it")
            _fill(branch, earlier, narrow)
            narrow.append(earlier)
        records.append({**state["_extra_state"], **checkpoint["record"]})
    return records


def _load_saved_model(objective: Objective, directory: Path, license: str | None) -> dict[str, Any]:
    """Copies a model into the query and key encoders of its format, and returns its provenance."""
    config, weights = hub.load_model(directory)
    if config.branch not in objective.branches:
        raise InputError(f"--init-from {directory}: the recipe trains no {config.branch} network")
    branch = objective.branches[config.branch]
    for name in (field.name for field in fields(config) if field.name not in _UNTRAINED_CONFIG_FIELDS):
        if (actual := getattr(config, name)) != (expected := getattr(branch.query.config, name)):
            raise InputError(
                f"--init-from {directory}: its {name} is {actual}, but the recipe uses {expected}"
            )
    if config.license not in (None, "Apache-2.0", license):
        raise InputError(
            f"--init-from {directory}: derived weights keep its licence, so pass --license {config.license}"
        )
    if config.architecture == "lidar_unet":
        ignores_xy = not weights["conv_input.0.weight"][:, :2].any()
        _check_start(
            branch.query.settings, {"architecture": "lidar_unet", "ignore_xy": ignores_xy}, "voxel", directory
        )
    for projector in (branch.query, branch.key):
        hub.check_state_dict(projector.network.state_dict(), weights, directory)
        projector.network.load_state_dict(weights)
    return config.provenance


def _check_start(here: Format, there: Mapping[str, Any], name: str, folder: Path) -> None:
    pair = [there["architecture"], here.architecture]
    if pair[0] != pair[1] and pair != [width for width in _NARROW_TO_WIDE if width in pair]:
        raise InputError(f"{folder} trained {pair[0]}, which cannot start {pair[1]}")
    if here.ignore_xy != there["ignore_xy"]:
        raise InputError(f"{folder} was trained with {name}.ignore_xy = {there['ignore_xy']}")


def _width(state: Mapping[str, Tensor], stage: str) -> int:
    return len(state[f"query.network.{stage}.mlps.0.2.norm.weight"])


def _fill(branch: Branch, earlier: Mapping[str, Tensor], before: Sequence[Mapping[str, Tensor]]) -> None:
    """Copies a branch's state into the first channels that those `before` it have left."""
    own = branch.state_dict()
    for key, values in own.items():
        found, is_network = earlier.get(key), ".network." in key
        if found is None or (before and not (is_network and found.ndim)):
            continue
        if key.startswith("queue.") and earlier["queue.keys"].shape != branch.queue.keys.shape:
            continue
        if found.shape == values.shape and not before:
            values.copy_(found)
            continue
        rows = values[sum(len(other[key]) for other in before) :][: len(found)]
        if found.ndim == 1:
            rows.copy_(found[: len(rows)])
            continue
        # The earlier units ignore all other inputs at first. Units that are left keep their random weights.
        rows.zero_()
        layouts = [_input_widths(state, key) for state in (*before, earlier)]
        targets, sources = rows.split(_input_widths(own, key), 1), found[: len(rows)].split(layouts[-1], 1)
        for part, (target, source) in enumerate(zip(targets, sources, strict=True)):
            start = sum(layout[part] for layout in layouts[:-1]) if target.shape != source.shape else 0
            columns = target[:, start : start + source.shape[1]]
            columns.copy_(source[:, : columns.shape[1]])


def _input_widths(state: Mapping[str, Tensor], key: str) -> list[int]:
    """The parts that a layer's input is joined from."""
    inputs, layer = state[key].shape[1], key.split(".", 2)[2]
    if skip := _SKIPS.get(layer):
        return [inputs - _width(state, skip), _width(state, skip)]
    return [3, inputs - 3] if layer.endswith("mlps.0.0.linear.weight") else [inputs]
