"""The sketches on two threads beside their peers, their memory, and a pipeline against its prediction."""

import hashlib
import pickle
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest

import gpudds as gd
from tests.stream.support import fed, max_frequencies, ranked
from tests.support import correlated


@pytest.fixture(autouse=True)
def two_threads():
    with gd.use_backend("threads", workers=2, device="cpu"):
        yield


def in_batches(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


@cache
def zipf(n, exponent):
    return np.random.default_rng(0).zipf(exponent, n)


@cache
def words(n):
    return [f"word{rank}" for rank in zipf(n, 1.2).tolist()]


ITEMS = {
    "10M Zipf(1.1) integers": lambda: [zipf(10_000_000, 1.1)],
    "10M Zipf(1.5) integers": lambda: [zipf(10_000_000, 1.5)],
    "10M Zipf(1.1) integers, 100,000 a batch": lambda: in_batches(zipf(10_000_000, 1.1), 100_000),
    "1M Zipf(1.3) integers, 1,000 a batch": lambda: in_batches(zipf(1_000_000, 1.3), 1000),
    "2M words, 50,000 a batch": lambda: in_batches(words(2_000_000), 50_000),
}


def datasketches_top(batches):
    """With a table of 8,192, which holds up to 6,144 items against our 4,096, for a like bound."""
    datasketches = pytest.importorskip("datasketches")
    text = isinstance(batches[0], list)
    sketch = (datasketches.frequent_strings_sketch if text else datasketches.frequent_items_sketch)(13)
    update = sketch.update
    for batch in batches:
        for item in batch if text else batch.tolist():
            update(item)
    return sketch.get_frequent_items(datasketches.NO_FALSE_POSITIVES)[:10]


@pytest.mark.parametrize("who", ["gpudds", "DataSketches"])
@pytest.mark.parametrize("work", ITEMS)
def test_frequent_items(race, work, who):
    batches = ITEMS[work]()
    ours = who == "gpudds"
    run = (
        (lambda: fed(gd.stream.FrequentItems(10), batches).top())
        if ours
        else lambda: datasketches_top(batches)
    )
    top = race(
        f"Frequent items, {work}", who, run, required=5 if work.startswith("10M") else None, memory=ours
    )
    assert [str(row[0]).removeprefix("word") for row in top] == [str(rank) for rank in range(1, 11)]
    assert not ours or top.exact


@pytest.mark.parametrize("window", [1, 10_000])
@pytest.mark.parametrize("work", [*ITEMS, "10M distinct integers"])
def test_max_frequency(race, report, benchmark, work, window):
    batches = ITEMS[work]() if work in ITEMS else [np.arange(10_000_000) * 2654435761]
    title = f"Max-frequency, {work}, windows from {window:,}"
    top = race(title, "gpudds", lambda: fed(gd.stream.MaxFrequency(10, window), batches).top())
    assert top.exact
    recent = max_frequencies(
        [item for batch in batches[-1 - 50_000 // len(batches[0]) :] for item in batch[-50_000:]][-50_000:],
        window,
    )
    assert top[-1][1] >= ranked(recent, 10)[-1][1]
    if benchmark.stats:
        rate = sum(map(len, batches)) / benchmark.stats.stats.median
        report(title, f"{rate / 1e6:.1f} million items/s (5 required)")


@pytest.mark.parametrize("who", ["gpudds", "DataSketches"])
@pytest.mark.parametrize(("n", "size"), [(10_000_000, 10_000_000), (10_000_000, 100_000), (1_000_000, 1000)])
def test_quantiles(race, n, size, who):
    datasketches = pytest.importorskip("datasketches")
    batches = in_batches(np.random.default_rng(0).random(n), size)
    run = {
        "gpudds": lambda: fed(gd.stream.Quantiles(1024), batches).quantile(0.3),
        "DataSketches": lambda: fed(datasketches.kll_doubles_sketch(1024), batches).get_quantile(0.3),
    }
    assert race(f"Quantiles, {n:,} values, {size:,} a batch", who, run[who]) == pytest.approx(0.3, abs=0.005)


@pytest.mark.parametrize("who", ["gpudds", "IncrementalPCA"])
@pytest.mark.parametrize(("n", "p", "size"), [(500_000, 30, 20_000), (50_000, 7, 100)])
def test_moments(race, n, p, size, who):
    from sklearn.decomposition import IncrementalPCA

    data = correlated(n, p) + 100
    batches = in_batches(data, size)

    def theirs():
        estimator = IncrementalPCA()
        for batch in batches:
            estimator.partial_fit(batch)
        return estimator.explained_variance_**0.5

    run = (lambda: fed(gd.stream.Moments(), batches).prcomp().sdev) if who == "gpudds" else theirs
    sdev = race(f"Streamed PCA, {n:,} x {p}, {size:,} a batch", who, run)
    np.testing.assert_allclose(sdev, gd.prcomp(data, retx=False).sdev, rtol=1e-8)


def numpy_bootstrap(batches, count):
    rng, sums = np.random.default_rng(0), np.zeros((count, 2))
    for batch in batches:
        for part in in_batches(batch, 1000):
            sums += rng.poisson(1.0, (count, len(part))).astype(float) @ np.c_[part, np.ones(len(part))]
    return (sums[:, 0] / sums[:, 1]).std()


@pytest.mark.parametrize("who", ["gpudds", "NumPy"])
@pytest.mark.parametrize(("n", "size"), [(100_000, 20_000), (20_000, 50)])
def test_bootstrap(race, n, size, who):
    batches = in_batches(np.random.default_rng(0).normal(size=n), size)
    run = {
        "gpudds": lambda: fed(gd.stream.Bootstrap("mean", 500, 0), batches).result().se[0],
        "NumPy": lambda: numpy_bootstrap(batches, 500),
    }
    se = race(f"Streamed bootstrap mean, {n:,} values, R = 500, {size:,} a batch", who, run[who])
    assert se == pytest.approx(n**-0.5, rel=0.15)


SKETCHES = {
    "Moments": gd.stream.Moments,
    "Bootstrap": lambda: gd.stream.Bootstrap("mean", 16, 0),
    "Quantiles": gd.stream.Quantiles,
    "FrequentItems": lambda: gd.stream.FrequentItems(10),
    "MaxFrequency": lambda: gd.stream.MaxFrequency(10),
}


@pytest.mark.parametrize("kind", SKETCHES)
def test_memory_is_flat(report, kind):
    """A million items a batch, of which half are new every time."""
    base, figures = zipf(1_000_000, 1.1), []
    rare = base > 1000
    sketch = SKETCHES[kind]().update(base)
    tracemalloc.start()
    try:
        for number in range(1, 100):
            sketch.update(base + rare * number)
            if sketch.count in (10**7, 10**8):
                figures.append((tracemalloc.get_traced_memory()[1], len(pickle.dumps(sketch))))
    finally:
        tracemalloc.stop()
    text = [f"peak {peak / 1e6:.1f} MB, stored {stored / 1e3:.1f} kB" for peak, stored in figures]
    report(f"{kind} after 1e7 and 1e8 items", "; ".join(text))
    assert figures[1][0] < 1.25 * figures[0][0]


BLOCK = bytes(4_000_000)


def first_step(item):
    """Hashing releases the GIL."""
    return item + hashlib.sha256(BLOCK).digest()


def second_step(item):
    return item + hashlib.sha256(BLOCK).digest()


def both_steps(item):
    return second_step(first_step(item))


@pytest.mark.parametrize("who", ["gpudds", "serial loop"])
def test_pipeline(race, report, benchmark, who):
    source, pipeline = (
        [b"%d" % number for number in range(100)],
        gd.stream.Pipeline([first_step, second_step]),
    )
    run = (lambda: pipeline.run(source)) if who == "gpudds" else lambda: list(map(both_steps, source))
    results = race("Two equal steps, 100 items", who, run, required=1.7)
    assert results[-1] == both_steps(source[-1])
    if who == "gpudds" and benchmark.stats:
        time.sleep(0.3)
        predicted = gd.stream.task_graph(both_steps, source[:50], stages=2).throughput
        measured = len(source) / benchmark.stats.stats.median
        miss = f"{measured / predicted - 1:+.1%}, 20% allowed"
        report("Pipeline", f"{measured:.1f} items/s, predicted {predicted:.1f} ({miss})")
        start = time.perf_counter()
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda step: list(map(step, source)), [first_step, second_step]))
        ceiling = len(source) / (time.perf_counter() - start)
        report(
            "The same steps in two unconnected threads, the most that the cores gave",
            f"{ceiling:.1f} items/s",
        )
