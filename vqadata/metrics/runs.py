"""Scoring any number of prediction files against one dataset, whose references are prepared once."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from string import ascii_uppercase
from typing import Any

import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.factorize import Codes
from vqadata.errors import InputError, VqadataError
from vqadata.formats.predictions import Predictions, read_predictions
from vqadata.metrics.align import AlignedPredictions, align_predictions
from vqadata.metrics.base import ScoredRows
from vqadata.metrics.boxes import DEFAULT_BOX_CONVENTION, BoxConvention
from vqadata.metrics.choice import convert_letters
from vqadata.metrics.scorer import WUPS_METRICS, Scorer, validate_metric
from vqadata.metrics.submissions import match_public_ids
from vqadata.progress import logger
from vqadata.text.wordnet import load_wordnet

_DIRECT_ANSWER_METRICS = ("a-okvqa-direct", "plain", "exact", "vqa", "evalai")


@dataclass(frozen=True)
class ScoredRun:
    scorer: Scorer
    rows: ScoredRows
    #: What was excluded, and which column was read.
    notes: list[str]
    #: The number of truncated, refused and failed replies, by status.
    status_counts: dict[str, int]


@dataclass(kw_only=True)
class RunScorer:
    """Reads, aligns and scores runs. The fields are the parameters of `score` with the same names."""

    data: Dataset
    metric: str | None = None
    split: str | None = None
    subset: bool = False
    as_written: bool = False
    ignore_prompts: bool = False
    explanations: bool = False
    columns: Mapping[str, str] | None = None
    box_convention: BoxConvention = DEFAULT_BOX_CONVENTION

    def __post_init__(self) -> None:
        self.metric = self.metric or _get_wordnet_fallback(self.data)
        validate_metric(self.data, self.metric or self.data.metadata.metric or "exact")

    def score_run(self, source: Any) -> ScoredRun:
        """Score the rows that the metric requires and that have a prediction in `source`."""
        predictions = self.read_run(source)
        if self.metric is None and self._has_direct_answers(predictions):
            self.metric = "a-okvqa-direct"
        aligned = self.align_run(predictions)
        self.data = _add_options_from_run(self.data, predictions, aligned.indices)
        if not (is_scored := self.mask_scored_rows(aligned)).any():
            raise InputError(
                f"No prediction is for a question that the metric {self.metric or self.data.metadata.metric} "
                "scores. GQA, for example, scores only its balanced questions."
            )
        scorer = self.create_scorer(is_scored)
        return ScoredRun(
            scorer,
            self.score_replies(scorer, aligned.answers, is_scored),
            aligned.notes,
            aligned.status_counts,
        )

    def read_run(self, source: Any) -> Predictions:
        preferred_header = "direct_answer" if self.metric in _DIRECT_ANSWER_METRICS else None
        return read_predictions(
            source, self.columns, explanations=self.explanations, preferred_header=preferred_header
        )

    def align_run(self, predictions: Predictions) -> AlignedPredictions:
        self.data = match_public_ids(self.data, predictions)
        return align_predictions(
            self.data, predictions, split=self.split, subset=self.subset,
            is_required=self._build_required_mask(), check_prompts=not self.ignore_prompts,
        )  # fmt: skip

    def mask_scored_rows(self, aligned: AlignedPredictions) -> pl.Series:
        """Return which rows of `data` have a prediction and count under the metric."""
        return aligned.answers.is_not_null() & self.data.select(self._build_required_mask()).to_series()

    def create_scorer(self, is_scored: pl.Series) -> Scorer:
        data = self.data if is_scored.all() else self.data.where(is_scored)
        return Scorer(data, self.metric, self.box_convention)

    def score_replies(self, scorer: Scorer, full_replies: pl.Series, is_scored: pl.Series) -> ScoredRows:
        """Score the `is_scored` rows, given one reply or null for each row of `data`."""
        replies = full_replies.filter(is_scored)
        answers = replies if self.as_written else scorer.extract_answers(replies)
        return ScoredRows(
            context=scorer,
            replies=replies,
            predictions=answers,
            scores=scorer.score_answers(replies, answers),
            full_data=self.data,
            full_predictions=full_replies,
            is_scored=is_scored,
        )

    @cached_property
    def cluster_codes(self) -> Codes:
        """The split group of each row of `data`. Known duplicates count, but no image is opened."""
        from vqadata.images.units import units  # slow to import, so `score` leaves it to a background thread

        images = self.data.images.drop("bytes", strict=False)
        return units(replace(self.data, images=images).with_metadata(roots={}), by_pair=False).row_to_group

    def _build_required_mask(self) -> pl.Expr:
        select_rows = validate_metric(
            self.data, self.metric or self.data.metadata.metric or "exact"
        ).select_rows
        return select_rows(self.data) if select_rows else pl.lit(True)

    def _has_direct_answers(self, predictions: Predictions) -> bool:
        return predictions.answer_header == "direct_answer" and "difficult_direct_answer" in self.data.columns


def _add_options_from_run(data: Dataset, predictions: Predictions, indices: pl.Series) -> Dataset:
    """Give an answer key the options that only the run has, as in MMMU's `index2ans`."""
    dtype = predictions.source_rows.schema.get("index2ans")
    if "choices" in data.columns or dtype is None:
        return data
    column = pl.col("index2ans")
    json_text = column.struct.json_encode() if isinstance(dtype, pl.Struct) else column.cast(pl.String)
    texts = pl.concat_list(json_text.str.json_path_match(f"$.{letter}") for letter in ascii_uppercase)
    choices = predictions.source_rows.select(texts.list.drop_nulls()).to_series().gather(indices)
    position = convert_letters(data.select("answer").to_series()).cast(pl.Int32)
    has_options = (position < choices.list.len()).fill_null(False)
    return data.with_columns(
        choices=pl.when(has_options).then(choices), correct_choice=pl.when(has_options).then(position)
    )


def _get_wordnet_fallback(data: Dataset) -> str | None:
    """Return `exact`, with a warning, if the dataset's metric is WUPS and WordNet is not installed."""
    if data.metadata.metric in WUPS_METRICS:
        try:
            load_wordnet()
        except VqadataError as error:
            logger.warning(f"Scoring by exact match instead of the dataset's {data.metadata.metric}. {error}")
            return "exact"
    return None
