"""dmapply beside a plain loop, and groupby beside pandas."""

import numpy as np
import pandas as pd
import pytest

import gpudds as gd

ITEMS = list(range(100_000))


def square(item):
    return item * item


@pytest.mark.parametrize("name", ["gpudds, a list", "gpudds, a DList", "plain loop"])
def test_small_items(race, name):
    placed = gd.dlist(ITEMS)
    call = {
        "gpudds, a list": lambda: gd.dmapply(square, ITEMS).collect(),
        "gpudds, a DList": lambda: gd.dmapply(square, placed).collect(),
        "plain loop": lambda: [square(item) for item in ITEMS],
    }[name]
    assert race("dmapply, 100,000 items", name, call, required=1 / 3) == list(map(square, ITEMS))


@pytest.mark.parametrize("name", ["gpudds", "pandas"])
def test_groupby(race, name):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"key": rng.integers(0, 1000, 4_000_000), "x": rng.random(4_000_000)})
    frame = gd.dframe(table)
    call = {
        "gpudds": lambda: frame.groupby("key").mean().collect(),
        "pandas": lambda: table.groupby("key").mean(),
    }[name]
    means = race("Means of 1,000 groups, 4,000,000 rows", name, call)["x"]
    np.testing.assert_allclose(means, np.bincount(table.key, table.x) / np.bincount(table.key))
