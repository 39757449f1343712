"""Kernels against the reference interpreter and against NumPy."""

import math
import runpy

import numpy as np
import pytest

import gpudds as gd
from examples import compaction, matrix_product, radix_sort, run_length, sample_sort, stencil
from gpudds.bsp.kernels import temporaries
from gpudds_kernels.cpu import scatter, supersteps
from gpudds_kernels.supersteps import Source
from tests.bsp import uncompiled
from tests.bsp.generated import check_generated
from tests.bsp.reference import function_from, interpret
from tests.support import ROOT, assert_same, peak_bytes

LARGE = 100_003


@pytest.fixture
def plain(monkeypatch):
    uncompiled.run_uncompiled(monkeypatch)


@pytest.mark.parametrize("first", range(0, 120, 20))
def test_generated_programs(plain, first):
    for seed in range(first, first + 20):
        check_generated(seed, size=(1, 2, 17, 24)[seed % 4])


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_generated_programs_compiled(monkeypatch, seed):
    uncompiled.with_small_interiors(monkeypatch)
    check_generated(seed, size=70, length=3)


@pytest.mark.parametrize("size", [0, 1, 37, LARGE])
def test_kernel_examples(size):
    x = np.random.default_rng(size).integers(0, 40, size)
    assert_same(compaction.above(x, 19), x[x > 19])
    assert_same(radix_sort.radix_sort(x), np.sort(x))
    values, lengths = run_length.encode(x // 20)
    assert_same(np.repeat(values, lengths), x // 20)
    assert np.diff(values).all()
    assert_same(run_length.decode(values, lengths), x // 20)
    u = x / 7
    for _ in range(3):
        u = 0.25 * np.r_[u[:1], u[:-1]] + 0.5 * u + 0.25 * np.r_[u[1:], u[-1:]]
    assert_same(stencil.smooth(x / 7, 3), u)


@pytest.mark.parametrize(("dtype", "vectors"), [("f4", True), ("i2", True), ("u8", False)])
def test_compaction_of_each_width(monkeypatch, dtype, vectors):
    monkeypatch.setattr(scatter, "_HAS_COMPRESS", scatter._HAS_COMPRESS and vectors)
    x = np.random.default_rng(0).integers(0, 99, LARGE).astype(dtype)
    for threshold in (-1, 30, 97, 99):
        assert_same(compaction.above(x, threshold), x[x > threshold])


@pytest.mark.backends
def test_peer_examples():
    rng = np.random.default_rng(0)
    for x in (rng.integers(0, 9, 500), rng.normal(size=2), np.zeros(0)):
        assert_same(sample_sort.sample_sort(x), np.sort(x))
    a, b = rng.normal(size=(13, 7)), rng.normal(size=(7, 5))
    assert_same(matrix_product.matrix_product(a, gd.asarray(b, shards=(5, 0, 2))), a @ b, atol=1e-13)


@pytest.mark.backends
def test_a_peer_calls_a_kernel_from_a_notebook():
    kernel = gd.bsp.kernel(function_from("def program(t, x):\n    return t.reduce(x[t.rank])"))
    run = gd.bsp.run(lambda peer, part: kernel.spawn(len(part))(part), gd.asarray(np.arange(40), shards=2))
    assert sum(run.values) == 780


def test_the_manual_and_the_scripts_run(plain, tmp_path, capsys):
    blocks = (ROOT / "docs/kernels.md").read_text().split("```")
    (tmp_path / "manual.py").write_text("".join(b[6:] for b in blocks if b.startswith("python")))
    runpy.run_path(str(tmp_path / "manual.py"))
    assert capsys.readouterr().out == next(b for b in blocks if b.startswith("text"))[5:]
    for script in sorted((ROOT / "examples").glob("*.py")):
        if "gd.bsp.kernel" in script.read_text():
            runpy.run_path(str(script), run_name="__main__")
            assert capsys.readouterr().out.startswith("[")


def test_results_do_not_depend_on_the_workers(monkeypatch):
    monkeypatch.setattr(supersteps, "LEAST_SECONDS_EACH", 1e-9)

    @gd.bsp.kernel
    def program(t, x, sums, winners):
        winner = -1.0
        for turn in range(2):
            t.put((t.rank + turn) % 3, winner, x[t.rank] + turn)
        sums[t.rank] = t.scan(x[t.rank])
        winners[t.rank] = winner
        return t.reduce(x[t.rank])

    x, results = np.random.default_rng(0).normal(size=LARGE) * 1e6, set()
    for workers in (1, 2, 5):
        sums, winners = np.empty((2, LARGE))
        with gd.use_backend("threads", workers=workers, device="cpu"):
            total = program.spawn(LARGE)(x, sums, winners)
        results.add((total, sums.tobytes(), winners.tobytes()))
    assert len(results) == 1
    assert total == pytest.approx(math.fsum(x), abs=1e-4)
    assert_same(sums, np.cumsum(x) - x, atol=1e-3)
    assert winners[:4].tolist() == [x[-1], x[-1] + 1, x[-2], -1]


@pytest.mark.parametrize(
    "body",
    [
        "v = t.rank; t.put(0, v, 9); out[t.rank] = t.scan(v) * 100 + v",
        "v = x[t.rank]; t.put(1, v, -5); t.barrier(); v += t.get(1, v); out[t.rank] = v",
        "v = x[t.rank]; t.barrier(); v += 1; t.barrier(); out[t.rank] = v + x[t.rank]",
        "v = x[t.rank]; t.barrier(); x[t.rank] = 0; t.barrier(); out[t.rank] = v",
        "v = t.rank + 10 * t.fork(2); out[t.rank] = v",
        "n = t.size; t.kill(x[t.rank] > 3); out[t.rank] = n - t.size",
        "k = 4; t.barrier(); k = 5; out[t.rank] = t.get(2, k); return k",
        "v = t.scan(t.scan(x[t.rank])) + t.scan(1); out[t.rank] = v",
        "if x[t.rank] > 3: v = 7\nt.barrier()\nif x[t.rank] > 4: out[t.rank] = v",
        "if len(x) == 0: return\nt.barrier()\nif t.rank > 2: return\nout[t.rank] = 1",
        "for _ in range(2):\n t.barrier()\n if t.rank % 2: continue\n out[t.rank] += 1",
        "for k in range(9, 0, -x[1]):\n out[t.rank] += k\n if k < 3: t.barrier()",
        "b = 0\nwhile 1 << b < t.size: b += 1\nfor _ in range(b): out[t.rank] += t.scan(1)",
        "if t.rank == 0: out[0] = 2\nt.barrier()\nfor _ in range(out[0]): x[t.rank] += t.reduce(1)",
        "v = x[t.rank]; out[t.rank] = round(v / 2) + math.floor(math.sqrt(v) * 9) + v ** 2 * 2 ** -1 * 4",
    ],
)
def test_corner_cases_agree_with_the_interpreter(plain, body):
    function = function_from("def program(t, x, out):\n " + body.replace("\n", "\n "))
    ours, theirs = ([np.array([5, 1, 4, 2, 6, 3]), np.zeros(12, int)] for _ in range(2))
    assert gd.bsp.kernel(function).spawn(6)(*ours) == interpret(function, 6, *theirs)
    assert_same(ours[0], theirs[0])
    assert_same(ours[1], theirs[1])


def centred(t, value, scale=1):
    mean = t.reduce(value) / t.size
    return (value - mean) * scale, mean


def test_helpers_with_barriers_and_arrays_of_any_layout():
    @gd.bsp.kernel
    def program(t, x, out, *, column=1):
        out[t.rank, 0], mean = centred(t, x[t.rank][column], scale=2)
        out[t.rank, -1] = np.sqrt(x[t.rank, 0] * 0.1)
        return mean, x.shape[1]

    x, out = np.arange(24, dtype="f4").reshape(8, 3)[::-2], np.zeros((4, 2), order="F")
    assert program.spawn(4)(x, out) == (13.0, 3)
    assert_same(out, np.c_[2 * (x[:, 1] - 13), np.sqrt(x[:, 0] * 0.1)].astype(float))


def test_reductions_of_no_threads_and_of_nan(plain):
    @gd.bsp.kernel
    def program(t, x):
        v = x[t.rank]
        t.kill(v < 0)
        return t.reduce(v), t.reduce(v, "prod"), t.reduce(v, "min"), t.reduce(v, op="max"), t.reduce(v, "all")

    assert program.spawn(2)([-1.0, -2.0]) == (0, 1, math.inf, -math.inf, True)
    assert program.spawn(3)([2.0, -2.0, 3.0]) == (5, 6, 2, 3, True)
    assert np.isnan(program.spawn(3)([2.0, math.nan, 3.0])[:4]).all()


def test_a_superstep_takes_as_many_cores_as_its_last_run_would_have_kept_busy(monkeypatch):
    ticks = iter([0, 1e-5, 0, 1e-3])
    monkeypatch.setattr(supersteps, "perf_counter", lambda: next(ticks))
    step = supersteps.Superstep(lambda *arguments: None, Source((), ("pass",)))
    step.timed(0, 25, 4000)
    assert step.cores_for(100_000) == 0
    step.timed(0, 25, 4000)
    assert step.cores_for(105_000) == 10
    assert supersteps.Superstep(print, Source((), ("while True:",))).cores_for(7) == 7


def test_dead_temporaries_are_used_again():
    x, out = np.ones(LARGE), np.empty(LARGE)
    assert peak_bytes(lambda: stencil.diffuse.spawn(LARGE)(x, out, 30)) < 2.2 * x.nbytes
    pool = temporaries.Temporaries(np)
    first, address = pool.take(8, "f8"), pool.take(8, "f8").ctypes.data
    assert pool.take(16, "i4").ctypes.data == address != first.ctypes.data


def test_later_cells_can_define_a_helper_and_change_a_global(plain):
    function = function_from("def program(t):\n    return t.reduce(weight(t.rank))")
    total = gd.bsp.kernel(function)
    weight = function_from("def weight(rank):\n    return rank * FACTOR", "weight", FACTOR=2)
    function.__globals__["weight"] = weight
    assert total.spawn(4)() == 12
    weight.__globals__["FACTOR"] = 0.5
    assert total.spawn(4)() == 3
