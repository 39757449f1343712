"""Find the groups of rows that have equal keys."""

from collections.abc import Sequence
from math import isqrt
from typing import Any, NamedTuple

import numpy as np

from gpudds.containers.tables import texts
from gpudds.containers.tables.arrow import (
    decoded,
    missing_as_null,
    one_array,
    own_values,
    pa,
    pc,
    plain_dtypes,
    unpacked,
)
from gpudds.containers.tables.vectors import NO_CODES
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


class Keys(NamedTuple):
    """For each key: its distinct values, and each group's place among them. A lone key needs no places."""

    values: list[Any]
    places: list[np.ndarray]

    def equals(self, other: "Keys") -> bool:
        same = all(left.equals(right) for left, right in zip(self.values, other.values, strict=True))
        return same and all(map(np.array_equal, self.places, other.places))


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


def _of_key(array: Any, *, ordered: bool = False) -> Groups:
    kind = array.type
    if pa.types.is_dictionary(kind):  # A label may be there twice.
        labels = pa.concat_arrays([_key(array.dictionary), pa.nulls(1, _key(array.dictionary[:0]).type)])
        indices = array.indices.fill_null(len(labels) - 1) if array.null_count else array.indices
        return _of_labels(_of_key(labels).codes.astype(np.int64).take(indices.to_numpy()))
    if texts.is_text(kind):
        groups = Groups(*texts.kernels().tally(*texts.offsets_and_bytes(array)))
    elif kind.id in plain_dtypes() or (pa.types.is_temporal(kind) and kind.byte_width <= 8):
        groups = _of_labels(own_values(array, f"i{kind.byte_width}"), ordered=ordered)
    else:
        return _of_labels(pc.dictionary_encode(array, null_encoding="encode").indices.to_numpy())
    if not array.null_count:
        return groups
    return _of_labels((groups.codes + 1) * unpacked(array.is_valid()))


def _key(column: Any) -> Any:
    """One array, in which NaN is null and -0.0 is 0.0."""
    if pa.types.is_floating(column.type):
        column = missing_as_null(column)
        column = pc.add(column, pa.scalar(0, column.type))
    return one_array(column)


def _order(array: Any) -> np.ndarray | None:
    """The positions of distinct values, sorted, with null last; or None if they are in order."""
    if 0 < array.null_count < len(array):
        places, order = unpacked(array.is_null()).argsort(stable=True), _order(array.drop_null())
        return places if order is None else np.append(places.take(order), places[len(order) :])
    if len(array) <= 1:
        return None
    if array.type.id in plain_dtypes():  # NumPy's sort is several times as fast as Arrow's.
        values = array.to_numpy()
        return None if (values[1:] > values[:-1]).all() else values.argsort()
    if texts.is_text(array.type):
        return texts.text_order(array)
    return pc.array_sort_indices(array).to_numpy().view(np.int64)


def in_order(keys: Keys) -> tuple[np.ndarray | None, list[Any]]:
    """The positions of the groups in the order of their keys, unless they are in it; and the keys in it."""
    orders = list(map(_order, keys.values))
    if not keys.places:
        return orders[0], keys.values if orders[0] is None else [texts.taken(keys.values[0], orders[0])]
    ranks = [
        (own if order is None else order.argsort().take(own)).astype(np.min_scalar_type(len(values)))
        for values, own, order in zip(*keys, orders, strict=True)
    ]
    order = np.lexsort(ranks[::-1])
    return order, [texts.taken(v, own.take(order).astype(np.int64)) for v, own in zip(*keys, strict=True)]


def _distinct(column: Any) -> tuple[Groups, Any]:
    array = _key(column)
    groups = _of_key(array, ordered=True) if len(array) else Groups(NO_CODES, *np.empty((2, 0), int))
    return groups, _key(decoded(texts.taken(array, groups.examples)))


def _of_several(values: Sequence[Any], places: Sequence[np.ndarray]) -> tuple[Groups, Keys]:
    """`places` has, for each key, each row's place among its `values`."""
    groups = Groups(places[0], *np.empty((2, 0), int))
    for distinct, own in zip(values[1:], places[1:], strict=True):
        groups = (
            _of_labels(groups.codes * np.int64(len(distinct)) + own, ordered=True) if len(own) else groups
        )
    return groups, Keys(list(values), [own.take(groups.examples) for own in places])


def grouped_by(columns: Sequence[Any]) -> tuple[Groups, Keys]:
    """The groups, in any order, and their keys. The missing values of a key are equal."""
    each, values = zip(*map(_distinct, columns), strict=True)
    if len(each) == 1:
        return each[0], Keys(list(values), [])
    return _of_several(values, [groups.codes for groups in each])


def merged(a: Keys, b: Keys) -> tuple[Groups, Keys]:
    """`grouped_by`, where the rows are the groups of `a` and then those of `b`."""
    columns = [pa.concat_arrays(pair) for pair in zip(a.values, b.values, strict=True)]
    if not a.places:
        return grouped_by(columns)
    each, values = zip(*map(_distinct, columns), strict=True)
    places = [
        groups.codes.take(np.concatenate([left, right + len(own)]))
        for groups, own, left, right in zip(each, a.values, a.places, b.places, strict=True)
    ]
    return _of_several(values, places)
