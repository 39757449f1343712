"""Measure the parameters of the BSP cost model: a superstep takes w + g h + l."""

from time import perf_counter
from typing import NamedTuple

import numpy as np

from gpudds.bsp.peer import Peer
from gpudds.bsp.running import run
from gpudds.bsp.trace import Trace
from gpudds.runtime.arguments import checked_integer

_SIZES = 4
_BARRIERS_PER_REPEAT = 20


class Costs(NamedTuple):
    g: float
    """Seconds for each byte of h, the most that any peer sends or receives. It includes the capture."""
    l: float  # noqa: E741
    """Seconds for a superstep with no work and no messages."""
    peers: int

    def predict(self, supersteps: Trace) -> np.ndarray:
        """The model's seconds for each superstep of a trace."""
        return np.array([step.work.max() + self.g * step.h + self.l for step in supersteps])


def _time_superstep(peer: Peer, nbytes: int, repeats: int) -> float:
    """The median time to send `nbytes` in equal parts to the other peers, or to itself if it is alone."""
    receivers = [rank for rank in range(peer.size) if rank != peer.rank] or [peer.rank]
    message = peer.xp.ones(nbytes // len(receivers), np.uint8)
    times = []
    for _ in range(repeats + 2):
        start = perf_counter()
        for rank in receivers if nbytes else ():
            peer.send(rank, message)
        peer.sync()
        times.append(perf_counter() - start)
    return float(np.median(times[2:]))


def _measure(peer: Peer, sizes: list[int], repeats: int) -> list[float]:
    empty = _time_superstep(peer, 0, _BARRIERS_PER_REPEAT * repeats)
    return [empty, *(_time_superstep(peer, nbytes, repeats) for nbytes in sizes)]


def probe(nbytes: int = 1 << 24, repeats: int = 5) -> Costs:
    """Time supersteps on the current backend, with h from 0 to `nbytes`, and fit g and l to them."""
    nbytes, repeats = checked_integer("nbytes", nbytes, 1 << 10), checked_integer("repeats", repeats, 1)
    sizes = np.arange(1, _SIZES + 1) * nbytes // _SIZES
    by_peer = run(_measure, sizes.tolist(), repeats).values
    latency, *times = np.max(by_peer, axis=0)
    slope = np.average((np.array(times) - latency) / sizes, weights=sizes.astype(float) ** 2)
    return Costs(max(float(slope), 0.0), float(latency), len(by_peer))
