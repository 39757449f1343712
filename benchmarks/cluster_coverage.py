"""Print docs/bootstrap.md's table of how often 95% intervals cover a slope when the clusters are few."""

import warnings

import numpy as np
from scipy import stats

import gpudds as gd

DATA_SETS, REPLICATES, TYPES = 1000, 399, ("bca", "stud", "perc")
SIZES = {
    "15, of 20 rows each": np.full(15, 20),
    "15, of 3 to 150 rows": np.geomspace(3, 150, 15).astype(int),
    "50, of 3 to 150 rows": np.geomspace(3, 150, 50).astype(int),
}


def covers(sizes, seed):
    """Each column is a cluster's standard normal plus a row's, so the true slope is 0."""
    rng, cluster = np.random.default_rng(seed), np.arange(len(sizes)).repeat(sizes)
    data = rng.normal(size=(len(sizes), 2))[cluster] + rng.normal(size=(len(cluster), 2))
    boot = gd.boot(data, gd.stats.lm(0), REPLICATES, cluster=cluster, seed=seed)
    jackknife = gd.jackknife(data, gd.stats.lm(0), cluster=cluster)
    margin = stats.t.ppf(0.975, jackknife.n_deletions - 1) * jackknife.se[1]
    intervals = [boot.ci(kind, index=1) for kind in TYPES]
    return [*(each.low[0] <= 0 <= each.high[0] for each in intervals), abs(jackknife.t0[1]) <= margin]


if __name__ == "__main__":
    warnings.simplefilter("ignore", gd.BootWarning)
    print("| Clusters", *(f'`"{kind}"`' for kind in TYPES), "Jackknife and t |", sep=" | ")
    for name, sizes in SIZES.items():
        shares = np.mean([covers(sizes, seed) for seed in range(DATA_SETS)], axis=0)
        print(f"| {name}", *(f"{share:.0%}" for share in shares), sep=" | ", end=" |\n")
