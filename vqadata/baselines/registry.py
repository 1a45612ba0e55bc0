"""The baselines by name, and running one on a dataset."""

import numpy as np
import polars as pl

from vqadata.baselines.base import Baseline
from vqadata.baselines.choice_baselines import CHOICE_BASELINES, NEEDS_OPTIONS
from vqadata.baselines.context import BaselineContext, Fold
from vqadata.baselines.ocr_baselines import OCR_BASELINES
from vqadata.baselines.prior_baselines import COUNTING_BASELINES, PRIOR_BASELINES
from vqadata.baselines.question_only import QUESTION_BASELINES
from vqadata.core.dataset import Dataset
from vqadata.core.registry import Registry
from vqadata.errors import InputError, format_count
from vqadata.metrics.accuracy import Scores

BASELINES = Registry[Baseline](
    "baseline",
    "vqadata.baselines",
    PRIOR_BASELINES | QUESTION_BASELINES | CHOICE_BASELINES | OCR_BASELINES | COUNTING_BASELINES,
)


def baseline(
    data: Dataset, name: str, *, split: str | None = None, cross_validate: bool = False, seed: int = 0
) -> pl.DataFrame:
    """Return a baseline's predictions as `question_id, answer`, ready for `score`.

    The baseline is fitted on train and predicts every other labelled split. With one labelled split,
    it predicts each row by five-fold cross-validation, with whole images in each fold.

    Args:
        data: The dataset, from `load`.
        name: `majority`, `prior`, `inverted-prior`, `question-only`, or another registered baseline.
        split: Predict this split only. It may be unlabelled.
        cross_validate: Cross-validate within each predicted split, instead of fitting on train.
        seed: Determines the folds and the random draws.
    """
    if not isinstance(data, Dataset):
        raise InputError("baseline takes a dataset from `load`, and then the baseline's name.")
    answers = run_baseline(BaselineContext(data, seed=seed), name, split, cross_validate=cross_validate)
    return data.select("question_id").with_columns(answer=answers).drop_nulls()


def select_baselines(context: BaselineContext, split: str | None = None) -> dict[str, Baseline]:
    """Return the baselines that apply to the dataset when predicting `split`."""
    can_fit, rows = context.can_fit(split), context.mask_evaluation_rows(split)
    is_held_out = len(context.data.splits) > 1 and not (rows & context.is_train).any()
    can_fit_within = is_held_out and bool(context.make_within_split_folds(rows))
    return {
        name: definition
        for name, definition in BASELINES.items()
        if (can_fit_within if definition.is_within_split else can_fit or not definition.is_fitted)
        and (not definition.requirement or context.get_shared(definition.requirement.is_met))
    }


def run_baseline(
    context: BaselineContext, name: str, split: str | None = None, *, cross_validate: bool = False
) -> pl.Series:
    """Return the answer of the baseline `name` for each row, with null on rows that it does not predict."""
    return predict_with_confidence(context, name, split, cross_validate=cross_validate)["prediction"]


def predict_with_confidence(
    context: BaselineContext, name: str, split: str | None = None, *, cross_validate: bool = False
) -> pl.DataFrame:
    """Return the answers of `run_baseline` as `prediction`, and `confidence` if the baseline gives one."""
    definition = BASELINES.find(name)
    if not len(context.data):
        raise InputError("The dataset has no questions to answer.")
    requirement = definition.requirement
    if requirement and requirement.is_enforced and not context.get_shared(requirement.is_met):
        raise InputError(f"{name} needs {requirement.description}, and this dataset has none.")

    def predict(fold: Fold) -> pl.DataFrame:
        answers = definition.predict(context, fold)
        if not isinstance(answers, pl.DataFrame):
            answers = pl.Series("prediction", answers).to_frame()
        if len(answers) != (row_count := int(fold.test.sum())):
            raise InputError(
                f"The baseline {name} returned {format_count(len(answers), 'answer')} for "
                f"{format_count(row_count, 'row')}. Return one for each row in fold.test."
            )
        return answers.with_columns(pl.col("prediction").cast(pl.String).fill_null(""))

    rows = context.mask_evaluation_rows(split) if context.labelled.any() else context.mask_split(split)
    if not definition.is_fitted:
        folds = [Fold(np.zeros_like(rows), rows)]
    elif cross_validate or definition.is_within_split:
        folds = context.make_within_split_folds(rows) or context.make_cv_folds(rows)
    else:
        folds = context.plan_folds(split)
    answers = context.predict_folds(predict, folds)
    if requirement is not NEEDS_OPTIONS:
        return answers
    is_open = answers["prediction"].is_not_null() & ~pl.Series(context.has_options)
    if not is_open.any() or not context.can_fit(split):
        return answers
    priors = run_baseline(context, "prior", split, cross_validate=cross_validate)
    return answers.with_columns(priors.zip_with(is_open, answers["prediction"]))


def score_predictions(context: BaselineContext, predictions: pl.Series) -> Scores:
    """Return each row's score under the context's metric, with NaN where the prediction is null."""
    return np.where(predictions.is_null().to_numpy(), np.nan, context.scorer(predictions))
