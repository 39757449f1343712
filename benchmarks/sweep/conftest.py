"""Time one case after another, and print a line for each function."""

import time
import warnings
from collections import defaultdict
from statistics import median
from typing import NamedTuple

import pytest

import gpudds as gd
from benchmarks.sweep.forms import TEN_TIMES, USUAL
from tests.support import traced_bytes

SECONDS_PER_CALL = 200e-6
SECONDS_PER_SHARD = 20e-6
"""A call may take this much longer than its peer, and this much more for each extra shard."""


GROWTH_PAIRS = [(USUAL, TEN_TIMES), ("usual", "ten times")]
"""Inputs that have no columns use the second pair of names."""


class Case(NamedTuple):
    ours: float
    peer: float
    allowance: float
    peak_bytes: int | None
    note: str

    @property
    def slower(self):
        return self.ours > self.peer + self.allowance


_cases = defaultdict(dict)


def _best_seconds(function):
    """The least of several calls, and a result. The first call compiles, so it is not counted."""
    result, times = function(), []
    # One garbage collection may take 0.15 s, so only a slower call is timed just once.
    while sum(times) < (0.1 if len(times) > 1 else 0.5) and len(times) < 50:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times), result


@pytest.fixture
def sweep(pytestconfig):
    """`sweep(name, form, ours, *peers, shards=1, note=None)` returns our result, then each peer's.

    `note` turns our result into a few words for the report, such as a count of supersteps.
    """
    if pytestconfig.getoption("targets"):
        pytest.skip("no required ratio")

    def run(name, form, ours, *peers, shards=1, note=None):
        time.sleep(0.05)  # A peer's BLAS threads spin for a while.
        with warnings.catch_warnings(action="ignore"):
            seconds, result = _best_seconds(ours)
            peak = traced_bytes(ours) if any(form in pair for pair in GROWTH_PAIRS) else None
            their_seconds, their_results = zip(*map(_best_seconds, peers), strict=True)
        allowance = SECONDS_PER_CALL + SECONDS_PER_SHARD * max(shards - gd.current_backend().workers, 0)
        _cases[name][form] = Case(seconds, min(their_seconds), allowance, peak, note(result) if note else "")
        return result, *their_results

    return run


def _described(form, case):
    return f"{form} ({case.ours * 1e3:.3g}, {case.peer * 1e3:.3g}{case.note and f'; {case.note}'})"


def _growth(cases):
    pair = next((pair for pair in GROWTH_PAIRS if set(pair) <= cases.keys()), None)
    if pair is None:
        return ""
    usual, large = (cases[form] for form in pair)
    return f"{large.ours / usual.ours:.2g}x; {usual.peak_bytes / 1e6:.1f} to {large.peak_bytes / 1e6:.1f} MB"


def pytest_terminal_summary(terminalreporter, config):
    """With -v, every case is listed, and not only the slower ones and those with a note."""
    if not _cases:
        return
    write = terminalreporter.write_line
    every = [case for cases in _cases.values() for case in cases.values()]
    terminalreporter.section(f"slower than the peer in {sum(c.slower for c in every)} of {len(every)} cases")
    write("| Function | Median ratio | Ten times the rows | Slower on (our ms, the peer's) | Others |")
    write("|---" * 5 + "|")
    for name, cases in _cases.items():
        ratio = median(case.peer / case.ours for case in cases.values())
        slower = [_described(form, case) for form, case in cases.items() if case.slower]
        others = [
            _described(form, case)
            for form, case in cases.items()
            if not case.slower and (case.note or config.option.verbose > 0)
        ]
        write(f"| {name} | {ratio:.3g}x | {_growth(cases)} | {'; '.join(slower)} | {'; '.join(others)} |")
