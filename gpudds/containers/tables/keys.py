"""Find the groups of rows that have equal keys."""

from collections.abc import Sequence
from math import isqrt
from typing import Any, NamedTuple

import numpy as np

from gpudds.containers.tables.arrow import decoded, missing_as_null, one_array, own_values, pa, pc, unpacked
from gpudds.containers.tables.vectors import NO_CODES, plain_dtypes
from gpudds_kernels.dispatch import kernels_on
from gpudds_kernels.resampling import factorize


class Groups(NamedTuple):
    """Each row's group, as an int32; and each group's size, and one of its rows."""

    codes: np.ndarray
    sizes: np.ndarray
    examples: np.ndarray

    @classmethod
    def whole(cls, rows: int) -> "Groups":
        """One group, which needs no codes."""
        return cls(NO_CODES, np.array([rows]), NO_CODES)

    def only(self, kept: np.ndarray) -> "Groups":
        """The same groups, of the rows where `kept` holds."""
        if not len(self.codes):
            return self._replace(sizes=np.full(len(self.sizes), np.count_nonzero(kept)))
        codes = self.codes.compress(kept)
        return Groups(codes, np.bincount(codes, minlength=len(self.sizes)), self.examples)


def _seldom_repeat(labels: np.ndarray) -> bool:
    """About whether over a quarter are distinct: of s draws from d values, s**2 / 2d are repeats."""
    sample = np.sort(labels[:: max(isqrt(len(labels)) // 4, 1)])
    if np.count_nonzero(sample[1:] == sample[:-1]) * len(labels) > 2 * len(sample) ** 2:
        return False
    return bool(4 * np.count_nonzero(labels[1:] != labels[:-1]) > len(labels))  # The sample misses runs.


def _ranks(labels: np.ndarray) -> np.ndarray:
    """Each label's place among the distinct ones. Two sets of totals that are in order need only a merge."""
    rises = labels[1:] > labels[:-1]
    if np.count_nonzero(rises) >= len(rises) - 1:
        return kernels_on("cpu", "keys").merged_ranks(labels, int(rises.argmin()) + 1)
    order, ranks = labels.argsort(), np.zeros(len(labels), np.int64)
    ordered = labels.take(order)
    ranks[order[1:]] = np.cumsum(ordered[1:] != ordered[:-1])
    return ranks


def _of_labels(labels: np.ndarray, *, ordered: bool = False) -> Groups:
    """With `ordered` the groups will be sorted by label in the end, so hashing many would save no sort."""
    labels = np.ascontiguousarray(labels, np.int64)
    least, most = int(labels.min()), int(labels.max())
    if most - least > 2 * len(labels) + 1024:
        if ordered and _seldom_repeat(labels):
            labels = _ranks(labels)
            least, most = 0, int(labels.max())
        else:
            distinct, labels = factorize(labels)
            least, most = 0, len(distinct) - 1
    return Groups(*kernels_on("cpu", "keys").tally(labels, least, most - least + 1))


def _of_any_type(array: Any) -> Groups:
    return _of_labels(pc.dictionary_encode(array, null_encoding="encode").indices.to_numpy())


def _of_text(array: Any) -> Groups:
    kernels, offsets = (
        kernels_on("cpu", "keys"),
        np.require(own_values(array, np.int64, 1), requirements="A"),
    )
    data = np.frombuffer(array.buffers()[2] or b"", np.uint8)
    labels, certain = kernels.fingerprints(offsets, data)
    groups = _of_labels(labels)
    if certain or kernels.match_examples(offsets, data, groups.codes, groups.examples):
        return groups
    return _of_any_type(array)


def _of_key(array: Any, *, ordered: bool = False) -> Groups:
    kind = array.type
    if pa.types.is_dictionary(kind):  # A label may be there twice, or be null.
        labels = pa.concat_arrays([_key(array.dictionary), pa.nulls(1, _key(array.dictionary[:0]).type)])
        indices = array.indices.fill_null(len(labels) - 1) if array.null_count else array.indices
        return _of_labels(_of_key(labels).codes.astype(np.int64).take(indices.to_numpy()))
    if pa.types.is_large_string(kind) or pa.types.is_large_binary(kind):
        groups = _of_text(array)
    elif kind.id in plain_dtypes() or (pa.types.is_temporal(kind) and kind.byte_width <= 8):
        groups = _of_labels(own_values(array, f"i{kind.byte_width}"), ordered=ordered)
    else:
        return _of_any_type(array)
    if not array.null_count:
        return groups
    return _of_labels((groups.codes + 1) * unpacked(array.is_valid()))


def _key(column: Any) -> Any:
    """One array, in which NaN is null and -0.0 is 0.0."""
    if pa.types.is_floating(column.type):
        column = missing_as_null(pa.chunked_array([column]) if isinstance(column, pa.Array) else column)
        column = pc.add(column, pa.scalar(0, column.type))
    return one_array(column)


def _order(array: Any) -> np.ndarray:
    """The positions of distinct values, sorted. NumPy's sort is several times as fast as Arrow's."""
    if array.type.id in plain_dtypes() and not array.null_count:
        values = array.to_numpy()
        return np.arange(len(values)) if (values[1:] > values[:-1]).all() else values.argsort()
    return pc.array_sort_indices(array).to_numpy().view(np.int64)


def key_order(keys: Sequence[Any]) -> np.ndarray:
    """The positions of distinct groups in the order of their keys, with the missing ones last."""
    if len(keys) == 1 or not len(keys[0]):
        return _order(keys[0])
    ranks = []
    for array in keys:  # Only a key's distinct values are compared.
        groups = _of_key(array)
        own = _order(array.take(groups.examples)).argsort()
        ranks.append(own.astype(np.min_scalar_type(len(own))).take(groups.codes))
    return np.lexsort(ranks[::-1])


def grouped_by(columns: Sequence[Any]) -> tuple[Groups, list[Any]]:
    """The groups, in any order, and their keys. The missing values of a key are equal."""
    arrays = list(map(_key, columns))
    if not len(arrays[0]):
        return Groups(NO_CODES, np.empty(0, int), NO_CODES), [_key(decoded(array)) for array in arrays]
    groups, *others = (_of_key(array, ordered=len(arrays) == 1) for array in arrays)
    for other in others:
        groups = _of_labels(groups.codes * np.int64(len(other.sizes)) + other.codes)
    examples = pa.array(groups.examples)
    return groups, [_key(decoded(array.take(examples))) for array in arrays]
