"""`gd.glm`: its arguments, as arrays or as a formula."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpudds.containers.formulas import Design, Source
from gpudds.containers.missing import omits
from gpudds.containers.observations import Observations, observations
from gpudds.containers.weights import aligned
from gpudds.models.glm.families import Family
from gpudds.models.glm.fitting import fit
from gpudds.models.glm.inputs import checked_response, column_beside, total_offset
from gpudds.models.glm.prediction import Predictor
from gpudds.models.glm.result import Glm
from gpudds.models.glm.shards import Tables
from gpudds.models.reading import coarse, held
from gpudds.resample.sharing import Progress
from gpudds.runtime.arguments import checked_flag, checked_integer, checked_number
from gpudds.runtime.blas import one_blas_thread
from gpudds_kernels.glm_operations import BINOMIAL

PASSES = 6


def _from_arrays(x: Any, y: Any, weights: Any, offset: Any) -> Tables:
    if y is None:
        raise TypeError("glm needs a response y, or a formula and its data")
    rows = coarse(held(observations(x, least_rows=1, passes=PASSES)))
    response = aligned(rows, y, "y")
    return Tables(
        rows, response, column_beside(rows, weights, "weights"), column_beside(rows, offset, "offset")
    )


def _from_formula(
    design: Design, source: Source, family: Family, omit: bool, weights: Any, offset: Any
) -> Tables:
    if design.response_levels is not None and (family.code != BINOMIAL or len(design.response_levels) > 2):
        raise ValueError(
            f"the response is categorical, with levels {design.response_levels[:5]}; "
            "only the binomial family takes that, and only with two levels"
        )
    # Each pass would join a coarse table's many pieces again.
    x = design.predictors(source, omit, Observations.persisted if source.joined else held)
    y = design.response(source, omit)
    weights = source.numbers([weights]) if isinstance(weights, str) else column_beside(y, weights, "weights")
    offset = total_offset(design.offsets(source, omit, fitting=True), column_beside(y, offset, "offset"))
    return Tables(x, y, weights, offset)


def _checked_start(start: Any, count: int) -> np.ndarray:
    values = np.asarray(start, np.float64)
    if values.shape != (count,) or not np.isfinite(values).all():
        raise ValueError(f"start must be {count} finite numbers, one for each coefficient, not {start!r}")
    return values


def glm(
    x: Any,
    y: Any = None,
    family: str = "gaussian",
    link: str | None = None,
    weights: Any = None,
    offset: Any = None,
    intercept: bool = True,
    *,
    data: Any = None,
    context: Mapping[str, Any] | None = None,
    nan_policy: str = "raise",
    start: Any = None,
    max_iter: int = 100,
    tol: float = 1e-10,
) -> Glm:
    """Fit a generalised linear model, like R's `glm`: `glm(x, y)` or `glm("y ~ a + C(b)", data=frame)`.

    `family` is "gaussian", "binomial", "poisson", "gamma", "inverse_gaussian", "quasibinomial" or
    "quasipoisson", and `link` is by default its canonical one. A binomial response is 0 or 1, a proportion
    with its trials as `weights`, or two columns of successes and failures. `weights` are R's prior weights.
    With a formula, `weights` and `offset` may name columns, and `context` holds any functions or constants
    of your own that it uses. `nan_policy="omit"` fits the complete rows.

    Each iteration is one pass of n p^2 operations, until a step would move the fitted values by less than
    `tol` of the residuals. A wide fit first nears the answer by passes of n p. Scratch space is a few values
    a row, with one more for each of a formula's categories and computed columns. Rows from files, and host
    rows bound for a GPU, are held on their workers as far as half of the free memory allows.

    Aliased columns, separated data and a fit that does not converge each give a `GlmWarning`.
    """
    chosen, omit = Family.checked(family, link), omits(nan_policy)
    intercept = checked_flag("intercept", intercept)
    max_iter, tol = checked_integer("max_iter", max_iter, 1, 10**6), checked_number("tol", tol, 0)
    design = None
    if isinstance(x, str):
        if (y is None) == (data is None):
            raise TypeError("a formula needs its table, once: glm(formula, data=frame)")
        original = y if data is None else data
        source, named = Source.of(original, PASSES).coarse(), isinstance(offset, str)
        weight_columns = [weights] if isinstance(weights, str) else []
        design = Design.learn(
            x,
            source,
            omit,
            context=context,
            intercept=intercept,
            offset=offset if named else None,
            beside=weight_columns,
        )
        offset = None if named else offset
        tables, intercept = _from_formula(design, source, chosen, omit, weights, offset), design.intercept
    elif data is not None or context is not None:
        raise TypeError("data and context go with a formula, such as 'y ~ a + b'")
    else:
        original, tables = x, _from_arrays(x, y, weights, offset)
    checked_response(tables.y, chosen)
    width, columns = (tables.x.p, tables.x.names) if tables.x else (0, None)
    predictor = Predictor(chosen, intercept, omit, width, columns, offset is not None, design)
    start = None if start is None else _checked_start(start, width + intercept)
    with one_blas_thread, np.errstate(all="ignore"), Progress(" passes") as progress:
        return fit(tables, chosen, predictor, original, start, max_iter, tol, progress.update)
