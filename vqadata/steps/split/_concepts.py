"""Concepts of a question: its content words, and the words and objects that best predict its answer."""

from functools import cached_property

import numpy as np
import polars as pl

from vqadata.core.factorize import Codes, combine_codes, factorize
from vqadata.errors import InputError, format_unknown_name
from vqadata.steps._labelled_rows import LabelledRows
from vqadata.text.token_index import TokenIndex

NO_CONCEPT = -1
CONCEPTS = ("keyword", "keyword-pair", "object", "object-pair")

_STOP_WORDS = """
    a about an and any anyone anything are as at be been being by can could did do does doing for from had
    has have he her here hers him his how i image images in into is it its kind kinds may me might my of on
    onto or our photo photograph photos pic picture pictured pictures s seen shall she should shown so some
    sort sorts than that the their theirs them there these they this those to type types us visible was we
    were what when where which who whom whose why will with would you your
"""


def extract_content_words(tokens: TokenIndex) -> tuple[pl.DataFrame, pl.Series]:
    """Return the distinct `text, word` pairs without stop words, and the vocabulary that `word` indexes."""
    token_to_word, vocabulary = factorize(tokens.vocabulary.str.strip_suffix("'s"))
    text_indices = np.repeat(np.arange(len(tokens.texts), dtype=np.uint32), np.diff(tokens.starts))
    pairs = pl.DataFrame({"text": text_indices, "word": token_to_word[tokens.token_ids]})
    return pairs.filter(~vocabulary.is_in(_STOP_WORDS.split()).gather(pairs["word"])).unique(), vocabulary


class ConceptEncoder:
    """Encodes each labelled row by a column's value or by one of VQA-VS's `CONCEPTS`."""

    def __init__(self, labelled: LabelledRows) -> None:
        self._labelled = labelled

    def encode(self, name: str) -> Codes:
        """Return a code per row, or NO_CONCEPT if it has too few words or objects. Nulls share one code."""
        columns = self._labelled.rows.columns
        if name in columns:
            return self._labelled.encode_column(name)
        if name not in CONCEPTS:
            raise InputError(format_unknown_name("column or concept", name, [*CONCEPTS, *columns]))
        first, second = self._top_keywords if name.startswith("keyword") else self._top_objects
        if not name.endswith("-pair"):
            return first
        pair_codes = combine_codes(np.minimum(first, second) + 1, np.maximum(first, second) + 1)
        return np.where(second == NO_CONCEPT, NO_CONCEPT, pair_codes)

    @cached_property
    def _top_keywords(self) -> tuple[Codes, Codes]:
        tokens = TokenIndex.from_texts(self._labelled.get_column("question"))
        words, _ = extract_content_words(tokens)
        rows = pl.DataFrame({"text": tokens.row_to_text.astype(np.uint32)}).with_row_index("row")
        return self._select_top_items(rows.join(words, on="text").select("row", item="word"))

    @cached_property
    def _top_objects(self) -> tuple[Codes, Codes]:
        data = self._labelled.data
        if "classes" not in data.image_columns:
            raise InputError(
                "Grouping by object needs the object classes of each image. Pass object annotations too, "
                "such as COCO's instances files, or group by question_type and keyword only."
            )
        objects = data.images.select("image_id", "classes").explode("classes").drop_nulls().unique().collect()
        objects = objects.select("image_id", item=factorize(objects["classes"])[0])
        rows = self._labelled.rows.select("image_id").with_row_index("row")
        return self._select_top_items(rows.join(objects, on="image_id"))

    def _select_top_items(self, occurrences: pl.DataFrame) -> tuple[Codes, Codes]:
        """From `row, item` pairs, select each row's top two by pointwise mutual information with its answer.

        Within a row, that is the order of P(answer | item). Ties go to the more frequent item.
        """
        rows, items = occurrences["row"].to_numpy(), occurrences["item"].to_numpy()
        pair_codes = combine_codes(items, self._labelled.row_to_answer[rows])
        pair_to_item = np.zeros(pair_codes.max(initial=0) + 1, np.intp)
        pair_to_item[pair_codes] = items
        item_counts = np.bincount(items, minlength=1)[pair_to_item]
        order = np.lexsort((-item_counts, -np.bincount(pair_codes, minlength=1) / np.maximum(item_counts, 1)))
        ranks = np.argsort(order)[pair_codes]
        rank_to_item = np.concatenate([pair_to_item[order], [NO_CONCEPT]])
        first_ranks, second_ranks = np.full((2, len(self._labelled)), len(order))
        np.minimum.at(first_ranks, rows, ranks)
        is_not_first = ranks != first_ranks[rows]
        np.minimum.at(second_ranks, rows[is_not_first], ranks[is_not_first])
        return rank_to_item[first_ranks], rank_to_item[second_ranks]
