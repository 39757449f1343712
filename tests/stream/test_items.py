"""`FrequentItems` and `MaxFrequency` against brute force."""

import pickle
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpudds as gd
from gpudds.containers import layout
from gpudds.stream import FrequentItems, MaxFrequency
from gpudds_kernels.streams import lower_hulls, numbered_words
from tests.stream.support import fed, max_frequencies, ranked, zipf

runs = st.lists(st.tuples(st.integers(0, 6), st.sampled_from([1, 1, 1, 2, 9])), max_size=14)
chunks = st.lists(runs.map(lambda runs: [item for item, n in runs for _ in range(n)]), min_size=1, max_size=5)


def merged_in_any_shape(sketches, choices):
    while len(sketches) > 1:
        first = choices.draw(st.integers(0, len(sketches) - 2))
        sketches[first].merge(sketches.pop(first + 1))
    return sketches[0]


def assert_honest(sketch, items):
    """No value is too high, those that reach the threshold are right, and so is a result that says so."""
    truth, found = max_frequencies(items, sketch.min_window), dict(sketch.top(10**6))
    assert all(value <= truth[item] for item, value in found.items())
    assert all(found[item] == value for item, value in truth.items() if value >= sketch.threshold)
    top = sketch.top()
    assert top == ranked(truth, sketch.k) or not top.exact
    if len(top) == sketch.k:
        assert top.exact == (top[-1][1] >= sketch.threshold)


@settings(max_examples=100)
@given(chunks, st.integers(1, 4), st.sampled_from([1, 2, 5, 20]), st.booleans(), st.data())
def test_max_frequency_equals_brute_force(chunks, k, window, text, choices):
    chunks = [[f"w{item}" for item in chunk] for chunk in chunks] if text else chunks
    items = [item for chunk in chunks for item in chunk]
    merged = merged_in_any_shape([MaxFrequency(k, window).update(chunk) for chunk in chunks], choices)
    for sketch in (merged, fed(MaxFrequency(k, window), chunks)):
        assert sketch.top() == ranked(max_frequencies(items, window), k)
        assert (sketch.top().exact, sketch.count) == (True, len(items))


@settings(max_examples=200)
@given(
    chunks, st.sampled_from([1, 3, 8]), st.sampled_from([0, 0.05, 0.2, 0.5]), st.integers(2, 12), st.data()
)
def test_pruning_and_merging_are_honest(chunks, window, threshold, capacity, choices):
    def new():
        return MaxFrequency(2, window, threshold=threshold, capacity=capacity)

    items = [item for chunk in chunks for item in chunk]
    merged = merged_in_any_shape([new().update(chunk) for chunk in chunks], choices)
    assert_honest(merged, items)
    assert_honest(merged.update(chunks[0]), items + chunks[0])
    shards = gd.asarray(np.array(items, int), list(map(len, chunks)))
    for sketch in (fed(new(), chunks), new().update(shards)):
        assert_honest(sketch, items)
        assert capacity < 12 or len(items) > 12 or sketch.threshold in (0, threshold)


@pytest.mark.backends
def test_shards_count_what_a_merge_has_forgotten():
    earlier, later = [7] * 50, [7, *range(100, 199)]
    expected = ranked(max_frequencies(earlier + later, 10), 1)
    whole = MaxFrequency(1, 10, threshold=0.05).update(gd.asarray(earlier + later, (50, 100)))
    assert (whole.top(), whole.top().exact, whole.threshold) == (expected, True, 0.05)
    first, second = (MaxFrequency(1, 10, threshold=0.05).update(part) for part in (earlier, later))
    assert first.merge(second).top() == [(7, 50 / 150)]
    assert not first.top().exact


@pytest.mark.parametrize("window", [1, 3000])
def test_long_streams_are_exact_by_default(window):
    items = zipf(150_000, 1.05)
    expected = ranked(max_frequencies(items.tolist(), window), 10)
    first, second = (MaxFrequency(10, window).update(half) for half in np.split(items, 2))
    for sketch in (fed(MaxFrequency(10, window), np.split(items, 50)), first.merge(second)):
        assert sketch.threshold > 0
        assert (sketch.top(), sketch.top().exact) == (expected, True)


def test_hulls_are_exact_where_products_overflow():
    n, codes = 1 << 40, np.zeros(2, np.int64)
    for counts, corners in [
        ([n + 1, n // 2 + 1], [0, 1]),
        ([n, n // 2], [0]),
        ([n, 5], [0]),
        ([n, n - 5], [0, 1]),
    ]:
        assert lower_hulls(codes, np.array([0, n]), np.array(counts), 2 * n, 1).tolist() == corners


@settings(max_examples=100)
@given(chunks, st.integers(2, 8), st.data())
def test_frequent_items_keep_their_bounds(chunks, capacity, choices):
    truth = Counter(item for chunk in chunks for item in chunk)
    merged = merged_in_any_shape([FrequentItems(2, capacity=capacity).update(c) for c in chunks], choices)
    for sketch in (merged, fed(FrequentItems(2, capacity=capacity), chunks)):
        error, top, held = sketch.error_bound, sketch.top(), dict(sketch.top(capacity))
        assert error <= truth.total() / (capacity + 1) * (len(truth) > capacity)
        for item, count in truth.items():
            least, most = sketch.bounds(item)
            assert count - error <= held.get(item, 0) == least <= count <= most
        assert top == ranked(truth, 2) or (error and not top.exact)


def test_heavy_items_are_counted_exactly():
    items = zipf(300_000, 1.1)
    sketch = fed(FrequentItems(10), np.split(items, 3))
    assert sketch.error_bound > 0
    assert (sketch.top(), sketch.top().exact) == (ranked(Counter(items.tolist()), 10), True)


def assert_reads(batches, items):
    for sketch, truth in [
        (FrequentItems(9), Counter(items)),
        (MaxFrequency(9, 2), max_frequencies(items, 2)),
    ]:
        top = pickle.loads(pickle.dumps(fed(sketch, batches))).top()
        assert top == ranked(truth, 9)
        assert {type(item) for item, _ in top} == {type(items[0])}


WORDS = ["b", "a", "é", "a", "", "b\0", "a"]


@pytest.mark.parametrize(
    "batches",
    [
        [np.array([2**64 - 1, 2**63, 2**64 - 1], np.uint64), np.array([1, 2], np.int8), [-1, 2**70], [2**63]],
        [range(2**63 - 1, 2**63 + 1), range(0, 2**60 + 1, 2**60)],
        [[2**63, 1], [-1, 2**63 + 1, -1]],
        [np.array([2**60 + 1, 2**60, 2**60 + 1], ">i8"), range(3), (1, np.int16(2)), np.array([True])],
        [["ab", "a", "", "abc", "\ud800", "ab", ""], ["a", "é", "abc"]],
        [WORDS, np.array(WORDS[:4]), np.array(WORDS, np.dtypes.StringDType()), list(np.array(["a"]))],
    ],
)
def test_every_type_of_item(batches):
    items = [str(item) if isinstance(item, str) else int(item) for batch in batches for item in batch]
    assert_reads(batches, items)


@pytest.mark.backends
@pytest.mark.parametrize("items", [WORDS[:5], [5, 2**60 + 1, 2**60, 5]])
def test_columns_and_distributed_lists(items):
    pandas, polars, arrow = map(pytest.importorskip, ["pandas", "polars", "pyarrow"])
    series, table = pandas.Series(items, index=range(len(items), 0, -1)), pandas.DataFrame({"item": items})
    batches = [series, series.astype("category"), table, polars.Series(items), arrow.array(items)]
    batches += [gd.dlist(items, 3), gd.dframe(table, 2)]
    assert_reads(batches, items * len(batches))


@pytest.mark.parametrize("dtype", [None, object, "string", "category"])
def test_text_that_threads_share(dtype, monkeypatch):
    monkeypatch.setattr(layout, "LEAST_SHARD_VALUES", 100)
    items = [f"w{item}" for item in np.random.default_rng(0).zipf(1.5, 3000)]
    batch = (
        items if dtype is None else pytest.importorskip("pandas").Series(["unused", *items], dtype=dtype)[1:]
    )
    sketch, truth = FrequentItems(5, capacity=40).update(batch), Counter(items)
    assert sketch.top() == truth.most_common(5)
    assert all(low <= truth[item] <= high for item in truth for low, high in [sketch.bounds(item)])
    assert MaxFrequency(3, 9).update(batch).top() == ranked(max_frequencies(items, 9), 3)


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_a_rare_bad_item_in_a_column_is_refused(dtype):
    pandas, items = pytest.importorskip("pandas"), ["a", "b"] * 5
    with pytest.raises(ValueError, match="missing value"):
        FrequentItems(1, capacity=1).update(pandas.Series([*items, None], dtype=dtype))
    if dtype != "string":
        with pytest.raises(TypeError, match="all integers or all strings"):
            FrequentItems(1, capacity=1).update(pandas.Series([*items, 3], dtype=dtype))


@given(st.lists(st.tuples(st.integers(0, 26), st.text("aé", max_size=2)), min_size=1, max_size=30))
def test_words_that_differ_only_at_their_ends(parts):
    words = ["a" * length + end for length, end in parts]
    firsts, codes = numbered_words(words)
    assert [words[first] for first in firsts] == list(dict.fromkeys(words))
    assert [words[first] for first in firsts[codes]] == words


def test_waiting_words_are_copied_and_checked_at_once():
    sketch, batch = FrequentItems(2).update(["a"]), [np.str_("b"), "b"]
    sketch.update(batch).update(np.array(["b", "c"]))
    batch[0] = "a"
    with pytest.raises(TypeError, match="all integers or all strings"):
        sketch.update(["a", 1])
    assert [(type(item), item, count) for item, count in sketch.top()] == [(str, "b", 3), (str, "a", 1)]


@pytest.mark.parametrize("sketch", [FrequentItems(3), MaxFrequency(3)])
@pytest.mark.parametrize(
    ("batch", "error", "message"),
    [
        ([1, "a"], TypeError, "some of each"),
        ([1.5], TypeError, "not 1.5"),
        (np.ones(3), TypeError, "not float64"),
        ([[1, 2]], TypeError, r"not \[1, 2\]"),
        (["a", None], ValueError, "missing value"),
        (np.ma.array([1, 2], mask=[0, 1]), ValueError, "masked value at row 1"),
        ("word", TypeError, r"one item as \[item\]"),
    ],
)
def test_errors_name_the_cause(sketch, batch, error, message):
    with pytest.raises(error, match=message):
        sketch.update(batch)
    assert sketch.top() == []


@given(st.lists(st.lists(st.text("aé\0\ud800", max_size=2), max_size=5), max_size=6))
def test_small_batches_of_any_text(batches):
    batches = [["a", ""], *batches]
    items = [item for batch in batches for item in batch]
    assert_reads(batches, items)


@pytest.mark.parametrize("dtype", ["string", "category"])
def test_a_column_must_be_of_the_earlier_items_kind(dtype):
    pandas = pytest.importorskip("pandas")
    words = pandas.Series(["a", "b"] * 3, dtype=dtype)
    for first, second in [(words, pandas.Series([1, 2] * 3, dtype="category")), (range(6), words)]:
        with pytest.raises(TypeError, match="all integers or all strings"):
            MaxFrequency(2).update(first).update(second)
