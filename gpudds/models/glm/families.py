"""What a fit needs to know of a family as a whole. The kernels hold the functions of one row."""

from collections.abc import Callable
from math import inf, lgamma, log, log1p, nan, pi, sqrt, tan
from statistics import NormalDist
from sys import float_info
from typing import Any, NamedTuple

from gpudds.runtime.arguments import checked_choice
from gpudds_kernels import glm_operations as codes

_LINKS: dict[str, tuple[int, Callable[[float], float]]] = {
    "identity": (codes.IDENTITY, float),
    "log": (codes.LOG, log),
    "inverse": (codes.INVERSE, lambda mu: 1 / mu),
    "1/mu^2": (codes.INVERSE_SQUARE, lambda mu: 1 / mu / mu),
    "sqrt": (codes.SQRT, sqrt),
    "logit": (codes.LOGIT, lambda mu: log(mu) - log1p(-mu)),
    "probit": (codes.PROBIT, NormalDist().inv_cdf),
    "cauchit": (codes.CAUCHIT, lambda mu: tan(pi * (mu - 0.5))),
    "cloglog": (codes.CLOGLOG, lambda mu: log(-log1p(-mu))),
}

_PROBABILITY_LINKS = ("logit", "probit", "cauchit", "cloglog", "log", "identity")
_COUNT_LINKS = ("log", "identity", "sqrt")

_FAMILIES = {
    "gaussian": (codes.GAUSSIAN, ("identity", "log", "inverse", "sqrt")),
    "binomial": (codes.BINOMIAL, _PROBABILITY_LINKS),
    "poisson": (codes.POISSON, _COUNT_LINKS),
    "gamma": (codes.GAMMA, ("inverse", "identity", "log", "sqrt")),
    "inverse_gaussian": (codes.INVERSE_GAUSSIAN, ("1/mu^2", "inverse", "identity", "log")),
    "quasibinomial": (codes.BINOMIAL, _PROBABILITY_LINKS),
    "quasipoisson": (codes.POISSON, _COUNT_LINKS),
}
"""Each one's first link is its canonical one."""

_NAMES_IN_R = {"Gamma": "gamma", "inverse.gaussian": "inverse_gaussian"}

LARGEST = float_info.max

_RANGES = {
    codes.GAUSSIAN: (-LARGEST, LARGEST, "finite"),
    codes.BINOMIAL: (0.0, 1.0, "from 0 to 1, or two columns of successes and failures"),
    codes.POISSON: (0.0, LARGEST, "finite and at least 0"),
    codes.GAMMA: (5e-324, LARGEST, "finite and above 0"),
    codes.INVERSE_GAUSSIAN: (5e-324, LARGEST, "finite and above 0"),
}


class Totals(NamedTuple):
    """Sums over the rows of positive weight."""

    rows: float
    weight: float
    response: float
    saturated: float
    """The part of the log-likelihood that depends on no parameter."""

    @property
    def mean(self) -> float:
        return self.response / self.weight


class Family(NamedTuple):
    name: str
    link: str

    @classmethod
    def checked(cls, name: Any, link: Any) -> "Family":
        name = checked_choice("family", _NAMES_IN_R.get(str(name), name), _FAMILIES)
        links = _FAMILIES[name][1]
        return cls(
            name, checked_choice(f"the {name} family's link", links[0] if link is None else link, links)
        )

    @property
    def code(self) -> int:
        return _FAMILIES[self.name][0]

    @property
    def model(self) -> codes.Model:
        return codes.Model(self.code, _LINKS[self.link][0])

    @property
    def canonical(self) -> bool:
        return self.link == _FAMILIES[self.name][1][0]

    @property
    def linear(self) -> bool:
        return self == ("gaussian", "identity")

    @property
    def concave(self) -> bool:
        """Whether the log-likelihood is known to have one maximum, whichever way a fit climbs to it."""
        return self.canonical or self.link in ("probit", "cloglog") or self == ("gamma", "log")

    @property
    def unit_dispersion(self) -> bool:
        return self.name in ("binomial", "poisson")

    @property
    def discrete(self) -> bool:
        """Whether a response may lie on the edge of the mean's range."""
        return self.code in (codes.BINOMIAL, codes.POISSON)

    @property
    def may_separate(self) -> bool:
        """Whether the mean nears such an edge as the predictor grows without end."""
        return self.discrete and self.link not in ("identity", "sqrt")

    @property
    def has_edge(self) -> bool:
        """Whether it reaches one at a finite predictor."""
        return self.discrete and (not self.may_separate or (self.code, self.link) == (codes.BINOMIAL, "log"))

    @property
    def range(self) -> tuple[float, float, str]:
        """The least and the largest response, and words for that."""
        return _RANGES[self.code]

    def on_edge(self, mean: float) -> bool:
        return self.discrete and not 0 < mean < self.range[1]

    def starting(self, totals: Totals) -> codes.Model:
        """The model for a first pass. Its level is NaN if the link does not reach the mean response."""
        mean = (totals.response + 0.5) / (totals.weight + 1) if self.on_edge(totals.mean) else totals.mean
        try:
            level = _LINKS[self.link][1](mean)
        except (ValueError, ZeroDivisionError):
            level = nan
        return self.model._replace(mode=codes.NEAR_RESPONSE, mean=mean, level=level)

    def log_likelihood(self, totals: Totals, deviance: float) -> float:
        """As in R, a dispersion is estimated here by the deviance over the rows, or over their weights."""
        if self.discrete:
            return totals.saturated - deviance / 2 if self.unit_dispersion else nan
        if deviance <= 0:
            return inf
        count = totals.rows if self.code == codes.GAUSSIAN else totals.weight
        shape = count / deviance
        each = 0.5 * log(shape / (2 * pi))
        if self.code == codes.GAMMA:  # Stirling's series spares a large shape its cancellation.
            each = each - 1 / (12 * shape) if shape > 1e4 else shape * log(shape) - shape - lgamma(shape)
        return totals.saturated + count * (each - 0.5)
