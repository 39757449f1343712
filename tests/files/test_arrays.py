import os

import numpy as np
import pytest
import scipy.sparse

import gpudds as gd
from gpudds.containers import persisting
from gpudds.containers.files import atomic, loading, saving
from gpudds.containers.files.stored import StoredRows
from gpudds.containers.observations import observations
from tests.support import assert_same, correlated, peak_bytes

h5py, zarr = pytest.importorskip("h5py"), pytest.importorskip("zarr")

X = correlated(500, 4)
SUFFIXES = ["npy", "zarr", "h5"]


@pytest.mark.backends
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_round_trip_and_saving_over_the_source(tmp_path, suffix):
    path = tmp_path / f"x.{suffix}"
    gd.save(path, gd.asarray(X, (0, 1, 299, 200)))
    x = gd.load(path, shards=(7, 0, 493))
    assert_same(x.persist(), X)
    assert_same(gd.cov(x), np.cov(X.T), rtol=1e-12)
    assert_same(gd.boot(x, "mean", 5, seed=0).t, gd.boot(X, "mean", 5, seed=0).t, atol=1e-14)
    assert_same((x[3:400:7, 1:] + 1).sum(axis=0), (X[3:400:7, 1:] + 1).sum(axis=0), rtol=1e-12)
    gd.save(path, x)
    assert_same(gd.load(path), X)
    with pytest.raises(gd.FileError, match=rf"x\.{suffix}.* has changed"):
        x.collect()
    assert os.listdir(tmp_path) == [path.name]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("x", [X[:0], X[:, 0] > 0, X.astype("f2").reshape(50, 10, 4), X * 1j, X.astype("q")])
def test_shapes_and_types(tmp_path, suffix, x):
    gd.save(tmp_path / f"x.{suffix}", x)
    assert_same(gd.load(tmp_path / f"x.{suffix}"), x)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_many_shards_to_a_chunk(tmp_path, suffix):
    gd.save(path := tmp_path / f"x.{suffix}", gd.asarray(X, 100))
    x = gd.load(path, shards=70)
    assert_same(x.persist(), X)
    assert_same(x[1:] - x[:-1], np.diff(X, axis=0))


@pytest.mark.parametrize("order", "CF")
def test_small_shards_share_a_read_and_notice_a_change(tmp_path, order):
    np.save(path := tmp_path / "x.npy", np.asarray(X, ">f8", order))
    x = gd.load(path, shards=(3, 0, 1, 200, *[8] * 37))
    assert_same(x.persist(), X)
    assert_same(gd.cov(x), np.cov(X.T), rtol=1e-12)
    assert_same(x[::-7], X[::-7])
    assert_same(x[:3], X[:3])
    np.save(path, X + 1)
    with pytest.raises(gd.FileError, match="has changed"):
        x[3:4].collect()


def test_files_from_other_writers_in_natural_order(tmp_path):
    np.save(tmp_path / "part-1.npy", np.asfortranarray(X[:200]).astype(">f8"))
    with h5py.File(tmp_path / "part-2.h5", "w") as file:
        file.create_dataset("a/b", data=X[200:400], chunks=(150, 2), compression="gzip")
    zarr.create_array(tmp_path / "part-10.zarr", data=X[400:], chunks=(30, 3), zarr_format=2)
    assert_same(gd.load(tmp_path / "part-*"), X)
    assert_same(gd.load([tmp_path / "part-2.h5", tmp_path / "part-1.npy"])[:200], X[200:400])


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_failed_save_keeps_the_old_data(tmp_path, suffix, monkeypatch):
    gd.save(path := tmp_path / f"x.{suffix}", X)
    monkeypatch.setattr(saving, "to_host", lambda block: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        gd.save(path, X + 1)
    assert_same(gd.load(path), X)
    assert os.listdir(tmp_path) == [path.name]


@pytest.mark.parametrize("suffix", ["zarr", "h5"])
def test_a_save_keeps_the_other_arrays(tmp_path, suffix):
    gd.save(path := tmp_path / f"x.{suffix}", X, key="a")
    gd.save(path, X + 1, key="b/c")
    with pytest.raises((ValueError, FileExistsError), match="group"):
        gd.save(path, X, key="b")
    assert_same(gd.load(path, "b/c") - gd.load(path, "a"), np.ones_like(X), atol=1e-14)
    with pytest.raises(gd.FileError, match=r"pass key= one of \['a', 'b/c'\]"):
        gd.load(path)


def test_a_save_keeps_an_hdf5_files_attributes(tmp_path):
    gd.save(path := tmp_path / "x.h5", X)
    with h5py.File(path, "r+") as file:
        file.attrs["note"] = 7
    gd.save(path, gd.asarray(X + 1, 40))
    with h5py.File(path) as file:
        assert file.attrs["note"] == 7
        assert_same(file["X"][:], X + 1)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_other_readers_see_a_replaced_zarr_array(tmp_path):
    gd.save(path := tmp_path / "x.zarr", X, key="a")
    zarr.consolidate_metadata(path)
    gd.save(path, X[:7], key="a")
    assert_same(zarr.open_group(path, mode="r")["a"][:], X[:7])


def test_bad_files_are_named(tmp_path):
    from numcodecs import Pickle

    for name in ("cut.npy", "cut.h5"):
        gd.save(tmp_path / name, X)
        os.truncate(tmp_path / name, 5000)
    np.save(tmp_path / "objects.npy", np.array([{}]), allow_pickle=True)
    zarr.create_array(tmp_path / "p.zarr", shape=(2,), dtype="f8", compressors=Pickle(), zarr_format=2)
    causes = {
        "cut.npy": "truncated",
        "cut.h5": "truncated",
        "objects.npy": "unpickles",
        "p.zarr": "pickle",
    }
    for name, cause in causes.items():
        with pytest.raises(gd.FileError, match=f"{name} .*{cause}"):
            gd.load(tmp_path / name)
    np.save(tmp_path / "a1.npy", X)
    np.save(tmp_path / "a2.npy", X[:, :3])
    with pytest.raises(gd.FileError, match=r"disagree: .*a2\.npy"):
        gd.load(tmp_path / "a*.npy")
    gd.save(tmp_path / "x.zarr", X)
    x = gd.load(tmp_path / "x.zarr")
    os.remove(tmp_path / "x.zarr/c/1/0")
    with pytest.raises(gd.FileError, match=r"x\.zarr has changed"):
        x.collect()


@pytest.mark.backends
@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_h5ad(tmp_path, layout):
    counts = scipy.sparse.random_array((90, 6), density=0.3, format=layout, rng=0)
    with h5py.File(tmp_path / "cells.h5ad", "w") as file:
        file.create_group("X").attrs.update({"encoding-type": f"{layout}_matrix", "shape": counts.shape})
        file["X"].update({name: getattr(counts, name) for name in ("data", "indices", "indptr")})
        file["var/genes"] = list("abcdef")
        file["var"].attrs["_index"] = "genes"
    x = gd.load(tmp_path / "cells.h5ad", shards=(40, 0, 50))
    assert_same(gd.cov(x), np.cov(counts.toarray().T), atol=1e-14)
    assert_same(x[[77, 3, 3, 41]].collect().toarray(), counts.toarray()[[77, 3, 3, 41]])
    gd.save(tmp_path / "copy.h5", x)
    copy = gd.load(tmp_path / "copy.h5")
    assert copy.names == tuple("abcdef")
    assert_same(copy.collect().toarray(), counts.toarray())


def test_memory_is_a_few_tiles(tmp_path):
    np.save(tmp_path / "x.npy", x := correlated(50_000, 8))
    assert peak_bytes(lambda: gd.cov(gd.load(tmp_path / "x.npy"))) < x.nbytes / 8


@pytest.mark.parametrize("free", [0, X.nbytes, 4 * X.nbytes])
def test_persisting_what_fits(tmp_path, monkeypatch, free):
    monkeypatch.setattr(persisting, "free_bytes", lambda: free)
    np.save(tmp_path / "x.npy", X)
    rows = observations(gd.load(tmp_path / "x.npy")).persisted()
    x = gd.DArray(rows.sharded, X.shape, X.dtype)
    assert_same(gd.cov(x), np.cov(X.T), rtol=1e-12)
    os.remove(tmp_path / "x.npy")
    if free > X.nbytes:
        assert_same(x, X)
    else:
        with pytest.raises(gd.FileError):
            x.collect()


def test_a_save_over_an_empty_hdf5_file(tmp_path):
    pytest.importorskip("h5py")
    (path := tmp_path / "x.h5").touch()
    gd.save(path, np.eye(2))
    assert_same(gd.load(path), np.eye(2))


@pytest.mark.parametrize(
    "options", [{}, {"compressors": None}, {"shards": (60, 2, 3)}, {"chunk_key_encoding": {"name": "v2"}}]
)
def test_zarr_chunks_that_are_cut_along_every_axis_or_missing(tmp_path, options):
    x = X.reshape(100, 4, 5).copy()
    x[30:70, 2:] = 7
    path = tmp_path / "x.zarr"
    zarr.create_array(path, shape=x.shape, dtype=x.dtype, chunks=(30, 2, 3), fill_value=7, **options)[:] = x
    lazy = gd.load(path, shards=(1, 0, 44, 55))
    assert_same(lazy.persist(), x)
    assert_same(lazy[29:91:2], x[29:91:2])


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: b"", lambda data: data + data])
def test_a_damaged_zarr_chunk_is_named(tmp_path, damage):
    gd.save(path := tmp_path / "x.zarr", X)
    (chunk := path / "c/1/0").write_bytes(damage(chunk.read_bytes()))
    with pytest.raises(gd.FileError, match=r"x\.zarr.* damaged"):
        gd.load(path).collect()


@pytest.mark.parametrize("x", [X, X[:, 0] > 0, X.astype(">i2").reshape(50, 10, 4), X * 1j, X[:, :0]])
def test_other_readers_take_what_is_saved(tmp_path, monkeypatch, x):
    monkeypatch.setattr(atomic, "WRITTEN_BYTES", 100)
    for suffix in SUFFIXES:
        gd.save(tmp_path / f"x.{suffix}", gd.asarray(x, 3))
    with h5py.File(tmp_path / "x.h5") as file:
        for found in (file["X"][:], np.load(tmp_path / "x.npy"), zarr.open(tmp_path / "x.zarr")[:]):
            assert found.shape == x.shape
            np.testing.assert_array_equal(found, x)


def test_hdf5_files_with_a_user_block_or_a_link(tmp_path):
    with h5py.File(path := tmp_path / "x.h5", "w", userblock_size=512) as file:
        file["other"] = X[:9]
    gd.save(path, gd.asarray(X, 3), key="a")
    gd.save(tmp_path / "far.h5", X + 1)
    with h5py.File(path, "r+") as file:
        file["b"] = h5py.ExternalLink(tmp_path / "far.h5", "X")
    for key, wanted in [("other", X[:9]), ("a", X), ("b", X + 1)]:
        assert_same(gd.load(path, key), wanted)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_changing_rows_that_were_read_changes_no_later_read(tmp_path, suffix):
    gd.save(path := tmp_path / f"x.{suffix}", X)
    rows = StoredRows(loading._open(str(path), None)[0], 3, 400, shard_rows=2)
    for start, stop in [(0, 2), (0, 2), (1, 9), (5, 300), (299, 301), (390, 397), (0, 397)]:
        assert_same(found := rows.read(start, stop), X[3 + start : 3 + stop])
        found[:] = 0
