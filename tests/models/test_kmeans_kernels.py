import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudds_kernels.arrays import KERNEL_DTYPES
from gpudds_kernels.kmeans import assign
from tests.models.kmeans_checks import blobs, check_kernels, check_skipping, squares
from tests.support import assert_same

VIEWS = [lambda x: x, lambda x: x[::-2], lambda x: x[:, ::-1]]


def some_rows(x, k):
    return np.ascontiguousarray(np.resize(x, (k, x.shape[1])), np.float64)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", sorted(KERNEL_DTYPES, key=str), ids=str)
def test_every_type(dtype, order):
    values = blobs(200, 19, 4) * 9 + (dtype.kind == "u") * 160
    x = np.asarray(values > 0 if dtype.kind == "b" else values, dtype, order)
    check_kernels(np, x, some_rows(x, 7))


@given(
    st.integers(1, 300),
    st.integers(1, 70),
    st.integers(1, 70),
    st.sampled_from(["f4", "f8"]),
    st.sampled_from(VIEWS),
    st.sampled_from([1e-35, 1e-20, 1.0, 1e20, 1e31]),
    st.sampled_from([0.0, 1e5]),
)
def test_any_shape_and_scale(n, p, k, dtype, view, scale, offset):
    x = ((blobs(n, p, k) + offset) * scale).astype(dtype)
    check_kernels(np, x, some_rows(view(x), k), view)


@pytest.mark.parametrize(("n", "p", "k"), [(9000, 3, 5), (70, 1000, 3), (20, 2, 4500)])
def test_long_sides(n, p, k):
    check_kernels(np, blobs(n, p, 3), blobs(k, p, 3, seed=1))


@pytest.mark.parametrize("p", [1, 2, 16, 101])
@pytest.mark.parametrize("stray", [1.0, 1e6, 1e25, 1e100])
def test_the_screen_never_decides_a_close_call(p, stray):
    """Rows lie a hair from the plane between two centres, while a stray centre coarsens the scale."""
    rng = np.random.default_rng(p)
    centres = rng.standard_normal((6, p)) * np.array([1, 1, 3, 3, 3, stray])[:, None]
    axis, middle = centres[1] - centres[0], centres[:2].mean(axis=0)
    across = rng.standard_normal((3000, p)) * 10 ** rng.uniform(-3, 1, (3000, 1))
    along = rng.choice([-1, 1], 3000) * 10 ** rng.uniform(-6, -2, 3000) - across @ axis / (axis @ axis)
    x, labels = middle + across + along[:, None] * axis, np.full(3000, -1, np.int32)
    assign(x, centres, labels)
    assert_same(labels, squares(x, centres).argmin(axis=1).astype(np.int32))


def test_rows_with_slack_are_skipped():
    check_skipping(np)
