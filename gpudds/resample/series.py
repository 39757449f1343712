"""Bootstraps of time series (Davison and Hinkley 1997, chapter 8)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import NormalDist
from typing import Any

import numpy as np

from gpudds.containers.observations import observations
from gpudds.containers.seeds import Seed, key_of, resolve_seed
from gpudds.resample.design import Units, make_design
from gpudds.resample.functions import Generators, whole_sample
from gpudds.resample.result import MOST_REPLICATES, Boot, names_to_report
from gpudds.resample.sample import Sample
from gpudds.resample.schemes import ByIndices, Ordinary
from gpudds.resample.simulation import Generator, Simulation, take_rows
from gpudds.resample.sources import Draws, Source, estimate
from gpudds.resample.statistics.base import Statistic
from gpudds.resample.statistics.named import as_statistic
from gpudds.resample.strata import chosen_counts, consecutive
from gpudds.resample.table import Table
from gpudds.runtime.arguments import checked_choice, checked_flag, checked_integer, checked_number
from gpudds_kernels.arrays import Array
from gpudds_kernels.operations import Key
from gpudds_kernels.resampling import count_fixed_blocks, fill_fixed_blocks, fill_geometric_blocks

SIMS = ("fixed", "geometric", "geom", "model", "scramble")


@dataclass(frozen=True)
class Blocks(ByIndices):
    """Runs of consecutive rows from random starts: of one length (Kunsch 1989), or of geometric lengths with
    that mean (Politis and Romano 1994). With `wrap`, the series is a circle, so no row is rarer."""

    block: float
    geometric: bool
    wrap: bool
    length: int

    name = "blocks"

    @property
    def least_span(self) -> int:
        return super().least_span if self.geometric else 2 * -(-self.length // int(self.block))

    @property
    def _choices(self) -> int:
        return self.size(0) - (0 if self.wrap else int(self.block) - 1)

    def stratum_weights(self, stratum: int, units: np.ndarray, replicates: np.ndarray) -> Array:
        if self.geometric:
            return super().stratum_weights(stratum, units, replicates)
        rows, shape = range(units[0], units[-1] + 1), (self.size(0), self.length, int(self.block))
        count = partial(count_fixed_blocks, rows, *shape, self._choices, self.key)
        return chosen_counts(count, len(rows), None if consecutive(units) else units - rows.start, replicates)

    def _draw(self, offsets: np.ndarray, key: Key, replicates: np.ndarray) -> np.ndarray:
        n, block, rows = int(offsets[-1]), int(self.block), np.empty((len(replicates), self.length), np.int64)
        if self.geometric:
            fill_geometric_blocks(rows, n, self.block, key, replicates)
        else:
            fill_fixed_blocks(rows, n, block, self._choices, key, replicates)
        return rows


class _SeriesDraws(Draws):
    """Influence values assume independent rows, so a series has none."""

    def __init__(self, blocks: Blocks) -> None:
        super().__init__(blocks, Units(blocks.offsets, None, None))
        self.reason = "a time series' rows are dependent"

    acceleration = Source.acceleration

    def detached(self) -> Source:
        return self


def _with_times(data: Any, series: Any) -> Any:
    """A pandas series of the original length keeps the original times, as R's does."""
    return series.set_axis(data.index) if hasattr(data, "iloc") and len(series) == len(data) else series


def _of_blocks(blocks: Blocks, generator: Generator | None, arguments: Any, data: Any, replicate: int) -> Any:
    series = _with_times(data, take_rows(data, blocks.indices(np.array([replicate]))[0]))
    return series if generator is None else generator(replicate, series, blocks.length, arguments)


def _of_model(generator: Generator, length: int, arguments: Any, data: Any, replicate: int) -> Any:
    return generator(replicate, data, length, arguments)


@dataclass(frozen=True)
class _Scrambler:
    """Algorithm 8.1: a series with the same mean and, on average, periodogram, from random phases."""

    generators: Generators
    mean: float
    spectrum: np.ndarray
    ordered: np.ndarray | None
    """The values to put back in the scrambled ranks' order, if their normal scores were scrambled."""

    @classmethod
    def of(cls, data: Any, norm: bool, key: Key) -> "_Scrambler":
        rows = observations(data)
        if rows.p != 1:
            raise ValueError(f'sim="scramble" takes a single series, not {rows.p} columns')
        rows.check_finite()
        values = scores = rows.sample(rows.n)[:, 0]
        ordered = None if norm else np.sort(values)
        if ordered is not None:
            ranks = (ordered.searchsorted(values) + ordered.searchsorted(values, "right") + 1) / 2
            scores = np.vectorize(NormalDist().inv_cdf)(ranks / (rows.n + 1))
        return cls(Generators(key), scores.mean(), np.fft.fft(scores - scores.mean()), ordered)

    def __call__(self, data: Any, replicate: int) -> Any:
        phases = np.exp(2j * np.pi * self.generators.of(replicate).random(len(self.spectrum)))
        series = self.mean + np.sqrt(2) * np.fft.ifft(phases * self.spectrum).real
        if self.ordered is not None:
            series[series.argsort()] = self.ordered
        if not hasattr(data, "iloc"):
            return series.reshape(data.shape) if isinstance(data, np.ndarray) else series
        scrambled = data.astype(float)
        scrambled.iloc[:] = series.reshape(data.shape)
        return scrambled


def _estimate(
    statistic: Statistic, data: Any, blocks: Blocks | None = None, count: int = 0
) -> tuple[np.ndarray, Any]:
    table = Table(data)
    design = make_design(table.n)
    found = estimate(statistic, Sample(table, design, blocks or Ordinary((0, 0), design.offsets), count))
    return found.values, names_to_report(found.names, table.names)


def _evaluated(statistic: Statistic, data: Any) -> Any:
    values, names = _estimate(statistic, data)
    return values[0] if names is None else dict(zip(names, values[0], strict=True))


def _refuse(sim: str, **unused: bool) -> None:
    if names := [name for name, given in unused.items() if given]:
        raise ValueError(f'{" and ".join(names)} cannot be used with sim="{sim}"')


def tsboot(
    series: Any,
    statistic: Any,
    R: int,
    l: float | None = None,  # noqa: E741
    sim: str = "fixed",
    seed: Seed = None,
    *,
    endcorr: bool = True,
    n_sim: int | None = None,
    ran_gen: Callable[..., Any] | None = None,
    ran_args: Any = None,
    norm: bool = True,
    **statistic_kwargs: Any,
) -> Boot:
    """`R` replicates of a statistic of a time series with a row for each time, like R's `tsboot`.

    `statistic` is a built-in one, or a function `f(series, **statistic_kwargs)`. The replicates have `n_sim`
    rows, by default as many as the series. `sim` is one of:

    - "fixed": blocks of `l` rows, which wrap around the end unless `endcorr=False`;
    - "geometric": blocks of random length with mean `l`, the stationary bootstrap;
    - "model": `ran_gen(series, n_sim, ran_args, rng)`. Given with blocks, it is applied to each resample;
    - "scramble": random phases. With `norm=False` the ranks are scrambled, and the values kept.

    A built-in statistic of plain blocks works on the shards. Otherwise each worker gets the whole series.
    """
    count, sim = checked_integer("R", R, 1, MOST_REPLICATES), checked_choice("sim", sim, SIMS)
    endcorr, norm = checked_flag("endcorr", endcorr), checked_flag("norm", norm)
    in_blocks, generated = sim not in ("model", "scramble"), sim == "model" or ran_gen is not None
    _refuse(
        sim,
        l=l is not None and not in_blocks,
        endcorr=not endcorr and sim != "fixed",
        norm=not norm and sim != "scramble",
    )
    if sim == "scramble":
        _refuse(sim, n_sim=n_sim is not None, ran_gen=generated)
    if in_blocks and l is None:
        raise ValueError(f'sim="{sim}" needs l, the length of a block')
    if ran_args is not None and not generated:
        raise ValueError("ran_args needs ran_gen")
    built_in = None if callable(statistic) else as_statistic(statistic)
    if built_in and (statistic_kwargs or built_in.group_sources()):
        raise ValueError("tsboot takes a built-in statistic with no keyword arguments, and not a comparison")
    recorded = resolve_seed(seed)
    key = key_of(recorded)
    generator = Generator.of(ran_gen, "series, n_sim, ran_args", key, seed is not None) if generated else None
    on_shards = built_in is not None and in_blocks and not generated and n_sim is None
    table = Table(series if on_shards else whole_sample(series))
    length = table.n if n_sim is None else checked_integer("n_sim", n_sim, 1)

    source = Source("the replicates are simulated")
    simulate: Callable[[Any, int], Any]
    if in_blocks:
        block = checked_integer("l", l, 1, table.n) if sim == "fixed" else checked_number("l", l, 1)
        if block > table.n:
            raise ValueError(f"l must be from 1 to {table.n}, not {l}")
        blocks = Blocks(key, np.array([0, table.n]), block, sim != "fixed", endcorr, length)
        source = source if generated else _SeriesDraws(blocks)
        title = f"BLOCK BOOTSTRAP FOR TIME SERIES, {'FIXED' if sim == 'fixed' else 'MEAN'} LENGTH {block:g}"
        if built_in and on_shards:
            values, names = _estimate(built_in, table.data, blocks, count)
            return Boot(values[0], values[1:], seed=recorded, title=title, source=source, names=names)
        simulate = partial(_of_blocks, blocks, generator, ran_args)
    elif generator is not None:
        title, simulate = (
            "MODEL-BASED BOOTSTRAP FOR TIME SERIES",
            partial(_of_model, generator, length, ran_args),
        )
    else:
        title, simulate = "PHASE-SCRAMBLED BOOTSTRAP FOR TIME SERIES", _Scrambler.of(table.data, norm, key)
    function = partial(_evaluated, built_in) if built_in else statistic
    used_seed = recorded if generator is None or generator.seeded else None
    t0, t, names = Simulation(function, statistic_kwargs, table.data, simulate).run(count, used_seed)
    return Boot(t0, t, seed=used_seed, title=title, source=source, names=names)
