from collections import Counter
from dataclasses import dataclass
from threading import Lock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpudds as gd
from gpudds.bsp import packing
from tests.support import assert_same

pytestmark = pytest.mark.backends


def test_messages_are_ordered_by_sender_then_by_sending(backend):
    def program(peer):
        for k in range(3):
            for rank in reversed(range(peer.size)):
                peer.send(rank, (peer.rank, rank, k))
        peer.sync()
        return peer.messages, peer.senders

    ranks = range(backend.workers)
    for rank, (messages, senders) in enumerate(gd.bsp.run(program).values):
        assert messages == [(sender, rank, k) for sender in ranks for k in range(3)]
        assert senders == [message[0] for message in messages]


def test_a_message_shows_only_after_sync_and_lasts_one_superstep(backend):
    def program(peer):
        seen = []
        peer.send(peer.rank, "hello")
        for step in (peer.broadcast, peer.sync, peer.broadcast, peer.sync):
            step()
            seen.append((peer.superstep, list(peer.messages)))
        return seen

    expected = [(0, []), (1, ["hello"]), (1, ["hello"]), (2, [])]
    assert gd.bsp.run(program).values == [expected] * backend.workers


@pytest.mark.parametrize("length", [3, 200_000])
@pytest.mark.parametrize("form", ["bare", "tuple", "dict", "deep", "object"])
def test_sender_and_receivers_each_have_their_own_copy(backend, form, length):
    @dataclass
    class Box:
        array: np.ndarray

    box, unbox = {
        "bare": (lambda a: a, lambda m: m),
        "tuple": (lambda a: (1, a), lambda m: m[1]),
        "dict": (lambda a: {"a": a}, lambda m: m["a"]),
        "deep": (lambda a: [[[[[a]]]]], lambda m: m[0][0][0][0][0]),
        "object": (Box, lambda m: m.array),
    }[form]

    def program(peer):
        array = np.ones(length)
        for rank in range(peer.size):
            peer.send(rank, box(array))
        array[:] = 7
        peer.sync()
        for message in peer.messages:
            unbox(message)[:] += peer.rank
        kept = peer.messages
        peer.sync()
        return array.mean(), [unbox(message).mean() for message in kept]

    size = backend.workers
    assert gd.bsp.run(program).values == [(7, [1 + rank] * size) for rank in range(size)]


def test_containers_are_captured_too(backend):
    def program(peer):
        values = [[1], list(range(50)), {1}, {"k": [1]}, bytearray(b"a"), Counter("aab")]
        objects = np.array([[1], None], object)
        for value in [*values, objects]:
            peer.send((peer.rank + 1) % peer.size, value)
        for value in [*values, objects[0]]:
            value.clear()
        peer.sync()
        return [*peer.messages[:-1], peer.messages[-1].tolist()]

    expected = [[1], list(range(50)), {1}, {"k": [1]}, b"a", {"a": 2, "b": 1}, [[1], None]]
    assert gd.bsp.run(program).values == [expected] * backend.workers


def test_a_kept_large_message_is_not_overwritten_by_later_ones(backend):
    def program(peer):
        kept = []
        for k in range(6):
            peer.send((peer.rank + 1) % peer.size, np.full((200_000, 1), float(k)))
            peer.sync()
            if k % 2:
                kept.append(peer.messages[0].T[0, ::2])
        return [(view.min(), view.max()) for view in kept]

    assert gd.bsp.run(program).values == [[(1, 1), (3, 3), (5, 5)]] * backend.workers


def test_memory_of_dropped_captures_is_used_again():
    packer = packing.Packer(stage=False)
    addresses = {packer.capture(np.ones(200_000), "it").ctypes.data for _ in range(5)}
    assert len(addresses) == len(packer._blocks) == 1


@pytest.mark.parametrize("rows", [0, 4, 60_000])
def test_arrays_of_any_layout_arrive_equal_and_writable(rows):
    def samples():
        x = np.arange(rows * 6.0).reshape(rows, 6)
        records = np.ones(rows, [("a", "i4"), ("b", "f8")])
        same = np.broadcast_to(np.arange(6), x.shape)
        return [x, x.T, x[::-1, ::2], x.astype(">f4"), x.astype("M8[s]"), records, same, np.array(2.0)]

    def program(peer):
        for sample in samples():
            peer.send(0, sample)
        peer.sync()
        for message, sample in zip(peer.messages, samples() * peer.size, strict=peer.rank == 0):
            assert message.flags.writeable
            assert (message.shape, message.dtype.name) == (sample.shape, sample.dtype.name)
            np.testing.assert_array_equal(message, sample)

    gd.bsp.run(program)


scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary()
nested = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=12) | st.tuples(inner, inner) | st.dictionaries(scalars, inner),
    max_leaves=20,
)


@given(nested)
def test_capture_keeps_values_and_types(value):
    assert repr(packing.opened(packing.Packer(stage=False).capture(value, "it"))) == repr(value)


def test_a_message_may_refer_to_itself():
    def program(peer):
        loop = []
        loop.append(loop)
        peer.send(peer.rank, loop)
        peer.sync()
        return peer.messages[0][0] is peer.messages[0] is not loop

    assert all(gd.bsp.run(program).values)


@pytest.mark.parametrize(
    ("combiner", "expected"), [("sum", 6), ("min", 1), (max, 3), (lambda a, b: 10 * a + b, 123)]
)
def test_a_combiner_leaves_one_message_from_each_sender(backend, combiner, expected):
    def program(peer):
        for value in (1, 2, 3):
            peer.send(0, value)
        peer.sync()
        first = peer.messages
        peer.sync()
        return first, peer.messages

    run = gd.bsp.run(program, combiner=combiner)
    assert run.values[0] == ([expected] * backend.workers, [])
    assert run.supersteps[0].bytes.tolist() == [0] + [8] * (backend.workers - 1)


def test_a_combiner_that_works_in_place_touches_only_copies(backend):
    def program(peer):
        array = np.ones(3)
        for _ in range(3):
            peer.send(0, array)
        peer.sync()
        return array, peer.messages

    array, messages = gd.bsp.run(program, combiner=lambda a, b: np.add(a, b, out=b)).values[0]
    assert_same(array, np.ones(3))
    assert_same(messages, np.full((backend.workers, 3), 3.0))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda peer: peer.send(peer.size, 1), ValueError, "rank must be from 0 to"),
        (lambda peer: peer.send(-1, 1), ValueError, "rank must be from 0 to"),
        (lambda peer: peer.send(0.0, 1), TypeError, "rank must be an integer"),
        (lambda peer: peer.send(0, Lock()), TypeError, "a message cannot be pickled"),
        (lambda peer: peer.count(1), TypeError, "name must be a string"),
        (lambda peer: peer.count("a", "b"), TypeError, "n must be a number"),
        (lambda peer: peer.broadcast(1, root=99), ValueError, "root must be from 0 to"),
        (lambda peer: peer.allreduce(1, "mean"), ValueError, "'sum', 'prod'.*not 'mean'"),
        (lambda peer: peer.allreduce("text"), TypeError, "takes numbers and arrays"),
        (lambda peer: peer.alltoall([]), ValueError, "one value for each"),
        (lambda peer: peer.register("a", [1]), TypeError, "NumPy or CuPy array"),
        (lambda peer: peer.deregister("a"), ValueError, "no array is registered as 'a'"),
        (lambda peer: peer.put(0, np.ones(2), 1), TypeError, "must be a string"),
    ],
)
def test_bad_calls_are_refused(call, error, words):
    with pytest.raises(error, match=words):
        gd.bsp.run(call)


@pytest.mark.backends
@pytest.mark.parametrize("count", [1, 20])
def test_a_surrendered_array_arrives_bare(count):
    def program(peer):
        peer.send((peer.rank + 1) % peer.size, [packing.Surrendered(np.full(3, k)) for k in range(count)])
        peer.sync()
        return [array.tolist() for array in peer.messages[0]]

    for received in gd.bsp.run(program).values:
        assert received == [[k] * 3 for k in range(count)]
