"""Training files for UpDn, RUBi and LMH style models: a vocabulary, soft targets and per-type priors."""

from pathlib import Path

import msgspec
import numpy as np
import polars as pl

from vqadata.baselines.models.targets import SoftTargets
from vqadata.core.dataset import Dataset
from vqadata.core.schema import IS_LABELLED
from vqadata.errors import InputError, format_count, format_examples
from vqadata.exporters.base import ExportContext
from vqadata.exporters.batches import write_json_list
from vqadata.exporters.integer_ids import compute_integer_image_ids, compute_integer_question_ids
from vqadata.metrics.references import References
from vqadata.progress import logger
from vqadata.text.normalise import normalised

_DEFAULT_MIN_COUNT = 9


def write_training(data: Dataset, directory: Path, context: ExportContext) -> None:
    """Write the vocabulary and priors of train, and the soft targets of every split."""
    train = data.where(IS_LABELLED & (pl.col("split") == "train"))
    if not len(train):
        raise InputError(
            "The vocabulary and priors need labelled rows of train, and the exported splits "
            f"({format_examples(data.splits)}) have none. Split the data, or import it with --as-split train."
        )
    min_count = _DEFAULT_MIN_COUNT if context.min_count is None else context.min_count
    vocabulary = _build_vocabulary(train, min_count)
    data = data.with_columns(compute_integer_question_ids(data, per_split=True).alias("integer_id"))
    data = data.join(compute_integer_image_ids(data), on="image_id")
    json_files: dict[str, object] = {
        "label2ans": vocabulary.to_list(),
        "ans2label": {answer: label for label, answer in enumerate(vocabulary)},
    }
    for split in data.splits:
        rows = data.where(data.in_split(split))
        targets = _compute_targets(rows, vocabulary)
        _write_targets(rows, targets, directory / f"{split}_target.json")
        if split == "train":
            json_files["type_priors"] = _compute_type_priors(rows, targets, len(vocabulary))
    for name, content in json_files.items():
        (directory / f"{name}.json").write_bytes(msgspec.json.encode(content))


def _build_vocabulary(train: Dataset, min_count: int) -> pl.Series:
    """Return the normalised answers that at least `min_count` rows have, most frequent first."""
    counts = normalised(train.select("answer").to_series()).value_counts()
    frequent = counts.filter(pl.col("count") >= min_count).sort("count", "answer", descending=[True, False])
    if not len(frequent):
        raise InputError(
            f"No answer occurs {min_count} times in train: the highest count is {counts['count'].max()!r}. "
            "Pass a lower --min-count."
        )
    coverage = frequent["count"].sum() / len(train)
    logger.info(f"The vocabulary of {format_count(len(frequent), 'answer')} covers {coverage:.1%} of train.")
    return frequent["answer"]


def _compute_targets(data: Dataset, vocabulary: pl.Series) -> pl.DataFrame:
    """Return sorted `row, label, score` for each reference answer of a row that is in `vocabulary`."""
    targets = SoftTargets.from_references(References.from_dataset(data))
    class_to_label = targets.classes.cast(pl.Enum(vocabulary), strict=False).to_physical().cast(pl.Int32)
    entries = targets.scores.tocoo()
    table = pl.DataFrame(
        {
            "row": entries.row.astype(np.uint32),
            "label": class_to_label.gather(entries.col),
            "score": entries.data.astype(np.float64).round(6),  # 0.3, not float32's 0.30000001
        }
    )
    return table.drop_nulls().sort("row", "label")


def _write_targets(data: Dataset, targets: pl.DataFrame, path: Path) -> None:
    def build_records(batch: pl.DataFrame) -> pl.DataFrame:
        first_row, last_row = batch["row"][0], batch["row"][-1]
        start, stop = (targets["row"].search_sorted(row) for row in (first_row, last_row + 1))
        row_targets = targets[start:stop].group_by("row").agg(labels="label", scores="score")
        records = batch.join(row_targets, on="row", how="left", maintain_order="left")
        return records.drop("row").with_columns(pl.col("labels", "scores").fill_null([]))

    rows = data.questions.select(
        question_id="integer_id",
        image_id="integer_image_id",
        question="question",
        question_type="question_type",
    )
    write_json_list(path, rows.with_row_index("row"), build_records)


def _compute_type_priors(train: Dataset, targets: pl.DataFrame, label_count: int) -> dict[str, list[float]]:
    """Return, for each question type, each label's mean score over the labelled rows of that type."""
    row_types = train.select(pl.when(IS_LABELLED).then("question_type")).to_series()
    type_names, row_counts = row_types.drop_nulls().value_counts().sort("question_type")
    type_indices = row_types.cast(pl.Enum(type_names)).to_physical().gather(targets["row"])
    totals = np.zeros((len(type_names), label_count))
    np.add.at(totals, (type_indices.to_numpy(), targets["label"].to_numpy()), targets["score"].to_numpy())
    # Rounding removes the last bits, which depend on the row order.
    means = np.round(totals / row_counts.to_numpy()[:, None], 9)
    return dict(zip(type_names, means.tolist(), strict=True))
