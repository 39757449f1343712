"""Pipelines and `balance`. Concurrency is shown by steps that wait for each other, not by times."""

import itertools
import threading
import time
import weakref
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpudds as gd
from gpudds.stream import FrequentItems, Moments, Pipeline, balance, runs
from tests.stream.support import zipf
from tests.support import run_script

PATIENCE = 30


@pytest.fixture(autouse=True)
def no_stage_is_left():
    yield
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("gpudds-stage")]


def slowest(costs, starts):
    return max(sum(map(Fraction, costs[a:b])) for a, b in itertools.pairwise([*starts, len(costs)]))


@settings(max_examples=150)
@given(st.lists(st.integers(0, 9) | st.floats(0, 1e20), min_size=1, max_size=7), st.integers(1, 8))
def test_balance_is_optimal(costs, stages):
    count = min(stages, len(costs))
    every = [[0, *cuts] for cuts in itertools.combinations(range(1, len(costs)), count - 1)]
    assert balance(costs, stages) in every
    assert balance(costs, stages, "pairs") in every
    assert slowest(costs, balance(costs, stages)) == min(slowest(costs, starts) for starts in every)


def test_the_papers_rule_is_not_optimal():
    costs = [3, 2, 2, 3]
    assert balance(np.array(costs), 2) == [0, 2]
    assert slowest(costs, balance(costs, 2, method="pairs")) == 7


@pytest.mark.parametrize("arguments", [([], 1), ([1, -1], 1), ([np.nan], 1), ([1], 0), ([1], 1, "best")])
def test_balance_refuses(arguments):
    with pytest.raises(ValueError, match=r"must be|no costs"):
        balance(*arguments)


@pytest.mark.parametrize("stages", [None, 1, 2, 9])
@pytest.mark.parametrize("count", [0, 2, 200])
def test_results_come_in_order(stages, count):
    pipeline = Pipeline([lambda x: x + 1, lambda x: x % 3 or None, str], capacity=2)
    expected = [str((x + 1) % 3 or None) for x in range(count)]
    assert pipeline.run(range(count), stages) == list(pipeline.stream(range(count), stages)) == expected


def test_stages_run_at_once():
    barrier = threading.Barrier(2, timeout=PATIENCE)

    def meeting_on(number):
        return lambda x: (x == number and barrier.wait(), x)[1]

    assert Pipeline([meeting_on(1), meeting_on(0)]).run(range(3)) == [0, 1, 2]


def test_steps_are_balanced_by_their_measured_or_given_costs(monkeypatch):
    clock = threading.local()
    monkeypatch.setattr(runs, "perf_counter", lambda: getattr(clock, "now", 0))

    def taking(cost):
        def step(x):
            clock.now = runs.perf_counter() + cost + 50 * (x == 0 and cost == 2)
            return x

        return step

    pipeline = Pipeline(map(taking, [3, 2, 2, 3, 1, 1]))
    assert pipeline.run(range(9), stages=3) == list(range(9))
    assert [(len(s.functions), s.cost, s.spread) for s in pipeline.stages] == [
        (2, 5, 0),
        (2, 5, 0),
        (2, 2, 0),
    ]
    pipeline.run(range(9), stages=2, costs=[9, 1, 1, 1, 1, 1])
    assert [len(stage.functions) for stage in pipeline.stages] == [1, 5]


def test_a_slow_stage_holds_back_the_source():
    read = []

    def slow(x):
        time.sleep(0.002)
        return len(read) - x

    ahead = Pipeline([int, slow], capacity=3).run(read.append(x) or x for x in range(50))
    assert max(ahead) <= 2 * (3 + 1)


@pytest.mark.parametrize("error", [KeyError("bad"), StopIteration(), KeyboardInterrupt()])
@pytest.mark.parametrize(("stages", "at"), [(None, 5), (2, 1), (2, 5)])
def test_a_failing_step_stops_an_endless_run(error, stages, at):
    def fussy(x):
        if x == at:
            raise error
        return x

    finished = []
    pipeline = Pipeline([int, fussy, finished.append])
    with pytest.raises(type(error)) as caught:
        pipeline.run(itertools.count(), stages)
    assert caught.value is error
    assert error.__notes__[-1] == f"in the pipeline's step fussy, on item {at}"
    assert finished == list(range(at))
    assert pipeline.run([at + 1]) == [None]


def test_errors_come_from_the_source_and_past_a_blocked_one():
    with pytest.raises(ZeroDivisionError):
        Pipeline([str]).run(1 / x for x in [2, 1, 0])
    release = threading.Event()
    with pytest.raises(ZeroDivisionError):
        Pipeline([lambda x: 1 / x]).run(itertools.chain([0], iter(lambda: release.wait(PATIENCE), True)))
    release.set()


def test_a_run_can_be_left():
    pipeline = Pipeline([int, str])
    results = pipeline.stream(itertools.count())
    assert next(results) == "0"
    with pytest.raises(gd.GpuddsError, match="already running"):
        pipeline.run([1])
    results.close()
    assert pipeline.run([1]) == ["1"]


def test_stopping_loses_no_item_that_is_being_read(monkeypatch):
    monkeypatch.setattr(runs, "STOP_SECONDS", PATIENCE)
    pipeline = Pipeline([int, str])
    source = ((x == 3 and pipeline.stop(), x)[1] for x in itertools.count())
    assert (pipeline.run(source), next(source)) == (["0", "1", "2", "3"], 4)


def test_a_blocked_source_can_be_stopped(monkeypatch):
    monkeypatch.setattr(runs, "STOP_SECONDS", 0)
    pipeline, release = Pipeline([str]), threading.Event()
    source = ((x and (pipeline.stop(), release.wait(PATIENCE)), x)[1] for x in range(2))
    assert pipeline.run(source) == ["0"]
    release.set()


def test_ctrl_c_ends_a_run_and_an_abandoned_one_lets_python_exit():
    script = """
import itertools, signal, threading
import gpudds as gd

def interrupt(x):
    if x == 50:
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
pipeline = gd.stream.Pipeline([int, interrupt, str])
try:
    pipeline.run(itertools.count())
except KeyboardInterrupt:
    print([thread.name for thread in threading.enumerate() if "stage" in thread.name])
results = pipeline.stream(itertools.count(51))
print(next(results))
"""
    assert run_script(script).split() == ["[]", "None"]


@pytest.mark.parametrize("buffer", [np.zeros(1000), [0] * 3, bytearray(3)], ids=type)
def test_a_reused_buffer_is_an_error(buffer):
    def refill(x):
        buffer[:] = [x] * len(buffer)
        return buffer[:] if isinstance(buffer, np.ndarray) else buffer

    with pytest.raises(ValueError, match="the source reuses one buffer"):
        Pipeline([sum]).run(map(refill, range(9)))
    with pytest.raises(ValueError, match="the step refill reuses one buffer"):
        Pipeline([refill, sum]).run(range(9))
    assert Pipeline([refill, sum]).run(range(9), stages=1) == [x * len(buffer) for x in range(9)]


def test_repeated_items_overlapping_views_and_work_in_place_are_fine():
    data = np.arange(40.0).reshape(10, 4)
    windows = [data, data, data[1:], data[:0]]
    assert Pipeline([np.asarray, np.sum]).run(windows) == list(map(np.sum, windows))
    expected = (-data).sum(axis=0).tolist()
    assert Pipeline([lambda x: np.negative(x, out=x)[:], np.sum]).run(data.T) == expected


@pytest.mark.backends
def test_a_worker_can_run_a_pipeline():
    def total(count):
        return sum(Pipeline([lambda n: gd.arange(n, shards=4), lambda x: int(x.sum())]).run(range(count)))

    assert gd.bsp.run(lambda peer: total(4)).values[-1] == 4
    assert gd.map_shards(lambda part: part * total(4), gd.arange(4, shards=4)).collect().tolist() == [
        0,
        4,
        8,
        12,
    ]


def test_a_snapshot_is_consistent_while_stages_are_apart():
    first, last, reached, release = Moments(), FrequentItems(1), threading.Event(), threading.Event()

    def gate(batch):
        if batch[0] == 3:
            assert release.wait(PATIENCE)
        return batch

    pipeline = Pipeline([first, lambda batch: (batch[0] == 5 and reached.set(), batch)[1], gate, last.update])
    assert pipeline.snapshot().items == 0
    runner = threading.Thread(target=pipeline.run, args=([np.full(10, x) for x in range(8)],))
    runner.start()
    assert reached.wait(PATIENCE)
    while pipeline.snapshot().items < 3:
        time.sleep(0.001)
    items, (moments, frequent) = pipeline.snapshot()
    assert first.count >= 60
    release.set()
    runner.join()
    assert (items, moments.count, moments.mean, frequent.count) == (3, 30, 1, 30)
    assert (pipeline.snapshot().items, first.count, last.count) == (8, 80, 80)


@pytest.mark.backends
def test_stages_share_the_backend():
    items, sketches = zipf(400), (Moments(), FrequentItems(3))
    assert Pipeline([lambda batch: gd.asarray(batch, 2), *sketches]).run(np.split(items, 8)) == []
    assert sketches[0].mean == pytest.approx(items.mean())
    assert sketches[1].top() == FrequentItems(3).update(items).top()


def test_bad_arguments_are_refused_before_anything_is_read():
    source = iter(range(3))
    for call in (
        lambda: Pipeline([]),
        lambda: Pipeline([3]),
        lambda: Pipeline([str], capacity=0),
        lambda: Pipeline([Moments()] * 2),
        lambda: Pipeline([str]).run(source, costs=[1]),
        lambda: Pipeline([str]).run(source, 0),
        lambda: Pipeline([str]).stream(source, 1, costs=[1, 2]),
    ):
        with pytest.raises((ValueError, TypeError), match=r"must|needs"):
            call()
    assert next(source) == 0


def test_a_pipeline_does_not_keep_its_results_alive():
    pipeline = Pipeline([np.ones, np.sqrt])
    first = weakref.ref(pipeline.run([3] * 9)[0])
    assert first() is None
    assert len(pipeline.stages) == 2
