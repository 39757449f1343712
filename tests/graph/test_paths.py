import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csgraph

import gpudds as gd
from gpudds.graph import connected_components, paths, shortest_paths
from tests.graph.support import (
    assert_same_components,
    assert_tree_of_shortest_paths,
    graphs,
    grid,
    path,
    random_graph,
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
