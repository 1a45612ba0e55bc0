"""Removing patient ids and the user's name from a report, which is written to be shared."""

import re
from collections.abc import Callable
from typing import Any

import msgspec
import polars as pl

from vqadata.core.dataset import Dataset
from vqadata.core.image_file import has_image_suffix
from vqadata.core.schema import QUESTION_COLUMNS, normalise_group_column
from vqadata.report.findings import Findings, HistoryEntry
from vqadata.text import redaction_patterns as patterns

_IMPERSONAL_GROUP = re.compile(r"(?i)conversation|dialog|video")
_WORD = re.compile(r"""[^\s'",;()]+""")


def redact_report(
    data: Dataset, findings: Findings, thumbnails: dict[str, str]
) -> tuple[Findings, dict[str, str]]:
    """Replace each id, path and file name that identifies a person by `withheld-N`."""
    ids = [*findings.examples, *(row.image_id for row in findings.examples.values() if row.image_id)]
    for overlap in findings.against.overlaps if findings.against else ():
        ids += [image_id for pair in overlap.examples for image_id in pair]
    history = msgspec.to_builtins(findings.history)
    paths: list[str] = []
    _map_strings(history, lambda text: paths.extend(filter(_is_path, _WORD.findall(text))))
    names = [findings.name, *([findings.against.name] if findings.against else [])]
    texts = pl.Series(list(dict.fromkeys([*ids, *paths, *names])), dtype=pl.String)
    is_user_file = texts.is_in(names) & texts.str.contains(patterns.build_user_name_pattern())
    private = texts.filter(_identifies_person(data, texts) | is_user_file)
    if not len(private):
        return findings, thumbnails
    replacements = {text: f"withheld-{number}" for number, text in enumerate(private, 1)}

    def replace_words(text: str) -> str:
        return _WORD.sub(lambda word: replacements.get(word[0], word[0]), text)

    history = msgspec.convert(_map_strings(history, replace_words), list[HistoryEntry])
    fields = msgspec.to_builtins(msgspec.structs.replace(findings, history=history))
    redacted = _map_strings([fields, thumbnails], lambda text: replacements.get(text, text))
    return msgspec.convert(redacted[0], Findings), redacted[1]


def _is_path(word: str) -> bool:
    return "/" in word or "\\" in word or has_image_suffix(word)


def _identifies_person(data: Dataset, texts: pl.Series) -> pl.Series:
    text = pl.lit(texts).str.to_lowercase()
    checks = [text.str.contains(f"{patterns.HOME_PREFIX}|{patterns.PATIENT_ID}|{patterns.SIGNED_URL}")]
    directories = text.str.extract_all(r"[^\\/]+[\\/]").list.eval(pl.element().str.head(-1))
    for name in data.metadata.groups:
        if name in QUESTION_COLUMNS or _IMPERSONAL_GROUP.search(name):
            continue
        group_ids = data.select(normalise_group_column(name).drop_nulls().unique()).to_series()
        distinctive = pl.lit(group_ids.filter(group_ids.str.contains(patterns.DISTINCTIVE_ID)))
        needles = pl.select(patterns.strip_punctuation(distinctive).drop_nulls()).to_series()
        if len(needles):
            checks.append(patterns.strip_punctuation(text).str.contains_any(needles.to_list()))
        checks.append(directories.list.eval(pl.element().is_in(group_ids.implode())).list.any())
    return pl.select(pl.any_horizontal(checks).fill_null(False)).to_series()


def _map_strings(value: Any, function: Callable[[str], object]) -> Any:
    """Apply `function` to each string of the JSON value `value`, including keys."""
    if isinstance(value, dict):
        return {_map_strings(key, function): _map_strings(item, function) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_map_strings(item, function) for item in value]
    return function(value) if isinstance(value, str) else value
