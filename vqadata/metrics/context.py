"""The parts of a dataset that metrics read, each computed once."""

from functools import cached_property

import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.schema import MIN_VQA_REFERENCES
from vqadata.metrics.accuracy import ReferenceMatcher
from vqadata.metrics.boxes import DEFAULT_BOX_CONVENTION, BoxConvention
from vqadata.metrics.captions import CaptionCorpus
from vqadata.metrics.choice import OPTION_COLUMNS, OptionTable
from vqadata.metrics.references import References

VOTE_METRICS = ("vqa", "evalai", "vizwiz")
# With one of these as its official metric, a dataset's default still depends on its rows.
_ROW_DEPENDENT_METRICS = (*VOTE_METRICS, "choice", "mixed", "rmse")
# These score a row by its options if it has a gold option.
_BENCHMARK_METRICS = (
    "mmmu",
    "mathvista",
    "circular",
    "blink",
    "naturalbench",
    "mme",
    "pope",
    "hallusionbench",
)
_ROW_METRIC_DTYPE = pl.Enum([*VOTE_METRICS, "choice", "exact"])


class ScoringContext:
    """The dataset `data` and the name of its `metric`, with references and options cached on first use."""

    def __init__(
        self, data: Dataset, metric: str | None = None, box_convention: BoxConvention = DEFAULT_BOX_CONVENTION
    ) -> None:
        self.data = data
        self.box_convention = box_convention
        self.metric = metric or self._infer_metric()
        self._cached_corpus: tuple[pl.Series, CaptionCorpus] | None = None

    @cached_property
    def references(self) -> References:
        return References.from_dataset(self.data)

    @cached_property
    def matcher(self) -> ReferenceMatcher:
        return ReferenceMatcher(self.references)

    @cached_property
    def options(self) -> OptionTable:
        return OptionTable(self.data)

    @cached_property
    def row_metrics(self) -> pl.Series:
        """The name of the metric that scores each row. It is `choice` for a row scored by option."""
        if self.metric == "mixed":
            return self._inferred_row_metrics.cast(pl.String).fill_null("exact")
        if self.metric in _BENCHMARK_METRICS:
            return pl.Series([self.metric, "choice"]).gather(self._has_gold_option.cast(pl.UInt32))
        return pl.repeat(self.metric, len(self.data), eager=True)

    def get_caption_corpus(self, predictions: pl.Series) -> CaptionCorpus:
        """Return the tokenised `predictions` and references, cached for the most recent `predictions`."""
        if self._cached_corpus is None or not self._cached_corpus[0].equals(predictions):
            self._cached_corpus = predictions, CaptionCorpus.from_references(self.references, predictions)
        return self._cached_corpus[1]

    def _infer_metric(self) -> str:
        official_metric = self.data.metadata.metric
        if official_metric is not None and official_metric not in _ROW_DEPENDENT_METRICS:
            return official_metric
        names = self._inferred_row_metrics.unique().drop_nulls().to_list() or ["exact"]
        return "mixed" if len(names) > 1 else str(names[0])

    @cached_property
    def _has_gold_option(self) -> pl.Series:
        if not set(OPTION_COLUMNS) <= set(self.data.columns):
            return pl.repeat(False, len(self.data), eager=True)
        return self.data.select("correct_choice").to_series().is_not_null()

    @cached_property
    def _inferred_row_metrics(self) -> pl.Series:
        """The metric that applies to each row, or null for a row with no reference."""
        data = self.data
        vote_metric = data.metadata.metric if data.metadata.metric in VOTE_METRICS else None
        has_gold_option = pl.lit(self._has_gold_option)
        vote_count = pl.lit(pl.Series(self.references.sizes if vote_metric else self.references.vote_counts))
        uses_votes = (vote_count >= MIN_VQA_REFERENCES) & (~has_gold_option | bool(vote_metric))
        return pl.select(
            pl.when(uses_votes).then(pl.lit(vote_metric or "vqa", _ROW_METRIC_DTYPE))
            .when(has_gold_option).then(pl.lit("choice", _ROW_METRIC_DTYPE))
            .when(vote_count > 0).then(pl.lit("exact", _ROW_METRIC_DTYPE))
        ).to_series()  # fmt: skip
