"""A formula's factors: the columns that each reads, its value on some rows, and whether it is row by row."""

import ast
import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from gpudds.containers.formulas.reading import Tile, pandas
from gpudds.runtime.errors import require

_ACROSS_ROWS = re.compile(
    r"(nan|arg|cum|a)?(min|max|sum|prod|mean|median|std|var|quantile|percentile|sort)|all|any|average|count|len"
    r"|mode|ptp|rank|qcut|n?unique|duplicated|factorize|groupby|value_counts|sort_values"
    r"|lag|shift|roll|rolling|expanding|ewm|diff|pct_change|[bf]fill|interpolate"
)
"""Calls that mix rows, though a few rows may not show it."""


def formulaic(module: str = "") -> Any:
    return require(f"formulaic.{module}".rstrip("."), "formula")


def _side_by_side(*columns: Any) -> np.ndarray:
    return np.column_stack(columns)


FROM_R = {"cbind": _side_by_side, "offset": np.asarray, "sqrt": np.sqrt}


def is_expression(factor: Any) -> bool:
    return factor.eval_method.value == "python"


@lru_cache(maxsize=256)
def _tree(expression: str) -> tuple[ast.AST, dict[str, str]]:
    aliases: dict[str, str] = {}
    code = formulaic("utils.code").sanitize_variable_names(expression, {}, aliases)
    return ast.parse(code, mode="eval"), aliases


def _mentioned(tree: ast.AST, aliases: Mapping[str, str]) -> list[str]:
    names = []
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=name):
                names.append(aliases.get(name, name))
            case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(name))]):
                names.append(name)
    return names


def columns_of(factors: Sequence[Any], known: Collection[Hashable]) -> list[str]:
    """The columns that some factors read. A bare name counts, even if it is not among the `known` ones."""
    found = []
    for factor in factors:
        if is_expression(factor):
            found += [name for name in _mentioned(*_tree(factor.expr)) if name in known]
        elif factor.eval_method.value == "lookup":
            found.append(factor.expr)
    return list(dict.fromkeys(found))


def _own_names(context: Mapping[str, Any]) -> dict[str, Any]:
    return {**FROM_R, "factor": formulaic("transforms").C, **context}


def materializer(tile: Tile, context: Mapping[str, Any]) -> Any:
    frame = pandas().DataFrame(tile.columns, pandas().RangeIndex(tile.length), copy=False)
    return formulaic("materializers").PandasMaterializer(frame, _own_names(context))


def value_of(factor: Any, tile: Tile, context: Mapping[str, Any], state: dict[str, Any]) -> Any:
    """A factor before it is encoded. `state` holds that of each transform in it, and gains any it lacks."""
    if not is_expression(factor):
        return tile.columns[factor.expr]
    layer = formulaic("utils.layered_mapping").LayeredMapping  # Q() asks for the layer of that name.
    names = layer(
        layer(tile.columns, name="data"), {**formulaic("transforms").TRANSFORMS, **_own_names(context)}
    )
    try:
        with np.errstate(all="ignore"):
            return formulaic("utils.stateful_transforms").stateful_eval(factor.expr, names, None, state, None)
    except Exception as error:
        hint = "; pass your own functions and constants as context" * isinstance(error, NameError)
        raise ValueError(f"the formula's {factor.expr} cannot be evaluated: {error}{hint}") from error


def unwrapped(value: Any) -> Any:
    return getattr(value, "__wrapped__", value)


def is_categorical(value: Any) -> bool:
    if (
        getattr(value, "__formulaic_metadata__", None)
        and value.__formulaic_metadata__.kind.value != "unknown"
    ):
        return value.__formulaic_metadata__.kind.value == "categorical"
    dtype = getattr(value, "dtype", None)
    return dtype is not None and dtype.kind in "OUST"


def is_vector(value: Any) -> bool:
    """Whether formulaic would make one column of a checked value, and name it after its factor."""
    return type(value) in (np.ndarray, pandas().Series) and value.ndim == 1 and not is_categorical(value)


def as_matrix(value: Any) -> np.ndarray:
    value = unwrapped(value)
    if isinstance(value, dict):
        return np.column_stack([v for key, v in value.items() if not str(key).startswith("__")])
    values = np.asarray(value)
    return values[:, None] if values.ndim == 1 else values


def _same(a: np.ndarray, b: np.ndarray) -> bool:
    if a.shape != b.shape:
        return False
    if a.dtype.kind == b.dtype.kind == "f":
        return np.allclose(
            a, b, rtol=1e-9, atol=1e-12 * np.abs(a[np.isfinite(a)]).max(initial=0), equal_nan=True
        )
    return bool(((a == b) | (a != a)).all())


def _mixes_rows(factor: Any, known: Collection[Hashable]) -> bool:
    tree, aliases = _tree(factor.expr)
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        name = getattr(call.func, "attr", getattr(call.func, "id", ""))
        chosen_axis = any(keyword.arg == "axis" for keyword in call.keywords)
        of_text = getattr(getattr(call.func, "value", None), "attr", "") == "str"
        if (
            _ACROSS_ROWS.fullmatch(name)
            and not (chosen_axis or of_text)
            and set(_mentioned(call, aliases)) & set(known)
        ):
            return True
    return False


def check_no_caret(factor: Any) -> None:
    """R's power is Python's exclusive or, which a column of integers would take in silence."""
    for node in ast.walk(_tree(factor.expr)[0]):
        match node:
            case (
                ast.BinOp(op=ast.BitXor(), left=ast.Constant())
                | ast.BinOp(op=ast.BitXor(), right=ast.Constant())
            ):
                raise ValueError(f"in the formula's {factor.expr}, ^ is not a power; write ** for that")


def check_kind(factor: Any, value: Any) -> None:
    if not is_categorical(value) and (dtype := as_matrix(value).dtype).kind not in "biuf":
        raise TypeError(f"{factor.expr} is not real numbers or categories: it holds {dtype}")
    if is_categorical(value) and type(value) is np.ndarray:
        raise TypeError(f"{factor.expr} gives an array of text; wrap it in C() to make it a category")


def check_row_by_row(
    factor: Any, value: Any, sample: Tile, context: Mapping[str, Any], state: dict[str, Any]
) -> None:
    """Raise unless a row's `value` is the same in any company, and so in any shard and in a prediction."""
    whole, count, sample = as_matrix(value), sample.length, sample.only(columns_of([factor], sample.columns))

    def agrees(rows: range) -> bool:
        return _same(whole[rows], as_matrix(value_of(factor, sample.take(rows), context, state)))

    parts = range(count)[::-2], range(count // 2, count // 2 + 1)
    if whole.shape[:1] != (count,) or _mixes_rows(factor, sample.columns) or not all(map(agrees, parts)):
        raise ValueError(
            f"the formula's {factor.expr} is not a function of each row alone, so its value would depend on "
            "the shard; use center(), scale(), poly() or bs(), or add it to the data as a column"
        )
