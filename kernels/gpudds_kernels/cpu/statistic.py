"""The compiled loop around a user's compiled statistic."""

from collections.abc import Hashable
from functools import lru_cache
from typing import Any

import numba
import numpy as np
from numba.core.errors import NumbaError

from gpudds_kernels.common.outputs import caller
from gpudds_kernels.statistic import Arguments, Call


@lru_cache(32)
def _loop(function: Any, form: Hashable, takes_draw: bool) -> Any:
    call = caller(function, form, takes_draw)

    @numba.njit(nogil=True, no_cfunc_wrapper=True)
    def loop(
        data: Any, before: Any, after: Any, second: Any, starts: Any, draw: Any, results: Any, width: int,
        state: Any,
    ) -> None:  # fmt: skip
        for r in range(len(starts) - 1):
            first, stop, place = starts[r], starts[r + 1], r * width
            state[1] = call(
                data, second[first:stop], draw[first:stop], before, after, results, place, place + width
            )
            if state[1] != width:
                return
            state[0] = r + 1

    return loop


def apply(call: Call, arguments: Arguments, results: np.ndarray, state: np.ndarray) -> None:
    loop = _loop(call.function, call.form, call.takes_draw)
    loop(call.data, call.before, call.after, *arguments, results.reshape(-1), call.width, state)


def compiles(call: Call, dtype: np.dtype) -> bool:
    nothing = Arguments(np.empty(0, dtype), np.zeros(1, np.int64), np.empty(0, np.int64))
    try:
        apply(call, nothing, np.empty(0), np.zeros(2, np.int64))
    except NumbaError:
        return False
    return True


def is_thread_safe() -> bool:
    try:
        return numba.threading_layer() != "workqueue"
    except ValueError:  # No parallel code has run.
        return True
