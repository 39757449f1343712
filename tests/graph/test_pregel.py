import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csgraph

import gpudds as gd
from gpudds.graph import pregel
from tests.graph.programs import FOLDS, vertex_by_vertex, whole_arrays
from tests.graph.support import from_edges, graphs, grid, path, random_graph
from tests.support import assert_same


def check_against_plain(matrix, x, *program):
    values = np.arange(float(len(x)))
    run = pregel(x, whole_arrays(*program), values, combiner=program[0], aggregators={"total": "sum"})
    expected, supersteps = vertex_by_vertex(matrix, *program)
    assert_same(run.values, expected)
    assert run.supersteps == supersteps


@settings(max_examples=120)
@given(graphs(), st.sampled_from(list(FOLDS)), st.sampled_from([None, "times", "plus"]), st.integers(0, 999))
def test_equals_a_run_of_one_vertex_at_a_time(graph, combiner, weighing, seed):
    matrix, x = graph
    check_against_plain((3 * matrix).ceil(), np.ceil(3 * x), combiner, weighing, seed)


@pytest.mark.backends
@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("combiner", FOLDS)
def test_on_every_backend(combiner, shards):
    matrix = random_graph(90, 300, whole=True)
    for seed in range(3):
        check_against_plain(matrix, gd.asarray(matrix, shards=shards), combiner, "times", seed)


@pytest.mark.backends
def test_only_boundary_values_cross():
    """Three strips of a grid: the bytes follow the length of a cut, not the area beside it."""

    def sent(side):
        x = gd.asarray(grid(side), shards=3)
        runs = [
            gd.pagerank(x, tol=1e-2, return_run=True)[-1],
            gd.graph.shortest_paths(x, 0, return_run=True)[-1],
            gd.graph.connected_components(x, return_run=True)[-1],
        ]
        return [run.trace.bytes.sum(axis=1) for run in runs]

    small, large = sent(30), sent(150)
    # Each of two cuts has a row of vertices on each side, and a rank is 8 bytes.
    assert large[0][1] - small[0][1] == 4 * 120 * 8
    for each in large:
        assert 0 < each.max() <= 4 * 150 * 12 + 4000


def test_messages_for_one_vertex_are_combined_before_they_cross():
    x = gd.asarray(from_edges(30_000, np.arange(30_000), np.zeros(30_000)), shards=3)

    def program(v):
        if v.superstep == 0:
            v.send(1)
            v.send(1, v.ids % 2 == 0)
        v.vote_to_halt()
        return v.messages

    run = pregel(x, program, 0)
    assert np.asarray(run.values)[0] == 45_000
    assert run.trace.bytes.sum() < 4000


def test_a_program_is_called_once_a_worker_and_superstep():
    class Counter:
        calls = 0

        def __call__(self, v):
            self.calls += 1
            v.aggregate("calls", self.calls)
            v.vote_to_halt(v.superstep == 3)

    for program in (Counter, Counter()):
        run = pregel(gd.asarray(path(999), shards=3), program, aggregators={"calls": "sum"})
        assert (run.supersteps, run.aggregated) == (4, {"calls": 12})


def test_the_only_worker_has_its_own_program_too():
    class Counter:
        calls = 0

        def __call__(self, v):
            self.calls += 1
            v.vote_to_halt()

    program = Counter()
    assert pregel(gd.asarray(path(9), shards=1), program).trace.work.shape[1] == 1
    assert program.calls == 0


@pytest.mark.parametrize("where", [True, "some"])
def test_vector_messages_and_named_values(where):
    matrix, features = random_graph(40, 200), np.random.default_rng(0).random((40, 3))
    senders = np.arange(40) % 3 > 0 if where == "some" else np.ones(40, bool)

    def program(v):
        v.vote_to_halt(v.superstep == 1)
        if v.superstep:
            return {"sums": v.messages}
        v.send(v.values["features"], v.values["senders"], times=v.weights)

    values = pregel(matrix, program, {"features": features, "senders": gd.asarray(senders, shards=7)}).values
    assert_same(values["sums"], matrix.T @ (features * senders[:, None]), rtol=1e-14)
    assert_same(values["features"], features)


def test_large_integers_stay_exact():
    def program(v):
        v.send(v.values, v.superstep == 0)
        v.vote_to_halt()
        return np.maximum(v.values, v.messages)

    ids = 1_800_000_000_000_000_000 - np.arange(20)
    assert_same(pregel(path(20), program, ids, combiner="max").values, np.r_[ids[0], ids[:-1]])


def test_aggregators():
    def program(v):
        for name in ("sum", "min", "max"):
            v.aggregate(name, v.ids.astype(np.int8))
        v.aggregate("any", v.ids == 29)
        v.aggregate("rows", np.ones((len(v), 2)))
        v.aggregate("listed", v.ids.tolist())
        v.vote_to_halt()

    aggregators = {name: name for name in ("sum", "min", "max", "any")}
    aggregators |= {"rows": "sum", "listed": lambda a, b: a + b, "unused": "min"}
    found = pregel(gd.asarray(path(30), shards=(10, 0, 20)), program, aggregators=aggregators).aggregated
    assert_same(found.pop("rows"), [30.0, 30.0])
    assert found == {"sum": 435, "min": 0, "max": 29, "any": True, "listed": [*range(30)], "unused": np.inf}


@given(graphs())
def test_reading_at_the_targets(graph):
    matrix, x = graph

    def program(v):
        v.vote_to_halt()
        return np.bincount(v.sources, v.weights * v.at_targets(v.values), len(v)).astype(float)

    values = np.arange(float(len(x)))
    assert_same(pregel(x, program, values).values, matrix @ values, rtol=1e-14)


def test_negative_weights_when_asked_for():
    matrix = from_edges(4, [0, 0, 1, 2], [1, 2, 3, 1], [1.0, 2, 1, -5])

    def bellman_ford(v):
        best = np.minimum(v.values, v.messages)
        v.send(best, (best < v.values) | (v.superstep == 0), plus=v.weights)
        v.vote_to_halt()
        return best

    run = pregel(matrix, bellman_ford, [0, np.inf, np.inf, np.inf], combiner="min", signed=True)
    assert_same(run.values, csgraph.bellman_ford(matrix, indices=0))


def test_a_program_cannot_change_the_callers_arrays(cpu_workers):
    matrix, values = path(30), np.zeros(30)

    def program(v):
        v.values += 1
        v.vote_to_halt()
        with pytest.raises(ValueError, match="read-only"):
            v.weights[:] = 0

    assert_same(pregel(matrix, program, values).values, np.ones(30))
    assert not values.any()


@pytest.mark.backends
def test_a_program_that_never_halts_says_so():
    with pytest.raises(gd.graph.ConvergenceError, match="did not converge: after max_supersteps=5") as caught:
        pregel(path(30), lambda v: v.values + 1, max_supersteps=5)
    assert_same(caught.value.values, np.full(30, 5.0))


@pytest.mark.parametrize(
    ("program", "options", "error", "words"),
    [
        (3, {}, TypeError, "program must be a function"),
        (print, {"combiner": "mean"}, ValueError, "combiner, unless None, must be one of"),
        (print, {"aggregators": {"a": "mean"}}, ValueError, "the aggregator 'a'"),
        (print, {"values": np.ones(3)}, ValueError, "values has 3 rows, but the graph has 30"),
        (lambda v: v.send(np.ones(99)), {}, ValueError, "a row for each of the .* vertices on this worker"),
        (lambda v: v.send(1, v.ids), {}, TypeError, "where must be a flag"),
        (lambda v: v.send(1, times=np.ones(99)), {}, ValueError, "times must have a row for each"),
        (lambda v: v.send(1, times=2, plus=2), {}, ValueError, "not both"),
        (lambda v: v.send("word"), {}, TypeError, "must hold real numbers"),
        (lambda v: (v.send(1), v.send(np.ones((len(v), 2)))), {}, ValueError, "must all have one shape"),
        (lambda v: v.send_to([30], 1), {}, ValueError, "there is no vertex 30"),
        (lambda v: v.send_to([0.5], 1), {}, TypeError, "ids must be a vector of integers"),
        (lambda v: v.aggregate("a", 1), {}, ValueError, "there is no aggregator 'a'"),
        (lambda v: v.messages, {"combiner": None}, ValueError, "read them from `inbox`"),
        (lambda v: np.ones(99), {}, ValueError, "the program's result must have a row for each"),
    ],
)
def test_mistakes_are_named(program, options, error, words):
    with pytest.raises(error, match=words):
        pregel(path(30), program, **options)
