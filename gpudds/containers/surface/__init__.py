"""NumPy's functions for `DArray`. Importing a module registers its overrides."""

from gpudds.containers.surface import (
    counting,
    elementwise,
    filling,
    indexing,
    joining,
    moments,
    products,
    quantiles,
    reductions,
    scans,
    shapes,
    sorting,
    taking,
)

__all__ = [
    "counting",
    "elementwise",
    "filling",
    "indexing",
    "joining",
    "moments",
    "products",
    "quantiles",
    "reductions",
    "scans",
    "shapes",
    "sorting",
    "taking",
]
