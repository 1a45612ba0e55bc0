"""The rows that an exporter receives: selected, redacted, and with the columns that link them."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.errors import InputError, format_count, format_examples
from vqadata.exporters import column_filter, image_files, links, pseudonyms
from vqadata.exporters.base import ExportContext, Exporter
from vqadata.exporters.conversations import select_is_derived
from vqadata.exporters.hidden_splits import sort_hidden_rows
from vqadata.exporters.redaction import redact_ids
from vqadata.exporters.registry import EXPORTERS
from vqadata.images.units import ensure_duplicates_marked
from vqadata.progress import logger
from vqadata.text.redaction_patterns import HOME_PREFIX


def prepare_rows(context: ExportContext, visible_columns: Sequence[str]) -> tuple[Dataset, ExportContext]:
    """Return the rows of `context.source` to write, and `context` with its link and pseudonym columns."""
    exporter, hidden_splits = EXPORTERS[context.format], context.hide_answers
    data = column_filter.drop_columns(context.source, context.omitted_columns)
    writes_images = context.images and image_files.has_images(data)
    embeds_images = writes_images and exporter.images == "embedded"
    if context.images and exporter.images == "embedded":
        image_files.validate_image_paths(_select_split(data, context.split))
    if exporter.is_published and embeds_images and context.split is None and len(data.splits) > 1:
        data = ensure_duplicates_marked(data)  # for the card's leakage check
    data = links.mark_aliases_as_duplicates(data)
    names = image_files.resolve_file_names(data.with_metadata(roots={}) if exporter.is_published else data)
    publishes_names = not embeds_images or "file_name" in context.columns
    data = image_files.with_file_names(data, names if publishes_names else names.clear())

    # A file that only references its images is for local use, unless it hides answers.
    is_redacted = exporter.is_published or embeds_images or bool(hidden_splits)
    replaced_columns: list[str] = []
    if is_redacted:
        data, replaced_columns = redact_ids(
            data, hidden_splits, writes_images=writes_images, keeps_image_names="file_name" in visible_columns
        )
    else:
        data = pseudonyms.strip_image_id_prefix(data, HOME_PREFIX)
    if replaced_columns:
        logger.info(f"Pseudonyms replace values of {', '.join(sorted(replaced_columns))}.")
    # A format that references images adds `file_name` itself, once it has written those without a file.
    image_columns = [name for name in context.columns if name != "file_name" or embeds_images]
    data = column_filter.join_image_columns(data, image_columns)
    if is_redacted:
        data = pseudonyms.strip_custom_column_directories(data)
    if hidden_splits:
        data = sort_hidden_rows(
            column_filter.mask_answers(data, hidden_splits, visible_columns), hidden_splits
        )

    link_columns: list[str] = []
    is_table = "columns" in exporter.options
    if is_table or exporter.stores_links:
        data, link_columns = links.add_link_columns(data, is_table=is_table, has_pseudonyms=is_redacted)
    if not is_table and exporter.images != "unused":
        _warn_of_data_loss(data, exporter, context.format)
    context = replace(context, link_columns=tuple(link_columns), pseudonym_columns=tuple(replaced_columns))
    return _select_split(data, context.split), context


def select_whole_conversations(data: Dataset) -> Dataset:
    """Omit the source conversations that lack a turn, because the other turns may refer to it."""
    if not {"record_template", "conversation_id", "turn", "turn_count"} <= set(data.columns):
        return data
    is_source_turn = pl.col("record_template").is_not_null() & ~select_is_derived(data)
    conversation_id = pl.when(is_source_turn).then("conversation_id")
    is_partial = conversation_id.is_not_null() & (
        pl.col("turn").n_unique().over(conversation_id) < pl.col("turn_count")
    )
    partial_ids = data.select(pl.when(is_partial).then("conversation_id")).to_series()
    if not partial_ids.count():
        return data
    remedy = "To export their remaining turns, pass --partial-conversations."
    if not partial_ids.has_nulls():
        raise InputError(f"Every conversation lacks some of its turns. {remedy}")
    distinct_ids = partial_ids.drop_nulls().unique().sort()
    conversations = format_count(len(distinct_ids), "conversation")
    logger.warning(
        f"Omitted {format_count(partial_ids.count(), 'row')} of {conversations} from which other turns were "
        f"dropped: {format_examples(distinct_ids, 3)}. {remedy}"
    )
    return data.where(partial_ids.is_null())


def _select_split(data: Dataset, split: str | None) -> Dataset:
    return data if split is None else data.where(data.in_split(split))


def _warn_of_data_loss(data: Dataset, exporter: Exporter, format_name: str) -> None:
    if "explanations" in data.columns:
        logger.warning(
            f"The {format_name} format cannot store explanations. jsonl, parquet and hub keep them."
        )
    if data.metadata.groups and not exporter.stores_links:
        logger.warning(
            f"The {format_name} format cannot record that rows are grouped by "
            f"{format_examples(data.metadata.groups)}. To split these rows again, use the dataset."
        )
