"""The `depthcontrast` command. Each module here holds one subcommand as a dataclass named `Command`."""

from __future__ import annotations

import argparse
import atexit
import gc
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import tyro
from tyro.constructors import ConstructorRegistry, PrimitiveConstructorSpec

from ..errors import DepthContrastError
from ..version import __version__

_OBJECTS_BETWEEN_COLLECTIONS = 20_000

_COMMANDS = {
    "demo": "extract and draw features of a bundled sample scan",
    "list": "show the pretrained models",
    "download": "fetch models for offline use",
    "extract": "write features of a scan or a folder of scans",
    "visualize": "draw features as a picture and a coloured cloud",
    "predict": "label a scan with a fine-tuned model",
    "export": "write weights for another framework",
    "publish": "upload a model folder to the Hugging Face Hub",
}


# A shell leaves the ~ of --output=~/run as it is.
_PATH = PrimitiveConstructorSpec(
    nargs=1,
    metavar="PATH",
    instance_from_str=lambda words: Path(os.path.expanduser(words[0])),  # noqa: PTH111  Never raises.
    is_instance=lambda value: isinstance(value, Path),
    str_from_instance=lambda path: [str(path)],
)


def parse_options[Options](
    command: type[Options], arguments: Sequence[str], prog: str, **more: Any
) -> Options:
    """A command's dataclass from its arguments, with ~ expanded in every path. `more` is for `tyro.cli`."""
    registry = ConstructorRegistry()
    registry.primitive_rule(lambda field: _PATH if field.type is Path else None)
    return tyro.cli(command, args=arguments, prog=prog, registry=registry, **more)


@contextmanager
def one_line_errors() -> Iterator[None]:
    """Turns errors that a user can act on into one line and a non-zero exit."""
    try:
        yield
    except (DepthContrastError, OSError) as error:
        sys.exit(f"error: {' '.join(str(error).split())}")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("depthcontrast", description="Pretrained encoders for 3D scans.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        commands.add_parser(name, help=summary, add_help=False)
    chosen, rest = parser.parse_known_args(argv)
    command = import_module(f".{chosen.command}", __name__).Command
    with one_line_errors():
        parse_options(command, rest, f"depthcontrast {chosen.command}").run()


def run_process(command: Callable[[Sequence[str]], None] = main) -> None:
    """Runs a command that has this process to itself, on the process's arguments."""
    # Searching torch's and numba's modules for garbage, at the start and at exit, would take half a second.
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(_skip_last_collections)
    command(sys.argv[1:])


def _skip_last_collections() -> None:
    """Unless an extension built with nanobind is loaded, such as Triton's: it would print a list of leaks."""
    if any(metaclass.__module__ == "nanobind" for metaclass in type.__subclasses__(type)):
        gc.unfreeze()
    else:
        gc.freeze()
