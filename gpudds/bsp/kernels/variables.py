"""Follow each value from its assignments to its uses.

Assignments that reach a common use make one variable. The rest are renamed apart, so that a name can serve
for a float here and a uniform loop's counter there.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import TypeAlias

from gpudds.bsp.kernels.errors import CompileError
from gpudds.bsp.kernels.tree import (
    CUTS,
    FALSE,
    TRUE,
    Block,
    Statement,
    Var,
    names_in,
    rewritten,
    shown,
    substituted,
    walk,
)

Sources: TypeAlias = frozenset[Statement | None]
"""The assignments that a value may come from. None stands for no assignment."""

State: TypeAlias = dict[tuple[str, str], Sources]
"""Sources by role and name. A role is "own", "get" (as of the last barrier) or "put" (on its way)."""

_UNSET: Sources = frozenset([None])


def _merged(*states: State | None) -> State | None:
    """None is the state of a point that nothing reaches."""
    reached = [state for state in states if state is not None]
    keys = {key for state in reached for key in state}
    return (
        {key: frozenset().union(*(s.get(key, _UNSET) for s in reached)) for key in keys} if reached else None
    )


class _Flow:
    def __init__(self, body: Block) -> None:
        self.gotten = {statement.subject for statement in walk(body) if statement.kind == "get"}
        self.reads: dict[Statement, dict[str, Sources]] = defaultdict(dict)
        self.subjects: dict[Statement, Sources] = defaultdict(frozenset)
        self.follow(body, {}, [])

    def follow(self, block: Block, state: State | None, breaks: list[State]) -> State | None:
        for statement in block:
            if state is None:
                break
            reads = self.reads[statement]
            for name in names_in(*statement.args):
                if "." not in name and not name.endswith("@"):
                    reads[name] = reads.get(name, frozenset()) | state.get(("own", name), _UNSET)
            state = self.after(statement, dict(state), breaks)
        return state

    def after(self, statement: Statement, state: State, breaks: list[State]) -> State | None:
        kind, subject = statement.kind, statement.subject
        if kind == "if":
            return _merged(*(self.follow(b, state, breaks) for b in (statement.body, statement.orelse)))
        if kind == "break":
            breaks.append(state)
            return None
        if kind == "loop":
            exits: list[State] = []
            while (wider := _merged(state, self.follow(statement.body, state, exits))) != state:
                state = wider or {}
            return _merged(*exits)
        if kind == "get":
            self.subjects[statement] |= state.get(("get", subject), _UNSET)
        elif kind == "put":
            state["put", subject] = state.get(("put", subject), _UNSET) | {statement}
        elif kind in CUTS:
            for role, name in [key for key in state if key[0] == "put"]:
                for put in filter(None, state.pop((role, name))):
                    self.subjects[put] |= state.get(("own", name), _UNSET)
            state.update({("get", name): state.get(("own", name), _UNSET) for name in self.gotten})
        if statement.target:
            state["own", statement.target] = frozenset([statement])
        return state


def _check_subjects(flow: _Flow) -> None:
    for statement in flow.reads:
        kind, sources = statement.kind, flow.subjects[statement]
        if kind == "put" and not sources:
            raise CompileError("this put would never land: no barrier follows it", statement.place)
        if None in sources:
            when = "reads it as of the last" if kind == "get" else "lands at the next"
            raise CompileError(
                f"{shown(statement.subject)} must be assigned, on every path, before a barrier: "
                f"a {kind} {when} one",
                statement.place,
            )


def _with_guards(body: Block, flow: _Flow) -> Block:
    """A local that only some paths assign gets a flag, which its doubtful uses check at run time."""
    doubts: dict[Statement, list[str]] = defaultdict(list)
    for statement, reads in flow.reads.items():
        for name, sources in sorted(reads.items()):
            if sources == _UNSET:
                raise CompileError(f"{shown(name)} is read before it is assigned", statement.place)
            if None in sources:
                doubts[statement].append(name)
    flags = {name: f"$set {name}" for names in doubts.values() for name in names}

    def guarded(statement: Statement) -> Iterator[Statement]:
        for name in doubts.get(statement, ()):
            problem = f"{shown(name)} is read before it is assigned"
            yield Statement("check", statement.place, "", (Var(flags[name]),), problem)
        yield statement
        if statement.target in flags:
            yield Statement("assign", statement.place, flags[statement.target], (TRUE,))

    start = [Statement("assign", body[0].place, name, (FALSE,)) for pair in flags.items() for name in pair]
    return (*start, *rewritten(body, guarded))


def separated(body: Block) -> Block:
    """`body` with a name for each variable, every read made safe, and unreachable statements dropped."""
    flow = _Flow(body)
    _check_subjects(flow)
    body = _with_guards(body, flow)
    flow = _Flow(body)
    numbers: dict[Statement | None, int] = {statement: n for n, statement in enumerate(walk(body))}
    leaders = list(range(len(numbers)))

    def leader(statement: Statement | None) -> int:
        number = numbers[statement]
        while leaders[number] != number:
            number = leaders[number]
        return number

    for sources in (*flow.subjects.values(), *(s for reads in flow.reads.values() for s in reads.values())):
        group = {leader(source) for source in sources}
        for number in group:
            leaders[number] = min(group)

    def named(name: str, sources: Sources) -> str:
        return f"{name}#{leader(next(iter(sources)))}"

    def renamed(statement: Statement) -> Iterator[Statement]:
        if statement not in flow.reads:
            return
        reads = {name: Var(named(name, sources)) for name, sources in flow.reads[statement].items()}
        sources = flow.subjects.get(statement)
        yield replace(
            statement,
            target=statement.target and f"{statement.target}#{leader(statement)}",
            args=tuple(substituted(arg, reads) for arg in statement.args),
            subject=named(statement.subject, sources) if sources else statement.subject,
        )

    return rewritten(body, renamed)
