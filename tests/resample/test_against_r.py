import warnings

import numpy as np
import pandas as pd
import pytest

import gpudds as gd
from tests.oracles import from_r
from tests.resample.plain import assert_agrees_with_r
from tests.support import assert_same

ORACLE = from_r("boot")
CITY = np.column_stack([ORACLE["city"]["u"], ORACLE["city"]["x"]]).astype(float)
HOURS = np.array(ORACLE["aircondit"]["hours"], float)
GRAVITY = np.column_stack([ORACLE["gravity"]["g"], ORACLE["gravity"]["series"]]).astype(float)
REPLICATES = 10_000


@pytest.mark.parametrize("case", ORACLE["intervals"])
@pytest.mark.parametrize("kind", ["norm", "basic", "stud", "perc", "bca", "norm_with_variance"])
def test_intervals_equal_boot_ci(case, kind):
    given = ORACLE["intervals"][case]
    (t0, var_t0), (t, var_t) = given["t0"], np.transpose(given["t"])
    variances = {"var_t0": var_t0, "var_t": None if kind == "norm_with_variance" else var_t}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        interval = gd.boot_ci(t0, t, kind.split("_")[0], given["conf"], given["L"], **variances)
    assert_same(np.r_[interval.low, interval.high], given[kind], rtol=1e-10)
    assert any("extreme order statistics" in str(w.message) for w in caught) == (
        case == "extreme" and "norm" not in kind
    )


def ratio(d, i):
    return d[i, 1].sum() / d[i, 0].sum()


def difference(d, i):
    return d[i, 0][d[:, 1] == 7].mean() - d[i, 0][d[:, 1] == 8].mean()


RATIO = gd.stats.ratio(1, 0)
SCHEMES = [
    ("ordinary", CITY, ratio, {}),
    ("ordinary", CITY, RATIO, {}),
    ("balanced", CITY, ratio, {"sim": "balanced"}),
    ("balanced", CITY, RATIO, {"sim": "balanced"}),
    ("antithetic", CITY, ratio, {"sim": "antithetic"}),
    ("antithetic", CITY, RATIO, {"sim": "antithetic"}),
    ("weights", CITY, lambda d, w: d[:, 1] @ w / (d[:, 0] @ w), {"stype": "w"}),
    ("importance", CITY, RATIO, {"importance": np.arange(1, 11)}),
    ("mean", HOURS, "mean", {}),
    ("predictions", HOURS, lambda d, i, j: d[i].mean() - d[j].mean(), {"m": 3}),
    (
        "parametric",
        HOURS,
        np.median,
        {
            "sim": "parametric",
            "ran_gen": lambda d, mle, rng: rng.exponential(mle, len(d)),
            "mle": HOURS.mean(),
        },
    ),
    ("strata", GRAVITY, difference, {"strata": 1}),
    ("strata", GRAVITY, gd.stats.compare("mean", 1, control=8), {}),
    ("permutation", GRAVITY, difference, {"sim": "permutation"}),
]


@pytest.mark.parametrize(("name", "data", "statistic", "options"), SCHEMES, ids=[case[0] for case in SCHEMES])
def test_each_scheme_agrees_within_monte_carlo_error(name, data, statistic, options):
    result = gd.boot(data, statistic, REPLICATES, seed=1, **options)
    assert_agrees_with_r(result, ORACLE["schemes"][name], ORACLE["R"])


def test_jackknife_influence():
    expected = np.array(ORACLE["city_jackknife"])
    assert_same(gd.boot(CITY, ratio, 2).influence()[:, 0], expected - expected.mean(), atol=1e-12)


@pytest.mark.parametrize("statistic", [gd.stats.lm("mpg ~ wt + disp"), gd.stats.lm("mpg", ["wt", 2])])
def test_regression(statistic):
    result = gd.boot(pd.DataFrame(ORACLE["mtcars"]), statistic, 5, seed=0)
    assert result.names == ("Intercept", "wt", "disp")
    assert_same(result.t0, ORACLE["lm"], rtol=1e-12)
