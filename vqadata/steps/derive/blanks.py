import polars as pl

from vqadata.core.dataset import Dataset, Results
from vqadata.errors import InputError, format_count
from vqadata.steps.derive import _lexicon as lexicon
from vqadata.steps.derive._captions import collect_captions, replace_captions
from vqadata.steps.derive._new_rows import exclude_existing_questions
from vqadata.steps.step import PositiveInt, step
from vqadata.text.inflect import to_plural

BLANK = "____"

_BUILT_IN_VOCABULARY = dict.fromkeys(lexicon.NOUNS, "object") | dict.fromkeys(
    (lexicon.COLORS | lexicon.ADJECTIVES) - {"very"}, "attribute"
)


class BlankResults(Results, frozen=True):
    descriptions: int
    too_long: int
    objects: int
    attributes: int

    def summary(self) -> list[str]:
        return [
            f"Blanked {format_count(self.objects, 'object')} and "
            f"{format_count(self.attributes, 'attribute')} in "
            f"{format_count(self.descriptions, 'description')}. "
            f"Skipped {format_count(self.too_long, 'description')} longer than --max-words."
        ]


@step
def blanks(data: Dataset, *, max_words: PositiveInt = 10, split: str | None = None) -> Dataset:
    """Convert descriptions into fill-in-the-blank questions, after Noh et al. (2019).

    Each object or attribute in a caption gives one row, in which it is replaced by `____`. Whole words
    are matched, longest phrase first. The phrases are the dataset's object names, classes and attributes,
    and a built-in vocabulary. A phrase that occurs twice in a description is not blanked. The caption
    rows are dropped.

    Args:
        max_words: Skip descriptions with more words than this.
    """
    captions = collect_captions(data, split)
    text = pl.col("caption").str.to_lowercase().str.extract_all(r"[\w']+")
    short = captions.with_columns(words=text).filter(pl.col("words").list.len() <= max_words)
    blanked = _insert_blanks(short.select("caption", "words").unique("caption"), _build_vocabulary(data))
    rows = short.drop("words").join(blanked, on="caption").sort("image_id", "question", "answer", "caption")
    # Two descriptions that differ only in the blank would give one question two answers.
    rows = rows.filter(pl.col("answer").n_unique().over("image_id", "question") == 1)
    rows = exclude_existing_questions(
        data, rows.unique(["image_id", "question"], keep="first", maintain_order=True)
    )
    if not len(rows):
        raise InputError(
            f"Found no new object or attribute to blank in {format_count(len(short), 'description')} of at "
            f"most {max_words} words, out of {len(captions):,}. Try a higher --max-words."
        )
    object_count = int((rows["question_type"] == "object").sum())
    description_count = rows.n_unique(["image_id", "caption"])
    results = BlankResults(
        descriptions=description_count,
        too_long=len(captions) - len(short),
        objects=object_count,
        attributes=len(rows) - object_count,
    )
    return replace_captions(data, rows, split).reporting(results)


def _build_vocabulary(data: Dataset) -> dict[str, str]:
    """Map each phrase to `object` or `attribute`."""

    def list_phrases(lists: pl.Expr) -> list[str]:
        phrases = data.images.select(lists.drop_nulls().str.to_lowercase().unique()).collect()
        return phrases.to_series().to_list()

    names = list_phrases(pl.col("classes").explode()) if "classes" in data.image_columns else []
    attributes = []
    if "objects" in data.image_columns:
        annotations = pl.col("objects").explode().struct
        names += list_phrases(annotations.field("name"))
        attributes = list_phrases(annotations.field("attributes").explode())
    dataset_vocabulary = dict.fromkeys(attributes, "attribute") | dict.fromkeys(
        [*names, *map(to_plural, names)], "object"
    )
    function_words = lexicon.PREPOSITIONS | lexicon.JOINING | lexicon.ARTICLES
    return {
        phrase: kind
        for phrase, kind in (dataset_vocabulary | _BUILT_IN_VOCABULARY).items()
        if phrase not in function_words
    }


def _insert_blanks(descriptions: pl.DataFrame, vocabulary: dict[str, str]) -> pl.DataFrame:
    # Each word gets its own pair of spaces, so that neighbouring matches do not overlap.
    patterns = [f" {phrase.replace(' ', '  ')} " for phrase in sorted(vocabulary, key=len, reverse=True)]
    spaced = " " + pl.col("words").list.join("  ") + " "
    matches = descriptions.select(
        "caption", spaced=spaced, phrase=spaced.str.extract_many(patterns, leftmost=True)
    )
    matches = matches.explode("phrase").filter(
        pl.col("spaced").str.count_matches(pl.col("phrase"), literal=True) == 1
    )

    def collapse_spaces(text: pl.Expr) -> pl.Expr:
        return text.str.replace_all("  ", " ", literal=True).str.strip_chars()

    return matches.select(
        "caption",
        question=collapse_spaces(pl.col("spaced").str.split(pl.col("phrase")).list.join(f" {BLANK} ")),
        answer=collapse_spaces(pl.col("phrase")),
        question_type=collapse_spaces(pl.col("phrase")).replace_strict(vocabulary, return_dtype=pl.String),
    )
