"""Training the joint-embedding model on a dataset's folds, and predicting with it."""

from collections.abc import Iterator
from functools import partial
from itertools import count, islice

import numpy as np
import polars as pl
from scipy.sparse import csr_array
from scipy.special import softmax
from threadpoolctl import threadpool_limits

from vqadata.baselines.context import BaselineContext, Fold
from vqadata.baselines.models.arrays import find_top_indices
from vqadata.baselines.models.joint_model import (
    Debias,
    ProbeBatch,
    compute_activations,
    initialize_weights,
    train_model,
)
from vqadata.baselines.models.ridge import Float32Array
from vqadata.baselines.question_only import QuestionOnlyBaseline
from vqadata.core.factorize import Codes
from vqadata.errors import InputError
from vqadata.images.embedding import get_embeddings
from vqadata.images.units import list_row_images
from vqadata.progress import report_progress

_MAX_CLASSES = 1000
_MAX_WORD_FEATURES = 4000
_EPOCHS = 20
_MIN_STEPS, _MAX_STEPS = 150, 4000
_TRAINING_BATCH_SIZE, _PREDICTION_BATCH_SIZE = 256, 4096


class ProbeRunner:
    """Reads a dataset's features and embeddings once, for any number of probes."""

    def __init__(self, context: BaselineContext) -> None:
        self._context = context
        image_ids, embeddings = get_embeddings(context.data)
        if not len(image_ids):
            raise InputError("No image has an embedding. Run `vqadata enrich embeddings` with --images.")
        self._embeddings = embeddings[image_ids.arg_sort().to_numpy()]
        self._features = QuestionOnlyBaseline(context).questions.features
        links = list_row_images(context.data).join(
            image_ids.sort().to_frame().with_row_index(), on="image_id"
        )
        weights = links.select(1 / pl.len().over("row")).to_series().to_numpy().astype(np.float32)
        coordinates = (links["row"].to_numpy(), links["index"].to_numpy())
        #: Rows by images. A row with several images gets their mean, and one with none the training mean.
        self._image_weights = csr_array((weights, coordinates), shape=(len(context.data), len(image_ids)))
        self._image_weights.sort_indices()

    def predict(self, uses_question: bool, debias: Debias | None) -> pl.Series:
        """Return an answer for each row, with null on rows that no fold tests."""
        predict_fold = partial(self._predict_fold, _MAX_WORD_FEATURES if uses_question else 0, debias)
        # The products are too small to parallelise, and one thread always sums in the same order.
        with threadpool_limits(1, "blas"):
            return self._context.predict_folds(predict_fold, self._context.plan_folds())["prediction"]

    def _predict_fold(self, max_word_features: int, debias: Debias | None, fold: Fold) -> pl.DataFrame:
        context, targets, features = self._context, self._context.targets, self._features
        classes = find_top_indices(targets.scores.T @ fold.train.astype(np.float64), _MAX_CLASSES)
        scores = targets.scores[:, classes]
        text_counts = np.bincount(features.row_to_text[fold.train], minlength=len(features.texts))
        words = features.matrix[
            :, np.sort(find_top_indices(features.matrix.T @ text_counts, max_word_features))
        ]
        embeddings = self._compute_standardised_embeddings(fold)

        def make_batch(rows: Codes) -> ProbeBatch:
            return ProbeBatch(words[features.row_to_text[rows]], self._image_weights[rows] @ embeddings)

        def make_training_batch(rows: Codes) -> tuple[ProbeBatch, Float32Array]:
            advance(1)
            return make_batch(rows), scores[rows].toarray() ** 3  # cubed, to down-weight single votes

        def iter_probabilities(rows: Codes) -> Iterator[Float32Array]:
            for batch in _split_batches(rows):
                yield softmax(compute_activations(weights, make_batch(batch)).logits, axis=1)

        def predict_open() -> pl.DataFrame:
            best = np.concatenate([p.argmax(axis=1) for p in iter_probabilities(np.flatnonzero(fold.test))])
            return targets.get_raw_answers(fold.train).gather(classes[best]).to_frame("prediction")

        def score_options(indices: Codes) -> Float32Array:
            options = context.scorer.options
            class_to_column = np.full(len(targets.classes) + 1, -1)
            class_to_column[classes] = np.arange(len(classes))
            columns = class_to_column[targets.lookup_classes(options.text.gather(indices))]
            batches = zip(iter_probabilities(options.row[indices]), _split_batches(columns), strict=True)
            return np.where(columns >= 0, np.concatenate([p[np.arange(len(p)), c] for p, c in batches]), 0)

        train = np.flatnonzero(fold.train & (scores.sum(axis=1) > 0))
        steps = int(np.clip(_EPOCHS * len(train) // _TRAINING_BATCH_SIZE, _MIN_STEPS, _MAX_STEPS))
        weights = initialize_weights(words.shape[1], embeddings.shape[1], len(classes), context.seed)
        with report_progress("Training a probe", steps, " steps") as advance:
            train_model(
                weights, steps, map(make_training_batch, islice(self._iter_batches(train), steps)), debias
            )
        return context.predict_rows(fold.test, predict_open, score_options)

    def _compute_standardised_embeddings(self, fold: Fold) -> Float32Array:
        train = self._embeddings[self._image_weights.T @ fold.train > 0]
        if not len(train):
            raise InputError("No training image has an embedding. Run `vqadata enrich embeddings`.")
        return np.asarray(
            (self._embeddings - train.mean(axis=0)) / (np.sqrt(train.var(axis=0).mean()) + 1e-12)
        )

    def _iter_batches(self, rows: Codes) -> Iterator[Codes]:
        """Yield batches of `rows` indefinitely, in an order determined by the seed and the question ids."""
        for epoch in count():
            shuffled = rows[np.argsort(self._context.draw_uniform(f"probe epoch {epoch}")[rows])]
            yield from np.array_split(shuffled, max(1, len(rows) // _TRAINING_BATCH_SIZE))


def _split_batches(values: Codes) -> list[Codes]:
    return np.split(values, range(_PREDICTION_BATCH_SIZE, len(values), _PREDICTION_BATCH_SIZE))
