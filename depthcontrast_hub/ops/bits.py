"""bfloat16 for numba, which sees it as uint16. Importing this module imports numba."""

from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from torch import Tensor

_WORD = ir.IntType(32)


def as_array(tensor: Tensor) -> np.ndarray:
    """A contiguous CPU tensor's memory, with bfloat16 as uint16."""
    tensor = tensor.detach()
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


@intrinsic
def widen(_: Any, element: Any) -> Any:
    """An element of a float32 or bfloat16 array, as float32."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        if element == types.float32:
            return arguments[0]
        return builder.bitcast(builder.shl(builder.zext(arguments[0], _WORD), _WORD(16)), ir.FloatType())

    return types.float32(element), generate


@intrinsic
def narrow(_: Any, value: Any, array: Any) -> Any:
    """A float32 `value` as an element of `array`, rounded to nearest even."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        if array.dtype == types.float32:
            return arguments[0]
        bits = builder.bitcast(arguments[0], _WORD)
        odd = builder.and_(builder.lshr(bits, _WORD(16)), _WORD(1))
        rounded = builder.add(builder.add(bits, _WORD(0x7FFF)), odd)
        return builder.trunc(builder.lshr(rounded, _WORD(16)), ir.IntType(16))

    return array.dtype(types.float32, array), generate
