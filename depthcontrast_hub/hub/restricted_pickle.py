"""Decodes a pickle without importing or calling anything that it names.

`pickle.Unpickler` with a `find_class` allowlist is not enough for untrusted files: BUILD can set attributes
on the allowed objects, and hashing a deeply nested key overflows the C stack.
"""

from __future__ import annotations

import pickletools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

_LITERAL_OPCODES = frozenset(
    {"INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"}
    | {"BINSTRING", "SHORT_BINSTRING", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8"}
    | {"BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8"}
)
_CONSTANT_OPCODES = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_CONTAINER_OPCODES = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set}
_MAX_KEY_TUPLE_COUNT = 64


class ForbiddenGlobalError(ValueError):
    """The pickle names a global outside the allowlist. The argument is its qualified name."""


@dataclass(frozen=True)
class Constructor:
    """An allowlist entry that REDUCE may call. No other object is callable from a pickle."""

    build: Callable[..., object]


class Stateful:
    """An object whose state BUILD may set."""

    state: Any = None


def decode_pickle(
    stream: Any, allowlist: Mapping[str, object], load_persistent: Callable[[Any], object] | None = None
) -> Any:
    """Reads one pickle of protocol 1 to 5 from `stream`. `allowlist` maps "module.name" to its substitute."""
    stack: list[Any] = []
    outer_stacks: list[list[Any]] = []
    memo: dict[Any, Any] = {}

    def pop_to_mark() -> list[Any]:
        nonlocal stack
        items, stack = stack, outer_stacks.pop()
        return items

    def pop_items(count: int) -> list[Any]:
        return [stack.pop() for _ in range(count)][::-1]

    def get_global(module: str, name: str) -> object:
        if (qualified_name := ".".join((module, name))) not in allowlist:
            raise ForbiddenGlobalError(qualified_name)
        return allowlist[qualified_name]

    for opcode, argument, position in pickletools.genops(stream):
        match opcode.name:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case name if name in _LITERAL_OPCODES:
                stack.append(argument)
            case name if name in _CONSTANT_OPCODES:
                stack.append(_CONSTANT_OPCODES[name])
            case name if name in _CONTAINER_OPCODES:
                stack.append(_CONTAINER_OPCODES[name]())
            case "MARK":
                outer_stacks.append(stack)
                stack = []
            case "BINPUT" | "LONG_BINPUT":
                memo[argument] = stack[-1]
            case "MEMOIZE":
                memo[len(memo)] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                items = pop_to_mark() if opcode.name == "TUPLE" else pop_items(int(opcode.name[-1]))
                stack.append(tuple(items))
            case "APPEND" | "APPENDS":
                items = pop_to_mark() if opcode.name == "APPENDS" else pop_items(1)
                list.extend(stack[-1], items)
            case "SETITEM" | "SETITEMS":
                items = pop_to_mark() if opcode.name == "SETITEMS" else pop_items(2)
                dict.update(stack[-1], zip(map(validate_key, items[::2]), items[1::2], strict=True))
            case "ADDITEMS":
                items = pop_to_mark()
                set.update(stack[-1], map(validate_key, items))
            case "GLOBAL" | "INST":
                stack.append(get_global(*str(argument).split(" ", 1)))
                if opcode.name == "INST":
                    raise ValueError(f"unsupported pickle opcode INST at byte {position}")
            case "STACK_GLOBAL":
                stack.append(get_global(*pop_items(2)))
            case "REDUCE" | "NEWOBJ":
                constructor, arguments = pop_items(2)
                if not isinstance(constructor, Constructor) or not isinstance(arguments, tuple):
                    raise ValueError(f"invalid pickle call at byte {position}")
                stack.append(constructor.build(*arguments))
            case "BUILD":
                state = stack.pop()
                if isinstance(stack[-1], Stateful):
                    stack[-1].state = state
                elif not isinstance(stack[-1], dict):  # A state dict's `_metadata` is not needed.
                    raise ValueError(f"invalid pickle BUILD target at byte {position}")
            case "BINPERSID" if load_persistent:
                stack.append(load_persistent(stack.pop()))
            case name:
                raise ValueError(f"unsupported pickle opcode {name} at byte {position}")
    (value,) = stack
    return value


def validate_key(key: object) -> object:
    """Returns a dict key or set item, unless it nests so many tuples that hashing it could crash or hang."""
    tuples = [key] if isinstance(key, tuple) else []
    for parent in tuples:
        tuples += (item for item in parent if isinstance(item, tuple))
        if len(tuples) > _MAX_KEY_TUPLE_COUNT:
            raise ValueError(f"a key nests more than {_MAX_KEY_TUPLE_COUNT} tuples")
    return key
