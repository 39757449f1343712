import numpy as np
import pandas as pd
import pytest

import gpudds as gd
from tests.support import assert_same, correlated

Figure = pytest.importorskip("matplotlib.figure").Figure

FRAME = pd.DataFrame(correlated(50, 3), columns=["a", r"$\price in $", "c"])


def test_the_scree_plot_shows_the_variances():
    fit = gd.prcomp(FRAME)
    bars = fit.screeplot(ax=Figure().subplots()).patches
    assert_same([bar.get_height() for bar in bars], fit.sdev**2)
    assert_same(fit.screeplot(2, "lines", Figure().subplots()).lines[0].get_ydata(), fit.sdev[:2] ** 2)


def test_the_biplot_shows_scaled_scores_and_names_as_text():
    fit = gd.prcomp(FRAME)
    ax = fit.biplot((1, 3), ax=Figure().subplots())
    assert_same(ax.collections[0].get_offsets(), (fit.x / fit.sdev / np.sqrt(50)).iloc[:, [0, 2]], rtol=1e-14)
    assert {text.get_text() for text in ax.texts} >= set(FRAME)
    assert ax.get_ylabel().startswith("PC3")
    ax.figure.draw_without_rendering()


@pytest.mark.backends
def test_a_large_biplot_shows_a_sample():
    ax = gd.prcomp(gd.asarray(correlated(50_000, 30), 3), rank=2).biplot(ax=Figure().subplots())
    assert len(ax.collections[0].get_offsets()) == 5000
    assert sum(not text.get_text() for text in ax.texts) == 20


def test_what_cannot_be_drawn():
    with pytest.raises(ValueError, match="needs the scores"):
        gd.prcomp(FRAME, retx=False).biplot()
    with pytest.raises(ValueError, match="from 1 to 2, not 3"):
        gd.prcomp(FRAME, rank=2).biplot((1, 3))
