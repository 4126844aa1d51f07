"""`depthcontrast publish`"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from ..hub import publish_folder


@dataclass(frozen=True)
class Command:
    """Upload a model folder's configuration, weights and card. Log in with `hf auth login` or HF_TOKEN."""

    folder: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="FOLDER")]
    """A folder written by save_pretrained or by pretraining."""
    repo_id: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="REPO_ID")]
    """The repository, as owner/name. It is made if need be."""
    private: bool = False
    """Make the repository private. One that is already public is refused."""
    revision: str | None = None
    """The branch to commit to, if not main."""
    message: str | None = None
    """The commit message."""

    def run(self) -> None:
        url = publish_folder(
            self.folder,
            self.repo_id,
            private=self.private or None,
            revision=self.revision,
            commit_message=self.message,
        )
        print(f"published {self.folder} as {self.repo_id}: {url}")
