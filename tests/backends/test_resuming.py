"""Whole jobs that are killed as they save, and started again."""

import json

import pytest

from tests.backends.mpi_jobs import finished, on_this_machine, source

SCRIPT = """
    import json, os, signal, sys, time
    from pathlib import Path
    import numpy as np
    import gpudds as gd
    from tests.bsp.test_checkpoints import ring

    name, folder = sys.argv[1], Path(sys.argv[2])
    gd.use_backend(name, workers=2, device="cpu")
    program, x = ring(folder / "crash"), gd.asarray(np.arange(12), shards=2)

    def arm(peer, driver, fatal, after):
        real = os.replace

        def replace(old, new):
            if Path(new).name != fatal:
                return real(old, new)
            if after:
                real(old, new)
            # A Dask worker would be replaced. An MPI job ends with any of its ranks.
            os.kill(driver if name == "dask" else os.getpid(), signal.SIGKILL)
            time.sleep(600)

        os.replace = replace

    if fatal := sys.argv[3:]:
        gd.bsp.run(arm, os.getpid(), fatal[0], fatal[1] == "after")
    runs = gd.bsp.run(program, x, 9, checkpoint=folder / "saves"), gd.bsp.run(program, x, 9)
    print(json.dumps([[run.values, run.counters] for run in runs]))
"""


@pytest.mark.parametrize("name", ["dask", "mpi"])
def test_a_job_that_is_killed_twice_resumes_from_the_last_whole_save(name, tmp_path):
    def job(*fatal):
        return finished(launcher, [*source(SCRIPT), name, tmp_path, *fatal], TMPDIR=str(tmp_path))

    launcher = on_this_machine(2) if name == "mpi" else pytest.importorskip("distributed") and []
    assert job("peer-0-superstep-4.ckpt", "after").returncode != 0
    assert job("peer-1-superstep-8.ckpt", "before").returncode != 0
    done = job()
    assert done.returncode == 0, done.stderr
    (resumed, counters), (straight, expected_counters) = json.loads(done.stdout)
    assert resumed == [[total, 6] for total, _ in straight]
    assert counters == expected_counters
    assert len(list((tmp_path / "saves").iterdir())) == 2
