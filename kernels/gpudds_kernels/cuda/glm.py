"""A step of Fisher scoring: one kernel weighs the rows and adds up the score, and the Gram kernel follows."""

import cupy
import numpy as np

from gpudds_kernels.arrays import Array
from gpudds_kernels.common.families import (
    checked_predictor,
    inverse_link,
    row_value,
    scoring_terms,
    starting_predictor,
    working_value,
)
from gpudds_kernels.cuda import compiler as gpu
from gpudds_kernels.cuda.gram import shifted_gram
from gpudds_kernels.cuda.launch import Pointer, ceil_div, kernel, multiprocessors
from gpudds_kernels.cuda.partials import add_partials
from gpudds_kernels.cuda.project import shifted_tiles
from gpudds_kernels.glm_operations import FITTED, Model, Response

THREADS = 128
BLOCKS_PER_MULTIPROCESSOR = 4

TOTALS = 5
"""Each thread adds up the weights, the intercept's score, the squared residuals, deviance and size."""


@kernel(THREADS)
def weigh_rows(
    x: Pointer, row_step: int, column_step: int, n: int, p: int, origin: Pointer, coef: Pointer,
    y: Pointer, weights: Pointer, weighted: int, offset: Pointer, shifted: int,
    family: int, link: int, mode: int, mean: float, level: float,
    working: Pointer, scores: Pointer, totals: Pointer,
) -> None:  # fmt: skip
    """A thread weighs one row. The threads then share out the columns of those rows, which are now cached."""
    me = gpu.thread()
    row_scores, own = gpu.shared(np.float64, 0), gpu.shared(np.float64, 8 * (THREADS + me * TOTALS))
    width = max(p, 1)
    groups, group, first_column = max(THREADS // width, 1), me // width, me % width
    for k in range(TOTALS):
        own[k] = 0.0
    first = gpu.block() * THREADS
    while first < n:
        row = first + me
        if row < n:
            shift = offset[row] if shifted else 0.0
            if mode == FITTED:
                eta = coef[p]
                for j in range(p):
                    eta = gpu.fused(np.float64(x[row * row_step + j * column_step]) - origin[j], coef[j], eta)
                eta += shift
            else:
                eta = starting_predictor(link, mode, y[row], mean, level)
            mu, rest, slope = inverse_link(link, checked_predictor(link, eta))
            terms = scoring_terms(family, y[row], weights[row] if weighted else 1.0, eta, mu, rest, slope)
            root = terms[0]
            value = working_value(mode, root, terms[1], eta - shift)
            working[row], row_scores[me] = root * root, root * value
            own[0] += root * root
            own[1] += root * value
            own[2] += value * value
            own[3] += terms[2]
            own[4] += terms[3]
        gpu.barrier()
        for column in range(first_column, p if group < groups else 0, THREADS):
            total, i, stop = 0.0, group, min(THREADS, n - first)
            while i < stop:
                centred = np.float64(x[(first + i) * row_step + column * column_step]) - origin[column]
                total, i = gpu.fused(centred, row_scores[i], total), i + groups
            scores[(gpu.block() * groups + group) * p + column] += total
        gpu.barrier()
        first += gpu.blocks() * THREADS
    for k in range(TOTALS):
        totals[(gpu.block() * THREADS + me) * TOTALS + k] = own[k]


def _optional(values: Array | None, stand_in: Array) -> tuple[Array, int]:
    return (stand_in, 0) if values is None else (values, 1)


def _plain_sums(
    x: Array, origin: np.ndarray, coef: np.ndarray, response: Response, model: Model, informed: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    (n, p), y = x.shape, response.y
    blocks = min(ceil_div(n, THREADS), BLOCKS_PER_MULTIPROCESSOR * multiprocessors(x.device.id))
    working, totals = cupy.empty(n), cupy.empty((blocks * THREADS, TOTALS))
    scores = cupy.zeros((blocks * max(THREADS // max(p, 1), 1), max(p, 1)))
    numbers = cupy.asarray(np.concatenate([origin, coef]))
    weigh_rows.launch(
        blocks, x if p else y, *(stride // x.itemsize for stride in x.strides), n, p, numbers, numbers[p:],
        y, *_optional(response.weights, y), *_optional(response.offset, y),
        *model[:3], *map(np.float64, model[3:]), working, scores, totals,
        shared_bytes=8 * THREADS * (1 + TOTALS),
    )  # fmt: skip
    gram, sums = np.zeros((p + 2, p + 2)), add_partials(totals).get()
    gram[p:, p:] = sums[[[0, 1], [1, 2]]]
    if p:
        if informed:
            gram[p, :p], gram[:p, :p] = shifted_gram(x, origin, working)
        gram[p + 1, :p] = add_partials(scores).get()
        gram[:p, p:] = gram[p:, :p].T
    return gram, np.array([sums[3] if sums[3] < np.inf else np.inf, sums[4]])


def scoring_sums(
    x: Array, origin: np.ndarray, basis: np.ndarray | None, coef: np.ndarray, response: Response, model: Model
) -> tuple[np.ndarray, np.ndarray]:
    with x.device:
        if basis is None:
            return _plain_sums(x, origin, coef, response, model)
        k, matrix = len(coef), cupy.asarray(basis, np.float64, order="C")
        gram, totals = np.zeros((k + 2, k + 2)), np.zeros(2)
        for rows, tile in shifted_tiles(x, origin):
            design = tile @ matrix[:-1]
            design += matrix[-1]
            part = _plain_sums(design, np.zeros(k), np.append(coef, 0.0), response.rows(rows), model)
            with np.errstate(all="ignore"):
                gram, totals = gram + part[0], totals + part[1]
        return np.delete(np.delete(gram, k, axis=0), k, axis=1), totals


def score_sums(
    x: Array, origin: np.ndarray, coef: np.ndarray, response: Response, model: Model
) -> tuple[np.ndarray, np.ndarray]:
    with x.device:
        gram, totals = _plain_sums(x, origin, coef, response, model, informed=False)
        return gram[-1:], totals


def add_predictor(x: Array, origin: np.ndarray, coef: np.ndarray, out: Array) -> None:
    with x.device:
        slopes = cupy.asarray(coef)
        for rows, tile in shifted_tiles(x, origin):
            out[rows] += tile @ slopes


@kernel(THREADS)
def write_row_values(
    eta: Pointer,
    y: Pointer,
    weights: Pointer,
    weighted: int,
    n: int,
    family: int,
    link: int,
    what: int,
    out: Pointer,
) -> None:
    row = gpu.block() * THREADS + gpu.thread()
    if row < n:
        out[row] = row_value(family, link, what, eta[row], y[row], weights[row] if weighted else 1.0)


def row_values(eta: Array, y: Array, weights: Array | None, model: Model, what: int) -> Array:
    with eta.device:
        out = cupy.empty(len(eta))
        if n := len(eta):
            write_row_values.launch(
                ceil_div(n, THREADS), eta, y, *_optional(weights, y), n, *model[:2], what, out
            )
        return out
