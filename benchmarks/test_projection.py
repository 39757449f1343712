"""Project PCA to many GPUs from the cost model. g, l and the merge are measured; the GPUs are assumed."""

import json
import timeit

import numpy as np

import gpudds as gd
from gpudds.summaries.moments import merge_moments, tile_moments
from tests.backends.mpi_jobs import on_this_machine, output

COLUMNS = 70
SHARD_BYTES = 32e9
ASSUMED_BYTES_PER_SECOND = 0.7 * 3.0e12
"""70% of an H100's copy rate, which is the moments kernel's target."""

GPUS = (8, 64, 256, 1024)


def seconds_to_merge():
    a, b = (tile_moments(x) for x in np.random.default_rng(0).normal(size=(2, 100, COLUMNS)))
    return min(timeit.repeat(lambda: merge_moments(a, b), number=100, repeat=9)) / 100


def test_projection(report):
    with gd.use_backend("dask", workers=2, device="cpu"):
        models = {"Dask": gd.bsp.probe()}
    script = (
        "import gpudds as gd, json; gd.use_backend('mpi', device='cpu'); print(json.dumps(gd.bsp.probe()))"
    )
    models["MPI"] = gd.bsp.Costs(*json.loads(output(on_this_machine(2), ["-c", script])))
    work, merge, summary = (
        SHARD_BYTES / ASSUMED_BYTES_PER_SECOND,
        seconds_to_merge(),
        8 * COLUMNS * (COLUMNS + 2),
    )
    report("A merge of two summaries", f"{merge * 1e6:.1f} us")
    for name, costs in models.items():
        assert costs.g > 0
        # The driver sends each worker its task, and receives and merges its summary, one after another.
        times = [work + gpus * (costs.l + costs.g * summary + merge) for gpus in GPUS]
        projected = ", ".join(f"{gpus} GPUs {t * 1e3:.0f} ms" for gpus, t in zip(GPUS, times, strict=True))
        report(f"{name}: g = {costs.g * 1e9:.2f} ns a byte, l = {costs.l * 1e6:.1f} us; projected", projected)
