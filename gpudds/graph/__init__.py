"""Vertex programs on sharded adjacency matrices, and the algorithms that are written as such."""

from gpudds.graph.components import connected_components
from gpudds.graph.engine import ConvergenceError, PregelRun, pregel
from gpudds.graph.paths import shortest_paths
from gpudds.graph.ranking import pagerank
from gpudds.graph.vertices import Vertices

__all__ = [
    "ConvergenceError",
    "PregelRun",
    "Vertices",
    "connected_components",
    "pagerank",
    "pregel",
    "shortest_paths",
]
