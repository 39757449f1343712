"""Each sketch, from its updates to its query, beside DataSketches, NumPy, pandas and a `Counter`.

Pipelines run beside a plain loop and a thread pool, and `task_graph` beside Python's own profiler.
"""

import cProfile
import pstats
import time
import zlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytest

import gpudds as gd
from benchmarks.sweep.forms import FORMS, TEN_TIMES, USUAL, VALUES, float64, matrix
from benchmarks.test_stream import datasketches_top, in_batches, words, zipf
from tests.stream.support import fed

ROW_FORMS = {
    **{form: (form, None) for form in FORMS},
    "1,000 rows a batch": (USUAL, 1000),
    "1,000 rows of a table a batch": ("pandas", 1000),
    "10 rows a batch": (USUAL, 10),
}
REPLICATES = 50


def _rows(form):
    """Our batches, the peer's, and the number of shards."""
    name, size = ROW_FORMS[form]
    x = matrix(name)
    return *(in_batches(each, size) if size else [each] for each in (x.ours, x.theirs)), x.shards


def _merged_scatters(batches):
    count = mean = scatter = 0
    for batch in map(float64, batches):
        own = batch.mean(axis=0)
        centred, step, count = batch - own, own - mean, count + len(batch)
        scatter = scatter + centred.T @ centred + np.outer(step, step) * len(batch) * (1 - len(batch) / count)
        mean = mean + step * len(batch) / count
    return scatter / (count - 1)


@pytest.mark.parametrize("form", ROW_FORMS)
def test_moments(sweep, form):
    ours, theirs, shards = _rows(form)
    found, expected = sweep(
        "Moments.cov",
        form,
        lambda: fed(gd.stream.Moments(), ours).cov(),
        partial(_merged_scatters, theirs),
        shards=shards,
    )
    np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-9)


def _kll_medians(batches):
    datasketches = pytest.importorskip("datasketches")
    sketches = [datasketches.kll_doubles_sketch(1024) for _ in range(batches[0].shape[1])]
    for batch in batches:
        for sketch, column in zip(sketches, np.array(batch, np.float64, order="F").T, strict=True):
            sketch.update(column)
    return [sketch.get_quantile(0.5) for sketch in sketches]


@pytest.mark.parametrize("form", ROW_FORMS)
def test_quantiles(sweep, form):
    ours, theirs, shards = _rows(form)
    found, expected = sweep(
        "Quantiles.quantile",
        form,
        lambda: fed(gd.stream.Quantiles(), ours).quantile(0.5),
        partial(_kll_medians, theirs),
        shards=shards,
    )
    np.testing.assert_allclose(found, expected, rtol=0.05)


def _poisson_means(batches, count):
    rng, sums, rows = np.random.default_rng(0), 0, 0
    for batch in batches:
        for part in in_batches(float64(batch), 2**17 // count):
            weights = rng.poisson(1.0, (count, len(part))).astype(float)
            sums, rows = sums + weights @ part, rows + weights.sum(axis=1, keepdims=True)
    return (sums / rows).std(axis=0)


@pytest.mark.parametrize("form", ROW_FORMS)
def test_bootstrap(sweep, form):
    (ours, theirs, shards), count = _rows(form), 999 if form.startswith("tiny") else REPLICATES
    found, expected = sweep(
        "Bootstrap.result",
        form,
        lambda: fed(gd.stream.Bootstrap("mean", count, 0), ours).result().se,
        partial(_poisson_means, theirs, count),
        shards=shards,
    )
    assert abs(np.median(np.log(found / expected))) < 5 / count**0.5


def _integers(n=VALUES):
    return zipf(n, 1.2)


ITEM_FORMS = {
    "tiny": lambda: [_integers(60)],
    "tiny list of strings": lambda: [words(60)],
    USUAL: lambda: [_integers()],
    TEN_TIMES: lambda: [_integers(10 * VALUES)],
    "int32": lambda: [(_integers() % 2**31).astype(np.int32)],
    "100 distinct": lambda: [_integers() % 100],
    "strided": lambda: [_integers().repeat(2)[::2]],
    "list": lambda: [_integers().tolist()],
    "pandas": lambda: [pd.Series(_integers())],
    "1,000 a batch": lambda: in_batches(_integers(), 1000),
    "list of strings": lambda: [words(VALUES)],
    "list of 100 distinct strings": lambda: [[f"word{k}" for k in (_integers() % 100).tolist()]],
    "strings, 100 a batch": lambda: in_batches(words(VALUES), 100),
    "NumPy strings": lambda: [np.array(words(VALUES))],
    "pandas strings": lambda: [pd.Series(words(VALUES))],
    "pandas categories": lambda: [pd.Series(words(VALUES), dtype="category")],
}
SHARDS = {"DArray": None, "1,000 shards": 1000}


@cache
def _batches(form):
    return ITEM_FORMS[form]()


def _items(form):
    if form not in SHARDS:
        return _batches(form), _batches(form), 1
    sharded = gd.asarray(_integers(), SHARDS[form])
    return [sharded], [_integers()], len(sharded.shard_sizes)


def _counter_top(batches):
    counter = Counter()
    for batch in batches:
        counter.update(batch if isinstance(batch, list) else batch.tolist())
    return counter.most_common(10)


def _unique_top(batches):
    items, counts = np.unique(np.concatenate(batches), return_counts=True)
    return [(items[j], counts[j]) for j in np.argsort(-counts)[:10]]


def _pandas_top(batches):
    return list(batches[0].value_counts(sort=False).nlargest(10).items())


def _frequent_peers(batches):
    """The exact counts are peers too, although their memory has no bound."""
    first = batches[0]
    if isinstance(first, pd.Series):
        return [_pandas_top]
    if isinstance(first, list):
        return [_counter_top, datasketches_top][: 1 + isinstance(first[0], str)]
    return [_counter_top if first.dtype.kind == "U" else _unique_top]


@pytest.mark.parametrize("form", [*ITEM_FORMS, *SHARDS])
def test_frequent_items(sweep, form):
    ours, theirs, shards = _items(form)
    found, expected, *_ = sweep(
        "FrequentItems.top",
        form,
        lambda: fed(gd.stream.FrequentItems(10), ours).top(),
        *(partial(peer, theirs) for peer in _frequent_peers(theirs)),
        shards=shards,
    )
    assert [count for _, count in found] == [count for _, count in expected]


def _max_frequencies(batches, window):
    """No library has this sketch. Here each item's best window starts at one of its own occurrences."""
    items = pd.Series(batches[0] if len(batches) == 1 else np.concatenate(batches))[::-1]
    codes, distinct = items.factorize()
    counts = pd.Series(codes).groupby(codes, sort=False).cumcount().to_numpy() + 1
    best = np.zeros(len(distinct))
    np.maximum.at(best, codes, counts / np.arange(1, len(codes) + 1).clip(window))
    return np.sort(best)[:-11:-1]


@pytest.mark.parametrize("form", [*ITEM_FORMS, *SHARDS])
def test_max_frequency(sweep, form):
    ours, theirs, shards = _items(form)
    found, expected = sweep(
        "MaxFrequency.top",
        form,
        lambda: fed(gd.stream.MaxFrequency(10, 20), ours).top(),
        partial(_max_frequencies, theirs, 20),
        shards=shards,
    )
    np.testing.assert_allclose([value for _, value in found], expected)


def _fetched(item):
    time.sleep(0.001)
    return item


def _unpacked(packed):
    return np.frombuffer(zlib.decompress(packed)).reshape(-1, 17)


def _compressed(rows):
    return np.log1p(rows * rows)


def _ranked(rows):
    return np.sort(rows, axis=0)


def _parsed(line):
    return line.split(",")


def _summed(fields):
    return sum(map(float, fields))


@cache
def _packets(count, rows):
    return [zlib.compress(np.random.default_rng(0).standard_normal((rows, 17)).round(1).tobytes(), 1)] * count


class Program(NamedTuple):
    source: Any
    steps: list
    sketched: bool = False
    """Whether the last step's results go into a `Moments`."""


ARRAY_STEPS = [_unpacked, _compressed, _ranked]
PROGRAMS = {
    "tiny": Program(partial(_packets, 5, 60), ARRAY_STEPS),
    "usual": Program(partial(_packets, 20, 3000), ARRAY_STEPS),
    "ten times": Program(partial(_packets, 200, 3000), ARRAY_STEPS),
    "100 rows an item": Program(partial(_packets, 600, 100), ARRAY_STEPS),
    "into a sketch": Program(partial(_packets, 20, 3000), ARRAY_STEPS, sketched=True),
    "100 rows an item into a sketch": Program(partial(_packets, 600, 100), ARRAY_STEPS, sketched=True),
    "waiting for input": Program(partial(_packets, 20, 3000), [_fetched, *ARRAY_STEPS]),
    "lines of text": Program(lambda: [f"{k},{k % 7},0.5" for k in range(5000)], [_parsed, _summed]),
}


def _through(steps, item):
    return reduce(lambda value, step: step(value), steps, item)


def _outcome(program, mapper):
    results = mapper(partial(_through, program.steps), program.source())
    return fed(gd.stream.Moments(), results).mean if program.sketched else list(results)


def _pooled(program):
    """These steps keep no state, so a pool may take any item at any time. A pipeline does not assume that."""
    with ThreadPoolExecutor(len(program.steps)) as pool:
        return _outcome(program, pool.map)


def _piped(program):
    if not program.sketched:
        return gd.stream.Pipeline(program.steps).run(program.source())
    gd.stream.Pipeline([*program.steps, sketch := gd.stream.Moments()]).run(program.source())
    return sketch.mean


@pytest.mark.parametrize("form", PROGRAMS)
def test_pipeline(sweep, form):
    program = PROGRAMS[form]
    peers = partial(_outcome, program, map), partial(_pooled, program)
    found, expected, _ = sweep("Pipeline.run", form, partial(_piped, program), *peers)
    np.testing.assert_array_equal(found, expected)


def _profiled(function, source):
    """It finds the calls and their times, but not the data that passes between them."""
    with cProfile.Profile() as profile:
        for item in source:
            function(item)
    return {name for _, _, name in pstats.Stats(profile).stats}


@pytest.mark.parametrize("form", [form for form, program in PROGRAMS.items() if not program.sketched])
def test_task_graph(sweep, form):
    steps, source = PROGRAMS[form].steps, PROGRAMS[form].source()

    def handle(item):
        for step in steps:
            item = step(item)

    calls = partial(gd.stream.task_graph, handle, source), partial(_profiled, handle, source)
    graph, names = sweep("task_graph", form, *calls)
    assert {step.__name__ for step in steps} <= names & {node.name for node in graph.nodes}
