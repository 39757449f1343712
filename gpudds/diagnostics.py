"""Compare each kernel, on a real device, with plain NumPy or plain Python."""

from collections.abc import Callable
from functools import partial

import numpy as np

from gpudds.runtime.worker import execute
from gpudds_kernels import glm_operations, kmeans, operations
from gpudds_kernels.arrays import device_namespace, to_device, to_host

TOLERANCE = 1e-12

_KEY = (1, 2)

Comparison = tuple[np.ndarray, np.ndarray]


def _data(rows: int, columns: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((rows, columns))


def _gram(columns: int, device: str) -> Comparison:
    x = _data(3001, columns)
    shifted = x - x[0]
    actual = operations.shifted_gram(to_device(x, device), x[0])
    return np.vstack(actual), np.vstack([shifted.sum(axis=0), shifted.T @ shifted])


def _project(device: str) -> Comparison:
    x, matrix, out = _data(301, 19), _data(19, 27), device_namespace(device).empty((301, 27))
    operations.project(to_device(x, device), x[0], x[1], matrix, out)
    return to_host(out), (x - x[0] - x[1]) @ matrix


def _transform(solve: bool, device: str) -> Comparison:
    x, weights, unit = _data(131, 19), _data(1, 131)[0] ** 2, np.eye(19) + np.triu(_data(19, 19), 1) / 9
    rows = (x - x[0] - x[1]) @ (np.linalg.inv(unit) if solve else unit)
    gram = operations.transformed_gram(
        to_device(x, device), x[0], x[1], unit, solve, to_device(weights, device)
    )
    return gram, rows.T * weights @ rows


def _cross(device: str) -> Comparison:
    x, y = _data(301, 19), _data(301, 27)
    actual = operations.cross_product(to_device(x, device), x[0], x[1], to_device(y, device))
    return actual, (x - x[0] - x[1]).T @ y


def _householder(device: str) -> Comparison:
    x = _data(301, 19)
    r = operations.triangular_factor(to_device(x, device))
    return r.T @ r, x.T @ x


def _resample(columns: int, device: str) -> Comparison:
    x = _data(5000, columns)
    counts = np.array([operations.drawn_counts(len(x), _KEY, r) for r in range(9)])
    return operations.resampled_sums(to_device(x, device), 0, len(x), _KEY, np.arange(9)), counts @ x


def _kmeans(device: str) -> Comparison:
    x, totals = _data(131, 9), np.zeros((5, 11))
    labels = device_namespace(device).full(len(x), -1, np.int32)
    kmeans.assign(to_device(x, device), x[:5], labels, totals=totals)
    nearest = ((x[:, None] - x[:5]) ** 2).sum(axis=2).argmin(axis=1)
    apart = x - x[nearest]
    return totals, np.eye(5)[nearest].T @ np.column_stack([apart, np.ones(len(x)), (apart**2).sum(axis=1)])


def _glm(whitened: bool, device: str) -> Comparison:
    x, (offset, root, noise), coef = _data(301, 19), _data(3, 301), _data(1, 20)[0] / 9
    basis, y, weights = _data(20, 20) / 4 if whitened else None, (noise > 0) * 1.0, root**2
    response = glm_operations.Response(*(to_device(values, device) for values in (y, weights, offset)))
    model = glm_operations.Model(glm_operations.BINOMIAL, glm_operations.LOGIT)
    gram, totals = glm_operations.scoring_sums(to_device(x, device), x[0], basis, coef, response, model)
    design = np.column_stack([x - x[0], np.ones(len(x))]) @ (np.eye(20) if basis is None else basis)
    mean = 1 / (1 + np.exp(-design @ coef - offset))
    variance = mean * (1 - mean)
    rows = np.column_stack([design, (y - mean) / variance])
    deviance = -2 * weights @ np.log(np.where(y, mean, 1 - mean))
    return np.append(gram, totals[0]), np.append(rows.T * (weights * variance) @ rows, deviance)


def _glm_means(device: str) -> Comparison:
    x, coef, eta = _data(301, 19), _data(1, 19)[0] / 9, device_namespace(device).zeros(301)
    glm_operations.add_predictor(to_device(x, device), x[0], coef, eta)
    model = glm_operations.Model(glm_operations.POISSON, glm_operations.LOG)
    means = glm_operations.row_values(eta, eta, None, model, glm_operations.MEAN)
    return to_host(means), np.exp((x - x[0]) @ coef)


def _normal(device: str) -> Comparison:
    from gpudds_kernels.common.philox import NORMAL
    from gpudds_kernels.common.samplers import normal, stream_words

    out = device_namespace(device).empty(200)
    operations.fill_normal(out, _KEY, 0)
    return to_host(out), np.array(
        [normal(w) for pair in range(100) for w in stream_words(_KEY, NORMAL, 0, pair)]
    )


_CHECKS: dict[str, Callable[[str], Comparison]] = {
    **{f"moments, width {columns}": partial(_gram, columns) for columns in (3, 70, 300)},
    "projection": _project,
    "rotation and Gram": partial(_transform, False),
    "triangular solve and Gram": partial(_transform, True),
    "cross product": _cross,
    "Householder QR": _householder,
    **{f"resampling, width {columns}": partial(_resample, columns) for columns in (1, 2, 30)},
    "k-means step": _kmeans,
    "GLM step": partial(_glm, False),
    "GLM step, whitened": partial(_glm, True),
    "GLM means": _glm_means,
    "normal values": _normal,
}


def kernel_errors(device: str) -> dict[str, float]:
    """Each kernel's largest error on `device`, relative to the largest value of its reference."""
    errors = {}
    for name, check in _CHECKS.items():
        actual, expected = execute(device, check, (device,))
        errors[name] = float(np.abs(actual - expected).max() / np.abs(expected).max())
    return errors
