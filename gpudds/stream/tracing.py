"""Run a program under `sys.setprofile`, and record each item's calls, their times and their data."""

import dis
import inspect
import site
import sys
import sysconfig
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import dataclass, field
from functools import cache
from os import sep
from pathlib import Path
from time import perf_counter
from types import CodeType, FrameType
from typing import Any, NamedTuple

from gpudds.runtime.errors import GpuddsError
from gpudds.stream.dataflow import fingerprint, is_shared, received, with_members

WATCHED_CALLS = 25
"""Reading a call's data takes time and disturbs the caches, so only each function's first calls are read."""

_PACKAGE = str(Path(__file__).parent.parent) + sep
_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")
_USER, _LEAF, _HIDDEN = range(3)


class Function(NamedTuple):
    name: str
    file: str
    line: int
    identity: int


@dataclass(eq=False, slots=True)
class Call:
    """All of one item's calls of a function by one caller."""

    function: Function
    caller: "Call | None"
    count: int = 0
    callees: dict[Function, "Call"] = field(default_factory=dict)
    seconds: list[float] = field(default_factory=lambda: [0.0])
    """Its own time before the first callee, and then after each."""
    watched: bool = False

    def lineage(self) -> Iterator["Call"]:
        call: Call | None = self
        while call:
            yield call
            call = call.caller

    def walk(self) -> Iterator["Call"]:
        yield self
        for callee in self.callees.values():
            yield from callee.walk()


class Flow(NamedTuple):
    maker: Call
    receiver: Call
    carried: bool
    """Whether the object is state, changed while on the item before."""
    doubtful: bool
    """Whether the object is one that Python shares, such as a small integer."""


@dataclass
class Item:
    root: Call
    flows: list[Flow] = field(default_factory=list)


@cache
def _library_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return ("<frozen", *(folder + sep for folder in folders))


def _is_wrapper(code: CodeType) -> bool:
    """A decorator's, which every function that it decorates shares."""
    return bool(code.co_flags & inspect.CO_VARARGS and code.co_freevars and "wrap" in code.co_name)


def _name(code: CodeType) -> str:
    qualified = code.co_qualname.rpartition("<locals>.")[2]
    return qualified if qualified.endswith(code.co_name) else code.co_name


def loops_over_argument(program: Callable[..., Any]) -> bool:
    """Whether it has `for ... in argument` or `for ... in enumerate(argument)`."""
    code = getattr(inspect.unwrap(program), "__code__", None)
    if code is None or code.co_argcount <= inspect.ismethod(program):
        return False
    argument = code.co_varnames[inspect.ismethod(program)]
    steps = [
        step.argval if step.opname.startswith(("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL")) else step.opname
        for step in dis.get_instructions(code)
        if step.opname not in ("PRECALL", "EXTENDED_ARG")
    ]
    steps = [step[-1] if isinstance(step, tuple) else step for step in steps]
    loops = [argument, "GET_ITER", "FOR_ITER"], ["enumerate", argument, "CALL", "GET_ITER", "FOR_ITER"]
    return any(steps[start : start + len(loop)] == loop for loop in loops for start in range(len(steps)))


_Makers = dict[int, tuple[Any, list[Call]]]
"""By an object's id: the object, which keeps that id from being used again, and some calls."""


def _record(makers: _Makers, value: Any, call: Call) -> None:
    """A call takes the place of the earlier ones, but for those that it made itself."""
    earlier = makers.get(id(value), (None, []))[1]
    makers[id(value)] = (
        value,
        [*(each for each in earlier if is_shared(value) or call in each.lineage()), call],
    )


class _Open(NamedTuple):
    frame: FrameType | None
    call: Call
    leaf: bool = False
    before: list[tuple[Any, int | None]] | None = None


class Tracer:
    """The hook's own time is left out, and so is `bias` for each event: what Python spends to reach it."""

    def __init__(self, program: Callable[..., Any], bias: float) -> None:
        inner = inspect.unwrap(getattr(program, "func", program))
        self._code = getattr(inner, "__code__", None) or getattr(type(inner).__call__, "__code__", None)
        code, self._bias = self._code, bias
        name = _name(code) if code else getattr(inner, "__name__", type(inner).__name__)
        self._root = Function(name, code.co_filename if code else "", code.co_firstlineno if code else 0, 0)
        self.items: list[Item] = []
        self._kinds: dict[int, tuple[int, Function, CodeType]] = {}
        self._watched: Counter[Function] = Counter()
        self._returned: _Makers = {}
        self._changed: _Makers = {}
        self._carried: _Makers = {}
        self._item = Item(Call(self._root, None))
        self._stack, self._clock = [_Open(None, self._item.root)], perf_counter()

    def next_item(self, *, real: bool = True) -> None:
        """Calls that are in progress, such as a generator that reads the sample, go on with the new item."""
        self._item = Item(call := Call(self._root, None, 1, watched=True))
        self.items += [self._item] * real
        self._returned, self._changed, self._carried = {}, {}, self._changed
        frames, self._stack = self._stack[1:], [_Open(None, call)]
        for each in frames:
            call = self._callee(call, each.call.function)
            self._stack.append(each._replace(call=call))
        self._clock = perf_counter()

    def _kind(self, code: CodeType) -> int:
        file, own_file = code.co_filename, self._root.file
        if code is self._code or code.co_name in _COMPREHENSIONS or _is_wrapper(code) or file == __file__:
            return _HIDDEN
        if file.startswith(_PACKAGE):
            return _HIDDEN if code.co_name.startswith(("_", "<")) else _LEAF
        return _USER if file == own_file or not file.startswith(_library_folders()) else _HIDDEN

    def _callee(self, caller: Call, function: Function) -> Call:
        if (call := caller.callees.get(function)) is None:
            call = caller.callees[function] = Call(function, caller)
            caller.seconds.append(0.0)
        call.count += 1
        return call

    def _flows(self, value: Any, call: Call) -> list[Flow]:
        key, none = id(value), (None, ())
        makers = [*self._returned.get(key, none)[1], *self._changed.get(key, none)[1]]
        earlier = () if key in self._changed else self._carried.get(key, none)[1]
        flows = [Flow(maker, call, False, is_shared(value)) for maker in makers]
        return flows + [Flow(maker, call, True, False) for maker in earlier]

    def _enter(self, frame: FrameType) -> None:
        code, top = frame.f_code, self._stack[-1]
        if (identity := id(code)) not in self._kinds:
            function = Function(_name(code), code.co_filename, code.co_firstlineno, identity)
            self._kinds[identity] = self._kind(code), function, code
        kind, function, _ = self._kinds[identity]
        # Whatever gpudds calls, and a function's calls of itself, are part of the call that is open.
        if kind == _HIDDEN or top.leaf:
            return
        for each in self._stack:
            if each.call.function.identity == identity:
                return
        if kind == _LEAF and frame.f_back and frame.f_back.f_code.co_filename.startswith(_PACKAGE):
            return
        if code.co_varnames[:1] == ("self",) and "self" in frame.f_locals:
            function = function._replace(name=f"{type(frame.f_locals['self']).__name__}.{code.co_name}")
        call, before = self._callee(top.call, function), None
        if call.count == 1 and top.call.watched and self._watched[function] < WATCHED_CALLS:
            self._watched[function] += 1
            call.watched, before = True, [(value, fingerprint(value)) for value in received(frame)]
            for value, _ in before:
                self._item.flows += self._flows(value, call)
        self._stack.append(_Open(frame, call, kind == _LEAF, before))

    def _leave(self, result: Any) -> None:
        _, call, _, before = self._stack.pop()
        for value, known in before or ():
            if known is not None and fingerprint(value) != known:
                _record(self._changed, value, call)
        for value in with_members(result) if call.watched else ():
            _record(self._returned, value, call)

    def hook(self, frame: FrameType, event: str, argument: Any) -> None:
        top = self._stack[-1]
        top.call.seconds[-1] += perf_counter() - self._clock - self._bias
        if event == "call":
            self._enter(frame)
        elif event == "return" and top.frame is frame:
            self._leave(argument)
        self._clock = perf_counter()

    def call(self, program: Callable[[Any], Any], argument: Any) -> None:
        sys.setprofile(self.hook)
        try:
            result = program(argument)
            if inspect.isgenerator(result):
                for _ in result:
                    pass
        finally:
            sys.setprofile(None)


class _Marked:
    """The sample, for a program that loops over it. Reading it is not timed, and starts a new item."""

    def __init__(self, sample: Iterable[Any], tracer: Tracer) -> None:
        self._sample, self._items, self._tracer = sample, iter(sample), tracer

    def __len__(self) -> int:
        if not isinstance(self._sample, Sized):
            raise TypeError("the sample has no length")
        return len(self._sample)

    def __iter__(self) -> "_Marked":
        return self

    def __next__(self) -> Any:
        hook = sys.getprofile()  # None in another thread, and once the program has returned.
        sys.setprofile(None)
        try:
            item = next(self._items, self)
            self._tracer.next_item(real=item is not self)
        finally:
            sys.setprofile(hook)
        if item is self:
            raise StopIteration
        return item


def _nothing() -> None:
    pass


def _many_calls(count: int) -> None:
    for _ in range(count):
        _nothing()


def _measured_bias(calls: int = 50) -> float:
    def extra() -> float:
        start = perf_counter()
        _many_calls(calls)
        plain, tracer = perf_counter() - start, Tracer(_many_calls, 0.0)
        tracer.next_item()
        tracer.call(_many_calls, calls)
        return sum(tracer.items[0].root.seconds) - plain

    return max(min(extra() for _ in range(5)), 0.0) / (2 * calls)


def trace(program: Callable[[Any], Any], sample: Iterable[Any], per_item: bool) -> list[Item]:
    if sys.getprofile() is not None:
        raise GpuddsError("task_graph needs Python's profiling hook, but another profiler is using it")
    tracer = Tracer(program, _measured_bias())
    for argument in sample if per_item else [_Marked(sample, tracer)]:
        if per_item:
            tracer.next_item()
        try:
            tracer.call(program, argument)
        except Exception as error:
            given = f"item {len(tracer.items) - 1} of" if per_item else "an iterator over"
            error.add_note(
                f"task_graph called fn with {given} the sample; per_item={not per_item} changes that"
            )
            raise
    return tracer.items
