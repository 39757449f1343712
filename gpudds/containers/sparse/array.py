"""The distributed sparse array."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import add
from typing import Any, NoReturn

import numpy as np

from gpudds.bsp.mapping import map_keep, map_merge
from gpudds.bsp.running import part_maker
from gpudds.containers import layout
from gpudds.containers.darray import DArray, Names, checked_axis
from gpudds.containers.layout import Shards, shard_sizes
from gpudds.containers.sparse import elementwise, indexing, mapping, products, reductions
from gpudds.containers.sparse import shards as csr_shards
from gpudds.runtime.caching import cached_property
from gpudds.runtime.in_step import InStep
from gpudds.runtime.selection import current_backend
from gpudds.runtime.sharded import Sharded
from gpudds.runtime.sparse_tiles import as_csr, sparse_tiles
from gpudds.runtime.worker import execute
from gpudds_kernels.arrays import CPU, Array, device_of
from gpudds_kernels.csr import Csr
from gpudds_kernels.sparse_operations import expanded, without_zeros


def would_densify(what: str) -> TypeError:
    return TypeError(f"{what} does not take a sparse DArray; toarray() makes it dense, if that fits")


def _resident(shard: Any, start: int) -> Csr:
    return as_csr(shard)


def _copied(shard: Any, start: int) -> Csr:
    return as_csr(shard).copy()


def _pruned(shard: Any, start: int) -> Csr:
    return without_zeros(as_csr(shard))


def _dense(axis: int, shard: Any, start: int) -> Array:
    rows = expanded(as_csr(shard))
    return rows.T if axis else rows


def _stored(shard: Any, start: int) -> int:
    return shard.nnz if isinstance(shard, Csr) else sum(tile.nnz for _, tile in sparse_tiles(shard))


class SparseArray(DArray):
    """A matrix whose shards hold only their non-zero values. `gd.asarray` makes one from a sparse matrix.

    Each shard is a run of CSR rows (see `runtime.sparse_tiles`). With `axis=1`, as after `.T`, those are the
    rows of the transpose.
    """

    __array_priority__ = 200  # So that SciPy's and CuPy's operators defer to ours.
    __getitem__ = indexing.select
    astype, clip, round = elementwise.astype, elementwise.clip, elementwise.round_to
    sum, mean, var, std = reductions.total, reductions.mean, reductions.var, reductions.std
    min, max, count_nonzero = reductions.minimum, reductions.maximum, reductions.count_nonzero

    def like(self, sharded: Sharded, dtype: Any = None) -> "SparseArray":
        """An array of this shape and layout, with other shards."""
        dtype = self.dtype if dtype is None else np.dtype(dtype)
        return SparseArray(sharded, self.shape, dtype, self.axis, self.names)

    @cached_property
    def nnz(self) -> int:
        """The number of stored values, stored zeros included."""
        return map_merge(self.sharded, _stored, add)

    @property
    def nbytes(self) -> int:
        return self.nnz * (self.dtype.itemsize + 4) + 8 * (self.shape[self.axis] + len(self.shard_sizes))

    @property
    def T(self) -> "SparseArray":
        """The transpose. No data moves."""
        return SparseArray(self.sharded, self.shape[::-1], self.dtype, 1 - self.axis)

    def transpose(self) -> "SparseArray":
        return self.T

    def collect(self) -> Any:
        """Gather the whole matrix into a new `scipy.sparse.csr_array`."""
        matrix = csr_shards.gathered(self.sharded).matrix()
        return matrix.T.tocsr() if self.axis else matrix

    def toarray(self) -> DArray:
        """A dense DArray in the same layout."""
        self.sharded.check_current()
        old, axis = self.sharded, self.axis
        if layout.by_worker(old, self.size) is old:
            sharded = map_keep(old, partial(_dense, axis))
        else:
            made = map_keep(csr_shards.by_worker(old, csr_shards.stacked), partial(_dense, axis))
            sharded = layout.reshard(made, axis, axis, old.sizes, owners=old.owners)
        return DArray(sharded, self.shape, self.dtype, axis, self.names)

    def persist(self) -> "SparseArray":
        """The same array, with any shards that are still in files read into their workers' memory."""
        self.sharded.check_current()
        return self.like(map_keep(self.sharded, _resident))

    def copy(self) -> "SparseArray":
        """The same values, in memory that no other array shares."""
        self.sharded.check_current()
        return self.like(map_keep(self.sharded, _copied))

    def without_zeros(self) -> "SparseArray":
        """The same values, with no zeros stored."""
        self.sharded.check_current()
        return self.like(map_keep(self.sharded, _pruned))

    def local(self) -> Any:
        """Inside `gd.spmd`, this rank's part, on its device, with no communication. Elsewhere, `collect`."""
        backend = self.sharded.backend
        if not isinstance(backend, InStep):
            return self.collect()
        backend.check_open()
        held = zip(self.sharded.refs, self.sharded.owners, strict=True)
        own = [backend.value(ref) for ref, owner in held if owner == backend.rank]
        return execute(backend.devices[backend.rank], _part_maker(self), [own])

    def repartition(self, shards: Shards = None, axis: int | None = None) -> "SparseArray":
        """The same values in other shards: a count, or each one's size along `axis`."""
        self.sharded.check_current()
        axis = self.axis if axis is None else checked_axis(axis, 2)
        work = self.nnz if shards is None else 0
        sizes = shard_sizes(shards, self.shape[axis], work, self.sharded.backend.workers)
        if (axis, sizes) == (self.axis, self.shard_sizes):
            return self
        csr_shards.check_width(self.shape[1 - axis])
        sharded = csr_shards.reshard(self.sharded, sizes, turn=axis != self.axis)
        return SparseArray(sharded, self.shape, self.dtype, axis, self.names)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or ufunc.nout != 1 or (ufunc.signature and ufunc is not np.matmul):
            raise would_densify(ufunc.__name__ + f".{method}" * (method != "__call__"))
        if options:
            raise TypeError(f"{ufunc.__name__} of a sparse DArray takes no {', '.join(options)} argument")
        sparse = [isinstance(each, SparseArray) or csr_shards.is_sparse_matrix(each) for each in inputs]
        if ufunc is np.matmul:
            if all(sparse):
                raise TypeError(
                    "one side of a product must be dense: use toarray() on the smaller, or gd.cov for x.T @ x"
                )
            return products.matmul(self, inputs[sparse[0]], sparse_first=sparse[0])
        placed = [from_sparse(each) if csr_shards.is_sparse_matrix(each) else each for each in inputs]
        return elementwise.apply(ufunc, placed, sparse)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in _SHARED_WITH_DENSE:
            return super().__array_function__(function, types, args, kwargs)
        if function is np.dot and not kwargs and all(map(np.ndim, args)):
            return self.__array_ufunc__(np.matmul, "__call__", *args)
        if function not in _METHODS or not args or args[0] is not self:
            raise would_densify(function.__name__)
        found = getattr(self, _METHODS[function])
        return found(*args[1:], **kwargs) if callable(found) else found

    def to_dask(self) -> NoReturn:
        raise would_densify("to_dask")

    def reshape(self, *shape: Any) -> NoReturn:
        raise would_densify("reshape")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise TypeError(
            "a sparse DArray does not become dense by itself: collect() gathers it into SciPy, "
            "and toarray() makes a dense DArray"
        )

    def __repr__(self) -> str:
        return "SparseArray" + super().__repr__().removeprefix("DArray")


_SHARED_WITH_DENSE = {np.concatenate, np.vstack, np.hstack, np.cov, np.corrcoef}

_METHODS = {
    getattr(np, name): {"amin": "min", "amax": "max", "around": "round"}.get(name, name)
    for name in (
        *("sum", "mean", "var", "std", "min", "amin", "max", "amax", "count_nonzero"),
        *("astype", "clip", "round", "around", "copy", "transpose", "shape", "ndim"),
    )
}


def concatenate(arrays: Sequence[Any], axis: Any = 0, dtype: Any = None) -> SparseArray:
    """Join sparse arrays. The result is split along the same axis as the first that is sharded."""
    axis = checked_axis(axis, 2)
    if not all(isinstance(x, SparseArray) or csr_shards.is_sparse_matrix(x) for x in arrays):
        raise TypeError("sparse and dense arrays cannot be joined; toarray() makes a sparse one dense")
    split = next((x.axis for x in arrays if isinstance(x, SparseArray)), axis)
    parts = [x if isinstance(x, SparseArray) else from_sparse(x, axis=split, copy=True) for x in arrays]
    if len({x.shape[1 - axis] for x in parts}) != 1:
        raise ValueError(f"the shapes {[x.shape for x in parts]} cannot be joined along axis {axis}")
    dtype = np.concatenate([np.empty(0, x.dtype) for x in parts], dtype=dtype).dtype
    shape = list(parts[0].shape)
    shape[axis] = sum(x.shape[axis] for x in parts)
    named = [x.names for x in parts if x.names]
    if axis == 0 and len(set(named)) > 1:
        raise ValueError("the arrays' column names differ; select the same columns from each first")
    names = None if len(named) < len(parts) else sum(named, ()) if axis else named[0]
    if split == axis:
        pieces = [x.repartition(None if x.axis != axis else x.shard_sizes, axis) for x in parts]
        sharded = csr_shards.chained([x.astype(dtype).sharded for x in pieces])
    else:
        csr_shards.check_width(shape[axis])
        sizes = next(x.shard_sizes for x in arrays if isinstance(x, SparseArray))
        aligned = [x.repartition(sizes, split).astype(dtype).sharded for x in parts]
        sharded = mapping.zip_keep(csr_shards.joined_columns, *aligned)
    return SparseArray(sharded, tuple(shape), dtype, split, names)


@part_maker.register
def _part_maker(x: SparseArray) -> Callable[[Sequence[Any]], Any]:
    return partial(csr_shards.joined_matrix, x.shape[1 - x.axis], x.dtype, x.axis)


def from_sparse(
    matrix: Any, shards: Shards = None, axis: int = 0, copy: bool | None = None, names: Names = None
) -> SparseArray:
    """`gd.asarray`, for a SciPy or CuPy sparse matrix in any format. The caller's matrix never changes.

    `copy=None` views it where it can, which suits one call's work. An array that is kept needs a copy:
    results share its indices, and SciPy's methods rearrange those in place.
    """
    backend, axis = current_backend(), checked_axis(axis, 2)
    viewable = matrix.format == ("csr", "csc")[axis] and (
        backend.shares_memory or isinstance(backend, InStep)
    )
    if copy is False and not viewable:
        raise ValueError(f"copy=False, but placing this {type(matrix).__name__} on {backend!r} needs a copy")
    shape, crosswise = tuple(map(int, matrix.shape)), matrix.format == ("csc", "csr")[axis]
    if crosswise and backend.shares_memory and {device_of(matrix.data), *backend.devices} == {CPU}:
        sharded = csr_shards.turned_by_threads(backend, matrix, shards, axis)
        return SparseArray(sharded, shape, csr_shards.checked_dtype(matrix.dtype), axis, names)
    rows = csr_shards.local_rows(matrix, axis)
    sizes = shard_sizes(shards, len(rows), rows.nnz, backend.workers)
    sharded = csr_shards.scatter(backend, rows, sizes, copy if viewable else None, lent=copy is None)
    return SparseArray(sharded, shape, rows.dtype, axis, names)
