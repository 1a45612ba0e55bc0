"""Keys that are equal for one question under different prompt templates, and for its close paraphrases."""

import polars as pl

from vqadata.core.factorize import map_distinct
from vqadata.core.indexing import scatter_values
from vqadata.text.spelling import normalise_word
from vqadata.text.tokens import tokenise

#: The values of `scope`: what a key was computed from.
WHOLE_PROMPT, QUESTION_SENTENCE, OTHER_SENTENCE = range(3)

_QUESTION_MARKS = "?\N{FULLWIDTH QUESTION MARK}\N{ARABIC QUESTION MARK}"
_TEMPLATE_TEXT = "|".join(
    [
        r"(?i:</?(?:image|img|video)[ _]?\d*>|<\|\w+\|>)",
        r"(?m:^[ \t]*\(?[A-J][.):] .*)",
        r"[ \t]\(?A[.):] .*[ \t]\(?B[.):] .*",
        r"(?i:\b(?:options|choices|reference ocr tokens?) ?:.*)",
        r"(?i:\b(?:question|q|hint|user|human|assistant|(?:short )?answer) ?:)",
        r"(?i:\b(?:based on|according to|looking at) (?:the|this) (?:image|picture|photo),)",
    ]
)
_INSTRUCTION = (
    r"(?i)^\W*(?:please |only |just |directly |briefly )*"
    r"(?:answer|respond|reply|select|choose|output|think|let's think|your answer|the best answer"
    r"|when the provided information is insufficient"
    r"|(?:give|provide|keep|put)\b.*\b(?:answer|bounding box))\b"
)
_OPERATOR_WORDS = {"+": " plus ", "*": " times ", "=": " equals ", "<": " below ", ">": " above "}
_CONTRACTIONS = {"can't": "can not", "cannot": "can not", "n't": " not", "'s": "", "'re": ""}
_FUNCTION_WORDS = """
    a an the this that these those it its his her their there here is are was were be been being do does did
    of in on at to any some can could would you me tell please see seen shown visible depicted pictured
    present currently appear appears seem seems image picture photo photograph scene
"""
_SYNONYMS = {
    "which": "what", "kind": "type", "sort": "type", "big": "large", "little": "small", "near": "beside",
    "next": "beside", "beneath": "below", "under": "below", "underneath": "below", "has": "have",
    "couch": "sofa", "bike": "bicycle", "kid": "child", "guy": "man", "lady": "woman",
}  # fmt: skip
# With one of these words, the order of the others decides what is asked.
_RELATIONS = ["left", "right", "above", "below", "behind", "front", "than", "before", "after", "top"]
_NEGATIONS = ["no", "not", "never", "without"]
# `what color is the car` and `what is the car's color` differ in the position of such a word.
_ATTRIBUTES = ["color", "shape", "size", "material", "type", "name"]
# The bounds on a signature's word count between which one more word still makes a paraphrase.
_MIN_WORDS, _MAX_WORDS = 3, 16


def compute_question_keys(prompts: pl.Series) -> pl.DataFrame:
    """Return rows of `prompt`, an index into `prompts`, with `scope`, `text` and `signature`.

    Placeholders, option lists and known instructions are removed. Each remaining sentence gets keys too, so
    that a question is found inside an unknown template. `text` ignores case and punctuation. `signature` also
    ignores function words, plurals, spelling, a few synonyms and, except around a relation, word order.
    """
    sentence = pl.col("sentence")
    lines = prompts.str.replace_all(_TEMPLATE_TEXT, "\n").str.replace_all(r"[.!:]\s|。", "\n")
    sentences = (
        lines.str.extract_all(f"[^\n{_QUESTION_MARKS}]+[{_QUESTION_MARKS}]?")
        .to_frame("sentence")
        .with_row_index("prompt")
        .explode("sentence")
        .filter(sentence.str.contains(r"\w"))
        .with_columns(is_question=sentence.str.contains(f"[{_QUESTION_MARKS}]"))
        .with_columns(is_instruction=sentence.str.contains(_INSTRUCTION) & ~pl.col("is_question"))
        .filter(~pl.col("is_instruction") | pl.col("is_instruction").all().over("prompt"))
    )
    whole = sentences.group_by("prompt").agg(sentence.str.join(" "), scope=pl.lit(WHOLE_PROMPT))
    parts = sentences.filter(pl.col("prompt").is_duplicated()).select(
        "prompt", sentence, scope=pl.when("is_question").then(QUESTION_SENTENCE).otherwise(OTHER_SENTENCE)
    )
    lower_case = sentence.str.to_lowercase().str.replace_all("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    keys = pl.concat([whole, parts]).with_columns(lower_case.str.replace_many(_OPERATOR_WORDS))
    return keys.select(
        "prompt",
        "scope",
        text=tokenise(sentence).list.join(" "),
        signature=_compute_signatures(keys["sentence"]),
    )


def list_shortened_signatures(keys: pl.DataFrame) -> pl.DataFrame:
    """Return `keys` with a row for each way to delete one word, other than a negation, from `signature`."""
    words, index = pl.col("words"), pl.col("word_index")
    return (
        keys.with_columns(words=pl.col("signature").str.split(" "))
        .filter(words.list.len().is_between(_MIN_WORDS + 1, _MAX_WORDS))
        .with_columns(word_index=pl.int_ranges(words.list.len()))
        .explode("word_index")
        .filter(~words.list.get(index).is_in(_NEGATIONS))
        .with_columns(
            signature=words.list.head(index).list.concat(words.list.slice(index + 1)).list.join(" ")
        )
        .select(keys.columns)
    )


def _compute_signatures(sentences: pl.Series) -> pl.Series:
    """Return the content words of each lower-case sentence in a canonical order, or null if it has none."""

    def canonicalise_words(words: pl.Series) -> pl.Series:
        return pl.Series(list(map(normalise_word, words)), dtype=pl.String).replace(_SYNONYMS)

    word = pl.col("word")
    text = pl.col("sentence").str.replace_many(_CONTRACTIONS, leftmost=True)
    text = text.str.replace(r"\b(?:what is the (?:total )?|count the )number of\b", "how many")
    words = sentences.to_frame("sentence").select(word=tokenise(text)).with_row_index().explode("word")
    words = words.filter(~word.is_in(_FUNCTION_WORDS.split()))
    words = words.with_columns(map_distinct(words["word"], canonicalise_words)).filter(word != "")
    is_ordered = word.is_in(_RELATIONS).any().over("index") & ~word.is_in(_ATTRIBUTES)
    words = words.sort("index", pl.when(~is_ordered).then(word), maintain_order=True)
    signatures = words.group_by("index").agg(word.str.join(" "))
    return scatter_values(signatures["word"], signatures["index"], len(sentences))
