import numpy as np

import gpudds as gd
from tests.support import assert_same, correlated


def test_files_and_frames_reach_the_devices(cupy, small_tiles, tmp_path):
    x = correlated(700, 2)
    with gd.use_backend("threads", device="cuda"):
        gd.save(tmp_path / "x.npy", gd.asarray(x, 2))
        loaded = gd.load(tmp_path / "x.npy", shards=2)
        assert_same(gd.cov(loaded), np.cov(x.T), rtol=1e-12)
        assert all(isinstance(shard, cupy.ndarray) for shard in loaded.persist().sharded.refs)
        assert_same(gd.map_shards(lambda part: 2 * part, loaded), 2 * x)
        frame = gd.dframe({"a": x[:, 0], "b": x[:, 1]}, 2)
        assert_same(frame[frame["a"] > 0].to_darray(), x[x[:, 0] > 0])
