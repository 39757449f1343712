"""The graph algorithms, and vertex programs that a user might write. Each case has its superstep count."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import csgraph

import gpudds as gd
from benchmarks.sweep.graphs import FORMS, SHAPES, SIZES, graph
from benchmarks.test_graph import power_iteration

igraph = pytest.importorskip("igraph")

ROUNDS = 10

MOST_IGRAPH_EDGES = 1_100_000
"""With more, igraph takes seconds, and is far behind SciPy."""


def smoothing(v):
    """A program in which every vertex is busy in every superstep."""
    values = v.messages if v.superstep else v.values
    v.send(values, v.superstep < ROUNDS, times=v.weights)
    v.vote_to_halt(v.superstep == ROUNDS)
    return values


def smoothing_in_scipy(matrix, hub):
    inward, values = as_sparse(matrix).T, np.ones(matrix.shape[0])
    for _ in range(ROUNDS):
        values = inward @ values
    return values


def hops(v):
    """A program in which only a frontier is busy."""
    best = v.xp.minimum(v.values, v.messages)
    v.send(best + 1, (best < v.values if v.superstep else best == 0) & (best < ROUNDS))
    v.vote_to_halt()
    return best


def hops_from(x, hub):
    start = np.full(x.shape[0], np.inf)
    start[hub] = 0
    return gd.graph.pregel(x, hops, start, combiner="min")


def as_sparse(matrix):
    return matrix if sparse.issparse(matrix) else sparse.csr_array(matrix)


def as_igraph(matrix):
    """Every contestant starts from the same matrix, so this counts in igraph's time."""
    edges = matrix.tocoo()
    return igraph.Graph(
        matrix.shape[0], zip(edges.row.tolist(), edges.col.tolist(), strict=True), directed=True
    )


IN_IGRAPH = {
    "pagerank": lambda x, hub: as_igraph(x).pagerank(weights=x.data.tolist()),
    "shortest_paths": lambda x, hub: as_igraph(x).distances(hub, weights=x.data.tolist()),
    "connected_components": lambda x, hub: as_igraph(x).connected_components("weak"),
}


def with_run(run):
    return run.values, run


class Job(NamedTuple):
    """Two ways to do one thing. Each takes the graph and a vertex; ours gives its values and its run."""

    ours: Callable[..., Any]
    peer: Callable[..., Any]
    error: float = 0.0
    """The most that the two may differ by, relative to the sum of the values."""


def paths(sources=int, **options):
    def ours(x, hub):
        found = gd.graph.shortest_paths(x, sources(hub), return_run=True, **options)
        return found[0], found[-1]

    def peer(x, hub):
        found = csgraph.dijkstra(x if sparse.issparse(x) else np.asarray(x), indices=sources(hub), **options)
        return found[0] if isinstance(found, tuple) else found

    return Job(ours, peer)


JOBS = {
    "pagerank": Job(
        lambda x, hub: gd.pagerank(x, return_run=True), lambda x, hub: power_iteration(as_sparse(x)), 2e-10
    ),
    "shortest_paths": paths(),
    "connected_components": Job(
        lambda x, hub: gd.graph.connected_components(x, return_run=True)[1:],
        lambda x, hub: csgraph.connected_components(as_sparse(x))[1],
    ),
    "pregel, smoothing": Job(
        lambda x, hub: with_run(gd.graph.pregel(x, smoothing, 1.0)), smoothing_in_scipy, 1e-13
    ),
}

OPTIONS = {
    "shortest_paths, unweighted": paths(unweighted=True),
    "shortest_paths, undirected": paths(directed=False),
    "shortest_paths, a limit": paths(limit=1.0),
    "shortest_paths, predecessors": paths(return_predecessors=True),
    "shortest_paths, 8 sources": paths(lambda hub: [hub, *range(7)]),
    "shortest_paths, nearest of 8": paths(lambda hub: [hub, *range(7)], min_only=True),
    "pregel, hops": Job(
        lambda x, hub: with_run(hops_from(x, hub)), paths(unweighted=True, limit=ROUNDS).peer
    ),
}


def supersteps(result):
    count = result[1].supersteps
    return f"{count} superstep{'s' * (count > 1)}"


def race(sweep, name, label, job, x, *others):
    peers = [partial(peer, x.theirs, x.hub) for peer in (job.peer, *others)]
    ours = partial(job.ours, x.ours, x.hub)
    (found, _), expected, *_ = sweep(name, label, ours, *peers, shards=x.shards, note=supersteps)
    found = np.asarray(found).reshape(expected.shape)
    if job.error:
        assert np.abs(found - expected).sum() <= job.error * np.abs(expected).sum()
    else:
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("name", JOBS)
@pytest.mark.parametrize(
    ("shape", "form"), [(shape, form) for shape in SHAPES for form in (FORMS if shape == "random" else SIZES)]
)
def test_shape(sweep, name, shape, form):
    x = graph(shape, form)
    in_igraph = name in IN_IGRAPH and form in SIZES and x.theirs.nnz <= MOST_IGRAPH_EDGES
    race(sweep, f"{name}: {shape}", form, JOBS[name], x, *[IN_IGRAPH[name]] if in_igraph else [])


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.parametrize("form", ["tiny", "1,000 vertices", "usual"])
@pytest.mark.parametrize("shape", ["random", "grid", "path"])
def test_option(sweep, name, shape, form):
    race(sweep, name, f"{shape}, {form}", OPTIONS[name], graph(shape, form))
