"""Random models, and files that hold them as the original code would."""

import functools
import io

import torch

from depthcontrast_hub.config import architecture_config
from depthcontrast_hub.hub.original_layout import to_original
from depthcontrast_hub.models import build_network


@functools.cache
def _random_state(config_name, seed):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        state = build_network(architecture_config(config_name)).state_dict()
        for key, value in state.items():
            if value.ndim == 1:
                value.uniform_(*((0.5, 1.5) if key.endswith(("var", "weight")) else (-0.2, 0.2)))
            elif value.ndim == 3:
                value *= 2  # Keeps the signal from fading through the sparse layers.
    return state


def random_model(architecture="pointnet2_1x", seed=0):
    """(config, state dict), with random BatchNorm vectors too. The tensors are shared: do not edit them."""
    return architecture_config(architecture), dict(_random_state(architecture, seed))


def training_checkpoint(*models, prefix="module."):
    """Trunk 2i is a model with a head, and trunk 2i + 1 a different momentum copy."""
    weights = {}
    for index, model in enumerate(models):
        trunk = to_original(*model) | {"head.clf.0.weight": torch.zeros(7, 5)}
        for key, value in trunk.items():
            weights[f"{prefix}trunk.{2 * index}.{key}"] = value
            weights[f"{prefix}trunk.{2 * index + 1}.{key}"] = value * 2
    return {"epoch": 1, "model": weights}


def pickled(checkpoint, *, zipped=False):
    buffer = io.BytesIO()
    torch.save(checkpoint, buffer, _use_new_zipfile_serialization=zipped)
    return buffer.getvalue()


def same_tensors(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)
