"""Label a shard's rows, and keep the labels and their bounds beside it from one step to the next."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gpudds.containers.frames import FrameRows
from gpudds.containers.lazy import blocks
from gpudds.linalg.projection import NonFinite
from gpudds.runtime.tiles import as_array, scratch_values, view_values
from gpudds.runtime.worker import current_device
from gpudds.summaries.weighted import Weighted, weighted_tiles
from gpudds_kernels.arrays import CPU, KERNEL_DTYPES, Array, device_namespace, namespace
from gpudds_kernels.cpu.kmeans_source import Columns
from gpudds_kernels.kmeans import Bounds, approach, assign

TOO_LARGE = "the data is too large: its squared distances overflow float64; rescale it"

Piece = tuple[slice, Array, Array | None]
"""A tile's place in its shard, its rows, and their weights if they have any."""


def in_place(shard: Any, first_row: int) -> Any:
    """A table's own columns, if the kernels can read them: to join them takes longer than a pass."""
    rows = shard.rows if isinstance(shard, Weighted) else shard
    views = rows.column_views() if isinstance(rows, FrameRows) and current_device() == CPU else None
    if not views or not all(view.dtype in KERNEL_DTYPES and view.flags.aligned for view in views):
        return shard
    return Weighted(Columns(views), shard.weights) if isinstance(shard, Weighted) else Columns(views)


def _column_pieces(columns: Columns, weights: Any, scratch_columns: int) -> Iterator[Piece]:
    height = min(view_values() // columns.shape[1], scratch_values() // (scratch_columns + 1))
    for start, stop in blocks(0, len(columns), max(height, 1)):
        rows = slice(start, stop)
        yield (
            rows,
            columns[rows],
            None if weights is None else as_array(weights[rows]).astype(np.float64).ravel(),
        )


def pieces(shard: Any, scratch_columns: int = 0) -> Iterator[Piece]:
    values, counts = shard if isinstance(shard, Weighted) else (shard, None)
    if isinstance(values, Columns):
        yield from _column_pieces(values, counts, scratch_columns)
        return
    start = 0
    for tile, weights in weighted_tiles(shard, scratch_columns=scratch_columns):
        yield slice(start, start := start + len(tile)), tile, weights


def unlabelled(rows: int) -> Array:
    return device_namespace(current_device()).full(rows, -1, np.int32)


def nearest(tile: Array, centres: np.ndarray) -> tuple[Array, Array]:
    """Each row's nearest centre, and its squared distance from it."""
    labels, costs = unlabelled(len(tile)), namespace(tile).full(len(tile), np.inf)
    if approach(tile, centres, 0, labels, costs):
        raise NonFinite(TOO_LARGE)
    return labels, costs


class Change(NamedTuple):
    moved: int
    totals: np.ndarray


def merge_changes(a: Change, b: Change) -> Change:
    with np.errstate(all="ignore"):
        return Change(a.moved + b.moved, a.totals + b.totals)


class Step(NamedTuple):
    """Assign the rows to `centres`. Without `previous` ones, no row has a label yet."""

    centres: np.ndarray
    previous: np.ndarray | None = None
    drift: np.ndarray | None = None


class LabelledShard:
    """A shard, with eight bytes for each row.

    The labels are only a cache, so a task that uses them is still pure: it names the centres that it expects
    them to belong to, and they are made again if a failure or a repeated task has left any others.
    """

    def __init__(self, keep_tiles: bool, shard: Any, first_row: int) -> None:
        self._shard, self._rows = shard, shard.shape[0]
        self._tiles = list(pieces(shard)) if keep_tiles else None
        self._centres: np.ndarray | None = None

    def _pieces(self) -> Iterable[Piece]:
        return pieces(self._shard) if self._tiles is None else self._tiles

    def _assign(self, centres: np.ndarray, drift: np.ndarray | None, totals: np.ndarray | None) -> int:
        self._centres, moved = None, 0
        if drift is None:
            self._labels, drift = unlabelled(self._rows), np.zeros(len(centres))
            self._slack = namespace(self._labels).zeros(self._rows, np.float32)
        for rows, tile, weights in self._pieces():
            bounds = Bounds(self._slack[rows], drift)
            changed, lost = assign(
                tile, centres, self._labels[rows], bounds=bounds, weights=weights, totals=totals
            )
            if lost:
                raise NonFinite(TOO_LARGE)
            moved += changed
        self._centres = centres
        return moved

    def labels(self, centres: np.ndarray) -> Array:
        if self._centres is not centres and (self._centres is None or (self._centres != centres).any()):
            self._assign(centres, None, None)
        return self._labels

    def take(self, step: Step) -> Change:
        if step.previous is not None:
            self.labels(step.previous)
        totals = np.zeros((len(step.centres), step.centres.shape[1] + 2))
        return Change(self._assign(step.centres, step.drift, totals), totals)


def take_step(step: Step, shard: LabelledShard, first_row: int) -> Change:
    return shard.take(step)


def shard_labels(centres: np.ndarray, shard: LabelledShard, first_row: int) -> Array:
    return shard.labels(centres).copy()


def shard_totals(centres: np.ndarray, shard: Any, first_row: int) -> Change:
    """The clusters' totals, with nothing kept."""
    totals = np.zeros((len(centres), centres.shape[1] + 2))
    for _, tile, weights in pieces(shard, scratch_columns=1):
        if assign(tile, centres, unlabelled(len(tile)), weights=weights, totals=totals)[1]:
            raise NonFinite(TOO_LARGE)
    return Change(0, totals)
