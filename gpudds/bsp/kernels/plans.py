"""A superstep's kernel: load the locals that it reads, run its stretches, and save those that live on."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpudds.bsp.kernels.emitting import Emitter, Need, for_memory, loaded
from gpudds.bsp.kernels.inference import ArrayType, Types, fold_of
from gpudds.bsp.kernels.interior import Interior
from gpudds.bsp.kernels.numbers import Typed, folded, stored, typed, widened
from gpudds.bsp.kernels.splitting import SEEN, Program, live_before
from gpudds.bsp.kernels.tree import CUTS, RANK, Block, Statement, Var, names_in, walk
from gpudds_kernels.supersteps import Fold, Source


class Path(NamedTuple):
    """What the host passed between two launches, as numbers of nodes."""

    scan: int | None
    """The scan whose result the threads have yet to receive."""
    stretches: tuple[int, ...]
    stop: int
    folds: bool
    """Whether the device reduces as it runs."""
    large: bool
    """Whether there are enough threads to pay for compiling an interior."""


class Plan(NamedTuple):
    source: Source
    needs: tuple[Need, ...]
    bounds: tuple[str, ...]
    """The sizes that limit the interior."""
    before: frozenset[str]
    after: frozenset[str]
    """The saved values that are live before and after it."""
    overwritten: frozenset[str]
    borrowed: dict[str, str]
    """Locals that need no saving, with the arrays that hold them already."""


class Crossing(NamedTuple):
    """What happens to the saved locals at a cut."""

    operand: str
    kept: frozenset[str]
    seen: tuple[tuple[str, str], ...]
    """The names under which other threads get some of them, and their own."""


def operand_of(cut: Statement) -> str:
    return next(iter(names_in(*cut.args)), "")


class Planner:
    """A program with its types, and what has been generated for it."""

    def __init__(self, program: Program, types: Types) -> None:
        self.program, self.types = program, types
        self._plans: dict[Path, Plan] = {}
        self._formulas: dict[tuple[Statement, int], Any] = {}
        # The host's work at each barrier counts where supersteps are short.
        self.cast, self.crossing = cache(self._cast), cache(self._crossing)

    def _cast(self, name: str) -> Any:
        return np.dtype(stored(self.types[name])).type

    def _crossing(self, at: int) -> Crossing:
        program = self.program
        seen = tuple(
            (name, name.removeprefix(SEEN)) for name in program.live[at + 1] if name.startswith(SEEN)
        )
        return Crossing(operand_of(program.nodes[at]), program.kept(at), seen)

    def fold(self, cut: Statement, value: Typed | None = None) -> Fold:
        """How a cut sums up its operand. `any` and `all` count the threads where it is true."""
        op, kind = fold_of(cut), self.types[operand_of(cut)]
        if op in ("any", "all", "count"):
            text = f"int64({value.to('bool')})" if value else ""
            return Fold("count", "int64", text)
        dtype = stored(widened(folded("sum", kind)))
        return Fold(op, dtype, value.to(dtype) if value else "")

    def formula(self, statement: Statement, position: int) -> Any:
        """One of a statement's arguments as code for the host, which reads its variables from `values`."""
        if (statement, position) not in self._formulas:
            value = typed(statement.args[position], lambda name: Typed(f"values[{name!r}]", self.types[name]))
            self._formulas[statement, position] = compile(value.text, "<kernel>", "eval")
        return self._formulas[statement, position]

    def plan(self, path: Path) -> Plan:
        if path not in self._plans:
            self._plans[path] = self._make(path)
        return self._plans[path]

    def _borrowed(self, statements: Block) -> dict[str, str]:
        """The variables that end up as `x[t.rank]`, of an array that never changes."""
        arrays: dict[str, str] = {}
        for statement in statements:
            source = None
            if statement.kind == "load" and statement.args == (RANK,):
                source = statement.subject
            elif statement.kind == "assign" and isinstance(statement.args[0], Var):
                source = arrays.get(statement.args[0].name)
            for inner in walk([statement]):
                arrays.pop(inner.target, None)
            if source and self.types.arrays[source] == ArrayType(self.types[statement.target], 1, True, True):
                arrays[statement.target] = source
        return arrays

    def _make(self, path: Path) -> Plan:
        program, types = self.program, self.types
        emitter, stop = Emitter(program, types), program.nodes[path.stop]
        blocks = [program.nodes[at].body for at in path.stretches]
        statements = tuple(statement for block in blocks for statement in block)
        assigned = {statement.target for statement in walk(statements)}
        after, fold, read_last = program.live[path.stop], None, set()
        if stop.kind in CUTS and fold_of(stop) and path.folds:
            read_last = {operand_of(stop)}
            fold = self.fold(stop, emitter.variable(operand_of(stop)))
            after = program.kept(path.stop) if stop.kind == "reduce" else after

        start, scan, scanned, received = [], None, None, set()
        if path.scan is not None:
            scan = program.nodes[path.scan]
            operand, received = operand_of(scan), {scan.target}
            scanned = self.fold(scan, loaded(types[operand], f"{emitter.pointer('scanned', operand)}[rank]"))
            emitter.parameters[Need("sums", "")] = "sums", f"{scanned.dtype}*"
            start.append(emitter.assignment(scan.target, Typed("prefix", scanned.dtype)))

        borrowed = {name: array for name, array in self._borrowed(statements).items() if name in after}
        saved = (assigned | received) & after - borrowed.keys()
        loads = live_before(statements, frozenset(saved | read_last)) & program.locals - received
        before = live_before(statements, after | read_last) - received
        for name in sorted(loads):
            start.append(
                emitter.assignment(name, loaded(types[name], f"{emitter.pointer('own', name)}[rank]"))
            )
        # Other threads' gets must still find the old values.
        overwritten = frozenset(name for name in saved & loads if SEEN + name not in before)
        finish = []
        for name in sorted(saved):
            role = "own" if name in overwritten else "new"
            finish.append(
                f"{emitter.pointer(role, name)}[rank] = {for_memory(emitter.variable(name), types[name])}"
            )

        body, quicker, interior = emitter.stretches(blocks), [], Interior()
        if path.large and (inner := emitter.inner_stretches(blocks, interior, scan)) != body:
            quicker = [*start, *inner, *finish]
        parameters = tuple(emitter.parameters.values())
        source = Source(
            parameters, (*start, *body, *finish), tuple(quicker), scanned, fold, tuple(emitter.packs)
        )
        return Plan(
            source, tuple(emitter.parameters), tuple(interior.bounds), before, after, overwritten, borrowed
        )
