"""What every sketch promises."""

import base64
import copy
import json
import pickle
import pickletools
import sys
import threading
from functools import reduce
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import gpudds as gd
from tests.stream.support import SKETCHES, fed, rows, zipf
from tests.support import assert_same, layouts, run_script

N = 200
STORED = json.loads(Path(__file__).with_name("format_1.json").read_text())


@pytest.fixture(params=SKETCHES)
def kind(request):
    if request.param == "Quantiles" and not find_spec("datasketches"):
        pytest.skip("needs datasketches")
    return request.param


@pytest.fixture
def case(kind):
    make, data, answer = SKETCHES[kind]
    return make, data(N), answer


def test_batches_do_not_matter(case):
    make, data, answer = case
    expected = answer(make().update(data))
    for batches in (np.split(data, [0, 1, 2, 2, 90, N]), np.split(data, N), [data.tolist()]):
        sketch = fed(make(), batches)
        assert sketch.count == N
        assert_same(answer(sketch), expected, rtol=1e-11)


@pytest.mark.backends
def test_distributed_batches(case):
    make, data, answer = case
    expected = answer(make().update(data))
    for shards in layouts(N - 10):
        sketch = make().update(data[:10]).update(gd.asarray(data[10:], shards))
        assert_same(answer(sketch), expected, rtol=1e-11)


@pytest.mark.backends
def test_sketches_made_by_peers_merge(case):
    make, data, answer = case

    def program(peer, part, positions):
        return make(int(positions[0])).update(part)

    workers = gd.current_backend().workers
    run = gd.bsp.run(program, gd.asarray(data, workers), gd.arange(N, shards=workers))
    merged = reduce(lambda a, b: a.merge(b), run.values, make())
    assert_same(answer(merged), answer(make().update(data)), rtol=1e-11)


def test_empty_batches_and_sketches_change_nothing(case):
    make, data, answer = case
    empties = [[], data[:0], np.empty(0), gd.asarray(data[:0])]
    sketch = fed(make(), empties).merge(make())
    assert sketch.count == 0
    fed(sketch, [data, *empties]).merge(make())
    assert_same(answer(sketch), answer(make().update(data)))
    assert sketch.count == N


def test_a_bad_batch_or_merge_changes_nothing(case):
    make, data, answer = case
    sketch = fed(make(), [data[:-3], data[-3:]])
    before = answer(sketch.copy())
    spoilt = data.astype(object)
    spoilt[-1] = None
    for batch in (np.ones((5, 2), int), gd.ones((5, 4), int), spoilt, spoilt[-2:], ["a"], 3, "abc", None):
        with pytest.raises((ValueError, TypeError)):
            sketch.update(batch)
    for other in (gd.stream.FrequentItems(5), gd.stream.MaxFrequency(4, 8), data):
        with pytest.raises((ValueError, TypeError), match="merged"):
            sketch.merge(other)
    unlike = make(N).update(np.ones((5, 2)) if data.ndim == 2 else ["a"] * 9)
    with pytest.raises((ValueError, TypeError), match=r"as many columns|all integers or all strings"):
        sketch.merge(unlike)
    assert sketch.count == N
    assert_same(answer(sketch), before)


def test_copies_merges_and_batches_are_independent(case):
    make, data, answer = case
    first, later, buffer = make().update(data[:50]), make(50).update(data[50:60]), data[60:70].copy()
    before, snapshots = answer(first), [first.copy(), copy.copy(first), copy.deepcopy(first)]
    first.merge(later).update(buffer)
    buffer[:] = 0
    assert_same(answer(first), answer(make().update(data[:70])), rtol=1e-11)
    assert later.count == 10
    for snapshot in snapshots:
        assert_same(answer(snapshot), before)


def test_a_pickle_goes_on_and_names_only_the_public_class(case, kind):
    make, data, answer = case
    stored = pickle.dumps(fed(pickle.loads(pickle.dumps(make())), [data[:50], data[50:60]]), 2)
    named = {argument for code, argument, _ in pickletools.genops(stored) if code.name == "GLOBAL"}
    assert {name for name in named if name.startswith("gpudds")} == {f"gpudds.stream {kind}"}
    assert_same(answer(pickle.loads(stored).update(data[60:])), answer(make().update(data)), rtol=1e-11)


def test_pickles_of_the_first_format_still_load(case, kind):
    """Each holds the first 12 rows of its data. Never write these again: add a file for a new format."""
    make, data, answer = case
    sketch = pickle.loads(base64.b64decode(STORED[kind]))
    assert_same(answer(sketch.update(data[12:])), answer(make().update(data)), rtol=1e-11)


def test_a_later_format_is_refused():
    with pytest.raises(ValueError, match=r"format 2.*upgrade"):
        gd.stream.Moments().__setstate__({"format": 2})


def test_threads_update_and_query_at_once(kind):
    make, data, answer = SKETCHES[kind]
    batch, sketch, seen = data(10), make().update(data(10)), set()
    writers = [threading.Thread(target=fed, args=(sketch, [batch] * 50)) for _ in range(2)]
    for writer in writers:
        writer.start()
    while not seen or any(writer.is_alive() for writer in writers):
        assert np.isfinite(answer(sketch)).all()
        seen.add(sketch.count % 10)
    assert (sketch.count, seen) == (1010, {0})


def test_size_is_bounded(kind):
    make, data, _ = SKETCHES[kind]
    source = (lambda seed: zipf(100_000, 1.05, seed)) if data is zipf else lambda seed: rows(10_000, seed)
    sketch = fed(make(), map(source, range(2)))
    early = len(pickle.dumps(sketch))
    assert len(pickle.dumps(fed(sketch, map(source, range(2, 20))))) < 3 * early


def test_datasketches_loads_on_use(monkeypatch):
    assert run_script("import sys, gpudds; print('datasketches' in sys.modules)") == "False"
    monkeypatch.setitem(sys.modules, "datasketches", None)
    with pytest.raises(gd.MissingExtraError, match=r"\[stream\]"):
        gd.stream.Quantiles()


def test_many_small_shards(case):
    make, data, answer = case
    assert_same(answer(make().update(gd.asarray(data, 70))), answer(make().update(data)), rtol=1e-11)


def test_small_tables_wait_as_copies_and_go_by_name():
    frame = pytest.importorskip("pandas").DataFrame(rows(30)).rename(columns=str).astype({"0": np.float32})
    expected, batch = gd.cov(frame), frame[10:20].copy()
    sketch = fed(gd.stream.Moments(), [frame[:10], batch, frame[20:][frame.columns[::-1]]])
    for column in ("text", batch["0"].astype("category")):
        with pytest.raises(TypeError, match="not real and numeric"):
            sketch.update(batch.assign(**{"0": column}))
    batch.iloc[:] = np.nan
    with pytest.raises(ValueError, match="missing value"):
        sketch.update(batch)
    assert_same(sketch.cov(), expected, rtol=1e-11)


def test_a_small_batch_that_overflows_a_sketch_is_refused_at_once():
    moments, boot = (
        gd.stream.Moments().update([1.7e308] * 9),
        gd.stream.Bootstrap("var", 9, 1).update([1e200] * 9),
    )
    for sketch in (moments, boot):
        with pytest.raises(ValueError, match="too large"):
            sketch.update([1.0] * 9)
    assert (moments.count, moments.var(), boot.count, boot.result().t0[0]) == (9, 0, 9, 0)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_table_with_no_columns_is_an_empty_batch(case, library):
    make, data, _ = case
    assert make().update(data).update(pytest.importorskip(library).DataFrame()).count == N
