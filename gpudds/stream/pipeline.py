"""Steps that run as concurrent stages."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from gpudds.runtime.arguments import checked_integer, checked_number
from gpudds.runtime.errors import GpuddsError
from gpudds.runtime.in_step import InStep
from gpudds.runtime.selection import current_backend
from gpudds.stream.balancing import Stage
from gpudds.stream.runs import Run, SerialRun, Sink, Step
from gpudds.stream.sketch import Sketch


class Snapshot(NamedTuple):
    """Copies of a pipeline's sketches, in order, after exactly the first `items` items of the run."""

    items: int
    sketches: tuple[Any, ...]


def _step(given: Any) -> Step:
    owner = getattr(given, "__self__", None)
    sketch = owner if isinstance(owner, Sketch) and given == owner.update else given
    if isinstance(sketch, Sketch):
        return Step(f"{type(sketch).__name__}.update", sketch.update, sketch)
    if not callable(given):
        raise TypeError(f"a step must be a function or a sketch, not {given!r}")
    named = given.func if isinstance(given, partial) else given
    return Step(getattr(named, "__name__", type(named).__name__), given, None)


class Pipeline:
    """Pass each item of a source through `steps`, in order, with the stages running at once in threads.

    A step is a function, whose result goes to the next step, or a sketch, which is updated with the item and
    passes it on. At most `capacity` items wait before each stage, so a slow one holds back the source. Steps
    overlap only while they release the GIL, as NumPy, gpudds and input and output mostly do.
    """

    def __init__(self, steps: Iterable[Any], *, capacity: int = 4) -> None:
        self._steps, self.capacity = list(map(_step, steps)), checked_integer("capacity", capacity, 1)
        if not self._steps:
            raise ValueError("a pipeline needs at least one step")
        sketches = [id(step.sketch) for step in self._steps if step.sketch]
        if len(set(sketches)) < len(sketches):
            raise ValueError(
                "a sketch must be one step only, or its batches would come in no fixed order; "
                "use two sketches and merge them"
            )
        self._run: Run | None = None
        self._busy = threading.Lock()

    def _planned(self, stages: int | None, costs: Sequence[float] | None) -> tuple[int, list[float] | None]:
        steps = len(self._steps)
        checked = None if costs is None else [checked_number("a cost", cost, 0) for cost in costs]
        if checked is not None and stages is None:
            raise ValueError("costs decide which steps are joined, so stages must be given too")
        if checked is not None and len(checked) != steps:
            raise ValueError(f"costs must have one number for each of the {steps} steps, not {len(checked)}")
        return steps if stages is None else min(checked_integer("stages", stages, 1), steps), checked

    @contextmanager
    def _running(
        self, source: Iterator[Any], stages: int, costs: list[float] | None, sink: Sink | None = None
    ) -> Iterator[Run]:
        if not self._busy.acquire(blocking=False):
            raise GpuddsError("this pipeline is already running")
        try:
            kind = SerialRun if isinstance(current_backend(), InStep) else Run
            run = self._run = kind(self._steps, self.capacity, stages, costs, sink)
            run.start(source)
            try:
                yield run
            finally:
                run.close()
        finally:
            self._busy.release()

    def run(
        self, source: Iterable[Any], stages: int | None = None, *, costs: Sequence[float] | None = None
    ) -> list[Any]:
        """Run to the source's end, and return the last step's results. If that is a sketch, none are kept.

        By default each step is a stage. For fewer `stages`, the first three items are timed, unless `costs`
        are given, and `balance` joins the steps. The source and the steps work ahead, so they must not reuse
        a buffer. If one of them raises, earlier items finish, and then that error is raised. Inside `gd.spmd`
        the steps run in turn in the calling thread.
        """
        results: deque[Any] = deque(maxlen=None if self._steps[-1].sketch is None else 0)
        try:
            with self._running(iter(source), *self._planned(stages, costs), results.append) as run:
                while parcel := run.next():
                    results.append(parcel.value)
            return list(results)
        finally:
            results.clear()  # The pipeline keeps its last run, and that its sink.

    def stream(
        self, source: Iterable[Any], stages: int | None = None, *, costs: Sequence[float] | None = None
    ) -> Iterator[Any]:
        """`run`, yielding each result as it is ready. Closing the iterator ends the run."""
        running = self._running(iter(source), *self._planned(stages, costs))

        def results() -> Iterator[Any]:
            with running as run:
                while parcel := run.next():
                    yield parcel.value

        return results()

    def stop(self) -> None:
        """From any thread: end the run as if the source had ended. The items already read finish.

        So does the one that the source is working on, unless that takes more than another second.
        """
        if self._run:
            self._run.stop()

    def snapshot(self) -> Snapshot:
        """From any thread: the sketches, all after the same items. No step waits for this or a query."""
        run = self._run
        items, sketches = run.latest if run else (0, [step.sketch for step in self._steps if step.sketch])
        return Snapshot(items, tuple(sketch.copy() for sketch in sketches))

    @property
    def stages(self) -> list[Stage]:
        """The stages of the present or the last run, with their measured costs."""
        return [timer.stage() for timer in self._run.timers] if self._run else []

    def __repr__(self) -> str:
        return f"<Pipeline: {' -> '.join(step.name for step in self._steps)}>"
