"""Draw docs/performance.svg from the table of ratios in docs/performance.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parent.parent / "docs"
TICKS = (0.5, 1, 2, 5, 10, 20, 50, 100, 1000)
ROW = re.compile(
    r"^\| ([^|]+) \|[^|]+\|[^|]+\|[^|]+\| ([\d.,]+)x \| ([\d.]+)x( \*\*missed\*\*)? \|$", re.MULTILINE
)


def main():
    works, ratios, targets, missed = zip(*ROW.findall((DOCS / "performance.md").read_text()), strict=True)
    ratios, targets = ([float(text.replace(",", "")) for text in column] for column in (ratios, targets))
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "gpudds", "font.size": 9})
    figure, ax = plt.subplots(figsize=(10, 0.22 * len(works) + 1), layout="constrained")
    places = range(len(works))
    colours = ["#c0504d" if miss else "#4878a8" for miss in missed]
    ax.barh(places, [ratio - 1 for ratio in ratios], 0.7, left=1, color=colours)
    ax.plot(targets, places, "|", color="black", markersize=11, label="target")
    for place, ratio, target in zip(places, ratios, targets, strict=True):
        ax.text(1.08 * max(ratio, target, 1), place, f"{ratio:g}x", va="center")
    ax.set_yticks(places, [work.replace("`", "") for work in works])
    ax.set(xscale="log", xlim=(0.3, 3 * max(ratios)), ylim=(len(works), -1))
    ax.set_xticks(TICKS, map(str, TICKS))
    ax.set_xlabel("The peer's time over ours, on two CPU cores")
    ax.legend(loc="lower right", frameon=False)
    figure.savefig(DOCS / "performance.svg", metadata={"Date": None, "Creator": None})
    return figure


if __name__ == "__main__":
    main()
