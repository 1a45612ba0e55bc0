"""Ridge regression on sparse binary features."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from vqadata.baselines.models.features import SparseMatrix

type Float32Array = NDArray[np.float32]


def fit_ridge(
    features: SparseMatrix, counts: Float32Array, sums: Float32Array, penalty: Float32Array, steps: int
) -> Float32Array:
    """Return the weights, features by targets, after `steps` iterations.

    Row `i` represents `counts[i]` examples, whose targets add up to `sums[i]`. In a small dataset most
    features are singletons, which occur in one row. They only scale down that row's weight in the
    problem for the other features, and are solved exactly afterwards.
    """
    is_singleton = np.bincount(features.indices, minlength=features.shape[1]) == 1
    if not is_singleton.any():
        return _solve_conjugate_gradients(features, counts, sums, penalty, steps)
    shared, inverse_penalty = np.flatnonzero(~is_singleton), (is_singleton / penalty).astype(np.float32)
    row_scale = 1 / (1 + counts * (features @ inverse_penalty))
    shared_features = features[:, shared]
    shared_weights = _solve_conjugate_gradients(
        shared_features, counts * row_scale, sums * row_scale[:, None], penalty[shared], steps
    )
    residual = sums - counts[:, None] * (shared_features @ shared_weights)
    weights = np.asarray(features.T @ (row_scale[:, None] * residual))
    weights *= inverse_penalty[:, None]
    weights[shared] = shared_weights
    return weights


def _solve_conjugate_gradients(
    features: SparseMatrix, counts: Float32Array, sums: Float32Array, penalty: Float32Array, steps: int
) -> Float32Array:
    """Run preconditioned conjugate gradients. Unlike in SciPy's solvers, all targets share each pass."""
    entry_counts = np.repeat(counts, np.diff(features.indptr))
    weighted = csr_array((entry_counts, features.indices, features.indptr), shape=features.shape).T
    preconditioner = np.asarray(1 / (features.T @ counts + penalty), np.float32)[:, None]
    residual = np.asarray(features.T @ sums, np.float32)
    weights, direction = np.zeros_like(residual), residual * preconditioner
    norm = _compute_column_dots(residual, direction)
    for _ in range(steps):
        product = np.asarray(weighted @ (features @ direction), np.float32) + penalty[:, None] * direction
        step_size = norm / _compute_column_dots(direction, product)
        weights += step_size * direction
        residual -= step_size * product
        scaled = residual * preconditioner
        norm, previous_norm = _compute_column_dots(residual, scaled), norm
        direction = scaled + norm / previous_norm * direction
    return np.asarray(weights, np.float32)


def _compute_column_dots(first: Float32Array, second: Float32Array) -> Float32Array:
    """Return each column's dot product, floored above zero so that a solved target divides safely."""
    return np.asarray(np.maximum(np.einsum("ij,ij->j", first, second), 1e-20), np.float32)
