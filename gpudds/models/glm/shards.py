"""A model's data on the workers: each shard of the design beside its response, and the passes over it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from math import inf, prod
from typing import Any, NamedTuple

import numpy as np

from gpudds.bsp.mapping import map_merge, merge_tiles, shard_tasks
from gpudds.containers.lazy import blocks
from gpudds.containers.observations import OMIT_HINT, Observations
from gpudds.models.glm.families import LARGEST, Family, Totals
from gpudds.runtime.backend import Task
from gpudds.runtime.sharded import Sharded
from gpudds.runtime.tiles import as_array, scratch_values, tiles
from gpudds.runtime.worker import current_device
from gpudds.summaries.moments import add_sums
from gpudds_kernels.arrays import Array, device_namespace, is_array, namespace, to_host
from gpudds_kernels.glm_operations import (
    BINOMIAL,
    SATURATED,
    Model,
    Response,
    add_predictor,
    row_values,
    score_sums,
    scoring_sums,
)
from gpudds_kernels.operations import project

KEPT_TILES = 2


class Tables(NamedTuple):
    """A model's inputs, all in the same shards. `x` is None where there is no predictor."""

    x: Observations | None
    y: Observations
    weights: Observations | None
    offset: Observations | None


class Part(NamedTuple):
    x: Any
    response: Response
    totals: np.ndarray
    """This shard's `Totals`."""
    one_tile: bool = False
    """Whether `x` is a matrix of floats on the device, and small enough to be read at once."""


def together(function: Callable[..., Any], *columns: Sharded | None) -> Sharded:
    """New shards, `function(first row, a shard of each)`, with None for each of `columns` that is None."""
    given = [column for column in columns if column is not None]
    present, first = [column is not None for column in columns], given[0]
    shards = zip(first.owners, first.starts, *(column.refs for column in given), strict=True)
    tasks = [Task(owner, partial(_call, function, present, start), refs) for owner, start, *refs in shards]
    return replace(first, refs=first.backend.keep(tasks))


def _call(function: Callable[..., Any], present: list[bool], start: int, *shards: Any) -> Any:
    remaining = iter(shards)
    return function(start, *(next(remaining) if there else None for there in present))


def _float_columns(shard: Any) -> Array:
    """A private float64 copy of a narrow shard on this worker's device, with a row for each column."""
    out = device_namespace(current_device()).empty((prod(shard.shape[1:]), shard.shape[0]))
    for row, tile in tiles(shard):
        out[:, row : row + len(tile)] = tile.T
    return out


def _check_range(
    what: str, bounds: tuple[float, float, str], omit: bool, values: Array, first_row: int
) -> None:
    least, most, words = bounds
    if not len(values) or (least <= float(values.min()) and float(values.max()) <= most):
        return
    bad = (values < least) | (values > most) if omit else ~((values >= least) & (values <= most))
    if bad.any():
        row = int(bad.argmax())
        if (value := float(values[row])) != value:
            raise ValueError(f"{what} has a missing value at row {first_row + row}; {OMIT_HINT}")
        raise ValueError(f"{what} must be {words}, but row {first_row + row} has {value}")


_NOT_NEGATIVE = 0.0, LARGEST, "finite and at least 0"


def offset_vector(shard: Any, omit: bool, first_row: int) -> Array | None:
    """The sum of a shard's offsets."""
    if shard is None:
        return None
    columns = _float_columns(shard)
    for column in columns:
        _check_range("offset", (-LARGEST, LARGEST, "finite"), omit, column, first_row)
    return columns[0] if len(columns) == 1 else columns.sum(axis=0)


def _part(
    family: Family, omit: bool, small: bool, start: int, x: Any, y: Any, weights: Any, offset: Any
) -> Part:
    columns, trials = _float_columns(y), None
    xp, y = namespace(columns), columns[0]
    offset = offset_vector(offset, omit, start)
    if weights is not None:
        weights = _float_columns(weights)[0]
        _check_range("weights", _NOT_NEGATIVE, omit, weights, start)
    with np.errstate(all="ignore"):
        if len(columns) == 2:
            for name, counts in zip(("successes", "failures"), columns, strict=True):
                _check_range(f"the count of {name}", _NOT_NEGATIVE, omit, counts, start)
            trials = y + columns[1]
            y, weights = (
                y / xp.where(trials == 0, 1.0, trials),
                trials if weights is None else weights * trials,
            )
        else:
            _check_range(f"the {family.name} family's response", family.range, omit, y, start)
        if trials is None:
            trials = y if family.code != BINOMIAL else xp.ones(len(y)) if weights is None else weights
        saturated = 0.0 if omit else float(row_values(trials, y, weights, family.model, SATURATED).sum())
        if weights is None:
            totals = [len(y), len(y), float(y.sum()), saturated]
        else:
            totals = [int((weights > 0).sum()), float(weights.sum()), float(weights @ y), saturated]
    if one_tile := small and len(y) > 0:
        found = [tile for _, tile in _float_tiles(x, prod(x.shape[1:]), 0)]
        x = found[0] if len(found) == 1 else xp.concatenate(found)
    return Part(x, Response(y, weights, offset), np.array(totals), one_tile)


def parts_of(tables: Tables, family: Family, *, omit: bool) -> Sharded:
    """Check the values that go with the design. With `omit` they may be NaN, and the totals mean nothing.

    A small design is converted or multiplied out once, and not in each pass.
    """
    small = not omit and tables.x is not None and tables.x.n * tables.x.p <= KEPT_TILES * scratch_values()
    return together(partial(_part, family, omit, small), *(t.sharded if t else None for t in tables))


def _own_totals(part: Part, first_row: int) -> np.ndarray:
    return part.totals


def totals_of(parts: Sharded) -> Totals:
    totals = map_merge(parts, _own_totals, add_sums)
    assert totals is not None
    if not totals[0]:
        raise ValueError("no row has a weight above 0")
    if not np.isfinite(totals[:3]).all():
        raise ValueError("the response or the weights are too large: their sum overflows float64")
    if 0 < abs(totals[2] / totals[1]) < 1e-140:
        raise ValueError("the response is too small: its squares underflow float64; rescale it")
    return Totals(*totals.tolist())


def _float_tiles(x: Any, columns: int, scratch_columns: int) -> Iterator[tuple[slice, Array]]:
    """The first `columns` of each tile, in one of the two types that the kernels are compiled for."""
    converted = is_array(x) and x.dtype.kind != "f"
    for row, tile in tiles(
        x, scratch_columns=scratch_columns + columns * converted, min_rows=2 * columns + 1
    ):
        tile = tile[:, :columns]
        yield slice(row, row + len(tile)), tile if tile.dtype.kind == "f" else tile.astype(np.float64)


def part_sums(
    origin: np.ndarray,
    basis: np.ndarray | None,
    coef: np.ndarray,
    model: Model,
    with_offset: bool,
    informed: bool,
    part: Part,
    first_row: int,
) -> np.ndarray | None:
    """`scoring_sums` if `informed`, else `score_sums`: flattened, so that shards merge by one addition."""
    response = part.response if with_offset else part.response._replace(offset=None)

    def sums(tile: Array, rows: Response) -> np.ndarray:
        if informed:
            gram, totals = scoring_sums(tile, origin, basis, coef, rows, model)
        else:
            gram, totals = score_sums(tile, origin, coef, rows, model)
        return np.concatenate([gram.ravel(), totals])

    if part.one_tile:
        return sums(part.x[:, : len(origin)], response)
    pieces = _float_tiles(part.x if len(origin) else response.y, len(origin), 2)
    return merge_tiles((sums(tile, response.rows(span)) for span, tile in pieces), add_sums)


def linear_predictor(x: Any, origin: np.ndarray, coef: np.ndarray, offset: Array | None, count: int) -> Array:
    """`[x - origin, 1] @ coef + offset`, for a shard of `count` rows. `x` is None if it has no columns."""
    eta = device_namespace(current_device()).full(count, float(coef[-1]))
    for span, tile in _float_tiles(x, len(origin), 0) if len(origin) else ():
        add_predictor(tile, origin, coef[:-1], eta[span])
    if offset is not None:
        eta += offset
    return eta


def predictor_errors(x: Any, origin: np.ndarray, root: np.ndarray, count: int) -> Array:
    """The norm of each row of `[x - origin, 1] @ root`."""
    xp = device_namespace(current_device())
    errors, constant = xp.full(count, float(np.linalg.norm(root[-1]))), xp.asarray(root[-1])
    for span, tile in _float_tiles(x, len(origin), 2 * root.shape[1]) if len(origin) else ():
        values = xp.empty((len(tile), root.shape[1]))
        project(tile, origin, np.zeros_like(origin), root[:-1], values)
        values += constant
        errors[span] = xp.sqrt((values * values).sum(axis=1))
    return errors


def _moves(origin: np.ndarray, direction: np.ndarray, top: float, part: Part, first_row: int) -> np.ndarray:
    y, weights, _ = part.response
    if not len(y):
        return np.zeros(2)
    xp, move = namespace(y), linear_predictor(part.x, origin, direction, None, len(y))
    move = move if weights is None else xp.where(weights > 0, move, 0.0)
    harm = xp.where(y == 0, move, xp.where(y == top, -move, abs(move)))
    return np.array([float(abs(move).max()), float(harm.max())])


def largest_moves(parts: Sharded, origin: np.ndarray, direction: np.ndarray, family: Family) -> np.ndarray:
    """How far a direction moves any row's predictor, and how far it moves any away from its response."""
    top = 1.0 if family.code == BINOMIAL and family.link != "log" else inf
    return map_merge(parts, partial(_moves, origin, direction, top), np.maximum)


def _every(step: int, in_tiles: bool, part: Part, first_row: int) -> list[np.ndarray | None]:
    span = slice(-first_row % step, None, step)
    height = max(scratch_values() // (prod(part.x.shape[1:]) * step), 1) * step
    spans = [slice(*ends, step) for ends in blocks(span.start, part.x.shape[0], height)] if in_tiles else []
    x = np.concatenate([to_host(as_array(part.x[rows])) for rows in spans or [span]])
    response = (None if values is None else to_host(values[span]) for values in part.response)
    return [x if x.ndim == 2 else x[:, None], *response]


def sample_of(parts: Sharded, step: int, *, in_tiles: bool) -> Part:
    """Every `step`-th row, in this process. It is the same on any layout.

    A view that drops rows may make all those between the wanted ones, so it is read `in_tiles`.
    """
    pieces = zip(*parts.backend.run(shard_tasks(parts, partial(_every, step, in_tiles))), strict=True)
    x, y, weights, offset = (None if each[0] is None else np.concatenate(each) for each in pieces)
    return Part(x, Response(y, weights, offset), np.empty(0))
