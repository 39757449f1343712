"""Connected components, as a vertex program of three supersteps."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpudds.graph.adjacency import as_graph, like_adjacency
from gpudds.graph.engine import run_program
from gpudds.graph.vertices import Vertices
from gpudds.runtime.arguments import checked_flag
from gpudds_kernels.arrays import Array, namespace
from gpudds_kernels.graph_operations import distinct, least_connected, least_joined, numbered, taken

Links = tuple[Array, Array, int]
"""Two arrays of vertices, each of which is connected to its partner in the other, and the graph's order."""


def _forest(a: Array, b: Array, order: int) -> Links:
    """The same connections, as sorted vertices and the least that each is connected to."""
    vertices = distinct(namespace(a).concatenate([a, b]), order)
    least = least_joined(numbered(a, vertices, order), numbered(b, vertices, order), len(vertices))
    roots = vertices[least]
    return vertices[roots != vertices], roots[roots != vertices], order


def _merged(one: Links, other: Links) -> Links:
    join = namespace(one[0]).concatenate
    return _forest(join([one[0], other[0]]), join([one[1], other[1]]), one[2])


def _label_by_least(v: Vertices) -> Array | None:
    """Each worker finds the pieces that its own edges join, and an aggregator joins pieces that meet."""
    part, xp = v.partition, v.xp
    if v.superstep == 0:
        least = least_connected(part.edges, part.own.start)
        for rank in range(v.peer.size):
            if rank != part.rank:
                v.send_to(part.reached[rank], part.vertices_in(least[part.reached_slots[rank]]))
        if v.peer.size == 1:
            v.vote_to_halt()
        return part.vertices_in(least[part.own])
    if v.superstep == 1:
        places, theirs = v.inbox
        ours, theirs = v.values[places], theirs.astype(np.int32)
        apart = ours != theirs
        if apart.any():
            v.aggregate("links", _forest(ours[apart], theirs[apart], v.order))
        return None
    v.vote_to_halt()
    if v.aggregated["links"] is None:
        return None
    pieces, roots, order = v.aggregated["links"]
    present = distinct(xp.concatenate([pieces, v.values]), order)
    renamed = present.copy()
    renamed[numbered(pieces, present, order)] = roots
    return taken(renamed, numbered(v.values, present, order))


def connected_components(adjacency: Any, *, return_run: bool = False) -> tuple[Any, ...]:
    """The number of components, and each vertex's: int32, (n,), in the order of their first vertices.

    An edge joins its ends whatever its direction, so a directed graph's components are its weak ones. Every
    worker gets a pair of numbers for each piece that continues on another worker. `return_run` adds the
    `PregelRun` to the result.
    """
    return_run = checked_flag("return_run", return_run)
    done = run_program(as_graph(adjacency, either_way=True), _label_by_least, False, None, {"links": _merged})
    least = done.values
    firsts = np.flatnonzero(least == np.arange(len(least), dtype=np.int32))
    labels = like_adjacency(adjacency, numbered(least, firsts, len(least)), "component")
    return (len(firsts), labels, replace(done, values=labels)) if return_run else (len(firsts), labels)
