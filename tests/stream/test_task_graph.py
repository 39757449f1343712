"""The programs here advance a clock of their own, so that costs are exact."""

import functools
import json
import shutil
import subprocess
import sys
import threading
from xml.etree import ElementTree

import numpy as np
import pytest

import gpudds as gd
from examples import max_frequency
from gpudds.stream import dataflow, task_graph, tracing
from tests.stream.support import max_frequencies, ranked

NOW = np.zeros(())
spend = functools.partial(np.add, NOW, out=NOW)


@pytest.fixture(autouse=True)
def own_clock(monkeypatch):
    monkeypatch.setattr(tracing, "perf_counter", NOW.item)


def shared(x):
    spend(1)
    return x


def repeated(x):
    spend(0.5)
    return shared(x)


def read(number):
    spend(2 + 100 * (number == 0))
    return shared([number, 1])


def clean(row):
    spend(2)
    row.append(1.0)


def split(row):
    spend(row[0] % 2 - 1.5)
    return np.array([repeated(x) for x in row[:2]]), object()


def total(values):
    spend(3)
    return values.sum()


def step(number):
    row = read(number)
    clean(row)
    values, _ = split(row)
    return total(values[1:])


def whole(numbers):
    spend(1000)
    for number in numbers:
        row = read(number)
        clean(row)
        values, _ = split(row)
        yield total(values[1:])
    spend(1000)


@pytest.mark.parametrize("program", [step, whole])
def test_costs_folding_edges_and_stages(program):
    graph, root = task_graph(program, iter(range(5)), stages=2), program.__name__
    assert [(node.name, node.cost, node.folded) for node in graph.nodes] == [
        (root, 0, []),
        ("read", 3, ["shared"]),
        ("clean", 2, []),
        ("split", 2, ["repeated", "shared"]),
        ("total", 3, []),
    ]
    spread = np.std([0, 1, 0, 1], ddof=1)
    assert graph.nodes[3].spread == pytest.approx(spread)
    assert graph.stages == [([root, "read", "clean"], 5, 0), (["split", "total"], 5, pytest.approx(spread))]
    assert graph.control_edges == [(root, name) for name in ("read", "clean", "split", "total")]
    assert graph.data_edges == [("read", "clean"), ("read", "split"), ("clean", "split"), ("split", "total")]
    assert (graph.throughput, graph.serial_throughput, graph.items) == (1 / 5, 1 / 10, 5)
    assert task_graph(program, range(5), 2, method="pairs").bottleneck.cost == 7
    assert len(task_graph(program, range(5), 9).stages) == 5


def test_per_item_overrides_the_choice():
    def each(batch):
        for x in batch:
            shared(x)

    [node] = task_graph(each, [[1, 2, 3]] * 2, per_item=True).nodes
    assert (node.cost, node.calls, node.folded) == (3, 2, ["shared"])
    assert task_graph(lambda xs: list(map(total, xs)), [np.ones(1)] * 3, per_item=False).nodes[1].cost == 3


def test_branches_recursion_decorators_and_late_work():
    def logged(function):
        @functools.wraps(function)
        def wrapper(*arguments):
            return function(*arguments)

        return wrapper

    @logged
    def countdown(n):
        spend(1)
        return n and countdown(n - 1)

    @logged
    def rarely():
        spend(8)

    def program(n):
        countdown(2)
        if n == 2:
            rarely()
        total(np.ones(1))
        spend(4)

    nodes = task_graph(program, range(5)).nodes
    expected = [("countdown", 3, 5), ("rarely", 2, 1), ("total", 3, 5), ("program", 4, 5)]
    assert [(node.name, node.cost, node.calls) for node in nodes] == expected


def test_state_sketches_and_small_integers():
    class Log:
        def __init__(self):
            self.lock, self.seen = threading.Lock(), np.zeros(3)

        def show(self):
            return None

        def add(self, size):
            self.seen[1] += size

    log, moments, frequent = Log(), gd.stream.Moments(), gd.stream.FrequentItems(1)

    def size(batch):
        return len(batch)

    def constant(two):
        return None

    def program(batch):
        log.show()
        log.add(size(batch))
        constant(2)
        moments.update(batch)
        frequent.update(batch)
        frequent.top()

    graph = task_graph(program, [np.arange(n) for n in (1, 2, 3)])
    assert graph.data_edges == [("size", "Log.add"), ("FrequentItems.update", "FrequentItems.top")]
    updates = [(name, name) for name in ("Log.add", "Moments.update", "FrequentItems.update")]
    assert graph.state_edges == [("Log.add", "Log.show"), *updates]
    assert moments.count == 6


def test_names_stay_text():
    name = 'a"]; x -> y [label="\\N &lt; <b> {é}\n\\'
    hostile = type(total)(total.__code__.replace(co_name=name, co_qualname=name), globals())
    first, second = (lambda x: x), (lambda x: x + 0)
    graph = task_graph(lambda x: second(first(hostile(x))), np.ones((2, 1)))
    names = ["<lambda>", name, "<lambda> #2", "<lambda> #3"]
    fields = json.loads(graph.to_json())
    assert [node["name"] for node in fields["nodes"]] == names
    assert (fields["bottleneck"], fields["data_edges"][0]) == (1, names[1:3])
    shown = name.replace("\n", "\\n")
    assert shown in repr(graph)
    if not shutil.which("dot"):
        pytest.skip("needs Graphviz")
    picture = subprocess.run(["dot", "-Tsvg"], input=graph.to_dot().encode(), capture_output=True, check=True)
    nodes = ElementTree.fromstring(picture.stdout).findall(".//{*}g[@class='node']")
    assert sorted(node.find("{*}text").text for node in nodes) == sorted([shown, names[0], *names[2:]])


def test_errors_leave_no_hook():
    with pytest.raises(ZeroDivisionError):
        task_graph(lambda x: shared(1) / x, [1, 0])
    with pytest.raises(ValueError, match="sample is empty"):
        task_graph(step, [])
    with pytest.raises(ValueError, match="stages must be"):
        task_graph(step, [None], 0)
    assert sys.getprofile() is None
    sys.setprofile(lambda *event: None)
    try:
        with pytest.raises(gd.GpuddsError, match="another profiler"):
            task_graph(step, [1])
    finally:
        sys.setprofile(None)


def test_errors_say_how_the_program_was_called():
    async def later(x):
        pass

    with pytest.raises(TypeError, match="item 0 of the sample; per_item=False"):
        task_graph(lambda numbers: sum(numbers), [1, 2])
    with pytest.raises(TypeError, match="an iterator over the sample; per_item=True"):
        task_graph(whole, [None])
    with pytest.raises(TypeError, match="must not be async"):
        task_graph(later, [1])


def test_a_sample_that_is_read_later_sets_no_hook():
    kept = []
    task_graph(lambda numbers: kept.extend([next(numbers), numbers]), range(3), per_item=False)
    assert (list(kept[1]), sys.getprofile()) == ([1, 2], None)


def test_a_huge_array_behind_the_items_is_not_read(monkeypatch):
    monkeypatch.setattr(dataflow, "MOST_READ_BYTES", 64)
    huge, data = np.broadcast_to(0.0, 1 << 45), np.ones(100)

    def double(values):
        values *= huge[0] + 2

    assert task_graph(lambda x: (double(x), total(x)), [data, data[:4]]).data_edges == [("double", "total")]


def test_the_worked_example():
    texts, program = list(max_frequency.texts(3, words=200)), max_frequency.TrendingWords(k=3, min_window=50)
    graph = task_graph(program.step, texts, stages=2)
    assert len(graph.data_edges) == len(graph.nodes) - 2
    words = [word for text in texts for word in max_frequency.drop_common(max_frequency.tokenise(text))]
    assert program.sketch.top() == ranked(max_frequencies(words, 50), 3)
