"""What would reveal a hidden split's answers besides its columns: option order, row order and image names."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.public_ids import OptionOrder
from vqadata.errors import format_count
from vqadata.exporters.image_files import list_referenced_images
from vqadata.exporters.pseudonyms import list_image_ids, select_image_references
from vqadata.progress import logger
from vqadata.steps._multiple_choice import is_order_dependent

# With fewer images, `_is_answer_clustered` cannot show that directories are unrelated to the answers.
_MIN_TESTABLE_IMAGES = 50
_OPTION_LETTER = r"\b[A-J]\b"


def choose_option_orders(hidden: Dataset) -> pl.DataFrame:
    """Return `question_id, option_order`: the most thorough shuffle that keeps each question's meaning."""
    rows = hidden.select("question_id", option_order=pl.lit(int(OptionOrder.UNCHANGED)))
    if "choices" not in hidden.columns:
        return rows
    option_count = pl.col("choices").list.len()
    without_last = replace(
        hidden, questions=hidden.questions.with_columns(pl.col("choices").list.head(option_count.clip(1) - 1))
    )
    names_no_letter = ~pl.col("choices").list.last().str.contains(_OPTION_LETTER)
    order = (
        pl.when(option_count.fill_null(0) < 2).then(None)
        .when(~pl.lit(pl.Series(is_order_dependent(hidden)))).then(int(OptionOrder.SHUFFLED))
        .when(names_no_letter, ~pl.lit(pl.Series(is_order_dependent(without_last))))
        .then(int(OptionOrder.SHUFFLED_EXCEPT_LAST))
        .otherwise(int(OptionOrder.UNCHANGED))
    )  # fmt: skip
    orders = hidden.select(order).to_series()
    if fixed_count := int((orders == int(OptionOrder.UNCHANGED)).sum()):
        questions = format_count(fixed_count, "hidden question")
        logger.info(f"The options of {questions} keep their order, because the wording refers to it.")
    return rows.with_columns(option_order=pl.coalesce(orders, "option_order"))


def sort_hidden_rows(data: Dataset, splits: Sequence[str]) -> Dataset:
    """Move the rows of `splits` to the end, in the order of their public ids."""
    is_hidden = pl.col("split").is_in(splits)
    hidden_rows = data.questions.filter(is_hidden).sort("question_id").collect()
    return replace(data, questions=pl.concat([data.questions.filter(~is_hidden), hidden_rows.lazy()]))


def list_hidden_images(data: Dataset, splits: Sequence[str]) -> pl.Series:
    """Return the ids of the images of `splits`, and of images without questions, which links may name."""
    is_hidden = pl.col("split").is_in(splits)
    hidden_ids, visible_ids = (list_referenced_images(data.where(each)) for each in (is_hidden, ~is_hidden))
    ids = list_image_ids(data)
    return ids.filter(ids.is_in(hidden_ids.implode()) | ~ids.is_in(visible_ids.implode()))


def is_public_collection(data: Dataset) -> bool:
    """Return whether every image is from a published collection, whose ids predate the questions."""
    if "collection" not in data.image_columns:
        return False
    return bool(data.images.select((pl.col("collection") != "own").fill_null(False).all()).collect().item())


def find_revealing_image_columns(hidden: Dataset) -> set[str]:
    """Return those of `image_id` and `file_name` from which answers of `hidden` could be predicted."""
    references = select_image_references(hidden)
    columns = [name for name in ("image_id", "file_name") if name in references.collect_schema()]
    table = references.select(pl.col(*columns, "question", "question_type", "answer").str.to_lowercase())
    rows = table.drop_nulls("answer").collect()
    revealing = set()
    for column in columns:
        named = rows.with_columns(name=column).drop_nulls("name")
        directory_count = named["name"].str.extract(r"^(.*)/").n_unique()
        is_untestable = directory_count > 1 and named["name"].n_unique() < _MIN_TESTABLE_IMAGES
        if (
            _contains_answers(named)
            or _is_answer_clustered(named)
            or (is_untestable and not is_public_collection(hidden))
        ):
            revealing.add(column)
    return revealing


def _contains_answers(rows: pl.DataFrame) -> bool:
    name, answer = pl.col("name"), pl.when(pl.col("answer").str.contains(r"\pL\pL")).then("answer")
    contains_words = _to_padded_words(name).str.contains(_to_padded_words(answer), literal=True)
    # A directory per diagnosis answers only some of an image's questions, so a low rate counts too.
    # It needs two distinct answers, because a single one, such as COCO's `train`, is a coincidence.
    is_frequent = (contains_words.mean() > 0.05) & (answer.filter(contains_words).n_unique() > 1)
    return bool(rows.select((name.str.contains(answer, literal=True).mean() > 0.5) | is_frequent).item())


def _to_padded_words(text: pl.Expr) -> pl.Expr:
    return (" " + text + " ").str.replace_all(r"\PL+", " ")


def _is_answer_clustered(rows: pl.DataFrame) -> bool:
    """Return whether images with adjacent names share answers more often than chance explains.

    Names are sorted with numbers in numeric order, and again by their other characters first. That puts
    together the images of one directory, of one numeric range, and of one prefix or suffix.
    """
    name = pl.col("name")
    padded_name = name.str.replace_all(r"\d+", "0" * 12 + "$0").str.replace_all(r"0*(\d{12})", "$1")
    rows = rows.with_columns(padded_name=padded_name, pattern=name.str.replace_all(r"\d+", ""))
    size, answer = pl.len().cast(pl.Float64), pl.col("answer")
    chance = ((answer.unique_counts().cast(pl.Float64) ** 2).sum() - size) / (size * (size - 1))
    for stratum in ("question", "question_type"):
        repeated = rows.sort("question", "answer").unique([stratum, "name"], keep="first")
        repeated = repeated.filter(pl.len().over(stratum) > 2)
        for order in (["padded_name"], ["pattern", "padded_name"]):
            strata = repeated.sort(order).group_by(stratum).agg(
                excess=(answer == answer.shift()).sum() - (size - 1) * chance,
                variance=(size - 1) * chance * (1 - chance),
            )  # fmt: skip
            if strata.select(pl.sum("excess") > 4 * pl.sum("variance").sqrt() + 1).item():
                return True
    return False
