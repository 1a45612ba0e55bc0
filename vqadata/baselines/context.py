"""The state that all baselines of one dataset share: references, folds and the rule for what to fit on."""

import copy
import threading
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vqadata.baselines.answer_index import GroupAnswerIndex
from vqadata.baselines.models.arrays import find_group_argmax
from vqadata.baselines.models.targets import SoftTargets
from vqadata.core.dataset import Dataset
from vqadata.core.factorize import Codes, Mask, factorize
from vqadata.core.hashing import hash_text, uniform
from vqadata.core.schema import IS_LABELLED
from vqadata.errors import InputError
from vqadata.images.units import SplitGroups, units
from vqadata.metrics.references import References
from vqadata.metrics.scorer import WUPS_METRICS, Scorer
from vqadata.threads import map_in_threads

FOLD_COUNT = 5
#: Maps indices into the table of all options to a score for each of those options.
type OptionScorer = Callable[[Codes], NDArray[np.floating]]


class Fold(NamedTuple):
    """Boolean masks of the rows to fit on and the rows to predict."""

    train: Mask
    test: Mask


def is_training_split(split: str) -> bool:
    """Return whether `split` names a split to fit on, as `train` and `trainval` do."""
    return split.startswith("train")


def list_test_splits(labelled_counts: Mapping[str, int]) -> list[str]:
    """Return the labelled splits that results are reported on: those named test, else all but train."""
    labelled = [name for name, count in labelled_counts.items() if count] or list(labelled_counts)
    others = labelled[1:] if labelled and is_training_split(labelled[0]) else labelled
    return [name for name in labelled if name.startswith("test")] or others or labelled


def choose_main_split(labelled_counts: Mapping[str, int]) -> str:
    """Return the split that a headline score is for: `test`, else the largest of `list_test_splits`."""
    splits = list_test_splits(labelled_counts)
    return max(splits, key=lambda name: (name == "test", labelled_counts[name]), default="")


def choose_metric(data: Dataset, metric: str | None = None) -> str | None:
    """Return `metric`, or `exact` in place of WUPS, so that no result depends on WordNet being installed."""
    return metric or ("exact" if data.metadata.metric in WUPS_METRICS else None)


class BaselineContext:
    """A dataset prepared for baselines. Each attribute is computed once, on first use."""

    #: `question_type, answer, len` for training rows that a sample omits. The priors count them too.
    unsampled_counts: pl.DataFrame | None = None

    def __init__(
        self, data: Dataset, *, seed: int = 0, metric: str | None = None, units: SplitGroups | None = None
    ) -> None:
        self.data, self.seed, self._units = data, seed, units
        self._metric = choose_metric(data, metric)
        self._shared: dict[Callable[..., Any], Any] = {}
        self._lock = threading.RLock()

    def get_shared[Value](self, build: Callable[[BaselineContext], Value]) -> Value:
        """Return `build(self)`, computed once for all folds, threads and baselines."""
        with self._lock:
            if build not in self._shared:
                self._shared[build] = build(self)
            value: Value = self._shared[build]
        return value

    def select_labelled(self) -> Self:
        """Return the context of the labelled rows. Their split groups keep the links through other rows."""
        if self.labelled.all():
            return self
        groups = self.units.select_rows(self.labelled)
        return type(self)(self.data.where(IS_LABELLED), seed=self.seed, metric=self._metric, units=groups)

    def restrict_labels(self, rows: Mask) -> Self:
        """Return a context that treats only `rows` as labelled, and shares this one's encoded features."""
        _ = self.has_options, self.targets, self.units, self.row_to_answer  # computed once for all copies
        restricted = copy.copy(self)
        restricted.labelled, restricted.is_train = self.labelled & rows, self.is_train & rows
        return restricted

    @cached_property
    def labelled(self) -> Mask:
        return self.data.select(IS_LABELLED).to_series().to_numpy()

    @cached_property
    def is_train(self) -> Mask:
        """The labelled rows of the training split, if there is one."""
        first_split = next(iter(self.data.splits), "")
        return np.asarray(self.labelled & (self.row_to_split == 0) & is_training_split(first_split))

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.data, self._metric)

    @cached_property
    def answer_index(self) -> GroupAnswerIndex:
        return GroupAnswerIndex.from_dataset(self.data)

    @cached_property
    def row_to_answer(self) -> Codes:
        """Indices into `answer_index.answers`."""
        return self.answer_index.cell_to_answer[self.answer_index.row_to_cell]

    @cached_property
    def question_ids(self) -> pl.Series:
        return self.data.select("question_id").to_series()

    @cached_property
    def row_to_split(self) -> NDArray[np.uint32]:
        """Indices into `data.splits`."""
        index = pl.col("split").cast(pl.Enum(list(self.data.splits))).to_physical().cast(pl.UInt32)
        return self.data.select(index).to_series().to_numpy()

    @cached_property
    def units(self) -> SplitGroups:
        return units(self.data) if self._units is None else self._units

    @cached_property
    def has_options(self) -> Mask:
        """The rows on which a baseline selects one of the options."""
        if "choices" not in self.data.columns:
            return np.zeros(len(self.labelled), np.bool_)
        is_scored_by_option = self.scorer.row_metrics.is_in(["choice", "visdial"]).to_numpy()
        return np.asarray((self.scorer.options.sizes > 0) & (is_scored_by_option | ~self.labelled))

    @cached_property
    def targets(self) -> SoftTargets:
        if not self.has_options.any():
            return SoftTargets.from_references(self.scorer.references)
        references = pl.when("__has_options").then(pl.concat_list("answer")).otherwise("answers")
        data = self.data.with_columns(pl.Series("__has_options", self.has_options))
        return SoftTargets.from_references(References.from_dataset(data, references))

    def mask_split(self, split: str | None) -> Mask:
        """Return the mask of the rows in `split`, or of all rows if it is None."""
        if split not in self.data.splits:  # an alias, an unknown name or None
            return self.data.select(self.data.in_split(split)).to_series().to_numpy()
        return np.asarray(self.row_to_split == list(self.data.splits).index(split))

    def mask_evaluation_rows(self, split: str | None = None) -> Mask:
        """Return the rows to predict: `split`, else the labelled rows outside train, else those in it."""
        if split:
            return self.mask_split(split)
        return outside if (outside := self.labelled & ~self.is_train).any() else self.labelled

    def plan_folds(self, split: str | None = None) -> list[Fold]:
        """Return one fold from train to the evaluation rows if they are disjoint, else cross-validation."""
        test = self.mask_evaluation_rows(split)
        if self.is_train.any() and not (test & self.is_train).any():
            return [Fold(self.is_train, test)]
        if self.labelled.any() and not (test & self.labelled).any():
            return [Fold(self.labelled, test)]
        return self.make_cv_folds(test)

    def can_fit(self, split: str | None = None) -> bool:
        try:
            return bool(self.plan_folds(split))
        except InputError:
            return False

    def make_cv_folds(self, rows: Mask | None = None, seed: int | None = None) -> list[Fold]:
        """Return up to five cross-validation folds of the labelled `rows`, each of whole split groups."""
        rows = self.labelled if rows is None else rows & self.labelled
        if not rows.any():
            raise InputError("A baseline is fitted on answers, and these questions have none.")
        groups = self.units.select_rows(rows)
        if len(groups) < 2:
            raise InputError(
                "Cross-validation needs at least two images or groups, and these questions share one. "
                "Add more questions, or a train split."
            )
        row_to_fold = np.full(len(rows), -1)
        row_to_fold[rows] = groups.assign_folds(FOLD_COUNT, self.seed if seed is None else seed)
        return [
            Fold(rows & (row_to_fold != n), row_to_fold == n) for n in range(min(FOLD_COUNT, len(groups)))
        ]

    def make_within_split_folds(self, rows: Mask) -> list[Fold]:
        """Return `make_cv_folds` of each split's `rows`, omitting a split that is a single split group."""
        masks = (rows & self.labelled & self.mask_split(split) for split in self.data.splits)
        usable = (mask for mask in masks if len(self.units.select_rows(mask)) > 1)
        return [fold for mask in usable for fold in self.make_cv_folds(mask)]

    def predict_folds(self, predict: Callable[[Fold], pl.DataFrame], folds: list[Fold]) -> pl.DataFrame:
        """Return each fold's predictions aligned with all rows, with null on rows that no fold tests."""
        test_rows = np.concatenate([np.flatnonzero(fold.test) for fold in folds])
        row_to_prediction = np.zeros(len(self.labelled), np.intp)
        row_to_prediction[test_rows] = np.arange(1, len(test_rows) + 1)
        _ = self.scorer, self.has_options  # so that the threads do not each compute them
        predictions = pl.concat(map_in_threads(predict, folds), how="diagonal")
        return pl.concat([predictions.clear(1), predictions])[row_to_prediction]

    def predict_rows(
        self, rows: Mask, predict_open: Callable[[], pl.DataFrame], score_options: OptionScorer
    ) -> pl.DataFrame:
        """Return the best option for each multiple-choice row of `rows`, and `predict_open()` otherwise."""
        has_options = self.has_options[rows]
        if not has_options.any():
            return predict_open()
        best_options = self.select_best_options(rows, score_options)
        if has_options.all():
            return best_options
        both = pl.concat([predict_open(), best_options], how="diagonal")
        return both[np.arange(len(has_options)) + len(has_options) * has_options]

    def select_best_options(self, rows: Mask, score_options: OptionScorer) -> pl.DataFrame:
        """Return `prediction, confidence`: each row's highest-scoring option, or "" if it has none.

        Ties are broken at random, so that an uninformed model gains nothing from option order.
        """
        options = self.scorer.options
        indices = np.flatnonzero(rows[options.row])
        scores = score_options(indices).astype(np.float64)
        best = find_group_argmax(options.row[indices], scores, self._option_tie_breaks[indices])
        best_options = pl.DataFrame(
            {"prediction": options.text.gather(indices[best]), "confidence": scores[best].clip(0, 1)}
        )
        has_options = options.sizes[rows] > 0
        blank = pl.DataFrame({"prediction": [""], "confidence": [0.0]})
        table_rows: Codes = np.cumsum(has_options) * has_options
        return pl.concat([blank, best_options])[table_rows]

    def get_raw_answers(self, rows: Mask) -> pl.Series:
        """Return the most frequent raw form in `rows` of each of `answer_index.answers`."""
        row_to_raw, raw_answers, raw_to_answer = self._raw_answer_index
        counts = np.bincount(row_to_raw[rows], minlength=len(raw_answers))
        return raw_answers.gather(find_group_argmax(raw_to_answer, counts))

    def draw_uniform(self, purpose: str) -> NDArray[np.float64]:
        """Return a number in [0, 1) for each row, determined by its question id, the seed and `purpose`."""
        return uniform(self._id_hashes, self.seed, purpose)

    @cached_property
    def _raw_answer_index(self) -> tuple[Codes, pl.Series, Codes]:
        row_to_raw, raw_answers = factorize(self.data.select("answer").to_series())
        raw_to_answer = np.zeros(len(raw_answers), np.intp)
        raw_to_answer[row_to_raw] = self.row_to_answer
        return row_to_raw, raw_answers, raw_to_answer

    @cached_property
    def _id_hashes(self) -> NDArray[np.uint64]:
        return hash_text(self.question_ids)

    @cached_property
    def _option_tie_breaks(self) -> NDArray[np.float64]:
        options = self.scorer.options
        return uniform(self._id_hashes[options.row] + options.position.astype(np.uint64), self.seed, "option")
