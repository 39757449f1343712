"""Times drawn from step survivor functions, by inverting their cumulative hazards."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from gpudds_kernels.cpu.compiler import kernel, reads, writes


@register_jitable(forceinline=True)
def _slot(hazard: float, scale: float, first: int, stop: int) -> int:
    """A law has a slot for each of its places, of equal width in the cumulative hazard."""
    return first + int(min(stop - first - 1.0, hazard * scale))


@kernel(reads("f8"), reads("i8"), reads("f8"), writes("i8"))
def fill_guide(hazards: Any, offsets: Any, scales: Any, guide: Any) -> None:
    for law in range(len(scales)):
        first, stop = offsets[law], offsets[law + 1]
        place = first
        for slot in range(first, stop):
            while _slot(hazards[place], scales[law], first, stop) < slot:
                place += 1
            guide[slot] = place


@kernel(reads("f8"), reads("f8"), reads("i8"), reads("f8"), reads("i8"), reads("i8"), writes("f8"))
def invert_hazards(
    times: Any, hazards: Any, offsets: Any, scales: Any, guide: Any, laws: Any, draws: Any
) -> None:
    for i in range(len(draws)):
        law, draw = np.uint64(laws[i]), draws[i]
        stop = offsets[law + np.uint64(1)]
        slot = _slot(draw, scales[law], offsets[law], stop)
        place = guide[np.uint64(slot)]
        choices = min(guide[np.uint64(slot + 1)], stop - 1) - place + 1
        # A fixed number of steps leaves no branch to chance, and these are nearly always enough.
        for step in range(64):
            half = choices >> 1
            place += half * (hazards[np.uint64(place + max(half, 1) - 1)] < draw)
            choices -= half
            if step >= 3 and choices == 1:
                break
        draws[i] = times[np.uint64(place)]
