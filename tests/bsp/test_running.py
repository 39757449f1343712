import re
import time
from operator import attrgetter
from threading import Lock

import numpy as np
import pytest

import gpudds as gd
from gpudds.runtime.backend import Task
from tests.support import ROOT, assert_same, correlated, layouts

pytestmark = pytest.mark.backends


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("shards", layouts(12))
def test_a_distributed_argument_arrives_as_the_peers_own_rows(shards, axis):
    x = np.arange(144, dtype=np.int16).reshape(12, 12)
    parts = gd.bsp.run(lambda peer, part: part, gd.asarray(x, shards=shards, axis=axis)).values
    assert_same(np.concatenate(parts, axis=axis), x)
    assert all(part.dtype == x.dtype for part in parts)


def test_arguments_keep_their_places(backend):
    def program(peer, a, whole, b):
        return peer.allreduce(a.sum()), whole.tolist(), b.shape

    run = gd.bsp.run(program, gd.asarray(np.ones(20), shards=7), np.arange(2), gd.asarray(np.ones((4, 2)), 1))
    assert run.values == [(20, [0, 1], (4, 2))] + [(20, [0, 1], (0, 2))] * (backend.workers - 1)


def test_a_peer_cannot_change_a_shard():
    def program(peer, part):
        part += 1

    for x in (gd.asarray(np.zeros(9), shards=3), gd.asarray(np.zeros(9), shards=3, copy=True)):
        try:
            gd.bsp.run(program, x)
        except ValueError as error:
            assert "read-only" in str(error)  # noqa: PT017 (a GPU's peer has a copy, and may change it)
        assert not x.collect().any()


def test_each_peer_has_its_own_copy_of_other_arguments(backend):
    def program(peer, array, options):
        array += 1
        options["seen"].append(peer.rank)
        peer.sync()
        return array.sum(), options["seen"]

    array, options = np.zeros(4), {"seen": []}
    assert gd.bsp.run(program, array, options).values == [(4, [rank]) for rank in range(backend.workers)]
    assert (array.sum(), options) == (0, {"seen": []})


def test_a_peer_may_use_the_library_on_its_own_rows(backend):
    def program(peer, part):
        inner = gd.bsp.run(lambda alone, rows: (alone.size, alone.allreduce(len(rows))), gd.asarray(part))
        peer.sync()
        return gd.prcomp(part).sdev, inner.values

    x = correlated(40 * backend.workers, 3)
    run = gd.bsp.run(program, gd.asarray(x, shards=backend.workers))
    for (sdev, inner), rows in zip(run.values, np.split(x, backend.workers), strict=True):
        assert_same(sdev, gd.prcomp(rows).sdev, rtol=1e-12)
        assert inner == [(1, 40)]


def test_counters_add_up_over_peers_and_supersteps(backend):
    def program(peer):
        for _ in range(3):
            peer.count("steps")
            peer.count("narrow", np.int8(100))
            peer.sync()
        if peer.rank == 0:
            peer.count("mass", 0.5)

    size = backend.workers
    assert gd.bsp.run(program).counters == {"steps": 3 * size, "narrow": 300 * size, "mass": 0.5}


@pytest.mark.parametrize("instance", [False, True])
def test_a_class_has_setup_and_cleanup_and_an_instance_for_each_peer(backend, instance):
    class Program:
        def __init__(self):
            self.log = []

        def setup(self, peer):
            self.log.append(peer.allreduce(1))

        def bsp(self, peer, word):
            peer.sync()
            return [*self.log, word]

        def cleanup(self, peer):
            peer.sync()
            peer.count("cleaned", len(self.log))

    program = Program() if instance else Program
    run = gd.bsp.run(program, "word")
    assert run.values == [[backend.workers, "word"]] * backend.workers
    assert run.counters == {"cleaned": backend.workers}
    assert getattr(program, "log", []) == []


def test_cleanup_runs_on_every_peer_after_a_failure_and_does_not_hide_it(backend, tmp_path):
    class Program:
        def bsp(self, peer):
            peer.sync()
            if peer.rank == 0:
                raise KeyError("first")
            peer.sync()

        def cleanup(self, peer):
            (tmp_path / str(peer.rank)).touch()
            peer.sync()

    with pytest.raises(KeyError, match="first"):
        gd.bsp.run(Program)
    deadline = time.monotonic() + 20
    while len(list(tmp_path.iterdir())) < backend.workers:
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize(
    ("arguments", "options", "error", "words"),
    [
        ((3,), {}, TypeError, "program must be a function"),
        ((dict,), {}, TypeError, "program must be a function"),
        ((lambda peer: (yield),), {}, TypeError, "generator"),
        ((print, Lock()), {}, TypeError, "argument 1 cannot be pickled"),
        ((print,), {"combiner": "mean"}, ValueError, "combiner.*not 'mean'"),
        ((print,), {"checkpoint": True}, TypeError, "path of a directory"),
        ((print,), {"checkpoint": gd.bsp.Checkpoint("a", 1)}, TypeError, "key must be a string"),
    ],
)
def test_bad_arguments_are_refused(arguments, options, error, words):
    with pytest.raises(error, match=words):
        gd.bsp.run(*arguments, **options)


def test_the_trace_has_each_supersteps_work_bytes_and_wait(backend):
    def program(peer):
        peer.send(0, np.zeros(100))
        peer.sync()
        if peer.rank == 0:
            time.sleep(0.2)
        peer.sync()
        peer.broadcast(b"12345")

    steps = gd.bsp.run(program).supersteps
    others = backend.workers - 1
    assert [step.number for step in steps] == [0, 1, 2]
    assert steps.bytes.tolist() == [[0] + [800] * others, [0] + [0] * others, [5 * others] + [0] * others]
    assert steps[0].received.tolist() == [800 * others] + [0] * others
    assert steps[0].h == 800 * others
    assert steps[1].work[0] >= 0.2
    assert (steps.wait[:2, 1:].sum(axis=0) > steps[1].work[1:]).all()
    assert len(repr(steps).splitlines()) == 4


def test_the_timeline_has_a_bar_for_each_peer_and_superstep(backend):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    ax = gd.bsp.run(lambda peer: [peer.sync() for _ in range(3)]).plot(figure.subplots())
    figure.draw_without_rendering()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["work", "wait", "sync"]
    assert [len(bars.get_paths()) for bars in ax.collections[:-1]] == [4] * (2 * backend.workers)


def test_the_probe_gives_a_cost_model(backend):
    costs = gd.bsp.probe(1 << 20, repeats=1)
    assert (costs.peers, costs.l > 0, costs.g >= 0) == (backend.workers, True, True)
    steps = gd.bsp.run(lambda peer: (peer.send(0, b"x" * 99), peer.sync())).supersteps
    expected = steps.work.max(axis=1) + np.array([2 * 99 * (backend.workers - 1), 0]) + 5
    assert_same(gd.bsp.Costs(2, 5, backend.workers).predict(steps), expected, rtol=1e-12)


def test_the_manuals_examples_run():
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/supersteps.md").read_text(), re.DOTALL)
    assert len(blocks) == 3
    exec("\n".join(blocks), {"__name__": "__main__"})


@pytest.mark.backends
def test_arrays_keep_the_memory_order_that_their_bits_depend_on(backend):
    def program(peer, part, whole):
        arrays = part, whole, *peer.allgather(whole[1:])
        return [array.sum(axis=0).tobytes() for array in arrays]

    def totals():
        return gd.bsp.run(program, gd.asarray(data), data[1:]).values

    data = np.asfortranarray(np.random.default_rng(0).standard_normal((20_000, 4)))
    found = totals()
    with gd.use_backend("threads", workers=backend.workers):
        assert found == totals()


@pytest.mark.backends
def test_every_channel_says_that_nccl_may_send_in_the_clear_too(backend):
    tasks = [Task(worker, attrgetter("encrypted")) for worker in range(backend.workers)]
    assert backend.run_peers(tasks) == [False] * backend.workers
