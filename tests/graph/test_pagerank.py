import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import gpudds as gd
from gpudds_kernels.cpu import graph_walks
from tests.graph.support import from_edges, graphs, random_graph, solved_pagerank
from tests.support import assert_same, layouts


def distance(a, b):
    return np.abs(np.asarray(a) - np.asarray(b)).sum()


@given(graphs(), st.sampled_from([0.85, 0.0, 0.5]), st.booleans(), st.booleans())
def test_equals_the_solved_system(graph, damping, personal, redirected):
    matrix, x = graph
    restart, outlet = np.random.default_rng(0).random((2, len(x))) ** 4
    restart, outlet = restart if personal else None, outlet if redirected else None
    ranks = gd.pagerank(x, damping, restart, dangling=outlet)
    assert ranks.shard_sizes == x.shard_sizes
    assert distance(ranks, solved_pagerank(matrix, damping, restart, outlet)) < 1e-10


@pytest.mark.backends
def test_equals_igraph():
    igraph = pytest.importorskip("igraph")
    matrix = random_graph(20_000, 60_000)
    entries = matrix.tocoo()
    theirs = igraph.Graph(20_000, np.column_stack([entries.row, entries.col]), directed=True)
    assert distance(gd.pagerank(matrix), theirs.pagerank(weights=entries.data.tolist())) < 1e-8
    assert distance(gd.pagerank(matrix, unweighted=True), theirs.pagerank()) < 1e-8


@pytest.mark.backends
@pytest.mark.parametrize(
    "options", [{}, {"personalization": {3: 2, 7: 1}}, {"dangling": {0: 1}, "nstart": {5: 1}}]
)
def test_equals_networkx(options):
    networkx = pytest.importorskip("networkx")
    matrix = random_graph(200, 400, whole=True)
    graph = networkx.from_scipy_sparse_array(matrix, create_using=networkx.DiGraph)
    theirs = networkx.pagerank(graph, tol=1e-15, max_iter=1000, **options)
    assert distance(gd.pagerank(matrix, **options), [theirs[vertex] for vertex in range(200)]) < 1e-10


@pytest.mark.backends
def test_one_edge_restarting_only_at_its_end():
    assert_same(gd.pagerank(sparse.csr_array([[0, 1], [0, 0]]), personalization=[0, 1]), [0.0, 1.0])


def test_agrees_to_rounding_on_every_layout_and_to_the_bit_between_runs():
    matrix = random_graph(3000, 9000)
    whole, alone = gd.pagerank(gd.asarray(matrix, shards=1), return_run=True)
    for shards in layouts(3000):
        x = gd.asarray(matrix, shards=shards)
        ranks, run = gd.pagerank(x, return_run=True)
        assert run.supersteps == alone.supersteps == len(alone.trace) - 1
        assert_same(ranks, whole, rtol=1e-13)
        assert_same(gd.pagerank(x), ranks)


@pytest.mark.parametrize("tol", [1e-3, 1e-10])
def test_the_tolerance_holds_on_a_large_star(tol):
    """A rule of n times tol would stop at once, and the hub's long sum rounds differently at each step."""
    n = 300_000
    leaves, hub = np.arange(1, n), np.zeros(n - 1)
    ranks = gd.pagerank(from_edges(n, np.r_[leaves, hub], np.r_[hub, leaves]), tol=tol)
    centre = (0.85 + 0.15 / n) / 1.85
    assert distance(ranks, np.r_[centre, np.full(n - 1, (1 - centre) / (n - 1))]) < tol


def test_weights_count_only_against_those_of_the_same_vertex():
    matrix = random_graph(50, 400)
    scales = np.resize([5e307, 1e-300, 1.0], 50)
    scaled = sparse.diags_array(scales) @ matrix
    assert distance(gd.pagerank(scaled), solved_pagerank(matrix)) < 1e-10


def test_a_large_graph_on_one_worker():
    """It has too many vertices for the cache, so their slots are prefetched."""
    x = random_graph(140_000, 300_000)
    ranks, shares = np.asarray(gd.pagerank(gd.asarray(x, shards=1), 0.3)), x.sum(axis=1)
    followed = 0.3 * (x.T @ (ranks / np.where(shares > 0, shares, np.inf)))
    assert distance(ranks, followed + (1 - followed.sum()) / len(ranks)) < 2e-10


def test_long_runs_of_vertices_with_no_edges():
    matrix = from_edges(2000, [0, 300, 300, 1999], [300, 0, 1999, 5], [1.0, 2, 3, 4])
    assert distance(gd.pagerank(gd.asarray(matrix, shards=1)), solved_pagerank(matrix)) < 1e-10


def test_with_no_damping_it_is_the_walks_own_distribution():
    matrix = random_graph(30, 300)
    matrix = matrix + matrix.T
    assert distance(gd.pagerank(matrix, 1.0, tol=1e-13), matrix.sum(axis=1) / matrix.sum()) < 1e-12


def test_a_good_first_guess_saves_steps():
    matrix = random_graph(300, 900)
    ranks, cold = gd.pagerank(matrix, tol=1e-13, return_run=True)
    assert gd.pagerank(matrix, nstart=ranks, return_run=True)[1].supersteps == 2 < cold.supersteps


@pytest.mark.parametrize("items", [1, 2000])
def test_a_walk_that_takes_several_calls(monkeypatch, items):
    x = gd.asarray(random_graph(100, 300), shards=1)
    expected = gd.pagerank(x, dangling={3: 1})
    monkeypatch.setattr(graph_walks, "ITEMS_PER_CALL", items)
    assert_same(gd.pagerank(x, dangling={3: 1}), expected)


@pytest.mark.backends
@pytest.mark.parametrize("shards", [1, 3])
def test_a_run_that_does_not_converge_says_so(shards):
    with pytest.raises(gd.graph.ConvergenceError, match="did not converge in max_iter=3 steps") as caught:
        gd.pagerank(gd.asarray(random_graph(100, 300), shards=shards), max_iter=3)
    assert np.asarray(caught.value.values).sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"damping": 1.5}, ValueError, "damping must be from 0 to 1"),
        ({"damping": np.nan}, ValueError, "damping must be finite"),
        ({"tol": 0}, ValueError, "tol must be greater than 0"),
        ({"max_iter": 0}, ValueError, "max_iter must be at least 1"),
        ({"personalization": np.ones(9)}, ValueError, "personalization has 9 rows, but the graph has 10"),
        ({"personalization": np.ones((10, 2))}, ValueError, "one number for each vertex"),
        ({"personalization": np.zeros(10)}, ValueError, "personalization must be positive at some vertex"),
        ({"personalization": {10: 1}}, ValueError, "a vertex in personalization must be from 0 to 9"),
        ({"dangling": {8: -1, 1: 1}}, ValueError, "dangling must be .* -1.0 at vertex 8"),
        ({"nstart": np.full(10, np.nan)}, ValueError, "nstart must be .* nan at vertex 0"),
    ],
)
def test_bad_options_are_refused(options, error, words):
    with pytest.raises(error, match=words):
        gd.pagerank(random_graph(10, 30), **options)
