"""Time gpudds beside its peers, and print the ratios.

A benchmark is a test that takes `race` and calls it once. Each work's contestants are the test's parameters;
a name that starts with "gpudds" is ours, and the others are peers.
"""

import time
from collections import defaultdict
from typing import NamedTuple

import pytest

from tests.support import traced_bytes

PAUSE_SECONDS = 0.3
"""An idle BLAS or OpenMP thread spins for a while, and would steal a core from the next case."""

SECONDS_PER_CASE = 1.0


class Entry(NamedTuple):
    name: str
    seconds: float
    first_seconds: float
    peak_bytes: int | None
    required: float | None


_races = defaultdict(list)
_figures = []


def pytest_addoption(parser):
    parser.addoption("--targets", action="store_true", help="skip the races that have no required ratio")


@pytest.fixture
def race(benchmark, pytestconfig):
    """`race(work, name, function, required=None, memory=True)` times `function` and returns its result.

    `required` is the least ratio of the fastest peer's time to ours.
    """

    def run(work, name, function, required=None, memory=True):
        if required is None and pytestconfig.getoption("targets"):
            pytest.skip("no target")
        start = time.perf_counter()
        result = function()
        first = time.perf_counter() - start
        peak = traced_bytes(function) if memory and first < 5 else None
        time.sleep(PAUSE_SECONDS)
        start = time.perf_counter()
        function()
        once = time.perf_counter() - start
        benchmark.group = work
        benchmark.extra_info.update(first_seconds=first, peak_bytes=peak)
        benchmark.pedantic(function, rounds=min(max(int(SECONDS_PER_CASE / once), 3 if once < 3 else 1), 500))
        seconds = benchmark.stats.stats.median if benchmark.stats else once
        _races[work].append(Entry(name, seconds, first, peak, required))
        return result

    return run


@pytest.fixture
def report():
    """`report(what, figure)` prints a measured figure that is not a race, such as a rate or a size."""
    return lambda what, figure: _figures.append((what, figure))


def _cells(entry):
    peak = "" if entry.peak_bytes is None else f"{entry.peak_bytes / 1e6:.1f}"
    return f"{entry.name} | {entry.seconds * 1e3:.4g} | {peak}"


def pytest_terminal_summary(terminalreporter):
    write = terminalreporter.write_line
    terminalreporter.section("median times against the fastest peer")
    write("| Work | Ours | ms | MB | Fastest peer | ms | MB | Ratio | Required | First call, ms |")
    write("|---" * 10 + "|")
    for work, entries in _races.items():
        peers = [entry for entry in entries if not entry.name.startswith("gpudds")]
        best = min(peers, key=lambda entry: entry.seconds, default=None)
        for ours in (entry for entry in entries if entry not in peers):
            ratio = best and best.seconds / ours.seconds
            missed = " MISSED" * bool(ratio and ours.required and ratio < ours.required)
            against = f"{_cells(best)} | {ratio:.3g}x" if best else " | | | "
            required = f"{ours.required:.3g}x{missed}" if ours.required else ""
            write(f"| {work} | {_cells(ours)} | {against} | {required} | {ours.first_seconds * 1e3:.4g} |")
    for what, figure in _figures:
        write(f"{what}: {figure}")
