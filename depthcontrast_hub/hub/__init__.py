"""Finding, fetching, checking, saving and publishing weights. Nothing else touches the network."""

from .folder import save_model
from .publish import publish_folder, push_model
from .registry import list_models
from .sources import load_model, prefetch
from .weights import check_state_dict, read_tensors, write_tensors

__all__ = [
    "check_state_dict",
    "list_models",
    "load_model",
    "prefetch",
    "publish_folder",
    "push_model",
    "read_tensors",
    "save_model",
    "write_tensors",
]
