"""`gd.boot`: check the options, choose the design and the scheme, and run the statistic."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gpudds.containers.conversion import local_data
from gpudds.containers.labels import Labels
from gpudds.containers.missing import omits
from gpudds.containers.seeds import Seed, key_of, resolve_seed
from gpudds.resample import schemes
from gpudds.resample.calls import first_call, replicate_place
from gpudds.resample.compiled import data_for, function_replicates
from gpudds.resample.complete import NONE_DROPPED, complete_rows, dropped_from
from gpudds.resample.deletion import jackknife_influence
from gpudds.resample.design import Design, make_design
from gpudds.resample.functions import STYPES, Function, parameters_of, whole_sample
from gpudds.resample.intervals import acceleration_of, by_output, given_acceleration
from gpudds.resample.result import MOST_REPLICATES, Boot, names_to_report
from gpudds.resample.sample import Sample
from gpudds.resample.schemes import Scheme
from gpudds.resample.simulation import Generator, Simulation
from gpudds.resample.sources import BuiltInSource, FunctionSource, Source, estimate
from gpudds.resample.statistics.base import Statistic
from gpudds.resample.statistics.named import as_statistic
from gpudds.resample.statistics.order import Quantiles
from gpudds.resample.table import Table, is_column
from gpudds.resample.unit_values import UnitValues
from gpudds.runtime.arguments import checked_choice, checked_integer
from gpudds.runtime.caching import cached_property
from gpudds.runtime.selection import current_backend
from gpudds_kernels.arrays import to_host

SIMS = ("ordinary", "balanced", "permutation", "antithetic", "parametric", "bayesian", "poisson")


@dataclass(frozen=True)
class _Request:
    count: int
    sim: str
    stype: str
    strata: Any
    cluster: Any
    importance: Any
    L: Any
    m: Any
    ran_gen: Any
    mle: Any
    seed: int
    omit: bool
    options: Mapping[str, Any]

    @cached_property
    def given(self) -> list[str]:
        """The options that differ from their defaults."""
        optional = ("strata", "cluster", "importance", "L", "ran_gen", "mle")
        names = [name for name in optional if getattr(self, name) is not None]
        return names + ["m"] * bool(np.count_nonzero(self.m)) + ["stype"] * (self.stype != "i")

    def refuse(self, names: set[str], reason: str) -> None:
        if clashing := [name for name in self.given if name in names]:
            raise ValueError(f"{' and '.join(clashing)} cannot be used with {reason}")

    def check_combination(self) -> None:
        sim = f'sim="{self.sim}"'
        if self.sim == "parametric":
            self.refuse({"strata", "cluster", "importance", "m", "stype"}, sim)
            return
        self.refuse({"ran_gen", "mle"} | ({"importance", "m"} if self.sim != "ordinary" else set()), sim)
        if self.sim == "permutation":
            self.refuse({"cluster", "stype"}, f"{sim}, which only reorders the rows")
        if self.cluster is not None:
            self.refuse({"importance", "m"}, "cluster")

    def table(self, data: Any, statistic: Statistic | None) -> Table:
        sides = {"strata": self.strata, "cluster": self.cluster, "importance": self.importance}
        return complete_rows(Table(data), statistic, **sides) if self.omit else Table(data)

    def for_rows_of(self, table: Table) -> "_Request":
        if self.L is None:
            return self
        return replace(
            self, L=dropped_from(table, self.cluster is not None).of_kept_units("L", self.L, table.n)
        )

    @property
    def title(self) -> str:
        kinds = {"strata": "stratified", "cluster": "cluster", "importance": "weighted"}
        words = [word for name, word in kinds.items() if getattr(self, name) is not None]
        if self.sim != "ordinary" or not words:
            words.append("ordinary nonparametric" if self.sim == "ordinary" else self.sim)
        return " ".join([*words, "bootstrap"]).replace("permutation bootstrap", "data permutation").upper()

    @property
    def place(self) -> str:
        return replicate_place(self.seed)


def design_of(table: Table, strata: Any, cluster: Any, groups: Labels | None = None) -> Design:
    apart = [] if strata is None else [table.labels(strata, "strata")]
    together = None if cluster is None else table.labels(cluster, "cluster")
    design = make_design(table.n, apart if groups is None else [groups, *apart], together)
    if strata is not None and design.units == len(design.offsets) - 1:
        unit = "row" if cluster is None else "cluster"
        raise ValueError(f"every stratum has only 1 {unit}, so there is nothing to resample")
    return design


def _importance(table: Table, source: Any) -> np.ndarray:
    if is_column(source):
        weights = table.side_column(source)
    else:
        weights = np.asarray(to_host(local_data(source)[0]), float)
        weights = weights if table.kept is None else weights[table.kept]
    if weights.shape != (table.n,) or not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(f"importance must be {table.n} finite numbers of at least 0, one for each row")
    return weights


def _given_influence(request: _Request, units: int) -> np.ndarray | None:
    if request.L is None:
        return None
    influence = by_output("L", request.L, np.shape(request.L)[1] if np.ndim(request.L) == 2 else 1, units)
    if not np.isfinite(influence).all():
        raise ValueError("L must be finite")
    return influence


def _scheme(table: Table, design: Design, request: _Request, influence: Callable[[], np.ndarray]) -> Scheme:
    """`influence` gives the units' influence values, should the scheme need them."""
    key, offsets = key_of(request.seed), design.offsets
    if request.importance is not None:
        weights = design.gathered.in_unit_order(_importance(table, request.importance))
        return schemes.Importance.of(key, offsets, weights)
    if request.sim == "antithetic":
        given = _given_influence(request, design.units)
        values = influence() if given is None else design.gathered.in_unit_order(given)
        return schemes.Antithetic.of(key, offsets, np.nan_to_num(values[:, 0]))
    if request.sim == "balanced":
        return schemes.Balanced(key, offsets, request.count)
    if request.sim == "bayesian":
        return schemes.Bayesian.of(key, offsets, request.count)
    if request.sim == "permutation":
        return schemes.Permutation(key, offsets)
    return schemes.Poisson(key, offsets) if request.sim == "poisson" else schemes.Ordinary(key, offsets)


def _likelihood_ratios(scheme: Scheme, count: int) -> np.ndarray | None:
    if not isinstance(scheme, schemes.Importance):
        return None
    ratios = scheme.log_ratios()[:, None]
    table = UnitValues.of_table(current_backend(), ratios, scheme.offsets, range(len(ratios)))
    logarithms = table.sums(scheme, np.arange(count))[:, 0]
    weights = np.exp(logarithms - logarithms.max())
    return weights / weights.mean()


def _acceleration_from_l(request: _Request, units: int, outputs: int) -> np.ndarray | None:
    """R's `L` is for the first output. A vector serves BCa only where that is the only one."""
    given = _given_influence(request, units)
    if given is None or given.shape[1] == outputs:
        return None if given is None else given_acceleration(given, outputs)
    if request.sim != "antithetic":
        raise ValueError(f"L must have a column for each of the {outputs} outputs, not {given.shape[1]}")
    return None


def groups_of(table: Table, statistic: Statistic) -> Labels | None:
    first, *others = statistic.group_sources() or [None]
    if not all(each is first or (is_column(each) and is_column(first) and each == first) for each in others):
        raise ValueError("the comparisons in one list must all have the same group")
    return None if first is None else table.labels(first, "group")


def refuse_options(options: Mapping[str, Any]) -> None:
    if options:
        hint = "; weight a mean with gd.stats.mean(column, weights=), or the draws with importance"
        raise TypeError(
            f"a built-in statistic takes no keyword arguments, but got {', '.join(options)}"
            + hint * ("weights" in options)
        )


def _built_in(data: Any, statistic: Statistic, request: _Request) -> Boot:
    request.refuse({"stype", "m"}, "a built-in statistic")
    refuse_options(request.options)
    if request.sim in ("parametric", "permutation"):
        raise ValueError(f'sim="{request.sim}" needs a function of your own, not a built-in statistic')
    table = request.table(data, statistic)
    request = request.for_rows_of(table)
    groups = groups_of(table, statistic)
    design = design_of(table, request.strata, request.cluster, groups)
    sample = Sample(table, design, schemes.Ordinary(key_of(request.seed), design.offsets), 0, groups)
    scheme = _scheme(
        table, design, request, lambda: np.asarray(estimate(statistic, sample, "influence").extra)
    )
    plain = isinstance(scheme, schemes.Ordinary) and design.codes is None
    one_column = isinstance(statistic, Quantiles) and len(table.positions(statistic.column)) == 1
    sample = replace(sample, scheme=scheme, count=request.count, sorted_draws=plain and one_column)
    found = estimate(statistic, sample)
    given = _acceleration_from_l(request, design.units, found.values.shape[1])
    return Boot(
        found.values[0].copy(),
        found.values[1:].copy(),
        seed=request.seed,
        title=request.title,
        source=BuiltInSource(statistic, sample, found.values),
        names=names_to_report(found.names, table.names),
        acceleration=acceleration_of(found.squares, found.cubes) if given is None else given,
        weights=_likelihood_ratios(scheme, request.count),
        dropped=dropped_from(table, design.clustered),
    )


def _predictions(m: Any, strata: int) -> np.ndarray | None:
    counts = np.array([checked_integer("m", each, 0) for each in np.array(m, object, ndmin=1)])
    if counts.any() and len(counts) != strata:
        raise ValueError(f"m must have one count for each of the {strata} strata, not {len(counts)}")
    return counts if counts.any() else None


def check_takes_indices(statistic: Callable[..., Any]) -> None:
    if getattr(statistic, "__module__", None) == "numpy":
        raise TypeError(
            f"the statistic is called as f(data, indices), which np.{statistic.__name__} would misread; "
            'pass a name such as "mean", or use gd.bootstrap'
        )
    if str(getattr(statistic, "__module__", "")).startswith("gpudds.resample.statistics"):
        raise TypeError(f"gd.stats.{statistic.__name__} makes a statistic; call it, and pass the result")
    kinds = [parameter.kind.name for parameter in parameters_of(statistic).values()]
    if sum("POSITIONAL" in kind for kind in kinds) == 1 and "VAR_POSITIONAL" not in kinds:
        raise TypeError(
            "the statistic is called as f(data, indices), but it takes only one argument; "
            "pass lambda data, i: f(data[i]), or use gd.bootstrap"
        )


def _own_function(data: Any, statistic: Callable[..., Any], request: _Request) -> Boot:
    if request.sim == "bayesian" and request.stype == "i":
        raise ValueError('sim="bayesian" weights the rows, so it needs stype="w" or "f"')
    table = request.table(whole_sample(data), None)
    request = request.for_rows_of(table)
    design = design_of(table, request.strata, request.cluster)
    predictions = _predictions(request.m, len(design.offsets) - 1)
    whole = data_for(statistic, table.data)
    function = Function(statistic, whole, request.stype, request.options, design.gathered, predictions)
    output = function.of_sample()
    t0, names = first_call(lambda: output)
    acceleration = _acceleration_from_l(request, design.units, len(t0))
    scheme = _scheme(table, design, request, partial(jackknife_influence, function, len(t0)))
    t = function_replicates(function, scheme, request.count, len(t0), output, request.place)
    return Boot(
        t0,
        t,
        seed=request.seed,
        title=request.title,
        source=FunctionSource(scheme, function, t),
        names=names,
        acceleration=acceleration,
        weights=_likelihood_ratios(scheme, request.count),
        dropped=dropped_from(table, design.clustered),
    )


def _simulated(generator: Generator, mle: Any, data: Any, replicate: int) -> Any:
    return generator(replicate, data, mle)


def _parametric(data: Any, statistic: Callable[..., Any], request: _Request, seed_given: bool) -> Boot:
    generator = Generator.of(request.ran_gen, "data, mle", key_of(request.seed), seed_given)
    data, dropped = whole_sample(data), NONE_DROPPED
    if request.omit:
        table = request.table(data, None)
        data, dropped, request = table.data, dropped_from(table, False), request.for_rows_of(table)
    model = Simulation(statistic, request.options, data, partial(_simulated, generator, request.mle))
    seed = request.seed if generator.seeded else None
    t0, t, names = model.run(request.count, seed)
    return Boot(
        t0,
        t,
        seed=seed,
        title=request.title,
        source=Source("a parametric bootstrap simulates its data"),
        names=names,
        acceleration=_acceleration_from_l(request, len(model.data), len(t0)),
        dropped=dropped,
    )


def boot(
    data: Any,
    statistic: Any,
    R: int,
    sim: str = "ordinary",
    stype: str = "i",
    strata: Any = None,
    cluster: Any = None,
    importance: Any = None,
    L: Any = None,
    m: Any = 0,
    ran_gen: Callable[..., Any] | None = None,
    mle: Any = None,
    seed: Seed = None,
    *,
    nan_policy: str = "raise",
    **statistic_kwargs: Any,
) -> Boot:
    """`R` bootstrap replicates of a statistic of the rows of `data`, like R's `boot`.

    `statistic` is "mean", "sum", "var", "std", "median", "corr" or "cov"; one from `gd.stats`; a list of
    those, which share their draws; or a function `f(data, i, **statistic_kwargs)`. The built-in ones work on
    the shards where they are. A function needs the whole sample, so each worker gets a copy. Its `i` holds
    indices, or with `stype` "f" or "w", each row's frequency or weight.

    `sim` is "ordinary", "balanced", "antithetic", "permutation", "bayesian", "poisson", or "parametric",
    where the statistic is `f(ran_gen(data, mle, rng))`. `strata` are resampled apart, and a `cluster` is
    drawn whole; each is a column or an array of labels, and takes a few integers of memory for each row. A
    function with a `draw` parameter also gets the number of the cluster draw behind each index. `importance`
    gives rows unequal chances, `L` supplies influence values, and `m` draws more rows for a third argument.

    `nan_policy="omit"` resamples a copy of the complete rows, and the result's `n_dropped` counts the others.
    Without it, a missing value is an error in a built-in statistic, and reaches a function as it is.

    The same `seed` gives the same draws on any layout, backend and device.
    """
    count = checked_integer("R", R, 1, MOST_REPLICATES)
    sim, stype = checked_choice("sim", sim, SIMS), checked_choice("stype", stype, STYPES)
    options = (
        strata,
        cluster,
        importance,
        L,
        m,
        ran_gen,
        mle,
        resolve_seed(seed),
        omits(nan_policy),
        statistic_kwargs,
    )
    request = _Request(count, sim, stype, *options)
    request.check_combination()
    if not callable(statistic):
        return _built_in(data, as_statistic(statistic), request)
    if sim == "parametric":
        return _parametric(data, statistic, request, seed is not None)
    check_takes_indices(statistic)
    return _own_function(data, statistic, request)
