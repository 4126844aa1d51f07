"""Works on several scans at once, where one alone would not use every core."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import torch

from .files import StrPath

_MOST_BYTES = 128 << 20
# An item of this size is worked on by the caller's thread alone, before the next is taken.
ALONE = _MOST_BYTES + 1


def map_in_parallel[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], size: Callable[[Item], int]
) -> Iterator[Result]:
    """`map`, with an item on each of torch's threads. `size` is about the bytes that an item will take.

    The caller's own work takes turns with this. Beside it, the two would fight for the cores.
    """
    group: list[Item] = []
    held = 0
    for item in items:
        needed = size(item)
        if held + needed > _MOST_BYTES:
            yield from _map_group(function, group)
        held = needed + (held if group else 0)
        group.append(item)
        del item  # It may be large, and would last while the next is made.
        if len(group) >= torch.get_num_threads() or held > _MOST_BYTES:
            yield from _map_group(function, group)
    yield from _map_group(function, group)


def _map_group[Item, Result](function: Callable[[Item], Result], group: list[Item]) -> Iterator[Result]:
    """The results of a group, which is left empty."""
    from .ops.cpu_runtime import parallel_for

    results: dict[int, Result] = {}

    def work(start: int, stop: int) -> None:
        results.update((number, function(group[number])) for number in range(start, stop))

    parallel_for(work, len(group))
    group.clear()
    return map(results.pop, range(len(results)))


def file_bytes(path: StrPath) -> int:
    """A file's size, or 0 if it has none: reading it will say why."""
    try:
        return Path(path).expanduser().stat().st_size
    except (OSError, RuntimeError, ValueError):
        return 0
