"""Baselines and an upper bound that copy the answer from the image's OCR tokens."""

import numpy as np
import polars as pl

from vqadata.baselines.base import Baseline, Requirement
from vqadata.baselines.context import BaselineContext, Fold
from vqadata.core.dataset import Dataset
from vqadata.core.factorize import Mask
from vqadata.core.indexing import scatter_values
from vqadata.metrics.accuracy import Scores
from vqadata.metrics.similarity import compute_anls
from vqadata.text.normalise import normalise_answer, normalise_evalai, normalise_official, normalised

MAX_NGRAM_LENGTH = 4


def has_ocr_tokens(context: BaselineContext) -> bool:
    if "ocr_tokens" not in context.data.image_columns:
        return False
    return bool(context.data.images.select((pl.col("ocr_tokens").list.len() > 0).any()).collect().item())


def compute_ocr_bound(context: BaselineContext, rows: Mask) -> Scores:
    """Return the score of each row's best n-gram of up to `MAX_NGRAM_LENGTH` OCR tokens."""
    scorer, questions = context.scorer, _join_tokens(context.data, rows)
    ngrams, references = _list_ngrams(questions.unique("image_id")), scorer.references
    vote_to_row = np.repeat(np.arange(len(rows)), references.sizes)
    is_selected = rows[vote_to_row]
    votes = pl.DataFrame(
        {
            "row": vote_to_row[is_selected],
            "vote": references.raw_answers.gather(references.codes[is_selected]),
        }
    ).join(questions.drop("ocr_tokens"), on="row")
    if scorer.metric == "anls":
        pairs = votes.unique().join(ngrams, on="image_id")
        candidates = pairs.with_columns(score=compute_anls(pairs["ngram"], pairs["vote"]))
    else:
        form = {"evalai": normalise_evalai, "vqa": normalise_official}.get(scorer.metric, normalise_answer)
        matches = votes.with_columns(key=normalised(votes["vote"], form)).join(
            ngrams.with_columns(key=normalised(ngrams["ngram"], form)), ["image_id", "key"]
        )
        # Verbatim matches break ties, because the official evaluator does not always normalise.
        score = pl.len() + (pl.col("ngram") == pl.col("vote")).mean() / 2
        candidates = matches.group_by("row", "ngram").agg(score=score)
    best = candidates.sort("score", "ngram").unique("row", keep="last")
    return scorer(scatter_values(best["ngram"], best["row"], len(rows)))


def _predict_random_token(context: BaselineContext, fold: Fold) -> pl.Series:
    tokens = _join_tokens(context.data, fold.test)["ocr_tokens"]
    indices = (tokens.list.len() * pl.Series(context.draw_uniform("ocr token")[fold.test])).cast(pl.Int64)
    return tokens.list.get(indices, null_on_oob=True)


def _predict_most_frequent_token(context: BaselineContext, fold: Fold) -> pl.Series:
    """Predict the most frequent token in the image. Ties go to the first."""
    rows = _join_tokens(context.data, fold.test)
    tokens = rows.unique("image_id").select("image_id", token="ocr_tokens").explode("token")
    count = pl.len().over("image_id", pl.col("token").str.to_lowercase())
    best = tokens.sort(count, descending=True, maintain_order=True).unique("image_id", keep="first")
    return rows.join(best, on="image_id", how="left", maintain_order="left")["token"]


def _join_tokens(data: Dataset, rows: Mask) -> pl.DataFrame:
    """Return `image_id, row, ocr_tokens` for `rows`."""
    questions = data.select("image_id").with_columns(row=np.arange(len(rows))).filter(rows)
    tokens = data.images.select("image_id", "ocr_tokens").collect()
    return questions.join(tokens, on="image_id", how="left", maintain_order="left")


def _list_ngrams(images: pl.DataFrame) -> pl.DataFrame:
    """Return the distinct `image_id, ngram` pairs of the images' `ocr_tokens`."""
    tokens = images.select("image_id", ngram="ocr_tokens").explode("ngram").drop_nulls()
    ngrams = []
    for length in range(1, MAX_NGRAM_LENGTH + 1):
        joined = pl.concat_str((pl.col("ngram").shift(-n) for n in range(length)), separator=" ")
        is_in_one_image = pl.col("image_id") == pl.col("image_id").shift(1 - length)
        ngrams.append(tokens.with_columns(ngram=joined).filter(is_in_one_image))
    return pl.concat(ngrams).unique()


_NEEDS_OCR = Requirement("OCR tokens", has_ocr_tokens)
OCR_BASELINES = {
    "random-ocr": Baseline(
        "a random OCR token of the image",
        _predict_random_token,
        kind="picture",
        requirement=_NEEDS_OCR,
        is_fitted=False,
        is_random=True,
    ),
    "commonest-ocr": Baseline(
        "the most frequent OCR token of the image",
        _predict_most_frequent_token,
        kind="picture",
        requirement=_NEEDS_OCR,
        is_fitted=False,
    ),
}
