import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csgraph

import gpudds as gd
from gpudds.graph import adjacency, connected_components, paths, shortest_paths
from tests.graph.support import (
    assert_same_components,
    assert_tree_of_shortest_paths,
    from_edges,
    graphs,
    grid,
    path,
    random_graph,
    solved_pagerank,
)
from tests.support import assert_same


@given(graphs(), st.booleans(), st.booleans(), st.sampled_from([np.inf, 1.0, 0.0]), st.data())
def test_distances_equal_scipys(graph, directed, unweighted, limit, data):
    matrix, x = graph
    vertices = st.integers(0, len(x) - 1)
    source = data.draw(vertices | st.lists(vertices, min_size=1, max_size=3))
    options = {"directed": directed, "unweighted": unweighted, "limit": limit}
    options["min_only"] = data.draw(st.booleans())
    assert_same(shortest_paths(x, source, **options), csgraph.dijkstra(matrix, indices=source, **options))


@given(graphs())
def test_predecessors_form_one_tree_on_any_layout(graph):
    matrix, x = graph
    sources, options = [0, len(x) // 2], {"min_only": True, "return_predecessors": True}
    distances, predecessors = map(np.asarray, shortest_paths(x, sources, **options))
    assert_tree_of_shortest_paths(matrix, sources, distances, predecessors)
    assert_same(shortest_paths(gd.asarray(matrix, shards=1), sources, **options)[1], predecessors)


@pytest.mark.backends
@pytest.mark.parametrize("directed", [True, False])
def test_distances_and_predecessors_on_a_larger_graph(directed):
    matrix = random_graph(5000, 15_000)
    found = shortest_paths(matrix, [1, 4000], directed=directed, return_predecessors=True)
    expected = csgraph.dijkstra(matrix, directed, [1, 4000], return_predecessors=True)
    assert_same(found[0], expected[0])
    assert_same(found[1], expected[1])


WEIGHTS = {
    "of every size": lambda rng, count: np.exp(40 * rng.standard_normal(count)),
    "mostly 0": lambda rng, count: rng.random(count) * (rng.random(count) < 0.6),
    "a few huge": lambda rng, count: np.where(rng.random(count) < 0.3, 1e6, 1.0) * rng.random(count),
    "sums overflow": lambda rng, count: 1e308 * rng.random(count),
}


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("weights", WEIGHTS)
def test_hard_weights(weights, shards):
    """These make bands wide, so that many vertices come nearer within one."""
    matrix = random_graph(1500, 7000)
    matrix.data = WEIGHTS[weights](np.random.default_rng(0), matrix.nnz)
    found = shortest_paths(gd.asarray(matrix, shards=shards), 1, return_predecessors=True)
    distances, predecessors = map(np.asarray, found)
    assert_same(distances, csgraph.dijkstra(matrix, indices=1))
    assert_tree_of_shortest_paths(matrix, [1], distances, predecessors)


def test_a_graph_in_which_relaxing_in_any_order_would_be_cubic():
    """Each vertex brings all later ones a little nearer, and far ends fill the pile."""
    n = 300
    a, b = np.triu_indices(n, 1)
    a, b, lengths = (n - a) % n, n - b, (b - a) ** 2.0
    matrix = from_edges(
        20 * n, np.r_[a, np.zeros(19 * n)], np.r_[b, n : 20 * n], np.r_[lengths, [1e9] * 19 * n]
    )
    assert_same(shortest_paths(gd.asarray(matrix, shards=1), 0), csgraph.dijkstra(matrix, indices=0))


@pytest.mark.backends
@pytest.mark.parametrize("shards", [None, (0, 70, 0, 100, 30), 50])
def test_a_small_graph_goes_to_one_worker(monkeypatch, shards):
    monkeypatch.setattr(adjacency, "LEAST_SHARD_WORK", 1000)
    matrix, restart = random_graph(200, 500), np.arange(200.0)
    x = gd.asarray(matrix, shards=shards) if shards else matrix
    distances, before, searched = shortest_paths(
        x, [0, 9], directed=False, return_predecessors=True, return_run=True
    )
    *found, joined = connected_components(x, return_run=True)
    ranks, walked = gd.pagerank(x, personalization=gd.asarray(restart, shards=7), return_run=True)
    expected = csgraph.dijkstra(matrix, False, [0, 9], return_predecessors=True)
    assert_same(distances, expected[0])
    assert_same(before, expected[1])
    assert_same_components(found, matrix)
    assert np.abs(np.asarray(ranks) - solved_pagerank(matrix, restart=restart)).sum() < 1e-10
    assert {run.trace.work.shape[1] for run in (searched, joined, walked)} == {1}


@given(graphs())
def test_components_equal_scipys(graph):
    assert_same_components(connected_components(graph[1]), graph[0])


@pytest.mark.backends
def test_components_of_a_larger_graph():
    matrix = random_graph(20_000, 12_000)
    assert_same_components(connected_components(matrix), matrix)


@pytest.mark.parametrize(
    ("make", "most"),
    [(lambda: path(1_000_000), 40), (lambda: grid(500), 100), (lambda: path(200_000, shuffled=True), 100)],
    ids=["path", "grid", "shuffled path"],
)
def test_long_diameters_take_few_supersteps(make, most):
    matrix = make()
    distances, run = shortest_paths(matrix, 0, return_run=True)
    assert_same(distances, csgraph.dijkstra(matrix, indices=0))
    assert run.supersteps <= most
    *found, run = connected_components(matrix, return_run=True)
    assert_same_components(found, matrix)
    assert run.supersteps == 3


@pytest.mark.backends
@pytest.mark.parametrize("most_gathered", [0, 1000])
def test_edges_are_gathered_only_within_the_limit(monkeypatch, most_gathered):
    monkeypatch.setattr(paths, "MOST_GATHERED_EDGES", most_gathered)
    matrix = path(250, shuffled=True)
    distances, run = shortest_paths(matrix, 0, return_run=True)
    assert_same(distances, csgraph.dijkstra(matrix, indices=0))
    assert (run.trace.work.shape[1] == 1) == bool(most_gathered)


@pytest.mark.parametrize(
    ("source", "error", "words"),
    [
        (10, ValueError, "source must be from 0 to 9"),
        ([2, -1], ValueError, "not -1"),
        (1.0, TypeError, "source must be a vertex's number"),
        (True, TypeError, "source must be a vertex's number"),
        ([], ValueError, "source must be a vertex or a list"),
    ],
)
def test_bad_sources_are_refused(source, error, words):
    with pytest.raises(error, match=words):
        shortest_paths(path(10), source)
