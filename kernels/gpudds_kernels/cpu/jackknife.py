"""What follows from the jackknife's deletions, in one pass over them."""

from typing import Any

import numpy as np
from numba import types

from gpudds_kernels.cpu.compiler import kernel, reads, writes


@kernel(writes("f8", 2), types.int64, reads("i8"), reads("f8", 2), reads("f8"), writes("f8", 2), writes("f8"))
def summarise_moves(
    moves: Any, first: int, offsets: Any, means: Any, t0: Any, pseudo_values: Any, variances: Any
) -> None:
    for stratum in range(len(means)):
        size, mean = offsets[stratum + 1] - offsets[stratum], means[stratum]
        share = 1 - 1 / size
        for row in range(max(offsets[stratum] - first, 0), min(offsets[stratum + 1] - first, len(moves))):
            i = np.uint64(row)
            for j in range(len(t0)):
                pseudo_values[i, j] = moves[i, j] * (1.0 - size) + t0[j]
                centred = moves[i, j] - mean[j]
                variances[j] += share * centred * centred
                moves[i, j] = centred * (-share * offsets[-1])
