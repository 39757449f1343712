from tests.backends.mpi_jobs import on_this_machine, output, source

SCRIPT = """
import numpy as np
from mpi4py import MPI
import gpudds as gd
from tests.sparse.support import assert_matches, counts
from tests.support import assert_same

comm, matrix = MPI.COMM_WORLD, counts(9, 4, 0.5)
own = matrix[[slice(0, 0), slice(0, 2), slice(2, 9)][comm.rank]]
with gd.spmd(comm):
    x = gd.from_local(own)
    assert x.shard_sizes == (0, 2, 7)
    assert_matches(x, matrix)
    assert_matches(gd.asarray(matrix, shards=4)[::-1], matrix[::-1])
    assert_same((x * 2).local().toarray(), 2 * own.toarray())
    assert_same(gd.from_local(own.T, axis=1).sum(1), matrix.sum(0))
print("agreed")
"""


def test_ranks_join_their_own_sparse_rows():
    assert output(on_this_machine(3), source(SCRIPT)).count("agreed") == 3
