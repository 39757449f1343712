"""Random sparse matrices in awkward layouts, and a strict comparison with SciPy."""

import os

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from scipy import sparse

import gpudds as gd
from tests.support import assert_same

examples = settings(max_examples=4 if os.environ.get("GPUDDS_BACKEND") in ("dask", "mpi") else 40)
"""Between processes, each of an example's many small steps is a round trip."""


def counts(n, p, density=0.2, dtype="f8", seed=0):
    """Whole numbers, negative where the type allows. `density` may be one for each column."""
    rng = np.random.default_rng(seed)
    values = rng.integers(0 if np.dtype(dtype).kind in "ub" else -9, 10, (n, p))
    return sparse.csr_array((values * (rng.random((n, p)) < density)).astype(dtype))


@st.composite
def sizes(draw, length):
    cuts = sorted(draw(st.lists(st.integers(0, length), max_size=4)))
    return tuple(np.diff([0, *cuts, length]).tolist())


@st.composite
def placed(draw, least=0, dtypes=("f8", "f4", "i4")):
    """A SciPy matrix, and the same as a sparse DArray along either axis, often with empty shards."""
    shape = draw(st.integers(least, 14)), draw(st.integers(least, 9))
    density, dtype = draw(st.sampled_from([0.3, 0.7, 1.0, 0.0])), draw(st.sampled_from(dtypes))
    matrix, axis = counts(*shape, density, dtype, draw(st.integers(0, 99))), draw(st.integers(0, 1))
    return matrix, gd.asarray(matrix, shards=draw(sizes(shape[axis])), axis=axis)


def assert_matches(x, expected, rtol=0.0):
    """`x` is a sparse DArray of well-formed shards, with the values, shape and type of `expected`."""
    assert isinstance(x, gd.SparseArray)
    collected = x.collect()
    assert isinstance(collected, sparse.csr_array)
    assert (x.shape, x.dtype, x.nnz) == (collected.shape, collected.dtype, collected.nnz)
    assert sum(x.shard_sizes) == x.shape[x.axis]
    rebuilt = sparse.csr_array((collected.data, collected.indices, collected.indptr), collected.shape)
    assert rebuilt.has_canonical_format
    assert_same(collected.toarray(), expected.toarray() if sparse.issparse(expected) else expected, rtol)
