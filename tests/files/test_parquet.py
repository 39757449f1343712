import os

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpudds as gd
from gpudds.containers import lazy
from gpudds.containers.files import parquet_decoding
from tests.support import assert_same, correlated

pytestmark = pytest.mark.backends

X = correlated(600, 3)
TABLE = pa.table(
    {
        "zip": ["007", "a/b c", None] * 200,
        "id": 1_800_000_000_000_000_000 + np.arange(600),
        "x": X[:, 0],
        "e": X[:, 1:].tolist(),
        "kind": pa.array(["u", "v"] * 300).dictionary_encode(),
        "day": np.datetime64("2020-01-01") + np.arange(600) % 2,
    }
)


@pytest.mark.parametrize(("name", "keys"), [("t.parquet", ()), ("t", ()), ("t", ("zip", "kind", "day"))])
def test_round_trip_and_saving_over_the_source(tmp_path, name, keys):
    source = gd.dframe(TABLE, (0, 250, 350))
    source.to_parquet(tmp_path / name, keys)
    frame = gd.read_parquet(tmp_path / name)
    frame.to_parquet(tmp_path / name, keys)
    with pytest.raises(gd.FileError, match="has changed"):
        frame.collect()
    frame = gd.read_parquet(tmp_path / name)
    assert frame.schema == source.schema
    assert frame.to_arrow().sort_by("id").to_pylist() == TABLE.to_pylist()
    assert os.listdir(tmp_path) == [name]


def test_many_short_shards_make_one_file(tmp_path):
    gd.dframe(TABLE, 40).to_parquet(tmp_path / "t.parquet")
    assert pq.read_table(tmp_path / "t.parquet").to_pylist() == TABLE.to_pylist()


def test_lazy_rows_in_natural_order(tmp_path):
    for number, start in [(2, 0), (10, 300)]:
        pq.write_table(TABLE[start : start + 300], tmp_path / f"part-{number}.parquet", row_group_size=170)
    frame = gd.read_parquet(tmp_path / "*.parquet", shards=5)
    assert_same(frame["id"], TABLE["id"])
    assert_same(gd.cov(frame[["x", "e"]]), np.cov(X.T), rtol=1e-12)
    kept = gd.read_parquet(tmp_path, ["e"], [("x", ">", 0)], shards=4)
    assert_same(kept["e"], X[X[:, 0] > 0, 1:])
    assert_same(frame.assign(y=X[:, 1])[100:500].repartition(2).persist()["y"], X[100:500, 1])
    assert frame.groupby("zip").size().collect()["size"].tolist() == [200] * 3


def _opened_files(monkeypatch):
    opened, reader = [], parquet_decoding.open_reader
    monkeypatch.setattr(parquet_decoding, "open_reader", lambda path: opened.append(path) or reader(path))
    return opened


@pytest.mark.parametrize("group_rows", [7, 170, 600])
@pytest.mark.parametrize("block_bytes", [3000, 1 << 20])
def test_shards_that_share_row_groups(tmp_path, monkeypatch, group_rows, block_bytes):
    monkeypatch.setattr(lazy, "BLOCK_BYTES", block_bytes)
    monkeypatch.setattr(parquet_decoding, "LEAST_THREADED_VALUES", 1)
    pq.write_table(TABLE, tmp_path / "t.parquet", row_group_size=group_rows)
    frame = gd.read_parquet(tmp_path / "t.parquet", shards=(3, 0, 167, 1, 300, 129))
    for rows in (slice(400, 500), slice(600), slice(2, 171)):
        assert frame[rows].persist().to_arrow().to_pylist() == TABLE[rows].to_pylist()


def test_a_small_row_group_is_decoded_once_for_all_its_cursors(tmp_path, monkeypatch):
    pq.write_table(TABLE, tmp_path / "t.parquet")
    opened, cursors = _opened_files(monkeypatch), parquet_decoding.Cursors(threaded=True)
    arguments = str(tmp_path / "t.parquet"), [600], TABLE.select(["id"]).schema, 600, cursors
    first, second = (parquet_decoding.Cursor(*arguments) for _ in range(2))
    assert_same(second.read(300, 600)["id"], TABLE["id"][300:])
    assert_same(first.read(0, 300)["id"], TABLE["id"][:300])
    assert len(opened) == 1
    del first, second
    assert not cursors.groups


def test_a_damaged_page_is_an_error_for_every_shard(tmp_path):
    gd.dframe({"x": X[:, 0]}).to_parquet(path := tmp_path / "t.parquet")
    damaged = bytearray(path.read_bytes())
    damaged[1000] ^= 1
    path.write_bytes(damaged)
    frame = gd.read_parquet(path, shards=4)
    for _ in range(2):
        with pytest.raises(gd.FileError, match="damaged"):
            frame.persist()


def test_a_row_group_is_decoded_once_by_each_worker(tmp_path, monkeypatch, backend):
    gd.dframe(TABLE.select(["id"]), 100).to_parquet(tmp_path / "many.parquet")
    assert pq.read_metadata(tmp_path / "many.parquet").num_row_groups < 10 or not backend.shares_memory
    pq.write_table(TABLE, tmp_path / "t.parquet")
    frame, opened = gd.read_parquet(tmp_path / "t.parquet", shards=50), _opened_files(monkeypatch)
    for _ in range(2):
        assert_same(frame["id"], TABLE["id"])
    assert len(opened) <= 2 * backend.workers or not backend.shares_memory


def test_other_writers_hive_folders_and_index(tmp_path):
    table = pd.DataFrame({"year": [2020, 2021], "zip": ["01", "10"], "x": [1.0, 2.0]}, index=["p", "q"])
    table.to_parquet(tmp_path, partition_cols=["year", "zip"])
    assert gd.read_parquet(tmp_path).to_arrow().to_pydict() == table.to_dict("list")


def test_bad_files_are_named_and_other_files_are_never_deleted(tmp_path):
    pq.write_table(TABLE, tmp_path / "a.parquet")
    for other in (TABLE.drop_columns("x"), TABLE.set_column(2, "x", TABLE["id"])):
        pq.write_table(other, tmp_path / "b.parquet")
        with pytest.raises(gd.FileError, match=r"'x'.*b\.parquet"):
            gd.read_parquet(tmp_path)
    os.truncate(tmp_path / "b.parquet", 999)
    with pytest.raises(gd.FileError, match=r"b\.parquet is truncated"):
        gd.read_parquet(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match=r"notes\.txt"):
        gd.dframe(TABLE).to_parquet(tmp_path)
