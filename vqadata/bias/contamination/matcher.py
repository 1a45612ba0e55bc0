"""The matcher behind both `audit --against` and `clean contamination`."""

from functools import cached_property
from typing import NamedTuple

import polars as pl

from vqadata.bias.contamination.image_names import ImageNames
from vqadata.bias.contamination.image_pixels import PixelMatches
from vqadata.bias.contamination.question_pairs import match_questions, match_text_only_questions
from vqadata.core.dataset import Dataset
from vqadata.core.schema import SOURCE_ID, TEXT, TEXT_LIST
from vqadata.images.units import create_row_per_image, list_row_images_with_sources

#: The kinds of match, strongest first.
IMAGE_MATCHES = pl.Enum(["same image", "near-duplicate image"])
QUESTION_MATCHES = pl.Enum(["same question", "paraphrased question"])

_PAIR = ["image_id", "other_image_id"]
_SAME_IMAGE = pl.lit("same image", IMAGE_MATCHES)


class Matches(NamedTuple):
    #: `row, image_id, other_image_id, other_question_id, other_split, image_match, question_match`, strongest
    #: first. A row can occur several times. The image columns are null for a match of text-only rows.
    rows: pl.DataFrame
    #: The same columns, for the images that have only an ambiguous id, such as 7 or a.jpg, in common.
    ambiguous_rows: pl.DataFrame
    #: The unmatched images that could be compared with some image of the other dataset by name at most.
    uncompared_ids: pl.Series
    #: How many images of each dataset were not compared by their pixels.
    missing_file_count: int
    other_missing_file_count: int


class Matcher:
    """One dataset, prepared for matching with any number of others."""

    def __init__(self, data: Dataset) -> None:
        self.data = data if len(data) else create_row_per_image(data)
        #: `row, image_id` for each image of each row.
        self.row_images = list_row_images_with_sources(self.data)

    @cached_property
    def _names(self) -> ImageNames:
        return ImageNames(self.data)

    @cached_property
    def _used_images(self) -> pl.DataFrame:
        """`image_id, collection` for the images that have rows."""
        return self._names.collections.join(self.row_images, on="image_id", how="semi")

    def match(self, other: Matcher, pixels: PixelMatches) -> Matches:
        """Match images by collection and id, by `pixels` or by name, and then the questions on them.

        A name that is not distinctive matches only if the files could not be compared, and the same question
        is asked of both images.
        """
        images = self._used_images.with_columns(
            has_pixels=pl.col("image_id").is_in(pixels.compared_ids.implode())
        )
        other_images = other._used_images.with_columns(
            has_pixels=pl.col("image_id").is_in(pixels.other_compared_ids.implode())
        )
        pairs = self._pair_images(other, pixels)
        other_rows = other._select_image_rows(pairs["other_image_id"], "question", "answer").select(
            "question", "answer", other_image_id="image_id", other_question_id="id", other_split="split"
        )
        rows = self._select_image_rows(pairs["image_id"], "question", "answer").join(pairs, on="image_id")
        same_questions = match_questions(rows.select("row", "question", "answer", *_PAIR), other_rows)
        same_questions = same_questions.with_columns(
            question_match=pl.col("is_paraphrase")
            .cast(pl.UInt8)
            .replace_strict(dict(enumerate(QUESTION_MATCHES.categories)), return_dtype=QUESTION_MATCHES)
        ).drop("is_paraphrase")
        confirmed = same_questions.select(_PAIR).unique().with_columns(confirmed_match=_SAME_IMAGE)
        pairs = pairs.join(confirmed, on=_PAIR, how="left").select(
            *_PAIR, image_match=pl.coalesce("image_match", "confirmed_match")
        )
        first_rows = other_rows.group_by("other_image_id", "other_split").agg(pl.min("other_question_id"))
        same_images = rows.select("row", *_PAIR).join(first_rows, on="other_image_id")
        candidates = pl.concat([same_questions, same_images], how="diagonal").join(pairs, on=_PAIR)
        is_ambiguous = pl.col("image_match").is_null()
        matched = pl.concat([candidates.filter(~is_ambiguous), self._match_text_only(other)], how="diagonal")
        strength = ["question_match", "image_match", "other_question_id", "other_split", *_PAIR]
        uncompared = _find_uncompared_images(images, other_images).join(matched, on="image_id", how="anti")
        ambiguous = candidates.filter(is_ambiguous).join(matched, on="image_id", how="anti")
        return Matches(
            rows=matched.sort(strength, nulls_last=True),
            ambiguous_rows=ambiguous.sort(strength),
            uncompared_ids=uncompared["image_id"],
            missing_file_count=int((~images["has_pixels"]).sum()),
            other_missing_file_count=int((~other_images["has_pixels"]).sum()),
        )

    def _pair_images(self, other: Matcher, pixels: PixelMatches) -> pl.DataFrame:
        """Return `image_id, other_image_id, image_match`, which is null for an ambiguous name."""
        were_compared = pl.col("image_id").is_in(pixels.compared_ids.implode()) & pl.col(
            "other_image_id"
        ).is_in(pixels.other_compared_ids.implode())
        pixel_match = (
            pl.when("identical").then(_SAME_IMAGE).otherwise(pl.lit("near-duplicate image", IMAGE_MATCHES))
        )
        tables = [
            self._names.match_global_names(other._names).with_columns(image_match=_SAME_IMAGE),
            pixels.pairs.select(*_PAIR, image_match=pixel_match),
            self._names.match_local_names(other._names)
            .filter(pl.col("is_distinctive") | ~were_compared)
            .select(*_PAIR, image_match=pl.when("is_distinctive").then(_SAME_IMAGE)),
        ]
        return pl.concat(tables).sort("image_match", nulls_last=True).unique(_PAIR, keep="first")

    def _select_rows(self, indices: pl.Series, *columns: str | pl.Expr) -> pl.DataFrame:
        """Return `row, id, split` and `columns` for the rows at `indices`."""
        rows = self.data.questions.select(SOURCE_ID.alias("id"), "split", *columns).with_row_index("row")
        return rows.filter(pl.col("row").is_in(indices.implode())).collect()

    def _select_image_rows(self, image_ids: pl.Series, *columns: str) -> pl.DataFrame:
        links = self.row_images.filter(pl.col("image_id").is_in(image_ids.implode()))
        return links.join(self._select_rows(links["row"], *columns), on="row")

    @cached_property
    def _text_only_indices(self) -> pl.Series:
        media = pl.selectors.by_name("image_id", "video", require_all=False)
        return self.data.select(pl.all_horizontal(media.is_null())).to_series().arg_true()

    def _match_text_only(self, other: Matcher) -> pl.DataFrame:
        if not len(other._text_only_indices) or not len(self._text_only_indices):
            return pl.DataFrame(schema={"image_id": TEXT})
        rows, other_rows = (
            each._select_rows(
                each._text_only_indices,
                "question",
                "choices" if "choices" in each.data.columns else pl.lit(None, TEXT_LIST).alias("choices"),
            )
            for each in (self, other)
        )
        other_rows = other_rows.rename({"id": "other_question_id", "split": "other_split"})
        matches = match_text_only_questions(rows, other_rows)
        return matches.with_columns(question_match=pl.lit("same question", QUESTION_MATCHES))


def _find_uncompared_images(images: pl.DataFrame, other_images: pl.DataFrame) -> pl.DataFrame:
    """Return the `images` that share neither available pixels nor a collection with some other image."""
    kind = ["has_pixels", "collection"]
    kinds = images.select(kind).unique().join(other_images.select(kind).unique(), how="cross")
    same_collection = (pl.col("collection") == pl.col("collection_right")).fill_null(False)
    uncompared = kinds.filter(~(same_collection | pl.all_horizontal("has_pixels", "has_pixels_right")))
    return images.join(uncompared, on=kind, how="semi", nulls_equal=True)
