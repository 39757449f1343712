"""Every kind of input gives the clean array's answer, or an error that names the cause."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import gpudds as gd
from tests.support import assert_same

X = np.random.default_rng(0).integers(0, 50, (40, 3)).astype(float)
COLUMNS = dict(zip("abc", X.T, strict=True))


def polars(columns):
    return pytest.importorskip("polars").DataFrame(columns)


def boot(data):
    return gd.boot(data, "var", 5, seed=0).t


ALGORITHMS = [gd.cov, gd.corr, lambda data: gd.prcomp(data).sdev, boot]


class Tensor:
    """Offers DLPack and nothing else."""

    def __dlpack__(self, **options):
        return X.__dlpack__(**options)

    def __dlpack_device__(self):
        return X.__dlpack_device__()


GOOD = {
    "list": X.tolist,
    "objects": lambda: X.astype(object),
    "float16": lambda: X.astype(np.float16),
    "long double": lambda: X.astype(np.longdouble),
    "big-endian": lambda: X.astype(">i4"),
    "unaligned": lambda: np.frombuffer(b"\0" + X.tobytes(), offset=1).reshape(X.shape),
    "reversed": lambda: X[::-1, ::-1].copy()[::-1, ::-1],
    "nothing masked": lambda: np.ma.masked_less(X, -1),
    "DLPack": Tensor,
    "pandas": lambda: pd.DataFrame(COLUMNS),
    "pandas, mixed": lambda: pd.DataFrame(COLUMNS).astype({"a": "int8", "b": "float32"}),
    "pandas, nullable": lambda: pd.DataFrame(COLUMNS).astype({"a": "Int64", "b": "double[pyarrow]"}),
    "pandas, decimals": lambda: pd.DataFrame({**COLUMNS, "a": [Decimal(v) for v in X[:, 0]]}),
    "Polars": lambda: polars(COLUMNS),
    "Polars, mixed": lambda: polars({**COLUMNS, "a": X[:, 0].astype(np.uint8)}),
    "Arrow": lambda: pa.concat_tables([pa.table(COLUMNS)[:7], pa.table(COLUMNS)[7:]]),
    "Arrow, decimals": lambda: pa.record_batch({**COLUMNS, "a": [Decimal(v) for v in X[:, 0]]}),
}


@pytest.mark.backends
@pytest.mark.parametrize("kind", GOOD)
def test_every_kind_gives_the_same_answer(kind, small_tiles, backend):
    data = GOOD[kind]()
    if kind != "long double" or set(backend.devices) == {"cpu"}:  # A GPU reads them, but cannot hold them.
        assert_same(gd.asarray(data, 2).collect().astype(float), X)
    for algorithm in ALGORITHMS:
        assert_same(algorithm(data), algorithm(X), rtol=1e-13)


@pytest.mark.parametrize("make", [polars, pa.table, pd.DataFrame])
def test_scores_are_a_table_of_the_same_library(make):
    table = make(COLUMNS)
    fit = gd.prcomp(table)
    assert type(fit.x) is type(table)
    assert fit.names == ("a", "b", "c")
    assert_same(fit.x["PC2"], gd.prcomp(X).x[:, 1], atol=1e-12)


@pytest.mark.parametrize("make", [pd.Series, pd.Index, pa.array, lambda v: polars({"a": v})["a"], tuple])
def test_one_column(make):
    assert_same(gd.cov(make(X[:, 0])), X[:, 0].var(ddof=1), rtol=1e-14)


def with_value(value, dtype=float):
    changed = X.astype(dtype)
    changed[17, 1] = value
    return changed


def with_null(make):
    return make({**COLUMNS, "b": [None if row == 17 else row for row in range(40)]})


BAD = {
    "no rows": (lambda: X[:0], ValueError, "empty"),
    "no columns": (lambda: X[:, :0], ValueError, "empty"),
    "empty list": (list, ValueError, "empty"),
    "empty frame": (pd.DataFrame, ValueError, "empty"),
    "one row": (lambda: X[:1], ValueError, "only 1 row"),
    "three dimensions": (lambda: X[..., None], ValueError, "one or two dimensions"),
    "scalar": (lambda: 3.0, TypeError, "not float"),
    "path": (lambda: "data.csv", TypeError, "not str"),
    "ragged": (lambda: [[1, 2], [3]], ValueError, "ragged"),
    "ragged objects": (lambda: np.array([[1, 2], [3]], object), ValueError, "ragged"),
    "complex": (lambda: X * 1j, TypeError, "complex"),
    "complex column": (lambda: pd.DataFrame({**COLUMNS, "b": 1j}), TypeError, "column 'b'.*complex"),
    "dates": (lambda: X.astype("datetime64[s]"), TypeError, "not numeric.*datetime"),
    "text in a list": (lambda: with_value("7", object).tolist(), TypeError, "'7' at row 17, column 1"),
    "pandas text": (lambda: pd.DataFrame({**COLUMNS, "b": "7"}), TypeError, "column 'b'"),
    "pandas categories": (lambda: pd.DataFrame(COLUMNS).astype({"b": "category"}), TypeError, "column 'b'"),
    "Polars text": (lambda: polars({**COLUMNS, "b": ["x"] * 40}), TypeError, "column 'b'"),
    "a repeated name": (lambda: pd.DataFrame(X, columns=list("aba")), ValueError, "names.*\\s.*'a'"),
    "NaN": (lambda: with_value(np.nan), ValueError, r"missing value \(NaN\) at row 17, column 1"),
    "None": (lambda: with_value(None, object), ValueError, "missing value .* row 17, column 1"),
    "infinity": (lambda: gd.asarray(with_value(-np.inf), 5), ValueError, r"\(-inf\) at row 17, column 1"),
    "NaN in wide data": (lambda: with_value(np.nan).T, ValueError, "row 1, column 17"),
    "pandas NA": (lambda: with_null(pd.DataFrame).astype("Int64"), ValueError, "row 17, column 'b'"),
    "Polars null": (lambda: with_null(polars), ValueError, "row 17, column 'b'"),
    "Arrow null": (lambda: with_null(pa.table), ValueError, "row 17, column 'b'"),
    "masked": (lambda: np.ma.masked_less(with_value(-1), 0), ValueError, "masked value at row 17, column 1"),
    "masked rows": (lambda: list(np.ma.masked_less(with_value(-1), 0)), ValueError, "masked value at row 17"),
}


@pytest.mark.parametrize("kind", BAD)
def test_bad_input_is_named(kind):
    make, error, message = BAD[kind]
    for algorithm in ALGORITHMS:
        with pytest.raises(error, match=message):
            algorithm(make())


@pytest.mark.parametrize("shape", [(50, 4), (4, 50)])
def test_the_callers_data_is_never_changed(shape):
    x = np.random.default_rng(0).standard_normal(shape)
    original = x.copy()
    for algorithm in [*ALGORITHMS, lambda data: gd.prcomp(data, scale=True, method="qr")]:
        algorithm(x)
        algorithm(gd.asarray(x, 3))
    assert_same(x, original)
    assert x.flags.writeable
