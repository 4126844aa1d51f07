"""The passes over a shared MLP's activations that lie between its matrix products.

`cpu` and `gpu` offer the same functions. Activations `z` and their gradients are contiguous (R, C)
tensors of the compute dtype; per-channel vectors and all arithmetic are float32. `sources`, `offsets`,
`repeats` and `starts` are those of `grouping.Rows`. Below, g is the upstream gradient where the ReLU lets it
pass, and `spread` is `repeats * (constant + slope * z)`.

    gather          projected[sources] + offsets @ weight, where a `projected` of one row serves every source
    scatter         its gradient in `projected`, as float32
    moments         sums of d and d * d over the repeated rows, for d = z - z[0]
    activate        relu(z * scale + shift)
    gradient_sums   sums of g and g * (z - mean)
    gradient        g * scale + spread
    pool            for each ball and channel, the z with the largest z * sign, and its slot in the ball
    unpool          each pooled gradient at its slot, + spread

Sums come as (blocks, 2, C) partial sums over fixed blocks of rows, so they do not depend on scheduling.
"""

from types import ModuleType

from torch import Tensor

from ..dispatch import kernels_for


def passes_for(tensor: Tensor) -> ModuleType:
    return kernels_for(__name__, tensor)
