"""Blind predictions aligned with a dataset's rows."""

from vqadata.baselines.context import BaselineContext
from vqadata.baselines.question_only import QuestionOnlyBaseline
from vqadata.baselines.registry import run_baseline


def predict_baseline(data, name, seed=0):
    return run_baseline(BaselineContext(data, seed=seed), name)


def predict_out_of_fold(data, seed=0):
    context = BaselineContext(data, seed=seed)
    return QuestionOnlyBaseline(context).predict_and_score(context.make_cv_folds())
