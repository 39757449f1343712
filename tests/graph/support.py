"""Graphs, and the oracles that the graph tests share."""

import numpy as np
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse import csgraph

import gpudds as gd
from tests.sparse.support import sizes
from tests.support import assert_same


def from_edges(n, sources, targets, weights=None):
    weights = np.ones(len(sources)) if weights is None else weights
    return sparse.csr_array((weights, (np.int32(sources), np.int32(targets))), shape=(n, n))


def random_graph(n, edges, seed=0, whole=False):
    """With `whole`, weights of 0, 1 and 2, which make ties and circles of no length."""
    rng = np.random.default_rng(seed)
    weights = rng.integers(0, 3, edges).astype(float) if whole else rng.random(edges)
    return from_edges(n, *rng.integers(0, n, (2, edges)), weights)


def path(n, shuffled=False):
    """A path from vertex 0."""
    order = np.r_[0, 1 + np.random.default_rng(0).permutation(n - 1)] if shuffled else np.arange(n)
    return from_edges(n, order[:-1], order[1:], 1 + np.random.default_rng(1).random(n - 1))


def grid(side):
    """Edges of random lengths to the four neighbours."""
    ids = np.arange(side * side).reshape(side, side)
    a, b = np.r_[ids[:-1].ravel(), ids[:, :-1].ravel()], np.r_[ids[1:].ravel(), ids[:, 1:].ravel()]
    return from_edges(ids.size, np.r_[a, b], np.r_[b, a], np.random.default_rng(0).random(2 * len(a)))


@st.composite
def graphs(draw):
    """A SciPy matrix, and the same as a sparse DArray along either axis, often with empty shards."""
    n = draw(st.integers(1, 60))
    edges = int(n * draw(st.sampled_from([2, 0.3, 1, 6, 0])))
    matrix = random_graph(n, edges, draw(st.integers(0, 99)), draw(st.booleans()))
    return matrix, gd.asarray(matrix, shards=draw(sizes(n)), axis=draw(st.integers(0, 1)))


def solved_pagerank(matrix, damping=0.85, restart=None, outlet=None):
    """The stationary distribution, by a dense solve."""
    weights, n = matrix.toarray().astype(float), matrix.shape[0]
    restart = np.full(n, 1 / n) if restart is None else restart / restart.sum()
    weights[weights.sum(axis=1) == 0] = restart if outlet is None else outlet
    walk = weights / weights.sum(axis=1, keepdims=True)
    return np.linalg.solve(np.eye(n) - damping * walk.T, (1 - damping) * restart)


def assert_same_components(found, matrix):
    count, labels = csgraph.connected_components(matrix)
    assert found[0] == count
    assert_same(found[1], labels)


def assert_tree_of_shortest_paths(matrix, sources, distances, predecessors):
    """Every vertex in reach leads back to a source, by edges that account for its distance exactly."""
    entries = matrix.tocoo()
    lengths = dict(zip(zip(entries.row, entries.col, strict=True), entries.data, strict=True))
    assert predecessors.dtype == np.int32
    assert (predecessors[np.isinf(distances)] == -9999).all()
    for vertex in np.flatnonzero(np.isfinite(distances)):
        for _ in distances:
            if (before := predecessors[vertex]) == -9999:
                break
            assert distances[before] + lengths[before, vertex] == distances[vertex]
            vertex = before
        assert vertex in sources
        assert predecessors[vertex] == -9999
