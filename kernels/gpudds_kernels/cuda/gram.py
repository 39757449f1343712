"""Column sums and the Gram matrix in one pass, on the float64 tensor cores.

The columns form up to eight strips of 16, and a thread block has a warp for each. A warp loads its strip of
the next tile into registers while it multiplies the present one from shared memory. Warp w multiplies its
strip by strips w, w + 1, ... round the circle, half way: that covers each pair once and balances the warps.

A lane loads the element that it holds in `multiply_add`, so a warp's load covers 4 rows by 8 columns. That is
whole 32-byte sectors in either memory order, and shared memory sees no bank conflicts.
"""

from functools import cache
from itertools import combinations

import cupy
import numpy as np
from numba.extending import register_jitable

from gpudds_kernels.arrays import Array
from gpudds_kernels.cuda import compiler as gpu
from gpudds_kernels.cuda.launch import WARP, Pointer, ceil_div, kernel, multiprocessors
from gpudds_kernels.cuda.partials import add_partials
from gpudds_kernels.cuda.project import shifted_tiles

STRIP = 16
FUSED_COLUMNS = 8 * STRIP
PANELLED_COLUMNS = 768
"""Up to this width, cuBLAS has too few output tiles to fill a large card."""

STEPS = 8
"""A tile has this many steps of four rows. Each warp then keeps 4 KB of float64 loads in flight."""
LOADS = 2 * STEPS
STAGED = LOADS * WARP
PARTNERS = 5
PRODUCTS = 8 * PARTNERS

RESIDENT_WARPS = 12
"""The warps that a multiprocessor holds, at 168 registers a thread."""
CHAIN_TILES = 16
"""Tiles per strip between flushes of the registers. Short chains of additions keep the rounding small."""


@register_jitable
def slots(strips: int) -> int:
    """A lane's share of the partials: two column sums, then eight products for each partner."""
    return 2 + 8 * (strips // 2 + 1)


@kernel(FUSED_COLUMNS // STRIP * WARP, resident=RESIDENT_WARPS * WARP)
def accumulate(
    x: Pointer, row_stride: int, column_stride: int, tiles: int, fold: int, strips: int,
    sources: Pointer, origin: Pointer, chain: int, partials: Pointer,
) -> None:  # fmt: skip
    """Add this block's share of the whole `tiles` to its `partials`, which are (strips, slots, lanes).

    `fold` rows of `x` lie side by side in a row of a tile. `sources` gives each column of a tile its row
    among those, and its column of `x`.
    """
    warp, lane = gpu.thread() >> 5, gpu.thread() & 31
    partners = np.int32((strips + 1) // 2 + (1 if strips & 1 == 0 and 2 * warp < strips else 0))
    staged = gpu.shared(np.float64, 8 * lane)
    loaded = gpu.registers(x, LOADS)
    products, sums, shifts = (
        gpu.registers(origin, PRODUCTS),
        gpu.registers(origin, 2),
        gpu.registers(origin, 2),
    )
    for slot in range(PRODUCTS):
        products[slot] = 0.0

    # A lane serves one column in each half of its strip.
    step_stride = 4 * fold * row_stride
    places = gpu.registers(sources, 2)
    for half in range(2):
        source = 2 * (STRIP * warp + 8 * half + (lane >> 2))
        row, column = (lane & 3) * fold + sources[source], sources[source + 1]
        places[half] = gpu.block() * STEPS * step_stride + row * row_stride + column * column_stride
        sums[half], shifts[half] = 0.0, origin[column]
        for step in range(STEPS):
            loaded[2 * step + half] = x[places[half] + step * step_stride]

    tile = gpu.block()
    while tile < tiles:
        for _ in range(min(chain, (tiles - tile + gpu.blocks() - 1) // gpu.blocks())):
            gpu.barrier()
            for load in range(LOADS):
                value = np.float64(loaded[load]) - shifts[load & 1]
                staged[warp * STAGED + load * WARP] = value
                sums[load & 1] += value
            tile += gpu.blocks()
            if tile < tiles:
                for half in range(2):
                    places[half] += gpu.blocks() * STEPS * step_stride
                    for step in range(STEPS):
                        loaded[2 * step + half] = x[places[half] + step * step_stride]
            gpu.barrier()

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


@cache
def _product_places(strips: int) -> np.ndarray:
    """Where each entry of the Gram matrix lies in a block's partials. Mirrored entries share a place."""
    low, high = np.indices((STRIP * strips,) * 2)
    low, high = np.minimum(low, high), np.maximum(low, high)
    direct = high // STRIP - low // STRIP <= strips // 2
    row, column = np.where(direct, low, high), np.where(direct, high, low)
    partner = (column // STRIP - row // STRIP) % strips
    slot = 2 + 8 * partner + 4 * (column % STRIP // 8) + 2 * (row % STRIP // 8) + column % 2
    return (row // STRIP * slots(strips) + slot) * WARP + 4 * (row % 8) + column % 8 // 2


def _fused(x: Array, origin: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sums and Gram matrix of up to `FUSED_COLUMNS` chosen columns."""
    width = len(chosen)
    strips = ceil_div(width, STRIP)
    fold = max(STRIP // width, 1)  # Narrow rows share a strip, so that most lanes have something to load.
    used = fold * width
    # The columns that pad the last strip repeat the last real one, and their results are dropped.
    folded_row, column = np.divmod(np.minimum(np.arange(STRIP * strips, dtype=np.int64), used - 1), width)
    sources, shift = cupy.asarray(np.column_stack([folded_row, chosen[column]])), cupy.asarray(origin)

    tile_rows = 4 * STEPS * fold
    tiles, spare = divmod(len(x), tile_rows)
    resident = multiprocessors(x.device.id) * (RESIDENT_WARPS // strips)
    partials = cupy.zeros((min(resident, max(tiles, 1)), strips * slots(strips) * WARP))

    def add(rows: Array, tiles: int) -> None:
        strides = (stride // rows.itemsize for stride in rows.strides)
        accumulate.launch(
            min(resident, tiles), rows, *strides, tiles, fold, strips, sources, shift, CHAIN_TILES * strips,
            partials, threads=strips * WARP, shared_bytes=8 * STAGED * strips,
        )  # fmt: skip

    if tiles:
        add(x, tiles)
    if spare:  # Copies of the origin fill up the last tile, which spares the kernel all bounds checks.
        last = cupy.empty((tile_rows, len(origin)))
        last[:spare], last[spare:] = x[-spare:], shift
        add(last, 1)
    totals = add_partials(partials).get()

    with np.errstate(invalid="ignore", over="ignore"):  # The caller reports non-finite input.
        sums = totals.reshape(strips, -1, 8, 4)[:, :2].sum(axis=3).ravel()[:used].reshape(fold, width)
        gram = totals[_product_places(strips)][:used, :used].reshape(fold, width, fold, width)
        return sums.sum(axis=0), gram.trace(axis1=0, axis2=2)


def _by_panels(x: Array, origin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    width = x.shape[1]
    sums, gram = np.empty(width), np.empty((width, width))
    panels = np.array_split(np.arange(width), ceil_div(width, FUSED_COLUMNS // 2))
    for pair in combinations(panels, 2):
        chosen = np.concatenate(pair)
        sums[chosen], gram[np.ix_(chosen, chosen)] = _fused(x, origin, chosen)
    return sums, gram


def _by_syrk(x: Array, origin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    from cupy.cublas import syrk

    width = x.shape[1]
    sums, upper = cupy.zeros(width), cupy.zeros((width, width))
    for _, tile in shifted_tiles(x, origin):
        sums += tile.sum(axis=0)
        syrk("T", tile, out=upper, beta=1.0)
    gram = upper.get()
    return sums.get(), np.where(np.tri(width, dtype=bool), gram.T, gram)


def shifted_gram(x: Array, origin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    width = x.shape[1]
    origin = np.asarray(origin, np.float64)
    with x.device:
        if width <= FUSED_COLUMNS:
            return _fused(x, origin, np.arange(width))
        return _by_panels(x, origin) if width <= PANELLED_COLUMNS else _by_syrk(x, origin)
