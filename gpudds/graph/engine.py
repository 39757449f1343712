"""Run a vertex program to its end, inside one run of peers (Malewicz and others 2010)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from inspect import isclass, isfunction
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from gpudds.bsp.operators import Op, checked_op
from gpudds.bsp.packing import wrap
from gpudds.bsp.peer import Peer
from gpudds.bsp.running import Run, part_maker, run, run_alone
from gpudds.bsp.trace import Trace
from gpudds.graph.adjacency import as_graph, like_adjacency
from gpudds.graph.partition import Partition
from gpudds.graph.shards import Graph
from gpudds.graph.vertices import Fold, Vertices
from gpudds.runtime.arguments import checked_choice, checked_flag, checked_integer
from gpudds.runtime.backend import Task
from gpudds.runtime.errors import GpuddsError
from gpudds.runtime.sharded import Distributed
from gpudds_kernels.arrays import to_host
from gpudds_kernels.csr import LEAST, MOST, SUM, Csr

COMBINERS = {"sum": SUM, "min": LEAST, "max": MOST}

_SCALAR = int | float | np.integer | np.floating | np.bool_

Routine = Callable[[Vertices], bool]
"""Takes a worker's vertices through all their supersteps, and returns whether they converged."""


class ConvergenceError(GpuddsError):
    """A graph algorithm reached its limit on steps. `values` holds what it had by then."""

    values: Any = None


@dataclass(frozen=True, eq=False)
class PregelRun:
    """A vertex program's result, and what it cost."""

    values: Any
    """An array with a row for each vertex, or a dict of them."""
    aggregated: dict[str, Any]
    """Each aggregator's result in the last superstep."""
    supersteps: int
    trace: Trace
    """Each superstep's work and bytes, and a last entry for the time after them."""
    converged: bool

    def __repr__(self) -> str:
        return (
            f"PregelRun(values={self.values!r}, aggregated={self.aggregated!r}, {self.supersteps} supersteps)"
        )


class _Job(NamedTuple):
    routine: Routine
    how: int | None
    aggregators: dict[str, Fold]
    names: tuple[str, ...] | None
    bounds: tuple[int, ...]


def _each(function: Callable[[str, Any], Any], values: Any) -> Any:
    if isinstance(values, dict):
        return {name: function(name, each) for name, each in values.items()}
    return function("values", values)


def _run_vertices(peer: Peer, job: _Job, rows: Csr, *given: Any) -> Any:
    arrays = [each.copy() if np.ndim(each) else peer.xp.full(len(rows), each) for each in given]
    values = arrays[0] if job.names is None else dict(zip(job.names, arrays, strict=True))
    vertices = Vertices(peer, Partition(rows, job.bounds, peer.rank), values, job.how, job.aggregators)
    converged = job.routine(vertices)
    return vertices.values, vertices.aggregated if peer.rank == 0 else None, converged


def _run_alone(job: _Job, given: Sequence[Any], count: int, *shards: Any) -> Run:
    """Each of `given` is a number, or a function that makes a peer's part from the next `count` shards."""
    groups = (shards[first : first + count] for first in range(0, len(shards), count))
    return run_alone(_run_vertices, job, *[each(next(groups)) if callable(each) else each for each in given])


def _joined(parts: Sequence[Any]) -> Any:
    if isinstance(parts[0], dict):
        return {name: _joined([part[name] for part in parts]) for name in parts[0]}
    # A peer with no vertices may have its values in another type.
    parts = [to_host(part) for part in parts if len(part)] or [to_host(parts[0])]
    return np.concatenate(parts) if len(parts) > 1 or parts[0].base is not None else parts[0]


def run_routine(
    graph: Graph,
    routine: Routine,
    values: Any,
    combiner: str | None = "sum",
    aggregators: Mapping[str, Op] | None = None,
) -> PregelRun:
    """The values are left as NumPy arrays."""
    how = (
        None if combiner is None else COMBINERS[checked_choice("combiner, unless None,", combiner, COMBINERS)]
    )
    folds = {name: checked_op(f"the aggregator {name!r}", op) for name, op in (aggregators or {}).items()}
    placed = _each(lambda name, each: each if isinstance(each, _SCALAR) else graph.beside(name, each), values)
    names, given = (tuple(placed), list(placed.values())) if isinstance(placed, dict) else (None, [placed])
    sharded = graph.sharded
    job = _Job(routine, how, folds, names, (0, graph.order))
    if len(set(sharded.owners)) == 1:
        # Peers with no vertices would only add barriers.
        makers = [part_maker(x) if isinstance(x, Distributed) else x for x in (graph, *given)]
        refs = [ref for x in (graph, *given) if isinstance(x, Distributed) for ref in x.sharded.refs]
        alone = partial(_run_alone, job, makers, len(sharded.sizes))
        [finished] = sharded.backend.run([Task(sharded.owners[0], alone, refs)])
    else:
        counts = np.bincount(sharded.owners, sharded.sizes, sharded.backend.workers).astype(int).tolist()
        finished = run(_run_vertices, job._replace(bounds=(0, *accumulate(counts))), graph, *given)
    parts, [aggregated, *_], [converged, *_] = zip(*finished.values, strict=True)
    return PregelRun(_joined(parts), aggregated, len(finished.supersteps) - 1, finished.supersteps, converged)


def _repeat(program: Any, most: float, v: Vertices) -> bool:
    if isclass(program):
        program = program()
    elif v.peer.size == 1 and not isfunction(program):  # Several peers have had a copy each.
        program = wrap(program, "the program", lambda array: array).open(copy=True)
    busy = True
    while busy and v.superstep < most:
        busy = v.end_superstep(program(v))
    return not busy


def not_converged(message: str, values: Any) -> ConvergenceError:
    error = ConvergenceError(message)
    error.values = values
    return error


def pregel(
    adjacency: Any,
    program: Callable[..., Any],
    values: Any = 0.0,
    *,
    combiner: str | None = "sum",
    aggregators: Mapping[str, Op] | None = None,
    max_supersteps: int | None = 10_000,
    signed: bool = False,
) -> PregelRun:
    """Call `program(vertices)` on each worker once a superstep, until all have halted and no message is left.

    Entry (i, j) of `adjacency` is the edge i -> j; negative weights need `signed`. `program` gets a
    `Vertices`, and returns their new values or None. If it is a class or an object, each worker has its own.
    `values` is a number, an array with a row for each vertex, or a dict of those. `combiner` is "sum", "min",
    "max" or None, and `aggregators` maps names to the operations of `peer.allreduce`.

    Edges stay on their workers. The final values pass through this process. A program that is still active
    after `max_supersteps` raises `ConvergenceError`.
    """
    if not callable(program):
        raise TypeError(f"program must be a function of the vertices, not {program!r}")
    if aggregators is not None and not isinstance(aggregators, Mapping):
        raise TypeError(f"aggregators must map names to operations, not {aggregators!r}")
    most = np.inf if max_supersteps is None else checked_integer("max_supersteps", max_supersteps, 1)
    graph = as_graph(adjacency, signed=checked_flag("signed", signed), stay=True)
    done = run_routine(graph, partial(_repeat, program, most), values, combiner, aggregators)
    values = _each(lambda name, each: like_adjacency(adjacency, each, name), done.values)
    if not done.converged:
        raise not_converged(
            f"the vertex program did not converge: after max_supersteps={most}, "
            "some vertices had not voted to halt, or had messages waiting",
            values,
        )
    return replace(done, values=values)
