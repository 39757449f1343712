"""The graph algorithms on two threads, beside SciPy and igraph."""

from functools import cache

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import csgraph

import gpudds as gd
from benchmarks.sweep.graphs import skewed
from tests.graph.support import from_edges, grid, path

DAMPING, TOL = 0.85, 1e-10


def uniform(n, edges, weighted=False):
    rng = np.random.default_rng(0)
    matrix = from_edges(n, *rng.integers(0, n, (2, edges)))
    matrix.data[:] = rng.random(matrix.nnz) if weighted else 1
    return matrix


GRAPHS = {
    "1M vertices, 10M edges": lambda: uniform(1_000_000, 10_000_000),
    "1M vertices, 10M weighted edges": lambda: uniform(1_000_000, 10_000_000, True),
    "1M vertices, 10M skewed edges": lambda: skewed(1_000_000, 10_000_000),
    "100,000 vertices, 1M weighted edges": lambda: uniform(100_000, 1_000_000, True),
    "1,000 vertices, 10,000 weighted edges": lambda: uniform(1000, 10_000, True),
    "a 1,000 x 1,000 grid": lambda: grid(1000),
    "a path of 1M vertices": lambda: path(1_000_000),
    "a shuffled path of 1M vertices": lambda: path(1_000_000, shuffled=True),
}


@cache
def graph(name):
    return GRAPHS[name]()


@pytest.fixture(autouse=True)
def two_threads():
    with gd.use_backend("threads", workers=2, device="cpu"):
        yield


def power_iteration(matrix: sparse.csr_array, tol=TOL):
    """With our stopping rule, and no copy of the matrix."""
    n, inward = matrix.shape[0], matrix.T
    out = matrix @ np.ones(n)
    dangling = np.flatnonzero(out == 0)
    shares = DAMPING / np.where(out > 0, out, np.inf)
    ranks, scratch = np.full(n, 1 / n), np.empty(n)
    while True:
        following = inward @ np.multiply(ranks, shares, out=scratch)
        following += (DAMPING * ranks[dangling].sum() + 1 - DAMPING) / n
        change = np.abs(np.subtract(following, ranks, out=scratch), out=scratch).sum()
        ranks = following
        if change * DAMPING / (1 - DAMPING) <= tol:
            return ranks


@cache
def exact_ranks(name):
    return power_iteration(graph(name), 1e-12)


@pytest.mark.parametrize("who", ["gpudds", "SciPy power iteration"])
@pytest.mark.parametrize("name", list(GRAPHS)[:5])
def test_pagerank(race, name, who):
    matrix, function = graph(name), gd.pagerank if who == "gpudds" else power_iteration
    ranks = race(f"PageRank, {name}", who, lambda: function(matrix), 2 if "10M" in name else None)
    assert np.abs(ranks - exact_ranks(name)).sum() < TOL


@pytest.mark.parametrize("who", ["gpudds", "igraph"])
def test_pagerank_beside_igraph(race, who):
    """igraph's time leaves out building its graph."""
    name, igraph = next(iter(GRAPHS)), pytest.importorskip("igraph")
    matrix = graph(name)
    if who == "igraph":
        theirs = igraph.Graph(matrix.shape[0], np.column_stack(matrix.nonzero()), directed=True)
    function = theirs.pagerank if who == "igraph" else lambda: gd.pagerank(matrix)
    ranks = race(f"PageRank beside igraph, {name}", who, function, 5, memory=False)
    assert np.abs(ranks - exact_ranks(name)).sum() < 1e-9


@pytest.mark.parametrize("who", ["gpudds", "SciPy"])
@pytest.mark.parametrize("name", GRAPHS)
def test_shortest_paths(race, report, name, who):
    matrix, work = graph(name), f"Shortest paths, {name}"
    source = int(matrix.indptr.searchsorted(0, "right")) - 1
    if who == "SciPy":
        race(work, who, lambda: csgraph.dijkstra(matrix, indices=source))
        return
    distances, run = race(work, who, lambda: gd.graph.shortest_paths(matrix, source, return_run=True), 1)
    report(f"{work}, supersteps", run.supersteps)
    np.testing.assert_array_equal(distances, csgraph.dijkstra(matrix, indices=source))


@pytest.mark.parametrize("who", ["gpudds", "SciPy"])
@pytest.mark.parametrize("name", GRAPHS)
def test_components(race, report, name, who):
    matrix, work = graph(name), f"Components, {name}"
    if who == "SciPy":
        race(work, who, lambda: csgraph.connected_components(matrix))
        return
    _, labels, run = race(work, who, lambda: gd.graph.connected_components(matrix, return_run=True), 1)
    report(f"{work}, supersteps", run.supersteps)
    np.testing.assert_array_equal(labels, csgraph.connected_components(matrix)[1])
