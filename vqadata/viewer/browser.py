"""The state behind the pages: a dataset's rows, dropped rows and subsets, each loaded on first use."""

import threading
from collections import Counter
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import polars as pl

from vqadata.core import schema
from vqadata.core.dataset import Dataset
from vqadata.core.dropped_content import ROW_KEY_COLUMNS, collect_content, select_content
from vqadata.errors import InputError, format_unknown_name
from vqadata.viewer.correction_store import CorrectionStore, Record
from vqadata.viewer.row_index import SORT_COLUMNS, RowIndex, RowQuery, list_sort_columns
from vqadata.viewer.subsets import SubsetSource, list_subsets

PAGE_SIZE = 48
MAX_ROW_COUNT = 10_000_000
ALL, CORRECTED, DROPPED = "", "corrected", "dropped"

_FILTER_COLUMNS = ("split", "question_type", "answer_type", "answer")
_LINK_COLUMNS = ("pair_id", *schema.ROW_REFERENCE_COLUMNS)
_CARD_COLUMNS = (
    *schema.REQUIRED_COLUMNS, *_LINK_COLUMNS, *SORT_COLUMNS,
    "image_ids", "choices", "correct_choice", "suggested_answer",
)  # fmt: skip


class Card(NamedTuple):
    """One displayed row."""

    row: Record
    correction: Record | None

    @property
    def image_ids(self) -> list[str]:
        return [id for id in self.row.get("image_ids") or [self.row["image_id"]] if id is not None]

    @property
    def votes(self) -> list[tuple[str, int]]:
        answers: list[str] = self.row.get("answers") or []
        return Counter(answers).most_common()


class CardGroup(NamedTuple):
    #: None if the cards are not grouped.
    title: str | None
    cards: list[Card]


class ResultPage(NamedTuple):
    groups: list[CardGroup]
    row_count: int
    number: int
    page_count: int


class DatasetBrowser:
    def __init__(self, data: Dataset, corrections: CorrectionStore) -> None:
        if len(data) > MAX_ROW_COUNT:
            raise InputError(
                f"The viewer takes up to {MAX_ROW_COUNT:,} rows, and there are {len(data):,}. "
                "View a part of the dataset, or query it with `vqadata sql`."
            )
        self.corrections, self.dropped_count = corrections, len(data.dropped)
        self.is_pool = not len(data) and not len(data.dropped)
        self._original = data
        if self.is_pool:
            from vqadata.images.units import create_row_per_image

            data = create_row_per_image(data)
        self.data, self.subsets = data, list_subsets(data)
        dtypes = data.questions.collect_schema()
        slices = [name for name in data.metadata.slices if name in dtypes and not dtypes[name].is_nested()]
        self._filter_columns = list(dict.fromkeys([*_FILTER_COLUMNS, *slices]))
        names = [name for name in dict.fromkeys([*_CARD_COLUMNS, *slices]) if name in dtypes]
        self._index = RowIndex(data.select(pl.selectors.by_name(names).as_expr()), self._filter_columns)
        self._source = SubsetSource(data)
        self._analysis_lock = threading.Lock()
        self._subset_rows: dict[str, pl.DataFrame] = {}
        self._find_cached = lru_cache(maxsize=4)(self._find_rows)

    def get_index(self, show: str) -> RowIndex:
        return self._dropped_index if show == DROPPED else self._index

    def list_sort_columns(self, show: str) -> list[str]:
        """Return the sortable columns. `blind_score` is computed on demand if the dataset lacks it."""
        rows = self.get_index(show).rows
        can_score = show != DROPPED and "blind_score" not in rows.columns and rows["answer"].count() > 0
        return ["blind_score"] * can_score + list_sort_columns(rows)

    def read_page(self, show: str, query: RowQuery, number: int) -> ResultPage:
        """Return page `number`, counted from 1, or the nearest page that exists."""
        matches = self._find_rows(show, query) if show == CORRECTED else self._find_cached(show, query)
        page_count = max(1, -(-len(matches) // PAGE_SIZE))
        number = min(max(number, 1), page_count)
        visible = matches.slice((number - 1) * PAGE_SIZE, PAGE_SIZE)
        cards = self._build_cards(self.get_index(show).rows[visible["row"]], show != DROPPED)
        groups = [CardGroup(None, cards)]
        if "group" in visible.columns:
            parts = visible.with_row_index().partition_by("group") if len(visible) else []
            groups = [
                CardGroup(part["title"][0], [cards[index] for index in part["index"]]) for part in parts
            ]
        # A row can be in several groups.
        row_count = matches["row"].n_unique() if "group" in matches.columns else len(matches)
        return ResultPage(groups, row_count, number, page_count)

    def read_card(self, question_id: str) -> Card | None:
        """Return the row `question_id` with all its columns, or None if there is no such row."""
        if (index := self._index.rows["question_id"].index_of(question_id)) is None:
            return None
        return self._build_cards(self.data.questions.slice(index, 1).collect())[0]

    def list_related_rows(self, card: Card) -> list[CardGroup]:
        """Return up to a page of the other rows of the card's pair, original question and image."""
        row, rows = card.row, self._index.rows
        conditions = {}
        if row.get("pair_id") is not None:
            conditions["Complementary pair"] = pl.col("pair_id") == row["pair_id"]
        if references := [name for name in schema.ROW_REFERENCE_COLUMNS if name in row]:
            original = next(filter(None, map(row.get, references)), row["question_id"])
            is_variant = pl.coalesce(*references, "question_id") == original
            conditions["Rephrasings and other variants"] = is_variant
        if row["image_id"] is not None:
            conditions["Same image"] = pl.col("image_id") == row["image_id"]
            conditions["Duplicate image"] = pl.col("image_id").is_in(self._list_duplicates(row["image_id"]))
        others = pl.col("question_id") != row["question_id"]
        related = {title: rows.filter(each & others).head(PAGE_SIZE) for title, each in conditions.items()}
        return [CardGroup(title, self._build_cards(table)) for title, table in related.items() if len(table)]

    def _list_duplicates(self, image_id: str) -> list[str]:
        """Return the other images that are known to show the same photo. No image is read."""
        data = self._source.data_with_known_duplicates
        names = [name for name in schema.DUPLICATE_COLUMNS if name in data.image_columns]
        if not names:
            return []
        is_image = pl.col("image_id") == image_id
        is_duplicate = pl.any_horizontal(pl.col(n) == pl.col(n).filter(is_image).first() for n in names)
        images = data.images.select("image_id", *names).collect()
        return images.filter(is_duplicate & ~is_image)["image_id"].to_list()

    def _build_cards(self, rows: pl.DataFrame, with_corrections: bool = True) -> list[Card]:
        records: dict[Any, Record] = {}
        if with_corrections:
            table = self.corrections.read_records().join(rows.select("question_id"), "question_id", "semi")
            records = {record["question_id"]: record for record in table.to_dicts()}
        return [Card(row, records.get(row["question_id"])) for row in rows.to_dicts()]

    def _find_rows(self, show: str, query: RowQuery) -> pl.DataFrame:
        if query.sort_column == "blind_score":
            self._ensure_blind_scores()
        if show in (ALL, DROPPED):
            return self.get_index(show).find_rows(query)
        if show == CORRECTED:
            is_corrected = self._index.rows["question_id"].is_in(
                self.corrections.read_records()["question_id"].implode()
            )
            return self._index.find_rows(query, is_corrected.arg_true().to_frame("row"))
        if show not in self.subsets:
            raise InputError(format_unknown_name("subset", show, self.subsets))
        subset = self.subsets[show]
        with self._analysis_lock:
            if show not in self._subset_rows:
                self._subset_rows[show] = subset.find_rows(self._source)
        return self._index.find_rows(query, self._subset_rows[show], subset.whole_groups)

    def _ensure_blind_scores(self) -> None:
        with self._analysis_lock:
            if "blind_score" not in self._index.rows.columns:
                from vqadata.steps.enrich.blind_scores import blind_scores

                scores = blind_scores(self._source.data_with_duplicates).select("blind_score")
                self._index = RowIndex(self._index.rows.hstack(scores), self._filter_columns)

    @cached_property
    def _dropped_index(self) -> RowIndex:
        data = self._original
        tables = [
            select_content(schema.make_empty_frame(schema.REQUIRED_COLUMNS).lazy()),
            *data.dropped_content,
        ]
        content = collect_content(data.dropped, tables).with_columns(has_content=True)
        rows = data.dropped.join(content, ROW_KEY_COLUMNS, "left", nulls_equal=True, maintain_order="left")
        return RowIndex(rows, ["reason", "step", *_FILTER_COLUMNS])
