"""Constraints that hold a linear model of the question at chance on test's yes/no rows.

Minimising its accuracy would be wrong: a model that is reliably wrong on yes/no can be inverted.
"""

import numpy as np
from scipy.sparse import csr_array

from vqadata.baselines.models.ridge import fit_ridge
from vqadata.core.factorize import Codes
from vqadata.steps.split.changing_prior.flat_objective import FlatObjective
from vqadata.steps.split.changing_prior.quotas import Floats
from vqadata.steps.split.changing_prior.relaxation import Constraint

FOLD_COUNT = 10
_BIN_COUNT = 6
_RIDGE_PENALTY = 8.0
_RIDGE_STEPS = 8
_MAX_MULTIPLIER = 2.0
#: Fewer yes/no rows than this give constraints that fit only noise.
_MIN_ROW_COUNT = 100
#: From this many yes/no rows on, the folds are merged into two, and below it into five.
_LARGE_ROW_COUNT = 50_000


def build_calibration_constraints(objective: FlatObjective, row_to_fold: Codes) -> list[Constraint]:
    """Require as many "yes" as "no" rows in each quantile of an out-of-fold prediction.

    No threshold on the prediction then beats chance. `row_to_fold` is in the dataset's row order.
    """
    rows = np.flatnonzero(objective.binary_labels)
    if len(rows) < _MIN_ROW_COUNT:
        return []
    folds = row_to_fold[objective.row_order[rows]] % (5 if len(rows) < _LARGE_ROW_COUNT else 2)
    margins = _predict_out_of_fold(objective.features[rows], objective.binary_labels[rows], folds)
    thresholds = np.quantile(margins, np.arange(1, _BIN_COUNT) / _BIN_COUNT)
    row_to_bin = np.full(len(row_to_fold), -1)
    row_to_bin[rows] = np.searchsorted(thresholds, margins)
    balances = (objective.binary_labels * (row_to_bin == index) for index in range(_BIN_COUNT))
    return [Constraint(objective.sum_by_group(each), max_multiplier=_MAX_MULTIPLIER) for each in balances]


def _predict_out_of_fold(features: csr_array[np.float32], labels: Floats, folds: Codes) -> Floats:
    margins = np.zeros(len(labels))
    penalty = np.full(features.shape[1], _RIDGE_PENALTY, np.float32)
    for fold in range(folds.max() + 1):
        rows = np.flatnonzero(folds != fold)
        targets = labels[rows, None].astype(np.float32)
        weights = fit_ridge(features[rows], np.ones(len(rows), np.float32), targets, penalty, _RIDGE_STEPS)
        margins = np.where(folds == fold, features @ weights[:, 0], margins)
    return margins
