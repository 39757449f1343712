"""The links and families of generalised linear models, for one row.

`exp` and `log` are written out, with no call and no table, so that a loop over rows compiles to vectors.
"""

import math

import numpy as np
from numba.extending import register_jitable

from gpudds_kernels.glm_operations import (
    BINOMIAL,
    CAUCHIT,
    DEVIANCE,
    FITTED,
    GAMMA,
    GAUSSIAN,
    IDENTITY,
    INVERSE,
    INVERSE_SQUARE,
    LEVEL,
    LOG,
    LOGIT,
    MEAN,
    PEARSON,
    POISSON,
    PROBIT,
    SATURATED,
    SLOPE,
    SQRT,
    WORKING,
)

inlined = register_jitable(forceinline=True)

_LOG_2_HIGH = math.floor(math.log(2) * 2**32) / 2**32
_LOG_2_LOW = 1.9082149292705877e-10
_ROUNDER = 1.5 * 2.0**52
"""Adding this leaves the nearest integer in the low bits."""

_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_ROOT_HALF, _ROOT_TWO_PI = math.sqrt(0.5), math.sqrt(2 * math.pi)

_STIRLING_FROM = 32
_SMALL_PEAKS = np.array([k * math.log(max(k, 1)) - k - math.lgamma(k + 1) for k in range(_STIRLING_FROM)])


@inlined
def _clipped(x: float, low: float, high: float) -> float:
    """A NaN stays NaN."""
    x = low if x < low else x
    return high if x > high else x


@inlined
def _small_expm1(r: float) -> float:
    """Taylor's series, for |r| up to log(2) / 2."""
    high = 1 / 362880 + r * (1 / 3628800 + r * (1 / 39916800 + r * (1 / 479001600 + r * (1 / 6227020800))))
    middle = 1 / 120 + r * (1 / 720 + r * (1 / 5040 + r * (1 / 40320 + r * high)))
    return r + r * r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * middle)))


@inlined
def exp(x: float) -> float:
    """It stops falling at -700."""
    within = _clipped(x, -700.0, 709.0)
    shifted = within * (1 / _LOG_2_HIGH) + _ROUNDER
    k = shifted - _ROUNDER
    power = np.int64(((np.float64(shifted).view(np.int64) + 1023) & 2047) << 52).view(np.float64)
    value = (1.0 + _small_expm1((within - k * _LOG_2_HIGH) - k * _LOG_2_LOW)) * power
    return math.inf if x > 709.0 else value


@inlined
def log(x: float) -> float:
    """For a positive `x`. At 0 it is finite, so that `x * log(x)` vanishes there."""
    bits = np.float64(x).view(np.int64)
    k = (bits - _ROOT_HALF_BITS) >> 52
    m = np.int64(bits - (k << 52)).view(np.float64)
    s = (m - 1.0) / (m + 1.0)
    q = s * s
    high = 2 / 13 + q * (2 / 15 + q * (2 / 17 + q * (2 / 19 + q * (2 / 21))))
    series = q * (2 / 3 + q * (2 / 5 + q * (2 / 7 + q * (2 / 9 + q * (2 / 11 + q * high)))))
    exponent = np.float64(np.int32(k))
    return exponent * _LOG_2_HIGH + (2.0 * s + (s * series + exponent * _LOG_2_LOW))


@inlined
def inverse_link(link: int, eta: float) -> tuple[float, float, float]:
    """The mean, one less the mean with its own digits, and the mean's derivative.

    Probabilities stop some 1e-130 from 0 and 1, so that their squares are still numbers.
    """
    if link == IDENTITY:
        return eta, 1.0 - eta, 1.0
    if link == LOG:
        mu = exp(_clipped(eta, -300.0, math.inf))
        return mu, 1.0 - mu, mu
    if link == INVERSE:
        mu = 1.0 / np.float64(eta)
        return mu, 1.0 - mu, -mu * mu
    if link == INVERSE_SQUARE:
        mu = 1.0 / math.sqrt(eta if eta > 0 else math.nan)
        return mu, 1.0 - mu, -0.5 * mu * mu * mu
    if link == SQRT:
        return eta * eta, 1.0 - eta * eta, 2.0 * eta
    if link == LOGIT:
        odds = exp(_clipped(eta, -300.0, 300.0))
        rest = 1.0 / (1.0 + odds)
        return odds * rest, rest, odds * rest * rest
    if link == PROBIT:
        size = _clipped(abs(eta), 0.0, 24.0)
        tail, slope = 0.5 * math.erfc(size * _ROOT_HALF), exp(-0.5 * size * size) * (1 / _ROOT_TWO_PI)
    elif link == CAUCHIT:
        tail, slope = math.atan2(1.0, abs(eta)) / math.pi, 1.0 / (math.pi * (1.0 + eta * eta))
    else:
        hazard = exp(_clipped(eta, -300.0, 5.7))
        rest = exp(-hazard)
        return (-_small_expm1(-hazard) if hazard < 0.3 else 1.0 - rest), rest, hazard * rest
    return (tail if eta < 0 else 1.0 - tail), (1.0 - tail if eta < 0 else tail), slope


@inlined
def spread(family: int, y: float, mu: float, rest: float) -> tuple[float, float, float]:
    """`y - mu`, the variance function, and the unit deviance. A mean out of range has a NaN variance."""
    if family == GAUSSIAN:
        return y - mu, 1.0, (y - mu) * (y - mu)
    mu = mu if mu > 0 else math.nan
    if family == BINOMIAL:
        rest = rest if rest > 0 else math.nan
        half = y * log(y / mu) + (1.0 - y) * log((1.0 - y) / rest)
        return y * rest - (1.0 - y) * mu, mu * rest, 2.0 * half
    if family == POISSON:
        return y - mu, mu, 2.0 * (y * log(y / mu) - (y - mu))
    if family == GAMMA:
        ratio = y / mu
        return y - mu, mu * mu, 2.0 * ((ratio - 1.0) - log(ratio))
    return y - mu, mu * mu * mu, (y / mu - 1.0) * (y / mu - 1.0) / y


@inlined
def scoring_terms(
    family: int, y: float, weight: float, eta: float, mu: float, rest: float, slope: float
) -> tuple[float, float, float, float]:
    """A signed root of the working weight, the Pearson residual, the deviance, and the size of the terms."""
    gap, variance, deviance = spread(family, y, mu, rest)
    scale = math.sqrt(weight / np.float64(variance))
    root, reach = scale * slope, scale * mu
    size = (weight if family == BINOMIAL else reach * reach) + (root * eta) * (root * eta)
    deviance = weight * deviance if size < math.inf else math.inf
    if weight > 0:
        return root, scale * gap, deviance, size
    return 0.0, 0.0, 0.0, 0.0


@inlined
def checked_predictor(link: int, eta: float) -> float:
    """NaN, where the square root's inverse would fold back."""
    return math.nan if link == SQRT and eta <= 0 else eta


@inlined
def starting_predictor(link: int, mode: int, y: float, mean: float, level: float) -> float:
    """The link of a value near the response, for the links of an unbounded mean, or else `level`."""
    mu = 0.9 * y + 0.1 * mean
    if mode == LEVEL or link > SQRT or not mu * mean > 0:
        return level
    if link <= LOG:
        return mu if link == IDENTITY else log(mu)
    return math.sqrt(mu) if link == SQRT else 1.0 / mu if link == INVERSE else 1.0 / (mu * mu)


@inlined
def working_value(mode: int, root: float, pearson: float, predictor: float) -> float:
    """The weighted value to regress on the design. A start has no coefficients for its `predictor` yet."""
    return pearson if mode == FITTED else root * predictor + (0.0 if mode == LEVEL else pearson)


@register_jitable
def poisson_peak(count: float) -> float:
    """The log density of a count at its own mean, `count * log(count) - count - log(count!)`."""
    if count >= _STIRLING_FROM:
        q = 1.0 / (count * count)
        return -0.5 * log(2 * math.pi * count) - (1 / 12 - q * (1 / 360 - q * (1 / 1260 - q / 1680))) / count
    if count == int(count):
        return _SMALL_PEAKS[int(count)]
    return count * log(count) - count - math.lgamma(count + 1.0)


@inlined
def _saturated(family: int, y: float, weight: float, trials: float) -> float:
    """The part of the log-likelihood that neither the deviance nor the dispersion holds."""
    if not weight > 0:
        return 0.0
    if family == GAUSSIAN:
        return 0.5 * log(weight)
    if family == POISSON:
        return weight * poisson_peak(y)
    if family != BINOMIAL:
        return -weight * log(y) * (1.0 if family == GAMMA else 1.5)
    if y == 0 or y == 1:
        return 0.0
    ways = poisson_peak(trials * y) + poisson_peak(trials * (1.0 - y)) - poisson_peak(trials)
    return weight / trials * ways


@inlined
def row_value(family: int, link: int, what: int, eta: float, y: float, weight: float) -> float:
    if what == SATURATED:
        return _saturated(family, y, weight, eta)
    mu, rest, slope = inverse_link(link, eta)
    if what == MEAN or what == SLOPE:  # noqa: SIM109 (CUDA has no `in`)
        return mu if what == MEAN else slope
    gap, variance, deviance = spread(family, y, mu, rest)
    if what == DEVIANCE:
        return math.copysign(math.sqrt(weight * _clipped(deviance, 0.0, math.inf)), gap) + 0.0 * gap
    if what == PEARSON:
        return gap * math.sqrt(weight / np.float64(variance))
    return gap / np.float64(slope) if what == WORKING else gap
