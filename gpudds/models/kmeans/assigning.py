"""Label a shard's rows, and keep the labels and their bounds beside it from one step to the next."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpudds.containers.frames import FrameRows
from gpudds.containers.lazy import blocks
from gpudds.containers.tables.arrow import pa
from gpudds.containers.tables.rows import Held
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


class _Runs:
    """A table's own columns, in runs of rows that each lie in one piece of memory."""

    def __init__(self, runs: list[Columns]) -> None:
        self._runs, self.shape = runs, (sum(map(len, runs)), runs[0].shape[1])

    def pieces(self, weights: Any, scratch_columns: int) -> Iterator[Piece]:
        height, first = min(view_values() // self.shape[1], scratch_values() // (scratch_columns + 1)), 0
        for run in self._runs:
            for start, stop in blocks(0, len(run), max(height, 1)):
                rows = slice(first + start, first + stop)
                counts = None if weights is None else as_array(weights[rows]).astype(np.float64).ravel()
                yield rows, run[start:stop], counts
            first += len(run)


def _with_runs(shard: Any, runs: Sequence[list[np.ndarray] | None]) -> Any:
    """`shard`, read from those views if the kernels can: to join columns takes longer than a pass."""
    usable = [run for run in runs if run and all(v.dtype in KERNEL_DTYPES and v.flags.aligned for v in run)]
    if not usable or len(usable) < len(runs):
        return shard
    rows = _Runs(list(map(Columns, usable)))
    return Weighted(rows, shard.weights) if isinstance(shard, Weighted) else rows


def in_place(shard: Any, first_row: int) -> Any:
    rows = shard.rows if isinstance(shard, Weighted) else shard
    readable = isinstance(rows, FrameRows) and current_device() == CPU
    return _with_runs(shard, [rows.column_views()]) if readable else shard


def at_hand(shard: Any, first_row: int) -> Any:
    """A small shard as an array, so that no pass joins or converts it again."""
    return Weighted(*map(as_array, shard)) if isinstance(shard, Weighted) else as_array(shard)


def _is_plain(kind: Any) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)


def frame_in_place(names: Sequence[str], frame_rows: Any, shard: Any) -> Any:
    """`in_place`, for a shard that is the columns `names` of a `DFrame`'s shard."""
    if not isinstance(frame_rows, Held) or current_device() != CPU:
        return shard
    table = frame_rows.table.select(names)
    if any(column.null_count or not _is_plain(column.type) for column in table.columns):
        return shard
    batches = table.to_batches()
    return _with_runs(shard, [[column.to_numpy() for column in batch.columns] for batch in batches])


def pieces(shard: Any, scratch_columns: int = 0) -> Iterator[Piece]:
    values, counts = shard if isinstance(shard, Weighted) else (shard, None)
    if isinstance(values, _Runs):
        yield from values.pieces(counts, scratch_columns)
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
