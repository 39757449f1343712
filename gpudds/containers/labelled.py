"""Small results that remember the names of the data's columns."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from gpudds.containers.darray import Names
from gpudds.runtime.errors import require


def pandas_frame(values: Any, rows: Sequence[Hashable] | None, columns: Sequence[Hashable] | None) -> Any:
    labels = [None if names is None else list(names) for names in (rows, columns)]
    return require("pandas", "pandas").DataFrame(np.array(values, ndmin=2), *labels)


def text_table(cells: Sequence[Sequence[str]], rows: Sequence[Hashable], columns: Sequence[Hashable]) -> str:
    """Right-aligned columns under a header, with the rows' labels at the left, wrapped like R's."""
    labels = ["", *map(str, rows)]
    margin = max(map(len, labels))
    blocks: list[list[str]] = []
    for j, name in enumerate(columns):
        column = [str(name), *(row[j] for row in cells)]
        width = max(map(len, column)) + 2
        if not blocks or len(blocks[-1][0]) + width > 100:
            blocks.append([label.ljust(margin) for label in labels])
        blocks[-1] = [line + cell.rjust(width) for line, cell in zip(blocks[-1], column, strict=True)]
    return "\n".join(line for block in blocks for line in block)


class NamedMatrix(np.ndarray):
    """A NumPy array with a row and a column for each variable. Whatever is made from it is a plain array."""

    names: Names = None
    n_dropped = 0

    @classmethod
    def of(cls, values: np.ndarray, names: Names, n_dropped: int = 0) -> "NamedMatrix":
        matrix = values.view(cls)
        matrix.names, matrix.n_dropped = names, n_dropped
        return matrix

    def to_frame(self) -> Any:
        """A pandas data frame, labelled with the names."""
        return pandas_frame(self, self.names, self.names)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        plain = np.asarray(array)
        return plain[()] if return_scalar else plain

    def __getitem__(self, key: Any) -> Any:
        return np.asarray(self)[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return NamedMatrix.of, (np.asarray(self), self.names, self.n_dropped)

    def __repr__(self) -> str:
        return repr(np.asarray(self))
