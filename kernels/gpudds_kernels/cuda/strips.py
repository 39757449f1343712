"""Column sums and the Gram matrix in one pass, on the float64 tensor cores.

The columns form up to eight strips of 16, and a thread block has a warp for each. A warp loads its strip of
the next tile into registers while it multiplies the present one from shared memory. Warp w multiplies its
strip by strips w, w + 1, ... round the circle, half way: that covers each pair once and balances the warps.

A lane loads the element that it holds in `multiply_add`, so a warp's load covers 4 rows by 8 columns. That is
whole 32-byte sectors in either memory order, and shared memory sees no bank conflicts.

On request the tile is first rotated, or solved against a triangle, where it lies in shared memory.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from numba.extending import register_jitable

from gpudds_kernels.cuda import compiler as gpu
from gpudds_kernels.cuda.launch import WARP, Pointer, kernel

STRIP = 16
FUSED_COLUMNS = 8 * STRIP

STEPS = 8
"""A tile has this many steps of four rows. Each warp then keeps 4 KB of float64 loads in flight."""
LOADS = 2 * STEPS
STAGED = LOADS * WARP
PARTNERS = 5
PRODUCTS = 8 * PARTNERS

RESIDENT_WARPS = 12
"""The warps that a multiprocessor holds, at 168 registers a thread."""


@register_jitable
def slots(strips: int) -> int:
    """A lane's share of the partials: two column sums, then eight products for each partner."""
    return 2 + 8 * (strips // 2 + 1)


@register_jitable
def _staged_place(row: int, column: int) -> int:
    return (column >> 4) * STAGED + (2 * (row >> 2) + (column >> 3 & 1)) * WARP + 4 * (column & 7) + (row & 3)


def _accumulator(weighs: bool, transforms: bool) -> Callable[..., None]:
    """The flags are constants, so the plain kernel pays nothing for the others' steps."""

    def accumulate(
        x: Pointer, row_stride: int, column_stride: int, tiles: int, fold: int, strips: int,
        sources: Pointer, origin: Pointer, chain: int, partials: Pointer, roots: Pointer, root_stride: int,
        offset: Pointer, matrix: Pointer, solve: int, out: Pointer, written: int,
    ) -> None:  # fmt: skip
        """Add this block's share of the whole `tiles` to its `partials`, which are (strips, slots, lanes).

        `fold` rows of `x` lie side by side in a row of a tile. `sources` gives each column of a tile its row
        among those, and its column of `x`. `roots` are the weights' square roots. `matrix` is as wide as the
        strips; to `solve`, it is the identity less the triangle. That many `written` columns go to `out`, in
        place of the products.
        """
        warp, lane = gpu.thread() >> 5, gpu.thread() & 31
        partners = np.int32((strips + 1) // 2 + (1 if strips & 1 == 0 and 2 * warp < strips else 0))
        staged, whole = gpu.shared(np.float64, 8 * lane), gpu.shared(np.float64, 0)
        loaded, results = gpu.registers(x, LOADS), gpu.registers(origin, LOADS)
        products, sums = gpu.registers(origin, PRODUCTS), gpu.registers(origin, 2)
        shifts, offsets = gpu.registers(origin, 2), gpu.registers(origin, 2)
        for slot in range(PRODUCTS):
            products[slot] = 0.0

        # A lane serves one column in each half of its strip.
        step_stride = 4 * fold * row_stride
        places, own_rows = gpu.registers(sources, 2), gpu.registers(sources, 2)
        for half in range(2):
            source = 2 * (STRIP * warp + 8 * half + (lane >> 2))
            row, column = (lane & 3) * fold + sources[source], sources[source + 1]
            places[half] = gpu.block() * STEPS * step_stride + row * row_stride + column * column_stride
            sums[half], shifts[half], own_rows[half] = 0.0, origin[column], row
            offsets[half] = offset[column] if transforms else 0.0
            for step in range(STEPS):
                loaded[2 * step + half] = x[places[half] + step * step_stride]

        tile = gpu.block()
        while tile < tiles:
            for _ in range(min(chain, (tiles - tile + gpu.blocks() - 1) // gpu.blocks())):
                gpu.barrier()
                for load in range(LOADS):
                    value = np.float64(loaded[load]) - shifts[load & 1]
                    if transforms:
                        value -= offsets[load & 1]
                    root = 1.0
                    if weighs:
                        root = roots[
                            (4 * fold * (tile * STEPS + load // 2) + own_rows[load & 1]) * root_stride
                        ]
                    value *= root
                    staged[warp * STAGED + load * WARP] = value
                    if not transforms:
                        sums[load & 1] += value * root
                first_row = 4 * STEPS * tile
                tile += gpu.blocks()
                if tile < tiles:
                    for half in range(2):
                        places[half] += gpu.blocks() * STEPS * step_stride
                        for step in range(STEPS):
                            loaded[2 * step + half] = x[places[half] + step * step_stride]
                gpu.barrier()

                if transforms:
                    for slot in range(LOADS):
                        results[slot] = 0.0
                    for strip in range(strips):
                        if solve:
                            if warp == strip:
                                _store_strip(results, whole, warp, lane, True)
                            gpu.barrier()
                            if warp == strip:
                                _substitute(whole, matrix, STRIP * strips, warp, lane)
                            gpu.barrier()
                        if not solve or warp > strip:
                            # The transposed product, so that its result has the Gram product's layout.
                            for quarter in range(4):
                                inner = STRIP * strip + 4 * quarter + (lane & 3)
                                at = (inner * strips + warp) * STRIP + (lane >> 2)
                                top, bottom = matrix[at], matrix[at + 8]
                                for group in range(4):
                                    value = whole[_staged_place(8 * group + (lane >> 2), inner)]
                                    gpu.multiply_add(results, 4 * group, top, bottom, value)
                    if not solve:
                        gpu.barrier()
                        _store_strip(results, whole, warp, lane, False)
                        gpu.barrier()
                    if written:
                        _write_strip(staged, out, first_row, written, warp, lane)
                        continue

                for step in range(STEPS):
                    top = staged[warp * STAGED + 2 * step * WARP]
                    bottom = staged[warp * STAGED + (2 * step + 1) * WARP]
                    gpu.multiply_add(products, 0, top, bottom, top)
                    gpu.multiply_add(products, 4, top, bottom, bottom)
                    for partner in range(1, PARTNERS):
                        strip = warp + partner - (strips if warp + partner >= strips else 0)
                        if partner < partners:
                            left = staged[strip * STAGED + 2 * step * WARP]
                            right = staged[strip * STAGED + (2 * step + 1) * WARP]
                            gpu.multiply_add(products, 8 * partner, top, bottom, left)
                            gpu.multiply_add(products, 8 * partner + 4, top, bottom, right)

            own = (gpu.block() * strips + warp) * slots(strips) * WARP + lane
            for half in range(2):
                partials[own + half * WARP] += sums[half]
                sums[half] = 0.0
            for slot in range(PRODUCTS):
                if slot // 8 < partners:
                    partials[own + (2 + slot) * WARP] += products[slot]
                products[slot] = 0.0

    return accumulate


@register_jitable
def _store_strip(results: Pointer, whole: Pointer, warp: int, lane: int, add: bool) -> None:
    for slot in range(LOADS):
        row, column = 8 * (slot >> 2) + 2 * (lane & 3) + (slot & 1), 4 * (slot & 2) + (lane >> 2)
        place = _staged_place(row, STRIP * warp + column)
        whole[place] = results[slot] + (whole[place] if add else 0.0)


@register_jitable
def _substitute(whole: Pointer, matrix: Pointer, width: int, warp: int, lane: int) -> None:
    """Forward substitution within a strip. A tile has a row for each lane."""
    first = STRIP * warp
    values = gpu.registers(matrix, STRIP)
    for j in range(STRIP):
        values[j] = whole[_staged_place(lane, first + j)]
    for k in range(STRIP):
        for j in range(STRIP):
            if j > k:
                values[j] = gpu.fused(values[k], matrix[(first + k) * width + first + j], values[j])
        whole[_staged_place(lane, first + k)] = values[k]


@register_jitable
def _write_strip(staged: Pointer, out: Pointer, first_row: int, width: int, warp: int, lane: int) -> None:
    for load in range(LOADS):
        column = STRIP * warp + 8 * (load & 1) + (lane >> 2)
        if column < width:
            row = first_row + 4 * (load >> 1) + (lane & 3)
            out[row * width + column] = staged[warp * STAGED + load * WARP]


_THREADS = FUSED_COLUMNS // STRIP * WARP
accumulate = kernel(_THREADS, resident=RESIDENT_WARPS * WARP)(_accumulator(False, False))
accumulate_weighted = kernel(_THREADS)(_accumulator(True, False))
accumulate_transformed = kernel(_THREADS)(_accumulator(True, True))


@cache
def product_places(strips: int) -> np.ndarray:
    """Where each entry of the Gram matrix lies in a block's partials. Mirrored entries share a place."""
    low, high = np.indices((STRIP * strips,) * 2)
    low, high = np.minimum(low, high), np.maximum(low, high)
    direct = high // STRIP - low // STRIP <= strips // 2
    row, column = np.where(direct, low, high), np.where(direct, high, low)
    partner = (column // STRIP - row // STRIP) % strips
    slot = 2 + 8 * partner + 4 * (column % STRIP // 8) + 2 * (row % STRIP // 8) + column % 2
    return (row // STRIP * slots(strips) + slot) * WARP + 4 * (row % 8) + column % 8 // 2
