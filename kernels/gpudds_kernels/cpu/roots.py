"""Square roots in the widest vectors. NumPy's give the same bits, but take twice as long as memory does."""

from functools import cache
from typing import Any

import numpy as np

from gpudds_kernels.cpu.compiler import kernel, reads, writes

LEAST_VALUES = 1 << 18


def _roots(x: Any, out: Any) -> int:
    negatives = 0
    for i in range(len(x)):
        out[i] = np.sqrt(x[i])
        negatives += x[i] < 0
    return negatives


@cache
def _roots_of(dtype: np.dtype) -> Any:
    return kernel(reads(dtype), writes(dtype))(_roots)


def square_root(x: np.ndarray, out: np.ndarray) -> None:
    alike = x.dtype == out.dtype and x.strides == out.strides and out.flags.forc and x.flags.aligned
    if not alike or x.dtype.char not in "fd" or x.size < LEAST_VALUES:
        np.sqrt(x, out=out)
    elif _roots_of(x.dtype)(x.ravel("K"), out.ravel("K")):
        np.sqrt(-1.0)  # It warns or raises, as `np.errstate` asks.
