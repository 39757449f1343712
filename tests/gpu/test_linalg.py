"""The decompositions and their kernels on GPUs."""

import pytest

from tests.linalg.kernel_checks import check_kernels


@pytest.mark.parametrize(
    ("n", "p", "dtype", "order"),
    [
        (513, 1, "f8", "C"),
        (170, 3, "f4", "F"),
        (100, 7, "i2", "C"),
        (32 * 9 + 1, 16, "f8", "C"),
        (33, 40, "f8", "F"),
        (2, 130, "f8", "C"),
    ],
)
def test_kernels(cupy, n, p, dtype, order):
    check_kernels(cupy, n, p, dtype, order)
