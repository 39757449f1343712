import numpy as np
import pytest

import gpudds as gd
from tests.containers.tensors import Tensor, to_bfloat16
from tests.support import assert_same, correlated, peak_bytes

X = correlated(50, 3)


@pytest.mark.parametrize("dtype", ["f8", "f2", "i1", "?"])
def test_a_tensor_is_viewed(dtype):
    data = X.astype(dtype)[::2].T
    with gd.use_backend("threads", device="cpu"):
        x = gd.asarray(Tensor(data), 2, copy=False)
        assert all(np.shares_memory(shard, data) for shard in x.sharded.refs)
        assert_same(x, data)


@pytest.mark.backends
def test_bfloat16_is_read_exactly_and_scores_come_back_as_tensors():
    bits, values = to_bfloat16(X)
    assert_same(gd.asarray(Tensor(bits, 4), (0, 49, 1)), values)
    assert_same(gd.asarray(values) - Tensor(bits, 4), np.zeros_like(values))
    scores = gd.prcomp(Tensor(bits, 4)).x
    assert_same(scores.array, gd.prcomp(values).x, atol=1e-12)


def test_bfloat16_is_widened_a_tile_at_a_time():
    bits, _ = to_bfloat16(correlated(2_000_000, 4))
    with gd.use_backend("threads", workers=1, device="cpu"):
        assert peak_bytes(lambda: gd.cov(Tensor(bits, 4))) < bits.nbytes / 2
        with pytest.raises(ValueError, match="needs a copy"):
            gd.asarray(Tensor(bits[:5], 4), copy=False)


def test_other_types_and_devices_are_named():
    with pytest.raises(TypeError, match="cannot be read through DLPack"):
        gd.asarray(Tensor(np.zeros(3, np.uint8), code=10))
    with pytest.raises(TypeError, match="device type is 8"):
        gd.asarray(Tensor(X, device=(8, 0)))
