import numpy as np
import pandas as pd

import gpudds as gd
from gpudds.containers.tables import rows
from tests.support import assert_same


def test_a_frames_arrays_are_on_the_devices(cupy, monkeypatch):
    monkeypatch.setattr(rows, "LEAST_GATHERED_VALUES", 1)
    x = np.arange(300.0).reshape(100, 3)
    x[::7, 1] = np.nan
    with gd.use_backend("threads", device="cuda"):
        for source in (pd.DataFrame(x), gd.asarray(x, 3)):
            frame = gd.dframe(source, (1, 0, 99)).assign(s=["a", "b"] * 50)
            for found, wanted in [
                (frame.to_darray(["0", "1", "2"]), x),
                (frame["s"] == "a", np.arange(100) % 2 == 0),
                (frame[frame["0"] > 50]["1"], x[x[:, 0] > 50, 1]),
            ]:
                assert all(isinstance(shard, cupy.ndarray) for shard in found.sharded.refs)
                assert_same(found, wanted)
