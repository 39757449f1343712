"""The shapes, sizes, types and containers that a graph comes in."""

from collections.abc import Callable
from functools import lru_cache
from math import isqrt
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gpudds as gd
from tests.graph.support import from_edges, grid, path, random_graph


def skewed(n, edges):
    """Power-law degrees, and edges mostly between nearby vertices, as on the web. It mixes slowly."""
    rng = np.random.default_rng(0)
    sources = rng.permutation(n)[(n * rng.random(edges) ** 2).astype(int)]
    nearby = (sources + rng.integers(-500, 500, edges)) % n
    popular = rng.permutation(n)[(n * rng.random(edges) ** 4).astype(int)]
    return from_edges(n, sources, np.where(rng.random(edges) < 0.9, nearby, popular))


def islands(n):
    """Groups of six vertices with no edge between groups, numbered at random, as duplicate records are."""
    rng = np.random.default_rng(0)
    ids, sources = rng.permutation(n), rng.integers(0, n, 2 * n)
    targets = np.minimum(sources // 6 * 6 + rng.integers(0, 6, 2 * n), n - 1)
    return from_edges(n, ids[sources], ids[targets], rng.random(2 * n))


SHAPES = {
    "random": lambda n: random_graph(n, 8 * n),
    "power-law": lambda n: skewed(n, 8 * n),
    "grid": lambda n: grid(isqrt(n)),
    "path": path,
    "shuffled path": lambda n: path(n, shuffled=True),
    "small components": islands,
}

VERTICES = 50_000


class Form(NamedTuple):
    vertices: int
    convert: Callable[[sparse.csr_array], Any] = sparse.csr_array
    shards: int | None = None
    """Set where the form is a container of ours. 0 leaves the number to the library."""


def _edge_arrays(matrix):
    """In no order, with NumPy's default integers."""
    edges, order = matrix.tocoo(), np.random.default_rng(0).permutation(matrix.nnz)
    ends = tuple(end[order].astype(np.int64) for end in edges.coords)
    return sparse.coo_array((edges.data[order], ends), matrix.shape)


SIZES = {
    "tiny": Form(60),
    "1,000 vertices": Form(1000),
    "usual": Form(VERTICES),
    "ten times": Form(10 * VERTICES),
}

FORMS = SIZES | {
    "edge arrays": Form(VERTICES, _edge_arrays),
    "CSC": Form(VERTICES, sparse.csc_array),
    "float32": Form(VERTICES, lambda matrix: matrix.astype(np.float32)),
    "integers": Form(VERTICES, lambda matrix: (1000 * matrix).ceil().astype(np.int32)),
    "booleans": Form(VERTICES, lambda matrix: matrix > 0),
    "tiny dense": Form(60, sparse.csr_array.toarray),
    "dense": Form(1000, sparse.csr_array.toarray),
    "tiny pandas": Form(60, lambda matrix: pd.DataFrame(matrix.toarray())),
    "pandas": Form(1000, lambda matrix: pd.DataFrame(matrix.toarray())),
    "tiny DArray": Form(60, shards=0),
    "DArray": Form(VERTICES, shards=0),
    "1,000 shards": Form(VERTICES, shards=1000),
}

ON_CLUSTERS = {"tiny", "usual", "tiny DArray", "DArray", "1,000 shards"}


class Graph(NamedTuple):
    ours: Any
    theirs: Any
    """The same edges as SciPy, NumPy or pandas."""
    hub: int
    """The vertex with the most edges. On a path, its start."""
    shards: int


@lru_cache(maxsize=2)
def _edges(shape, vertices):
    return SHAPES[shape](vertices)


def graph(shape, name):
    """A graph in the named form. It skips the test where the form does not apply."""
    if gd.current_backend().name != "threads" and name not in ON_CLUSTERS:
        pytest.skip("timed on threads only")
    form = FORMS[name]
    matrix = _edges(shape, form.vertices)
    given, hub = form.convert(matrix), int(np.diff(matrix.indptr).argmax())
    if form.shards is None:
        return Graph(given, given, hub, 1)
    sharded = gd.asarray(given, form.shards or None)
    return Graph(sharded, given, hub, len(sharded.shard_sizes))
