"""Reading and writing files. A lazy reader is timed until its rows are in memory.

Our saves are flushed to the disk before they replace the old file, so the peers' are flushed too.
"""

import os
from functools import partial

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import zarr

import gpudds as gd
from benchmarks.sweep.forms import FORMS, TEN_TIMES, matrix
from benchmarks.sweep.tables import NAMES, SOURCES, assert_same_table, table

TABLES = [name for name in NAMES if name not in SOURCES]

SHARDS = {name: form.shards for name, form in FORMS.items()}


def _flushed(write, path):
    write(path)
    for file in filter(os.path.isfile, [path, *path.rglob("*")]):
        with open(file, "rb+") as opened:
            os.fsync(opened.fileno())


def _write_hdf5(x, path):
    with h5py.File(path, "w") as file:
        file["X"] = x


def _read_hdf5(path):
    with h5py.File(path) as file:
        return file["X"][:]


FORMATS = {
    "npy": (lambda x, path: np.save(path, x), np.load),
    "h5": (_write_hdf5, _read_hdf5),
    "zarr": (
        lambda x, path: zarr.create_array(path, data=x, overwrite=True),
        lambda path: zarr.open(path)[:],
    ),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("suffix", FORMATS)
def test_arrays(sweep, tmp_path, suffix, form):
    x, (write, read) = matrix(form), FORMATS[suffix]
    own, other = tmp_path / f"own.{suffix}", tmp_path / f"other.{suffix}"
    peer = partial(_flushed, lambda path: write(np.asarray(x.theirs), path), other)
    sweep(f"save, {suffix}", form, partial(gd.save, own, x.ours), peer, shards=x.shards)
    np.testing.assert_array_equal(read(own), x.theirs)
    shards = SHARDS[form] or None
    ours, theirs = sweep(
        f"load, {suffix}",
        form,
        lambda: gd.load(other, None, shards).persist(),
        partial(read, other),
        shards=x.shards,
    )
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("keyed", [False, True], ids=["numbers", "keyed"])
@pytest.mark.parametrize("form", TABLES)
def test_parquet(sweep, tmp_path, form, keyed):
    t, own, other = table(form, keyed), tmp_path / "own.parquet", tmp_path / "other.parquet"
    shards, text = SHARDS.get(form), ", with text" * keyed
    timed = partial(sweep, shards=len(t.frame.shard_sizes))
    writers = [partial(t.polars.write_parquet, compression="snappy"), partial(pq.write_table, t.arrow)]
    timed(
        f"to_parquet{text}",
        form,
        partial(t.frame.to_parquet, own),
        *(partial(_flushed, w, other) for w in writers),
    )
    assert_same_table(t.frame, pq.read_table(own))
    peers = [partial(pl.read_parquet, other), lambda: pq.ParquetFile(other).read()]
    ours, theirs, _ = timed(
        f"read_parquet{text}", form, lambda: gd.read_parquet(other, shards=shards).persist(), *peers
    )
    assert_same_table(ours, theirs)
    if not keyed:
        ours, theirs = timed(
            "read_parquet, columns and filters",
            form,
            lambda: gd.read_parquet(other, ["x1", "x2"], [("x0", ">", 0)], shards).persist(),
            lambda: pl.scan_parquet(other).filter(pl.col("x0") > 0).select("x1", "x2").collect(),
        )
        assert_same_table(ours, theirs)


def _survey(t):
    """Short numbers, missing values, dates and quoted text, as R writes them."""
    days = pd.Timestamp("2020") + pd.to_timedelta(t.pandas["store"], "D")
    shortened = t.polars.with_columns(pl.col("^x.*$").round(2), day=pl.from_pandas(days).dt.date())
    return shortened.with_columns(x0=pl.when(pl.col("x0") < 1).then("x0"))


@pytest.mark.parametrize("keyed", [False, True], ids=["numbers", "survey"])
@pytest.mark.parametrize("form", TABLES)
def test_csv(sweep, tmp_path, form, keyed):
    if keyed and form in (TEN_TIMES, "float32", "integers"):
        pytest.skip("the survey has its own types")
    t, path, shards = table(form, keyed), tmp_path / "x.csv", SHARDS.get(form)
    (_survey(t) if keyed else t.polars).write_csv(path, quote_style="non_numeric", null_value="NA")
    ours, theirs, _ = sweep(
        "read_csv" + ", a survey" * keyed,
        form,
        lambda: gd.read_csv(path, shards=shards),
        lambda: pyarrow.csv.read_csv(path),
        lambda: pl.read_csv(path, null_values="NA", try_parse_dates=keyed),
        shards=shards or 1,
    )
    assert_same_table(ours, theirs)
