"""Connected components, in three supersteps at most."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpudds.graph.adjacency import as_graph, like_adjacency
from gpudds.graph.engine import run_routine
from gpudds.graph.vertices import Vertices
from gpudds.runtime.arguments import checked_flag
from gpudds_kernels.arrays import Array, namespace
from gpudds_kernels.graph_operations import (
    distinct,
    least_connected,
    least_joined,
    number_sets,
    numbered,
    taken,
)

LIGHTNESS = 16
"""Joining the workers' pieces takes as long as finding them, unless the graph is very large."""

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


def _joined_across(v: Vertices, own: Array, least: Array) -> Array:
    """Tell other workers which pieces their vertices belong to here, and let an aggregator join those."""
    part = v.partition
    for rank in range(v.peer.size):
        if rank != part.rank:
            v.send_to(part.reached[rank], part.vertices_in(least[part.reached_slots[rank]]))
    v.end_superstep()
    places, theirs = v.inbox
    ours, theirs = own[places], theirs.astype(np.int32)
    if (apart := ours != theirs).any():
        v.aggregate("links", _forest(ours[apart], theirs[apart], v.order))
    v.end_superstep()
    if v.aggregated["links"] is None:
        return own
    pieces, roots, order = v.aggregated["links"]
    present = distinct(v.xp.concatenate([pieces, own]), order)
    renamed = present.copy()
    renamed[numbered(pieces, present, order)] = roots
    return taken(renamed, numbered(own, present, order))


def _label_by_least(v: Vertices) -> bool:
    """Each worker first finds the pieces that its own edges join."""
    part = v.partition
    least = least_connected(part.edges, part.own.start)
    own = part.vertices_in(part.own_part(least))
    v.values = _joined_across(v, own, least) if v.peer.size > 1 else own
    v.peer.sync()
    return True


def connected_components(adjacency: Any, *, return_run: bool = False) -> tuple[Any, ...]:
    """The number of components, and each vertex's: int32, (n,), in the order of their first vertices.

    An edge joins its ends whatever its direction, so a directed graph's components are its weak ones. Every
    worker gets a pair of numbers for each piece that continues on another worker. `return_run` adds the
    `PregelRun` to the result.
    """
    return_run = checked_flag("return_run", return_run)
    graph = as_graph(adjacency, either_way=True, lightness=LIGHTNESS)
    done = run_routine(graph, _label_by_least, {}, None, {"links": _merged})
    count, labels = number_sets(done.values), like_adjacency(adjacency, done.values, "component")
    return (count, labels, replace(done, values=labels)) if return_run else (count, labels)
