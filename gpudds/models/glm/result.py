"""A fitted generalised linear model, and its summary."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpudds.containers.labelled import pandas_frame, text_table
from gpudds.models.glm.prediction import Predictor
from gpudds.models.glm.rows import FittedRows
from gpudds.runtime.arguments import checked_choice, checked_flag, checked_number
from gpudds_kernels.glm_operations import DEVIANCE, MEAN, PEARSON, RESPONSE, WORKING

_RESIDUALS = {"deviance": DEVIANCE, "pearson": PEARSON, "working": WORKING, "response": RESPONSE}

_STARS = ((0.001, "***"), (0.01, "** "), (0.05, "*  "), (0.1, ".  "))


class GlmWarning(UserWarning):
    """A fit has aliased columns or separated data, or did not converge."""


@dataclass(frozen=True, repr=False, eq=False)
class Glm:
    """The result of `gd.glm`. Any intercept comes first. It pickles without its per-row results."""

    coef: np.ndarray
    """NaN for an aliased column, as are its standard error, test and covariances."""
    se: np.ndarray
    vcov: np.ndarray
    aliased: np.ndarray
    deviance: float
    null_deviance: float
    """That of the intercept and the offset alone."""
    loglik: float
    dispersion: float
    """1 for "binomial" and "poisson"; otherwise Pearson's statistic over `df_residual`."""
    df_residual: int
    df_null: int
    converged: bool
    iterations: int
    problems: tuple[str, ...]
    """The text of each `GlmWarning` that the fit gave."""
    n_dropped: int
    _predictor: Predictor
    _rows: FittedRows | None

    @property
    def names(self) -> tuple[Hashable, ...]:
        return self._predictor.names

    @property
    def family(self) -> str:
        return self._predictor.family.name

    @property
    def link(self) -> str:
        return self._predictor.family.link

    @property
    def formula(self) -> str | None:
        return None if self._predictor.design is None else self._predictor.design.formula

    @property
    def rank(self) -> int:
        return int((~self.aliased).sum())

    @property
    def nobs(self) -> int:
        """The rows of positive weight."""
        return self.df_residual + self.rank

    @property
    def _known_dispersion(self) -> bool:
        return self._predictor.family.unit_dispersion

    @property
    def aic(self) -> float:
        return 2 * (self.rank + (not self._known_dispersion) - self.loglik)

    @property
    def bic(self) -> float:
        return float(np.log(self.nobs)) * (self.rank + (not self._known_dispersion)) - 2 * self.loglik

    @property
    def statistics(self) -> np.ndarray:
        """Each coefficient over its standard error: a z value, or t if the dispersion is estimated."""
        with np.errstate(all="ignore"):
            return self.coef / self.se

    @property
    def pvalues(self) -> np.ndarray:
        from scipy.special import ndtr, stdtr

        lower = -abs(self.statistics)
        return 2 * (ndtr(lower) if self._known_dispersion else stdtr(self.df_residual, lower))

    def confint(self, level: float = 0.95) -> np.ndarray:
        """Wald intervals, (coefficients, 2), from the same normal or t distribution as `pvalues`."""
        from scipy.special import ndtri, stdtrit

        if not 0 < checked_number("level", level) < 1:
            raise ValueError(f"level must be between 0 and 1, not {level}")
        tail = (1 - level) / 2
        reach = -self.se * (ndtri(tail) if self._known_dispersion else stdtrit(self.df_residual, tail))
        return np.column_stack([self.coef - reach, self.coef + reach])

    def _fitted_rows(self) -> FittedRows:
        if self._rows is None:
            raise ValueError("a pickled model has no fitted values or residuals; predict from data instead")
        return self._rows

    def predict(self, new: Any = None, type: str = "response", offset: Any = None, se: bool = False) -> Any:
        """The means of `new` rows, or with `type="link"` their linear predictors, in the rows' own kind.

        Named columns are matched by name. A model that had an `offset` needs one. `se=True` gives a pair:
        the predictions and their standard errors. Without `new`, the result is the fitted values.
        """
        as_mean = checked_choice("type", type, ("response", "link")) == "response"
        if new is not None:
            return self._predictor.predict(new, offset, as_mean, checked_flag("se", se))
        if checked_flag("se", se) or offset is not None:
            raise ValueError("standard errors and a new offset need the rows: pass the data as new")
        return self._fitted_rows().values(self._predictor.family.model, MEAN if as_mean else None, "fit")

    def residuals(self, type: str = "deviance") -> Any:
        """The "deviance", "pearson", "working" or "response" residuals, in the input's kind."""
        what = _RESIDUALS[checked_choice("type", type, _RESIDUALS)]
        return self._fitted_rows().values(self._predictor.family.model, what, "residual")

    def summary(self) -> "GlmSummary":
        return GlmSummary(self)

    def to_frame(self) -> Any:
        """The table of coefficients, as a pandas data frame."""
        return self.summary().to_frame()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_rows": None}

    def _text(self, table: str, *notes: str) -> str:
        heading = f"Generalised linear model: {self.family} family, {self.link} link"
        lines = [heading, *[f"Formula: {self.formula}"] * (self.formula is not None), "", table, "", *notes]
        lines += [
            f"    Null deviance: {self.null_deviance:.7g} on {self.df_null} degrees of freedom",
            f"Residual deviance: {self.deviance:.7g} on {self.df_residual} degrees of freedom",
            *[f"  ({self.n_dropped} rows with missing values were dropped)"] * (self.n_dropped > 0),
            f"AIC: {self.aic:.7g}",
            f"Fisher scoring iterations: {self.iterations}",
        ]
        return "\n".join(lines + [f"Warning: {problem}" for problem in self.problems])

    def __repr__(self) -> str:
        return self._text(
            text_table([[_cell(value, ".6g") for value in self.coef]], ["Estimate"], self.names)
        )


def _cell(value: float, form: str) -> str:
    return "NA" if np.isnan(value) else format(value, form)


def _pvalue_cell(value: float) -> str:
    stars = next((stars for level, stars in _STARS if value < level), "   ")
    return f"{'<2e-16' if value < 2e-16 else _cell(value, '.3g')} {stars}"


@dataclass(frozen=True, repr=False, eq=False)
class GlmSummary:
    """The tests of a fit's coefficients, like R's `summary.glm`."""

    fit: Glm

    @property
    def coefficients(self) -> np.ndarray:
        """A row for each coefficient: its estimate, standard error, z or t value, and p-value."""
        return np.column_stack([self.fit.coef, self.fit.se, self.fit.statistics, self.fit.pvalues])

    @property
    def _columns(self) -> list[str]:
        letter = "z" if self.fit._known_dispersion else "t"
        return ["Estimate", "Std. Error", f"{letter} value", f"Pr(>|{letter}|)"]

    def to_frame(self) -> Any:
        return pandas_frame(self.coefficients, self.fit.names, self._columns)

    def __repr__(self) -> str:
        fit, (*columns, last) = self.fit, self._columns
        cells = [
            [_cell(coef, "#.6g"), _cell(se, "#.6g"), _cell(statistic, ".3f"), _pvalue_cell(p)]
            for coef, se, statistic, p in self.coefficients
        ]
        undefined = f" ({fit.aliased.sum()} not defined because of singularities)" * bool(fit.aliased.any())
        table = f"Coefficients:{undefined}\n" + text_table(cells, fit.names, [*columns, f"{last}    "])
        legend = "Signif. codes: 0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"
        dispersion = f"(Dispersion parameter for the {fit.family} family taken to be {fit.dispersion:.7g})"
        return fit._text(f"{table}\n---\n{legend}", dispersion, "")
