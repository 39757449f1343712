import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudds_kernels.arrays import KERNEL_DTYPES
from gpudds_kernels.operations import project, shifted_gram
from tests.support import assert_same, run_script

ORDERS = {
    "C": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(np.repeat(x, 2, axis=0), 3, axis=1)[::2, ::3],
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "beside NaN": lambda x: np.column_stack([x, np.full(len(x), np.nan)])[:, :-1],
}


def assert_gram_is_exact(x):
    """Small integers have exact sums, in any order."""
    origin = np.arange(x.shape[1]) - 3.0
    sums, gram = shifted_gram(x, origin)
    assert_same(sums, (x - origin).sum(axis=0))
    assert_same(gram, (x - origin).T @ (x - origin))


@given(n=st.integers(1, 400), p=st.integers(1, 80), k=st.integers(0, 40), order=st.sampled_from(list(ORDERS)))
def test_any_shape_and_order(n, p, k, order):
    rng = np.random.default_rng(n)
    x = ORDERS[order](rng.integers(-99, 99, (n, p)).astype(float))
    assert_gram_is_exact(x)
    origin, offset, matrix = (rng.integers(-9, 9, shape).astype(float) for shape in (p, p, (p, k)))
    out = np.full((n, k), np.nan)
    project(x, origin, offset, matrix, out)
    assert_same(out, (x - origin - offset) @ matrix)


@pytest.mark.parametrize("dtype", sorted(KERNEL_DTYPES, key=str), ids=str)
def test_every_type(dtype):
    x = np.random.default_rng(0).integers(
        0 if dtype.kind in "bu" else -120, 2 if dtype.kind == "b" else 120, (9000, 11)
    )
    x = (2 * x if dtype.kind == "u" else x).astype(dtype)
    assert_gram_is_exact(x)
    assert_gram_is_exact(np.asfortranarray(x))


def test_repeated_rows_and_very_wide_tiles():
    assert_gram_is_exact(np.broadcast_to(np.arange(5.0), (300, 5)))
    assert_gram_is_exact(np.random.default_rng(0).integers(0, 9, (900, 1100)).astype(float))


def test_the_narrow_vectors_of_other_processors():
    source = """
        import numpy as np
        from gpudds.diagnostics import kernel_errors
        from gpudds_kernels.cpu.simd import LANES
        print(LANES, max(kernel_errors("cpu").values()) < 1e-12)
    """
    assert run_script(source, NUMBA_CPU_NAME="generic") == "4 True"
