"""The graph algorithms on GPUs, against SciPy and a run of one vertex at a time."""

import numpy as np
import pytest
from scipy.sparse import csgraph

import gpudds as gd
from gpudds_kernels import graph_operations
from gpudds_kernels.arrays import is_cuda, to_host
from gpudds_kernels.csr import Csr
from gpudds_kernels.cuda import graph_paths
from tests.graph.conftest import small_graphs_are_shared  # noqa: F401
from tests.graph.programs import FOLDS, vertex_by_vertex, whole_arrays
from tests.graph.support import (
    assert_same_components,
    assert_tree_of_shortest_paths,
    from_edges,
    grid,
    path,
    random_graph,
    solved_pagerank,
)
from tests.support import assert_same


@pytest.fixture
def gpus(cupy):
    with gd.use_backend("threads", workers=3, device="cuda") as backend:
        yield backend


@pytest.mark.parametrize(("edges", "unweighted"), [(90, False), (20, False), (90, True)])
def test_pagerank(gpus, edges, unweighted):
    matrix, restart = random_graph(30, edges), np.arange(30.0)
    ranks = gd.pagerank(gd.asarray(matrix, shards=(12, 0, 18)), 0.6, restart, unweighted=unweighted)
    assert all(map(is_cuda, ranks.sharded.refs))
    expected = solved_pagerank(matrix > 0 if unweighted else matrix, 0.6, restart)
    assert np.abs(ranks.collect() - expected).sum() < 1e-10


def test_a_dense_device_array_gives_device_arrays(cupy, gpus):
    matrix = random_graph(12, 20)
    dense = cupy.asarray(matrix.toarray())
    ranks, (count, labels) = gd.pagerank(dense, 0.3), gd.graph.connected_components(dense)
    distances = gd.graph.shortest_paths(dense, 0)
    assert all(map(is_cuda, (ranks, labels, distances)))
    assert np.abs(to_host(ranks) - solved_pagerank(matrix, 0.3)).sum() < 1e-10
    assert_same(to_host(distances), csgraph.dijkstra(matrix, indices=0))
    assert_same_components((count, to_host(labels)), matrix)
    dense[7, 3] = -1
    with pytest.raises(ValueError, match=r"a negative weight, -1\.0, on the edge 7 -> 3"):
        gd.pagerank(dense)


GRAPHS = {
    "random": random_graph(300, 1800),
    "sparse": random_graph(300, 250),
    "ties": random_graph(60, 200, whole=True).astype("i1"),
    "grid": grid(12),
    "shuffled path": path(150, shuffled=True),
    "no edges": random_graph(20, 0),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_paths_and_components(gpus, name):
    matrix = GRAPHS[name]
    distances, predecessors = gd.graph.shortest_paths(matrix, 0, return_predecessors=True)
    assert_same(distances, csgraph.dijkstra(matrix, indices=0))
    assert_tree_of_shortest_paths(matrix, [0], distances, predecessors)
    options = {"directed": False, "unweighted": True, "limit": 5}
    assert_same(gd.graph.shortest_paths(matrix, 3, **options), csgraph.dijkstra(matrix, indices=3, **options))
    assert_same_components(gd.graph.connected_components(matrix), matrix)


def test_a_graph_on_one_gpu(gpus):
    matrix, program = GRAPHS["ties"].astype(float), ("min", "plus", 3)
    x = gd.asarray(matrix, shards=1)
    distances, predecessors = map(np.asarray, gd.graph.shortest_paths(x, 0, return_predecessors=True))
    assert_tree_of_shortest_paths(matrix, [0], distances, predecessors)
    assert_same(gd.graph.shortest_paths(x, 0, directed=False), csgraph.dijkstra(matrix, False, 0))
    assert_same_components(gd.graph.connected_components(x), matrix)
    assert np.abs(gd.pagerank(x, 0.3).collect() - solved_pagerank(matrix, 0.3)).sum() < 1e-10
    options = {"combiner": "min", "aggregators": {"total": "sum"}}
    run = gd.graph.pregel(x, whole_arrays(*program), np.arange(60.0), **options)
    assert_same(run.values, vertex_by_vertex(matrix, *program)[0])


def test_a_path_takes_one_launch(cupy, monkeypatch):
    launches, launch = [], graph_paths.follow_frontier.launch
    monkeypatch.setattr(
        graph_paths.follow_frontier, "launch", lambda *a, **k: launches.append(launch(*a, **k))
    )
    search = graph_operations.search(Csr.of(path(2000)).on("cuda:0"), 0, True)
    search.offer(cupy.zeros(1, np.int32), cupy.zeros(1))
    assert search.relax(np.inf, 1).settled == 2000
    assert_same(to_host(search.distances), np.arange(2000.0))
    assert len(launches) == 1


def test_a_row_that_lowers_a_distance_checks_it_again(cupy):
    """Here the race between two threads for vertex 100 is played by hand, and the worse one writes last."""
    edges = Csr.of(from_edges(101, np.arange(100), np.full(100, 100), 1.0 + np.arange(100))).on("cuda:0")
    search = graph_operations.search(edges, 0, False)
    search.offer(cupy.arange(100, dtype=np.int32), cupy.zeros(100))
    search._advance(cupy.arange(100), np.inf)
    search.distances[100] = 50.0
    search.relax(np.inf, 1)
    assert float(search.distances[100]) == 1


@pytest.mark.parametrize("combiner", FOLDS)
@pytest.mark.parametrize(("weighing", "seed"), [(None, 0), ("times", 2), ("plus", 3)])
def test_vertex_programs(gpus, combiner, weighing, seed):
    matrix, program = random_graph(24, 70, whole=True), (combiner, weighing, seed)
    options = {"combiner": combiner, "aggregators": {"total": "sum"}}
    run = gd.graph.pregel(matrix, whole_arrays(*program), np.arange(24.0), **options)
    expected, supersteps = vertex_by_vertex(matrix, *program)
    assert_same(run.values, expected)
    assert run.supersteps == supersteps


def test_vectors_of_integers(gpus):
    matrix, counts = random_graph(24, 70), np.arange(48).reshape(24, 2)

    def program(v):
        v.weights[:] = 0
        v.send(v.values, v.superstep == 0)
        v.vote_to_halt(v.superstep == 1)
        return v.messages if v.superstep else None

    x = gd.asarray(matrix, shards=3)
    assert_same(gd.graph.pregel(x, program, counts).values.collect(), (matrix > 0).T @ counts)
    assert_same(x.collect().data, matrix.data)
