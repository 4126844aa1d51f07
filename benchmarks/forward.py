"""The bare networks, against the time that their matrix products alone would take."""

from __future__ import annotations

from collections.abc import Iterator

import torch

from depthcontrast_hub.config import ARCHITECTURES
from depthcontrast_hub.ops.linear import linear

from .bench import Bench
from .operations import operation_count
from .report import Row, Table, duration, number
from .targets import CPU_OVER_FLOOR, H100_CREDIT, H100_INFERENCE


def batch_size(bench: Bench, architecture: str) -> int:
    if not bench.on_gpu:
        return 4
    return 128 if ARCHITECTURES[architecture].branch == "point" else 32


def tables(bench: Bench) -> Iterator[Table]:
    rates = _product_rates(bench)
    note = (
        f"In {'float16' if bench.on_gpu else 'float32'}, with sampling and neighbour maps. The floor is one "
        "scan's plain operation count at the rate of a large matrix product in this run: "
        f"{number(rates[0] / 1e9)} GFLOP/s with torch.mm, and {number(rates[1] / 1e9)} at best (torch.mm or "
        "oneDNN). A ratio can be below 1, since the point networks skip repeats that the count includes. A "
        "batch is that scan and a second in turn, and the second real one has 1.8 times the voxels."
    )
    rows = [_row(bench, architecture, *rates) for architecture in bench.wanted(ARCHITECTURES)]
    yield Table("Forward pass", f"{note} {H100_CREDIT}" if bench.on_gpu else note, rows)


def _product_rates(bench: Bench) -> tuple[float, float]:
    """Operations per second with torch.mm, and with the fastest library."""
    side, dtype = (8192, torch.float16) if bench.on_gpu else (1536, torch.float32)
    left, right = torch.randn(2, side, side, dtype=dtype, device=bench.device)
    plain = bench.median(lambda out: torch.mm(left, right, out=out), torch.empty_like(left))
    return 2 * side**3 / plain, 2 * side**3 / min(plain, bench.median(linear, left, right))


def _row(bench: Bench, architecture: str, plain_rate: float, best_rate: float) -> Row:
    encoder, size = bench.reference_encoder(architecture), batch_size(bench, architecture)
    scan, batch = (bench.scans.reference_batch(encoder, count) for count in (1, size))
    operations = operation_count(encoder.network, scan)
    seconds = bench.median(bench.forward, encoder, scan)
    rate = size / bench.median(bench.forward, encoder, batch)
    row = {
        "network": f"`{architecture}`",
        "GFLOP": f"{operations / 1e9:.1f}",
        "one scan": duration(seconds),
        "/ floor (torch.mm)": number(seconds * plain_rate / operations),
        **({} if bench.on_gpu else {"target": str(CPU_OVER_FLOOR.get(architecture, ""))}),
        "/ floor (best)": number(seconds * best_rate / operations),
        "batch": str(size),
        "scans/s": number(rate),
    }
    if bench.on_gpu and (known := H100_INFERENCE.get(architecture)):
        row["H100 peer"] = known.peer
        row["H100 one scan: peer, target"] = "{:g} ms, {:g} ms".format(*known.one_scan_ms)
        row["H100 scans/s: peer, target"] = "; ".join(map(number, known.scans_per_second))
        row["scans/s over the peer's"] = number(rate / known.scans_per_second[0])
    return row
