"""`python -m benchmarks.spconv_process REQUEST RESULT` serves `peers.run_spconv`.

It runs on Python 3.11 or later, and needs only torch and the peer.
"""

from __future__ import annotations

import statistics
import sys
import time
from importlib import import_module
from importlib.metadata import version
from typing import Any

import torch

from .spconv_networks import PartA2Backbone, Res16UNet, load_weights

_WARM_UP_CALLS = 3


@torch.no_grad()
def run_request(request: dict[str, Any]) -> dict[str, Any]:
    torch.set_num_threads(1)  # spconv's CPU results are wrong with more.
    spconv = import_module(f"{request['package'].replace('-', '_')}.pytorch")
    network = Res16UNet(spconv, *request["layout"]) if request["layout"] else PartA2Backbone(spconv)
    if isinstance(request["weights"], str):
        exported = torch.load(request["weights"])["model_state"]
        # OpenPCDet converts spconv 1 kernels in this way.
        converted = {
            key: value.movedim(4, 0) if value.ndim == 5 else value for key, value in exported.items()
        }
        torch.nn.ModuleDict({"backbone_3d": network}).load_state_dict(converted)
    else:
        load_weights(network, request["weights"])
    features, indices = request["features"], request["indices"]
    # In eval mode, spconv ignores autocast.
    features, scan_count = features.half() if features.is_cuda else features, int(indices[:, 0].max()) + 1
    network.to(features).eval()
    times: list[float] = []
    while not times or sum(times[_WARM_UP_CALLS:]) < request["seconds"]:
        start = time.perf_counter()
        output = network(spconv.SparseConvTensor(features, indices, request["grid"], scan_count))
        if features.is_cuda:
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    seconds = statistics.median(times[_WARM_UP_CALLS:] or times)
    return {"features": output.cpu(), "seconds": seconds, "version": version(request["package"])}


if __name__ == "__main__":
    torch.save(run_request(torch.load(sys.argv[1])), sys.argv[2])
