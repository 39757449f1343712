"""PageRank, by a superstep for each step of the walk."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gpudds.graph.adjacency import as_graph, like_adjacency
from gpudds.graph.engine import not_converged, run_routine
from gpudds.graph.shards import Graph
from gpudds.graph.vertices import Vertices
from gpudds.runtime.arguments import checked_flag, checked_integer, checked_number
from gpudds_kernels.arrays import Array
from gpudds_kernels.graph_operations import RankTerms, Walked, rank_step, walk
from gpudds_kernels.sparse_operations import extremes, totals

SAFE_WEIGHTS = 1e100
"""Further from 1 than this factor, a vertex's total weight could overflow, or its shares underflow."""


def _distribution(v: Vertices, name: str) -> Array:
    """This worker's part of a caller's vector, scaled to sum to 1 over all workers."""
    xp, weights = v.xp, v.values[name].astype(np.float64)
    bad = xp.flatnonzero(~(xp.isfinite(weights) & (weights >= 0)))[:1]
    own = list(zip((bad + v.partition.first).tolist(), weights[bad].tolist(), strict=True))
    faults, largest = zip(*v.peer.allgather((own, float(weights.max()) if len(v) else 0.0)), strict=True)
    for vertex, weight in (fault for theirs in faults for fault in theirs):
        raise ValueError(f"{name} must be finite and not negative, but it is {weight} at vertex {vertex}")
    if not max(largest):
        raise ValueError(f"{name} must be positive at some vertex, but it is 0 at all")
    weights /= max(largest)
    return weights / v.peer.allreduce(float(weights.sum()))


def _step(v: Vertices, inflow: Array, terms: RankTerms) -> tuple[float, float]:
    """An aggregator would tell the same a superstep later, after a needless pass over the edges."""
    sums = rank_step(inflow, terms)
    return v.peer.allreduce(sums) if v.peer.size > 1 else sums


def _advance(
    v: Vertices, weights: Array | None, flow: Array, terms: RankTerms, enough: float, most: int
) -> Walked:
    """A superstep. The only worker need not stop after one."""
    if v.peer.size == 1:
        walked = walk(v.partition.spreader, weights, flow, terms, enough, most)
        v.count_supersteps(walked.steps)
        return walked
    v.send(flow, times=weights)
    v.end_superstep()
    return Walked(1, v.messages, *_step(v, v.messages, terms))


class _PageRank:
    """The power iteration, on the change between one step's ranks and the next.

    That change shrinks by the damping factor each step, whatever the rounding. The difference of two rounded
    rank vectors can stall instead, as it does at a vertex with millions of incoming edges.
    """

    def __init__(self, graph: Graph, weighted: bool, damping: float, tol: float, most: int) -> None:
        self.damping, self.tol, self.most = damping, tol, most
        self.weighted = weighted and not 0 < graph.lightest == graph.heaviest

    def _shares(self, v: Vertices) -> tuple[Array | None, Array]:
        """The edges' weights, if they matter, and the reciprocal of each vertex's total, or 0."""
        xp, rows = v.xp, v.partition.rows
        weights, out = (rows.data, v.out_weight) if self.weighted else (None, v.out_degree)
        if self.weighted and ((out > SAFE_WEIGHTS) | ((out > 0) & (out < 1 / SAFE_WEIGHTS))).any():
            largest = extremes(rows, 1, True)
            weights = rows.data / xp.where(largest > 0, largest, 1.0)[v.sources]
            out = totals(rows.with_data(weights), 1, out.dtype)
        return weights, 1 / xp.where(out > 0, out, np.inf)

    def __call__(self, v: Vertices) -> bool:
        xp, damping, (weights, reciprocals) = v.xp, self.damping, self._shares(v)
        given = {name: _distribution(v, name) for name in v.values}
        restart = given.get("personalization", xp.full(1, 1 / max(v.order, 1)))
        outlet, start = given.get("dangling", restart), given.get("nstart", restart)
        # Each later change is at most `damping` times the one before, which bounds their sum.
        bound = damping / (1 - damping) if damping < 1 else 1.0
        enough = self.tol / bound if bound else np.inf
        v.values, flow = xp.zeros(len(v)), xp.zeros(len(v))

        def terms(extra: Array, scale: float) -> RankTerms:
            return RankTerms(damping, extra, scale, reciprocals, v.values)

        stranded = _step(v, flow, terms(start, 1.0))[1]
        # The first change is the whole first step, less its start.
        extra = damping * stranded * outlet + (1 - damping) * restart - start
        last = _advance(v, weights, flow, terms(extra, 1.0), enough, 1)
        while last.change > enough and (left := self.most - v.superstep):
            last = _advance(v, weights, last.flow, terms(outlet, damping * last.stranded), enough, left)
        v.aggregate("error", last.change * bound)
        v.end_superstep()
        return last.change <= enough


def _per_vertex(graph: Graph, name: str, given: Any) -> Any:
    if isinstance(given, Mapping):
        vector = np.zeros(graph.order)
        for vertex, weight in given.items():
            vector[checked_integer(f"a vertex in {name}", vertex, 0, graph.order - 1)] = weight
        given = vector
    placed = graph.beside(name, given)
    if placed.ndim != 1:
        raise ValueError(f"{name} must have one number for each vertex, not the shape {placed.shape}")
    return placed


def pagerank(
    adjacency: Any,
    damping: float = 0.85,
    personalization: Any = None,
    tol: float = 1e-10,
    *,
    max_iter: int = 10_000,
    dangling: Any = None,
    nstart: Any = None,
    unweighted: bool = False,
    return_run: bool = False,
) -> Any:
    """Each vertex's share of a long random walk: float64, (n,), summing to 1.

    Entry (i, j) of `adjacency` weighs the edge i -> j. With the chance `damping` the walk follows an edge,
    and otherwise it restarts at a vertex drawn by `personalization`. From a vertex with no outgoing weight it
    goes to one drawn by `dangling`, which defaults to `personalization`, as does the first guess `nstart`.
    Each is a weight for every vertex, or a dict of some vertices' weights.

    `tol` bounds the 1-norm of the error, whatever the number of vertices. If `max_iter` steps do not reach
    it, this raises `ConvergenceError`. `return_run` gives (ranks, the `PregelRun`).
    """
    damping, tol = checked_number("damping", damping, 0), checked_number("tol", tol, 0)
    if damping > 1:
        raise ValueError(f"damping must be from 0 to 1, not {damping}")
    if tol == 0:
        raise ValueError("tol must be greater than 0")
    most, return_run = checked_integer("max_iter", max_iter, 1), checked_flag("return_run", return_run)
    graph = as_graph(adjacency)
    program = _PageRank(graph, not checked_flag("unweighted", unweighted), damping, tol, most)
    given = {"personalization": personalization, "dangling": dangling, "nstart": nstart}
    vectors = {name: _per_vertex(graph, name, each) for name, each in given.items() if each is not None}
    done = run_routine(graph, program, vectors, "sum", {"error": "max"})
    ranks = np.maximum(done.values, 0, out=done.values)  # A rank that cancels to 0 may round below it.
    ranks /= ranks.sum()
    ranks = like_adjacency(adjacency, ranks, "pagerank")
    if not done.converged:
        raise not_converged(
            f"pagerank did not converge in max_iter={most} steps: its error may be "
            f"{done.aggregated['error']:.3g} in the 1-norm, and tol is {tol:g}",
            ranks,
        )
    return (ranks, replace(done, values=ranks)) if return_run else ranks
