"""The named subsets of rows: linked rows, and the rows behind each finding of the audit.

The analyses are imported on first use, because the first page does not need them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.factorize import Codes
from vqadata.core.schema import IS_LABELLED, ROW_REFERENCE_COLUMNS
from vqadata.errors import InputError
from vqadata.images.units import cluster_images, ensure_duplicates_marked, list_row_images

if TYPE_CHECKING:
    from vqadata.bias.audit_context import AuditContext
    from vqadata.bias.shortcuts.results import Shortcuts

_LINKED, _FINDINGS = "Shown together", "Audit findings"


class SubsetSource:
    """A dataset with the intermediate results that several subsets share."""

    def __init__(self, data: Dataset) -> None:
        self.data = data

    @cached_property
    def data_with_duplicates(self) -> Dataset:
        return ensure_duplicates_marked(self.data)

    @property
    def data_with_known_duplicates(self) -> Dataset:
        """`data_with_duplicates` if it has been computed, else `data`."""
        return self.data_with_duplicates if "data_with_duplicates" in vars(self) else self.data

    @cached_property
    def context(self) -> AuditContext:
        from vqadata.bias.audit_context import AuditContext

        return AuditContext(self.data_with_duplicates)

    @cached_property
    def labelled(self) -> AuditContext:
        if not self.context.labelled.any():
            raise InputError("The dataset has no answers.")
        return self.context.select_labelled()

    @cached_property
    def duplicate_rows(self) -> pl.DataFrame:
        from vqadata.bias.duplicate_rows import find_duplicate_rows

        return find_duplicate_rows(self.data_with_known_duplicates)

    @cached_property
    def shortcuts(self) -> tuple[Shortcuts, pl.Series]:
        from vqadata.bias.shortcuts.mining import mine_shortcuts

        return mine_shortcuts(self.labelled)

    def select_labelled_rows(self, indices: Codes) -> pl.DataFrame:
        """Convert `indices` among the labelled rows to a subset of all rows."""
        return pl.DataFrame({"row": np.flatnonzero(self.context.labelled)[indices]})


@dataclass(frozen=True)
class Subset:
    name: str
    section: str
    label: str
    description: str
    #: Returns the column `row`, and for grouped rows also `group`, an integer sort key, and `title`.
    find_rows: Callable[[SubsetSource], pl.DataFrame]
    #: Whether a group is displayed whole if any of its rows matches the query.
    whole_groups: bool = False


def list_subsets(data: Dataset) -> dict[str, Subset]:
    """Return the subsets that apply to `data`, by name."""
    columns, has_splits = set(data.columns), len(data.splits) > 1
    has_answers = bool(data.questions.select(pl.col("answer").count()).collect().item())
    has_images = bool(data.images.select(pl.len()).collect().item())
    link, finding = partial(Subset, section=_LINKED, whole_groups=True), partial(Subset, section=_FINDINGS)
    candidates = [
        ("pair_id" in columns, link(
            "pairs", label="Complementary pairs", find_rows=_find_pairs,
            description="One question on two images.",
        )),
        (not columns.isdisjoint(ROW_REFERENCE_COLUMNS), link(
            "variants", label="Rephrasings and other variants", find_rows=_find_variants,
            description="Each question with its rephrasings, rotations and counterfactuals.",
        )),
        (has_images, link(
            "duplicate-images", label="Duplicate images", find_rows=_find_duplicate_images,
            description="Images with different ids that show the same photo.",
        )),
        (has_answers, finding(
            "contradictions", label="Contradictions", find_rows=_find_contradictions, whole_groups=True,
            description="The same question on the same image, with different answers.",
        )),
        (has_answers, finding(
            "repeats", label="Repeated questions", find_rows=_find_repeats, whole_groups=True,
            description="The same question on the same image, with the same answer.",
        )),
        (has_splits, finding(
            "leakage", label="In two splits", find_rows=_find_leakage, whole_groups=True,
            description="Rows of different splits that share an image, question, pair or group.",
        )),
        (has_answers, finding(
            "low-agreement", label="Low agreement", find_rows=_find_low_agreement,
            description="The answer has one vote among several, or under 30% of them.",
        )),
        ("likely_label_error" in columns, finding(
            "label-errors", label="Likely label errors",
            find_rows=partial(_select_rows, pl.col("likely_label_error").cast(pl.String) == "true"),
            description="The strongest models agree on another answer.",
        )),
        (has_answers and "choices" in columns, finding(
            "duplicate-options", label="Repeated options", find_rows=_find_duplicate_options,
            description="An option is listed twice.",
        )),
        (has_answers and has_splits, finding(
            "unseen-answers", label="Unseen answers", find_rows=_find_unseen_answers,
            description="The first split never has this answer.",
        )),
        (has_answers, finding(
            "solved-blind", label="Solved without the image", find_rows=_find_solved_rows,
            description="The split's best blind baseline scores 100.",
        )),
        (has_answers, finding(
            "shortcuts", label="Strongest shortcuts", find_rows=_find_shortcut_matches,
            description="The rows that meet the condition of each shortcut in the report.",
        )),
        (has_answers, finding(
            "counterexamples", label="Counterexamples to shortcuts", find_rows=_find_counterexamples,
            description="Shortcuts match, and none gives a reference answer.",
        )),
        (has_answers, finding(
            "unlabelled", label="No answer", find_rows=partial(_select_rows, ~IS_LABELLED),
            description="These rows cannot be scored.",
        )),
    ]  # fmt: skip
    return {subset.name: subset for applies, subset in candidates if applies}


def _select_rows(condition: pl.Expr, source: SubsetSource) -> pl.DataFrame:
    return source.data.select(row=pl.arg_where(condition))


def _group_rows(links: pl.DataFrame, title: str | pl.Expr) -> pl.DataFrame:
    """Group the `row, key` table `links` by key, omitting single rows. Groups are in row order."""
    links = links.drop_nulls("key").unique(["row", "key"]).filter(pl.len().over("key") > 1)
    group = pl.struct(pl.col("row").min().over("key"), "key").rank("dense")
    return links.select("row", group=group, title=pl.lit(title) if isinstance(title, str) else title)


def _find_pairs(source: SubsetSource) -> pl.DataFrame:
    return _group_rows(source.data.select(key=pl.col("pair_id")).with_row_index("row"), "Pair")


def _find_variants(source: SubsetSource) -> pl.DataFrame:
    references = [name for name in ROW_REFERENCE_COLUMNS if name in source.data.columns]
    links = source.data.select(key=pl.coalesce(*references, "question_id")).with_row_index("row")
    return _group_rows(links, "Question " + pl.col("key"))


def _find_duplicate_images(source: SubsetSource) -> pl.DataFrame:
    data = source.data_with_duplicates
    links = list_row_images(data).join(cluster_images(data), on="image_id").rename({"cluster": "key"})
    return _group_rows(links.filter(pl.col("image_id").n_unique().over("key") > 1), "Same photo")


def _find_contradictions(source: SubsetSource) -> pl.DataFrame:
    rows = source.duplicate_rows.filter("is_contradicting")
    return _group_rows(rows.select("row", key="group"), "Different answers")


def _find_repeats(source: SubsetSource) -> pl.DataFrame:
    links = source.duplicate_rows.select("row", key=pl.coalesce("repeat_of", "question_id"))
    return _group_rows(links, "Same answer")


def _find_leakage(source: SubsetSource) -> pl.DataFrame:
    from vqadata.bias import leakage
    from vqadata.bias.duplicate_keys import DuplicateKeys

    # Splitters keep unlabelled rows with their split.
    splits = source.data.select(pl.col("split").str.strip_suffix("_unlabelled")).to_series()
    tables = [pl.DataFrame(schema={"row": pl.UInt32, "group": pl.UInt32, "title": pl.String})]
    for kind, links in leakage.iter_link_keys(source.context, DuplicateKeys(source.context)):
        if kind != leakage.NEAR_DUPLICATES:  # the images include them
            links = links.with_columns(splits.gather(links["row"]))
            shared = links.filter(pl.col("split").n_unique().over("key") > 1)
            groups = _group_rows(shared, f"Shared {leakage.format_leakage_kind(kind)}")
            tables.append(groups.with_columns(pl.col("group") + sum(map(len, tables))))
    return pl.concat(tables, how="vertical_relaxed")


def _find_low_agreement(source: SubsetSource) -> pl.DataFrame:
    from vqadata.bias.defects import find_low_agreement_rows

    return source.select_labelled_rows(find_low_agreement_rows(source.labelled))


def _find_duplicate_options(source: SubsetSource) -> pl.DataFrame:
    from vqadata.bias.defects import mask_duplicate_options

    context = source.labelled
    return source.select_labelled_rows(np.unique(context.scorer.options.row[mask_duplicate_options(context)]))


def _find_unseen_answers(source: SubsetSource) -> pl.DataFrame:
    context = source.labelled
    seen_answers = context.row_to_answer[context.mask_split(context.reference_split)]
    return source.select_labelled_rows(np.flatnonzero(~np.isin(context.row_to_answer, seen_answers)))


def _find_solved_rows(source: SubsetSource) -> pl.DataFrame:
    from vqadata.baselines.registry import run_baseline, score_predictions
    from vqadata.bias.baseline_scores import score_baselines

    context = source.labelled
    analysed = result.analysed if (result := score_baselines(context)) else {}
    scores = {name: score_predictions(context, run_baseline(context, name)) for name in {*analysed.values()}}
    is_solved = np.zeros(len(context.data), np.bool_)
    for split, name in analysed.items():
        is_solved |= context.mask_split(split) & (scores[name] >= 1)
    return source.select_labelled_rows(np.flatnonzero(is_solved))


def _find_counterexamples(source: SubsetSource) -> pl.DataFrame:
    _, labels = source.shortcuts
    return source.select_labelled_rows((labels == "counterexample").arg_true().to_numpy())


def _find_shortcut_matches(source: SubsetSource) -> pl.DataFrame:
    from vqadata.bias.shortcuts.transactions import ItemVocabulary

    context, (shortcuts, _) = source.labelled, source.shortcuts
    vocabulary = ItemVocabulary(context, context.labelled, min_support=1)
    encoded = vocabulary.encode_rows(context.labelled)
    tables = [pl.DataFrame(schema={"row": pl.Int64, "group": pl.Int32, "title": pl.String})]
    for number, rule in enumerate(shortcuts.strongest):
        is_word, is_object = (
            vocabulary.names.is_in(names).to_numpy() for names in (rule.words, rule.objects)
        )
        items = np.flatnonzero(np.where(vocabulary.is_object, is_object, is_word))
        has_item = np.isin(encoded.transactions.items, items)
        item_counts = np.add.reduceat(has_item, encoded.transactions.starts[:-1], dtype=np.intp)
        rows = source.select_labelled_rows(
            np.flatnonzero(item_counts[encoded.row_to_transaction] == len(items))
        )
        tables.append(rows.with_columns(group=number, title=pl.lit(f"{rule.condition} → {rule.answer}")))
    return pl.concat(tables, how="vertical_relaxed")
