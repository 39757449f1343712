"""Run a program: the host follows the uniform control flow, and launches a kernel at each cut."""

import math
from collections.abc import Iterable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from gpudds.bsp.kernels import mail
from gpudds.bsp.kernels.emitting import AXES, UNFIT_VALUE, Need, in_memory
from gpudds.bsp.kernels.errors import KernelError, KernelIndexError
from gpudds.bsp.kernels.interior import MARGIN
from gpudds.bsp.kernels.moves import moving
from gpudds.bsp.kernels.numbers import UNFIT, dtype_name
from gpudds.bsp.kernels.plans import Path, Planner
from gpudds.bsp.kernels.splitting import SEEN
from gpudds.bsp.kernels.temporaries import Temporaries
from gpudds.bsp.kernels.tree import CUTS, MOVES, SIZE, Statement, extent, shown
from gpudds.runtime.worker import check_cancelled
from gpudds_kernels.arrays import Array
from gpudds_kernels.supersteps import CASTS, MATH, Device

LEAST_FOR_INTERIOR = 1 << 16

_NAMES = {name: getattr(np, twin, getattr(math, name)) for name, twin in MATH.items()} | CASTS
_NAMES |= {"round": np.rint, "inf": np.inf, "nan": np.nan}


class _Scan(NamedTuple):
    at: int
    operand: Array
    sums: Array


def _element_type(array: Array) -> str:
    return in_memory(dtype_name(array.dtype))


class Execution:
    """One call of a kernel."""

    def __init__(
        self, planner: Planner, device: Device, xp: ModuleType, size: int, given: dict[str, Any]
    ) -> None:
        self.planner, self.program, self.types = planner, planner.program, planner.types
        self.device, self.xp, self.size = device, xp, size
        self.arrays = {name: given[name] for name in self.types.arrays}
        self.values: dict[str, Any] = {SIZE.name: np.int64(size)}
        """The host's variables."""
        for name, value in given.items():
            if name in self.arrays:
                lengths: dict[int | str, int] = {"size": value.size, "ndim": value.ndim}
                lengths |= {axis: value.shape[axis] for axis in range(-value.ndim, value.ndim)}
                for axis, length in lengths.items():
                    self.values[extent(name, axis).name] = np.int64(length)
            else:
                self.assign(name, value)
        self.names = _NAMES | {"values": self.values}
        self.temporaries = Temporaries(xp)
        self.saved: dict[str, Array] = {}
        """Each live local, and under `SEEN` its value as of the last barrier."""
        self.shared: dict[str, Any] = {}
        """The host's variables as of the last barrier."""
        self.borrowed: dict[str, Array] = {}
        """Saved locals that are views of an argument."""
        self.boxes: dict[str, Array] = {}
        self.waiting: dict[int, dict[str, Any]] = {}
        """The stretches that the next launch runs, each with the host's variables as they were there."""
        self.scan: _Scan | None = None

    def run(self) -> list[Any]:
        nodes, jumps, at = self.program.nodes, self.program.jumps, 0
        with np.errstate(all="ignore"):
            while (node := nodes[at]).kind != "end":
                if node.kind == "jump" or (node.kind == "branch" and not self.evaluate(node)):
                    check_cancelled()
                    at = jumps[at]
                    continue
                if node.kind == "threads":
                    if at in self.waiting:  # A turn of a loop that met no barrier.
                        self.launch(at)
                    self.waiting[at] = dict(self.values)
                elif node.kind in CUTS:
                    self.cut(at, node)
                elif node.kind == "assign":
                    self.assign(node.target, self.evaluate(node))
                elif node.kind != "branch":
                    self.on_host(at, node)
                at += 1
            self.flush(at)
            return [np.asarray(self.evaluate(node, position)).item() for position in range(len(node.args))]

    def evaluate(self, statement: Statement, position: int = 0) -> Any:
        try:
            return eval(self.planner.formula(statement, position), self.names)
        except (ArithmeticError, ValueError) as error:
            raise KernelError(str(error), statement.place) from None

    def assign(self, name: str, value: Any) -> None:
        self.values[name] = self.planner.cast(name)(value)

    def on_host(self, at: int, statement: Statement) -> None:
        kind, name = statement.kind, statement.subject
        args = [self.evaluate(statement, position) for position in range(len(statement.args))]
        if kind == "check":
            if not args[0]:
                self.flush(at)
                raise self.error(statement, 0, 0)
        elif kind == "get":
            self.raise_fault(wait=True)
            if not 0 <= args[0] < self.size:
                raise self.error(statement, 0, args[0])
            on_host = self.program.on_host(name)
            self.assign(
                statement.target,
                self.shared[name] if on_host else self.saved[SEEN + name][int(args[0])].item(),
            )
        else:
            if self.program.written:
                self.flush(at)
            for axis, (index, length) in enumerate(zip(args, self.arrays[name].shape, strict=True)):
                if not -length <= int(index) < length:
                    raise self.error(statement, axis, index)
            self.assign(statement.target, self.arrays[name][tuple(map(int, args))].item())

    def error(self, statement: Statement, detail: int, value: int, who: str = "every thread") -> KernelError:
        kind, name = statement.kind, statement.subject
        if kind == "check" or detail == UNFIT_VALUE:
            return KernelError(f"{name if kind == 'check' else UNFIT}, in {who}", statement.place)
        if kind in ("get", "put"):
            problem = f"{who} has a {kind} for rank {value}, but there are {self.size} threads"
        else:
            shape = self.arrays[name].shape
            problem = f"{who} has index {value} on axis {detail} of {shown(name)}, whose shape is {shape}"
        return KernelIndexError(problem, statement.place)

    def raise_fault(self, *, wait: bool) -> None:
        if fault := self.device.fault(wait=wait):
            number, detail = divmod(fault.code, AXES)
            raise self.error(self.program.statements[number - 1], detail, fault.value, f"thread {fault.rank}")

    def keep_only(self, live: Iterable[str]) -> None:
        self.saved = {name: self.saved[name] for name in live if name in self.saved}

    def owned(self, name: str) -> Array:
        """A saved local, in memory that may be overwritten."""
        if self.saved[name] is (argument := self.borrowed.get(name)):
            self.raise_fault(wait=True)  # The argument may have been too short.
            self.saved[name] = self.temporaries.take(self.size, self.saved[name].dtype)
            self.saved[name][...] = argument
        return self.saved[name]

    def is_large(self) -> bool:
        return self.device.folds and self.size >= LEAST_FOR_INTERIOR

    def flush(self, at: int) -> None:
        if self.waiting:
            self.launch(at)
        self.raise_fault(wait=True)

    def launch(self, at: int) -> Any:
        """Run the waiting stretches as one kernel, and return what it folded."""
        scan = None if self.scan is None else self.scan.at
        plan = self.planner.plan(Path(scan, tuple(self.waiting), at, self.device.folds, self.is_large()))
        self.keep_only(plan.before)
        for name in plan.overwritten:
            self.owned(name)
        fresh: dict[str, Array] = {}
        arguments = [
            self.argument(need, code, fresh)
            for need, (_, code) in zip(plan.needs, plan.source.parameters, strict=True)
        ]
        folded = None
        if plan.source.body or plan.source.fold:
            interior = range(MARGIN, int(min(map(self.values.__getitem__, plan.bounds))) - MARGIN)
            folded = self.device.run(plan.source, self.size, arguments, interior)
            self.raise_fault(wait=False)
        for name, array in plan.borrowed.items():
            fresh[name] = self.borrowed[name] = self.arrays[array][: self.size]
        self.saved |= fresh
        self.keep_only(plan.after)
        self.waiting, self.scan = {}, None
        return folded

    def argument(self, need: Need, code: str, fresh: dict[str, Array]) -> Any:
        role, name, position = need
        match role:
            case "own" | "seen":
                return self.saved[name if role == "own" else SEEN + name]
            case "array":
                return self.arrays[name]
            case "new":
                return fresh.setdefault(name, self.temporaries.take(self.size, self.planner.cast(name)))
            case "stride":
                return self.arrays[name].strides[position] // self.arrays[name].itemsize
            case "scanned" | "sums" if self.scan is not None:
                return self.scan.operand if role == "scanned" else self.scan.sums
            case "box":
                return self.box(name)
        values = list(self.waiting.values())[position] if role == "value" else self.values
        return CASTS[code]((self.shared if role == "shared" else values)[name])

    def box(self, name: str) -> Array:
        if name not in self.boxes:
            if self.size > mail.MOST_SENDERS:
                raise ValueError(f"a kernel with a put can have {mail.MOST_SENDERS} threads, not {self.size}")
            self.boxes[name] = self.temporaries.take(self.size * mail.words(self.types[name]), np.int64)
            self.boxes[name].fill(0)
        return self.boxes[name]

    def cut(self, at: int, cut: Statement) -> None:
        kind, device, live = cut.kind, self.device, self.program.live[at + 1]
        folded, crossing = self.launch(at), self.planner.crossing(at)
        operand = self.saved.get(crossing.operand)
        if operand is not None and crossing.operand in self.boxes:  # The collective sees it before puts land.
            operand = operand.copy()
        while self.boxes:
            name, box = self.boxes.popitem()
            if name in self.saved:
                device.run(mail.landing(_element_type(self.saved[name])), self.size, [box, self.owned(name)])
        self.keep_only(crossing.kept)
        if kind == "reduce":
            total = device.total(self.planner.fold(cut), operand, folded)
            self.raise_fault(wait=True)
            self.assign(cut.target, total == self.size if cut.subject == "all" else total)
        elif kind == "scan" and cut.target in live:
            self.scan = _Scan(at, operand, device.sums(self.planner.fold(cut), operand, folded))
        elif kind in MOVES and self.size:
            self.move(cut, operand, folded, cut.target in live)
        elif kind == "fork":
            self.saved[cut.target] = self.temporaries.take(0, np.int64)
        for seen, own in crossing.seen:
            self.saved[seen] = self.saved[own]
        self.shared = dict(self.values)

    def move(self, cut: Statement, by: Array, folded: Any, numbered: bool) -> None:
        """Change the ranks. Every saved local follows its thread."""
        kind, size, sums_type = cut.kind, self.size, ""
        if kind == "sort_by":
            by, counted = self.xp.argsort(by, kind="stable") if self.saved else by, []
        else:
            sums = self.device.sums(self.planner.fold(cut), by, folded)
            self.raise_fault(wait=True)
            total, sums_type = int(sums[-1].item()), sums.dtype.name
            size, counted = {"kill": size - total, "fork": total}.get(kind, size), [sums, total]

        def moved(how: str, old: Array | None) -> Array:
            new = self.temporaries.take(size, np.int64 if old is None else old.dtype)
            bits = f"uint{8 * new.itemsize}"  # One kernel serves every type of a width.
            arrays = [by, (new if old is None else old).view(bits), new.view(bits)]
            if size:
                source = moving(how, _element_type(by), bits, sums_type, self.is_large())
                self.device.run(source, self.size, arrays + counted, range(self.size))
            return new

        for name in sorted(self.saved):
            self.saved[name] = moved(kind, self.saved[name])
        if numbered:
            self.saved[cut.target] = moved("children", None)
        self.size = size
        self.values[SIZE.name] = np.int64(size)
