"""Each operation on a GPU, against NumPy or the CPU kernel."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpudds_kernels import operations
from gpudds_kernels.arrays import KERNEL_DTYPES, device_of, to_device, to_host
from gpudds_kernels.cuda import gram, partials, project, resample
from gpudds_kernels.operations import BLOCK_ROWS

KEY = 0xDEADBEEF, 0x12345678


def whole_numbers(shape, dtype=np.float64):
    """Their sums and products are exact, so any order of additions gives the same bits."""
    return np.random.default_rng(0).integers(-100, 100, shape).astype(dtype)


def check_gram(x):
    shifted = x.get().astype(np.float64)
    origin = shifted[0] + 1
    shifted -= origin
    sums, products = operations.shifted_gram(x, origin)
    assert_array_equal(sums, shifted.sum(axis=0), strict=True)
    assert_array_equal(products, shifted.T @ shifted, strict=True)


@pytest.mark.parametrize(
    "shape",
    [
        *[(1, 1), (1100, 1), (513, 2), (321, 3), (97, 5), (130, 7), (128, 8), (31, 9), (32, 16), (70, 17)],
        *[(40, 48), (33, 64), (65, 70), (3, 96), (3, 100), (65, 128)],
    ],
    ids=str,
)
def test_gram_of_any_width(cupy, shape):
    check_gram(cupy.asarray(whole_numbers(shape)))


def test_gram_over_several_chains(cupy, monkeypatch):
    monkeypatch.setattr(gram, "CHAIN_TILES", 1)
    monkeypatch.setattr(gram, "multiprocessors", lambda device: 1)
    check_gram(cupy.asarray(whole_numbers((32 * 15 + 3, 20))))


@pytest.mark.parametrize("dtype", sorted(KERNEL_DTYPES, key=str), ids=str)
def test_gram_of_any_type(cupy, dtype):
    x = whole_numbers((170, 3))
    check_gram(cupy.asarray((x > 0 if dtype.kind == "b" else x + 150 * (dtype.kind == "u")).astype(dtype)))


@pytest.mark.parametrize("dtype", ["i4", "u4", "i8", "u8"])
def test_gram_keeps_the_sign_of_extreme_integers(cupy, dtype):
    limits = np.iinfo(dtype)
    x = np.tile(np.array([limits.min, limits.max], dtype), (256, 1))
    sums, _ = operations.shifted_gram(cupy.asarray(x), np.zeros(2))
    assert_array_equal(sums, 256 * x[0].astype(np.float64))


@pytest.mark.parametrize(
    "view",
    [
        lambda cp, x: cp.asfortranarray(x),
        lambda cp, x: x[::-1, ::-1],
        lambda cp, x: x[3::2, 1::3],
        lambda cp, x: cp.broadcast_to(x[5], x.shape),
        lambda cp, x: cp.broadcast_to(x[:, 2:3], x.shape),
    ],
    ids=["fortran", "reversed", "stepped", "one row", "one column"],
)
def test_gram_of_any_strides(cupy, view):
    check_gram(view(cupy, cupy.asarray(whole_numbers((140, 18)))))


def test_gram_by_panels(cupy):
    check_gram(cupy.asarray(whole_numbers((33, 130), np.float32)))


def test_gram_by_syrk(cupy, monkeypatch):
    width = gram.PANELLED_COLUMNS + 1
    monkeypatch.setattr(project, "SCRATCH_BYTES", 8 * width * 4)
    check_gram(cupy.asarray(whole_numbers((width, 9), np.int16)).T)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("row", [0, 5, 169])
def test_a_bad_value_spoils_its_own_column_alone(cupy, bad, row):
    x = whole_numbers((170, 3))
    x[row, 2] = bad
    sums, products = operations.shifted_gram(cupy.asarray(x), x[0])
    assert np.isfinite(sums).tolist() == [True, True, False]
    assert np.isfinite(products[:2, :2]).all()


def test_partials_add_over_several_levels(cupy):
    x = whole_numbers((partials.FAN_IN**2 + 1, 5))
    assert_array_equal(partials.add_partials(cupy.asarray(x)).get(), x.sum(axis=0))


@pytest.mark.parametrize("dtype", ["f8", "f4", "u1", "?"])
def test_project(cupy, monkeypatch, dtype):
    monkeypatch.setattr(project, "SCRATCH_BYTES", 8 * 5 * 7)
    x, matrix = np.abs(whole_numbers((30, 5))).astype(dtype), whole_numbers((5, 3))
    origin, offset, out = np.arange(5.0), np.full(5, 0.5), cupy.empty((30, 3))
    operations.project(cupy.asarray(x)[::-1], origin, offset, matrix, out)
    assert_array_equal(out.get(), (x[::-1] - origin - offset) @ matrix)


@pytest.mark.parametrize("shape", [(40, 6), (3, 6)])
def test_triangular_factor(cupy, shape):
    x = whole_numbers(shape)
    factor = operations.triangular_factor(cupy.asarray(x))
    assert_allclose(np.abs(factor), np.abs(np.linalg.qr(x, mode="r")), atol=1e-10)


@pytest.mark.parametrize(("size", "first"), [(0, 0), (1, 1), (2, 3), (512, 1), (777, 2**40)])
def test_random_streams_are_the_cpus(cupy, size, first):
    for fill, dtype, options, ulps in [
        (operations.fill_uniform, np.float64, (), 0),
        (
            operations.fill_normal,
            np.float64,
            (),
            8,
        ),  # The tails take a logarithm, from each device's library.
        (operations.fill_below, np.uint64, (1000,), 0),
        (operations.fill_below, np.uint64, (2**63 + 1,), 0),
    ]:
        expected, out = np.empty(size, dtype), cupy.empty(size, dtype)
        fill(expected, KEY, first, *options)
        fill(out, KEY, first, *options)
        if ulps:
            assert_allclose(out.get(), expected, rtol=ulps * 2.0**-52)
        else:
            assert_array_equal(out.get(), expected)


def check_resampled(cupy, n, rows, width, replicates):
    values = whole_numbers((rows.stop - rows.start, width))
    expected = [operations.drawn_counts(n, KEY, replicate)[rows] @ values for replicate in replicates]
    sums = operations.resampled_sums(cupy.asarray(values), rows.start, n, KEY, np.array(replicates))
    assert_array_equal(sums, expected, strict=True)


@pytest.mark.parametrize("width", [1, 2, 3, 11])
@pytest.mark.parametrize(
    ("n", "rows"),
    [
        (1, slice(0, 1)),
        (37, slice(0, 37)),
        (BLOCK_ROWS + 6, slice(0, BLOCK_ROWS + 6)),
        (9 * BLOCK_ROWS + 700, slice(9 * BLOCK_ROWS + 600, 9 * BLOCK_ROWS + 690)),
        (9 * BLOCK_ROWS, slice(3 * BLOCK_ROWS - 5, 3 * BLOCK_ROWS + 9)),
    ],
    ids=str,
)
def test_resampled_sums_use_the_cpus_draws(cupy, n, rows, width):
    check_resampled(cupy, n, rows, width, [7, 2**32 - 1])


@pytest.mark.parametrize("width", [1, 2, 4])
def test_resampled_sums_in_segments_and_batches(cupy, monkeypatch, width):
    monkeypatch.setattr(resample, "SCRATCH_BYTES", 8 * (width + 1) * 64)
    check_resampled(cupy, 70, slice(0, 70), width, range(51))


def test_resampled_sums_of_many_blocks(cupy):
    n = (resample.WALK_BLOCKS + 5) * BLOCK_ROWS + 3
    check_resampled(cupy, n, slice(BLOCK_ROWS + 1, n), 1, [3])


def test_resampled_sums_beyond_32_bits(cupy):
    n, values, replicates = 2**40 + 12345, whole_numbers((10, 1)), np.arange(3)
    expected = operations.resampled_sums(values, 2**39 - 5, n, KEY, replicates)
    assert_array_equal(
        operations.resampled_sums(cupy.asarray(values), 2**39 - 5, n, KEY, replicates), expected
    )


@pytest.mark.parametrize("width", [1, 3])
def test_a_replicates_bits_do_not_depend_on_the_others(cupy, width):
    values = cupy.asarray(np.random.default_rng(0).normal(size=(200, width)))
    together = operations.resampled_sums(values, 0, 200, KEY, np.arange(40))
    assert_array_equal(operations.resampled_sums(values, 0, 200, KEY, np.array([37, 9])), together[[37, 9]])


def test_threads_share_a_card(cupy):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda width: check_gram(cupy.asarray(whole_numbers((99, width)))), [3, 9, 20, 33]))


@pytest.mark.parametrize(
    "view", [lambda x: x, lambda x: x.T, lambda x: x[::-2, 1:], lambda x: x[:0], lambda x: x.astype(">f4")]
)
def test_arrays_travel_unchanged(cupy, view):
    x = view(whole_numbers((6, 4)))
    there = to_device(x, "cuda:0")
    assert device_of(there) == "cuda:0"
    assert to_device(there, "cuda:0") is there
    assert_array_equal(to_host(there), x)


def test_kernels_follow_their_array_to_another_card(pretend):
    x = to_device(pretend.asarray(whole_numbers((80, 9)))[::-1, ::2], "cuda:1")
    assert device_of(x) == "cuda:1"
    assert_array_equal(to_host(x), whole_numbers((80, 9))[::-1, ::2])
    check_gram(x)
    assert pretend.cuda.Device().id == 0


@pytest.mark.parametrize("width", [1, 8, 10, 40, 70, 128, 200])
def test_gram_at_size(hardware, width):
    check_gram(hardware.asarray(whole_numbers((20_000_000 // width + 1, width))))


def test_gram_beyond_32_bits(hardware):
    x = hardware.ones((2**29 + 3, 8), np.int8)
    x[-40:] = 3
    sums, products = operations.shifted_gram(x, np.zeros(8))
    assert set(sums) == {len(x) + 40 * 2}
    assert set(products.ravel()) == {len(x) + 40 * 8}


def test_gram_rounds_little_and_repeats_exactly(hardware):
    x = np.random.default_rng(0).uniform(size=(20_000_000, 1))
    first, second = (operations.shifted_gram(hardware.asarray(x), np.zeros(1))[1].item() for _ in range(2))
    assert first == second == pytest.approx(math.fsum(x[:, 0] ** 2), rel=1e-15)


@pytest.mark.parametrize("width", [1, 2, 20])
def test_resampled_sums_at_size(hardware, width):
    check_resampled(hardware, 1_000_003, slice(5, 1_000_003), width, range(70))
