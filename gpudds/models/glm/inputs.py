"""A model's inputs, from arrays or from a formula, as tables in the same shards."""

from typing import Any

from gpudds.containers.observations import Observations
from gpudds.containers.weights import aligned, side_by_side
from gpudds.models.glm.families import Family
from gpudds.models.reading import for_each_row
from gpudds_kernels.glm_operations import BINOMIAL


def column_beside(rows: Observations, values: Any, name: str) -> Observations | None:
    if values is None:
        return None
    if isinstance(values, str):
        raise TypeError(f"{name} can name a column, as {values!r} does, only with a formula")
    column = aligned(rows, for_each_row(values, rows), name)
    if column.p != 1:
        raise ValueError(f"{name} must be one number for each row, not {column.p}")
    return column


def total_offset(*offsets: Observations | None) -> Observations | None:
    """The columns of all the offsets. A shard adds them up as it reads them."""
    first, second = offsets
    return side_by_side(first, second) if first and second else first or second


def checked_response(y: Observations, family: Family) -> Observations:
    if y.p > 1 + (family.code == BINOMIAL):
        allowed = ", or two of successes and failures" * (family.code == BINOMIAL)
        raise ValueError(f"the {family.name} family's response must be one column{allowed}, not {y.p}")
    return y
