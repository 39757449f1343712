"""What each superstep of a run cost."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpudds.runtime.errors import require

_MOST_PRINTED = 20
_MOST_BARRIERS_DRAWN = 100


class Superstep(NamedTuple):
    """One superstep's costs, each an array by rank."""

    number: int
    work: np.ndarray
    """Seconds outside barriers."""
    bytes: np.ndarray
    """Payload sent to other peers."""
    received: np.ndarray
    wait: np.ndarray
    """Seconds in barriers and collectives: waiting for slower peers, and moving data."""

    @property
    def h(self) -> int:
        """The most bytes that any peer sent or received: the h of the cost model."""
        return int(max(self.bytes.max(), self.received.max()))


class Trace(Sequence[Superstep]):
    """A run's supersteps, the last of which ends when the program returns.

    `work`, `bytes`, `received` and `wait` are also here as (supersteps, peers) arrays.
    """

    def __init__(self, first: int, costs: Sequence[Any]) -> None:
        table = np.frombuffer(bytearray().join(costs)).reshape(len(costs), -1, 4).transpose(1, 2, 0)
        self.work, self.wait = table[:, 0], table[:, 1]
        self.bytes, self.received = table[:, 2].astype(np.int64), table[:, 3].astype(np.int64)
        self.numbers = range(first, first + len(table))

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, k: Any) -> Any:
        if isinstance(k, slice):
            return [self[each] for each in range(len(self))[k]]
        return Superstep(self.numbers[k], self.work[k], self.bytes[k], self.received[k], self.wait[k])

    def __repr__(self) -> str:
        lines = [f"{'superstep':>9} {'most work, ms':>14} {'most wait, ms':>14} {'bytes':>14}"]
        lines += [
            f"{number:9} {work.max() * 1e3:14.3f} {wait.max() * 1e3:14.3f} {sent.sum():14,}"
            for number, work, sent, _, wait in self[:_MOST_PRINTED]
        ]
        return "\n".join(lines + [f"... and {len(self) - _MOST_PRINTED} more"] * (len(self) > _MOST_PRINTED))

    def plot(self, ax: Any = None) -> Any:
        """Draw each peer's work and wait along time, and return the Matplotlib axes.

        A superstep's work is drawn before its wait, even where collectives interleave them.
        """
        peers = self.work.shape[1]
        if ax is None:
            pyplot = require("matplotlib.pyplot", "plot")
            ax = pyplot.subplots(figsize=(8, min(1.8 + 0.4 * peers, 10)), layout="constrained")[1]
        ends = np.cumsum(self.work + self.wait, axis=0)
        ends += ends[-1].max() - ends[-1]  # Peers start apart, on clocks of their own, but end together.
        scale, unit = (1.0, "s") if ends.max() >= 2 else (1e3, "ms")
        ends, work, wait = ends * scale, self.work * scale, self.wait * scale
        bars = [("work", "#0072b2", ends - wait - work, work), ("wait", "#e69f00", ends - wait, wait)]
        for label, colour, starts, lengths in bars:
            for rank in range(peers):
                spans = np.column_stack([starts[:, rank], lengths[:, rank]])
                style = {"color": colour, "linewidth": 0, "label": None if rank else label}
                ax.broken_barh(spans, (rank - 0.35, 0.7), **style)
        barriers = ends.max(axis=1)
        if len(self) <= _MOST_BARRIERS_DRAWN:
            ax.vlines(barriers[:-1], -0.5, peers - 0.5, color="0.2", linewidth=0.8, label="sync")
        self._label_supersteps(ax, barriers)
        ax.set(xlabel=f"time, {unit}", ylabel="peer", xlim=(0, barriers[-1]), ylim=(peers - 0.5, -0.5))
        ax.set_yticks(range(0, peers, -(-peers // 16)))
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        return ax

    def _label_supersteps(self, ax: Any, barriers: np.ndarray) -> None:
        """Give the number and bytes of as many supersteps as there is room for."""
        in_bytes = require("matplotlib.ticker", "plot").EngFormatter("B", places=0)
        middles = barriers - np.diff(barriers, prepend=0) / 2
        shown = [0]
        for k, middle in enumerate(middles):
            if middle - middles[shown[-1]] > barriers[-1] / 11:
                shown.append(k)
        top = ax.secondary_xaxis("top")
        top.set_xticks(middles[shown], [f"{self.numbers[k]}\n{in_bytes(self.bytes[k].sum())}" for k in shown])
        top.set_xlabel("superstep, and bytes sent")
