from itertools import pairwise
from typing import Literal

import numpy as np
import polars as pl

from vqadata.core.dataset import Dataset, Results
from vqadata.core.factorize import Codes, Mask, combine_codes, factorize
from vqadata.core.hashing import uniform
from vqadata.errors import format_count
from vqadata.images.embedding import get_embeddings
from vqadata.images.neighbours import Vectors, normalise_rows
from vqadata.images.units import get_row_image_clusters
from vqadata.metrics.references import References
from vqadata.steps._blind_score import BlindScore, score_rebalancing
from vqadata.steps._groups import compute_mean_entropy, regroup_cells
from vqadata.steps._labelled_rows import LabelledRows
from vqadata.steps.derive.pairs.maximum_matching import UNPAIRED, find_maximum_matching
from vqadata.steps.step import step
from vqadata.text.equivalence import find_equivalent_answers
from vqadata.text.spelling import compute_spelling_keys


class MinedPairsResults(Results, frozen=True):
    pairs: int
    rows: int
    paired_already: int
    #: The mean cosine similarity between the images of a pair; null without embeddings.
    similarity: float | None
    #: In bits, among rows with the same question: of all rows, and of the paired ones.
    entropy_before: float
    entropy_after: float
    blind_score: BlindScore

    def summary(self) -> list[str]:
        if not self.pairs:
            return ["Found no new pair: no question is asked of two images with disjoint answers."]
        lines = [
            f"Mined {format_count(self.pairs, 'pair')}, which cover {2 * self.pairs / self.rows:.1%} of "
            f"{format_count(self.rows, 'row')}."
        ]
        if self.paired_already:
            lines.append(f"Kept the existing pair of {format_count(self.paired_already, 'row')}.")
        if self.similarity is not None:
            lines.append(f"Their images have a mean similarity of {self.similarity:.3f}.")
        return [
            *lines,
            "From all rows to the paired ones, which `balance pairs` keeps:",
            f"Answer entropy given the question {self.entropy_before:.2f} -> {self.entropy_after:.2f} bits.",
            self.blind_score.format_summary(),
        ]


@step
def pairs(
    data: Dataset, *, compare: Literal["words", "spelling"] = "words", split: str | None = None, seed: int = 0
) -> Dataset:
    """Pair rows that ask the same question about different images and have different answers.

    Writes `pair_id` and drops nothing. A question-only model cannot score on both rows of a pair: they
    have the same split, wording and options, and no reference answer in common, even in another
    spelling. The matching is maximum. With embeddings, similar images are paired first. Existing pairs
    are kept.

    Args:
        compare: `words` also treats two answers as one if the words of one include the other's, as in "CT"
            and "CT scan", or if they are listed synonyms or an acronym. `spelling` does not.
    """
    labelled = LabelledRows.from_dataset(data, split)
    group = combine_codes(
        labelled.split_codes, labelled.encode_column("question"), *_encode_options(labelled)
    )
    previous_pair_ids = pl.repeat(None, len(labelled), dtype=pl.String, eager=True).alias("pair_id")
    previous_pair_ids = (
        labelled.get_column("pair_id").clone() if "pair_id" in data.columns else previous_pair_ids
    )
    paired = previous_pair_ids.is_not_null().to_numpy()
    has_question_and_image = labelled.rows.select(
        pl.all_horizontal(pl.col("question", "image_id").is_not_null())
    ).to_series()
    is_candidate = labelled.is_counted & ~paired & has_question_and_image.to_numpy()
    is_candidate &= np.bincount(group, is_candidate)[group] > 1

    ids = labelled.get_column("question_id")
    rows = np.flatnonzero(is_candidate)
    rows = rows[np.lexsort((uniform(ids.gather(rows), seed, "pairs"), group[rows]))]
    vectors, vector_indices = _load_vectors(labelled)
    partner = _match_within_groups(
        rows,
        group,
        _build_conflict_tags(labelled, is_candidate, group, compare == "words"),
        vectors,
        vector_indices,
    )
    matched = np.flatnonzero(partner != UNPAIRED)
    ends = pl.DataFrame({"own": ids.gather(matched), "other": ids.gather(partner[matched])})
    names = ends.select(pl.min_horizontal(pl.all()) + "+" + pl.max_horizontal(pl.all())).to_series()
    pair_id = labelled.merge_column(previous_pair_ids.scatter(matched, names))

    in_pair = (paired | (partner != UNPAIRED))[labelled.row_to_original] | ~labelled.is_selected
    by_question = regroup_cells(labelled.cells, group)
    results = MinedPairsResults(
        pairs=len(matched) // 2,
        rows=int(labelled.is_selected.sum()),
        paired_already=int((paired & labelled.is_selected).sum()),
        similarity=_compute_mean_similarity(
            vectors, vector_indices[matched], vector_indices[partner[matched]]
        ),
        entropy_before=compute_mean_entropy(by_question, by_question.count_rows(labelled.is_selected)),
        entropy_after=compute_mean_entropy(
            by_question, by_question.count_rows(labelled.is_selected & in_pair)
        ),
        blind_score=score_rebalancing(labelled, in_pair),
    )
    return data.with_columns(pair_id).reporting(results)


def _encode_options(labelled: LabelledRows) -> list[Codes]:
    if "choices" not in labelled.rows.columns:
        return []
    return [factorize(labelled.get_column("choices").list.join("\x1f"))[0]]


def _build_conflict_tags(
    labelled: LabelledRows, is_candidate: Mask, group: Codes, compare_words: bool
) -> pl.DataFrame:
    """Return `row, tag` for each row's answers and image. Rows with a common tag cannot be paired."""
    indices = np.flatnonzero(is_candidate)
    references = References.from_dataset(
        labelled.rows.where(pl.Series(is_candidate)), pl.concat_list("answers", "answer")
    )
    keys = compute_spelling_keys(references.raw_answers)
    keys = keys.select(spelling=pl.col("answer").cast(pl.Int32), tag=factorize(keys["key"])[0])
    row_answers = pl.DataFrame(
        {"row": np.repeat(indices, references.sizes), "spelling": references.codes}
    ).unique()
    answers = row_answers.join(keys, on="spelling").select("row", "tag").unique()
    if compare_words:
        # A question's options are distinct by design, whatever words they share.
        if "choices" in labelled.rows.columns:
            choice_counts = labelled.get_column("choices").list.len().fill_null(0)
            row_answers = row_answers.filter(choice_counts.gather(row_answers["row"]) == 0)
        pair_tags = _tag_equivalent_answers(row_answers, group, references.raw_answers)
        answers = pl.concat([answers, pair_tags.with_columns(pl.col("tag") + len(keys))])
    tags = pl.concat(
        [answers, pl.DataFrame({"row": indices, "tag": -1 - get_row_image_clusters(labelled.rows)[indices]})]
    )
    return tags.with_columns(group=group[tags["row"].to_numpy()]).with_columns(
        tag_counts=pl.len().over("group", "tag")
    )


def _tag_equivalent_answers(row_answers: pl.DataFrame, group: Codes, texts: pl.Series) -> pl.DataFrame:
    """Return `row, tag`, with a tag for each two equivalent answers, since equivalence is not transitive."""
    rows = row_answers.select("row", answer="spelling", group=group[row_answers["row"].to_numpy()])
    answers = rows.select("group", "answer").unique()
    equivalent = find_equivalent_answers(answers.with_columns(text=texts.gather(answers["answer"])))
    tags = equivalent.select("group", answer=pl.concat_list("answer", "other"), tag=pl.int_range(pl.len()))
    return rows.join(tags.explode("answer"), on=["group", "answer"]).select("row", "tag").unique()


def _match_within_groups(
    rows: Codes, group: Codes, tags: pl.DataFrame, vectors: Vectors | None, vector_indices: Codes
) -> Codes:
    """Return each row's partner within its group, or `UNPAIRED`. `rows` must be sorted by group."""
    sizes = np.bincount(group[rows], minlength=group.max() + 1)
    tag_rows, tag_counts = tags["row"].to_numpy(), tags["tag_counts"].to_numpy()
    is_unmatchable = np.zeros(len(group), np.bool_)
    fills_group = tag_counts == sizes[group][tag_rows]
    is_unmatchable[tag_rows[fills_group]] = True
    rows = rows[~is_unmatchable[rows]]
    sorted_index = np.full(len(group), -1)
    sorted_index[rows] = np.arange(len(rows))
    conflicts = (
        tags.select("tag", sorted_index=sorted_index[tag_rows])
        .filter(pl.col("sorted_index") >= 0, tag_counts > 1)
        .sort("sorted_index")
    )
    flat_tags, starts = (
        conflicts["tag"].to_list(),
        np.searchsorted(conflicts["sorted_index"], np.arange(len(rows) + 1)).tolist(),
    )
    mates: list[int] = []
    for start, stop in pairwise(np.flatnonzero(np.diff(group[rows], prepend=-1, append=-1)).tolist()):
        group_tags = [flat_tags[a:b] for a, b in pairwise(starts[start : stop + 1])]
        group_mates = find_maximum_matching(
            group_tags, None if vectors is None else vectors[vector_indices[rows[start:stop]]]
        )
        mates += [UNPAIRED if mate == UNPAIRED else start + mate for mate in group_mates]
    partner = np.full(len(group), UNPAIRED)
    partner[rows] = np.append(rows, UNPAIRED)[np.array(mates, np.intp)]
    return partner


def _load_vectors(labelled: LabelledRows) -> tuple[Vectors | None, Codes]:
    """Return unit embeddings and each row's index into them. Index -1 is a zero vector, for no embedding."""
    if "embedding" not in labelled.data.image_columns:
        return None, np.full(len(labelled), -1)
    image_ids, vectors = get_embeddings(labelled.data)
    indices = labelled.get_column("image_id").replace_strict(image_ids, np.arange(len(image_ids)), default=-1)
    return np.pad(normalise_rows(vectors), ((0, 1), (0, 0))), indices.to_numpy()


def _compute_mean_similarity(vectors: Vectors | None, first: Codes, second: Codes) -> float | None:
    ends = np.column_stack([first, second])[(first >= 0) & (first < second)]
    if vectors is None or not len(ends):
        return None
    batches = np.array_split(ends, len(ends) // 4096 + 1)
    total = sum(np.einsum("rd,rd->", *vectors[batch.T], dtype=np.float64) for batch in batches)
    return round(float(total) / len(ends), 6)
