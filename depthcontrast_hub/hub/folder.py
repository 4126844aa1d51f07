"""Model folders: `config.json`, `model.safetensors` and a card."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from filelock import FileLock
from torch import Tensor

from ..config import EncoderConfig
from ..errors import ModelError
from ..files import StrPath, atomic_path
from .card import is_unedited, render_card
from .config_file import dump_config, parse_config, parse_document
from .weights import StateDict, encode_tensors, read_tensors

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
CARD_FILE = "README.md"
# A predictor's head lies beside its encoder, named by the start of its hash.
_HEAD_FILE, _HEAD_DIGITS = "head-{}.safetensors", 16
HEAD_FILES = _HEAD_FILE.format("[0-9a-f]" * _HEAD_DIGITS)
_STAGED_FILE = ".staged-{}.safetensors"
# A save that lands between reading the configuration and the weights makes them disagree, once.
_READ_ATTEMPTS = 3

Model = tuple[EncoderConfig, StateDict]


def save_model(
    folder: StrPath,
    config: EncoderConfig,
    state_dict: Mapping[str, Tensor],
    *,
    dtype: torch.dtype | None = None,
) -> Path:
    """Writes a model folder, and returns its path.

    An earlier model in the folder is replaced. An edited card and all other files are kept. Wherever the
    save is interrupted, the folder loads as the old model or the new one: the weights wait under a name
    made from their hash until `config.json`, which records that hash, has been replaced.
    """
    folder = Path(folder).expanduser()
    data, sha256 = encode_tensors(state_dict, dtype)
    text = dump_config(config, sha256)
    if folder.is_file():
        raise ModelError(f"cannot save to {folder}: it is a file, and a model is a folder")
    folder.mkdir(parents=True, exist_ok=True)
    with _locked(folder):
        _check_replaceable(folder)
        staged = folder / _STAGED_FILE.format(sha256)
        _write(staged, data)
        _write(folder / CONFIG_FILE, text.encode())
        staged.replace(folder / WEIGHTS_FILE)
        for abandoned in folder.glob(_STAGED_FILE.format("?" * 64)):
            abandoned.unlink()
        card = folder / CARD_FILE
        if not card.exists() or is_unedited(card.read_text("utf-8", "replace")):
            _write(card, render_card(config).encode())
    return folder


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Makes processes that save to one folder take turns, and leaves no lock file behind."""
    path = folder / ".saving.lock"
    with FileLock(path):
        try:
            yield
        finally:
            # Removed while it is held, so that filelock sends a waiter on to a new file.
            with suppress(OSError):
                path.unlink()


def _check_replaceable(folder: Path) -> None:
    """Raises if saving a model here would overwrite files that are not an earlier model's."""
    if (path := folder / CONFIG_FILE).exists():
        try:
            parse_document(path.read_bytes(), path)
        except ModelError as error:
            raise ModelError(f"will not overwrite {path}; choose another folder ({error})") from error
    elif (path := folder / WEIGHTS_FILE).exists():
        raise ModelError(f"will not overwrite {path}, which has no {CONFIG_FILE}; choose another folder")


def _write(path: Path, data: bytes) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(data)


def read_config(folder: Path) -> tuple[EncoderConfig, str]:
    """A folder's configuration and the SHA-256 of its weights."""
    path = folder / CONFIG_FILE
    try:
        return parse_config(path.read_bytes(), path)
    except FileNotFoundError:
        inside = [str(found.parent) for found in sorted(folder.glob(f"*/{CONFIG_FILE}"))[:4]]
        hint = f"; did you mean {' or '.join(inside)}?" if inside else ""
        raise ModelError(f"{folder} is not a model folder: it has no {CONFIG_FILE}{hint}") from None
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from error


def weights_path(folder: Path, sha256: str) -> Path:
    """Where the weights with this hash are, even if their save has not finished."""
    staged = folder / _STAGED_FILE.format(sha256)
    return staged if staged.exists() else folder / WEIGHTS_FILE


def head_name(sha256: str) -> str:
    return _HEAD_FILE.format(sha256[:_HEAD_DIGITS])


def read_folder(folder: Path) -> Model:
    """The model in a folder, which another process may be saving to."""
    for retries_left in reversed(range(_READ_ATTEMPTS)):
        config, sha256 = read_config(folder)
        try:
            state_dict = read_tensors(weights_path(folder, sha256), sha256)
            break
        except ModelError:
            if not retries_left:
                raise
    return config, state_dict
