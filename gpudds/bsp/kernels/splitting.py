"""Cut a kernel at its barriers, and find what is live across each cut.

The result is a flat program for the host. Its `threads` nodes hold the stretches that every thread runs, and
those that the host passes between two cuts are fused into one kernel.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from gpudds.bsp.kernels.tree import (
    CUTS,
    MOVES,
    RANK,
    Block,
    Const,
    Expr,
    Function,
    Op,
    Statement,
    Var,
    names_in,
    rewritten,
    substituted,
    walk,
)
from gpudds.bsp.kernels.uniformity import host_part
from gpudds.bsp.kernels.variables import separated

SEEN = "seen "
"""Before a local's name in a live set: a get may still read it as of the last barrier."""

_CHEAP = ("+", "-", "*", "%", "min", "max", "index", "not", "select", "<", "<=", ">", ">=", "==", "!=")
_MOST_RECOMPUTED_NODES = 16


def live_before(block: Block, live: frozenset[str], at_break: frozenset[str] = frozenset()) -> frozenset[str]:
    for statement in reversed(block):
        if statement.kind == "break":
            live = at_break
        elif statement.kind == "if":
            live = live_before(statement.body, live, at_break) | live_before(statement.orelse, live, at_break)
        elif statement.kind == "loop":
            # One pass is enough: what a later turn reads unassigned, the first could read too.
            live = live_before(statement.body, frozenset(), live)
        elif statement.kind == "threads":
            live = live_before(statement.body, live)
        elif statement.kind in CUTS:
            live = frozenset(name.removeprefix(SEEN) for name in live)
        elif statement.kind == "get":
            live |= {SEEN + statement.subject}
        live = (live - {statement.target}) | names_in(*statement.args)
    return live


def _cost(expression: Expr) -> float:
    if not isinstance(expression, Op):
        return 1
    return 1 + sum(map(_cost, expression.args)) if expression.name in _CHEAP else float("inf")


class Program:
    """A kernel's nodes: `threads`, cuts, the host's own statements, `branch`, `jump` and `end`."""

    def __init__(self, function: Function) -> None:
        self.function = function
        body = separated(function.body)
        self._flatten(body)
        self.recomputed: list[Statement] = []
        """Assignments that were written into their uses. They stay for the lines of their type errors."""
        self._flatten(self._recomputing(body))
        self.statements = list(walk(self.nodes))
        self.numbers = {statement: number for number, statement in enumerate(self.statements, 1)}
        self.assignments = Counter(statement.target for statement in self.statements)
        self.put_to = {statement.subject for statement in self.statements if statement.kind == "put"}
        self.written = {statement.subject for statement in self.statements if statement.kind == "store"}

    def on_host(self, name: str) -> bool:
        return name != RANK.name and name not in self.locals

    def successors(self, at: int) -> list[int]:
        kind = self.nodes[at].kind
        return ([] if kind in ("jump", "end") else [at + 1]) + ([self.jumps[at]] if at in self.jumps else [])

    def kept(self, at: int) -> frozenset[str]:
        """What the threads must have in memory just after the cut at node `at`, its own result aside."""
        return frozenset(name.removeprefix(SEEN) for name in self.live[at + 1]) - {self.nodes[at].target}

    def _flatten(self, body: Block) -> None:
        host, self._steering = host_part(body)
        self.locals = {statement.target for statement in walk(body)} - host - {""}
        """The variables of which each thread has its own."""
        self.nodes: list[Statement] = []
        self.jumps: dict[int, int] = {}
        """Where each `jump` goes, and each `branch` if its condition is false."""
        self._open = False
        self._add(body, [])
        if self.nodes[-1].kind != "end":  # The function loops for ever.
            self.nodes.append(Statement("end", body[-1].place))
        self.live: list[frozenset[str]] = [frozenset()] * len(self.nodes)
        """The threads' variables that are live before each node."""
        tracked = self.locals | {SEEN + name for name in self.locals}
        earlier = None
        while earlier != self.live:
            earlier = list(self.live)
            for at in reversed(range(len(self.nodes))):
                after = frozenset().union(*(self.live[following] for following in self.successors(at)))
                self.live[at] = live_before((self.nodes[at],), after) & tracked

    def _label(self) -> int:
        self._open = False
        return len(self.nodes)

    def _append(self, node: Statement) -> int:
        self.nodes.append(node)
        return self._label() - 1

    def _for_threads(self, statement: Statement) -> None:
        earlier = self.nodes.pop().body if self._open else ()
        self.nodes.append(Statement("threads", statement.place, body=(*earlier, statement)))
        self._open = True

    def _add(self, block: Block, breaks: list[int]) -> None:
        for statement in block:
            kind, place = statement.kind, statement.place
            if statement in self._steering and kind == "if":
                branch = self._append(Statement("branch", place, args=statement.args))
                self._add(statement.body, breaks)
                skip = self._append(Statement("jump", place))
                self.jumps[branch] = self._label()
                self._add(statement.orelse, breaks)
                self.jumps[skip] = self._label()
            elif statement in self._steering:
                top = self._label()
                exits: list[int] = []
                self._add(statement.body, exits)
                self.jumps[self._append(Statement("jump", place))] = top
                self.jumps |= dict.fromkeys(exits, self._label())
            elif kind == "break":
                breaks.append(self._append(Statement("jump", place)))
            elif kind in CUTS:
                self._append(self._with_local_operand(statement))
            elif self._is_for_host(statement):
                self._append(statement)
            else:
                self._for_threads(statement)

    def _is_for_host(self, statement: Statement) -> bool:
        if statement.kind in ("check", "end"):
            return all(map(self.on_host, names_in(*statement.args)))
        return bool(statement.target) and self.on_host(statement.target)

    def _with_local_operand(self, cut: Statement) -> Statement:
        if not cut.args or (isinstance(cut.args[0], Var) and cut.args[0].name in self.locals):
            return cut
        name = f"$operand{len(self.nodes)}"
        self.locals.add(name)
        # A flag takes one byte.
        value = Op("bool", cut.args) if cut.subject == "count" else cut.args[0]
        self._for_threads(Statement("assign", cut.place, name, (value,)))
        return replace(cut, args=(Var(name),))

    def _recomputing(self, body: Block) -> Block:
        """Recompute cheap functions of the rank, such as `left = t.rank - 1`, where they are used."""
        statements = list(walk(body))
        assignments = Counter(statement.target for statement in statements)
        pinned = {statement.subject for statement in statements if statement.kind in ("get", "put")}
        moves = [at for at, node in enumerate(self.nodes) if node.kind in MOVES]
        pinned = pinned.union(*map(self.kept, moves))
        formulas: dict[str, Expr] = {}
        for statement in statements:
            name = statement.target
            if statement.kind != "assign" or assignments[name] > 1 or name in pinned:
                continue
            formula = substituted(statement.args[0], formulas)
            fixed = not any(assignments[read] for read in names_in(formula))
            # The host's variables are not in the live sets, so one that reads t.size may outlive a move.
            current = name in self.locals or not moves or isinstance(formula, Const)
            if fixed and current and _cost(formula) <= _MOST_RECOMPUTED_NODES:
                formulas[name] = formula
                self.recomputed.append(statement)

        def rewrite(statement: Statement) -> Iterator[Statement]:
            if statement.target not in formulas:
                yield replace(statement, args=tuple(substituted(arg, formulas) for arg in statement.args))

        return rewritten(body, rewrite)
