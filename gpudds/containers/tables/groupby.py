"""A frame's groups, and the summaries that users ask of them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gpudds.containers.frames import check_columns_exist
from gpudds.containers.tables.arrow import Kinds, check_distinct, decoded_type, pa
from gpudds.containers.tables.rows import Held, Placed
from gpudds.containers.tables.summaries import FUNCTIONS, by_group, having
from gpudds.containers.tables.vectors import Vectors, place_of
from gpudds.runtime.arguments import checked_choice
from gpudds.runtime.sharded import Sharded

Summary = tuple[str, str, str]
"""A result's name, its column and its function."""


def _checked(function: Any) -> str:
    return checked_choice("a summary", function, FUNCTIONS)


class GroupBy:
    """The result of `frame.groupby(keys)`. Each summary is a `DFrame`, with a row per group in key order.

    Missing values (nulls and NaN) are skipped, and the rows with a missing key form the last group.
    Every group's totals pass through the calling process.
    """

    def __init__(
        self, sharded: Sharded, kinds: Kinds, keys: Sequence[str], make: Callable[[Held, Kinds], Any]
    ) -> None:
        for name in keys:
            if pa.types.is_nested(kind := decoded_type(kinds[name])):
                raise TypeError(f"column {name!r} holds {kind}, so it cannot be a key")
        self._sharded, self._kinds, self.keys, self._make = sharded, kinds, list(keys), make

    def __getitem__(self, columns: str | Sequence[str]) -> "GroupBy":
        """The same groups, for summaries of those columns alone."""
        names = list(dict.fromkeys([*self.keys, *([columns] if isinstance(columns, str) else columns)]))
        check_columns_exist(names, self._kinds)
        return GroupBy(self._sharded, {name: self._kinds[name] for name in names}, self.keys, self._make)

    def _summaries(self, wanted: Any) -> list[Summary]:
        if isinstance(wanted, str):
            if _checked(wanted) == "size":
                return [("size", self.keys[0], "size")]
            return [(name, name, wanted) for name in having(wanted, self._kinds, self.keys)]
        if isinstance(wanted, list | tuple):
            plain = [summary for function in wanted for summary in self._summaries(function)]
            return [(label if f == "size" else f"{column}_{f}", column, f) for label, column, f in plain]
        if not isinstance(wanted, Mapping):
            raise TypeError(f"agg takes a summary's name, a list of them or a dict by column, not {wanted!r}")
        summaries = []
        for column, functions in wanted.items():
            if isinstance(functions, list | tuple):
                summaries += [(f"{column}_{f}", column, _checked(f)) for f in functions]
            else:
                summaries.append((column, column, _checked(functions)))
        return summaries

    def agg(self, wanted: Any = None, /, **named: tuple[str, str]) -> Any:
        """`agg("mean")`, `agg({"x": "sum", "y": ["min", "max"]})` or `agg(total=("x", "sum"))`.

        The summaries are "size", "count", "sum", "mean", "min", "max", "var" and "std" (over n - 1).
        """
        summaries = [] if wanted is None else self._summaries(wanted)
        for label, pair in named.items():
            if not isinstance(pair, tuple) or len(pair) != 2:
                raise TypeError(f"{label} must be a pair, (column, summary), not {pair!r}")
            summaries.append((label, pair[0], _checked(pair[1])))
        if not summaries:
            raise ValueError('agg needs at least one summary, as in agg({"x": "mean"})')
        check_distinct(labels := [*self.keys, *(label for label, _, _ in summaries)])
        columns: dict[str, list[str]] = {}
        for _, column, function in summaries:
            columns.setdefault(function, []).append(column)
        keys, found = by_group(self._sharded, self._kinds, self.keys, columns)
        results = [(key.type, place_of(key)) for key in keys]
        kinds, places = zip(*results, *(found[f][column] for _, column, f in summaries), strict=True)
        return self._make(
            Placed(Vectors(labels, len(keys[0]), places)), dict(zip(labels, kinds, strict=True))
        )

    def size(self) -> Any:
        """Each group's number of rows."""
        return self.agg("size")

    def count(self) -> Any:
        """Each column's number of values that are not missing."""
        return self.agg("count")

    def sum(self) -> Any:
        return self.agg("sum")

    def mean(self) -> Any:
        return self.agg("mean")

    def min(self) -> Any:
        return self.agg("min")

    def max(self) -> Any:
        return self.agg("max")

    def var(self) -> Any:
        return self.agg("var")

    def std(self) -> Any:
        return self.agg("std")

    def __repr__(self) -> str:
        return f"GroupBy(keys={self.keys})"
