"""Independent weights of mean 1. Each depends only on the key, the replicate and the unit."""

import math

import numpy as np
from numba.extending import register_jitable

from gpudds_kernels.common.philox import WEIGHTS, Key, Word
from gpudds_kernels.common.samplers import centred_uniform, stream_words

# Beyond 17 the Poisson law has less mass than the uniform's resolution.
_MOST_COUNT = 17
_POISSON_CDF = np.cumsum([math.exp(-1) / math.factorial(k) for k in range(_MOST_COUNT)])


@register_jitable(forceinline=True)
def open_uniform(word: Word) -> float:
    """A value strictly between 0 and 1."""
    return min(0.5 + centred_uniform(word), 1.0 - 2.0**-53)


@register_jitable(forceinline=True)
def unit_uniform(key: Key, replicate: int, unit: int) -> float:
    even, odd = stream_words(key, WEIGHTS, replicate, unit >> 1)
    return open_uniform(odd if unit & 1 else even)


@register_jitable(forceinline=True)
def poisson_weight(u: float) -> float:
    count = 0.0
    for k in range(_MOST_COUNT):
        count += 1.0 if u > _POISSON_CDF[k] else 0.0
    return count


@register_jitable(forceinline=True)
def exponential_weight(u: float) -> float:
    return -math.log(u)
