"""Templates for the turns and records that have none from their source, or whose own no longer fits."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import polars as pl

from vqadata.core.indexing import scatter_values
from vqadata.core.schema import TEXT, normalise_split_name
from vqadata.exporters.batches import encode_json
from vqadata.formats.column_aliases import is_group_column
from vqadata.formats.conversations.content import IMAGE_PLACEHOLDER
from vqadata.formats.conversations.records import find_image_key
from vqadata.formats.conversations.templates import (
    ANSWER_SLOT,
    QUESTION_SLOT,
    TURNS_SLOT,
    decode_template,
    encode_template,
)
from vqadata.formats.links import GROUP_PREFIX


class Dialect(NamedTuple):
    conversation_key: str
    image_key: str
    role_key: str
    text_key: str
    user_role: str
    assistant_role: str


LLAVA = Dialect("conversations", "image", "from", "value", "human", "gpt")
MESSAGES = Dialect("messages", "images", "role", "content", "user", "assistant")

# The values of `image_style` in which a message, and not its record, names the image.
_INLINE_STYLES = ("url part", "path part", "tag")


def build_turn_templates(rows: pl.DataFrame, dialect: Dialect) -> pl.DataFrame:
    """Replace each `turn_template` that is absent, stale, or lacks what a dropped turn had shown."""
    new_count, prompt, is_first = pl.col("new_image_count"), pl.col("prompt"), pl.col("is_first")
    lacks_context = pl.col("follows_gap") & (is_first | (new_count > 0))
    is_rebuilt = ~(pl.col("is_own_form") & pl.col("is_current")) | lacks_context
    style = pl.when("is_own_form").then("image_style")
    rows = rows.with_columns(is_rebuilt=is_rebuilt, style=style)
    if not rows["is_rebuilt"].any():
        return rows
    # A question's own placeholders stay if there is one for each new image.
    placeholder_count = prompt.str.count_matches(IMAGE_PLACEHOLDER, literal=True)
    keeps_placeholders = (pl.col("names").list.len() == 0) | (
        (placeholder_count == new_count) & style.is_null()
    )
    has_own_video_tag = prompt.str.contains("<video>", literal=True)
    keys = rows.filter("is_rebuilt").select(
        "style",
        names=pl.when(style.is_in(_INLINE_STYLES)).then(pl.col("names").list.tail(new_count)).list.join("\n"),
        image_count=pl.when(keeps_placeholders).then(0).otherwise(new_count),
        has_video=is_first & pl.col("video").is_not_null() & ~has_own_video_tag & (new_count == 0),
        system_prompt=pl.when(is_first).then("system_prompt"),
        has_reply=pl.col("reply").is_not_null(),
    )
    distinct = keys.unique()
    templates = pl.Series([_build_turn_template(dialect, **key) for key in distinct.iter_rows(named=True)])
    joined = keys.join(
        distinct.with_columns(template=templates),
        on=keys.columns,
        how="left",
        nulls_equal=True,
        maintain_order="left",
    )
    rebuilt = scatter_values(joined["template"], rows["is_rebuilt"].arg_true(), len(rows))
    without_placeholders = prompt.str.replace_all(rf"{IMAGE_PLACEHOLDER}\n?|\n?{IMAGE_PLACEHOLDER}$", "")
    return rows.with_columns(
        turn_template=pl.coalesce(rebuilt, "turn_template"),
        prompt=pl.when("is_rebuilt", ~keeps_placeholders).then(without_placeholders).otherwise(prompt),
    )


def _build_turn_template(
    dialect: Dialect,
    *,
    style: str | None,
    names: str | None,
    image_count: int,
    has_video: bool,
    system_prompt: str | None,
    has_reply: bool,
) -> str:
    images = (names or "").split("\n")[:image_count] if style in _INLINE_STYLES else [""] * image_count
    prompt: Any
    if style in (None, "tag"):
        tags = [f"<img>{name}</img>" if style else IMAGE_PLACEHOLDER for name in images]
        prompt = "\n".join([*(["<video>"] if has_video else []), *tags, QUESTION_SLOT])
    else:
        prompt = [
            *(_build_image_part(style, name) for name in images),
            {"type": "text", "text": QUESTION_SLOT},
        ]
    reply = ANSWER_SLOT if style in (None, "tag", "url part") else [{"type": "text", "text": ANSWER_SLOT}]
    contents = {
        "system": system_prompt,
        dialect.user_role: prompt,
        dialect.assistant_role: has_reply and reply,
    }
    messages = [
        {dialect.role_key: role, dialect.text_key: value} for role, value in contents.items() if value
    ]
    return encode_template(messages)[1:-1]


def _build_image_part(style: str | None, name: str) -> dict[str, Any]:
    if style == "url part":
        return {"type": "image_url", "image_url": {"url": name}}
    return {"type": "image", "image": name} if name else {"type": "image"}


def build_record_templates(rows: pl.DataFrame, dialect: Dialect, link_columns: Sequence[str]) -> pl.DataFrame:
    """Set `record_template` in the first and last row of each conversation."""
    template = pl.col("record_template")
    is_partial = (pl.col("turn") < pl.col("turn_count")) | pl.col("follows_gap").any().over("conversation")
    needs_images = ~pl.col("is_own_form") | template.str.contains("${images}", literal=True)
    rows = rows.with_columns(
        needs_images=needs_images, is_partial=is_partial if rows["turn_count"].max() != 1 else False
    )
    may_be_stale = (
        pl.col("needs_images") | pl.col("is_partial") | template.str.contains('"split":', literal=True)
    )
    stale = rows.with_row_index("row").filter("is_last", template.is_not_null(), may_be_stale)
    columns = ("record_template", "split", "names", "video", "style", "needs_images", "is_partial")
    updated = pl.Series(
        [_update_record(dialect, *values) for values in stale.select(columns).iter_rows()], dtype=TEXT
    )
    templates = [pl.lit(scatter_values(updated, stale["row"], len(rows))), template]
    if rows["record_template"].has_nulls():
        templates.append(_select_new_record(dialect))
    rows = rows.with_columns(record_template=pl.coalesce(templates))
    for name in link_columns:
        rows = rows.with_columns(record_template=_add_link_field(template, name))
    rows = rows.with_columns(record_template=pl.when("is_last").then(template).backward_fill())
    return rows.select(
        "is_first",
        "is_last",
        "turn_template",
        "prompt",
        "reply",
        pl.when(pl.col("is_first") | pl.col("is_last")).then(template),
    )


def _add_link_field(template: pl.Expr, column: str) -> pl.Expr:
    """Append `column` to each record that has a value for it, unless `load` would already find the link."""
    group = column.removeprefix(GROUP_PREFIX)
    keys = [
        msgspec.json.encode(name).decode() + ":"
        for name in (column, group if is_group_column(group) else column)
    ]
    field = keys[0] + encode_json(pl.selectors.by_name(column).as_expr())
    extended = (
        template.str.strip_suffix("}") + "," + field.str.replace_all("$", r"\u0024", literal=True) + "}"
    )
    return pl.coalesce(pl.when(~template.str.contains_any(keys)).then(extended), template)


def _select_new_record(dialect: Dialect) -> pl.Expr:
    """`image` is a string, a list or absent, so no dtype fits it, and the JSON is concatenated by hand."""
    names = pl.col("names")
    images = pl.when(names.list.len() > int(dialect is LLAVA)).then(encode_json(names))
    fields = {
        "id": encode_json(pl.coalesce("conversation_id", "question_id")),
        dialect.image_key: images.otherwise(encode_json(names.list.first())),
        **{
            name: encode_json(pl.selectors.by_name(name).as_expr()) for name in ("image_id", "video", "split")
        },
    }
    members = pl.concat_str(
        (f"{msgspec.json.encode(key).decode()}:" + value for key, value in fields.items()),
        separator=",",
        ignore_nulls=True,
    )
    return (
        "{"
        + members.str.replace_all("$", r"\u0024", literal=True)
        + f',"{dialect.conversation_key}":"${{turns}}"}}'
    )


def _update_record(
    dialect: Dialect,
    template: str,
    split: str,
    names: list[str],
    video: str | None,
    style: str | None,
    needs_images: bool,
    is_partial: bool,
) -> str:
    """Update a source record's split, images and conversation key. Its other fields are unchanged."""
    record = decode_template(template)
    if record.get("split") and normalise_split_name(str(record["split"])) != split:
        record["split"] = split
    if not needs_images and not is_partial:
        return encode_template(record)
    image_key = find_image_key(tuple(record))
    images = record.get(image_key)
    if not needs_images and (isinstance(images, str) or (images and len(images) >= len(names))):
        images = images[: len(names)] if isinstance(images, list) else images if names else None
        record[image_key] = images
    elif needs_images or style not in _INLINE_STYLES:
        record.pop(image_key, None)
        image_key = dialect.image_key
        record[image_key] = images = names[0] if dialect is LLAVA and len(names) == 1 else names
    if not images:
        record.pop(image_key, None)
    if video and not {"video", "videos"} & record.keys():
        record["video"] = video
    record = {key: value for key, value in record.items() if value != TURNS_SLOT}
    return encode_template(record | {dialect.conversation_key: TURNS_SLOT})
