"""Every kernel, with each signature that it can be launched with. The pretend GPUs refuse any other."""

from gpudds_kernels.arrays import KERNEL_DTYPES
from gpudds_kernels.cuda import (
    bins,
    columns,
    features,
    forest,
    glm,
    gram,
    graph_paths,
    kmeans,
    partials,
    random,
    resample,
    sparse_folds,
    sparse_gram,
    statistic,
    weights,
)

_CODES = {"i": "int64", "u": "uint64", "I": "int64*", "U": "uint64*", "F": "float64*"}


def _signature(codes):
    return tuple(_CODES[code] for code in codes)


_READ_IN_PLACE = sorted(f"{dtype.name}*" for dtype in KERNEL_DTYPES if dtype.kind != "b")

_FRONTIER = ("float64*", "int32*", *_signature("IiIii"))

VARIANTS = [
    *(
        (
            folder,
            (
                f"{dtype}*",
                "int32*",
                *_signature("Ii"),
                f"{dtype}*",
                *_signature("ii"),
                dtype.name,
                *_signature("ii"),
                f"{dtype}*",
            ),
        )
        for dtype, folder in sparse_folds.FOLDERS.items()
    ),
    (sparse_gram.add_gram_rows, ("float64*", "int32*", *_signature("FIIIiiiF"))),
    (graph_paths.relax_frontier, (*_FRONTIER, "float64*", "uint8*")),
    (
        graph_paths.follow_frontier,
        (*_FRONTIER, "float64", "float64*", "uint8*", "float64*", "int32*", "int32*", "int32*", "int64*"),
    ),
    *(
        (bins.write_codes, (pointer, *_signature("iiiiIIF"), "uint8*"))
        for pointer in ("float32*", "float64*")
    ),
    *(
        (forest.walk_down, (pointer, *_signature("iiiF"), "int32*", "int32*"))
        for pointer in ("float32*", "float64*")
    ),
    (forest.add_entries, (*_signature("Fii"), "int32*", "uint8*", "int64*", "int32*", "float64*")),
    (features.add_runs, _signature("FiIIiIF")),
    (weights.count_units, _signature("IIIiuuIIiF")),
    (weights.write_weights, _signature("IiIiuuiF")),
    *(
        (glm.weigh_rows, (pointer, *_signature("iiiiFFFFiFiiii"), "float64", "float64", *_signature("FFF")))
        for pointer in ("float32*", "float64*")
    ),
    (glm.write_row_values, _signature("FFFiiiiiF")),
    *(
        (kernel, (pointer, *rest))
        for kernel, rest in [
            (kmeans.assign_rows, (*_signature("iiIiFii"), "int32*", "float32*", *_signature("FFFIiiiii"))),
            (kmeans.write_distances, _signature("iiiFiiF")),
        ]
        for pointer in ("float32*", "float64*")
    ),
    (partials.add_groups, _signature("FiiF")),
    *(
        (kernel, (pointer, *_signature("iiiiiIFiFFiFFiFi")))
        for kernel in (gram.accumulate, gram.accumulate_weighted, gram.accumulate_transformed)
        for pointer in (_READ_IN_PLACE if kernel is gram.accumulate else ("float32*", "float64*"))
    ),
    *((columns.sum_groups, (pointer, *_signature("iiiiiFiF"))) for pointer in _READ_IN_PLACE),
    (random.write_floats, _signature("Fiiuuii")),
    (random.write_integers, _signature("Uiiuuiu")),
    (statistic.write_indices, _signature("IiIIiuuI")),
    (resample.split_draws, _signature("IiIiuuiI")),
    *((gather, _signature("IIIiuuFiiF")) for gather in resample.GATHERS.values()),
    (resample.count_and_multiply, _signature("IIIiuuFiiFi")),
]
