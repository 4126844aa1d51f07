"""The Triton kernels compile for sm_80, sm_86 and sm_90, at their largest tiles, once for all scan sizes."""

from collections import Counter

import torch
from support.sparse import needs_triton
from support.triton_compile import compile_launches

from depthcontrast_hub.ops.sparse.kernel_map import Epilogue, Table


def launch_at_several_sizes():
    from depthcontrast_hub.ops.sparse import gpu

    for voxels, slots in ((1, 1), (37, 8), (4096, 27)):
        keys = torch.arange(voxels)
        gpu.transpose_rows(gpu.window_rows(keys, keys, 3), voxels)
        gpu.parent_keys(keys, *((2, (0, 0, 0), None) if slots == 8 else (3, (1, 1, 0), (voxels, 16, 1))))
        table = Table(torch.zeros(slots, voxels, dtype=torch.int32))
        for dtype, fused in ((torch.bfloat16, True), (torch.float32, False)):
            features = torch.zeros(voxels, 256, dtype=dtype)
            epilogue = Epilogue(*torch.ones(4, 256), 1e-5, features if slots == 8 else None, slots > 1)
            gpu.convolve(features, features.new_zeros(slots, 256, 256), table, epilogue if fused else None)
            gpu.weight_gradient(features, features, table)
        gpu.maximum_rows(features, torch.tensor([0, voxels]))


@needs_triton
def test_kernels_compile_once_within_shared_memory_and_without_tf32():
    binaries = compile_launches(launch_at_several_sizes)
    once = ("_search_lines", "_transpose", "_rank_masks", "_compact_slots", "_list", "_find_maxima")
    for capability in (80, 86, 90):
        counts = Counter(binary.kernel for binary in binaries if binary.capability == capability)
        assert counts == {**dict.fromkeys(once, 1), "_list_parents": 1, "_convolve": 2, "_correlate": 2}
    assert not any(binary.uses_tf32 for binary in binaries)
