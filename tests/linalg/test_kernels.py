import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.linalg.kernel_checks import check_kernels


@given(n=st.integers(1, 400), p=st.integers(1, 80), order=st.sampled_from("CF"))
def test_any_shape_and_order(n, p, order):
    check_kernels(np, n, p, order=order)


@pytest.mark.parametrize(("n", "p", "dtype"), [(9001, 11, "f4"), (131, 530, "f8")])
def test_long_and_wide_tiles(n, p, dtype):
    check_kernels(np, n, p, dtype)


@pytest.mark.parametrize("p", [1, 2, 3, 4])
def test_narrow_rows_side_by_side(p):
    check_kernels(np, 4099, p)
