"""PCA of files, beside reading them and beside the same data in memory. GPUDDS_BENCH_GB sets their size.

It is timed with the files in the page cache, if they fit, and again from the disk.
"""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from timeit import timeit

import numpy as np
import pytest

import gpudds as gd
from tests.support import correlated, run_script

pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")

GB, COLUMNS, FILES = float(os.environ.get("GPUDDS_BENCH_GB", 1)), 70, 16
OPENERS = {"npy": "load", "parquet": "read_parquet"}


def write(path, kind):
    block = correlated(int(GB * 1e9 / 8 / COLUMNS / FILES), COLUMNS) + 100
    if kind == "npy":
        rows = np.lib.format.open_memmap(path, "w+", block.dtype, (FILES * len(block), COLUMNS))
        with open(path, "rb+") as file:
            file.seek(rows.offset)
            file.writelines([block.data] * FILES)
        return
    path.mkdir()
    table = pa.table({f"x{j}": column for j, column in enumerate(block.T)})
    pq.write_table(table, path / "part-0.parquet", use_dictionary=False)
    for number in range(1, FILES):
        shutil.copyfile(path / "part-0.parquet", path / f"part-{number}.parquet")


@pytest.fixture(scope="module", params=OPENERS)
def stored(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    write(path := folder / f"x.{request.param}", request.param)
    os.sync()  # Or else the system would still be writing the files while they are timed.
    yield path, request.param
    shutil.rmtree(folder)


def _read_bytes(path, share, shares):
    size, buffer = path.stat().st_size // shares, bytearray(4 << 20)
    with open(path, "rb", buffering=0) as file:
        file.seek(share * size)
        for _ in range(0, size, len(buffer)):
            file.readinto(buffer)


def _decode(path):
    for _ in pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 16).iter_batches(
        16384, use_threads=False
    ):
        pass


def read(path, kind):
    """On as many threads as gpudds has, keeping nothing."""
    workers = gd.current_backend().workers
    with ThreadPoolExecutor(workers) as pool:
        if kind == "npy":
            return list(pool.map(partial(_read_bytes, path, shares=workers), range(workers)))
        return list(pool.map(_decode, path.iterdir()))


def _seconds(*functions):
    """In turns, so that each finds as much of the files in the page cache."""
    return np.median([[timeit(function, number=1) for function in functions] for _ in range(3)], axis=0)


def _seconds_from_disk(path, function):
    for file in [path] if path.is_file() else path.iterdir():
        with open(file, "rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return timeit(function, number=1)


def test_from_files(race, report, stored):
    path, kind = stored
    opener, work = getattr(gd, OPENERS[kind]), f"prcomp of {GB:g} GB, {kind}"

    def fit():
        return gd.prcomp(opener(path), retx=False)

    np.testing.assert_allclose(np.sum(race(work, "gpudds", fit, memory=False).sdev ** 2), COLUMNS, rtol=0.05)
    reading, ours = _seconds(partial(read, path, kind), fit)
    peak = run_script(f"""
        import gpudds as gd
        gd.prcomp(gd.{OPENERS[kind]}({str(path)!r}), retx=False)
        print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])""")
    [in_memory] = _seconds(partial(gd.prcomp, gd.asarray(opener(path)).persist(), retx=False))
    report(
        work,
        f"{ours:.3g} s, against {reading:.3g} s to read it and {in_memory:.3g} s in memory: "
        f"{ours / max(reading, in_memory):.3g}x the longer (1.5 allowed); "
        f"peak resident memory {int(peak) / 1e3:.0f} MB (1,000 allowed)",
    )
    turns = [[_seconds_from_disk(path, each) for each in (partial(read, path, kind), fit)] for _ in range(2)]
    reading, ours = np.mean(turns, axis=0)
    longer = max(reading, in_memory)
    report(
        f"{work}, from the disk", f"{ours:.3g} s, against {reading:.3g} s to read it: {ours / longer:.3g}x"
    )
