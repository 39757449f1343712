"""Many steps of PageRank's walk in one call: on a small graph a call costs more than a step."""

from functools import cache
from typing import Any

import numpy as np
from numba import types

from gpudds_kernels.cpu.compiler import kernel, reads, writes
from gpudds_kernels.cpu.graph_messages import AS_IS, NO_ITEMS, RANK_TERMS, TIMES, Spreader, add_change, push
from gpudds_kernels.csr import SUM
from gpudds_kernels.graph_operations import RankTerms, Walked

ITEMS_PER_CALL = 1 << 26
"""Edges and vertices, over all steps. Ctrl-C waits for the call to end."""


def _walk(
    weights: Any,
    targets: Any,
    steps: Any,
    flows: Any,
    damping: float,
    restart: Any,
    scale: float,
    reciprocals: Any,
    ranks: Any,
    enough: float,
    most: int,
) -> tuple[int, float, float]:
    count = 0
    while True:
        flow, inflow = flows[count % 2], flows[1 - count % 2]
        for slot in range(len(inflow)):
            inflow[slot] = 0.0
        if len(weights):
            push(SUM, TIMES, weights, targets, steps, flow, inflow)
        else:
            push(SUM, AS_IS, weights, targets, steps, flow, inflow)
        change, stranded = add_change(inflow, damping, restart, scale, reciprocals, ranks)
        count, scale = count + 1, damping * stranded
        if change <= enough or count == most:
            return count, change, stranded


@cache
def _walker(steps: np.dtype) -> Any:
    flows = types.UniTuple(writes("f8"), 2)
    return kernel(reads, reads("i4"), reads(steps), flows, *RANK_TERMS, types.float64, types.int64)(_walk)


def walk(
    spreader: Spreader,
    weights: np.ndarray | None,
    flow: np.ndarray,
    terms: RankTerms,
    enough: float,
    most: int,
) -> Walked:
    edges = NO_ITEMS if weights is None else weights, spreader.targets, spreader.steps
    flows, most = (
        (flow, np.empty_like(flow)),
        min(most, ITEMS_PER_CALL // (len(edges[1]) + len(flow) + 1) + 1),
    )
    count, change, stranded = _walker(spreader.steps.dtype)(*edges, flows, *terms, enough, most)
    return Walked(count, flows[count % 2], change, stranded)
