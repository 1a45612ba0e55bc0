"""A solver for 0/1 selection with a quadratic objective and a few linear constraints.

Each variable is relaxed to [0, 1] and updated by a diagonally preconditioned primal-dual method
(Condat-Vu). A growing push away from 0.5 then rounds the solution. No product goes through BLAS,
whose sums depend on the thread count.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, vstack

from vqadata.core.factorize import Mask
from vqadata.steps.split.changing_prior.quotas import Floats

type TermMatrix = csr_array[np.float64]

#: A multiplier moves by this much in one iteration for each unit of mean constraint error.
_DUAL_STEP = 0.3
_MIN_CURVATURE = 0.05


@dataclass(frozen=True)
class Penalty:
    """The objective term `sum(weights * (matrix @ selection - targets) ** 2) / 2`."""

    matrix: TermMatrix
    weights: Floats
    targets: Floats


@dataclass
class Constraint:
    """`coefficients @ selection == bound`, or `<= bound` if `is_upper_bound`."""

    coefficients: Floats
    bound: float = 0.0
    is_upper_bound: bool = False
    #: The most that the objective may pay for one unit of error, so that an infeasible constraint yields.
    max_multiplier: float = np.inf
    multiplier: float = 0.0


class RelaxedSelection:
    """Minimises `costs @ selection` plus `penalties`. `selection` carries over between calls to `solve`."""

    def __init__(
        self, costs: Floats, penalties: Sequence[Penalty], initial_value: float, bounds: tuple[Mask, Mask]
    ) -> None:
        """`bounds` has each variable's lowest and highest value. Where they are equal, it is a constant."""
        self._lowest, self._highest = (bound.astype(np.float32) for bound in bounds)
        # Step sizes count only the free variables, or a few of them would move too slowly.
        self._is_free = self._lowest < self._highest
        self.selection = np.full(len(costs), initial_value, np.float32).clip(self._lowest, self._highest)
        self.gradient = self._costs = costs.astype(np.float32)
        self._matrix = _to_compact(vstack([penalty.matrix for penalty in penalties], format="csr"))
        self._weights = np.concatenate([penalty.weights for penalty in penalties], dtype=np.float32)
        self._targets = np.concatenate([penalty.targets for penalty in penalties], dtype=np.float32)
        magnitudes = abs(self._matrix)
        magnitudes.data *= self._is_free[magnitudes.indices]
        self._curvature = magnitudes.T @ (self._weights * magnitudes.sum(axis=1)) + _MIN_CURVATURE

    def solve(self, constraints: Sequence[Constraint], iteration_count: int, rounding: float) -> None:
        """Iterate from the current selection and multipliers. `rounding` is the push away from 0.5."""
        rows = np.array([constraint.coefficients for constraint in constraints], np.float32)
        bounds = np.array([constraint.bound for constraint in constraints])
        multipliers = np.array([constraint.multiplier for constraint in constraints])
        highs = np.array([constraint.max_multiplier for constraint in constraints])
        lows = np.where([constraint.is_upper_bound for constraint in constraints], 0, -highs)
        dual_steps = _DUAL_STEP / np.maximum((abs(rows) * self._is_free).sum(axis=1), 1)
        primal_steps = 1 / (self._curvature + _DUAL_STEP * abs(rows).sum(axis=0))
        transpose = self._matrix.T
        for _ in range(iteration_count):
            previous = self.selection
            residuals = self._weights * (self._matrix @ previous - self._targets)
            self.gradient = self._costs + transpose @ residuals
            for multiplier, row in zip(multipliers.tolist(), rows, strict=True):
                self.gradient += multiplier * row
            unclipped = previous - primal_steps * self.gradient + rounding * (previous - 0.5)
            self.selection = unclipped.clip(self._lowest, self._highest)
            errors = (rows * (2 * self.selection - previous)).sum(axis=1) - bounds
            multipliers = (multipliers + dual_steps * errors).clip(lows, highs)
        for constraint, multiplier in zip(constraints, multipliers, strict=True):
            constraint.multiplier = multiplier


def _to_compact(matrix: TermMatrix) -> csr_array[np.float32]:
    """Return `matrix` with 32-bit values and indices, since its products are limited by memory bandwidth."""
    entries = matrix.data.astype(np.float32), matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    return csr_array(entries, shape=matrix.shape)
