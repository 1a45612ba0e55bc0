"""`predict`: a model's replies to a dataset's questions, from a chat endpoint."""

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.hashing import uniform
from vqadata.errors import InputError, VqadataError, format_count, format_examples
from vqadata.exporters.image_files import ImageByteReader
from vqadata.exporters.prompts import PROMPT_COLUMNS, build_prompt, select_image_ids
from vqadata.formats.predictions import write_predictions
from vqadata.images.decode import InvalidImageError
from vqadata.inference.cache import open_reply_cache
from vqadata.inference.client import count_uncached_requests, fetch_replies
from vqadata.inference.endpoint import Endpoint, resolve_endpoint
from vqadata.inference.messages import ChatReply, ChatRequest, MessagePart, Usage, encode_image
from vqadata.progress import log_lines, logger
from vqadata.storage.atomic import validate_output_file

#: A row's prompt and the ids of the images to send with it.
type _RequestInputs = tuple[str, list[str]]

_OUTPUT_KIND = "predict"
# Rows are sent in order of their images, so a few entries let each image be encoded once.
_ENCODED_IMAGE_COUNT = 8


def predict(
    data: Dataset,
    *,
    model: str,
    endpoint: str | None = None,
    blind: bool = False,
    split: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    output: str | os.PathLike[str] | None = None,
    dry_run: bool = False,
    clear_cache: bool = False,
    concurrency: int | None = None,
    timeout: float | None = None,
    retries: int | None = None,
    max_tokens: int | None = None,
    parameters: Mapping[str, Any] | None = None,
    report: Callable[[list[str]], object] | None = None,
) -> pl.DataFrame:
    """Send each question to a model, and return its replies as predictions for `score`.

    The columns are `question_id`, `answer`, `status` (ok, truncated, refused or failed), `error`, `model`,
    `prompt`, `prompt_tokens` and `completion_tokens`. Replies are cached, so a repeated call sends only the
    requests that have no reply. The API key is read from `VQADATA_API_KEY`, or else `OPENAI_API_KEY`.

    Args:
        data: The dataset, from `load`.
        model: The model's name at the endpoint.
        endpoint: The base URL of an OpenAI-compatible API. By default, `OPENAI_BASE_URL`.
        blind: Omit the images, and change nothing else.
        split: Predict this split only.
        limit: Predict a random sample of this many questions.
        seed: The random seed of the sample.
        output: A JSON Lines, JSON, CSV or TSV file to write the predictions to.
        dry_run: Send and write nothing. Report the number of requests, and return `question_id` and `prompt`.
        clear_cache: First delete this endpoint's and model's cached replies, as after a change of weights.
        concurrency: The maximum number of requests in flight. By default 16.
        timeout: The time limit of one attempt, in seconds. By default 300.
        retries: The number of further attempts after a transient error. By default 6.
        max_tokens: The maximum length of a reply. By default 1024.
        parameters: Additional fields of the request body. A value of None removes a default field.
        report: Receives the lines of the summary. By default they are logged.
    """
    if not isinstance(data, Dataset):
        raise InputError(f"data must be a Dataset from vqadata.load, not {type(data).__name__}.")
    target = resolve_endpoint(
        endpoint, model, concurrency=concurrency, timeout=timeout, retries=retries, max_tokens=max_tokens,
        parameters=parameters,
    )  # fmt: skip
    if output is not None and not dry_run:
        validate_output_file(output, _OUTPUT_KIND)
    report = report or log_lines
    rows = _select_rows(data, blind=blind, split=split, limit=limit, seed=seed)
    inputs = list(zip(rows["prompt"].to_list(), rows["image_ids"].to_list(), strict=True))
    with _open_request_builder(data, rows["image_ids"].explode().drop_nulls().unique()) as build_request:
        if dry_run:
            report(_describe_requests(target, rows, count_uncached_requests(target, inputs, build_request)))
            return rows.sort("row_index").select("question_id", "prompt")
        if clear_cache:
            with open_reply_cache(target) as cache:
                cache.clear()
        replies = fetch_replies(target, inputs, build_request, usage := Usage())
    if usage.status_counts["failed"] == len(replies):
        raise VqadataError(
            f"Every request to {target.display_url} failed. The first error: {usage.first_error}"
        )
    predictions, lines = _build_predictions(rows, replies, model), usage.format_summary()
    if output is not None:
        write_predictions(predictions, Path(output), _OUTPUT_KIND)
        lines.append(f"Wrote {format_count(len(predictions), 'prediction')} to {output}.")
    report(lines)
    return predictions


def _select_rows(
    data: Dataset, *, blind: bool, split: str | None, limit: int | None, seed: int
) -> pl.DataFrame:
    """Return `row_index`, `question_id`, `image_ids` and `prompt`, grouped by image. No answer is read."""
    if limit is not None and limit < 1:
        raise InputError(f"--limit is {limit}, but must be 1 or more.")
    prompt_columns = [name for name in PROMPT_COLUMNS if name in data.columns]
    rows = data.where(data.in_split(split)).select(
        "question_id", *prompt_columns, image_ids=select_image_ids(data)
    )
    if not len(rows):
        raise InputError("The dataset has no questions to predict.")
    rows = rows.with_row_index("row_index")
    if limit is not None:
        rows = rows.sort(pl.Series(uniform(rows["question_id"], seed, "predict")), "question_id").head(limit)
    if blind:
        rows = rows.with_columns(pl.col("image_ids").list.head(0))
    elif not rows["image_ids"].list.len().sum():
        logger.warning(
            "No question refers to an image, so this run is blind. Name the image column with --column."
        )
    prompts = [
        build_prompt(row, data.metadata.metric) for row in rows.select(prompt_columns).iter_rows(named=True)
    ]
    rows = rows.select("row_index", "question_id", "image_ids", prompt=pl.Series(prompts))
    return rows.sort(pl.col("image_ids").list.first(), "row_index")


@contextmanager
def _open_request_builder(
    data: Dataset, image_ids: pl.Series
) -> Iterator[Callable[[_RequestInputs], ChatRequest]]:
    """Yield a function that builds a row's request. Raise `InputError` if one of `image_ids` is missing."""
    with tempfile.TemporaryFile() as spool:
        reader = ImageByteReader(data, image_ids, spool)
        if missing_ids := sorted(image_id for image_id in image_ids if image_id not in reader.sizes):
            raise InputError(
                f"Missing {len(missing_ids):,} of {format_count(len(image_ids), 'image')}, such as "
                f"{format_examples(missing_ids, 3)}. Pass --images with their directory, or --blind."
            )

        @lru_cache(_ENCODED_IMAGE_COUNT)
        def load_image(image_id: str) -> MessagePart:
            try:
                return encode_image(reader.read(image_id))
            except InvalidImageError as error:
                raise InputError(f"image {image_id!r} is {error}") from error

        yield lambda inputs: ChatRequest([*map(load_image, inputs[1]), inputs[0]])


def _describe_requests(endpoint: Endpoint, rows: pl.DataFrame, request_count: int) -> list[str]:
    first_row = rows.sort("row_index").row(0, named=True)
    return [
        f"The first prompt, for question {first_row['question_id']}, with "
        f"{format_count(len(first_row['image_ids']), 'image')}:",
        "",
        *first_row["prompt"].split("\n"),
        "",
        f"{format_count(request_count, 'request')} would be sent to {endpoint.display_url}, "
        f"for {format_count(len(rows), 'question')}. Cached and repeated requests are not sent.",
    ]


def _build_predictions(rows: pl.DataFrame, replies: list[ChatReply], model: str) -> pl.DataFrame:
    def collect_field(name: str, dtype: type[pl.DataType]) -> pl.Series:
        return pl.Series(name, [getattr(reply, name) for reply in replies], dtype)

    predictions = rows.select(
        "row_index",
        "question_id",
        collect_field("text", pl.String).alias("answer"),
        collect_field("status", pl.String),
        collect_field("error", pl.String),
        pl.lit(model).alias("model"),
        "prompt",
        collect_field("prompt_tokens", pl.Int64),
        collect_field("completion_tokens", pl.Int64),
    )
    return predictions.sort("row_index").drop("row_index")
