"""Shortest paths, as a vertex program in which each worker runs Dijkstra's algorithm on its own edges."""

from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from gpudds.graph.adjacency import Graph, as_graph, like_adjacency
from gpudds.graph.engine import PregelRun, run_program
from gpudds.graph.vertices import Vertices
from gpudds.runtime.arguments import checked_flag, checked_number
from gpudds_kernels.arrays import Array, to_host
from gpudds_kernels.csr import Csr
from gpudds_kernels.graph_operations import search

NO_PREDECESSOR = -9999
"""As in SciPy."""

SETTLES_PER_SUPERSTEP = 2000
"""About as many vertices as a worker settles in the time that a superstep's barrier and messages take."""

FREE_SUPERSTEPS = 64
EDGES_PER_SUPERSTEP = 1 << 13
"""Past the free supersteps and one for each this many edges, one worker alone would have finished sooner."""

MOST_GATHERED_EDGES = 1 << 27

_AGGREGATORS = {"nearest": "min", "work": "sum", "held": "any"}


class _Search:
    """Each superstep settles what lies within a stride of the nearest vertex that still waits anywhere.

    A vertex is settled again if a shorter path comes in from another worker. The stride grows while that is
    rare, and shrinks when it is not. A distance is the least sum along any path, added in the path's order,
    so the stride and the layout never change a bit of it.
    """

    def __init__(self, sources: np.ndarray, unweighted: bool, limit: float) -> None:
        self.sources, self.unweighted, self.limit = sources, unweighted, limit

    def _start(self, v: Vertices, edges: Csr) -> None:
        part = v.partition
        self.search = search(edges, part.own.start, self.unweighted)
        own = self.sources[(self.sources >= part.first) & (self.sources < part.first + len(v))]
        self.search.offer(v.xp.asarray(own - part.first + part.own.start, np.int32), v.xp.zeros(len(own)))
        # A ball that grows exponentially would outrun any stride, so its offers end the superstep too.
        self.most_offers = SETTLES_PER_SUPERSTEP
        self.stride = np.inf if v.peer.size == 1 else self._first_stride(v, edges)

    def _first_stride(self, v: Vertices, edges: Csr) -> float:
        sample = np.ones(1) if self.unweighted else to_host(edges.data[:: edges.nnz // 256 + 1])
        sample = sample[(sample > 0) & (sample < np.inf)].astype(np.float64)
        return v.peer.allreduce(float(np.quantile(sample, 0.1)) if len(sample) else np.inf, "min")

    def _adapt(self, held: bool, settled: int, repeated: int) -> None:
        if repeated > settled / 4 + SETTLES_PER_SUPERSTEP:
            self.stride /= 4
        elif (
            held
            and repeated < settled / 16 + SETTLES_PER_SUPERSTEP / 4
            and settled < 32 * SETTLES_PER_SUPERSTEP
        ):
            self.stride *= 4 if settled < SETTLES_PER_SUPERSTEP / 4 else 2

    def __call__(self, v: Vertices) -> Array | None:
        part, start = v.partition, 0.0
        if v.superstep == 0:
            self._start(v, self._edges(v))
        else:
            places, offers = v.inbox
            self.search.offer(places + part.own.start, offers)
            self._adapt(v.aggregated["held"], *v.aggregated["work"])
            start = v.aggregated["nearest"]
        horizon = min(start + self.stride, self.limit)
        progress = self.search.relax(horizon, self.most_offers)
        self.most_offers += max(progress.settled, len(progress.slots)) // 8
        offers = self.search.distances[progress.slots]
        v.send_to(part.vertices_in(progress.slots), offers)
        v.aggregate("nearest", min(progress.nearest, float(offers.min()) if len(offers) else np.inf))
        v.aggregate("work", (progress.settled, progress.repeated))
        v.aggregate("held", horizon < progress.nearest < np.inf)
        # A worker's vertices halt together, once none on any worker waits.
        if v.peer.size == 1 or start > self.limit or start == np.inf:
            v.vote_to_halt()
        return self.search.distances[part.own] if v.superstep == 0 else None

    def _edges(self, v: Vertices) -> Csr:
        return v.partition.edges


def _on_shortest_paths(v: Vertices, unweighted: bool) -> Array:
    """Which edges end a shortest path."""
    distances = v.values["distance"]
    there = v.at_targets(distances)
    with np.errstate(over="ignore"):
        return (distances[v.sources] + (1.0 if unweighted else v.partition.rows.data) == there) & (
            there < np.inf
        )


class _FewestHops(_Search):
    """Counts the edges of the shortest path that has the fewest."""

    def __init__(self, sources: np.ndarray) -> None:
        super().__init__(sources, False, np.inf)

    def _edges(self, v: Vertices) -> Csr:
        return v.partition.edges.with_data(v.xp.where(_on_shortest_paths(v, False), 1.0, np.inf))


def _choose_predecessors(unweighted: bool, measure: str, v: Vertices) -> Array | None:
    """Each vertex takes the first that comes just before it on a shortest path, and is less by `measure`."""
    if v.superstep:
        v.vote_to_halt()
        return v.xp.where(v.received, v.messages, NO_PREDECESSOR).astype(np.int32)
    edges, depth = v.xp.flatnonzero(_on_shortest_paths(v, unweighted)), v.values[measure]
    edges = edges[depth[v.sources[edges]] < v.at_targets(depth)[edges]]
    v.send_to(v.targets[edges], v.sources[edges] + v.partition.first)
    return None


def _run_search(graph: Graph, program: _Search, values: Any = False) -> PregelRun:
    """Paths that change workers at almost every edge need a superstep for each, unless the edges move."""
    if graph.edges > MOST_GATHERED_EDGES:
        return run_program(graph, program, values, "min", _AGGREGATORS)
    most = FREE_SUPERSTEPS + graph.edges // EDGES_PER_SUPERSTEP
    done = run_program(graph, program, values, "min", _AGGREGATORS, most)
    if done.converged:
        return done
    alone = run_program(graph.gathered(), program, values, "min", _AGGREGATORS)
    return replace(alone, supersteps=done.supersteps + alone.supersteps)


def _predecessors(graph: Graph, sources: np.ndarray, unweighted: bool, distances: np.ndarray) -> np.ndarray:
    known = {"distance": distances}
    found = run_program(graph, partial(_choose_predecessors, unweighted, "distance"), known, "min").values
    if np.count_nonzero((found == NO_PREDECESSOR) & (distances < np.inf)) == len(sources):
        return found
    # Edges that add nothing to the distance could lead round in a circle.
    known["hops"] = _run_search(graph, _FewestHops(sources), known).values
    return run_program(graph, partial(_choose_predecessors, unweighted, "hops"), known, "min").values


def _checked_sources(source: Any, order: int) -> np.ndarray:
    sources = to_host(source)
    if sources.ndim > 1 or not sources.size:
        raise ValueError(f"source must be a vertex or a list of some, not of the shape {sources.shape}")
    if sources.dtype.kind not in "iu":
        raise TypeError(f"source must be a vertex's number or a list of them, not {source!r}")
    if not order:
        raise ValueError("the graph has no vertices, so a path has no source")
    for vertex in sources[(sources < 0) | (sources >= order)]:
        raise ValueError(
            f"source must be from 0 to {order - 1}, as the graph has {order} vertices, not {vertex}"
        )
    return sources.astype(np.int64)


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
    the `PregelRun` of the last search.

    Edges stay on their workers, unless the paths cross between those so often that one would be quicker:
    a graph of up to 2^27 edges is then gathered on one. `directed=False` makes a copy of twice the size.
    """
    unweighted, min_only = checked_flag("unweighted", unweighted), checked_flag("min_only", min_only)
    traced = checked_flag("return_predecessors", return_predecessors)
    directed, return_run = checked_flag("directed", directed), checked_flag("return_run", return_run)
    limit = np.inf if isinstance(limit, Real) and limit == np.inf else checked_number("limit", limit, 0)
    graph = as_graph(adjacency)
    sources = _checked_sources(source, graph.order)
    graph = graph if directed else graph.both_ways()
    single = min_only or sources.ndim == 0
    found: dict[str, list[np.ndarray]] = {"distance": [], **({"predecessor": []} if traced else {})}
    for group in [np.unique(sources)] if single else sources[:, None]:
        done = _run_search(graph, _Search(group, unweighted, limit))
        distances = done.values if limit == np.inf else np.where(done.values > limit, np.inf, done.values)
        found["distance"].append(distances)
        if traced:
            found["predecessor"].append(_predecessors(graph, group, unweighted, distances))
    results = [
        like_adjacency(adjacency, rows[0] if single else np.stack(rows), name, axis=int(not single))
        for name, rows in found.items()
    ]
    if return_run:
        results.append(replace(done, values=results[0]))
    return tuple(results) if len(results) > 1 else results[0]
