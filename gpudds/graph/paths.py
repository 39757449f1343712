"""Shortest paths, for which each worker searches its own edges, and tells the others what came nearer."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from gpudds.graph.adjacency import as_graph, like_adjacency
from gpudds.graph.engine import run_routine
from gpudds.graph.vertices import Vertices
from gpudds.runtime.arguments import checked_flag, checked_number
from gpudds_kernels.arrays import Array, to_host
from gpudds_kernels.csr import Csr
from gpudds_kernels.graph_operations import NO_VERTEX, Search, least_before, on_shortest_paths, search

NO_PREDECESSOR = -9999
"""As in SciPy."""

LIGHTNESS = 32
"""A search visits each edge once and meets many barriers, so only a very large graph is worth sharing."""

SETTLES_PER_SUPERSTEP = 2000
"""About as many vertices as a worker settles in the time that a superstep's barrier and messages take."""

FREE_SUPERSTEPS = 64
EDGES_PER_SUPERSTEP = 1 << 13
"""Past the free supersteps and one for each this many edges, one worker alone would have finished sooner."""

MOST_GATHERED_EDGES = 1 << 27

_AGGREGATORS = {"nearest": "min", "work": "sum", "held": "any"}


class _TooManyCrossings(Exception):
    """Paths that change workers at almost every edge need a superstep for each, unless the edges move."""


def _first_stride(v: Vertices, edges: Csr, unweighted: bool) -> float:
    sample = np.ones(1) if unweighted else to_host(edges.data[:: edges.nnz // 256 + 1])
    sample = sample[(sample > 0) & (sample < np.inf)].astype(np.float64)
    return v.peer.allreduce(float(np.quantile(sample, 0.1)) if len(sample) else np.inf, "min")


def _next_stride(stride: float, held: bool, settled: int, repeated: int) -> float:
    """It grows while few vertices have to be settled again, and shrinks when many do."""
    if repeated > settled / 4 + SETTLES_PER_SUPERSTEP:
        return stride / 4
    if held and repeated < settled / 16 + SETTLES_PER_SUPERSTEP / 4 and settled < 32 * SETTLES_PER_SUPERSTEP:
        return stride * (4 if settled < SETTLES_PER_SUPERSTEP / 4 else 2)
    return stride


def _search_together(v: Vertices, own: Search, stride: float, limit: float, most_supersteps: float) -> None:
    """Each superstep settles what lies within a stride of the nearest vertex that still waits anywhere.

    A vertex is settled again if a shorter path comes in from another worker. A distance is the least sum
    along any path, added in the path's order, so the stride and the layout never change a bit of it.
    """
    part, start, last = v.partition, 0.0, v.superstep + most_supersteps
    # A ball that grows exponentially would outrun any stride, so its offers end the superstep too.
    most_offers = SETTLES_PER_SUPERSTEP
    while start <= limit and start < np.inf:
        if v.superstep >= last:
            raise _TooManyCrossings
        horizon = min(start + stride, limit)
        progress = own.relax(horizon, most_offers)
        most_offers += max(progress.settled, len(progress.slots)) // 8
        offers = own.distances[progress.slots]
        v.send_to(part.vertices_in(progress.slots), offers)
        v.aggregate("nearest", min(progress.nearest, float(offers.min()) if len(offers) else np.inf))
        v.aggregate("work", (progress.settled, progress.repeated))
        v.aggregate("held", horizon < progress.nearest < np.inf)
        v.end_superstep()
        places, offers = v.inbox
        own.offer(places + part.own.start, offers)
        start, stride = (
            v.aggregated["nearest"],
            _next_stride(stride, v.aggregated["held"], *v.aggregated["work"]),
        )


@dataclass(frozen=True, eq=False)
class _Paths:
    """A routine. It leaves the values ("distance", k) and ("predecessor", k) for each group of sources."""

    groups: np.ndarray
    """A row of distinct sources for each search."""
    unweighted: bool
    limit: float
    traced: bool
    most_supersteps: float = np.inf
    """For one search."""

    def __call__(self, v: Vertices) -> bool:
        found = {}
        try:
            for k, sources in enumerate(self.groups):
                distances = found["distance", k] = self._distances(v, v.partition.edges, sources)
                if self.traced:
                    found["predecessor", k] = self._predecessors(v, sources, distances)
        except _TooManyCrossings:
            return False
        v.values = found
        return True

    def _distances(self, v: Vertices, edges: Csr, sources: np.ndarray) -> Array:
        part = v.partition
        own = search(edges, part.own.start, self.unweighted)
        if v.peer.size == 1:
            own.offer(v.xp.asarray(sources), v.xp.zeros(len(sources)))
            own.relax(self.limit, 1)
            v.peer.sync()
        else:
            places = sources[(sources >= part.first) & (sources < part.first + len(v))] - part.first
            own.offer(v.xp.asarray(places + part.own.start), v.xp.zeros(len(places)))
            _search_together(
                v, own, _first_stride(v, edges, self.unweighted), self.limit, self.most_supersteps
            )
        distances = part.own_part(own.distances)
        if self.limit < np.inf:
            distances[(distances > self.limit) & (distances < np.inf)] = np.inf
        return distances

    def _least_before(self, v: Vertices, distances: Array, depths: Array) -> Array:
        part = v.partition
        least = least_before(part.edges, part.own.start, self.unweighted, distances, depths, part.first)
        own = part.own_part(least)
        if v.peer.size > 1:
            for rank, (ends, slots) in enumerate(zip(part.reached, part.reached_slots, strict=True)):
                if rank != part.rank:
                    found = least[slots] != NO_VERTEX
                    v.send_to(ends[found], least[slots[found]])
            v.end_superstep()
            places, theirs = v.inbox
            own[places] = v.xp.minimum(own[places], theirs.astype(np.int32))
        return own

    def _predecessors(self, v: Vertices, sources: np.ndarray, distances: Array) -> Array:
        """Each vertex takes the first that comes just before it on a shortest path, and is nearer."""
        xp, part, table = v.xp, v.partition, v.at_slots(distances)
        found = self._least_before(v, table, table)
        lacking = int(xp.count_nonzero((found == NO_VERTEX) & (distances < np.inf)))
        if (v.peer.allreduce(lacking) if v.peer.size > 1 else lacking) > len(sources):
            # Edges that add nothing to the distance could lead round in a circle, so count edges instead.
            used = on_shortest_paths(part.edges, part.own.start, self.unweighted, table)
            counting = replace(self, unweighted=False, limit=np.inf)
            hops = counting._distances(v, part.edges.with_data(xp.where(used, 1.0, np.inf)), sources)
            found = self._least_before(v, table, v.at_slots(hops))
        return xp.where(found == NO_VERTEX, np.int32(NO_PREDECESSOR), found)


def _checked_sources(source: Any, order: int) -> np.ndarray:
    sources = to_host(source)
    if sources.ndim > 1 or not sources.size:
        raise ValueError(f"source must be a vertex or a list of some, not of the shape {sources.shape}")
    if sources.dtype.kind not in "iu":
        raise TypeError(f"source must be a vertex's number or a list of them, not {source!r}")
    if not order:
        raise ValueError("the graph has no vertices, so a path has no source")
    for vertex in sources[sources.astype(np.uint64) >= order]:
        raise ValueError(
            f"source must be from 0 to {order - 1}, as the graph has {order} vertices, not {vertex}"
        )
    return sources.astype(np.int32)


def shortest_paths(
    adjacency: Any,
    source: Any,
    *,
    directed: bool = True,
    unweighted: bool = False,
    limit: float = np.inf,
    min_only: bool = False,
    return_predecessors: bool = False,
    return_run: bool = False,
) -> Any:
    """The least total weight of a path from `source` to each vertex, or infinity: float64, (n,).

    Entry (i, j) of `adjacency` is the length of the edge i -> j. As in SciPy's `dijkstra`, a list of k
    sources gives (k, n), or with `min_only` the distance from the nearest; and distances over `limit` are
    infinite. `return_predecessors` adds each vertex's last step on such a path, or -9999, and `return_run`
    the `PregelRun`.

    Edges stay on their workers, unless one would be quicker: a small graph is gathered on one, as is a graph
    of up to 2^27 edges whose paths cross between workers too often. `directed=False` makes a copy of twice
    the size.
    """
    unweighted, min_only = checked_flag("unweighted", unweighted), checked_flag("min_only", min_only)
    traced = checked_flag("return_predecessors", return_predecessors)
    directed, return_run = checked_flag("directed", directed), checked_flag("return_run", return_run)
    limit = np.inf if isinstance(limit, Real) and limit == np.inf else checked_number("limit", limit, 0)
    graph = as_graph(adjacency, lightness=LIGHTNESS)
    sources = _checked_sources(source, graph.order)
    graph = graph if directed else graph.both_ways()
    single = min_only or sources.ndim == 0
    groups = np.unique(sources)[None] if single and sources.ndim else sources.reshape(-1, 1)
    most = (
        np.inf if graph.edges > MOST_GATHERED_EDGES else FREE_SUPERSTEPS + graph.edges // EDGES_PER_SUPERSTEP
    )
    routine = _Paths(groups, unweighted, limit, traced, most)
    done = run_routine(graph, routine, {}, "min", _AGGREGATORS)
    if not done.converged:
        alone = run_routine(graph.gathered(), routine, {}, "min", _AGGREGATORS)
        done = replace(alone, supersteps=done.supersteps + alone.supersteps)
    results = []
    for name in ("distance", "predecessor")[: 1 + traced]:
        rows = [done.values.pop((name, k)) for k in range(len(groups))]
        results.append(
            like_adjacency(adjacency, rows[0] if single else np.array(rows), name, int(not single))
        )
    if return_run:
        results.append(replace(done, values=results[0]))
    return tuple(results) if len(results) > 1 else results[0]
