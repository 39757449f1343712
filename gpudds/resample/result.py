"""The result of a bootstrap."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from gpudds.containers.darray import Names
from gpudds.containers.labelled import pandas_frame, text_table
from gpudds.resample.after_boot import ALPHA, JackAfterBoot, jack_after_boot
from gpudds.resample.complete import NONE_DROPPED, Dropped
from gpudds.resample.distributions import moments
from gpudds.resample.errors import warn
from gpudds.resample.intervals import (
    Interval,
    Replicates,
    check_request,
    given_acceleration,
    given_variances,
    output_labels,
)
from gpudds.resample.plots import plot_replicates
from gpudds.resample.sources import Source
from gpudds.runtime.arguments import checked_integer
from gpudds.runtime.caching import cached_property

MOST_REPLICATES = (1 << 32) - 1
LEAST_EFFECTIVE_REPLICATES = 10

Outputs = Hashable | Sequence[Hashable] | None


def names_to_report(outputs: Sequence[Hashable], columns: Names) -> Names:
    """A built-in statistic's output names, unless they only number the data's columns."""
    return None if not columns and all(isinstance(name, int) for name in outputs) else tuple(outputs)


def dropped_note(count: int) -> str:
    return f"; {count:,} row{'s' * (count > 1)} with a missing value left out" * bool(count)


class Summary(str):
    """Text that shows as itself at a prompt."""

    def __repr__(self) -> str:
        return str(self)


class Boot:
    """`t0`, (k,), is the statistic of the data, and `t`, (R, k), that of each replicate. `seed` repeats them.

    With importance resampling, `weights` holds each replicate's likelihood ratio, and the bias, standard
    errors and intervals use it. A pickled result keeps neither the data nor the statistic.
    """

    def __init__(
        self,
        t0: np.ndarray,
        t: np.ndarray,
        *,
        seed: int | None,
        title: str,
        source: Source,
        names: Names = None,
        acceleration: np.ndarray | None = None,
        weights: np.ndarray | None = None,
        dropped: Dropped = NONE_DROPPED,
    ) -> None:
        self.t0, self.t, self.seed, self.names, self.weights = t0, t, seed, names, weights
        self.title, self.source = title, source
        self._acceleration, self._dropped = acceleration, dropped
        self._variances: np.ndarray | None = None
        if self.n_failed:
            warn(
                f"{self.n_failed} of {self.R} replicates are not finite; the summaries leave those values out"
            )
        effective = np.inf if weights is None else weights.sum() ** 2 / (weights**2).sum()
        if effective < min(LEAST_EFFECTIVE_REPLICATES, self.R / 4):
            warn(
                f"importance is so uneven that the {self.R} replicates are worth about {effective:.0f} when "
                "weighted back, too few for a standard error or an interval; it does not weight the statistic"
            )

    @property
    def n_dropped(self) -> int:
        """The rows that `nan_policy="omit"` left out. No replicate draws them."""
        return len(self._dropped.rows)

    @property
    def R(self) -> int:
        return len(self.t)

    @cached_property
    def n_failed(self) -> int:
        """The number of replicates with an output that is not finite."""
        finite = np.isfinite(self.t)
        return 0 if finite.all() else int(np.count_nonzero(~finite.all(axis=1)))

    @cached_property
    def _moments(self) -> np.ndarray:
        return np.column_stack(moments(self.t, self.weights, self.t0)[:2])

    @property
    def bias(self) -> np.ndarray:
        return self._moments[:, 0].copy()

    @property
    def se(self) -> np.ndarray:
        return self._moments[:, 1].copy()

    @property
    def acceleration(self) -> np.ndarray:
        """BCa's acceleration, or NaN where it has none. A function of your own is jackknifed for it, once."""
        if self._acceleration is None:
            self._acceleration = self.source.acceleration()
        return np.broadcast_to(self._acceleration, self.t0.shape)

    def indices(self, r: int) -> np.ndarray:
        """The rows that replicate `r` drew: `t[r]` is the statistic of `data[indices(r)]`."""
        return self._dropped.callers_rows(self.source.indices(checked_integer("r", r, 0, self.R - 1)))

    def counts(self, r: int) -> np.ndarray:
        """How often replicate `r` drew each row, or with `sim="bayesian"`, each row's weight."""
        return self._dropped.by_row(self.source.counts(checked_integer("r", r, 0, self.R - 1)), 0)

    def influence(self) -> np.ndarray:
        """(rows, k), or (clusters, k) in the order of their sorted labels: the empirical influence values.

        Built-in statistics have closed forms. A function of your own is called once for each row or cluster.
        """
        return self._dropped.by_unit(self.source.influence(), 0.0)

    def _position(self, output: Any, what: str) -> int:
        if not isinstance(output, str):
            return checked_integer(what, output, 0, len(self.t0) - 1)
        labels = list(output_labels(self.names, len(self.t0)))
        if output not in labels:
            raise ValueError(f"{what} must be a position or one of the outputs {labels[:20]}, not {output!r}")
        return labels.index(output)

    def positions(self, outputs: Outputs, what: str = "index") -> list[int]:
        """The places of some outputs, which go by name or by position. None means all."""
        if outputs is None:
            return list(range(len(self.t0)))
        several: Any = outputs if isinstance(outputs, list | tuple | range | np.ndarray) else [outputs]
        if not len(several):
            raise ValueError(f"{what} must name at least one output")
        return [self._position(each, what) for each in several]

    def ci(
        self,
        type: str = "bca",
        conf: float = 0.95,
        *,
        index: Outputs = None,
        var_index: Outputs = None,
        influence: Any = None,
        var_t0: Any = None,
        var_t: Any = None,
    ) -> Interval:
        """A "norm", "basic", "stud", "perc" or "bca" interval for each output, or for those in `index`.

        Most built-in statistics know their own variance for "stud". A function of your own returns it as more
        outputs, which `var_index` names, or you pass `var_t0` and `var_t`. Where a type is undefined, that
        output gets a percentile interval and a warning.
        """
        check_request(type, conf)
        chosen = self.positions(index)
        if var_index is not None:
            places = self.positions(var_index, "var_index")
            chosen = [k for k in chosen if index is not None or k not in places]
            if len(places) != len(chosen) or var_t0 is not None or var_t is not None:
                raise ValueError(
                    "var_index must name one variance for each output in index, without var_t0 or var_t"
                )
            var_t0, var_t = self.t0[places], self.t[:, places]
        t0, t = self.t0[chosen], self.t[:, chosen]
        if type == "stud" and (var_t0 is None) != (var_t is None):
            raise ValueError('a "stud" interval needs both var_t0 and var_t')
        if type == "stud" and var_t is None:
            self._variances = self.source.variances() if self._variances is None else self._variances
            var_t0, var_t = self._variances[0, chosen], self._variances[1:, chosen]
        acceleration = None if influence is None else given_acceleration(influence, len(chosen))
        if type == "bca" and acceleration is None:
            acceleration = self.acceleration[chosen]
        labels = output_labels(self.names, len(self.t0))
        names = tuple(labels[k] for k in chosen)
        variances = given_variances(var_t0, var_t, t.shape)
        return Replicates(t0, t, acceleration, *variances, self.weights, names).interval(type, conf)

    def plot(self, index: Outputs = 0) -> Any:
        """A Matplotlib figure with a histogram and a Q-Q plot for each output in `index`. None means all."""
        chosen, labels = self.positions(index), output_labels(self.names, len(self.t0))
        return plot_replicates(self.t0[chosen], self.t[:, chosen], [labels[k] for k in chosen], self.weights)

    def jack_after_boot(
        self, index: Hashable = 0, alpha: Sequence[float] = ALPHA, L: Any = None, standardise: bool = True
    ) -> JackAfterBoot:
        """How one output's replicates differ when they lack a row or cluster, as R's `jack.after.boot`.

        `alpha` picks the quantiles. The influence values come from the replicates too, unless `L` gives them.
        """
        if self.weights is not None:
            raise ValueError("the jackknife-after-bootstrap cannot be used with importance")
        k, *others = self.positions(index)
        if others:
            raise ValueError(f"index must be one output, not {index!r}")
        label = output_labels(self.names, len(self.t0))[k]
        return jack_after_boot(self.source, self.t[:, k], label, alpha, L, standardise, self._dropped)

    _COLUMNS = ("original", "bias", "std. error")

    def to_frame(self) -> Any:
        return pandas_frame(
            np.c_[self.t0, self._moments], output_labels(self.names, len(self.t0)), self._COLUMNS
        )

    def summary(self) -> Summary:
        """Each output's value, bias and standard error, as R prints them."""
        cells = [[f"{value:.7g}" for value in row] for row in np.c_[self.t0, self._moments]]
        table = text_table(cells, output_labels(self.names, len(cells)), self._COLUMNS)
        details = f"{self.R:,} replicates" + f", seed {self.seed}" * (self.seed is not None)
        details += dropped_note(self.n_dropped)
        failed = f"\n\n{self.n_failed:,} replicates are not finite, and those values are left out."
        return Summary(f"{self.title}\n\n{details}\n\n{table}{failed * bool(self.n_failed)}")

    def __repr__(self) -> str:
        return str(self.summary())

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "source": self.source.detached()}
