"""Finds answers that can both be correct for one image, such as `CT` and `CT scan`."""

import polars as pl

from vqadata.core.factorize import map_distinct
from vqadata.text.normalise import normalised
from vqadata.text.spelling import normalise_word

_SYNONYMS = {
    "ct": "computed tomography|cat scan",
    "mri": "mr|magnetic resonance",
    "xray": "x ray|x rays|xr|radiograph|radiography|plain film",
    "ultrasound": "ultrasonography|sonography|sonogram",
    "angiogram": "angiography",
    "mammogram": "mammography|mammograph",
    "noncontrast": "non contrast|without contrast|unenhanced",
    "axial": "transverse",
    "frontal": "coronal",
    "frontal ap": "ap|anteroposterior",
    "frontal pa": "pa|posteroanterior",
    "t1": "t1w",
    "t2": "t2w",
    "sofa": "couch",
    "bicycle": "bike",
    "motorcycle": "motorbike",
    "airplane": "plane",
    "refrigerator": "fridge",
    "phone": "cellphone|telephone|smartphone",
    "bathroom": "restroom",
    "child": "kid",
    "large": "big",
    "wood": "wooden",
    "day": "daytime",
    "night": "nighttime",
    "indoors": "inside",
    "outdoors": "outside",
}
_REPLACEMENTS = {
    f" {'  '.join(synonym.split())} ": f" {term} "
    for term, synonyms in _SYNONYMS.items()
    for synonym in synonyms.split("|")
}
# Words that add nothing to the rest of an answer.
_FILLER_WORDS = ["", "with", "w", "of", "scan", "image", "imaging", "view", "weighted", "color", "side"]
_NEGATIONS = ["no", "not", "non", "without", "never", "anti"]


def find_equivalent_answers(answers: pl.DataFrame) -> pl.DataFrame:
    """Return `group, answer, other` for each `answer` that says no more than `other` in the same group.

    Its words are a subset of the other's, after synonyms are replaced, or it is the other's acronym.

    Args:
        answers: Distinct rows of `group`, the integer code `answer`, and `text`.
    """
    texts = normalised(answers["text"])
    answers = answers.select("group", "answer", text=texts, words=_split_words(texts))
    words = answers.with_columns(word="words").explode("word").drop_nulls("word")
    # Joining on each answer's rarest word avoids comparing all answers that share a frequent one.
    rarest_words = words.sort(pl.len().over("group", "word")).unique(["group", "answer"], keep="first")
    extra_words = pl.col("words_right").list.set_difference("words")
    subsets = rarest_words.join(words, on=["group", "word"]).filter(
        pl.col("words").list.set_difference("words_right").list.len() == 0,
        ~extra_words.list.eval(pl.element().is_in(_NEGATIONS)).list.any(),
    )
    initials = pl.col("text").str.replace_all(r"([a-z])[a-z]* ?", "$1")
    phrases = answers.filter(pl.col("text").str.contains("^[a-z]+(?: [a-z]+)+$")).with_columns(text=initials)
    acronyms = answers.join(phrases, on=["group", "text"])
    pairs = pl.concat(each.select("group", "answer", other="answer_right") for each in (subsets, acronyms))
    return pairs.filter(pl.col("answer") != pl.col("other")).unique().sort(pl.all())


def _split_words(texts: pl.Series) -> pl.Series:
    """Return the distinct content words of each text, or all of its words if it has none."""

    def split_text(text: str) -> list[str]:
        words = sorted(set(map(normalise_word, text.split())))
        return [word for word in words if word not in _FILLER_WORDS] or words

    def split_distinct(distinct_texts: pl.Series) -> pl.Series:
        # Spaces are doubled so that adjacent synonyms do not share one.
        padded = " " + distinct_texts.str.replace_all("[ #|]", "  ") + " "
        return pl.Series(
            list(map(split_text, padded.str.replace_many(_REPLACEMENTS))), dtype=pl.List(pl.String)
        )

    return map_distinct(texts, split_distinct)
