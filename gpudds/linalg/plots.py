"""The scree plot and the biplot of a `prcomp` result."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from gpudds.runtime.errors import require

MOST_POINTS = 5000
MOST_ARROWS = 20
LONGEST_LABEL = 20

_POINTS, _ARROWS = "#4878a8", "#b03030"


def _axes(ax: Any, size: tuple[float, float] | None = None) -> Any:
    return ax or require("matplotlib.pyplot", "plot").subplots(figsize=size, layout="constrained")[1]


def _short(name: Hashable) -> str:
    text = str(name)
    return text if len(text) <= LONGEST_LABEL else text[: LONGEST_LABEL - 1] + "\N{HORIZONTAL ELLIPSIS}"


def draw_scree(variances: np.ndarray, shares: np.ndarray, kind: str, ax: Any) -> Any:
    ax, numbers = _axes(ax), np.arange(1, len(variances) + 1)
    if kind == "lines":
        ax.plot(numbers, variances, "o-", color=_POINTS)
    else:
        ax.bar(numbers, variances, color=_POINTS)
    if len(numbers) <= 15:
        ax.set_xticks(numbers)
        for number, variance, share in zip(numbers, variances, shares, strict=True):
            place = {"xytext": (0, 5), "textcoords": "offset points", "fontsize": "small"}
            ax.annotate(
                f"{share:.1%}", (number, variance), ha="left" if kind == "lines" else "center", **place
            )
    ax.margins(x=0.08)
    ax.set(xlabel="Principal component", ylabel="Variance", ylim=(0, 1.1 * variances.max() or 1))
    return ax


def draw_biplot(
    points: np.ndarray, arrows: np.ndarray, names: Sequence[Hashable], titles: Sequence[str], ax: Any
) -> Any:
    """The points on the bottom and left axes, and the longest arrows on the top and right ones."""
    ax = _axes(ax, (7.5, 7.5))
    reach = float(np.nanmax(np.abs(points))) or 1.0
    stretch = 0.65 * reach / (float(np.abs(arrows).max()) or 1.0)
    few = len(points) <= 500
    ax.scatter(*points.T, s=14 if few else 4, alpha=0.8 if few else 0.35, color=_POINTS, linewidths=0)
    labelled: list[complex] = []
    for j in np.argsort(-np.hypot(*arrows.T), kind="stable")[:MOST_ARROWS]:
        x, y = stretch * arrows[j]
        ax.annotate("", (x, y), (0, 0), arrowprops={"arrowstyle": "->", "color": _ARROWS, "shrinkA": 0})
        if len(arrows) > MOST_ARROWS and any(abs(tip - complex(x, y)) < 0.06 * reach for tip in labelled):
            continue
        labelled.append(complex(x, y))
        # Each label carries on its arrow's line, so that those of close arrows fan out.
        ax.text(
            1.02 * x, 1.02 * y, _short(names[j]), color=_ARROWS, fontsize="small", parse_math=False,
            va="center", ha="right" if x < 0 else "left", rotation_mode="anchor",
            rotation=np.degrees(np.arctan2(-y if x < 0 else y, abs(x))),
        )  # fmt: skip
    limits = (-1.2 * reach, 1.2 * reach)
    ax.set(xlabel=titles[0], ylabel=titles[1], xlim=limits, ylim=limits, aspect="equal")
    loadings = (lambda value: value / stretch, lambda value: value * stretch)
    for side in (
        ax.secondary_xaxis("top", functions=loadings),
        ax.secondary_yaxis("right", functions=loadings),
    ):
        side.tick_params(colors=_ARROWS)
    return ax
