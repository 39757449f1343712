import numpy as np
import pytest

import gpudds as gd
from tests.support import assert_same


@pytest.mark.parametrize("options", [{}, {"cluster": "c"}, {"strata": "g"}])
def test_a_formula_on_many_small_shards(options):
    pandas = pytest.importorskip("pandas")
    pytest.importorskip("formulaic")
    pytest.importorskip("pyarrow")
    rng = np.random.default_rng(0)
    y, x = rng.normal(size=(2, 600))
    table = pandas.DataFrame({"y": y, "x": x, "g": rng.choice(list("abc"), 600), "c": np.arange(600) % 40})
    few, many = (
        gd.boot(gd.dframe(table, shards), gd.stats.lm("y ~ x + g"), 20, seed=0, **options)
        for shards in (1, 150)
    )
    assert_same(many.t, few.t, atol=1e-12)
