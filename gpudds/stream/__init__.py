"""Mergeable sketches, pipelines and task graphs for streams."""

from gpudds.stream.balancing import Stage, balance
from gpudds.stream.bootstrap import Bootstrap
from gpudds.stream.folding import task_graph
from gpudds.stream.frequent import FrequentItems
from gpudds.stream.graphs import TaskGraph
from gpudds.stream.max_frequency import MaxFrequency
from gpudds.stream.moments import Moments
from gpudds.stream.pipeline import Pipeline, Snapshot
from gpudds.stream.quantiles import Quantiles
from gpudds.stream.sketch import Sketch

# Stored pickles name this package, so that they outlive a change in its files.
for _sketch in (Bootstrap, FrequentItems, MaxFrequency, Moments, Quantiles):
    _sketch.__module__ = __name__

__all__ = [
    "Bootstrap",
    "FrequentItems",
    "MaxFrequency",
    "Moments",
    "Pipeline",
    "Quantiles",
    "Sketch",
    "Snapshot",
    "Stage",
    "TaskGraph",
    "balance",
    "task_graph",
]
