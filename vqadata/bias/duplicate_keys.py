"""Keys that are equal for rows with the same image, and for rows with the same question about it."""

from functools import cached_property

import numpy as np
import polars as pl

from vqadata.bias.audit_context import AuditContext
from vqadata.core.factorize import combine_codes, factorize
from vqadata.images.units import cluster_images, list_row_images_with_sources


def normalise_questions(questions: pl.Expr) -> pl.Expr:
    """Remove differences in letter case, whitespace and final punctuation."""
    lower_case = questions.str.to_lowercase().str.replace_all(r"\s\s+|[^\S ]", " ")
    return lower_case.str.strip_chars(" ?.。\N{FULLWIDTH QUESTION MARK}")


class DuplicateKeys:
    def __init__(self, context: AuditContext, exact_copies: bool = False) -> None:
        self._context = context
        self._data = context.data.with_metadata(exact_copies=True) if exact_copies else context.data

    def restrict_to_copies(self) -> DuplicateKeys:
        """Return keys that distinguish edited photos, since a crop or mirror image can change an answer."""
        has_near_duplicates = "near_duplicate_of" in self._data.image_columns
        return DuplicateKeys(self._context, exact_copies=True) if has_near_duplicates else self

    @cached_property
    def image_keys(self) -> pl.DataFrame:
        """`row, id, key` for each image of each row. Near-duplicates and aliases differ only in `id`."""
        data = self._data
        clusters = cluster_images(data).select("image_id", key="cluster").with_row_index("id")
        links = list_row_images_with_sources(data)
        return links.join(clusters, on="image_id", maintain_order="left").drop("image_id")

    @cached_property
    def question_keys(self) -> pl.DataFrame:
        """`row, key` for the questions that occur more than once with the same images and options."""
        data, tokens = self._context.data, self._context.token_index
        text_to_question, _ = factorize(pl.select(normalise_questions(pl.lit(tokens.texts))).to_series())
        first_images = self.image_keys.filter(pl.col("row").is_first_distinct())
        row_to_image = np.zeros(len(data), np.intp)
        row_to_image[first_images["row"].to_numpy()] = first_images["key"].to_numpy() + 1
        keys = combine_codes(row_to_image, text_to_question[tokens.row_to_text])
        for column, offset in (("image_ids", 1), ("choices", 0)):
            if column in data.columns:
                joined = pl.col(column).list.slice(offset).list.join("\x1f").fill_null("")
                keys = combine_codes(keys, factorize(data.select(joined).to_series())[0])
        is_repeated = (np.bincount(keys)[keys] > 1) & tokens.texts.is_not_null().to_numpy()[
            tokens.row_to_text
        ]
        return pl.DataFrame({"row": np.flatnonzero(is_repeated).astype(np.uint32), "key": keys[is_repeated]})
