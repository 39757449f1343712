"""Column sums and the Gram matrix: by the fused kernel, on pairs of panels if need be, or by cuBLAS."""

from itertools import combinations
from typing import NamedTuple

import cupy
import numpy as np

from gpudds_kernels.arrays import Array
from gpudds_kernels.cuda.launch import WARP, ceil_div, multiprocessors
from gpudds_kernels.cuda.partials import add_partials
from gpudds_kernels.cuda.project import shifted_tiles
from gpudds_kernels.cuda.strips import (
    FUSED_COLUMNS,
    STAGED,
    STEPS,
    STRIP,
    accumulate,
    accumulate_transformed,
    accumulate_weighted,
    product_places,
    slots,
)

PANELLED_COLUMNS = 768
"""Up to this width, cuBLAS has too few output tiles to fill a large card."""

CHAIN_TILES = 16
"""Tiles per strip between flushes of the registers. Short chains of additions keep the rounding small."""


class Transform(NamedTuple):
    """What `transformed_gram` does to the shifted rows. `matrix` is square. Any `out` takes the rows."""

    offset: np.ndarray
    matrix: np.ndarray
    solve: bool
    out: Array | None = None

    def padded(self, fold: int, width: int) -> np.ndarray:
        matrix = np.kron(np.eye(fold), -np.triu(self.matrix, 1) if self.solve else self.matrix)
        return np.pad(matrix, (0, width - len(matrix)))


def fused(
    x: Array, origin: np.ndarray, chosen: np.ndarray, roots: Array | None, transform: Transform | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The sums and Gram matrix of up to `FUSED_COLUMNS` chosen columns, weighted by `roots` squared."""
    if x.dtype.kind != "f" and (transform or roots is not None):
        return _fused_in_float64(x, origin, chosen, roots, transform)
    width = len(chosen)
    strips = ceil_div(width, STRIP)
    fold = max(STRIP // width, 1)  # Narrow rows share a strip, so that most lanes have something to load.
    used = fold * width
    # The columns that pad the last strip repeat the last real one, and their results are dropped.
    folded_row, column = np.divmod(np.minimum(np.arange(STRIP * strips, dtype=np.int64), used - 1), width)
    sources, shift = cupy.asarray(np.column_stack([folded_row, chosen[column]])), cupy.asarray(origin)
    kernel = accumulate if roots is None else accumulate_weighted
    steps, out = (shift, shift, 0), None
    if transform:
        kernel, out = accumulate_transformed, transform.out
        matrix = cupy.asarray(transform.padded(fold, STRIP * strips), np.float64, order="C")
        steps = cupy.asarray(transform.offset, np.float64), matrix, int(transform.solve)

    tile_rows = 4 * STEPS * fold
    tiles, spare = divmod(len(x), tile_rows)
    resident = multiprocessors(x.device.id) * (kernel.resident // WARP // strips)
    partials = cupy.zeros((min(resident, max(tiles, 1)), strips * slots(strips) * WARP))

    def add(rows: Array, tiles: int, roots: Array | None, out: Array | None) -> None:
        strides = (stride // rows.itemsize for stride in rows.strides)
        weighing = (cupy.ones(1) if transform else shift, 0) if roots is None else (roots, 1)
        writing = (partials, 0) if out is None else (out, used)
        kernel.launch(
            min(resident, tiles), rows, *strides, tiles, fold, strips, sources, shift, CHAIN_TILES * strips,
            partials, *weighing, *steps, *writing, threads=strips * WARP, shared_bytes=8 * STAGED * strips,
        )  # fmt: skip

    if tiles:
        add(x, tiles, roots, out)
    if spare:  # Copies of the origin, of no weight, fill up the last tile. That spares all bounds checks.
        last, last_roots = cupy.empty((tile_rows, len(origin))), None
        last[:spare], last[spare:] = x[-spare:], shift
        if kernel is not accumulate:
            last_roots = cupy.zeros(tile_rows)
            last_roots[:spare] = 1.0 if roots is None else roots[-spare:]
        last_out = None if out is None else cupy.empty(last.shape)
        add(last, 1, last_roots, last_out)
        if out is not None and last_out is not None:
            out[-spare:] = last_out[:spare]
    totals = add_partials(partials).get()

    with np.errstate(invalid="ignore", over="ignore"):  # The caller reports non-finite input.
        sums = totals.reshape(strips, -1, 8, 4)[:, :2].sum(axis=3).ravel()[:used].reshape(fold, width)
        gram = totals[product_places(strips)][:used, :used].reshape(fold, width, fold, width)
        return sums.sum(axis=0), gram.trace(axis1=0, axis2=2)


def _fused_in_float64(
    x: Array, origin: np.ndarray, chosen: np.ndarray, roots: Array | None, transform: Transform | None
) -> tuple[np.ndarray, np.ndarray]:
    """The larger kernels are compiled for floats alone, so integers go through them a tile at a time."""
    sums, gram = np.zeros(len(chosen)), np.zeros((len(chosen),) * 2)
    for rows, tile in shifted_tiles(x, origin):
        step = (
            transform._replace(out=transform.out[rows])
            if transform and transform.out is not None
            else transform
        )
        part = fused(tile, np.zeros_like(origin), chosen, None if roots is None else roots[rows], step)
        sums, gram = sums + part[0], gram + part[1]
    return sums, gram


def _by_panels(x: Array, origin: np.ndarray, roots: Array | None) -> tuple[np.ndarray, np.ndarray]:
    width = x.shape[1]
    sums, gram = np.empty(width), np.empty((width, width))
    panels = np.array_split(np.arange(width), ceil_div(width, FUSED_COLUMNS // 2))
    for pair in combinations(panels, 2):
        chosen = np.concatenate(pair)
        sums[chosen], gram[np.ix_(chosen, chosen)] = fused(x, origin, chosen, roots)
    return sums, gram


def _by_syrk(x: Array, origin: np.ndarray, roots: Array | None) -> tuple[np.ndarray, np.ndarray]:
    from cupy.cublas import syrk

    width = x.shape[1]
    sums, upper = cupy.zeros(width), cupy.zeros((width, width))
    for rows, tile in shifted_tiles(x, origin):
        if roots is not None:
            tile *= roots[rows, None]
        sums += tile.sum(axis=0) if roots is None else roots[rows] @ tile
        syrk("T", tile, out=upper, beta=1.0)
    gram = upper.get()
    return sums.get(), np.where(np.tri(width, dtype=bool), gram.T, gram)


def square_roots(weights: Array | None) -> Array | None:
    return None if weights is None else cupy.sqrt(weights)


def shifted_gram(x: Array, origin: np.ndarray, weights: Array | None = None) -> tuple[np.ndarray, np.ndarray]:
    width = x.shape[1]
    origin = np.asarray(origin, np.float64)
    with x.device:
        if width <= FUSED_COLUMNS:
            return fused(x, origin, np.arange(width), square_roots(weights))
        return (_by_panels if width <= PANELLED_COLUMNS else _by_syrk)(x, origin, square_roots(weights))
