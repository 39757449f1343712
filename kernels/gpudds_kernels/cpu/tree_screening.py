"""Rule a feature out for a small node, without its histogram.

Most nodes are small, and most features do not beat the best so far. Each lane of a vector scores the cut
above one row, so nothing is sorted and no branch is mispredicted.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gpudds_kernels.cpu.emitting import step
from gpudds_kernels.cpu.simd import LANES, address, load_vector, splat, zero_vector
from gpudds_kernels.cpu.tree_histograms import code_of
from gpudds_kernels.cpu.tree_state import CHANNELS, NARROW, SCREENED_ROWS, WEIGHT, Scratch, Summary

FEW_ROWS = min(5 * LANES, SCREENED_ROWS)
"""The cost grows with the square of the rows, and passes a histogram's about here."""


@intrinsic
def _add_if_left(typing: Any, sums: Any, cuts: Any, code: Any, value: Any) -> Any:
    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        sums, cuts, code, value = arguments
        left = builder.fcmp_ordered("<=", splat(builder, code), cuts)
        return builder.select(left, builder.fadd(sums, splat(builder, value)), sums)

    return sums(sums, cuts, types.float64, types.float64), build


@intrinsic
def _any_above(typing: Any, weights: Any, amounts: Any, whole: Any, total: Any, top: Any) -> Any:
    """Whether any lane's score, as in `scan_one_sum`, is above `top`."""

    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        weights, amounts = arguments[:2]
        whole, total, top = (splat(builder, scalar) for scalar in arguments[2:])
        excess = builder.fsub(builder.fmul(amounts, whole), builder.fmul(total, weights))
        needed = builder.fmul(top, builder.fmul(weights, builder.fsub(whole, weights)))
        above = builder.fcmp_ordered(">", builder.fmul(excess, excess), needed)
        return builder.icmp_unsigned("!=", builder.bitcast(above, ir.IntType(LANES)), ir.IntType(LANES)(0))

    return types.boolean(weights, amounts, *[types.float64] * 3), build


@step
def may_beat(planes: Any, bins: int, rows: Any, node: Summary, work: Scratch, top: float) -> bool:
    """Whether a cut may score above `top`. Missing values can go either way, so they leave it open."""
    codes, highest = work.few_codes, 0
    for i in range(len(rows)):
        code = code_of(planes, rows[i])
        codes[i], highest = np.float64(code), max(highest, code)
    found = highest == bins
    for group in range((len(rows) + LANES - 1) // LANES):
        weights = amounts = zero_vector(LANES)
        cuts = load_vector(weights, address(codes), group)  # A stale lane repeats a cut, or cuts off nothing.
        for i in range(len(rows)):
            weights = _add_if_left(weights, cuts, codes[i], work.payloads[NARROW * i + WEIGHT])
            amounts = _add_if_left(amounts, cuts, codes[i], work.payloads[NARROW * i + CHANNELS])
        found |= _any_above(weights, amounts, node.weight, work.totals[0], top)
    return found
