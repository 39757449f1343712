"""One step in folding a sparse row or column into one value."""

from typing import Any

from numba.extending import register_jitable

from gpudds_kernels.csr import LEAST, SUM


@register_jitable
def folded(how: int, total: Any, value: Any) -> Any:
    """A NaN wins, as in NumPy's `minimum` and `maximum`."""
    if how == SUM:
        return total + value
    better = value < total if how == LEAST else value > total
    return value if better or value != value else total
