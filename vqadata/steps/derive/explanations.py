import polars as pl

from vqadata.core.dataset import Dataset, Results
from vqadata.core.factorize import find_repeated_values
from vqadata.core.schema import SOURCE_ID
from vqadata.errors import InputError, format_count, format_examples
from vqadata.steps._columns import with_original_split, with_values
from vqadata.steps.split._assignment import count_leaking_groups
from vqadata.steps.step import step

_HAS_EXPLANATION = pl.col("explanations").list.len().fill_null(0) > 0


class ExplanationResults(Results, frozen=True):
    questions: int
    explanations: int
    #: Explained ids that are not among the questions.
    unmatched: int
    #: Split groups (images with their related rows) that are in two splits.
    shared: int

    def summary(self) -> list[str]:
        lines = [
            f"Kept {format_count(self.questions, 'question')}, with "
            f"{format_count(self.explanations, 'explanation')}."
        ]
        if self.unmatched:
            lines.append(f"Explained questions that are not in the source: {self.unmatched:,}.")
        if self.shared:
            lines.append(f"Images or groups that are in two splits: {self.shared:,}.")
        return lines


@step
def explanations(data: Dataset, *, explanations: Dataset | None = None, keep_splits: bool = False) -> Dataset:
    """Join VQA-X explanations to their questions by id, and keep the explained questions.

    Each question moves to the split of its `--explanations` file, as VQA-X takes its own validation and
    test sets from VQA v2's validation set. A file that names no split moves nothing.

    Args:
        explanations: Explanation files. Repeatable. Not needed if the source has explanations already.
        keep_splits: Leave each question in its split.
    """
    unmatched = 0
    if explanations is not None:
        data, unmatched = _join_explanations(data, explanations, keep_splits)
    if "explanations" not in data.columns or not data.select(_HAS_EXPLANATION.any()).item():
        raise InputError("No question has an explanation. Pass VQA-X's files with --explanations.")
    if not data.select((_HAS_EXPLANATION & pl.col("question").is_not_null()).any()).item():
        raise InputError("These are explanations without questions. Pass the VQA v2 files as the source.")
    data = data.filter(_HAS_EXPLANATION, "no explanation")
    count = data.select(pl.col("explanations").list.len().sum()).item()
    return data.reporting(
        ExplanationResults(
            questions=len(data), explanations=count, unmatched=unmatched, shared=count_leaking_groups(data)
        )
    )


def _join_explanations(data: Dataset, explanations: Dataset, keep_splits: bool) -> tuple[Dataset, int]:
    if "explanations" not in explanations.columns:
        raise InputError("--explanations names a source that contains no explanations.")
    explained = explanations.where(_HAS_EXPLANATION).select(SOURCE_ID.alias("id"), "explanations", "split")
    ids = data.select(id=SOURCE_ID)
    matched_ids = ids.filter(pl.col("id").is_in(explained["id"].implode()))["id"]
    for location, question_ids in (("explanation files", explained["id"]), ("source", matched_ids)):
        if len(repeated_ids := find_repeated_values(question_ids)):
            raise InputError(
                f"The question ids {format_examples(repeated_ids)} occur twice in the {location}, "
                "so the join is ambiguous. Pass one file for each question."
            )
    if not len(matched_ids):
        raise InputError(
            f"No question matches the {format_count(len(explained), 'explained id')}, such as "
            f"{format_examples(explained['id'].sort(), 2)}. "
            "VQA-X explains questions of VQA v2's train and validation sets."
        )
    matched = ids.with_row_index("row").join(explained, on="id")
    data = with_values(data, matched["row"], matched["explanations"])
    if not keep_splits and _has_explicit_splits(explanations):
        data = with_values(with_original_split(data), matched["row"], matched["split"])
    return data, len(explained) - len(matched_ids)


def _has_explicit_splits(explanations: Dataset) -> bool:
    """Return false if the only split is the `train` that a source without splits gets by default."""
    return list(explanations.splits) != ["train"] or any(
        "train" in file.name.lower() for file in explanations.metadata.inputs
    )
