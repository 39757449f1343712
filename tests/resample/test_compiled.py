"""A Numba-compiled statistic gives a plain function's replicates, with no Python for each."""

import threading
from collections import namedtuple

import numba
import numpy as np
import pytest
from numba import njit

import gpudds as gd
from gpudds.resample import compiled
from tests.resample.plain import skewed
from tests.support import assert_same, run_script

N = 50
X = skewed(N)
STRATA, CLUSTERS = np.arange(N) % 3, np.arange(N) * 7 % 12
DESIGNS = [
    {},
    {"strata": STRATA},
    {"cluster": CLUSTERS},
    {"cluster": CLUSTERS, "strata": CLUSTERS % 2, "sim": "poisson"},
    {"strata": STRATA, "sim": "poisson"},
    {"strata": STRATA, "sim": "balanced"},
    {"sim": "antithetic"},
    {"importance": X[:, 2]},
]

Ends = namedtuple("Ends", "first rows")


@njit
def by_position(d, i):
    total = 0.0
    for j in range(len(i)):
        total += (j + 1) * d[i[j], 0]
    return total


@njit
def weighted(d, w):
    total = 0.0
    for j in range(len(w)):
        total += w[j] * d[j, 0]
    return total, w[3]


@njit
def with_options(d, i, column, draw, power=2):
    total = 0.0
    for j in range(len(i)):
        total += draw[j] * d[i[j], column] ** power
    return total


@njit
def fussy(d, i):
    if i[0] == 7:
        raise ValueError("seven")
    return d[i[0], 0]


@pytest.fixture
def no_python(monkeypatch):
    monkeypatch.delattr(compiled, "call_each")


def assert_as_plain(statistic, data=X, count=100, **options):
    expected = gd.boot(data, statistic.py_func, count, seed=3, **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(compiled, "call_each")
        found = gd.boot(data, statistic, count, seed=3, **options)
    assert_same(found.t0, expected.t0, rtol=1e-13)
    assert_same(found.t, expected.t, rtol=1e-13)
    assert found.names == expected.names
    return found


@pytest.mark.parametrize("options", DESIGNS, ids=lambda options: "-".join(options))
@pytest.mark.filterwarnings("ignore:importance is so uneven")
def test_every_design_and_stype(options):
    assert_as_plain(by_position, **options)
    for stype in "fw":
        assert_as_plain(weighted, stype=stype, **options)


def test_permutations_bayesian_weights_and_long_samples():
    assert_as_plain(by_position, sim="permutation", strata=STRATA)
    assert_as_plain(weighted, sim="bayesian", stype="f")
    assert_as_plain(by_position, skewed(70_000), 3)


@pytest.mark.parametrize(
    "statistic",
    [
        lambda d, i: i[0] > 20,
        lambda d, i: Ends(d[i[0], 0], len(i)),
        lambda d, i: d[i[:2]].T,
        lambda d, i: (d[i[0]], (1.0, 2, i[1])),
        lambda d, i: [i[0], i[1]],
    ],
    ids=["flag", "named tuple", "matrix", "nested", "list"],
)
def test_every_kind_of_output(statistic):
    assert_as_plain(njit(statistic))


def test_options_and_cluster_draws():
    assert_as_plain(with_options, cluster=CLUSTERS, column=1)
    assert_as_plain(with_options, cluster=CLUSTERS, column=2, power=3, sim="poisson")
    assert_as_plain(njit(lambda d, i, fitted: (fitted + d[i]).argmax()), X[:, 0], fitted=X[:, 1].copy())


def test_a_declared_signature_leaves_the_callers_data_alone():
    @njit("f8(f8[:], i8[:])")
    def spoiling(d, i):
        d[0] = 0.0
        return i[0]

    x = X[:, 0].copy()
    assert_same(gd.boot(x, spoiling, 40, seed=0).t, gd.boot(x, lambda d, i: i[0], 40, seed=0).t)
    assert_same(x, X[:, 0])
    assert gd.jackknife(x, spoiling).values[:2, 0].tolist() == [1, 0]


def test_what_compiled_code_cannot_call_still_runs():
    expected = gd.boot(X, lambda d, i: i[0], 20, seed=0).t
    for statistic, options in [
        (njit(lambda d, i: {"first": i[0]}), {}),
        (numba.jit(forceobj=True)(lambda d, i: i[0]), {}),
        (njit(lambda d, i, more: i[0]), {"m": 2}),
    ]:
        assert_same(gd.boot(X, statistic, 20, seed=0, **options).t, expected)


@pytest.mark.backends
def test_a_failure_names_its_replicate(no_python):
    firsts = gd.boot(X, njit(lambda d, i: i[0]), 40, seed=2).t[:, 0]
    [replicate] = np.flatnonzero(firsts == 7)
    with pytest.raises(gd.StatisticError, match=f"replicate {replicate} of seed 2: ValueError: seven"):
        gd.boot(X, fussy, 40, seed=2)
    with pytest.raises(gd.StatisticError, match=f"3 values on replicate {replicate} of seed 2, but 1"):
        gd.boot(X, njit(lambda d, i: i[: 3 if i[0] == 7 else 1]), 40, seed=2)


def test_workers_run_at_once_without_the_gil(no_python, monkeypatch):
    @njit
    def meet(d, i, arrived):
        """Wait, for some seconds at most, until another thread has been here."""
        if arrived[0] < 0:
            arrived[0] = 0
            return 1
        arrived[0] += 1
        for _ in range(30_000_000):
            # The generator's call makes the compiler read the flag again.
            if np.random.random() < 2 and arrived[0] > 1:  # noqa: NPY002
                return 1
        return 0

    threads, run = set(), compiled._Job.run
    monkeypatch.setattr(
        compiled._Job, "run", lambda *given: threads.add(threading.get_ident()) or run(*given)
    )
    with gd.use_backend("threads", workers=2, device="cpu"):
        assert gd.boot(X, meet, 32, arrived=np.array([-1])).t.all()
    assert len(threads) == 2


def test_a_parallel_function_is_not_entered_twice():
    script = """
        import numba, numpy as np, gpudds as gd

        @numba.njit(parallel=True)
        def total(d, i):
            found = 0.0
            for j in numba.prange(len(i)):
                found += d[i[j]]
            return found

        gd.use_backend("threads", workers=2, device="cpu")
        x = np.arange(500.0)
        print((gd.boot(x, total, 300, seed=0).t == gd.boot(x, lambda d, i: d[i].sum(), 300, seed=0).t).all())
    """
    assert run_script(script, NUMBA_THREADING_LAYER="workqueue") == "True"
