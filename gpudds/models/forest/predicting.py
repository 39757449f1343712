"""Send the trees to the shards, and get a result for each row."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gpudds.bsp.mapping import shard_tasks
from gpudds.containers import layout
from gpudds.containers.conversion import like_input
from gpudds.containers.darray import DArray, Names
from gpudds.containers.observations import Observations
from gpudds.models.forest.reading import check_no_infinity, dense_tiles
from gpudds.models.forest.settings import workers_of
from gpudds.models.reading import coarse, is_sharded, sharded_like
from gpudds.runtime.backend import Task
from gpudds.runtime.sharded import Sharded
from gpudds.runtime.sparse_tiles import is_sparse
from gpudds.runtime.tiles import as_array
from gpudds.runtime.worker import current_device, make_resident
from gpudds_kernels.arrays import Array, device_namespace, namespace, to_host
from gpudds_kernels.forest_operations import Tree, add_predictions, find_leaves, packed

STEPS_PER_TREE = 16
"""About how many nodes a row passes, to weigh a prediction against the cost of sharing it out."""

Answer = Callable[[list[Tree], Array, int], Array]
"""Gives a tile's results from the trees, the tile, and its first row within its shard."""


@dataclass(frozen=True)
class Question:
    """What to find for each row: `columns` values, or one for None, by way of `scratch` others."""

    answer: Answer
    columns: int | None
    dtype: Any
    scratch: int


def _mean(slots: int, trees: list[Tree], tile: Array, row: int) -> Array:
    sums = namespace(tile).zeros((len(tile), slots))
    add_predictions(tile, trees, None, sums)
    sums /= len(trees)
    return sums


def _log_mean(slots: int, trees: list[Tree], tile: Array, row: int) -> Array:
    with np.errstate(divide="ignore"):
        return namespace(tile).log(_mean(slots, trees, tile, row))


def means(slots: int, *, flat: bool = False, logarithm: bool = False) -> Question:
    return Question(partial(_log_mean if logarithm else _mean, slots), None if flat else slots, float, slots)


def _likeliest(labels: list[np.ndarray], trees: list[Tree], tile: Array, row: int) -> Array:
    spans, xp = layout.spans(list(map(len, labels))), namespace(tile)
    shares = _mean(spans[-1].stop, trees, tile, row)
    chosen = [
        make_resident(own).take(shares[:, span].argmax(axis=1))
        for own, span in zip(labels, spans, strict=True)
    ]
    return xp.stack(chosen, axis=1)


def likeliest(labels: list[np.ndarray]) -> Question:
    """Each output's most probable label. The labels are numbers."""
    columns = len(labels) if len(labels) > 1 else None
    return Question(partial(_likeliest, labels), columns, labels[0].dtype, sum(map(len, labels)))


def _leaves(trees: list[Tree], tile: Array, row: int) -> Array:
    return find_leaves(tile, trees).T


def leaves(trees: int) -> Question:
    return Question(_leaves, trees, np.int64, trees // 8)


def _mean_out_of_bag(
    slots: int, bits: np.ndarray, skip: int, trees: list[Tree], tile: Array, row: int
) -> Array:
    byte, bit = divmod(skip + row, 8)
    wanted = np.unpackbits(bits[:, byte : byte + len(tile) // 8 + 2], axis=1, count=bit + len(tile))[:, bit:]
    sums, voters = namespace(tile).zeros((len(tile), slots)), wanted.sum(axis=0)
    add_predictions(tile, trees, make_resident(np.ascontiguousarray(wanted)), sums)
    return sums / make_resident(np.where(voters, voters, np.nan)[:, None])


@dataclass(frozen=True)
class _Parcel:
    trees: list[Tree]


def _answer_shard(question: Question, names: Names, first_row: int, parcel: _Parcel, shard: Any) -> Array:
    shape = (shard.shape[0],) if question.columns is None else (shard.shape[0], question.columns)
    out = device_namespace(current_device()).empty(shape, question.dtype)
    trees = [Tree(*map(make_resident, tree)) for tree in parcel.trees] if len(out) else []
    # Each tile reads every tree again, so even the widest rows come a thousand at a time.
    for row, tile in dense_tiles(shard, 0, min(shard.shape[1], 512) + question.scratch):
        check_no_infinity(tile, first_row + row, names)
        out[row : row + len(tile)] = question.answer(trees, tile, row).reshape(len(tile), *shape[1:])
    return out


def _answer_shards(rows: Observations, trees: list[Tree], questions: list[Question]) -> Sharded:
    """Each shard has its own question. The trees go once to each worker."""
    sharded, owners = rows.sharded, sorted(set(rows.sharded.owners))
    parcels = sharded.backend.put([_Parcel(list(map(packed, trees)))] * len(owners), owners, resident=False)
    shards = zip(questions, sharded.starts, sharded.owners, sharded.refs, strict=True)
    tasks = [
        Task(owner, partial(_answer_shard, question, rows.names, start), (parcels[owners.index(owner)], ref))
        for question, start, owner, ref in shards
    ]
    return replace(sharded, refs=sharded.backend.keep(tasks))


def _own_rows(stay_on_device: bool, shard: Array, first_row: int) -> Array:
    return shard if stay_on_device else to_host(shard)


def _in_kind(rows: Observations, results: Sharded, question: Question) -> Any:
    if is_sharded(rows.original):
        shape = (rows.n,) if question.columns is None else (rows.n, question.columns)
        return sharded_like(rows.original, DArray(results, shape, np.dtype(question.dtype)))
    whole = len(results.sizes) == 1 and results.backend.shares_memory and hasattr(rows.original, "device")
    pieces = results.backend.run(shard_tasks(results, partial(_own_rows, whole)))
    return like_input(rows.original, pieces[0] if len(pieces) == 1 else np.concatenate(pieces), ())


def _spread(rows: Observations, trees: int, n_jobs: Any) -> Observations:
    """Rows that are too few to share out for one pass may repay it for many trees."""
    sharded = rows.sharded
    if len(sharded.sizes) > 1 or not sharded.backend.shares_memory or is_sharded(rows.original):
        return rows
    workers = workers_of(n_jobs, sharded.backend.workers)
    sizes = layout.shard_sizes(None, rows.n, rows.n * trees * STEPS_PER_TREE // 8, workers)
    if len(sizes) == 1 or is_sparse(sharded.refs[0]):
        return rows
    return replace(
        rows, sharded=layout.scatter(sharded.backend, as_array(sharded.refs[0]), sizes, 0, resident=False)
    )


def ask(rows: Observations, trees: list[Tree], question: Question, n_jobs: Any) -> Any:
    """The answer for each row, in the input's kind."""
    rows = _spread(coarse(rows), len(trees), n_jobs)
    sharded = rows.sharded
    if sharded.backend.shares_memory and not isinstance(rows.original, DArray):
        workers = workers_of(n_jobs, sharded.backend.workers)
        rows = replace(
            rows, sharded=replace(sharded, owners=tuple(owner % workers for owner in sharded.owners))
        )
    return _in_kind(rows, _answer_shards(rows, trees, [question] * len(sharded.sizes)), question)


def out_of_bag(rows: Observations, trees: list[Tree], left_out: np.ndarray, slots: int, flat: bool) -> Any:
    """Each row's mean over the trees that did not draw it, or NaN. `left_out` is (trees, rows) in bits."""
    template = replace(means(slots, flat=flat), scratch=slots + len(trees) // 8)
    questions = [
        replace(
            template,
            answer=partial(
                _mean_out_of_bag, slots, left_out[:, span.start // 8 : span.stop // 8 + 1], span.start % 8
            ),
        )
        for span in layout.spans(rows.sharded.sizes)
    ]
    rows = rows if is_sharded(rows.original) else replace(rows, original=None)
    return _in_kind(rows, _answer_shards(rows, trees, questions), template)
