"""A formula, and the design that it makes of a table."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from gpudds.containers.formulas.factors import (
    as_matrix,
    check_kind,
    check_no_caret,
    check_row_by_row,
    columns_of,
    formulaic,
    is_categorical,
    is_expression,
    is_vector,
    materializer,
    value_of,
)
from gpudds.containers.formulas.reading import Tile
from gpudds.containers.formulas.state import Complete, as_series, learn_levels, learn_transforms
from gpudds.containers.formulas.tables import Source
from gpudds.containers.formulas_terms import Coding, Place, Term, column_names, expanded
from gpudds.containers.frames import check_columns_exist
from gpudds.containers.observations import Observations

MOST_LEVELS = 20_000
"""A design's Gram matrix at this width takes 3 GB."""

Hold = Callable[[Observations], Observations]


@lru_cache(maxsize=64)
def _parsed(formula: str, names: tuple[str, ...]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """The terms on each side. `names` are the columns that a dot may stand for."""
    try:
        parsed = formulaic().Formula.from_spec(formula, context={"__formulaic_variables_available__": names})
    except (formulaic("errors").FormulaicError, SyntaxError) as error:
        raise ValueError(f"the formula {formula!r} cannot be parsed: {str(error).splitlines()[0]}") from None
    sides = [getattr(parsed, side, None) for side in ("lhs", "rhs")]
    if not all(isinstance(side, formulaic().SimpleFormula) for side in sides) or not len(sides[0] or ()):
        raise ValueError(f"a formula must have the form 'response ~ terms', not {formula!r}")
    return tuple(sides[0] or ()), tuple(sides[1] or ())


def _factors(terms: Sequence[Any]) -> list[Any]:
    return list(dict.fromkeys(f for term in terms for f in term.factors if f.eval_method.value != "literal"))


def _is_offset(term: Any) -> bool:
    found = any(is_expression(factor) and factor.expr.startswith("offset(") for factor in term.factors)
    if found and len(term.factors) > 1:
        raise ValueError(f"an offset cannot be part of an interaction, as in {term}")
    return found


def _entangled(terms: Sequence[Any], vectors: set[Any]) -> list[Any]:
    """The terms, less those products of `vectors` that share no factor with a term of any other kind."""
    mixed = {factor for term in terms if not vectors.issuperset(term.factors) for factor in term.factors}
    return [term for term in terms if mixed.intersection(term.factors)]


def _products(term: Any, scoped_terms: Any) -> list[tuple[float, list[tuple[Any, bool]]]]:
    """Each product's scale, and its factors with whether they give up a column."""
    if scoped_terms is None:
        return [(1, [(factor, False) for factor in term.factors])]
    return [
        (scoped.scale, [(each.factor.factor, bool(each.reduced)) for each in scoped.factors])
        for scoped in scoped_terms
        if scoped.factors
    ]


@dataclass(frozen=True, eq=False)
class Design:
    """A formula, with all that it has learnt of the data. It holds no rows, and it pickles."""

    formula: str
    intercept: bool
    terms: Sequence[Any]
    """Those on the right, less the offsets."""
    response_factor: Any
    offset_factors: Sequence[Any]
    columns: Sequence[str]
    """A row with a missing value in any of these is left out of what is learnt."""
    context: Mapping[str, Any]
    state: dict[str, Any]
    levels: dict[str, list[Any]]
    codings: Sequence[Coding] = ()
    """Those of the terms' factors. There are none if the terms are numeric columns as they stand."""
    products: Sequence[Term] = ()
    response_names: Sequence[str] = ()

    @classmethod
    def learn(
        cls,
        formula: str,
        source: Source,
        omit: bool,
        *,
        context: Mapping[str, Any] | None = None,
        intercept: bool = True,
        offset: str | None = None,
        beside: Sequence[str] = (),
    ) -> "Design":
        """`offset` names a column to add to the offsets, and `beside` any others that the model reads."""
        if not source.n:
            raise ValueError("the data is empty: it has no rows")
        aside = {*beside, offset}
        left, right = _parsed(
            formula, tuple(n for n in source.names if isinstance(n, str) and n not in aside)
        )
        terms = [term for term in right if not _is_offset(term) and (intercept or term.degree)]
        if not terms:
            raise ValueError(f"the formula {formula!r} has no term to estimate")
        offsets = _factors([term for term in right if _is_offset(term)])
        offsets += [] if offset is None else [formulaic("parser.types").Factor(offset, eval_method="lookup")]
        if len(left) != 1 or len(left[0].factors) != 1 or not left[0].degree:
            raise ValueError(
                f"the response of {formula!r} must be one column, I(an expression) or cbind(a, b)"
            )
        [response] = left[0].factors
        if left[0] in terms:
            raise ValueError(f"the response of {formula!r} is also one of its terms")
        factors = list(dict.fromkeys([response, *_factors(terms), *offsets]))
        columns = list(dict.fromkeys([*columns_of(factors, set(source.names)), *beside]))
        check_columns_exist(columns, source.names)
        has_intercept = any(not term.degree for term in terms)
        context = context or {}
        used = {name: context[name] for name in columns_of(list(filter(is_expression, factors)), context)}
        design = cls(formula, has_intercept, terms, response, offsets, columns, used, {}, {})
        vectors = {factor for factor in _factors(terms) if _are_numbers([factor], source)}
        simple = all(len(term.factors) == 1 for term in terms) and len(vectors) == len(_factors(terms))
        if simple and _are_numbers(factors, source):
            return design
        looked_at = list(dict.fromkeys([response, *_factors(_entangled(terms, vectors)), *offsets]))
        rows = Complete(source.readers(columns if omit else columns_of(looked_at, columns)), columns, omit)
        return design._with_state(looked_at, rows.reading(looked_at), None if simple else vectors)

    def _with_state(self, factors: Sequence[Any], rows: Complete, vectors: set[Any] | None) -> "Design":
        """`vectors` are the terms' numeric columns, or None if the terms are those as they stand."""
        sample, context, state = rows.sample(), self.context, self.state
        values = {}
        for factor in factors:
            if is_expression(factor):
                check_no_caret(factor)
                learn_transforms(factor, rows, sample, context, state)
            values[factor] = value = value_of(factor, sample, context, state)
            if is_expression(factor):
                check_row_by_row(factor, value, sample, context, state)
            check_kind(factor, value)
        categorical = [factor for factor in factors if is_categorical(values[factor])]
        if odd := [f for f in categorical if f in self.offset_factors]:
            raise TypeError(f"{odd[0].expr} must be numeric")
        levels = learn_levels(categorical, rows, context, state)
        for name, found in levels.items():
            if len(found) > MOST_LEVELS:
                raise ValueError(f"{name} has {len(found):,} levels; a formula takes up to {MOST_LEVELS:,}")
        name, width = self.response_factor.expr, as_matrix(values[self.response_factor]).shape[1]
        names = [name] if width == 1 else [f"{name}[{k}]" for k in range(width)]
        design = replace(self, levels=levels, response_names=names)
        if vectors is None:
            return design
        return design._with_codings(sample, vectors | {f for f in factors if is_vector(values[f])})

    def _spec(self, terms: Sequence[Any], sample: Tile) -> Any:
        kind = formulaic("parser.types").Factor.Kind.CATEGORICAL
        own = [factor.expr for factor in _factors(terms) if factor.expr in self.levels]
        spec = formulaic().ModelSpec(
            formulaic().SimpleFormula(list(terms), _ordering="none"),
            output="numpy",
            na_action="ignore",
            transform_state=self.state,
            encoder_state={name: (kind, {"categories": self.levels[name]}) for name in own},
        )
        with warnings.catch_warnings(action="ignore"):  # A level that C() leaves out is an error later on.
            return self._matrix(spec, sample.only(columns_of(_factors(terms), self.columns))).model_spec

    def _coding(self, factor: Any, reduced: bool, spec: Any, sample: Tile) -> Coding:
        if state := spec.encoder_state[factor.expr][1].get("contrasts"):
            return Coding.of_category(factor, state, reduced)
        types = formulaic("parser.types")
        constant = types.Term([types.Factor("1", eval_method="literal")])
        own = self._spec([constant] * reduced + [types.Term([factor])], sample)
        return Coding(factor, own.column_names[reduced:], spec=own)

    def _with_codings(self, sample: Tile, vectors: set[Any]) -> "Design":
        """formulaic decides which factors each term has, and which of them give up a column.

        It is slow, so it is asked only about the terms that are not plain products of `vectors`.
        """
        asked = _entangled(self.terms, vectors)
        spec: Any = self._spec(asked, sample) if _factors(asked) else None
        answers = {each.term: each.scoped_terms for each in spec.structure} if spec else {}
        levels, products = dict(self.levels), []
        numbers: dict[tuple[Any, bool], int] = {}
        for term in (term for term in self.terms if term.degree):
            for scale, keys in _products(term, answers.get(term)):
                products.append(Term(scale, [numbers.setdefault(key, len(numbers)) for key in keys]))
        codings = [
            Coding(factor, [factor.expr])
            if factor in vectors
            else self._coding(factor, reduced, spec, sample)
            for factor, reduced in numbers
        ]
        for coding in codings:  # C() may have been given its own levels, and hashed() has no use for any.
            if coding.contrasts is None:
                levels.pop(coding.factor.expr, None)
            else:
                levels[coding.factor.expr] = spec.encoder_state[coding.factor.expr][1]["categories"]
        return replace(self, codings=codings, products=products, levels=levels)

    def _matrix(self, spec: Any, tile: Tile) -> Any:
        try:
            with np.errstate(all="ignore"):
                return materializer(tile, self.context).get_model_matrix(spec)
        except formulaic("errors").FormulaicError as error:
            raise ValueError(f"the formula does not fit the data: {error}") from error

    def _codes(self, factor: Any, tile: Tile) -> np.ndarray:
        """Each row's position among the factor's levels."""
        values = as_series(value_of(factor, tile, self.context, self.state))
        (codes, seen), levels = values.factorize(use_na_sentinel=False), self.levels[factor.expr]
        positions = {level: position for position, level in enumerate(levels)}
        if unseen := sorted(set(seen := seen.tolist()).difference(positions), key=str):
            shown = ", ".join(map(repr, levels[:10])) + ", ..." * (len(levels) > 10)
            raise ValueError(
                f"{factor.expr} has the category {unseen[0]!r}, which is not among the fit's: {shown}"
            )
        return np.array([positions[level] for level in seen], np.float64)[codes]

    def _stored(self, coding: Coding, tile: Tile) -> np.ndarray:
        if coding.contrasts is not None:
            return self._codes(coding.factor, tile)
        if coding.spec is not None:
            return np.asarray(self._matrix(coding.spec, tile).__wrapped__, np.float64)[:, -coding.stored :]
        if is_categorical(value := value_of(coding.factor, tile, self.context, self.state)):
            what = coding.factor.expr if is_expression(coding.factor) else f"column {coding.factor.expr!r}"
            raise TypeError(f"{what} was numeric in the fit, but holds {value.dtype}")
        return np.asarray(value, np.float64)

    def _stored_rows(self, codings: Sequence[Coding], tile: Tile) -> np.ndarray:
        return np.vstack([self._stored(coding, tile).T for coding in codings]).T

    def _factor_rows(self, factors: Sequence[Any], tile: Tile) -> np.ndarray:
        columns = [
            self._codes(factor, tile) != 0
            if factor.expr in self.levels
            else as_matrix(value_of(factor, tile, self.context, self.state))
            for factor in factors
        ]
        return np.column_stack(columns).astype(np.float64, copy=False)

    def _needed(self, factors: Sequence[Any], dropping: bool) -> list[str]:
        """A fit that drops rows reads every column, since a level may occur in dropped rows alone."""
        return list(self.columns) if dropping else columns_of(factors, self.columns)

    @property
    def response_levels(self) -> list[Any] | None:
        """Those of a categorical response. The first counts as 0, and the others as 1."""
        return self.levels.get(self.response_factor.expr)

    def predictors(self, source: Source, omit: bool, hold: Hold | None = None) -> Observations | None:
        """The design, less any intercept. Its rows are made as they are read.

        A fit gives `hold`, to keep what they are made from: the table's numeric columns, a code for each
        category, and the columns of each expression.
        """
        factors, keep = _factors(self.terms), hold or (lambda rows: rows)
        if not self.codings:
            return keep(source.numbers([factor.expr for factor in factors])) if factors else None
        if not (labels := column_names(self.products, self.codings)):
            return None
        check_columns_exist(columns_of(factors, self.columns), source.names)
        numbers: list[str] = []
        others: list[Coding] = []
        places = []
        for coding in self.codings:
            if coding.contrasts is None and _are_numbers([coding.factor], source):
                places.append(Place(False, slice(len(numbers), len(numbers) + 1), None))
                numbers.append(coding.factor.expr)
            else:
                start = sum(other.stored for other in others)
                places.append(Place(True, slice(start, start + coding.stored), coding.contrasts))
                others.append(coding)
        own, computed = keep(source.numbers(numbers)) if numbers else None, None
        if others:
            names = self._needed([coding.factor for coding in others], hold is not None and omit)
            stored = [coding.factor.expr for coding in others for _ in range(coding.stored)]
            computed = keep(source.computed(partial(self._stored_rows, others), names, stored, omit))
        return expanded(self.products, places, labels, omit, own, computed)

    def _side(
        self, factors: Sequence[Any], labels: Sequence[str], source: Source, omit: bool, fitting: bool
    ) -> Observations:
        check_columns_exist(columns_of(factors, self.columns), source.names)
        if _are_numbers(factors, source):
            return source.numbers([factor.expr for factor in factors])
        return source.computed(
            partial(self._factor_rows, factors), self._needed(factors, fitting and omit), labels, omit
        )

    def response(self, source: Source, omit: bool) -> Observations:
        return self._side([self.response_factor], self.response_names, source, omit, True)

    def offsets(self, source: Source, omit: bool, *, fitting: bool = False) -> Observations | None:
        """A column for each offset."""
        factors = self.offset_factors
        return self._side(factors, [f.expr for f in factors], source, omit, fitting) if factors else None


def _are_numbers(factors: Sequence[Any], source: Source) -> bool:
    return not any(map(is_expression, factors)) and source.are_numbers([factor.expr for factor in factors])
