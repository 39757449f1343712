"""What a formula learns from all the shards: its transforms' state, and its categories' levels."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from gpudds.bsp.mapping import map_keep, map_merge, merge_tiles, shard_tasks
from gpudds.containers.darray import DArray
from gpudds.containers.formulas.factors import columns_of, formulaic, unwrapped, value_of
from gpudds.containers.formulas.reading import Reader, Tile, pandas, stacked
from gpudds.runtime.sharded import Sharded
from gpudds.runtime.worker import make_resident

GATHERED_ROWS = 1 << 16
"""With no more rows than this, a transform is quickest learnt from its whole argument."""

SAMPLE_ROWS = 64

_LEARNT = "learnt"


class _Unlearnt(BaseException):
    """Stops a factor's evaluation at its first transform that has no state yet, and holds that call."""

    def __init__(self, name: str, data: Any, arguments: Any, options: Any, state: Any) -> None:
        self.name, self.data, self.arguments, self.options, self.state = name, data, arguments, options, state


def _stateful(context: Mapping[str, Any]) -> dict[str, Any]:
    known = {**formulaic("transforms").TRANSFORMS, **context}
    return {
        k: v for k, v in known.items() if k != "Q" and getattr(v, "__is_stateful_transform__", False) is True
    }


def _guarded(name: str, transform: Any) -> Any:
    def call(data: Any, *arguments: Any, _state: Any = None, **options: Any) -> Any:
        if _state is None:
            raise ValueError(f"the same call of {name} appears twice in it")
        if _LEARNT not in _state:
            raise _Unlearnt(name, data, arguments, {k: v for k, v in options.items() if k[0] != "_"}, _state)
        return transform(data, *arguments, _state=_state, **options)

    vars(call).update(vars(transform))
    return call


def _next_call(
    factor: Any, tile: Tile, context: Mapping[str, Any], state: dict[str, Any]
) -> _Unlearnt | None:
    guards = {name: _guarded(name, transform) for name, transform in _stateful(context).items()}
    try:
        value_of(factor, tile, {**context, **guards}, state)
    except _Unlearnt as call:
        return call
    return None


@dataclass(frozen=True)
class Complete:
    """The rows of a table that have a value in each of some columns."""

    readers: Sharded
    columns: Sequence[str]
    omit: bool

    def reading(self, factors: Sequence[Any]) -> "Complete":
        """The other columns matter only if their missing values drop rows."""
        return self if self.omit else replace(self, columns=columns_of(factors, self.columns))

    def each(self, function: Callable[[Tile], Any]) -> Callable[[Reader, int], list[Any]]:
        """A task that calls `function` on each tile of a shard."""
        return partial(_each_tile, function, self.columns, self.omit)

    def sample(self) -> Tile:
        """The first few, which are the same on any layout."""
        tasks = shard_tasks(self.readers, partial(_first_tiles, self.columns, self.omit))
        if not (tiles := list(chain.from_iterable(self.readers.backend.run(tasks)))):
            raise ValueError("every row has a missing value")
        return _head(stacked(tiles))


def _head(tile: Tile) -> Tile:
    return tile.take(range(SAMPLE_ROWS)) if tile.length > SAMPLE_ROWS else tile


def _each_tile(
    function: Callable[[Tile], Any], columns: Sequence[str], omit: bool, reader: Reader, first_row: int
) -> list[Any]:
    return [function(tile) for tile in reader.tiles(columns, omit)]


def _first_tiles(columns: Sequence[str], omit: bool, reader: Reader, first_row: int) -> list[Tile]:
    tiles: list[Tile] = []
    for tile in (
        reader.tiles(columns, omit, SAMPLE_ROWS * (16 if omit else 1))
        if omit or first_row < SAMPLE_ROWS
        else ()
    ):
        tiles.append(_head(tile))
        if sum(each.length for each in tiles) >= SAMPLE_ROWS:
            break
    return tiles


def _argument(factor: Any, context: Mapping[str, Any], state: dict[str, Any], tile: Tile) -> np.ndarray:
    call = _next_call(factor, tile, context, deepcopy(state))
    assert call is not None
    return np.asarray(unwrapped(call.data))


def _joined(pieces: Callable[[Reader, int], list[np.ndarray]], reader: Reader, first_row: int) -> np.ndarray:
    values = np.concatenate([np.empty(0), *pieces(reader, first_row)])
    return make_resident(values[~np.isnan(values)])


def _length(values: Any, first_row: int) -> int:
    return len(values)


def _as_vector(rows: Complete, argument: Callable[[Any], np.ndarray]) -> DArray:
    """The argument's values that are numbers, on their workers."""
    sharded = map_keep(rows.readers, partial(_joined, rows.each(argument)))
    sizes = tuple(sharded.backend.run(shard_tasks(sharded, _length)))
    return DArray(replace(sharded, sizes=sizes), (sum(sizes),), np.dtype(np.float64))


def _scale_state(x: Any, center: Any = True, scale: Any = True, ddof: float = 1) -> dict[str, Any]:
    middle = (float(x.mean()) if center else None) if isinstance(center, bool) else np.array(center)
    if isinstance(scale, bool):
        scale = np.sqrt(float(((x - float(middle or 0.0)) ** 2).sum()) / (len(x) - ddof)) if scale else None
    return {"ddof": ddof, "center": middle, "scale": scale}


def _standardize_state(x: Any, center: Any = True, rescale: Any = True, ddof: float = 0) -> dict[str, Any]:
    return _scale_state(x, center, rescale, ddof)


def _poly_state(x: Any, degree: int = 1, raw: bool = False) -> dict[str, Any]:
    """Stieltjes's procedure: the three-term recurrence of the polynomials that are orthogonal on `x`."""
    alpha, norms = {}, {0: float(len(x))}
    earlier, current = 0.0, x * 0.0 + 1.0
    for k in range(0 if raw else degree):
        alpha[k] = float((x * current * current).sum()) / norms[k]
        earlier, current = (
            current,
            (x - alpha[k]) * current - earlier * (norms[k] / norms[k - 1] if k else 0.0),
        )
        norms[k + 1] = float((current * current).sum())
    return {"alpha": alpha, "norms2": norms}


def _spline_state(x: Any, *arguments: Any, **options: Any) -> dict[str, Any]:
    """The knots are evenly spaced quantiles, so those quantiles alone have the same knots."""
    spline = formulaic("transforms").basis_spline
    call = inspect.signature(spline).bind(x, *arguments, **options)
    call.apply_defaults()
    given, state = call.arguments, {}  # type: ignore[var-annotated]
    if given["extrapolation"] in ("clip", "na", "zero"):
        low, high = given["lower_bound"], given["upper_bound"]
        x = x[(x >= (-np.inf if low is None else low)) & (x <= (np.inf if high is None else high))]
    inner = max((given["df"] or 0) - given["degree"] - given["include_intercept"], 0)
    spline(np.quantile(x, np.linspace(0, 1, inner + 2)), *arguments, **options, _state=state)
    return state


_FROM_SUMMARIES: dict[str, Callable[..., dict[str, Any]]] = {
    "scale": _scale_state,
    "center": partial(_scale_state, scale=False),
    "standardize": _standardize_state,
    "poly": _poly_state,
    "bs": _spline_state,
}


def learn_transforms(
    factor: Any, rows: Complete, sample: Tile, context: Mapping[str, Any], state: dict[str, Any]
) -> None:
    """Add to `state`, innermost first. A transform that has no summary here gathers its one argument."""
    if not columns_of([factor], _stateful(context)):  # It names no transform.
        return
    rows = rows.reading([factor])
    while call := _next_call(factor, sample, context, state):
        if isinstance(call.data, dict) or np.shape(call.data)[:1] != (sample.length,):
            raise ValueError(f"in the formula's {factor.expr}, {call.name} needs a column")
        argument = partial(_argument, factor, context, deepcopy(state))
        summarised = call.name in _FROM_SUMMARIES and call.name not in context and np.ndim(call.data) == 1
        try:
            if summarised and sum(rows.readers.sizes) > GATHERED_ROWS:
                found = _FROM_SUMMARIES[call.name](
                    _as_vector(rows, argument), *call.arguments, **call.options
                )
                call.state.update(found)
            else:
                values = np.concatenate(map_merge(rows.readers, rows.each(argument), list.__add__))
                values = values[~np.isnan(values)] if summarised else values
                with np.errstate(all="ignore"):
                    _stateful(context)[call.name](values, *call.arguments, **call.options, _state=call.state)
        except TypeError as error:
            raise TypeError(f"the formula's {factor.expr} cannot be evaluated: {error}") from error
        call.state[_LEARNT] = True


Seen = tuple[set[Any], list[Any] | None]
"""Some rows' distinct values, and the order that their categorical type gives, if all have the same."""


def as_series(value: Any) -> Any:
    value, series = unwrapped(value), pandas().Series
    return value if type(value) is series else series(value, copy=False)


def _seen(
    factors: Sequence[Any], context: Mapping[str, Any], state: dict[str, Any], tile: Tile
) -> list[Seen]:
    columns = (as_series(value_of(factor, tile, context, state)) for factor in factors)
    return [
        (
            set(column.factorize()[1].tolist()),
            column.cat.categories.tolist() if column.dtype == "category" else None,
        )
        for column in columns
    ]


def _merge_seen(a: list[Seen] | None, b: list[Seen] | None) -> list[Seen] | None:
    if a is None or b is None:
        return a or b
    return [(x | y, order if order == other else None) for (x, order), (y, other) in zip(a, b, strict=True)]


def _shard_seen(
    each: Callable[[Reader, int], list[list[Seen]]], reader: Reader, first_row: int
) -> list[Seen] | None:
    return merge_tiles(each(reader, first_row), _merge_seen)


def learn_levels(
    factors: Sequence[Any], rows: Complete, context: Mapping[str, Any], state: dict[str, Any]
) -> dict[str, list[Any]]:
    """Each factor's values that occur: in the order of its categorical type, or else sorted."""
    if not factors:
        return {}
    each = rows.reading(factors).each(partial(_seen, factors, context, state))
    found, levels = map_merge(rows.readers, partial(_shard_seen, each), _merge_seen), {}
    for factor, (seen, order) in zip(factors, found or (), strict=True):
        try:
            levels[factor.expr] = (
                sorted(seen) if order is None else [level for level in order if level in seen]
            )
        except TypeError as error:
            raise TypeError(f"{factor.expr} mixes labels of different types: {error}") from error
    return levels
