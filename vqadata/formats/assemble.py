"""Assembly of reader outputs into one dataset."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from vqadata.core import schema
from vqadata.core.combine import merge_dropped_rows
from vqadata.core.dataset import Dataset
from vqadata.core.indexing import scatter_values
from vqadata.core.manifest import DatasetMetadata
from vqadata.errors import InputError, format_count, format_examples
from vqadata.formats.base import ReaderOutput, ReadOptions
from vqadata.formats.casting import decode_categoricals, is_categorical
from vqadata.formats.complete import fill_ids_and_answers, fill_types, validate_unique_ids
from vqadata.formats.image_ids import prefix_ids_by_collection, prefix_ids_by_content
from vqadata.formats.image_table import build_image_table, merge_image_tables
from vqadata.formats.links import restore_links
from vqadata.formats.overlap import remove_overlap
from vqadata.formats.parsers.json_tables import concat_frames
from vqadata.formats.question_ids import prefix_conversation_ids, prefix_question_ids
from vqadata.images.locate import choose_root_name

#: Each output that has questions, with its question table.
type QuestionSources = Sequence[tuple[ReaderOutput, pl.DataFrame]]


def assemble_dataset(outputs: Sequence[ReaderOutput], options: ReadOptions) -> Dataset:
    """Combine `outputs`, deriving missing columns and prefixing ids that collide."""
    roots: dict[str, str] = {}
    outputs = [
        build_image_table(_complete_output(merge_roots(output, roots), options.as_split), roots)
        for output in outputs
    ]
    labels = _deduplicate_labels([output.default_split or output.label for output in outputs], outputs)
    outputs = prefix_ids_by_content(prefix_ids_by_collection(outputs), labels, roots)
    duplicates = pl.DataFrame(schema=schema.DROPPED_SCHEMA)
    if options.version > 1:
        outputs, duplicates = remove_overlap(outputs)
    sources = [(output, output.questions) for output in outputs if output.questions is not None]
    questions = fill_types(_join_attachments(_concat_questions(sources, options.version), outputs))
    canonical_columns = [name for name in schema.QUESTION_COLUMNS if name in questions.columns]
    extra_columns = [name for name in questions.columns if name not in canonical_columns]
    questions = pl.DataFrame([questions[name] for name in canonical_columns + extra_columns])

    origins = [output.origin for output in outputs if output.origin is not None]
    source_columns = {name for output in outputs for name in _list_source_columns(output)}
    metrics = {output.metric for output, _ in sources}
    slices = tuple(dict.fromkeys(name for output in outputs for name in output.slices))
    metadata = DatasetMetadata(
        metric=metrics.pop() if len(metrics) == 1 else None,
        groups=tuple(dict.fromkeys(name for output in outputs for name in output.groups)),
        slices=slices,
        carried=tuple(name for name in extra_columns if name in source_columns and name not in slices),
        synthetic=any(origin.metadata.synthetic for origin in origins),
        roots=roots,
    )
    rows = questions.cast({pl.Null: pl.String}).lazy()
    dropped = merge_dropped_rows([*(origin.dropped for origin in origins), duplicates], rows)
    dropped_content = tuple(table for origin in origins for table in origin.dropped_content)
    images = merge_image_tables(outputs)
    return restore_links(Dataset(decode_categoricals(rows), images, dropped, metadata, dropped_content))


def _list_source_columns(output: ReaderOutput) -> Sequence[str]:
    """List the columns that came from source files, as opposed to those that steps added."""
    if output.origin is not None:
        return output.origin.metadata.carried
    tables = (output.questions, output.attached)
    return [name for table in tables if table is not None for name in table.columns]


def merge_roots(output: ReaderOutput, roots: dict[str, str]) -> ReaderOutput:
    """Add the image roots of `output.origin` to `roots` in place, renaming any whose name is in use."""
    if output.origin is None or output.images is None or not output.origin.metadata.roots:
        return output
    new_names = {}
    for name, path in output.origin.metadata.roots.items():
        new_names[name] = name if roots.get(name, path) == path else choose_root_name(Path(path), roots)
        roots[new_names[name]] = path
    return replace(output, images=output.images.with_columns(pl.col("root").replace(new_names)))


def _complete_output(output: ReaderOutput, as_split: str | None) -> ReaderOutput:
    """Fill in ids, answers and splits, and validate that question ids are unique within each split."""
    if output.questions is None:
        if as_split is None or output.images is None:
            return output
        split = schema.normalise_split_name(as_split)
        return replace(output, images=output.images.with_columns(split=pl.lit(split)))
    split = schema.normalise_split_name(as_split or output.default_split or "train")
    rows = output.questions.drop("split", strict=False) if as_split else output.questions
    rows = fill_ids_and_answers(rows, output.name, split)
    if "split" not in output.questions.columns or as_split:
        validate_unique_ids(rows["question_id"], output.name)
    else:
        for name in rows["split"].unique().sort():
            # Other splits' ids are nulled, not filtered, so that record numbers in the error are correct.
            ids_in_split = pl.when(pl.col("split") == name).then("question_id")
            validate_unique_ids(rows.select(ids_in_split).to_series(), output.name)
    return replace(output, questions=rows)


def _concat_questions(sources: QuestionSources, version: int) -> pl.DataFrame:
    """Concatenate the question tables. If source ids collide, every id in those splits gets a prefix."""
    if not sources:
        return schema.make_empty_frame(schema.REQUIRED_COLUMNS)
    outputs, frames = [output for output, _ in sources], [rows for _, rows in sources]
    if len(frames) == 1 and frames[0]["split"].n_unique() <= 1:
        return frames[0]
    source_counts = Counter(split for rows in frames for split in rows["split"].unique())
    if max(source_counts.values(), default=0) > 1 or len({output.format for output in outputs}) > 1:
        existing = pl.selectors.by_name("source", require_all=False)
        frames = [
            rows.with_columns(source=pl.coalesce(existing, pl.lit(_choose_source_name(output, sources))))
            for output, rows in sources
        ]
    labels = _deduplicate_labels([_get_label(output, rows, version) for output, rows in sources], outputs)
    frames = prefix_question_ids(prefix_conversation_ids(frames, labels), labels, source_counts, version)
    rows = concat_frames(_align_categoricals(frames), "the sources")
    validate_unique_ids(rows["question_id"], "the sources")
    return rows


def _choose_source_name(output: ReaderOutput, sources: QuestionSources) -> str:
    """Return the format name, such as coco-qa, if it identifies the source, and else the file's label."""
    if output.format in (None, "table"):
        return output.label
    splits = [rows["split"].unique() for other, rows in sources if other.format == output.format]
    is_identifying = len(splits) < len(sources) and pl.concat(splits).is_unique().all()
    return output.format if output.format and is_identifying else output.label


def _get_label(output: ReaderOutput, rows: pl.DataFrame, version: int) -> str:
    """Return the source's name in id prefixes: its configuration if it has only one, else its label."""
    has_config = version > 1 and "config" in output.slices and rows["config"].n_unique() == 1
    return str(rows["config"][0]) if has_config else output.label


def _deduplicate_labels(labels: Sequence[str], outputs: Sequence[ReaderOutput]) -> list[str]:
    """Add `_2`, `_3`, ... to repeated labels, in order of source name, not of the arguments."""
    unique_labels, counts = list(labels), Counter[str]()
    for index in sorted(range(len(outputs)), key=lambda index: outputs[index].name):
        counts[label := labels[index]] += 1
        unique_labels[index] = label if counts[label] == 1 else f"{label}_{counts[label]}"
    return unique_labels


def _align_categoricals(frames: list[pl.DataFrame]) -> list[pl.DataFrame]:
    """Make a column categorical in every frame if it is in any, so that the frames can be concatenated."""
    dtypes = {name: dtype for rows in frames for name, dtype in rows.schema.items() if is_categorical(dtype)}
    return [rows.cast({name: dtype for name, dtype in dtypes.items() if name in rows}) for rows in frames]


def _join_attachments(questions: pl.DataFrame, outputs: Sequence[ReaderOutput]) -> pl.DataFrame:
    """Join each output's `attached` columns to `questions` by the source's question id."""
    for output in outputs:
        if output.attached is None:
            continue
        keys = questions.select("split", question_id=schema.SOURCE_ID).with_row_index()
        matches = keys.join(output.attached.with_row_index("attached"), on="question_id")
        if matches["attached"].n_unique() < len(output.attached):
            unknown_ids = output.attached.join(keys, on="question_id", how="anti")["question_id"].sort()
            raise InputError(
                f"{output.name} refers to {format_count(len(unknown_ids), 'question')} in none of the "
                f"sources: {format_examples(unknown_ids)}. Also pass the matching question files."
            )
        if len(matches) > len(output.attached):  # an id is in several splits: prefer the file's split
            is_same_split = pl.col("split") == (output.default_split or "")
            matches = matches.filter(is_same_split | ~is_same_split.any().over("attached"))
        row_to_attached = scatter_values(matches["attached"], matches["index"], len(keys))
        for column in output.attached.drop("question_id"):
            existing = pl.selectors.by_name(column.name, require_all=False)
            values = pl.coalesce(column.gather(row_to_attached), existing)
            questions = questions.with_columns(values.alias(column.name))
    return questions
