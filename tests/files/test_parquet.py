import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpudds as gd
from gpudds.containers import layout, lazy
from gpudds.containers.files import parquet, parquet_decoding, parquet_writing
from gpudds.containers.files.parquet_skipping import possible_groups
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
    monkeypatch.setattr(parquet_decoding, "open_reader", lambda *given: opened.append(1) or reader(*given))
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


@pytest.mark.parametrize("index", ["id", None])
def test_notes_from_pandas_make_no_column_an_index(tmp_path, index):
    table = pd.DataFrame({"x": [1.5, 2.5, 0.5], "id": [3, 9, 4]})
    (table.set_index(index) if index else table.set_axis(range(5, 8))).to_parquet(tmp_path / "t.parquet")
    pd.testing.assert_frame_equal(gd.read_parquet(tmp_path / "t.parquet").collect(), table)


@pytest.mark.parametrize("shards", [1, (0, 250, 350), 40])
@pytest.mark.parametrize("rows", [0, 600])
def test_other_readers_open_one_file_of_many_shards(tmp_path, monkeypatch, shards, rows):
    monkeypatch.setattr(parquet_writing, "SAMPLED_ROWS", 2)
    table = TABLE.append_column("pair", pa.array([{"a": b"\0PAR1\xff" * 30, "b": True}, None] * 300))
    gd.dframe(table, shards)[:rows].to_parquet(path := tmp_path / "t.parquet")
    wanted, file = table[:rows].to_pylist(), pq.ParquetFile(path, page_checksum_verification=True)
    assert file.read().to_pylist() == wanted
    assert file.metadata.num_rows == rows
    assert gd.read_parquet(path).schema == gd.dframe(table).schema
    assert pytest.importorskip("polars").read_parquet(path).to_dicts() == wanted
    found = pytest.importorskip("duckdb").read_parquet(str(path)).select("id, zip").fetchall()
    assert found == [(row["id"], row["zip"]) for row in wanted]


def test_a_failed_encoding_keeps_the_old_file(tmp_path, monkeypatch, backend):
    if not backend.shares_memory:
        pytest.skip("the fault is put into this process")
    gd.dframe(TABLE).to_parquet(path := tmp_path / "t.parquet")
    monkeypatch.setattr(parquet_writing, "_joined", lambda column: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        gd.dframe(TABLE[1:]).to_parquet(path)
    assert pq.read_table(path).to_pylist() == TABLE.to_pylist()
    assert os.listdir(tmp_path) == [path.name]


STEPS = np.arange(60)
SORTED = pa.table(
    {
        "n": pa.array(STEPS, mask=STEPS // 10 == 2),
        "u": STEPS.astype(np.uint64) + np.uint64(2**63 - 30),
        "x": np.where(STEPS % 10, STEPS / 10, np.nan).astype(np.float32),
        "text": [f"{'aéz😀'[k // 15]}{k:02}" for k in STEPS],
        "day": np.datetime64("2020-01-01") + STEPS,
        "time": np.datetime64("2020-01-01", "ns") + STEPS,
    }
)


@pytest.mark.parametrize("name", SORTED.column_names)
def test_skipped_row_groups_change_no_result(tmp_path, monkeypatch, name):
    monkeypatch.setattr(layout, "LEAST_SHARD_VALUES", 1)
    for number in range(2):
        pq.write_table(SORTED[30 * number :][:30], tmp_path / f"{number}.parquet", row_group_size=10)
    whole, values = gd.read_parquet(tmp_path), SORTED[name]
    filters = [[(name, op, values[row])] for op in ("<", "<=", "==", "!=", ">=", ">") for row in (9, 39)]
    filters += [[filters[0], filters[-1]], filters[0] + filters[-1]]
    for condition in filters:
        kept, wanted = gd.read_parquet(tmp_path, ["u"], condition), whole.filter(condition)[["u"]]
        assert kept.shard_sizes == wanted.shard_sizes
        assert kept.to_arrow().equals(wanted.to_arrow())
    footer = pq.read_metadata(tmp_path / "1.parquet")
    kinds = {name: whole.schema.field(name).type}
    assert possible_groups(footer, kinds, [(name, ">", values[49])])[:2] == [False, False]


def test_a_filter_reads_no_row_group_that_it_rules_out(tmp_path):
    path = tmp_path / "t.parquet"
    pq.write_table(SORTED.select(["n"]), path, row_group_size=10, write_page_checksum=True)
    path.write_bytes(b"PAR1" + bytes(30) + path.read_bytes()[34:])
    assert_same(gd.read_parquet(path, filters=[("n", ">", 44)], shards=3)["n"], STEPS[45:])
    with pytest.raises(gd.FileError, match="damaged"):
        gd.read_parquet(path, filters=[("n", "<", 44)])
    with pytest.raises(ValueError, match="column, operator, value"):
        gd.read_parquet(path, filters=[("n", "<")])


def test_a_long_row_group_is_held_no_longer_than_its_rows(tmp_path, monkeypatch, backend):
    if not backend.shares_memory:
        pytest.skip("only threads share row groups")
    monkeypatch.setattr(parquet, "FEW_ROWS", 0)
    pq.write_table(TABLE, tmp_path / "t.parquet")
    frame, opened = gd.read_parquet(tmp_path / "t.parquet", shards=2), _opened_files(monkeypatch)
    tables = [rows.whole(frame.names) for rows in frame.sharded.refs]
    assert pa.concat_tables(tables).to_pylist() == TABLE.to_pylist()
    assert len(opened) == 1
    del tables
    assert not frame.sharded.refs[0]._file.cursors.groups


@pytest.mark.parametrize("group_rows", [50, 600])
def test_callers_on_several_threads_get_their_own_rows(tmp_path, monkeypatch, backend, group_rows):
    if not backend.shares_memory:
        pytest.skip("only threads share row groups")
    monkeypatch.setattr(parquet, "FEW_ROWS", 9)
    pq.write_table(TABLE, tmp_path / "t.parquet", row_group_size=group_rows)
    frame = gd.read_parquet(tmp_path / "t.parquet", ["id", "x"], shards=5)
    spans = [slice(start, 600 - start // 2) for start in range(0, 400, 25)]
    with ThreadPoolExecutor(4) as pool:
        tables = pool.map(lambda span: frame[span].persist().to_arrow(), spans)
    for span, table in zip(spans, tables, strict=True):
        assert table.equals(TABLE.select(frame.names)[span])
