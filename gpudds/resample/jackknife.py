"""`gd.jackknife`: the statistic without each row or cluster in turn."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpudds.containers.darray import Names
from gpudds.containers.labelled import pandas_frame, text_table
from gpudds.containers.missing import omits
from gpudds.linalg.scatter import column_norms
from gpudds.resample.boot import check_takes_indices, design_of, groups_of, refuse_options
from gpudds.resample.calls import first_call
from gpudds.resample.compiled import data_for
from gpudds.resample.complete import complete_rows, dropped_from
from gpudds.resample.deletion import deletable, left_out_values
from gpudds.resample.design import Units
from gpudds.resample.errors import warn
from gpudds.resample.functions import STYPES, Function, whole_sample
from gpudds.resample.intervals import output_labels
from gpudds.resample.result import Summary, dropped_note, names_to_report
from gpudds.resample.sample import Sample
from gpudds.resample.sharing import in_row_runs
from gpudds.resample.statistics.base import Statistic
from gpudds.resample.statistics.downdating import LeaveOut
from gpudds.resample.statistics.named import as_statistic
from gpudds.resample.table import Table
from gpudds.runtime.arguments import checked_choice
from gpudds.runtime.blas import one_blas_thread
from gpudds_kernels.resampling import summarise_moves

_COLUMNS = ("original", "bias", "std. error")


@dataclass(frozen=True, repr=False, eq=False)
class Jackknife:
    """`t0`, `bias` and `se` are (k,). The rest have a row for each row, or each cluster in sorted order."""

    t0: np.ndarray
    values: np.ndarray
    """The statistic without each one."""
    bias: np.ndarray
    se: np.ndarray
    pseudo_values: np.ndarray
    """m t0 - (m - 1) value, where m is the size of the stratum."""
    influence: np.ndarray
    """Centred in each stratum, and scaled as `Boot.influence` is. `gd.boot_ci` takes them."""
    names: Names
    n_deletions: int
    n_failed: int
    """The number of deletions that leave an output that is not finite."""
    n_dropped: int = 0
    """The rows that `nan_policy="omit"` left out. Their values and pseudo-values are NaN."""

    def to_frame(self) -> Any:
        labels = output_labels(self.names, len(self.t0))
        return pandas_frame(np.c_[self.t0, self.bias, self.se], labels, _COLUMNS)

    def summary(self) -> Summary:
        cells = [[f"{value:.7g}" for value in row] for row in np.c_[self.t0, self.bias, self.se]]
        table = text_table(cells, output_labels(self.names, len(cells)), _COLUMNS)
        failed = f", {self.n_failed:,} of them not finite" * bool(self.n_failed)
        details = f"{self.n_deletions:,} deletions{failed}{dropped_note(self.n_dropped)}"
        return Summary(f"JACKKNIFE\n\n{details}\n\n{table}")

    def __repr__(self) -> str:
        return str(self.summary())


def _summarised(
    t0: np.ndarray, values: np.ndarray, moves: np.ndarray, units: Units, names: Names
) -> Jackknife:
    """`moves` is `values - t0`, with the digits that the subtraction would lose. Both are overwritten."""
    offsets, failed, moves = units.offsets, 0, np.ascontiguousarray(moves)
    sizes = offsets[1:] - offsets[:-1]
    if sizes.min() == 1:
        alone = ~deletable(offsets)
        values[alone], moves[alone] = t0, 0.0
    with np.errstate(all="ignore"), one_blas_thread:
        sums = np.add.reduceat(moves, offsets[:-1]) if len(sizes) > 1 else np.ones((1, len(moves))) @ moves
        means = sums / sizes[:, None]
        bias = (sizes - 1.0) @ means
        pseudo_values = np.empty_like(moves)
        variances = sum(
            in_row_runs(
                lambda run: summarise_moves(moves[run], run.start, offsets, means, t0, pseudo_values[run]),
                moves,
            )
        )
        se = np.sqrt(variances)
        if not ((se > 1e-140) & (se < np.inf)).all():  # The squares left float64's range.
            shares = np.repeat(1 - 1 / sizes.clip(2), sizes)[:, None]
            se = column_norms(moves / (len(moves) * np.sqrt(shares)))
    if not np.isfinite(bias).all() and (failed := int(np.count_nonzero(~np.isfinite(values).all(axis=1)))):
        warn(f"{failed} of {len(values)} deletions are not finite, nor are those outputs' bias and se")
    values, pseudo_values, influence = map(units.in_user_order, (values, pseudo_values, moves))
    return Jackknife(t0, values, bias, se, pseudo_values, influence, names, len(values), failed)


def _built_in(table: Table, statistic: Statistic, strata: Any, cluster: Any) -> Jackknife:
    groups = groups_of(table, statistic)
    design = design_of(table, strata, cluster, groups)
    sample = Sample(table, design, LeaveOut((0, 0), design.offsets), 0, groups)
    with one_blas_thread:
        found = statistic.estimate(sample, "deletions")
    assert found.extra is not None
    names = names_to_report(found.names, table.names)
    return _summarised(found.values[0].copy(), found.values[1:], found.extra, design.gathered, names)


def _own_function(
    table: Table,
    statistic: Callable[..., Any],
    stype: str,
    strata: Any,
    cluster: Any,
    options: Mapping[str, Any],
) -> Jackknife:
    units = design_of(table, strata, cluster).gathered
    function = Function(statistic, data_for(statistic, table.data), stype, options, units)
    t0, names = first_call(function.of_sample)
    values = left_out_values(function, t0)
    with np.errstate(all="ignore"):
        return _summarised(t0, values, values - t0, units, names)


def jackknife(
    data: Any,
    statistic: Any,
    stype: str = "i",
    strata: Any = None,
    cluster: Any = None,
    *,
    nan_policy: str = "raise",
    **statistic_kwargs: Any,
) -> Jackknife:
    """Leave out each row of `data`, or each `cluster`, in turn. The arguments are those of `gd.boot`.

    Built-in statistics are downdated in a few passes; quantiles and trimmed means gather and sort a column.
    A function of your own is called once for each deletion. A unit alone in its stratum is never left out.
    """
    checked_choice("stype", stype, STYPES)
    built_in = None if callable(statistic) else as_statistic(statistic)
    if built_in is None:
        check_takes_indices(statistic)
    else:
        refuse_options(statistic_kwargs)
        if stype != "i":
            raise ValueError("stype cannot be used with a built-in statistic")
    table = Table(whole_sample(data) if built_in is None else data)
    if omits(nan_policy):
        table = complete_rows(table, built_in, strata=strata, cluster=cluster)
    if built_in is None:
        found = _own_function(table, statistic, stype, strata, cluster, statistic_kwargs)
    else:
        found = _built_in(table, built_in, strata, cluster)
    if table.kept is None:
        return found
    dropped = dropped_from(table, cluster is not None)
    return replace(
        found,
        values=dropped.by_unit(found.values, np.nan),
        pseudo_values=dropped.by_unit(found.pseudo_values, np.nan),
        influence=dropped.by_unit(found.influence, 0.0),
        n_dropped=len(dropped.rows),
    )
