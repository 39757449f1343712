"""What the bootstrap raises and warns of."""

import sys
import warnings

from gpudds.runtime.errors import GpuddsError


class StatisticError(GpuddsError, ValueError):
    """A user's statistic raised, or gave something other than the same number of numbers each time."""


class BootWarning(UserWarning):
    """Some replicates are not finite, or an interval is not quite the one that was asked for."""


def warn(message: str, category: type[Warning] = BootWarning) -> None:
    """Warn at the first line of the caller's own code."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("gpudds."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)
