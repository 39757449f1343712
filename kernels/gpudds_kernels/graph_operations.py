"""The graph kernels' public face: each call goes to the device that holds its first argument.

That device must be current. Edges are a `Csr` whose rows are their sources, and whose columns are slots:
places in an array of per-vertex values. Row i's own slot is `first + i`. A row's slots may repeat and come in
any order. Values are float64 or int64, and `how` is one of `csr.SUM`, `LEAST` and `MOST`.
"""

from functools import cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpudds_kernels.arrays import Array, namespace
from gpudds_kernels.csr import LEAST, SUM, Csr
from gpudds_kernels.dispatch import kernels_for
from gpudds_kernels.sparse_operations import entry_rows

NO_VERTEX = 2**31 - 1

TABLE_PER_KEY = 16
"""Keys below this many times their count are looked up in a table, which is quicker than sorting them."""


@cache
def neutral(how: int, dtype: np.dtype) -> Any:
    """What a fold of no values gives."""
    ends = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return dtype.type(0 if how == SUM else ends[how == LEAST])


def distinct(keys: Array, bound: int) -> Array:
    """The sorted, distinct values of int32 `keys`, which are from 0 to `bound - 1`."""
    if bound <= TABLE_PER_KEY * len(keys):
        return kernels_for(keys, "graph_messages").marked(keys, bound)
    xp, keys = namespace(keys), namespace(keys).sort(keys)
    return xp.concatenate([keys[:1], keys[1:][keys[1:] != keys[:-1]]])


def numbered(keys: Array, present: Array, bound: int) -> Array:
    """Each key's int32 position in the sorted `present`, which holds them all."""
    xp = namespace(keys)
    if bound > TABLE_PER_KEY * len(keys):
        return xp.searchsorted(present, keys).astype(np.int32)
    table = xp.empty(bound, np.int32)
    table[present] = xp.arange(len(present), dtype=np.int32)
    return taken(table, keys)


def taken(values: Array, places: Array) -> Array:
    """`values[places]`, for int32 places that are in range."""
    return kernels_for(values, "graph_messages").taken(values, places)


def fold_at(out: Array, places: Array, values: Array, how: int) -> None:
    """Fold each value into `out` at its int32 place. No place comes twice."""
    kernels_for(out, "graph_messages").fold_at(out, places, values, how)


def folded_groups(values: Array, groups: Array, count: int, how: int) -> Array:
    """The fold of each of `count` groups' values, in a fixed order. `groups` is int32."""
    return kernels_for(values, "graph_messages").folded_groups(values, groups, count, how)


def edges_of(edges: Csr, rows: Array) -> tuple[Array, Array]:
    """The position of each edge that leaves one of the int64 `rows`, and that row."""
    return kernels_for(edges.data, "graph_edges").edges_of(edges, rows)


def interleaved(one: Csr, other: Csr) -> Csr:
    """Each row's edges in `one`, and then in `other`, which has the same shape and type."""
    return kernels_for(one.data, "graph_edges").interleaved(one, other)


class Spreader(Protocol):
    def __call__(self, values: Array, how: int, per_edge: Array | None, added: bool) -> Array:
        """For each slot, the fold of its edges' sources' values, in a fixed order.

        With `per_edge`, values are float64, and each is multiplied by its edge's item, or `added` to it.
        If some slots are not rows, the result is valid only until the next call.
        """


def spreader(edges: Csr) -> Spreader:
    return kernels_for(edges.data, "graph_messages").Spreader(edges)


class RankTerms(NamedTuple):
    damping: float
    restart: Array
    """It may have one item for all."""
    scale: float
    reciprocals: Array
    ranks: Array


def rank_step(inflow: Array, terms: RankTerms) -> tuple[float, float]:
    """Add `change = damping * inflow + scale * restart` to `ranks`; put `change * reciprocals` in `inflow`.

    Returns the 1-norm of `change`, and its sum where `reciprocals` is 0, which is stranded.
    """
    return kernels_for(inflow, "graph_messages").rank_step(inflow, *terms)


class Walked(NamedTuple):
    steps: int
    flow: Array
    change: float
    stranded: float


def walk(
    edges: Spreader, weights: Array | None, flow: Array, terms: RankTerms, enough: float, most: int
) -> Walked:
    """Spread `flow` along edges that all end at rows, and take a `rank_step`. It may overwrite `flow`.

    It may go on for up to `most` steps, until a change is at most `enough`. Each further step's `scale` is
    `damping` times what the last one stranded.
    """
    return kernels_for(flow, "graph_walks").walk(edges, weights, flow, terms, enough, most)


class Progress(NamedTuple):
    slots: Array
    """The slots that are not rows and have come nearer."""
    settled: int
    """The rows whose edges were relaxed."""
    repeated: int
    """The rows that an earlier call settled too soon, and that have come nearer since the last."""
    nearest: float
    """The least distance of a row that still waits, or infinity."""


class Search(Protocol):
    distances: Array
    """By slot."""

    def offer(self, slots: Array, distances: Array) -> None:
        """Lower some rows' distances, where these are less. No slot comes twice."""

    def relax(self, horizon: float, most: int) -> Progress:
        """Relax edges until no row within `horizon` can bring a slot nearer, or `most` are to report."""


def search(edges: Csr, first: int, unweighted: bool) -> Search:
    """A search for shortest paths, in which every distance starts infinite."""
    return kernels_for(edges.data, "graph_paths").Search(edges, first, unweighted)


def on_shortest_paths(edges: Csr, first: int, unweighted: bool, distances: Array) -> Array:
    """Which edges end a shortest path, given each slot's distance."""
    there = distances[edges.indices]
    with np.errstate(over="ignore"):
        through = distances[entry_rows(edges) + first] + (1.0 if unweighted else edges.data)
    return (through == there) & (there < np.inf)


def least_before(
    edges: Csr, first: int, unweighted: bool, distances: Array, depths: Array, name: int
) -> Array:
    """For each slot, the least row of less depth whose edge to it is `on_shortest_paths`, or `NO_VERTEX`.

    The result is int32, and calls row i `name + i`.
    """
    return kernels_for(edges.data, "graph_edges").least_before(
        edges, first, unweighted, distances, depths, name
    )


def least_joined(a: Array, b: Array, count: int) -> Array:
    """For each of `count` slots, the least that a chain of the int32 pairs (a, b) joins it to."""
    return kernels_for(a, "graph_components").least_joined(a, b, count)


def least_connected(edges: Csr, first: int) -> Array:
    """`least_joined`, for the two ends of each edge."""
    return kernels_for(edges.data, "graph_components").least_connected(edges, first)


def number_sets(least: np.ndarray) -> int:
    """On the host, replace each int32 slot's least partner by its set's number, and count the sets."""
    return kernels_for(least, "graph_components").number_sets(least)
