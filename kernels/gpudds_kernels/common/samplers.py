"""Turn random words into uniform, normal, bounded and binomial draws. Never compile these with fast-math."""

import math

import numpy as np
from numba.extending import register_jitable

from gpudds_kernels.common.philox import HALF, INTEGERS, LOW, SPLIT, Key, Word, random_words

LEAST_REJECTION_MEAN = 10.0

NORMAL_CENTRE = 0.425
"""`central_normal` serves probabilities within this of one half, and `tail_normal` the rest."""


@register_jitable
def uniform(word: Word) -> float:
    """A multiple of 2^-53 in [0, 1)."""
    return np.float64(np.int64(word >> np.uint64(11))) * 2.0**-53


@register_jitable
def centred_uniform(word: Word) -> float:
    """A value strictly between -1/2 and 1/2, symmetric about 0."""
    return (uniform(word) - 0.5) + 2.0**-54


@register_jitable(forceinline=True)
def _polynomial(x: float, c: tuple[float, ...]) -> float:
    return ((((((c[7] * x + c[6]) * x + c[5]) * x + c[4]) * x + c[3]) * x + c[2]) * x + c[1]) * x + c[0]


# The normal quantile's rational approximations (Wichura 1988, AS 241), lowest power first.
# fmt: off
_CENTRE_ABOVE = (3.3871328727963666080, 133.14166789178437745, 1971.5909503065514427, 13731.693765509461125,
                 45921.953931549871457, 67265.770927008700853, 33430.575583588128105, 2509.0809287301226727)
_CENTRE_BELOW = (1.0, 42.313330701600911252, 687.18700749205790830, 5394.1960214247511077,
                 21213.794301586595867, 39307.895800092710610, 28729.085735721942674, 5226.4952788528545610)
_NEAR_ABOVE = (1.42343711074968357734, 4.63033784615654529590, 5.76949722146069140550, 3.64784832476320460504,
               1.27045825245236838258, 0.241780725177450611770, 2.27238449892691845833e-2,
               7.74545014278341407640e-4)
_NEAR_BELOW = (1.0, 2.05319162663775882187, 1.67638483018380384940, 0.689767334985100004550,
               0.148103976427480074590, 1.51986665636164571966e-2, 5.47593808499534494600e-4,
               1.05075007164441684324e-9)
_FAR_ABOVE = (6.65790464350110377720, 5.46378491116411436990, 1.78482653991729133580, 0.296560571828504891230,
              2.65321895265761230930e-2, 1.24266094738807843860e-3, 2.71155556874348757815e-5,
              2.01033439929228813265e-7)
_FAR_BELOW = (1.0, 0.599832206555887937690, 0.136929880922735805310, 1.48753612908506148525e-2,
              7.86869131145613259100e-4, 1.84631831751005468180e-5, 1.42151175831644588870e-7,
              2.04426310338993978564e-15)
# fmt: on


@register_jitable(forceinline=True)
def central_normal(q: float) -> float:
    r = 0.180625 - q * q
    return q * _polynomial(r, _CENTRE_ABOVE) / _polynomial(r, _CENTRE_BELOW)


@register_jitable
def tail_normal(q: float) -> float:
    r = math.sqrt(-math.log(0.5 - abs(q)))
    if r <= 5.0:
        return math.copysign(_polynomial(r - 1.6, _NEAR_ABOVE) / _polynomial(r - 1.6, _NEAR_BELOW), q)
    return math.copysign(_polynomial(r - 5.0, _FAR_ABOVE) / _polynomial(r - 5.0, _FAR_BELOW), q)


@register_jitable
def normal(word: Word) -> float:
    """A standard normal draw, by inversion: one word gives one value, so position alone fixes it."""
    q = centred_uniform(word)
    return central_normal(q) if abs(q) <= NORMAL_CENTRE else tail_normal(q)


@register_jitable
def _wide_product(a: Word, b: Word) -> tuple[Word, Word]:
    """The high and low words of a * b."""
    low = (a & LOW) * (b & LOW)
    middle = (a >> HALF) * (b & LOW) + (low >> HALF)
    cross = (a & LOW) * (b >> HALF) + (middle & LOW)
    return (a >> HALF) * (b >> HALF) + (middle >> HALF) + (cross >> HALF), (cross << HALF) | (low & LOW)


@register_jitable
def below(word: Word, bound: Word, key: Key, purpose: int, replicate: int, position: int) -> Word:
    """An unbiased integer below `bound` (Lemire 2019) from `word`, the stream's word at `position`.

    A word is rejected with probability under bound / 2^64. Its replacements come from later calls at the
    node `position`, which `stream_words` never makes.
    """
    value, fraction = _wide_product(word, bound)
    if fraction < bound:
        rejected = (~bound + np.uint64(1)) % bound
        call = 1
        while fraction < rejected:
            value, fraction = _wide_product(random_words(key, purpose, replicate, position, call)[0], bound)
            call += 1
    return value


@register_jitable(forceinline=True)
def stream_words(key: Key, purpose: int, replicate: int, pair: int) -> tuple[Word, Word]:
    """The words at positions 2 * pair and 2 * pair + 1 of a stream."""
    return random_words(key, purpose, replicate, pair, 0)


@register_jitable
def integer(word: Word, bound: Word, key: Key, position: int) -> Word:
    """Element `position` of the stream of integers below `bound`, from that position's word."""
    return below(word, bound, key, INTEGERS, 0, position)


@register_jitable
def _stirling_error(k: float) -> float:
    """log(k!) less Stirling's (k + 1/2) log(k + 1) - (k + 1) + log(2 pi) / 2."""
    z = k + 1.0
    if k < 30.0:
        return math.lgamma(z) - ((k + 0.5) * math.log(z) - z + 0.9189385332046727)
    w = 1.0 / (z * z)
    return (1.0 / 12.0 - (1.0 / 360.0 - (1.0 / 1260.0 - w / 1680.0) * w) * w) / z


@register_jitable
def log_mass_ratio(k: float, mode: float, n: float, odds: float) -> float:
    """log(P(k) / P(mode)), in a form that keeps its digits when n is large."""
    step = k - mode
    return (
        step * math.log(odds * (n - k + 1.0) / (k + 1.0))
        - (mode + 0.5) * math.log1p(step / (mode + 1.0))
        + (n - mode + 0.5) * math.log1p(step / (n - k + 1.0))
        + (_stirling_error(mode) - _stirling_error(k))
        + (_stirling_error(n - mode) - _stirling_error(n - k))
    )


@register_jitable(forceinline=True, error_model="numpy")
def log_ratio_bounds(distance: float, variance: float) -> tuple[float, float]:
    """Bounds on `log_mass_ratio` that need no logarithm (Kachitvichyanukul and Schmeiser 1988, step 5.2)."""
    scaled = distance / variance
    slack = scaled * (((distance / 3.0 + 0.625) * distance + 1.0 / 6.0) / variance + 0.5) + 1e-9
    slack = slack if scaled < 0.25 else math.inf
    return -0.5 * distance * scaled - slack, -0.5 * distance * scaled + slack


@register_jitable(forceinline=True, error_model="numpy")
def proposal(n: float, p: float, first: Word, second: Word) -> tuple[float, float, bool]:
    """One try of BTRS: a real to round down, its height under the hat, and whether the squeeze accepts it."""
    spread = math.sqrt(n * p * (1.0 - p))
    b = 1.15 + 2.53 * spread
    a = -0.0873 + 0.0248 * b + 0.01 * p
    u = centred_uniform(first)
    v = 1.0 - uniform(second)
    edge = 0.5 - abs(u)
    real = (2.0 * a / edge + b) * u + (n * p + 0.5)
    height = v * (2.83 + 5.1 / b) * spread / (a / (edge * edge) + b)
    return real, height, (edge >= 0.07) & (v <= 0.92 - 4.2 / b)


@register_jitable
def _binomial_by_rejection(n: float, p: float, key: Key, replicate: int, node: int) -> int:
    """Transformed rejection (Hormann 1993, BTRS), for n p >= 10."""
    call = 0
    while True:
        first, second = random_words(key, SPLIT, replicate, node, call)
        call += 1
        real, height, squeezed = proposal(n, p, first, second)
        if real < 0.0 or real >= n + 1.0:
            continue
        k = int(real)
        if squeezed:
            return k
        level, mode = math.log(height), float(int((n + 1.0) * p))
        low, high = log_ratio_bounds(abs(k - mode), n * p * (1.0 - p))
        if level < low or (level <= high and level <= log_mass_ratio(float(k), mode, n, p / (1.0 - p))):
            return k


@register_jitable
def _binomial_by_inversion(n: float, p: float, key: Key, replicate: int, node: int) -> int:
    u = uniform(random_words(key, SPLIT, replicate, node, 0)[0])
    odds = p / (1.0 - p)
    mass = math.exp(n * math.log1p(-p))
    k = 0
    # Rounding can leave u above the whole mass; the search then ends where the terms stop counting.
    while u >= mass and k < n and mass > 1e-18:
        u -= mass
        k += 1
        mass *= odds * (n - k + 1.0) / k
    return k


@register_jitable
def binomial(trials: int, p: float, key: Key, replicate: int, node: int) -> int:
    """The number of successes in `trials`, for 0 <= p <= 1/2."""
    n = float(trials)
    if n * p >= LEAST_REJECTION_MEAN:
        return _binomial_by_rejection(n, p, key, replicate, node)
    return _binomial_by_inversion(n, p, key, replicate, node)
