"""Uploads to the Hugging Face Hub."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..config import EncoderConfig
from ..errors import ModelError
from ..files import StrPath
from .card import is_unedited, render_card
from .config_file import parse_document
from .folder import (
    CARD_FILE,
    CONFIG_FILE,
    HEAD_FILES,
    WEIGHTS_FILE,
    read_config,
    read_folder,
    save_model,
    weights_path,
)
from .options import LoadOptions, offline_variable
from .registry import AUTHORS_LICENSE
from .repository import endpoint, fetch_file, get_client_errors
from .weights import check_state_dict, expected_tensors

if TYPE_CHECKING:
    from huggingface_hub import HfApi


def push_model(
    config: EncoderConfig,
    state_dict: Mapping[str, Tensor],
    repo_id: str,
    *,
    token: str | bool | None = None,
    private: bool | None = None,
    revision: str | None = None,
    commit_message: str | None = None,
    dtype: torch.dtype | None = None,
) -> str:
    """Saves a model and uploads it as `publish_folder` does. Returns the commit's URL."""
    with tempfile.TemporaryDirectory() as folder:
        save_model(folder, config, state_dict, dtype=dtype)
        return publish_folder(
            folder, repo_id, token=token, private=private, revision=revision, commit_message=commit_message
        )


def publish_folder(
    folder: StrPath,
    repo_id: str,
    *,
    token: str | bool | None = None,
    private: bool | None = None,
    revision: str | None = None,
    commit_message: str | None = None,
) -> str:
    """Uploads a folder's configuration, weights and card in one commit, and returns that commit's URL.

    The model is checked first. A predictor's head goes too, and no other file. The repository and the
    branch `revision` are made if need be. Another kind of model is never overwritten, nor an edited card
    by a generated one.
    """
    from huggingface_hub import CommitOperationAdd, HfApi

    folder = Path(folder).expanduser()
    if not folder.is_dir():
        raise ModelError(f"{folder} is not a model folder; `save_pretrained` writes one")
    config, state_dict = read_folder(folder)
    check_state_dict(expected_tensors(config), state_dict, folder)
    card_path = folder / CARD_FILE
    card = card_path.read_text("utf-8", "replace") if card_path.exists() else render_card(config)
    _check_licence(config, card, card_path)
    if offline := offline_variable():
        raise ModelError(f"cannot publish to {repo_id}: {offline}")
    files: dict[str, Path | bytes] = {
        CONFIG_FILE: folder / CONFIG_FILE,
        WEIGHTS_FILE: weights_path(folder, read_config(folder)[1]),
        CARD_FILE: card.encode(),
        **{head.name: head for head in folder.glob(HEAD_FILES)},
    }
    api = HfApi(endpoint=endpoint(), token=token)
    try:
        repo_id, existed = _open_repository(api, repo_id, private)
        if revision:
            api.create_branch(repo_id, branch=revision, exist_ok=True)
        if existed and (theirs := _inspect_repository(api, repo_id, revision)) and is_unedited(card):
            _check_licence(config, theirs, f"the card of {repo_id}")
            del files[CARD_FILE]
        commit = api.create_commit(
            repo_id,
            [CommitOperationAdd(name, content) for name, content in files.items()],
            commit_message=commit_message or f"Upload {config.architecture}",
            revision=revision,
        )
    except get_client_errors() as error:
        denied = getattr(getattr(error, "response", None), "status_code", None) in (401, 403)
        advice = "it needs a token that may write there (`hf auth login`, or HF_TOKEN). " if denied else ""
        raise ModelError(f"cannot publish to {repo_id}: {advice}{error}") from error
    return commit.commit_url


def _open_repository(api: HfApi, repo_id: str, private: bool | None) -> tuple[str, bool]:
    """The repository's full id, and whether it was there already."""
    from huggingface_hub.errors import HfHubHTTPError

    try:
        return api.create_repo(repo_id, private=private).repo_id, False
    except HfHubHTTPError:
        repo_id = api.create_repo(repo_id, private=private, exist_ok=True).repo_id
    # The Hub ignores `private` for a repository that exists.
    if private and not api.model_info(repo_id).private:
        raise ModelError(f"{repo_id} exists and is public, so a private upload is refused")
    return repo_id, True


def _inspect_repository(api: HfApi, repo_id: str, revision: str | None) -> str | None:
    """Refuses a repository of another kind of model. Returns its card, if someone has written in it."""
    with tempfile.TemporaryDirectory() as scratch:
        options = LoadOptions(cache_dir=scratch, token=api.token)
        if config := fetch_file(repo_id, CONFIG_FILE, revision, options):
            parse_document(config.read_bytes(), f"will not overwrite {repo_id}: its {CONFIG_FILE}")
        elif api.file_exists(repo_id, WEIGHTS_FILE, revision=revision):
            raise ModelError(f"will not overwrite {repo_id}: it has a {WEIGHTS_FILE} but no {CONFIG_FILE}")
        path = fetch_file(repo_id, CARD_FILE, revision, options)
        card = path.read_text("utf-8", "replace") if path else ""
    has_text = re.sub(r"\A---\n.*?\n---", "", card, flags=re.DOTALL).strip()
    return card if has_text and not is_unedited(card) else None


def _check_licence(config: EncoderConfig, card: str, where: object) -> None:
    declared = re.search(rf"^license:\W*{re.escape(AUTHORS_LICENSE)}", card, re.IGNORECASE | re.MULTILINE)
    if config.license == AUTHORS_LICENSE and not declared:
        raise ModelError(
            f"these weights are CC BY-NC 4.0, and {where} does not say so; "
            f"put `license: {AUTHORS_LICENSE.lower()}` in its header, or delete it to get a generated card"
        )
