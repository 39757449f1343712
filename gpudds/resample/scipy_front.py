"""`gd.bootstrap`: the arguments, result and interval formulas of `scipy.stats.bootstrap`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from gpudds.containers.conversion import local_data
from gpudds.containers.creation import asarray
from gpudds.containers.darray import DArray, checked_axis
from gpudds.containers.dask_arrays import is_dask_array
from gpudds.containers.seeds import resolve_seed
from gpudds.resample.batched import Batched
from gpudds.resample.errors import BootWarning, warn
from gpudds.resample.functions import check_fits, parameters_of
from gpudds.resample.fused import Fused, fused_name
from gpudds.resample.intervals import bca_levels
from gpudds.resample.result import MOST_REPLICATES
from gpudds.runtime.selection import current_backend
from gpudds_kernels.arrays import is_cuda, to_host

ALTERNATIVES = ("two-sided", "less", "greater")
METHODS = ("percentile", "basic", "bca")


class ConfidenceInterval(NamedTuple):
    low: Any
    high: Any


@dataclass
class BootstrapResult:
    confidence_interval: ConfidenceInterval
    bootstrap_distribution: np.ndarray
    """The statistic's shape, followed by an axis of resamples."""
    standard_error: Any
    method: str = field(default="", repr=False, compare=False)
    """The method that was really used: "percentile" where BCa is undefined, or "mixed" if outputs differ."""
    seed: int | None = field(default=None, repr=False, compare=False)
    """As `rng`, it repeats this call's draws."""


def _whole(value: Any, least: float, message: str) -> int:
    if value != int(value) or value < least:
        raise ValueError(message)
    return int(value)


def _choice(name: str, value: Any, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value.lower() not in choices:
        raise ValueError(
            f"`{name}` must be {'in' if name == 'method' else 'one of'} {choices}, not {value!r}"
        )
    return value.lower()


def _seed(rng: Any, random_state: Any) -> int:
    if rng is not None and random_state is not None:
        raise TypeError("bootstrap() got multiple values for argument now known as `rng`; give just one")
    source = random_state if rng is None else rng
    # As in SciPy, a script that relies on `np.random.seed` stays repeatable.
    if source is None or source is np.random or isinstance(source, np.random.RandomState):
        return current_backend().agree(int((source or np.random).randint(1 << 63, dtype=np.uint64)))
    return resolve_seed(
        int(source) if isinstance(source, int | np.integer) else np.random.default_rng(source)
    )


def _as_array(sample: Any) -> Any:
    if isinstance(sample, DArray) or is_cuda(sample):
        return sample
    if is_dask_array(sample):
        return asarray(sample)
    # This refuses masked values and sparse matrices, which NumPy would misread, and takes tensors.
    special = np.ma.is_masked(sample) or hasattr(sample, "tocsr")
    tensor = hasattr(sample, "__dlpack_device__") and not isinstance(sample, np.ndarray)
    return local_data(sample)[0] if special or tensor else np.asarray(sample)


def _checked_samples(data: Any, axis: int, paired: bool) -> tuple[list[Any], int, tuple[int, ...]]:
    """The samples, the axis of observations counted from the end, and the shape of the other axes."""
    if not hasattr(data, "__len__"):
        raise ValueError("`data` must be a sequence of samples.")
    if not len(data):
        raise ValueError("`data` must contain at least one sample.")
    if getattr(data, "ndim", 2) < 2 or any(np.isscalar(sample) for sample in data):
        raise ValueError("`data` must be a sequence of samples; pass one sample as (x,).")
    samples = [_as_array(sample) for sample in data]
    ndim = max(max(sample.ndim for sample in samples), 1)
    axis = checked_axis(axis, ndim)
    shapes = [(1,) * (ndim - sample.ndim) + sample.shape for sample in samples]
    try:
        others = np.broadcast_shapes(*(shape[:axis] + shape[axis + 1 :] for shape in shapes))
    except ValueError as error:
        raise ValueError(f"Array shapes are incompatible for broadcasting: {shapes}") from error
    if min(shape[axis] for shape in shapes) < 2:
        raise ValueError("each sample in `data` must contain two or more observations along `axis`.")
    if paired and len({shape[axis] for shape in shapes}) > 1:
        raise ValueError("When `paired is True`, all samples must have the same length along `axis`")
    return samples, axis - ndim, others


def _earlier_distribution(result: Any, count: int) -> np.ndarray | None:
    if result is not None and not hasattr(result, "bootstrap_distribution"):
        raise ValueError("`bootstrap_result` must have attribute `bootstrap_distribution'")
    if result is not None and np.size(result.bootstrap_distribution):
        return np.atleast_1d(to_host(result.bootstrap_distribution))
    if not count:
        raise ValueError(
            "Either `bootstrap_result.bootstrap_distribution.size` or `n_resamples` must be positive."
        )
    return None


class _Run(NamedTuple):
    estimate: np.ndarray
    """In the statistic's own shape."""
    replicates: np.ndarray
    """(resamples, outputs)."""
    acceleration: Callable[[int], np.ndarray]
    """From the number of resamples in all."""


def _run_fused(name: str, sample: Any, axis: int, others: tuple[int, ...], count: int, seed: int) -> _Run:
    if axis != -sample.ndim:
        sample = np.moveaxis(sample, axis, 0)
    fused = Fused.run(name, sample.reshape(len(sample), -1) if sample.ndim > 2 else sample, count, seed)
    t0, t = fused.as_numpy_rounds()
    return _Run(t0.reshape(others), t[:count], lambda resamples: fused.acceleration())


def _gathered(samples: list[Any], axis: int, others: tuple[int, ...]) -> list[np.ndarray]:
    sizes = [sample.shape[axis] * prod(others) * sample.dtype.itemsize for sample in samples]
    check_fits(sum(sample.shape[axis] for sample in samples), sum(sizes))
    moved = [np.moveaxis(to_host(sample), axis, -1) for sample in samples]
    return [np.broadcast_to(sample, (*others, sample.shape[-1])).copy() for sample in moved]


def _run_batched(batched: Batched, count: int, seed: int, needs_estimate: bool) -> _Run:
    estimate = batched.of_sample(as_batch=not needs_estimate)
    replicates = batched.replicates(seed, count, estimate.shape) if count else np.empty((0, estimate.size))
    return _Run(estimate, replicates, partial(batched.acceleration, estimate.shape))


@cache
def _warning() -> type[Warning]:
    """A filter for SciPy's warning or for ours catches it. SciPy's statistics take a second to import."""
    from scipy.stats import DegenerateDataWarning

    return type("DegenerateDataWarning", (DegenerateDataWarning, BootWarning), {"__module__": __name__})


def _bca(t: np.ndarray, t0: np.ndarray, acceleration: np.ndarray, alpha: float) -> np.ndarray:
    """(outputs, 2): the levels of the interval's ends, or NaN. A tie with the estimate is half below it."""
    shares = np.count_nonzero(t < t0[:, None], axis=1) + np.count_nonzero(t <= t0[:, None], axis=1)
    tails, undefined = (alpha, 1 - alpha), [np.nan, np.nan]
    if not 0 < alpha < 1 or alpha + 1 == 1:
        return np.full((len(t), 2), np.nan)
    each = zip((shares / (2 * t.shape[1])).tolist(), acceleration.tolist(), strict=True)
    return np.array([bca_levels(share, a, tails) or undefined for share, a in each])


def _quantiles(t: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """NumPy's linear kind, with levels of its own for each row."""
    ordered, ranks = np.sort(t, axis=1), levels * (t.shape[1] - 1)
    rows = np.arange(len(t))[:, None]
    lower, upper = (ordered[rows, end(ranks).astype(np.int64)] for end in (np.floor, np.ceil))
    values = np.where(lower == upper, lower, (1 - ranks % 1) * lower + ranks % 1 * upper)
    return np.where(np.isnan(ordered[:, -1:]), np.nan, values)


def _interval(run: _Run, t: np.ndarray, method: str, alpha: float) -> tuple[np.ndarray, str]:
    """(outputs, 2), and the method that gave it."""
    t0, levels, used = run.estimate.ravel(), np.tile([alpha, 1 - alpha], (len(t), 1)), method
    if failed := np.count_nonzero(~np.isfinite(t).all(axis=0)):
        warn(f"{failed} of {t.shape[1]} resamples are not finite; a NaN makes its interval NaN", _warning())
    if method == "bca":
        corrected = _bca(t, t0, run.acceleration(t.shape[1]), alpha)
        undefined = np.isnan(corrected[:, 0])
        levels[~undefined], used = corrected[~undefined], "BCa"
        if undefined.any():
            used = "percentile" if undefined.all() else "mixed"
            which = f" for {undefined.sum()} of {len(t)} outputs" * (len(t) > 1)
            warn(
                f"The BCa confidence interval cannot be calculated{which}, so it is a percentile interval. "
                "That happens when the statistic is a minimum, or when ties fix its value.",
                _warning(),
            )
    with np.errstate(all="ignore"):
        ends = _quantiles(t, levels)
        return 2 * t0[:, None] - ends[:, ::-1] if method == "basic" else ends, used


def _standard_errors(t: np.ndarray) -> np.ndarray:
    if t.shape[1] < 2:
        return np.full(len(t), np.nan)
    with np.errstate(all="ignore"):
        return np.std(t - t[:, :1], axis=1, ddof=1)  # The shift makes that of equal values exactly 0.


def bootstrap(
    data: Any,
    statistic: Callable[..., Any],
    *,
    n_resamples: int = 9999,
    batch: int | None = None,
    vectorized: bool | None = None,
    paired: bool = False,
    axis: int = 0,
    confidence_level: float = 0.95,
    alternative: str = "two-sided",
    method: str = "BCa",
    bootstrap_result: Any = None,
    rng: Any = None,
    random_state: Any = None,
) -> BootstrapResult:
    """`scipy.stats.bootstrap`, in bounded memory: a confidence interval for a statistic of some samples.

    `np.mean`, `np.median`, `np.var` and `np.std` run as built-in statistics, on the shards where they are.
    Any other function needs the whole samples; if it takes `axis`, it gets `batch` resamples at a time, by
    default some 260,000 values. Where BCa is undefined, it warns and gives a percentile interval.
    """
    if not callable(statistic):
        raise TypeError(f"`statistic` must be a function, not {statistic!r}; gd.boot takes built-in ones")
    if vectorized not in (True, False, None):
        raise ValueError("`vectorized` must be `True`, `False`, or `None`.")
    if paired not in (True, False):
        raise ValueError("`paired` must be `True` or `False`.")
    samples, axis, others = _checked_samples(
        data, _whole(axis, -np.inf, "`axis` must be an integer."), paired
    )
    level = float(confidence_level)
    if not 0 <= level <= 1:
        raise ValueError(f"`confidence_level` must be from 0 to 1, not {confidence_level}")
    alternative, method = (
        _choice("alternative", alternative, ALTERNATIVES),
        _choice("method", method, METHODS),
    )
    count = _whole(n_resamples, 0, "`n_resamples` must be a non-negative integer.")
    if count > MOST_REPLICATES:
        raise ValueError(f"`n_resamples` must be at most {MOST_REPLICATES}, not {count}")
    batch = None if batch is None else _whole(batch, 1, "`batch` must be a positive integer or None.")
    earlier, seed = _earlier_distribution(bootstrap_result, count), _seed(rng, random_state)
    # More resamples under the same seed must not repeat the earlier ones.
    own_seed = seed if earlier is None else seed + (earlier.shape[-1] << 128)

    name = fused_name(statistic)
    if name and len(samples) == 1 and samples[0].dtype.kind in "biuf":
        run = _run_fused(name, samples[0], axis, others, count, own_seed)
    else:
        vectorized = "axis" in parameters_of(statistic) if vectorized is None else bool(vectorized)
        batched = Batched(statistic, _gathered(samples, axis, others), bool(paired), vectorized, batch)
        run = _run_batched(batched, count, own_seed, method != "percentile")

    shape, t = run.estimate.shape, run.replicates.T
    if earlier is not None and earlier.shape[:-1] != shape:
        raise ValueError(f"`bootstrap_result` is for a statistic of shape {earlier.shape[:-1]}, not {shape}")
    t = np.ascontiguousarray(t if earlier is None else np.hstack([earlier.reshape(len(t), -1), t]))
    ends, used = _interval(run, t, method, (1 - level) / (2 if alternative == "two-sided" else 1))
    if alternative != "two-sided":
        side, bound = (0, -np.inf) if alternative == "less" else (1, np.inf)
        ends[:, side] = bound
    low, high, error = (values.reshape(shape)[()] for values in (*ends.T.copy(), _standard_errors(t)))
    return BootstrapResult(ConfidenceInterval(low, high), t.reshape(*shape, -1), error, used, seed)
