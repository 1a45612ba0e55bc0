"""The question-only baseline: fitting, cross-validation, and each row's blind score."""

from concurrent.futures import ThreadPoolExecutor

import polars as pl

from vqadata.baselines.base import Baseline
from vqadata.baselines.context import BaselineContext, Fold
from vqadata.baselines.models.question_model import EncodedQuestions, QuestionModel
from vqadata.baselines.models.ridge import Float32Array
from vqadata.core.dataset import Dataset
from vqadata.core.factorize import Codes, Mask
from vqadata.errors import InputError


def fit_question_model(train: Dataset) -> QuestionModel:
    """Fit the question-only model on the labelled rows of `train`."""
    return QuestionOnlyBaseline(BaselineContext(train)).fit()


class QuestionOnlyBaseline:
    """Fits the question-only model on any rows of one dataset, encoding its questions and targets once."""

    def __init__(self, context: BaselineContext) -> None:
        self.context = context

    @property
    def questions(self) -> EncodedQuestions:
        return self.context.get_shared(_encode_questions)

    def fit(self, rows: Mask | None = None) -> QuestionModel:
        rows = self.context.labelled if rows is None else rows & self.context.labelled
        if not rows.any():
            raise InputError("The question-only model is fitted on answers, and these questions have none.")
        return QuestionModel.fit(self.questions, self.context.targets, rows)

    def predict(self, folds: list[Fold]) -> pl.DataFrame:
        """Return `prediction, confidence` for every row, with null on rows that no fold tests."""
        return self.context.predict_folds(self.predict_fold, folds)

    def predict_and_score(self, folds: list[Fold]) -> pl.DataFrame:
        """Return the columns of `predict`, and `score` under the dataset's metric."""
        predictions = self.predict(folds)
        scores = pl.Series(self.context.scorer(predictions["prediction"]))
        return predictions.with_columns(score=pl.when(pl.col("prediction").is_not_null()).then(scores))

    def predict_fold(self, fold: Fold) -> pl.DataFrame:
        """Fit on `fold.train`, and return `prediction, confidence` for the rows of `fold.test`."""
        model, questions = self.fit(fold.train), self.questions
        row_to_text = questions.features.row_to_text

        def score_options(indices: Codes) -> Float32Array:
            options = self.context.scorer.options
            texts = row_to_text[options.row[indices]]
            return model.estimate_encoded(questions, texts, options.text.gather(indices))

        return self.context.predict_rows(
            fold.test, lambda: model.predict_encoded(questions, row_to_text[fold.test]), score_options
        )


def _encode_questions(context: BaselineContext) -> EncodedQuestions:
    """Encode the questions, while another thread computes the soft targets that every fit needs."""
    with ThreadPoolExecutor(1) as executor:
        targets = executor.submit(lambda: context.targets.scores)
        questions = EncodedQuestions.from_texts(context.data.select("question").to_series())
        targets.result()
    return questions


def _predict_from_question(context: BaselineContext, fold: Fold) -> pl.DataFrame:
    return QuestionOnlyBaseline(context).predict_fold(fold)


QUESTION_BASELINES = {
    "question-only": Baseline("a model of the question's words", _predict_from_question),
    "question-only-within": Baseline(
        "question-only, cross-validated within the split",
        _predict_from_question,
        kind="trick",
        is_within_split=True,
    ),
}
