"""How whole jobs start and end."""

import json
import signal

import pytest

from tests.backends.mpi_jobs import finished, mpiexec, on_this_machine, output, source, started
from tests.backends.namespaces import LINK


@pytest.mark.parametrize("ranks", [None, 1, 3])
def test_the_environment_selects_mpi_and_one_rank_goes_on(ranks):
    mpiexec()
    script = """
        import gpudds as gd
        try:
            print(gd.asarray([1, 2, 3], shards=3).collect(), gd.current_backend().workers)
        finally:
            print("finally")
        for _ in range(2):
            with gd.use_backend("mpi"):
                print(gd.bsp.run(lambda peer: peer.allreduce(1)).values[0])
        gd.shutdown()
        print(gd.current_backend().name)
    """
    done = finished(on_this_machine(ranks) if ranks else [], source(script), GPUDDS_BACKEND="mpi")
    count = ranks or 1
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines() == [f"[1 2 3] {count}", "finally", str(count), str(count), "mpi"]


PREAMBLE = "import os, sys, time; import gpudds as gd; from mpi4py import MPI; world = MPI.COMM_WORLD\n"
DRIVER = PREAMBLE + "gd.use_backend('mpi')\n"
SPMD = PREAMBLE + "with gd.spmd(world):\n    "
STUCK = """
import signal
from gpudds.runtime.backend import Task
from gpudds.runtime.mpi import driver
driver.STOP_SECONDS = 0.1
os.kill(gd.current_backend().run([Task(1, os.getpid)])[0], signal.SIGSTOP)
"""


@pytest.mark.parametrize(
    ("script", "status", "printed"),
    [
        pytest.param(DRIVER + "sys.exit(3)", 3, "", id="exit"),
        pytest.param(DRIVER + "1 / 0", 1, "ZeroDivisionError", id="error"),
        pytest.param(
            DRIVER + "MPI.Finalize(); time.sleep(0.3); gd.use_backend('mpi')",
            1,
            "been finalized",
            id="finalize",
        ),
        pytest.param(
            DRIVER + STUCK + "MPI.Finalize()", 1, "aborting the job", id="finalize past a stuck rank"
        ),
        pytest.param(
            SPMD + "1 / 0 if world.rank else world.Barrier()", 1, "ZeroDivisionError", id="spmd error"
        ),
        pytest.param(SPMD + "sys.exit(3) if world.rank else world.Barrier()", 3, "", id="spmd exit"),
    ],
)
def test_the_scripts_end_is_the_jobs(script, status, printed):
    done = finished(on_this_machine(2), source(script), timeout=60)
    assert done.returncode == status, done.stderr
    assert printed in done.stderr


def test_mpi_that_has_not_been_started_is_refused():
    mpiexec()
    done = finished([], source("import gpudds as gd; gd.spmd()"), MPI4PY_RC_INITIALIZE="0")
    assert "BackendError: MPI has not been started" in done.stderr


@pytest.mark.parametrize(
    ("victim", "death"), [(0, "os._exit(1)"), (1, "os.kill(os.getpid(), 9)"), (1, "os._exit(1)")]
)
def test_a_dead_rank_ends_the_job(victim, death):
    script = (
        DRIVER + f"gd.bsp.run(lambda peer: {death} if peer.rank == {victim} else peer.sync()); print('on')"
    )
    done = finished(on_this_machine(2), source(script), timeout=60)
    assert done.returncode != 0
    assert "on" not in done.stdout.splitlines()


def test_ctrl_c_at_mpiexec_stops_the_work_and_reaches_the_script():
    script = """
        import signal, time
        import gpudds as gd

        def program(peer):
            peer.sync()
            if peer.rank == 0:
                print("working", flush=True)
            time.sleep(3600)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        gd.use_backend("mpi", workers=2)
        try:
            gd.bsp.run(program)
        except KeyboardInterrupt:
            gd.use_backend("mpi")
            print("then", gd.bsp.run(lambda peer: peer.rank).values)
    """
    with started(on_this_machine(3), source(script)) as job:
        assert job.stdout.readline() == "working\n"
        job.send_signal(signal.SIGINT)
        out, err = job.communicate(timeout=60)
    assert "then [0, 1, 2]" in out, out + err


def test_pretend_gpus_are_shared_in_turn_and_their_arrays_travel_through_the_host():
    pytest.importorskip("cupy")
    pytest.importorskip("greenlet")
    script = """
        import numpy as np
        import gpudds as gd
        from tests.gpu.pretend import pretend_gpus

        def program(peer, part):
            peer.send((peer.rank + 1) % 3, part)
            peer.sync()
            return peer.messages[0].device.id, peer.messages[0].get().tolist()

        with pretend_gpus() as cupy:
            cupy.ndarray.__reduce_ex__ = None  # No device array may reach pickle.
            with gd.spmd(device="cuda"):
                x = gd.from_local(np.ones(2)).repartition((1, 4, 1))
                assert x.local().device.id == gd.current_backend().rank % 2
            gd.use_backend("mpi", device="cuda")
            x = gd.asarray(cupy.asarray(np.arange(6)), shards=3).repartition((3, 1, 2))
            print(x.devices, x.collect(), gd.bsp.run(program, x).values)
    """
    assert output(on_this_machine(3), source(script)) == (
        "('cuda:0', 'cuda:1', 'cuda:0') [0 1 2 3 4 5] [(0, [4, 5]), (1, [0, 1, 2]), (0, [3])]\n"
    )


def test_three_hosts_trade_shards_and_messages_past_the_driver(hosts, tmp_path):
    shell = tmp_path / "shell"
    cases = "".join(
        f'{host.address}) shift; exec ip netns exec {host.namespace} sh -c "$*";;\n' for host in hosts
    )
    shell.write_text(f'#!/bin/sh\ncase "$1" in\n{cases}esac\n')
    shell.chmod(0o755)
    addresses = ",".join(host.address for host in hosts)
    launcher = hosts[0].command(
        mpiexec(), "-launcher", "rsh", "-launcher-exec", shell, "-hosts", addresses, "-iface", LINK, "-n", 3
    )
    script = """
        import json
        import numpy as np
        import gpudds as gd
        from gpudds.runtime.mpi import driver

        def program(peer, part):
            if peer.rank == 2:
                peer.send(1, part)
            peer.sync()
            return [message.nbytes for message in peer.messages]

        def answers():
            x = gd.random.normal((250_000, 10), seed=1, shards=(0, 250_000, 0)).repartition((0, 0, 250_000))
            return x, [gd.prcomp(x, retx=False).sdev.tolist(), gd.boot(x, "mean", 9, seed=1).t.tolist()]

        driver.own_device = lambda device, turn: "cpu" if device == "cpu" else f"cuda:{turn}"
        devices = gd.use_backend("mpi", device="cuda").devices
        gd.use_backend("mpi", device="cpu")
        x, ours = answers()
        received = gd.bsp.run(program, x).values
        gd.use_backend("threads", device="cpu")
        print(json.dumps([ours == answers()[1], received, devices]))
    """
    same, received, devices = json.loads(
        output(launcher, source(script), UCX_TLS="tcp,self", UCX_NET_DEVICES=LINK)
    )
    assert same
    assert received == [[], [20_000_000], []]
    assert devices == ["cuda:0"] * 3  # Each rank is the first on its host.
    for host in hosts[1:]:
        assert 20e6 < host.sent() < 25e6
        assert 20e6 < host.received() < 25e6
    assert hosts[0].sent() + hosts[0].received() < 1e6
