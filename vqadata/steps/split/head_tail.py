import re
from dataclasses import replace
from typing import Annotated

import msgspec
import numpy as np
import polars as pl

from vqadata.core.dataset import Dataset, Results
from vqadata.core.factorize import Codes
from vqadata.errors import InputError, format_count
from vqadata.steps._blind_score import BlindScore, score_subsets
from vqadata.steps._columns import with_original_split
from vqadata.steps._groups import parse_group_columns, regroup_cells
from vqadata.steps._labelled_rows import LabelledRows
from vqadata.steps.split._concepts import NO_CONCEPT, ConceptEncoder
from vqadata.steps.step import Fraction, step

COLUMN = "head_tail"
_LABELS = pl.Series([None, "head", "tail"], dtype=pl.String)
_NEITHER, _HEAD, _TAIL = range(3)


class HeadTailSlice(msgspec.Struct, frozen=True):
    by: str
    groups: int
    skewed_groups: int
    head: int
    tail: int
    #: From all rows of the scored split to its tail.
    blind_score: BlindScore


class HeadTailResults(Results, frozen=True):
    #: By column name.
    slices: dict[str, HeadTailSlice]
    #: That of the first slice.
    blind_score: BlindScore

    def summary(self) -> list[str]:
        lines = []
        for column, each in self.slices.items():
            lines += [
                f"{column}: {each.skewed_groups:,} of {format_count(each.groups, 'group')} by {each.by} "
                f"skewed, with {format_count(each.head, 'row')} in the head and {each.tail:,} in the tail.",
                f"  {each.blind_score.format_summary()}",
            ]
        return lines


@step
def head_tail(
    data: Dataset,
    *,
    by: tuple[str, ...] = (),
    max_entropy: Fraction | None = None,
    alpha: Annotated[float, msgspec.Meta(gt=-1)] = 0.2,
    as_splits: bool = False,
    split: str | None = None,
) -> Dataset:
    """Label evaluation rows as head or tail by their answer's frequency, as GQA-OOD and VQA-VS do.

    Writes the slice column `head_tail`, by which `score` breaks results down. It is null outside the
    skewed groups. Each labelled split uses its own counts. Train is labelled only if it is the only one.

    Args:
        by: The grouping: a column, `keyword`, `keyword-pair`, `object` or `object-pair`, or several
            joined with +. Repeat it for several slices, each in a column `head_tail_<by>`. By default
            GQA's local_group if there is one, else question_type.
        max_entropy: A group is skewed if its normalised answer entropy is at most this; 1 keeps every
            group. By default the groups' mean minus one standard deviation, as in the released GQA-OOD.
        alpha: An answer is tail if it has under 1 + alpha times its group's mean rows per answer.
        as_splits: Also move the rows to splits such as test_head and test_tail.
    """
    by = tuple(dict.fromkeys(by)) or ("local_group" if "local_group" in data.columns else "question_type",)
    if as_splits and len(by) > 1:
        raise InputError("Several slices overlap, so they cannot be splits. Pass one --by with --as-splits.")
    labelled = LabelledRows.from_dataset(data, split)
    is_evaluation = (labelled.get_column("split") != "train").to_numpy()
    if split is None and is_evaluation.any():
        labelled = replace(labelled, is_selected=is_evaluation)
    encoder = ConceptEncoder(labelled)

    labels, counts = {}, {}
    for grouping in by:
        keys = [encoder.encode(name) for name in parse_group_columns(grouping, data.columns)]
        labels[grouping], counts[grouping] = _label_rows(labelled, keys, max_entropy, alpha)
    if not any(skewed_count for _, skewed_count in counts.values()):
        raise InputError(
            "No group is skewed enough to have a head and a tail. Pass a higher --max-entropy, up to 1."
        )
    tails = {grouping: labels[grouping] == _TAIL for grouping in by}
    scores = score_subsets(labelled.rows, tails, split, "on {split}, all rows -> tail")

    columns, slices = [], {}
    for grouping in by:
        name = COLUMN if len(by) == 1 else re.sub(r"\W+", "_", f"{COLUMN}_{grouping}")
        columns.append(labelled.merge_column(_LABELS.gather(labels[grouping]).alias(name)))
        slices[name] = HeadTailSlice(
            by=grouping,
            groups=counts[grouping][0],
            skewed_groups=counts[grouping][1],
            head=int((labels[grouping] == _HEAD).sum()),
            tail=int(tails[grouping].sum()),
            blind_score=scores[grouping],
        )
    data = data.with_slices(*columns)
    if as_splits:
        splits = labelled.scatter_to_dataset(
            labelled.get_column("split") + "_" + _LABELS.gather(labels[by[0]])
        )
        data = with_original_split(data).with_columns(split=pl.coalesce(pl.lit(splits), "split"))
    return data.reporting(HeadTailResults(slices=slices, blind_score=scores[by[0]]))


def _label_rows(
    labelled: LabelledRows, keys: list[Codes], max_entropy: float | None, alpha: float
) -> tuple[Codes, tuple[int, int]]:
    """Return each row's index in `_LABELS`, and the numbers of all groups and of skewed groups."""
    is_counted = labelled.is_counted & (np.min(keys, axis=0) != NO_CONCEPT)
    index = regroup_cells(labelled.cells, labelled.split_codes, *(key - NO_CONCEPT for key in keys))
    cell_to_group, counts = index.cell_to_group, index.count_rows(is_counted)
    row_counts, answer_counts = index.sum_by_group(counts), index.sum_by_group((counts > 0).astype(np.intp))
    has_rows = row_counts > 0
    max_entropies = np.log2(np.maximum(answer_counts, 2))
    entropies = np.where(answer_counts > 1, index.compute_entropy(counts) / max_entropies, 1)
    thresholds = np.full(len(row_counts), max_entropy or 0.0)
    if max_entropy is None:
        group_to_split = np.zeros(len(row_counts), np.intp)
        group_to_split[cell_to_group[index.row_to_cell]] = labelled.split_codes
        for split_code in np.unique(group_to_split[has_rows]):
            in_split = (group_to_split == split_code) & has_rows
            thresholds[in_split] = entropies[in_split].mean() - entropies[in_split].std()
    is_skewed = has_rows & (entropies <= thresholds + 1e-9)
    is_rare = counts * answer_counts[cell_to_group] < ((1 + alpha) * row_counts).round(6)[cell_to_group]
    cell_labels = np.where(is_skewed[cell_to_group], np.where(is_rare, _TAIL, _HEAD), _NEITHER)
    labels = np.where(is_counted, cell_labels[index.row_to_cell], _NEITHER)
    return labels[labelled.row_to_original], (int(has_rows.sum()), int(is_skewed.sum()))
