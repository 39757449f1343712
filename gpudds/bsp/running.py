"""Start a program on every worker, and gather what its peers return."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, singledispatch
from inspect import isasyncgenfunction, isclass, iscoroutinefunction, isgeneratorfunction
from typing import Any, NamedTuple

from gpudds.bsp.checkpoints import Checkpoint, Identity, Store
from gpudds.bsp.fingerprints import (
    classes_by_name,
    fingerprint,
    program_fingerprints,
    program_module,
    program_name,
)
from gpudds.bsp.link import Link, Solitary
from gpudds.bsp.operators import Op, checked_op
from gpudds.bsp.packing import Parcel, opened, staged, wrap
from gpudds.bsp.peer import Peer
from gpudds.bsp.trace import Trace
from gpudds.runtime.backend import Backend, Channel, Task
from gpudds.runtime.errors import BackendError, Cancelled
from gpudds.runtime.selection import current_backend
from gpudds.runtime.sharded import Distributed
from gpudds.runtime.tiles import as_array
from gpudds.runtime.worker import current_device, make_resident
from gpudds_kernels.arrays import CPU, Array, device_namespace, is_cuda, to_host


@dataclass(frozen=True, eq=False)
class Run:
    """A finished run."""

    values: list[Any]
    """What each peer returned, by rank."""
    counters: dict[str, Any]
    """Each counter's total over the peers, by name."""
    supersteps: Trace

    def plot(self, ax: Any = None) -> Any:
        """Draw the timeline of `supersteps`."""
        return self.supersteps.plot(ax)

    def __repr__(self) -> str:
        return f"Run(values={self.values!r}, counters={self.counters!r}, {len(self.supersteps)} supersteps)"


def _join_arrays(empty_shape: tuple[int, ...], dtype: Any, axis: int, shards: Sequence[Any]) -> Array:
    xp = device_namespace(current_device())
    arrays = [make_resident(as_array(shard)) for shard in shards] or [xp.empty(empty_shape, dtype)]
    part = arrays[0] if len(arrays) == 1 else xp.concatenate(arrays, axis=axis)
    if is_cuda(part):
        # CuPy has no read-only arrays, so only a copy protects the shard.
        return part.copy(order="K") if any(part is shard for shard in shards) else part
    part = part.view()
    part.flags.writeable = False
    return part


@singledispatch
def part_maker(container: Any) -> Callable[[Sequence[Any]], Any]:
    """A function that makes a peer's part from its shards, however few. Other containers register theirs."""
    empty_shape = tuple(0 if axis == container.axis else n for axis, n in enumerate(container.shape))
    return partial(_join_arrays, empty_shape, container.dtype, container.axis)


class _Part(NamedTuple):
    """A distributed argument, as a span of the task's refs."""

    make: Callable[[Sequence[Any]], Any]
    span: slice


class _AsIs(NamedTuple):
    """Stands for the parcel of a value that needs no copy."""

    value: Any

    def open(self, *, copy: bool) -> Any:
        return self.value


class _Plan(NamedTuple):
    program: Parcel | _AsIs
    combiner: Op | None
    directory: str | None
    identity: Identity | None
    module: str | None


def _main_of(program: Any) -> Any:
    return getattr(program, "bsp", None) or getattr(program, "run", None) or program


def _call(program: Any, peer: Peer, arguments: Sequence[Any]) -> Any:
    if isclass(program):
        program = program()
    cleanup = getattr(program, "cleanup", lambda peer: None)
    try:
        if hasattr(program, "setup"):
            program.setup(peer)
        value = _main_of(program)(peer, *arguments)
    except BaseException as error:
        # A barrier in the clean-up would be taken for the one at which the other peers wait.
        peer._link.failed = True
        try:
            cleanup(peer)
        except Cancelled:
            pass
        except Exception as second:
            error.add_note(f"Its cleanup then raised {second!r}.")
        raise
    cleanup(peer)
    return value


def _open_store(plan: _Plan, link: Link, program: Any, arguments: Sequence[Any]) -> Store | None:
    if plan.directory is None or plan.identity is None:
        return None
    inputs = {f"argument {k}": fingerprint(value, plan.module) for k, value in enumerate(arguments, 1)}
    classes = classes_by_name([program, *arguments], program_module(program))
    return Store(link, plan.directory, plan.identity._replace(inputs=plan.identity.inputs | inputs), classes)


def _run_peer(plan: _Plan, given: Sequence[_Part | Parcel | _AsIs], channel: Channel, *shards: Any) -> Any:
    link = Link(channel)
    try:
        arguments = [a.make(shards[a.span]) if isinstance(a, _Part) else a.open(copy=True) for a in given]
        combiner = None if plan.combiner is None else checked_op("combiner", plan.combiner)
        program = plan.program.open(copy=True)
        peer = Peer(link, combiner, _open_store(plan, link, program, arguments))
        first = link.superstep
        link.start_clock()
        value = _call(program, peer, arguments)
        link.share("the end of the program")
        link.end_superstep()
        if link.device != CPU:
            value = wrap(value, "the program's result", to_host)
        return value, peer._counters, first, link.costs
    except Cancelled:
        raise
    except BaseException as error:
        with suppress(AttributeError):  # It may be frozen.
            error.add_note(f"Raised on peer {link.rank} of {link.size}, in superstep {link.superstep}.")
            vars(error).setdefault("rank", link.rank)
        raise
    finally:
        link.failed = True


def _check_program(program: Any) -> None:
    main = _main_of(program)
    if not callable(main) or (isclass(main) and not any("__call__" in vars(base) for base in main.__mro__)):
        raise TypeError(
            f"program must be a function, or a class or object with a bsp method, not {program!r}"
        )
    if isgeneratorfunction(main) or iscoroutinefunction(main) or isasyncgenfunction(main):
        raise TypeError("program must be an ordinary function: a generator or coroutine would never run")


def _for_workers(backend: Backend, value: Any, what: str) -> Parcel:
    """Each peer copies the arrays as it opens the parcel, so the caller need not."""
    return wrap(value, what, (lambda array: array) if backend.shares_memory else staged)


def _plan(backend: Backend, program: Any, combiner: Op | None, checkpoint: Any) -> _Plan:
    _check_program(program)
    if combiner is not None:
        checked_op("combiner", combiner)
    parcel = _for_workers(backend, program, "the program")
    if checkpoint is None:
        return _Plan(parcel, combiner, None, None, None)
    directory, key = (
        (checkpoint.directory, checkpoint.key) if isinstance(checkpoint, Checkpoint) else (checkpoint, None)
    )
    if not isinstance(directory, str | os.PathLike) or not os.fspath(directory):
        raise TypeError(f"checkpoint must be the path of a directory, not {directory!r}")
    if key is not None and not isinstance(key, str):
        raise TypeError(f"a checkpoint's key must be a string, not {key!r}")
    module = program_module(program) if key is None else None
    name, code = (program_name(program), program_fingerprints(program)) if key is None else (key, {})
    identity = Identity(name, code, {"the combiner": fingerprint(combiner, module)})
    return _Plan(parcel, combiner, os.path.abspath(directory), identity, module)


def _tasks(backend: Backend, plan: _Plan, arguments: Sequence[Any]) -> list[Task]:
    given: list[list[_Part | Parcel]] = [[] for _ in backend.devices]
    refs: list[list[Any]] = [[] for _ in backend.devices]
    for number, argument in enumerate(arguments, 1):
        if not isinstance(argument, Distributed):
            parcel = _for_workers(backend, argument, f"argument {number}")
            for own in given:
                own.append(parcel)
            continue
        sharded = argument.sharded
        sharded.check_current()
        if sharded.backend is not backend:
            raise BackendError("a run inside a worker takes only the arrays that were made there")
        make, starts = part_maker(argument), [len(own) for own in refs]
        for ref, owner in zip(sharded.refs, sharded.owners, strict=True):
            refs[owner].append(ref)
        for worker, start in enumerate(starts):
            given[worker].append(_Part(make, slice(start, len(refs[worker]))))
    return [
        Task(worker, partial(_run_peer, plan, given[worker]), refs[worker]) for worker in range(len(refs))
    ]


def _finished(results: Sequence[Any]) -> Run:
    values, counted, firsts, costs = zip(*results, strict=True)
    counters: dict[str, Any] = {}
    for own in counted:
        for name, n in own.items():
            counters[name] = counters.get(name, 0) + n
    return Run([opened(value) for value in values], counters, Trace(firsts[0], costs))


def run_alone(program: Callable[..., Any], *arguments: Any) -> Run:
    """Inside a task, `run` with this worker as the only peer, which gets the very arguments."""
    plan = _Plan(_AsIs(program), None, None, None, None)
    return _finished([_run_peer(plan, [*map(_AsIs, arguments)], Solitary())])


def run(
    program: Any,
    *arguments: Any,
    combiner: Op | None = None,
    checkpoint: str | os.PathLike[str] | Checkpoint | None = None,
) -> Run:
    """Call `program(peer, *arguments)` on every worker at once.

    `program` may also be a class or object with `bsp(peer, *arguments)`, and optionally `setup(peer)` and
    `cleanup(peer)`; each peer has its own instance. A distributed argument arrives as the peer's own rows,
    read-only, and any other as a copy of the whole.

    `combiner`, an `allreduce` operation, merges a superstep's messages for one peer on their sender.
    `checkpoint` is the directory in which `peer.save` keeps its files, and from which the run resumes.
    """
    backend = current_backend()
    plan = _plan(backend, program, combiner, checkpoint)
    return _finished(backend.run_peers(_tasks(backend, plan, arguments)))
