"""One run of a pipeline: a thread for the source and one for each stage, joined by bounded queues."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from math import sqrt
from queue import SimpleQueue
from time import perf_counter
from typing import Any

from gpudds.runtime.errors import Cancelled
from gpudds.runtime.waiting import next_from
from gpudds.runtime.worker import current_device, execute, inside_worker
from gpudds.stream.balancing import Stage, balance, spans_of
from gpudds.stream.reuse import ReuseCheck
from gpudds.stream.sketch import Sketch

TIMED_ITEMS = 3
"""The items that go through the steps one at a time, to find their costs. The first may compile."""

STOP_SECONDS = 1.0
"""How long a stopped run waits for the item that the source is working on."""


Sink = Callable[[Any], None]


@dataclass(frozen=True)
class Step:
    name: str
    function: Callable[[Any], Any]
    sketch: Sketch[Any] | None


@dataclass(slots=True)
class Parcel:
    """An item on its way, with each sketch as it was just after the item."""

    number: int
    value: Any
    sketches: list[Sketch[Any]] = field(default_factory=list)


@dataclass
class _End:
    error: BaseException | None = None


class _Queue:
    """Unlike `queue.Queue`, it can be closed, which wakes whoever waits on it."""

    def __init__(self, capacity: int) -> None:
        self._messages: SimpleQueue[Parcel | _End] = SimpleQueue()
        self._room: SimpleQueue[None] = SimpleQueue()
        self._capacity, self._sent, self.closed = capacity, 0, False

    def wait_for_room(self) -> None:
        self._sent += 1
        if self._sent > self._capacity and not self.closed:
            self._room.get()
        if self.closed:
            raise Cancelled

    def put(self, message: Parcel | _End) -> None:
        self._messages.put(message)

    def get(self) -> Parcel | _End:
        message = next_from(self._messages)
        if self.closed:
            raise Cancelled
        self._room.put(None)
        return message

    def close(self) -> None:
        self.closed = True
        self._room.put(None)
        self._messages.put(_End())


class _Timer:
    """A stage's steps, with the running moments of their time."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps, self._moments = steps, (0, 0.0, 0.0)

    def apply(self, parcel: Parcel) -> float:
        start = perf_counter()
        for step in self.steps:
            try:
                result = step.function(parcel.value)
            except BaseException as error:
                error.add_note(f"in the pipeline's step {step.name}, on item {parcel.number}")
                raise
            if step.sketch is None:
                parcel.value = result
            else:
                parcel.sketches.append(step.sketch.copy())
        seconds, (items, mean, squares) = perf_counter() - start, self._moments
        change = seconds - mean
        self._moments = items + 1, mean + change / (items + 1), squares + change**2 * items / (items + 1)
        return seconds

    def stage(self) -> Stage:
        items, mean, squares = self._moments
        return Stage([step.name for step in self.steps], mean, sqrt(squares / max(items - 1, 1)))


def _thread(name: str, work: Callable[..., None], *arguments: Any) -> threading.Thread:
    """It has the caller's context variables, such as NumPy's error settings.

    One started by a worker is that worker too. Otherwise it would hand work to the worker that waits for it.
    """
    call = (
        partial(execute, current_device(), work, arguments) if inside_worker() else partial(work, *arguments)
    )
    thread = threading.Thread(target=copy_context().run, args=(call,), name=name, daemon=True)
    thread.start()
    return thread


class Run:
    """An error travels down the queues like an item, so the items before it finish, as in a plain loop.

    The last stage gives its results to any `sink`, which spares the caller a wake-up for each.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        capacity: int,
        stages: int,
        costs: Sequence[float] | None,
        sink: Sink | None,
    ) -> None:
        self._steps, self._capacity, self._wanted, self._sink = steps, capacity, stages, sink
        self._queues, self._threads = [_Queue(capacity)], list[threading.Thread]()
        self._costs = [1.0] * len(steps) if costs is None and stages in (1, len(steps)) else costs
        self._times: list[list[float]] = []
        self._stopped, self._all_read = False, threading.Event()
        self.timers = [_Timer([step]) for step in steps]
        self.latest = 0, [step.sketch.copy() for step in steps if step.sketch]
        """The number of items that have passed every step, and the sketches after just those."""

    def start(self, source: Iterator[Any]) -> None:
        self._reader = _thread("gpudds-source", self._read, source, self._queues[0])

    def _parcels(self, source: Iterator[Any]) -> Iterator[Parcel]:
        numbers, end = count(), object()
        while not self._stopped and (value := next(source, end)) is not end:
            yield Parcel(next(numbers), value)

    def _read(self, source: Iterator[Any], out: _Queue) -> None:
        end, check = _End(), ReuseCheck("the source")
        try:
            out.wait_for_room()
            for parcel in self._parcels(source):
                check(parcel.value)
                out.put(parcel)
                out.wait_for_room()
        except BaseException as error:
            end = _End(error)
        out.put(end)
        self._all_read.set()

    def _work(self, number: int) -> None:
        timer, inbox, out = self.timers[number], self._queues[number], self._queues[number + 1]
        check = ReuseCheck(f"the step {' or '.join(step.name for step in timer.steps)}")
        try:
            while isinstance(message := inbox.get(), Parcel):
                given = message.value
                timer.apply(message)
                if number == len(self.timers) - 1:
                    self.latest = message.number + 1, message.sketches
                    if self._sink:
                        self._sink(message.value)
                        continue
                elif message.value is not given:
                    check(message.value)
                out.wait_for_room()
                out.put(message)
        except BaseException as error:
            message = _End(error)
            for queue in self._queues[: number + 1]:
                queue.close()
        out.put(message)

    def _start_stages(self, costs: Sequence[float]) -> None:
        spans = spans_of(balance(costs, self._wanted), len(self._steps))
        self.timers = [_Timer(self._steps[span.start : span.stop]) for span in spans]
        self._queues += [_Queue(self._capacity) for _ in spans]
        for number in range(len(spans)):
            self._threads.append(_thread(f"gpudds-stage-{number}", self._work, number))

    def next(self) -> Parcel | None:
        """The next finished item that has not gone to the sink, or None at the end."""
        if self._costs is not None and not self._threads:
            self._start_stages(self._costs)
        message = self._queues[-1].get()
        if isinstance(message, _End):
            if message.error is not None:
                raise message.error
            return None
        if self._costs is None:
            self._times.append([timer.apply(message) for timer in self.timers])
            self.latest = message.number + 1, message.sketches
            if len(self._times) == TIMED_ITEMS:
                self._costs = [min(times) for times in zip(*self._times, strict=True)]
        return message

    def _end_without_source(self) -> None:
        if not self._all_read.wait(STOP_SECONDS):
            self._queues[0].put(_End())

    def stop(self) -> None:
        if not self._stopped:
            self._stopped = True
            _thread("gpudds-stop", self._end_without_source)

    def close(self) -> None:
        """Wait for the steps in progress. The source may be blocked for good, so it gets only a moment."""
        for queue in self._queues:
            queue.close()
        with suppress(RuntimeError):  # The garbage collector may close an abandoned run from its own thread.
            for thread in self._threads:
                thread.join()
            self._reader.join(0.1)


class SerialRun(Run):
    """A plain loop in the calling thread, for processes that must all make their calls in the same order."""

    def start(self, source: Iterator[Any]) -> None:
        self._unread, self.timers = self._parcels(source), [_Timer(self._steps)]

    def next(self) -> Parcel | None:
        if parcel := next(self._unread, None):
            self.timers[0].apply(parcel)
            self.latest = parcel.number + 1, parcel.sketches
        return parcel

    def stop(self) -> None:
        self._stopped = True

    def close(self) -> None:
        """No thread was started."""
