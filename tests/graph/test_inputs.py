"""What every graph function takes, gives back and refuses."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.sparse import csgraph

import gpudds as gd
from tests.graph.support import assert_same_components, random_graph, solved_pagerank
from tests.support import assert_same

FUNCTIONS = {
    "pagerank": gd.pagerank,
    "paths": partial(gd.graph.shortest_paths, source=0),
    "components": gd.graph.connected_components,
    "pregel": partial(gd.graph.pregel, program=lambda v: v.vote_to_halt()),
}

KINDS = {
    "csr": (sparse.csr_array, np.ndarray),
    "csc matrix": (sparse.csc_matrix, np.ndarray),
    "coo": (sparse.coo_array, np.ndarray),
    "dok": (sparse.dok_array, np.ndarray),
    "numpy": (np.asarray, np.ndarray),
    "half floats": (np.float16, np.ndarray),
    "list": (np.ndarray.tolist, np.ndarray),
    "pandas": (pd.DataFrame, pd.DataFrame),
    "dense rows": (lambda a: gd.asarray(a, shards=(0, 5, 0, len(a) - 5)), gd.DArray),
    "dense columns": (lambda a: gd.asarray(a, shards=4, axis=1), gd.DArray),
    "sparse rows": (lambda a: gd.asarray(sparse.csr_array(a), shards=5), gd.DArray),
    "sparse columns": (lambda a: gd.asarray(sparse.csr_array(a.T), shards=2).T, gd.DArray),
}


def check_all(adjacency, matrix, kind=np.ndarray):
    ranks, distances, (count, labels) = (FUNCTIONS[name](adjacency) for name in list(FUNCTIONS)[:3])
    assert {type(each) for each in (ranks, distances, labels)} == {kind}
    ranks, distances, labels = (np.asarray(each).ravel() for each in (ranks, distances, labels))
    assert np.abs(ranks - solved_pagerank(matrix)).sum() < 1e-10
    assert_same(distances, csgraph.dijkstra(matrix, indices=0))
    assert_same_components((count, labels), matrix)


@pytest.mark.backends
@pytest.mark.parametrize("kind", KINDS)
def test_results_come_back_in_the_inputs_kind(kind):
    dense, (convert, result) = random_graph(30, 70, 1, whole=True).toarray(), KINDS[kind]
    check_all(convert(dense), sparse.csr_array(dense), result)


@pytest.mark.parametrize("dtype", ["?", "i1", "f4"])
def test_weights_of_other_types(dtype):
    matrix = (random_graph(30, 90, whole=True) * 30).astype(dtype)
    check_all(matrix, matrix.astype(float))


def test_the_callers_matrix_is_left_alone():
    matrix = sparse.csr_array(([1.0, 2, 3, 4], [2, 1, 2, 0], [0, 3, 3, 4]), shape=(3, 3))
    check_all(matrix, sparse.csr_array(matrix.toarray()))
    assert (matrix.indices.tolist(), matrix.data.tolist()) == ([2, 1, 2, 0], [1, 2, 3, 4])


def test_a_graph_of_no_vertices():
    assert gd.pagerank(sparse.csr_array((0, 0))).shape == (0,)
    assert gd.graph.connected_components(np.empty((0, 0)))[0] == 0


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("kind", ["csr", "csc matrix", "numpy", "dense columns", "sparse columns"])
def test_bad_matrices_are_refused_by_name(function, kind):
    call, convert = FUNCTIONS[function], KINDS[kind][0]
    with pytest.raises(ValueError, match=r"must be square, but its shape is \(6, 8\)"):
        call(convert(np.ones((6, 8))))
    for weight, words in [(-2.0, "negative"), (np.nan, "non-finite"), (np.inf, "non-finite")]:
        dense = np.ones((8, 8))
        dense[6, 2] = weight
        with pytest.raises(ValueError, match=f"a {words} weight, {weight}, on the edge 6 -> 2"):
            call(convert(dense))


def test_other_bad_matrices():
    with pytest.raises(ValueError, match="must be square"):
        gd.pagerank(np.ones(4))
    for convert in (np.asarray, sparse.csr_array):
        with pytest.raises(TypeError, match="complex128"):
            gd.pagerank(convert(np.ones((2, 2), complex)))


def test_labels_in_different_orders_are_refused():
    table = pd.DataFrame([[0, 1], [0, 0]], index=["a", "b"], columns=["a", "b"])
    ranks = gd.pagerank(table, personalization=pd.Series({"a": 0, "b": 1}))
    assert ranks["pagerank"].to_dict() == {"a": 0, "b": 1}
    with pytest.raises(ValueError, match="rows and columns have the vertex 'a' in different places"):
        gd.pagerank(table[["b", "a"]])
    with pytest.raises(ValueError, match="personalization and the graph have the vertex 'b' in different"):
        gd.pagerank(table, personalization=pd.Series({"b": 1, "a": 0}))
    with pytest.raises(ValueError, match="nstart and the graph have the vertex 1 in different"):
        gd.pagerank(table.to_numpy(), nstart=pd.Series([1, 1, 0]).value_counts())
