import errno
import json
import os
import shutil
import threading
from argparse import Namespace
from enum import Enum
from functools import partial
from itertools import count
from types import ModuleType

import numpy as np
import pytest

import gpudds as gd
from gpudds.bsp import checkpoints
from gpudds.bsp.fingerprints import fingerprint, program_fingerprints
from tests.support import run_script


def ring(crash_file):
    """A program whose answer depends on every message, put and save. The file names a superstep to fail."""

    def program(peer, part, steps):
        state = peer.restored or {"total": int(part.sum())}
        cells = peer.register("cells", np.zeros(2, int))
        entered = peer.superstep
        while peer.superstep < steps:
            if (
                peer.rank == peer.size - 1
                and crash_file.exists()
                and crash_file.read_text() == str(peer.superstep)
            ):
                raise KeyError("crash")
            state["total"] = 3 * state["total"] + sum(peer.messages) + sum(peer.senders) + int(cells.sum())
            peer.send((peer.rank + 1) % peer.size, state["total"] + peer.rank)
            peer.put((peer.rank - 1) % peer.size, "cells", state["total"], peer.superstep % 2)
            peer.count("steps")
            if peer.superstep % 2:
                peer.save(state)
            peer.sync()
        return state["total"], entered

    return program


@pytest.fixture
def x():
    return gd.asarray(np.arange(12), shards=4)


@pytest.fixture
def program(tmp_path):
    return ring(tmp_path / "crash")


@pytest.fixture
def saved(tmp_path, program, x):
    gd.bsp.run(program, x, 6, checkpoint=tmp_path / "saves")
    return tmp_path / "saves"


def contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.backends
@pytest.mark.parametrize(("crash", "resumed"), [(1, 0), (3, 2), (5, 4)])
def test_a_failed_run_resumes_from_the_last_save(backend, tmp_path, program, x, crash, resumed):
    whole = gd.bsp.run(program, x, 7)
    (tmp_path / "crash").write_text(str(crash))
    with pytest.raises(KeyError, match="crash"):
        gd.bsp.run(program, x, 7, checkpoint=tmp_path / "saves")
    (tmp_path / "crash").unlink()
    run = gd.bsp.run(program, x, 7, checkpoint=tmp_path / "saves")
    assert run.values == [(total, resumed) for total, _ in whole.values]
    assert run.counters == whole.counters
    assert [step.number for step in run.supersteps] == list(range(resumed, 8))
    assert set(contents(tmp_path / "saves")) == {f"peer-{r}-superstep-6.ckpt" for r in range(backend.workers)}


@pytest.mark.backends
def test_save_captures_at_once_and_commits_only_at_sync(backend, tmp_path):
    def program(peer):
        if peer.restored is not None:
            return peer.restored[0].sum(), peer.messages[0].sum()
        state = [np.ones(200_000)]
        peer.save(state)
        state[0][:] = 2
        peer.send(peer.rank, state[0])
        peer.sync()
        peer.save("never committed")
        return peer.broadcast()

    assert gd.bsp.run(program, checkpoint=tmp_path).values == [None] * backend.workers
    assert gd.bsp.run(program, checkpoint=tmp_path).values == [(200_000, 400_000)] * backend.workers


@pytest.mark.backends
def test_a_save_on_some_peers_only_is_an_error(backend, tmp_path):
    if backend.workers < 2:
        pytest.skip("needs two workers")
    with pytest.raises(gd.bsp.SuperstepError, match="sync after save"):
        gd.bsp.run(lambda peer: (peer.rank or peer.save(1), peer.sync()), checkpoint=tmp_path)


@pytest.mark.backends
def test_another_program_input_or_peer_count_is_refused_and_nothing_is_lost(backend, saved, program, x):
    def refused(words, *arguments, **options):
        with pytest.raises(gd.bsp.CheckpointError, match=words):
            gd.bsp.run(*arguments, checkpoint=saved, **options)

    before = contents(saved)
    refused("another program", lambda peer, part, steps: None, x, 6)
    refused("a change in the variable 'crash_file'", ring(saved / "other"), x, 6)
    refused("other input.*argument 1", program, gd.asarray([*range(11), 0], shards=4), 6)
    refused("other input.*argument 2", program, x, 8)
    refused("other input.*combiner", program, x, 6, combiner="sum")
    for workers in {1, backend.workers + 1} - {backend.workers}:
        with gd.use_backend("threads", workers=workers):
            refused(f"saved by {backend.workers} peers", program, gd.asarray(np.arange(12)), 6)
    assert contents(saved) == before


@pytest.mark.backends
def test_a_checkpoint_moves_between_backends(backend, saved, program):
    with gd.use_backend("threads", workers=backend.workers):
        run = gd.bsp.run(program, gd.asarray(np.arange(12), shards=4), 6, checkpoint=saved)
    assert {entered for _, entered in run.values} == {6}


def test_a_key_lets_a_mended_program_resume(tmp_path):
    checkpoint = gd.bsp.Checkpoint(tmp_path, key="job")
    gd.bsp.run(lambda peer, n: (peer.save(n), peer.sync()), 5, checkpoint=checkpoint)
    assert gd.bsp.run(lambda peer, n: peer.restored, 5, checkpoint=checkpoint).values[0] == 5
    with pytest.raises(gd.bsp.CheckpointError, match="other input"):
        gd.bsp.run(lambda peer, n: peer.restored, 6, checkpoint=checkpoint)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: data[:-1], "checksum"),
        (lambda data: data[:-40] + bytes([data[-40] ^ 1]) + data[-39:], "checksum"),
        (lambda data: data.replace(b'"superstep": 6', b'"superstep": 4'), "checksum"),
        (lambda data: b"", "not a gpudds checkpoint"),
        (lambda data: b"\xff\x00\n", "not a gpudds checkpoint"),
        (lambda data: data.replace(b'"version": 1', b'"version": 2'), "format version 2"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(saved, program, x, damage, words):
    path = saved / "peer-0-superstep-6.ckpt"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(gd.bsp.CheckpointError, match=words):
        gd.bsp.run(program, x, 6, checkpoint=saved)


def test_files_that_are_missing_or_from_another_run_are_refused(tmp_path, saved, program, x):
    name = "peer-1-superstep-6.ckpt"
    gd.bsp.run(program, x, 6, checkpoint=tmp_path / "twin")
    for spoil in (partial(shutil.copy, tmp_path / "twin" / name), os.remove):
        spoil(saved / name)
        before = contents(saved)
        with pytest.raises(gd.bsp.CheckpointError, match="incomplete"):
            gd.bsp.run(program, x, 6, checkpoint=saved)
        assert contents(saved) == before


def test_files_are_private_and_start_with_a_readable_header(backend, saved):
    path = saved / "peer-0-superstep-6.ckpt"
    header = json.loads(path.read_bytes().partition(b"\n")[0])
    expected = {"format": "gpudds checkpoint", "version": 1, "peers": backend.workers, "previous": 4}
    assert expected.items() <= header.items()
    assert os.name != "posix" or not (path.stat().st_mode | saved.stat().st_mode) & 0o077


def test_a_directory_that_cannot_be_made_fails_before_any_work(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(gd.bsp.CheckpointError, match="cannot be used"):
        gd.bsp.run(lambda peer: 1 / 0, checkpoint=tmp_path / "file")


WRITE_STEPS = [
    (checkpoints.tempfile, "mkstemp"),
    (checkpoints._HashingWriter, "write"),
    (os, "fsync"),
    (os, "replace"),
    (checkpoints.Path, "unlink"),
]


@pytest.mark.parametrize(("owner", "name"), WRITE_STEPS)
def test_a_failure_at_each_step_of_writing_leaves_a_run_that_resumes(tmp_path, program, owner, name):
    def failing(calls, real, *arguments, **options):
        if next(calls) == fatal:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(*arguments, **options)

    resumed, real = set(), getattr(owner, name)
    with gd.use_backend("threads", workers=2):
        run = partial(gd.bsp.run, program, gd.asarray(np.arange(6), shards=2), 5)
        expected = [total for total, _ in run().values]
        for fatal in count():
            with pytest.MonkeyPatch.context() as patch:
                fail = partial(failing, count(), real)
                patch.setattr(owner, name, lambda *a, fail=fail, **k: fail(*a, **k))
                try:
                    run(checkpoint=tmp_path / str(fatal))
                    break
                except gd.bsp.CheckpointError:
                    pass
            totals, entered = zip(*run(checkpoint=tmp_path / str(fatal)).values, strict=True)
            assert list(totals) == expected
            assert len(contents(tmp_path / str(fatal))) == 2
            resumed.add(entered)
    assert {(0, 0), (2, 2)} <= resumed or {(2, 2), (4, 4)} <= resumed


@pytest.mark.skipif(os.name != "posix", reason="needs signals and fork")
def test_a_run_survives_sigkill_at_each_step_of_writing_and_at_random_times(tmp_path):
    printed = run_script(
        """
        import itertools, os, random, signal, time
        from pathlib import Path
        import numpy as np
        import gpudds as gd
        from tests.bsp.test_checkpoints import WRITE_STEPS, ring

        root = Path(os.environ["SAVES"])
        gd.use_backend("threads", workers=3, device="cpu")
        program, x = ring(root / "crash"), gd.asarray(np.arange(12), shards=3)

        def totals(directory=None):
            run = gd.bsp.run(program, x, 5, checkpoint=directory)
            return [total for total, _ in run.values], run.counters

        def die_at(fatal, calls):
            for owner, name in WRITE_STEPS:
                def step(*arguments, real=getattr(owner, name), **options):
                    if next(calls) == fatal:
                        os.kill(os.getpid(), signal.SIGKILL)
                    return real(*arguments, **options)
                setattr(owner, name, step)

        def killed(directory, fatal=None, seconds=None):
            if not (child := os.fork()):
                die_at(fatal, itertools.count())
                os._exit(totals(directory) != expected)
            if seconds:
                time.sleep(seconds)
                os.kill(child, signal.SIGKILL)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            assert status in (0, -signal.SIGKILL)
            return status

        expected, rng = totals(), random.Random(0)
        for fatal in itertools.count():
            directory = root / str(fatal)
            if not killed(directory, fatal):
                break
            killed(directory, seconds=rng.uniform(0.001, 0.02))
            assert totals(directory) == expected
            assert len(os.listdir(directory)) == 3
        print(fatal)
        """,
        SAVES=str(tmp_path),
    )
    assert int(printed) > 40


def test_fingerprints_are_the_same_in_every_process():
    source = """
        import numpy as np, pandas as pd
        from gpudds.bsp.fingerprints import fingerprint, program_fingerprints

        TABLE = pd.DataFrame({"a": [1.0, 2.0], "b": ["x", "y"]})

        class Program:
            words = {"a", "b", "c", "d"}

            def bsp(self, peer):
                return peer in {"x", "y", "z"}, TABLE, Program

        print(program_fingerprints(Program()), fingerprint([np.random.default_rng(1), np.add, object()]))
    """
    assert run_script(source, PYTHONHASHSEED="1") == run_script(source, PYTHONHASHSEED="2")


def test_fingerprints_tell_values_apart():
    x = np.arange(6).reshape(2, 3)
    values = [1, 1.0, True, "1", b"1", [1], (1,), {1}, {1: 1}, [[1], 1], [[1, 1]], None, slice(1), slice(2)]
    values += [x, x.T, x.ravel(), x.view(float), x + (x == 5), x.astype(object), np.ma.array(x, mask=x == 1)]
    assert len(set(map(fingerprint, values))) == len(values)
    assert fingerprint(x) == fingerprint(np.asfortranarray(x))


def test_a_programs_fingerprint_covers_its_code_and_the_data_that_it_reads():
    def prints(source, **variables):
        scope = {"__name__": "script", "rate": 1, "lock": threading.Lock(), **variables}
        exec(source, scope)
        return program_fingerprints(scope["program"])

    source = "def step(): return rate * 2\ndef program(peer, n=3): return lock, [step() for _ in range(n)]"
    assert prints(source) == prints("\n# A comment.\n" + source, unused=1)
    changes = [prints(source, rate=2), prints(source.replace("2", "4")), prints(source.replace("3", "4"))]
    assert prints(source) not in changes
    assert prints(source, rate=Namespace(a=1)) != prints(source, rate=Namespace(a=2))
    assert prints(source, lock=threading.Thread()) == prints(source, lock=threading.Thread())


def test_a_programs_fingerprint_covers_the_settings_that_it_reads_from_a_module():
    def program(peer):
        return config.RATE

    config = ModuleType("config")
    config.RATE = config.UNUSED = 1
    before = program_fingerprints(program)
    config.UNUSED = 2
    assert program_fingerprints(program) == before
    config.RATE = 2
    assert program_fingerprints(program) != before


@pytest.mark.backends
@pytest.mark.parametrize("key", [None, "job"])
def test_restored_objects_belong_to_the_resuming_scripts_classes(backend, tmp_path, key):
    def script(answer):
        class Phase(Enum):
            LATE = 1

        class State:
            def __init__(self):
                self.phase = Phase.LATE

            def answer(self):
                return answer

        def program(peer):
            if (state := peer.restored) is None:
                peer.send(peer.rank, Phase.LATE)
                peer.save(State())
                return peer.sync()
            return type(state) is State, state.phase is peer.messages[0] is Phase.LATE, state.answer()

        return gd.bsp.run(program, checkpoint=gd.bsp.Checkpoint(tmp_path, key)).values

    script("first")
    mended = "second" if key else "first"
    assert script(mended) == [(True, True, mended)] * backend.workers
