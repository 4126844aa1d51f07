"""Reads torch's pre-1.6 checkpoint format, which `torch.load(weights_only=True)` refuses.

The file is five pickles: a magic number, a format version, system information, the saved object, and the
list of its storage keys. Each storage follows, as a little-endian int64 element count and the elements.
"""

from __future__ import annotations

import mmap
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .restricted_pickle import Constructor, Stateful, decode_pickle, validate_key

_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_FORMAT_VERSION = 1001
_COUNT_BYTES = 8
_STORAGE_DTYPES = {
    "torch.DoubleStorage": torch.float64,
    "torch.FloatStorage": torch.float32,
    "torch.HalfStorage": torch.float16,
    "torch.BFloat16Storage": torch.bfloat16,
    "torch.LongStorage": torch.int64,
    "torch.IntStorage": torch.int32,
    "torch.ShortStorage": torch.int16,
    "torch.CharStorage": torch.int8,
    "torch.ByteStorage": torch.uint8,
    "torch.BoolStorage": torch.bool,
    "torch.ComplexDoubleStorage": torch.complex128,
    "torch.ComplexFloatStorage": torch.complex64,
    "torch.storage.UntypedStorage": torch.uint8,
}


def load_legacy_checkpoint(path: Path) -> Any:
    """The saved object, with tensors on the CPU. Raises ValueError for any malformed or unsafe file.

    Parameters and storages become tensors, dict subclasses become dicts, and numpy scalars become numbers.
    """
    # Unlike a file, a memory map allocates no more than it holds when a pickle declares a huge length.
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as stream:
        try:
            for expected in (_MAGIC_NUMBER, _FORMAT_VERSION):
                if decode_pickle(stream, {}) != expected:
                    raise ValueError("it does not start with torch's magic number and format version")
            decode_pickle(stream, {})
            storages = _Storages(stream)
            checkpoint = decode_pickle(stream, _ALLOWLIST, storages.allocate)
            storages.read(decode_pickle(stream, {}))
        except (ArithmeticError, LookupError, RuntimeError, TypeError) as error:
            raise ValueError(f"malformed pickle before byte {stream.tell():,}") from error
    return checkpoint


class _Storages:
    """1-D tensors that are allocated when the pickle refers to them, and filled after it."""

    def __init__(self, stream: mmap.mmap) -> None:
        self._stream = stream
        self._tensors: dict[str, Tensor] = {}
        self._declared_bytes = 0

    def allocate(self, persistent_id: Any) -> Tensor:
        match persistent_id:
            case ("storage", torch.dtype() as dtype, str(key), _device, int(count), None) if count >= 0:
                if key not in self._tensors:
                    self._declared_bytes += _COUNT_BYTES + count * dtype.itemsize
                    self._require_bytes(self._declared_bytes)
                    self._tensors[key] = torch.empty(count, dtype=dtype, device="cpu")
                storage = self._tensors[key]
                if (storage.dtype, len(storage)) != (dtype, count):
                    raise ValueError(f"storage {key!r} is declared with two different sizes or dtypes")
                return storage
        raise ValueError("a persistent id is not a storage")

    def read(self, keys: list[str]) -> None:
        if not all(isinstance(key, str) for key in keys) or sorted(keys) != sorted(self._tensors):
            raise ValueError("the list of stored keys differs from the storages that the tensors use")
        self._require_bytes(self._declared_bytes)
        for key in keys:
            storage = self._tensors[key]
            count = int.from_bytes(self._stream.read(_COUNT_BYTES), "little", signed=True)
            if count != len(storage):
                raise ValueError(f"storage {key!r} claims {count:,} elements, expected {len(storage):,}")
            storage.view(torch.uint8).numpy()[:] = np.frombuffer(self._stream.read(storage.nbytes), np.uint8)

    def _require_bytes(self, byte_count: int) -> None:
        if byte_count > (remaining := len(self._stream) - self._stream.tell()):
            raise ValueError(f"its storages claim {byte_count:,} bytes, but only {remaining:,} remain")


def _build_tensor(
    storage: Any, offset: Any, size: Any, stride: Any, _grad: Any = None, _hooks: Any = None
) -> Tensor:
    # `as_strided` checks the view against the bounds of the storage.
    return Tensor.as_strided(storage, _build_size(size), _build_size(stride), offset)


def _build_untyped_tensor(
    storage: Any, offset: Any, size: Any, stride: Any, _grad: Any, _hooks: Any, dtype: Any
) -> Tensor:
    if not isinstance(dtype, torch.dtype):
        raise TypeError("dtype must be a torch.dtype")
    return _build_tensor(Tensor.view(storage, dtype), offset, size, stride)


def _build_size(values: Any) -> torch.Size:
    # torch would accept a tensor as a size, and its memory is not filled yet.
    if not isinstance(values, tuple) or not all(isinstance(value, int) for value in values):
        raise TypeError("a size must be a tuple of integers")
    return torch.Size(values)


def _build_dict(items: Any = ()) -> dict[object, object]:
    pairs = items.items() if isinstance(items, dict) else map(_require_sequence, _require_sequence(items))
    return {validate_key(key): value for key, value in pairs}


def _require_sequence(items: Any) -> Iterable[Any]:
    """A tensor with a zero stride could be iterated almost for ever."""
    if not isinstance(items, list | tuple):
        raise TypeError("items must be a list or a tuple")
    return items


class _NumpyDtype(Stateful):
    def __init__(self, code: Any, *_flags: Any) -> None:
        if code not in ("b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"):
            raise ValueError("a numpy scalar has a dtype other than bool, integer or float")
        self.code = code


def _build_numpy_scalar(dtype: Any, data: Any) -> object:
    if not isinstance(dtype, _NumpyDtype) or dtype.state[1] not in ("<", ">", "|"):
        raise TypeError("dtype must be a numpy dtype with a byte order")
    buffer = data if isinstance(data, bytes) else _encode_latin1(data)
    return np.frombuffer(buffer, dtype.state[1] + dtype.code).item()


def _encode_latin1(text: Any = "", _encoding: Any = None) -> bytes:
    """Protocol 2 stores bytes as a call that encodes text as Latin-1."""
    return str.encode(text, "latin-1")


_BUILTINS: dict[str, Callable[..., object]] = {
    "bytes": _encode_latin1,
    "bytearray": lambda data=b"": bytearray(memoryview(data)),
    "complex": lambda real, imaginary: complex(float.conjugate(real), float.conjugate(imaginary)),
    "set": lambda items: set(map(validate_key, _require_sequence(items))),
}
_CONSTRUCTORS: dict[str, Callable[..., object]] = {
    **{
        f"{module}.{name}": build
        for module in ("builtins", "__builtin__")
        for name, build in _BUILTINS.items()
    },
    "_codecs.encode": _encode_latin1,
    "collections.Counter": _build_dict,
    "collections.OrderedDict": _build_dict,
    "numpy.dtype": _NumpyDtype,
    "numpy.core.multiarray.scalar": _build_numpy_scalar,
    "numpy._core.multiarray.scalar": _build_numpy_scalar,
    "torch.Size": _build_size,
    "torch.device": lambda kind, index=None: torch.device(kind, index),
    "torch._utils._rebuild_parameter": lambda data, _grad, _hooks: Tensor.detach(data),
    "torch._utils._rebuild_tensor": _build_tensor,
    "torch._utils._rebuild_tensor_v2": _build_tensor,
    "torch._utils._rebuild_tensor_v3": _build_untyped_tensor,
}
_EXTRA_DTYPES = (torch.uint16, torch.uint32, torch.uint64, torch.float8_e4m3fn, torch.float8_e5m2)
_ALLOWLIST = {
    **_STORAGE_DTYPES,
    **{name.replace("torch.", "torch.cuda."): dtype for name, dtype in _STORAGE_DTYPES.items()},
    **{str(dtype): dtype for dtype in (*_STORAGE_DTYPES.values(), *_EXTRA_DTYPES)},
    **{name: Constructor(build) for name, build in _CONSTRUCTORS.items()},
}
