"""Write the statements that threads run as lines of Python, for `gpudds_kernels.supersteps.Source`."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from gpudds.bsp.kernels.inference import Types
from gpudds.bsp.kernels.interior import Interior
from gpudds.bsp.kernels.mail import posting
from gpudds.bsp.kernels.numbers import FLOATS, INTEGERS, Typed, stored, typed
from gpudds.bsp.kernels.splitting import Program
from gpudds.bsp.kernels.tree import RANK, SIZE, Block, Expr, Op, Statement, Var, extent, names_in, shown, walk
from gpudds_kernels.supersteps import MATH, Pack, indented

AXES = 128
"""A fault's code is its statement's number times this, plus the axis of a bad index or `UNFIT_VALUE`."""

UNFIT_VALUE = AXES - 1

_MOST_SPECULATED = 12


class Need(NamedTuple):
    """What the host passes for one parameter."""

    role: str
    name: str
    position: int = 0
    """An axis for a "stride". For a "value", the place in the superstep of the stretch that reads it."""


def in_memory(kind: str) -> str:
    return "uint8" if kind == "bool" else stored(kind)


def loaded(kind: str, element: str) -> Typed:
    return Typed(f"({element} != 0)" if kind == "bool" else f"{stored(kind)}({element})", kind)


def for_memory(value: Typed, kind: str) -> str:
    return f"uint8({value.to(kind)})" if kind == "bool" else value.to(kind)


def _is_costly(expression: Expr) -> bool:
    return isinstance(expression, Op) and (
        expression.name in MATH
        or expression.name in ("/", "//", "%", "**")
        or any(map(_is_costly, expression.args))
    )


class Emitter:
    """Collects one superstep's parameters while it writes the lines."""

    def __init__(self, program: Program, types: Types) -> None:
        self.program, self.types = program, types
        self.parameters: dict[Need, tuple[str, str]] = {}
        self.position = 0
        self.interior: Interior | None = None
        self.packs: list[Pack] = []
        self._locals: dict[str, str] = {}

    def local(self, name: str) -> str:
        plain = "" if name[0] == "$" else re.sub(r"\W", "", shown(name), flags=re.ASCII)
        return self._locals.setdefault(name, f"{plain}_{len(self._locals)}")

    def parameter(self, need: Need, code: str) -> str:
        return self.parameters.setdefault(need, (f"{need.role}{len(self.parameters)}", code))[0]

    def pointer(self, role: str, name: str) -> str:
        kind = self.types.arrays[name].dtype if role == "array" else self.types[name]
        return self.parameter(Need(role, name), f"{in_memory(kind)}*")

    def scalar(self, need: Need) -> Typed:
        kind = self.types[need.name]
        passed = "float64" if kind in FLOATS else "uint64" if kind == "uint64" else "int64"
        name = self.parameter(need, passed)
        return Typed(name, kind) if stored(kind) == "int64" else loaded(kind, name)

    def variable(self, name: str) -> Typed:
        if name in (RANK.name, SIZE.name):
            return Typed(name.removeprefix("t."), "int")
        if name in self.program.locals:
            return Typed(self.local(name), self.types[name])
        return self.scalar(
            Need("fixed", name) if "." in name or name[-1] == "@" else Need("value", name, self.position)
        )

    def value(self, expression: Expr) -> Typed:
        return typed(expression, self.variable)

    def assignment(self, name: str, value: Typed) -> str:
        return f"{self.local(name)} = {value.to(self.types[name])}"

    def stretches(self, blocks: Sequence[Block]) -> list[str]:
        lines = []
        for self.position, block in enumerate(blocks):
            lines += self._block(block)
        return lines

    def inner_stretches(
        self, blocks: Sequence[Block], interior: Interior, scan: Statement | None
    ) -> list[str]:
        """The same for the interior, where `scan` is the one that has just ended."""
        self.interior, blocks = interior, list(map(interior.block, blocks))
        if not blocks or not blocks[-1]:
            return self.stretches(blocks)
        # Packed stores come late, so they must be the last thing that a thread does.
        *earlier, last = (statement for block in blocks for statement in block)
        if scan is None or not self._is_compaction(last, scan, earlier):
            return self.stretches(blocks)
        lines = self.stretches([*blocks[:-1], blocks[-1][:-1]])
        flags = self.pointer("scanned", *names_in(*scan.args))
        for statement in last.body:
            if statement.kind != "store":
                lines += self._block((statement,))
                continue
            item = for_memory(self.value(statement.args[0]), self.types.arrays[statement.subject].dtype)
            lines.append(f"stage{len(self.packs)}[rank - start] = {item}")
            room = self.value(extent(statement.subject, 0)).text
            self.packs.append(Pack(self.pointer("array", statement.subject), "prefix", flags, True, room))
        return lines

    def _is_compaction(self, statement: Statement, scan: Statement, earlier: Sequence[Statement]) -> bool:
        """Whether this is `if flag: out[slot] = ...` after `slot = t.scan(flag)`."""
        [flag] = names_in(*scan.args)
        if statement.kind != "if" or statement.args != scan.args or not self._is_scatter(statement):
            return False
        targets = Counter(inner.target for inner in walk([*earlier, statement]))
        if targets[flag] or flag in self.program.put_to or self.types[flag] != "bool":
            return False
        slots = [(Var(scan.target),)]
        for copy in earlier:
            if copy.kind == "assign" and copy.args in slots and targets[copy.target] == 1:
                slots.append((Var(copy.target),))
        stores = [inner for inner in statement.body if inner.kind == "store"]
        loads = [inner for inner in statement.body[statement.body.index(stores[0]) :] if inner.kind == "load"]
        arrays = self.types.arrays
        return all(store.args[1:] in slots and arrays[store.subject].packed for store in stores) and all(
            arrays[load.subject].constant for load in loads
        )

    def _block(self, block: Block) -> list[str]:
        return [line for statement in block for line in getattr(self, f"_{statement.kind}")(statement)]

    def _nested(self, block: Block) -> list[str]:
        return indented(self._block(block) or ["pass"])

    def _fail(self, statement: Statement, detail: int = 0, value: str = "0") -> str:
        code = self.program.numbers[statement.origin or statement] * AXES + detail
        return f"return fail(fault, {code}, rank, {value})"

    def _assign(self, statement: Statement) -> list[str]:
        return [self.assignment(statement.target, self.value(statement.args[0]))]

    def _break(self, statement: Statement) -> list[str]:
        return ["break"]

    def _loop(self, statement: Statement) -> list[str]:
        return ["while True:", *self._nested(statement.body)]

    def _check(self, statement: Statement) -> list[str]:
        test = self.value(statement.args[0]).to("bool")
        return [] if test == "True" else [f"if not {test}:", f"    {self._fail(statement)}"]

    def _if(self, statement: Statement) -> list[str]:
        test = self.value(statement.args[0]).to("bool")
        if self._is_scatter(statement):
            lines = [f"chosen = {test}"]
            for inner in statement.body:
                lines += self._store(inner, "chosen") if inner.kind == "store" else self._block((inner,))
            return lines
        otherwise = ["else:", *self._nested(statement.orelse)] if statement.orelse else []
        return [f"if {test}:", *self._nested(statement.body), *otherwise]

    def _is_known(self, statement: Statement) -> bool:
        """Whether the indices of a load or store need no check."""
        indices = enumerate(statement.args[statement.kind == "store" :])
        return all(self._within(index, extent(statement.subject, axis)) for axis, index in indices)

    def _within(self, index: Expr, bound: Expr) -> bool:
        return self.interior is not None and self.interior.within(index, bound)

    def _is_scatter(self, statement: Statement) -> bool:
        """Whether this is `if flag: out[slot] = ...`, so cheap and harmless that all threads can run it."""
        body = statement.body
        if self.interior is None or statement.orelse or not 0 < len(body) <= _MOST_SPECULATED:
            return False
        return body[-1].kind == "store" and all(map(self._can_speculate, body))

    def _can_speculate(self, statement: Statement) -> bool:
        if any(map(_is_costly, statement.args)):
            return False
        if statement.kind == "store":
            return not self._is_known(statement) and not self._truncates(statement)
        harmless = statement.kind == "assign" or (statement.kind == "load" and self._is_known(statement))
        return harmless and self.program.assignments[statement.target] == 1

    def _truncates(self, store: Statement) -> bool:
        return self.value(store.args[0]).type in FLOATS and self.types.arrays[store.subject].dtype in INTEGERS

    def _element(
        self, statement: Statement, indices: Sequence[Expr], chosen: str = ""
    ) -> tuple[list[str], str]:
        """The lines that check the indices, and the element's offset. One below 0 counts from the end."""
        name, lines, terms = statement.subject, [], []
        for axis, expression in enumerate(indices):
            index, value = f"index{axis}", self.value(expression)
            lines.append(f"{index} = int64({value.text})")
            if not self._within(expression, extent(name, axis)):
                length = self.value(extent(name, axis)).text
                handling = [self._fail(statement, axis, index)]
                if value.type.startswith("int") and expression != RANK:
                    beyond = f"if uint64({index} + {length}) >= uint64({length}):"
                    handling = [beyond, *indented(handling), f"{index} += {length}"]
                lines.append(f"if uint64({index}) >= uint64({length}){f' and {chosen}' * bool(chosen)}:")
                lines += indented(handling)
            unit = axis == len(indices) - 1 and self.types.arrays[name].packed
            terms.append(
                index if unit else f"{index} * {self.parameter(Need('stride', name, axis), 'int64')}"
            )
        return lines, " + ".join(terms) or "0"

    def _load(self, statement: Statement) -> list[str]:
        lines, offset = self._element(statement, statement.args)
        element = f"{self.pointer('array', statement.subject)}[{offset}]"
        value = loaded(self.types.arrays[statement.subject].dtype, element)
        return [*lines, self.assignment(statement.target, value)]

    def _store(self, statement: Statement, chosen: str = "") -> list[str]:
        lines, offset = self._element(statement, statement.args[1:], chosen)
        array, kind = self.pointer("array", statement.subject), self.types.arrays[statement.subject].dtype
        value = self.value(statement.args[0])
        if self._truncates(statement):
            fits = self.value(Op("fits", statement.args[:1])).text
            lines += [f"if not {fits}:", f"    {self._fail(statement, UNFIT_VALUE)}"]
        item = for_memory(value, kind)
        return [
            *lines,
            f"store_if({chosen}, {array}, {offset}, {item})" if chosen else f"{array}[{offset}] = {item}",
        ]

    def _other_thread(self, statement: Statement) -> list[str]:
        line = f"other = int64({self.value(statement.args[0]).text})"
        if self._within(statement.args[0], SIZE):
            return [line]
        return [line, "if uint64(other) >= uint64(size):", f"    {self._fail(statement, 0, 'other')}"]

    def _get(self, statement: Statement) -> list[str]:
        name = statement.subject
        if self.program.on_host(name):
            value = self.scalar(Need("shared", name))
        else:
            value = loaded(self.types[name], f"{self.pointer('seen', name)}[other]")
        return [*self._other_thread(statement), self.assignment(statement.target, value)]

    def _put(self, statement: Statement) -> list[str]:
        name = statement.subject
        kind, box = self.types[name], self.parameter(Need("box", name), "int64*")
        value = Typed(self.value(statement.args[1]).to(kind), kind)
        return [*self._other_thread(statement), *posting(box, value)]
