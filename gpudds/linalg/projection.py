"""Centred rows times a small matrix, with a result row for each row."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpudds.bsp.mapping import map_keep, map_merge
from gpudds.containers.conversion import like_input
from gpudds.containers.creation import asarray
from gpudds.containers.darray import DArray
from gpudds.containers.dask_arrays import is_dask_array
from gpudds.containers.missing import incomplete_rows
from gpudds.containers.observations import FillRows, Observations
from gpudds.linalg.inputs import column_shards
from gpudds.runtime.tiles import tiles
from gpudds.runtime.worker import current_device
from gpudds.summaries.centre import Centre
from gpudds.summaries.moments import add_sums
from gpudds_kernels.arrays import Array, device_namespace, namespace, to_host
from gpudds_kernels.operations import project
from gpudds_kernels.sparse_operations import has_nan


class NonFinite(ValueError):
    """A per-row result is not finite. `naming_bad_values` finds out why."""


def check_result(tile: Array, out: Array, missing_allowed: bool) -> None:
    """A NaN or infinity in a row reaches all of its results, so one column shows it."""
    xp = namespace(out)
    finite = xp.isfinite(out[:, :1])
    if not finite.all() and not (missing_allowed and has_nan(tile)[~finite[:, 0]].all()):
        raise NonFinite(f"the new data is too large: its results overflow {out.dtype}")


@contextmanager
def naming_bad_values(rows: Observations, missing_allowed: bool) -> Iterator[None]:
    """Turn `NonFinite` into an error that gives the row and column."""
    try:
        yield
    except NonFinite as error:
        overflow = str(error)
    else:
        return
    if missing_allowed:
        incomplete_rows(rows)
    else:
        rows.check_finite()
    raise ValueError(overflow) from None


def in_float64(fill: FillRows, tile: Array, out: Array) -> None:
    """Run a fill that writes float64, whatever the type of `out`."""
    if out.dtype == np.float64:
        return fill(tile, out)
    for row, part in tiles(tile, scratch_columns=out.shape[1]):
        fill(part, result := namespace(out).empty((len(part), out.shape[1])))
        with np.errstate(over="ignore"):
            out[row : row + len(part)] = result


def _project(centre: Centre, matrix: np.ndarray, tile: Array, out: Array) -> None:
    project(tile, centre.origin, centre.offset, matrix, out)


def _checked(fill: FillRows, nan_policy: str | None, tile: Array, out: Array) -> None:
    in_float64(fill, tile, out)
    if nan_policy:
        check_result(tile, out, nan_policy == "omit")


def fill_rows(
    rows: Observations, fill: FillRows, names: Sequence[str], nan_policy: str | None, dtype: Any = np.float64
) -> Any:
    """`rows.map_rows`. With a `nan_policy` bad values are errors, but "omit" lets NaN through."""
    with naming_bad_values(rows, nan_policy == "omit"):
        return rows.map_rows(partial(_checked, fill, nan_policy), names, dtype)


def _partial_scores(centre: Centre, matrix: np.ndarray, shard: Any, first: int) -> np.ndarray | None:
    own, scores = slice(first, first + shard.shape[1]), np.empty((shard.shape[0], matrix.shape[1]))
    if not shard.shape[1]:
        return None
    for row, tile in tiles(shard):
        out = namespace(tile).empty((len(tile), matrix.shape[1]))
        project(tile, centre.origin[own], centre.offset[own], matrix[own], out)
        scores[row : row + len(tile)] = to_host(out)
    return scores


def project_rows(
    rows: Observations,
    centre: Centre,
    matrix: np.ndarray,
    names: Sequence[str] | None = None,
    nan_policy: str | None = None,
    dtype: Any = np.float64,
) -> Any:
    """`(rows - centre.mean) @ matrix`, in the input's kind. See `fill_rows`."""
    matrix = np.ascontiguousarray(matrix)
    names = numbered("PC", matrix.shape[1]) if names is None else names
    if (by_columns := column_shards(rows)) and isinstance(rows.original, DArray):
        scores = map_merge(by_columns, partial(_partial_scores, centre, matrix), add_sums)
        if scores is not None and np.isfinite(scores).all():
            return like_rows(rows, scores.astype(dtype, copy=False), names)
    return fill_rows(rows, partial(_project, centre, matrix), names, nan_policy, dtype)


def like_rows(rows: Observations, values: np.ndarray, names: Sequence[str]) -> Any:
    """A small per-row result that was made on the host, in the input's kind."""
    if not (isinstance(rows.original, DArray) or is_dask_array(rows.original)):
        return like_input(rows.original, values, names)
    result = DArray(
        asarray(values, rows.sharded.sizes).sharded, values.shape, values.dtype, names=tuple(names)
    )
    return result.to_dask() if is_dask_array(rows.original) else result


def _projected_shard(matrix: np.ndarray, shard: Any, first_row: int) -> Array:
    out, zeros = (
        device_namespace(current_device()).empty((shard.shape[0], matrix.shape[1])),
        np.zeros(len(matrix)),
    )
    for row, tile in tiles(shard):
        project(tile, zeros, zeros, matrix, out[row : row + len(tile)])
    return out


def projected(rows: Observations, matrix: np.ndarray) -> Observations:
    """`rows @ matrix`, left on the workers for more work."""
    sharded = map_keep(rows.sharded, partial(_projected_shard, np.ascontiguousarray(matrix)))
    return replace(rows, sharded=sharded, p=matrix.shape[1], names=None, sparse=False)


def numbered(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{k + 1}" for k in range(count)]
