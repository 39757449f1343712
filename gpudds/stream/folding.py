"""From the traced calls to a task graph (Akioka's steps: fold the helpers, then join neighbours)."""

import inspect
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from gpudds.runtime.arguments import checked_choice, checked_flag, checked_integer
from gpudds.stream.balancing import METHODS, Stage, balance, spans_of
from gpudds.stream.graphs import Edge, Node, TaskGraph
from gpudds.stream.tracing import Call, Function, Item, loops_over_argument, trace

LEAST_OWN_SHARE = 0.05
"""A caller with less of the time than this comes before its callees, so that noise cannot move it."""


def _helpers(items: Sequence[Item]) -> set[Function]:
    """The functions that have several callers, or that one caller calls more than once for an item."""
    callers, repeated = defaultdict(set), set()
    for call in (call for item in items for call in item.root.walk()):
        callers[call.function].add(call.caller and call.caller.function)
        if call.count > 1:
            repeated.add(call.function)
    return repeated | {function for function, each in callers.items() if len(each) > 1}


class _Folded:
    """The functions that remain, which form a tree, and the time of each on each item."""

    def __init__(self, items: Sequence[Item], warm_up: int) -> None:
        self._helpers, self.root = _helpers(items), items[0].root.function
        self.owners: dict[Call, Function] = {}
        self.callees: dict[Function, list[Function]] = defaultdict(list)
        self.folded: dict[Function, dict[str, None]] = defaultdict(dict)
        self.calls: Counter[Function] = Counter()
        self._times: dict[Function, np.ndarray] = defaultdict(lambda: np.zeros(len(items)))
        self._gaps: dict[Function, dict[Function | None, float]] = defaultdict(lambda: defaultdict(float))
        self._warm_up = warm_up
        for number, item in enumerate(items):
            self._add_node(item.root, number)

    def _add_node(self, call: Call, number: int) -> None:
        function, order, previous = call.function, self.callees[call.function], None
        self.owners[call] = function
        self.calls[function] += 1
        for callee, seconds in zip([None, *call.callees.values()], call.seconds, strict=True):
            if callee and callee.function in self._helpers:
                for inner in callee.walk():
                    self.owners[inner] = function
                    self.folded[function][inner.function.name] = None
                    seconds += sum(inner.seconds)
            elif callee:
                if callee.function not in order:
                    order.insert(order.index(previous) + 1 if previous else 0, callee.function)
                previous = callee.function
                self._add_node(callee, number)
            self._times[function][number] += seconds
            self._gaps[function][previous] += seconds * (number >= self._warm_up)

    def times(self, function: Function) -> np.ndarray:
        return self._times[function][self._warm_up :].clip(0)

    def in_order(self, function: Function) -> Iterator[Function]:
        """A caller stands among its callees where it spends most of its own time."""
        gaps, total = self._gaps[function], sum(self.times(each).sum() for each in list(self._times))
        after = (
            max(gaps, key=gaps.__getitem__) if self.times(function).sum() > LEAST_OWN_SHARE * total else None
        )
        if after is None:
            yield function
        for callee in self.callees[function]:
            yield from self.in_order(callee)
            if callee == after:
                yield function


def _data_edges(
    items: Sequence[Item], owners: dict[Call, Function], *, carried: bool
) -> set[tuple[Any, Any]]:
    """An edge that only a shared object suggests must show on every item that both ends were watched on."""
    items = [item for item in items if item.flows or any(call.watched for call in item.root.callees.values())]
    seen = [
        {
            (owners[flow.maker], owners[flow.receiver], flow.doubtful)
            for flow in item.flows
            if flow.carried == carried and flow.maker in owners
        }
        for item in items
    ]
    watched = [{call.function for call in item.root.walk() if call.watched} for item in items]
    return {
        (a, b)
        for a, b, doubtful in set().union(*seen)
        if (carried or a != b)
        and not (
            doubtful
            and any({a, b} <= ran and (a, b, True) not in own for own, ran in zip(seen, watched, strict=True))
        )
    }


def _distinct_names(functions: Sequence[Function]) -> dict[Function, str]:
    uses, names = Counter[str](), {}
    for function in functions:
        uses[function.name] += 1
        names[function] = function.name + f" #{uses[function.name]}" * (uses[function.name] > 1)
    return names


def _mean_and_spread(times: np.ndarray) -> tuple[float, float]:
    return float(times.mean()), float(times.std(ddof=1)) if len(times) > 1 else 0.0


def task_graph(
    fn: Callable[[Any], Any],
    sample: Iterable[Any],
    stages: int = 4,
    *,
    method: str = "optimal",
    per_item: bool | None = None,
) -> TaskGraph:
    """Run a stream program on `sample`, time its functions, and join them into at most `stages` stages.

    `fn` handles one item, and is called with each. If it has a `for` loop over its own argument, it is
    instead called once, to read the whole sample; `per_item` overrides that choice. Its effects are real.

    The nodes are your own Python functions and gpudds's. Other libraries' time counts as their caller's, and
    so does that of helpers that are shared or called repeatedly. The first item is a warm-up, whose time
    counts only if it is the only one. `method` is `balance`'s.
    """
    if not callable(fn):
        raise TypeError(f"fn must be a function, not {fn!r}")
    if inspect.iscoroutinefunction(fn) or inspect.isasyncgenfunction(fn):
        raise TypeError("fn must not be async; pass a function that calls asyncio.run on it")
    checked_integer("stages", stages, 1)
    checked_choice("method", method, METHODS)
    items = trace(
        fn, sample, not loops_over_argument(fn) if per_item is None else checked_flag("per_item", per_item)
    )
    if not items:
        raise ValueError("the sample is empty, or the program read none of it")
    tree = _Folded(items, warm_up=int(len(items) > 1))
    order = list(tree.in_order(tree.root))
    names, places = _distinct_names(order), {function: place for place, function in enumerate(order)}
    times = np.array([tree.times(function) for function in order])
    nodes = [
        Node(
            names[each],
            *_mean_and_spread(own),
            tree.calls[each],
            list(tree.folded[each]),
            each.file,
            each.line,
        )
        for each, own in zip(order, times, strict=True)
    ]
    spans = spans_of(balance([node.cost for node in nodes], stages, method), len(nodes))

    def edges(pairs: Iterable[tuple[Function, Function]]) -> list[Edge]:
        return [
            Edge(names[a], names[b]) for a, b in sorted(pairs, key=lambda ends: [places[e] for e in ends])
        ]

    return TaskGraph(
        nodes=nodes,
        stages=[
            Stage([nodes[j].name for j in span], *_mean_and_spread(times[span].sum(axis=0))) for span in spans
        ],
        control_edges=edges((caller, callee) for caller in order for callee in tree.callees[caller]),
        data_edges=edges(_data_edges(items, tree.owners, carried=False)),
        state_edges=edges(_data_edges(items, tree.owners, carried=True)),
        items=len(items),
    )
