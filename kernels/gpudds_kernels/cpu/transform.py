"""Centre a tile, rotate it or solve it against a triangle, and take its Gram matrix while it is cached."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from gpudds_kernels.cpu.blocks import VECTOR, VECTOR_BYTES, add_product, centre_tile, line_offsets, multiply
from gpudds_kernels.cpu.compiler import any_matrix, kernel, reads, writes
from gpudds_kernels.cpu.gram import (
    TILE_ROWS,
    add_lower_gram,
    flush,
    flush_is_due,
    row_weights,
    weigh_tile,
)
from gpudds_kernels.cpu.project import store_rows
from gpudds_kernels.cpu.simd import (
    I32,
    I64,
    LANES,
    address,
    aligned_zeros,
    keep_alive,
    multiply_add,
    padded_width,
    pointer,
    round_up,
)

_NO_MATRIX = np.empty((0, 0))


@intrinsic
def _substitute(typing: Any, strip: Any, stride: Any, rows: Any, block: Any, block_stride: Any) -> Any:
    """Forward substitution along one vector of each row. `block` is minus a strict upper triangle."""

    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        strip, stride, rows, block, block_stride = arguments

        def row_of(base: ir.Value, index: ir.Value, step: ir.Value) -> ir.Value:
            return pointer(builder, builder.add(base, builder.mul(index, step)), VECTOR)

        factors = [builder.load(row_of(block, I64(k), block_stride), align=8) for k in range(LANES - 1)]
        with cgutils.for_range(builder, rows) as loop:
            place = row_of(strip, loop.index, stride)
            values = builder.load(place, align=8)
            for k, factor in enumerate(factors):
                solved = builder.shuffle_vector(values, values, ir.VectorType(I32, LANES)([k] * LANES))
                values = multiply_add(builder, solved, factor, values)
            builder.store(values, place, align=8)

    return types.void(*[types.int64] * 5), build


@register_jitable
def _solve_tile(tile: Any, rows: int, columns: int, negated: Any, lines: Any) -> None:
    """Solve in place, a vector of columns at a time. `negated` is the identity less the unit triangle."""
    stride, step = tile.strides[0], negated.strides[0]
    for j in range(-(-columns // LANES)):
        strip, above = address(tile) + j * VECTOR_BYTES, address(negated) + j * VECTOR_BYTES
        for i in range(0, rows if j else 0, LANES):
            add_product(
                (address(tile) + i * stride, stride, 8),
                (above, step),
                (strip + i * stride, stride),
                min(LANES, rows - i),
                1,
                j * LANES,
                (address(tile), address(lines), 0, 0),
            )
        _substitute(strip, stride, rows, above + j * LANES * step, step)


@kernel(
    any_matrix, reads("f8", 2), reads("f8", 2), reads("f8", 2), reads("f8"), writes("f8", 2), writes("f8", 2)
)
def _transform(x: Any, shifts: Any, unit: Any, matrix: Any, weights: Any, gram: Any, out: Any) -> None:
    """Solve against `unit`, then multiply by `matrix`; either may be empty.

    It writes the rows to `out`, or if that is empty adds their products to `gram`.
    """
    n, p = x.shape
    k = matrix.shape[1] if len(matrix) else p
    height, width = min(TILE_ROWS, round_up(n, 2)), padded_width(k)
    tile = aligned_zeros(height, padded_width(p))
    result = aligned_zeros(height, width) if len(matrix) else tile
    centre, unused_sums = aligned_zeros(2, padded_width(p)), aligned_zeros(1, padded_width(max(p, k)))
    negated = aligned_zeros(padded_width(p) if len(unit) else 0, padded_width(p))
    right, recent_gram = aligned_zeros(len(matrix), width), aligned_zeros(0 if len(out) else width, width)
    for i in range(p):
        centre[0, i], centre[1, i] = shifts[0, i], shifts[1, i]
        for j in range(i + 1, len(unit)):
            negated[i, j] = -unit[i, j]
        for j in range(matrix.shape[1]):
            right[i, j] = matrix[i, j]
    lines = np.zeros(height * (p // 8 + 2), np.int64)
    line_count = line_offsets(x, height, lines)
    for row in range(0, n, TILE_ROWS):
        rows = min(TILE_ROWS, n - row)
        ahead = (address(x) + (row + rows) * x.strides[0], address(lines), line_count)
        centre_tile(x, row, rows, centre, tile, unused_sums)
        if len(unit):
            _solve_tile(tile, rows, p, negated, lines)
        if len(matrix):
            result.fill(0.0)
            multiply(tile, rows, p, right, k, result, ahead)
        if len(out):
            store_rows(result, rows, out, row)
            continue
        if len(weights):
            weigh_tile(result, weights[row : row + rows], unused_sums)
        add_lower_gram(result, rows, k, recent_gram, ahead)
        if flush_is_due(row + rows, n):
            flush(recent_gram, gram, row + rows == n)
    keep_alive((lines, negated, right, tile, result))


def transformed_gram(
    x: np.ndarray, origin: np.ndarray, offset: np.ndarray, matrix: np.ndarray, solve: bool, weights: Any
) -> np.ndarray:
    gram, matrix = np.zeros((matrix.shape[1],) * 2), np.ascontiguousarray(matrix)
    matrices = (matrix, _NO_MATRIX) if solve else (_NO_MATRIX, matrix)
    _transform(x, np.array([origin, offset]), *matrices, row_weights(weights), gram, _NO_MATRIX)
    return gram


def solve_and_multiply(x: np.ndarray, unit: np.ndarray, matrix: np.ndarray, out: np.ndarray) -> None:
    """Rows that fill a fraction of a vector are taken side by side, which gives them the same bits."""
    n, p = x.shape
    if n > 32 * TILE_ROWS and (fold := LANES // p) > 1 and x.flags.c_contiguous:
        head = n - n % fold
        folded_x, folded_out = (rows[:head].reshape(-1, fold * p) for rows in (x, out))
        solve_and_multiply(folded_x, np.kron(np.eye(fold), unit), np.kron(np.eye(fold), matrix), folded_out)
        x, out = x[head:], out[head:]
    matrices = map(np.ascontiguousarray, (unit, matrix))
    _transform(x, np.zeros((2, p)), *matrices, row_weights(None), _NO_MATRIX, out)
