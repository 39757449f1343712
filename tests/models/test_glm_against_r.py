"""`gd.glm` beside R's fully converged `glm`, on real data."""

import warnings

import numpy as np
import pytest

import gpudds as gd
from tests.oracles import from_r
from tests.support import layouts

pd = pytest.importorskip("pandas")
pytest.importorskip("formulaic")

CASES = from_r("glm")["cases"]
ROWS = [0, 1, 3, 15]


def table(name):
    return pd.DataFrame(from_r("glm")["data"][name])


def close(actual, expected):
    np.testing.assert_allclose(np.asarray(actual), expected, rtol=1e-7)


def check_case(case, data):
    frame, expected = table(case["set"]), np.array(case["table"])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", gd.GlmWarning)
        fit = gd.glm(
            case["formula"], data=data, family=case["family"], link=case["link"],
            weights=case["weights"] or None, nan_policy="omit" if case["set"] == "airquality" else "raise",
        )  # fmt: skip
    assert fit.converged
    assert len(caught) == len(fit.problems) == np.isnan(expected).any()
    close(fit.summary().coefficients[:, :3], expected[:, :3])
    close(np.log(fit.pvalues + 1e-300), np.log(expected[:, 3] + 1e-300))
    close(fit.vcov[0], case["covariances"])
    for name in ("deviance", "null_deviance", "aic", "dispersion"):
        close(getattr(fit, name), case[name])
    assert [fit.df_residual, fit.df_null] == case["df"]
    complete = np.flatnonzero(frame.notna().all(axis=1))
    for kind, values in zip(("deviance", "pearson", "working", "response"), case["residuals"], strict=True):
        close(np.asarray(fit.residuals(kind))[complete[ROWS]], values)
    for kind in ("link", "response"):
        close(fit.predict(frame.iloc[ROWS], type=kind, se=True), case[f"{kind}_fit"])
        close(np.asarray(fit.predict(type=kind))[ROWS], case[f"{kind}_fit"][0])


@pytest.mark.parametrize("name", CASES)
def test_every_family_and_link(name):
    check_case(CASES[name], table(CASES[name]["set"]))


@pytest.mark.backends
@pytest.mark.parametrize("layout", range(5))
def test_any_layout(layout):
    pytest.importorskip("pyarrow")
    case = list(CASES.values())[-2 * layout - 1]
    frame = table(case["set"])
    check_case(case, gd.dframe(frame, layouts(len(frame))[4 - layout]))
