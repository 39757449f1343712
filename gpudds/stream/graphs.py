"""A stream program's task graph, as text, JSON and Graphviz DOT."""

import json
from dataclasses import dataclass
from typing import NamedTuple

from gpudds.stream.balancing import Stage


class Node(NamedTuple):
    """A function. `cost` is its mean time for an item in seconds, helpers included, but not other nodes."""

    name: str
    cost: float
    spread: float
    """The standard deviation of that time."""
    calls: int
    """The number of items on which it ran."""
    folded: list[str]
    file: str
    line: int


class Edge(NamedTuple):
    source: str
    target: str


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _quoted(*lines: str) -> str:
    """A DOT label that shows the lines as they are. Graphviz reads escapes and HTML entities in one."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(_printable(line).translate(escapes) for line in lines) + '"'


def _time(cost: float, spread: float) -> str:
    unit, size = ("s", 1.0) if cost >= 0.9995 else ("ms", 1e-3) if cost >= 0.9995e-3 else ("us", 1e-6)
    return f"{cost / size:.3g} +- {spread / size:.{1 if cost / size >= 10 else 2}f} {unit}"


@dataclass(frozen=True, repr=False)
class TaskGraph:
    """The result of `task_graph`. Nodes and stages are in the order in which they run."""

    nodes: list[Node]
    stages: list[Stage]
    control_edges: list[Edge]
    """From a caller to a function that it calls."""
    data_edges: list[Edge]
    """From a call that returns or changes an object to a later call, on the same item, that receives it."""
    state_edges: list[Edge]
    """From a call that changes an object to one that receives it on the next item."""
    items: int

    @property
    def bottleneck(self) -> Stage:
        return max(self.stages, key=lambda stage: stage.cost)

    @property
    def throughput(self) -> float:
        """Predicted items a second, if each stage has a core of its own and does not hold the GIL."""
        return 1 / max(self.bottleneck.cost, 1e-9)

    @property
    def serial_throughput(self) -> float:
        return 1 / max(sum(stage.cost for stage in self.stages), 1e-9)

    def _edges(self) -> dict[str, list[Edge]]:
        return {"control": self.control_edges, "data": self.data_edges, "state": self.state_edges}

    def _prediction(self) -> str:
        return f"{self.throughput:,.1f} items/s, against {self.serial_throughput:,.1f} in a serial loop"

    def _title(self, number: int) -> str:
        stage = self.stages[number]
        return f"Stage {number + 1}: {_time(stage.cost, stage.spread)}" + " (bottleneck)" * (
            stage is self.bottleneck
        )

    def to_text(self) -> str:
        nodes, lines = {node.name: node for node in self.nodes}, [f"Task graph of {self.items:,} items"]
        width = max(len(_printable(name)) for name in nodes)
        for number, stage in enumerate(self.stages):
            lines.append(self._title(number))
            for node in map(nodes.__getitem__, stage.functions):
                helpers = f"  with {', '.join(node.folded)}" * bool(node.folded)
                lines.append(f"  {_printable(node.name):{width}}  {_time(node.cost, node.spread)}{helpers}")
        for kind, edges in self._edges().items():
            lines.append(f"{kind.title()} edges: {', '.join(f'{a} -> {b}' for a, b in edges) or 'none'}")
        return "\n".join(map(_printable, [*lines, f"Predicted throughput: {self._prediction()}"]))

    __repr__ = to_text

    def to_json(self) -> str:
        """Every field, with times in seconds. `bottleneck` is a place in `stages`."""
        fields = {
            "items": self.items,
            "nodes": [node._asdict() for node in self.nodes],
            "stages": [stage._asdict() for stage in self.stages],
            **{f"{kind}_edges": edges for kind, edges in self._edges().items()},
            "bottleneck": self.stages.index(self.bottleneck),
            "throughput": self.throughput,
            "serial_throughput": self.serial_throughput,
        }
        return json.dumps(fields, indent=2)

    def to_dot(self) -> str:
        """A box for each stage. Control edges are dashed, data edges solid and state edges dotted."""
        places = {node.name: place for place, node in enumerate(self.nodes)}
        legend = "dashed: control, solid: data, dotted: state kept for the next item"
        lines = [
            "digraph tasks {",
            f'  graph [fontname="Helvetica", label={_quoted(f"Predicted: {self._prediction()}", legend)}];',
            '  node [fontname="Helvetica", shape=box, style="rounded,filled", fillcolor=white];',
        ]
        for number, stage in enumerate(self.stages):
            colour = "mistyrose" if stage is self.bottleneck else "gray95"
            lines.append(f"  subgraph cluster_{number} {{")
            lines.append(f"    label={_quoted(self._title(number))}; style=filled; fillcolor={colour};")
            for node in (self.nodes[places[name]] for name in stage.functions):
                helpers = [f"with {', '.join(node.folded)}"] * bool(node.folded)
                label = _quoted(node.name, _time(node.cost, node.spread), *helpers)
                lines.append(f"    n{places[node.name]} [label={label}];")
            lines.append("  }")
        styles = {"control": "dashed, color=gray50", "data": "solid", "state": "dotted, constraint=false"}
        for kind, edges in self._edges().items():
            lines += [f"  n{places[a]} -> n{places[b]} [style={styles[kind]}];" for a, b in edges]
        return "\n".join([*lines, "}\n"])
