"""Formulas give formulaic's design for the whole table, whatever the shards."""

import pickle

import numpy as np
import pytest

import gpudds as gd
from gpudds.containers.formulas import Design, Source
from gpudds.containers.labels import gather
from gpudds.runtime import tiles
from tests.support import assert_same, peak_bytes

pd = pytest.importorskip("pandas")
pa = pytest.importorskip("pyarrow")
formulaic = pytest.importorskip("formulaic")

N = 120
SHARDS = (0, 1, 39, 80)
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "y": RNG.standard_normal(N),
        "a": np.sort(RNG.gamma(2, size=N)),
        "k": RNG.integers(1, 4, N),
        "g": np.repeat(["west", "east", "north"], N // 3),
        "size": pd.Categorical(RNG.choice(["small", "large"], N), ["small", "large"]),
        "per cent": RNG.random(N),
    }
)


def assert_design(formula, data, frame=FRAME):
    expected = formulaic.model_matrix(formula, frame).rhs.drop(columns="Intercept", errors="ignore")
    source = Source.of(data)
    x = Design.learn(formula, source, False).predictors(source, False)
    assert list(x.names) == list(expected)
    assert_same(gather(x.sharded).astype(float), expected.to_numpy(float), 1e-10, 1e-12)


@pytest.mark.backends
@pytest.mark.parametrize("gathered", [0, N])
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ g * a + size + C(k, contr.sum)",
        "y ~ 0 + C(g, contr.treatment('north')):a + C(k, levels=[3, 1, 2]) + C(a > 1)",
        "y ~ scale(a) + center(np.log(a)) + standardize(`per cent`) + scale(k, center=False)",
        "y ~ poly(scale(a), 3) + poly(k, 2, raw=True) + I(center(a) ** 2)",
        "y ~ bs(a, df=6) + bs(`per cent`, df=4, degree=2, upper_bound=0.8, extrapolation='clip')",
        "y ~ cr(a, df=4, constraints='center') + hashed(g, levels=5) + Q('per cent')",
        "y ~ . - k",
    ],
)
def test_state_and_levels_come_from_all_shards(formula, gathered, monkeypatch):
    monkeypatch.setattr("gpudds.containers.formulas.state.GATHERED_ROWS", gathered)
    assert_design(formula, gd.dframe(FRAME, SHARDS))


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ g:size + 2.5:a:k",
        "y ~ 0 + C(k, contr.poly):C(g, contr.helmert) + size",
        "y ~ C(k, contr.sum) * g * poly(a, 2) + C(size, contr.SAS)",
        "y ~ bs(a, df=5, include_intercept=True) * size + C(k, {'low': [1, 0, 0], 'slope': [-1, 0, 1]})",
        "y ~ a + C(k > 0) + hashed(g, levels=3):k",
        "y ~ k:np.log(a) + I(a > 1) + a:`per cent`",
        "y ~ 0 + np.log(a) * g + np.log(a):k + I(k * k):`per cent` + scale(a)",
    ],
)
def test_terms_are_multiplied_out_as_formulaic_does(formula):
    assert_design(formula, FRAME)


@pytest.mark.parametrize("sharded", [False, True])
def test_scratch_is_a_code_for_each_category_and_no_copy(sharded, monkeypatch):
    if not sharded:
        pytest.importorskip("pandas", "3", reason="pandas 2 copies the columns that are selected")
    monkeypatch.setitem(tiles.SCRATCH_BYTES, "cpu", 1 << 18)
    monkeypatch.setattr("gpudds.containers.lazy.BLOCK_BYTES", 1 << 15)
    monkeypatch.setattr("gpudds.containers.formulas.reading.TILE_ROWS", 1 << 11)
    rng, n = np.random.default_rng(1), 40_000
    frame = pd.DataFrame({f"x{j}": rng.random(n) for j in range(30)})
    frame = frame.assign(y=rng.random(n), g=pd.Categorical(rng.integers(30, size=n)))
    frame.loc[7, "x3"] = np.nan
    with gd.use_backend("threads", workers=1, device="cpu"):
        data = gd.dframe(frame, 2) if sharded else frame
        assert peak_bytes(lambda: gd.glm("y ~ .", data, "quasibinomial", nan_policy="omit")) < 16 * 8 * n


def test_a_pickle_keeps_only_the_context_that_the_formula_names():
    fit = gd.glm("y ~ I(a * rate)", data=FRAME, context={"rate": 2, "pd": pd, "rows": np.zeros(10**5)})
    stored = pickle.dumps(fit)
    assert len(stored) < 10**4
    assert_same(pickle.loads(stored).predict(FRAME), fit.predict(), 1e-12)


def test_rs_word_for_a_category():
    assert_same(gd.glm("y ~ factor(k)", data=FRAME).coef, gd.glm("y ~ C(k)", data=FRAME).coef)


def test_new_data_must_have_the_columns_and_their_kinds():
    fit = gd.glm("y ~ a * g", data=FRAME)
    assert_same(fit.predict(FRAME.astype({"a": object})), fit.predict(), 1e-12)
    with pytest.raises(ValueError, match="no column 'a'"):
        fit.predict(FRAME[["g"]])
    with pytest.raises(TypeError, match="'a' was numeric in the fit"):
        fit.predict(FRAME.assign(a="high"))
    with pytest.raises(ValueError, match=r"missing value.*row 0, column 'a'"):
        fit.predict(FRAME.assign(a=np.nan))


@pytest.mark.parametrize("kind", ["pandas", "arrow", "polars", "dict", "darray", "parquet"])
def test_kinds_of_table(kind, tmp_path):
    frame = FRAME[["y", "a", "k"]].astype(float) if kind == "darray" else FRAME.drop(columns="size")
    if kind == "parquet":
        gd.dframe(frame, 3).to_parquet(tmp_path / "table")
    data = {
        "pandas": lambda: frame.set_index(np.arange(N) // 2),
        "arrow": lambda: pa.table(frame),
        "polars": lambda: pytest.importorskip("polars").from_pandas(frame),
        "dict": lambda: frame.to_dict("list"),
        "darray": lambda: gd.asarray(frame, SHARDS),
        "parquet": lambda: gd.read_parquet(tmp_path / "table"),
    }[kind]()
    for formula in ("y ~ k + a", "y ~ np.log(a) * C(k)" + " + g" * (kind != "darray")):
        fit, expected = gd.glm(formula, data=data), gd.glm(formula, data=frame)
        assert_design(formula, data, frame)
        assert_same(fit.coef, expected.coef, 1e-10)
        assert_same(fit.predict(data), expected.predict(), 1e-10)


def test_narrow_and_nullable_types_do_not_change_the_arithmetic():
    frame = FRAME.assign(k=FRAME.k * 40)
    narrow = frame.astype({"k": "int8", "g": "string", "a": "Float64"})
    assert_design("y ~ I(k * k) + g:a", narrow, frame)


def test_only_a_chosen_order_of_categories_counts():
    polars = pytest.importorskip("polars")
    table = polars.from_pandas(FRAME[["y", "g"]])
    for kind, reference in [
        (polars.Categorical, "east"),
        (polars.Enum(["north", "south", "west", "east"]), "north"),
    ]:
        for data in (typed := table.cast({"g": kind}), gd.dframe(typed, SHARDS)):
            names = gd.glm("y ~ 0 + g", data=data).names
            assert (names[0], len(names)) == (f"g[{reference}]", 3)


def test_a_pickled_model_predicts_single_rows():
    fit = gd.glm("y ~ g + poly(a, 2) + scale(k) + offset(np.log(a))", data=gd.dframe(FRAME, SHARDS))
    copy = pickle.loads(pickle.dumps(fit))
    assert_same(copy.predict(FRAME.iloc[[77]].drop(columns="y")), fit.predict().collect()[[77]], 1e-12)
    assert len(copy.predict(FRAME.iloc[:0])) == 0


def test_offsets_by_name_formula_and_array():
    expected = gd.glm(FRAME[["a"]], FRAME.k, "poisson", offset=FRAME.y + FRAME["per cent"])
    named = gd.glm("k ~ a + offset(y)", FRAME, "poisson", offset="per cent")
    given = gd.glm("k ~ a + offset(y)", FRAME, "poisson", offset=FRAME["per cent"])
    assert_same(named.predict(FRAME), expected.predict(), 1e-12)
    assert_same(given.predict(FRAME, offset=FRAME["per cent"]), expected.predict(), 1e-12)
    with pytest.raises(ValueError, match="no column 'per cent'"):
        named.predict(FRAME[["a", "y"]])
    with pytest.raises(ValueError, match="pass no other"):
        named.predict(FRAME, offset=FRAME.y)
    with pytest.raises(ValueError, match="fitted with an offset"):
        given.predict(FRAME)


def test_a_categorical_response_and_the_callers_own_names():
    fit = gd.glm("size ~ twice(a)", data=FRAME, family="binomial", context={"twice": lambda v: 2 * v})
    assert_same(fit.coef, gd.glm(2 * FRAME.a, FRAME["size"] == "large", "binomial").coef, 1e-12)
    assert gd.glm("y ~ g", data=FRAME, intercept=False).names == ("g[east]", "g[north]", "g[west]")


@pytest.mark.backends
def test_levels_and_state_come_from_the_complete_rows():
    frame = FRAME.astype({"k": "Int64"})
    frame.loc[3, "g"], frame.loc[50, "k"], frame.loc[60, ["y", "g"]] = None, None, (np.nan, "south")
    formula, data = "y ~ g + C(k) + scale(a)", gd.dframe(frame, SHARDS)
    with pytest.raises(ValueError, match="missing value at row 3, column 'g'"):
        gd.glm(formula, data=data[:40])
    fit, expected = gd.glm(formula, data=data, nan_policy="omit"), gd.glm(formula, data=frame.dropna())
    assert (fit.n_dropped, fit.names) == (3, expected.names)
    assert_same(fit.coef, expected.coef, 1e-10)


@pytest.mark.backends
@pytest.mark.parametrize("term", ["g", "C(g)", "a:g"])
def test_an_unseen_category_is_an_error(term):
    fit = gd.glm(f"y ~ {term}", data=FRAME[:80])
    for new in (FRAME, gd.dframe(FRAME, SHARDS)):
        with pytest.raises(
            ValueError, match="category 'north', which is not among the fit's: 'east', 'west'"
        ):
            fit.predict(new)


@pytest.mark.parametrize(
    "term",
    ["I(a - a.mean())", "lag(a)", "np.cumsum(a)", "I(a / np.linalg.norm(a))", "own(a)", "I(a * column)"],
)
def test_a_value_that_depends_on_the_shard_is_an_error(term):
    context = {"own": lambda v: v - v.iloc[0], "column": np.arange(N)}
    with pytest.raises(ValueError, match=r"each row alone|cannot be evaluated"):
        gd.glm(f"y ~ {term}", data=FRAME, context=context)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("a + k", "response ~ terms"),
        ("y ~ a | k", "response ~ terms"),
        ("y ~ (a", "cannot be parsed"),
        ("y ~ b", "no column 'b'"),
        ("y ~ f(a)", "'f' is not defined; pass your own"),
        ("y ~ I(k ^ 2)", "not a power"),
        ("y + a ~ k", "must be one column"),
        ("y ~ 0", "no term"),
        ("y ~ a + y", "also one of its terms"),
        ("g ~ a", "response is categorical"),
        ("y ~ np.log(k - 1)", r"infinite value.*column 'np.log\(k - 1\)'"),
        ("y ~ C(k, levels=[1, 2])", "category 3"),
        ("y ~ offset(a):k", "interaction"),
    ],
)
def test_bad_formulas_are_named(formula, message):
    with pytest.raises(ValueError, match=message):
        gd.glm(formula, data=FRAME)


@pytest.mark.backends
@pytest.mark.parametrize("kind", ["frame", "array"])
def test_the_bootstrap_takes_formulas_on_sharded_data(kind):
    frame = FRAME if kind == "frame" else FRAME[["y", "a", "k"]].astype(float)
    data = (gd.dframe if kind == "frame" else gd.asarray)(frame, SHARDS)
    formula = "y ~ scale(a) + " + ("g" if kind == "frame" else "C(k)")
    result = gd.boot(data, gd.stats.lm(formula), 5, strata="k", seed=1)
    y, x = (np.asarray(side) for side in formulaic.model_matrix(formula, frame))
    rows = result.indices(3)
    assert_same(result.t0, np.linalg.lstsq(x, y[:, 0])[0], 1e-10)
    assert_same(result.t[3], np.linalg.lstsq(x[rows], y[rows, 0])[0], 1e-10)


@pytest.mark.parametrize("formula", ["y ~ a", "y ~ a + g", "y ~ a:g", "y ~ np.exp(a)"])
def test_a_missing_number_suggests_nan_policy(formula):
    frame = FRAME.copy()
    frame.loc[4, "a"] = np.nan
    with pytest.raises(ValueError, match=r"missing value.* row 4, column 'a'; nan_policy=.omit"):
        gd.glm(formula, data=frame)
