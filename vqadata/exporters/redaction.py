"""Which ids, names and orders of an export are replaced, so that it reveals no private value or answer."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.public_ids import OptionOrder, list_public_ids, with_public_ids
from vqadata.exporters import hidden_splits, pseudonyms
from vqadata.exporters.column_filter import list_private_groups
from vqadata.progress import logger
from vqadata.text.redaction_patterns import PRIVATE_DIRECTORY


def redact_ids(
    data: Dataset, splits: Sequence[str], *, writes_images: bool, keeps_image_names: bool
) -> tuple[Dataset, list[str]]:
    """Return `data` with pseudonyms, and the names of the columns that have any.

    Args:
        data: The rows, with their answers, and with the names to publish in the image table's `file_name`.
        splits: The splits whose answers will be hidden.
        writes_images: Whether the export can contain the images, so that their names are not needed.
        keeps_image_names: Publish image ids and file names, whatever they reveal.
    """
    data = pseudonyms.strip_image_id_prefix(data, PRIVATE_DIRECTORY)
    private_columns = pseudonyms.find_private_id_columns(data)
    replaced = [*list_private_groups(data), *sorted(private_columns & {"pair_id", "source"})]
    images = {} if keeps_image_names else _list_images_to_rename(data, splits, private_columns, writes_images)
    replaces_all_questions = bool(private_columns & {"question_id", "original_question_id"})
    public_ids = _choose_public_ids(data, splits, replaces_all_questions)
    group_columns = [pseudonyms.compute_group_pseudonyms(data, name) for name in replaced]
    if public_ids is not None:
        data = with_public_ids(data, public_ids)
        replaced.append("question_id")
    data = replace(data, questions=data.questions.with_columns(group_columns))
    if "file_name" in images and "file_name" in data.image_columns:
        is_kept = ~pl.col("image_id").is_in(images["file_name"].implode())
        data = replace(data, images=data.images.with_columns(pl.when(is_kept).then("file_name")))
        if not writes_images:
            logger.warning(
                "Image file names are withheld, because they reveal hidden answers or private ids. Export "
                "with the images, or pass --show file_name to publish the names."
            )
    if "image_id" in images:
        data = pseudonyms.replace_image_ids(data, images["image_id"])
        replaced.append("image_id")
    return data, replaced


def _list_images_to_rename(
    data: Dataset, splits: Sequence[str], private_columns: Collection[str], writes_images: bool
) -> dict[str, pl.Series]:
    """Return, under `image_id` and `file_name`, the ids of the images whose value must not be published."""
    columns, images = {"image_id", "file_name"}, {}
    if splits:
        if not writes_images or hidden_splits.is_public_collection(data):
            columns = hidden_splits.find_revealing_image_columns(data.where(pl.col("split").is_in(splits)))
        images = dict.fromkeys(columns, hidden_splits.list_hidden_images(data, splits))
    private_names = {"image_id", "file_name"}.intersection(private_columns)
    images |= {name: pseudonyms.list_image_ids(data) for name in private_names}
    return {name: ids for name, ids in images.items() if len(ids)}


def _choose_public_ids(data: Dataset, splits: Sequence[str], replaces_all: bool) -> pl.DataFrame | None:
    """Return the rows of `list_public_ids` to apply: for `splits`, or for every split if `replaces_all`."""
    if not splits and not replaces_all:
        return None
    is_hidden = pl.col("split").is_in(splits)
    orders = [hidden_splits.choose_option_orders(data.where(is_hidden))] if splits else []
    if replaces_all:
        unchanged = pl.lit(int(OptionOrder.UNCHANGED))
        orders.append(data.where(~is_hidden).select("question_id", option_order=unchanged))
    return list_public_ids(data).join(pl.concat(orders), on=["question_id", "option_order"], how="semi")
