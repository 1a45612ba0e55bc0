"""Templates: the source's JSON with `${name}` slots in place of the values that the question table holds.

An export fills the slots, so a record returns in its own form and with the edits made to its rows. A `$`
from the source is stored as a JSON escape, and so is never read as a slot.
"""

import secrets
from typing import Any

import jiter
import msgspec
import polars as pl

from vqadata.core.hashing import hash_text

# Stands for a slot's `$` in decoded values. It is random, so that no source text contains it.
_SLOT_MARKER = secrets.token_hex(8)
_encode_json = msgspec.json.Encoder().encode


def make_slot(name: str) -> str:
    """Return the text that `encode_template` writes as `${name}`."""
    return f"{_SLOT_MARKER}{{{name}}}"


QUESTION_SLOT, ANSWER_SLOT, TURNS_SLOT, IMAGES_SLOT = map(
    make_slot, ("question", "answer", "turns", "images")
)


def encode_template(value: Any) -> str:
    return _encode_json(value).decode().replace("$", r"\u0024").replace(_SLOT_MARKER, "$")


def decode_template(template: str) -> Any:
    return jiter.from_json(template.replace("$", _SLOT_MARKER).encode())


def fill_slot(template: pl.Expr, name: str, text: pl.Expr, *, is_template: bool = False) -> pl.Expr:
    """Replace the first slot `name` with `text`. With `is_template`, the result can be filled again."""
    escaped = pl.struct(v=text).struct.json_encode().str.strip_prefix('{"v":"').str.strip_suffix('"}')
    if is_template:
        escaped = escaped.str.replace_all("$", r"\u0024", literal=True)
    parts = template.str.splitn(f"${{{name}}}", 2).struct
    return pl.concat_str(parts.field("field_0"), escaped + parts.field("field_1"), ignore_nulls=True)


def compute_turn_digests(rows: pl.DataFrame) -> pl.Series:
    """Hash each row's question, choices and answer. A template without slots is valid while they match."""
    fields = [pl.col("question"), pl.col("answer")]
    if "correct_choice" in rows.columns:
        fields += [pl.col("choices").list.join("\x1f"), pl.col("correct_choice")]
    texts = rows.select(pl.concat_str(fields, separator="\x1e", ignore_nulls=True)).to_series()
    return "d" + pl.Series(hash_text(texts)).cast(pl.String)
