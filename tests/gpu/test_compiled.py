"""A user's compiled statistic compiles for the card, and gives the CPU's replicates there."""

import contextlib
from importlib import import_module

import numpy as np
import pytest
from numba import njit

import gpudds as gd
from gpudds.resample import compiled
from gpudds_kernels import resampling
from gpudds_kernels.common.outputs import form_of
from gpudds_kernels.cuda import compiler, launch, statistic
from tests.gpu.test_compile import pretend_driver
from tests.resample.test_compiled import CLUSTERS, DESIGNS, X, by_position, fussy, weighted, with_options
from tests.support import assert_same

PRIMITIVES = dict(vars(compiler))
F8, I8 = np.dtype("f8"), np.dtype("i8")


@njit(nogil=True, fastmath=True)
def of_a_vector(d, i):
    return max(d[i[0]], d[i[-1]]), d[i[1]]


@njit
def allocating(d, i):
    return np.median(d[i])


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize(
    ("function", "output", "ndim", "types", "options"),
    [
        (by_position, 0.0, 2, (F8, I8), ()),
        (fussy, 0.0, 2, (F8, I8), ()),
        (weighted, (0.0, 1), 2, (F8, I8), ()),
        (weighted, (0.0, 1.0), 2, (np.dtype("i2"), F8), ()),
        (of_a_vector, (0.0, 0.0), 1, (np.dtype("f4"), I8), ()),
        (with_options, 0.0, 2, (F8, I8), (1, 2)),
    ],
)
def test_it_compiles(function, output, ndim, types, options, capability, monkeypatch):
    pretend_driver(monkeypatch)
    made = statistic.statistic_kernel(
        function, form_of(output), bool(options), ndim, options[:1], options[1:]
    )
    assert made.compile(statistic.signature(*types, bool(options)), capability).cubin.startswith(b"\x7fELF")


def test_an_exception_ends_a_thread_and_not_the_launch(monkeypatch):
    pretend_driver(monkeypatch)
    made = statistic.statistic_kernel(fussy, "scalar", False, 2, (), ())
    ptx = compiler.link(made.function, statistic.signature(F8, I8, False), 90, made.threads, "ptx")[0]
    assert b"st.global" in ptx
    assert b"trap" not in ptx


@pytest.fixture
def on_host(cupy, monkeypatch):
    """The replicates that the host computed. On pretend GPUs, a user's kernel must really compile first."""
    listed, numbers, run = launch._binary, [], compiled._Job._on_host
    known = set()

    def binary(kernel, signature, capability):
        if kernel.function.__name__ != "apply_statistic":
            return listed(kernel, signature, capability)
        if (kernel, signature) not in known:
            with pytest.MonkeyPatch.context() as patch:
                pretend_driver(patch)
                for name in import_module("tests.gpu.executor").TWINS:
                    patch.setattr(compiler, name, PRIMITIVES[name])
                kernel.compile(signature, capability)
            known.add((kernel, signature))
        return compiler.Binary("", (Silent(kernel), signature), "")

    if not hasattr(listed, "cache_clear"):
        monkeypatch.setattr(launch, "_binary", binary)
    monkeypatch.setattr(compiled._Job, "_on_host", lambda job, own: numbers.extend(own) or run(job, own))
    return numbers


class Silent:
    """A kernel whose threads end at an exception, as a card's do."""

    def __init__(self, kernel):
        self.kernel, self.threads = kernel, kernel.threads

    def function(self, *arguments):
        with contextlib.suppress(ValueError):
            self.kernel.function(*arguments)


def on_both(on_host, function, data=X, **options):
    results = []
    for device in ("cpu", "cuda"):
        on_host.clear()
        with gd.use_backend("threads", workers=1, device=device):
            results.append(gd.boot(data, function, 35, seed=1, **options).t)
    assert_same(*results, rtol=1e-13)


@pytest.mark.parametrize("n", [2, 37, 2100])
def test_the_device_makes_the_hosts_indices(cupy, n):
    replicates = np.array([7, 0, 1 << 31])
    expected = resampling.ordinary_indices(np.array([0, n]), (1, 2), replicates)
    assert_same(statistic.ordinary_indices(n, (1, 2), replicates).get().T, expected)


@pytest.mark.parametrize("options", DESIGNS[:4], ids=lambda options: "-".join(options))
def test_every_design_runs_on_the_device(on_host, options):
    on_both(on_host, by_position, **options)
    assert not on_host


def test_weights_options_and_vectors(on_host, monkeypatch):
    monkeypatch.setattr(statistic, "MOST_INDICES", 20 * len(X))
    monkeypatch.setattr(statistic, "LEAST_REPLICATES", 20)
    for function, options in [
        (weighted, {"stype": "w", "sim": "poisson"}),
        (with_options, {"cluster": CLUSTERS, "column": 1}),
        (of_a_vector, {"data": X[:, 0].astype("f4")}),
    ]:
        on_both(on_host, function, **options)
        assert not on_host


def test_what_does_not_compile_there_runs_on_the_cpu(on_host):
    on_both(on_host, allocating, X[:, 0])
    assert len(on_host) == 35


def test_a_failure_on_the_device_names_its_replicate(on_host):
    [replicate] = np.flatnonzero(gd.boot(X, lambda d, i: i[0], 40, seed=2).t == 7)
    message = f"replicate {replicate} of seed 2: ValueError: seven"
    with gd.use_backend("threads", workers=1, device="cuda"), pytest.raises(gd.StatisticError, match=message):
        gd.boot(X, fussy, 40, seed=2)
    assert on_host == [replicate]
