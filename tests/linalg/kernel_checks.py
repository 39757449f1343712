"""Checks of the decompositions' kernels that both targets share. Small integers make every sum exact."""

import numpy as np

from gpudds_kernels import operations
from gpudds_kernels.arrays import to_host
from tests.support import assert_same


def check_kernels(xp, n, p, dtype="f8", order="C"):
    rng = np.random.default_rng(n)
    origin, offset = rng.integers(-3, 3, (2, p)).astype(float)
    unit = np.eye(p) + np.triu(rng.integers(-2, 3, (p, p)), 1)
    solved = rng.integers(-5, 5, (n, p)).astype(float)
    centred = solved @ unit
    x = xp.asarray((centred + origin + offset).astype(dtype, order=order))
    matrix = rng.integers(-3, 3, (p, max(p - 1, 1))).astype(float)
    for counts in (None, rng.integers(0, 4, n) ** 2.0):
        weights, column = (None, 1.0) if counts is None else (xp.asarray(counts), counts[:, None])
        sums, gram = operations.shifted_gram(x, origin + offset, weights)
        assert_same(sums, (centred * column).sum(axis=0))
        assert_same(gram, centred.T @ (centred * column))
        assert_same(operations.shifted_squares(x, origin + offset, weights), [sums, gram.diagonal()])
        rotated = operations.transformed_gram(x, origin, offset, matrix, False, weights)
        assert_same(rotated, matrix.T @ gram @ matrix)
        assert_same(
            operations.transformed_gram(x, origin, offset, unit, True, weights), solved.T @ (solved * column)
        )
    out = xp.empty((n, p))
    operations.solve_and_multiply(xp.asarray(centred.astype(dtype, order=order)), unit, unit.T, out)
    assert_same(to_host(out), solved @ unit.T)
    operations.project(x, origin, offset, unit, out)
    assert_same(to_host(out), centred @ unit)
    y = rng.integers(-5, 5, (n, n % 30 + 1)).astype(float)
    assert_same(operations.cross_product(x, origin, offset, xp.asarray(y)), centred.T @ y)
