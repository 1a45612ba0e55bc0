"""The author's text for a Hub card, from a YAML file or a mapping."""

import re
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import yaml

from vqadata.errors import InputError, format_examples, format_unknown_name

MAX_FILE_BYTES = 2**20
# The Hub accepts ISO 639 codes and these two words.
_LANGUAGE_CODE = r"[a-z]{2,3}|multilingual|code"


class CardMetadata(msgspec.Struct, frozen=True, kw_only=True):
    """The fields of a `--card` file. All are optional."""

    title: str = ""
    description: str = ""
    languages: str | list[str] = []
    citation: str = ""
    intended_use: str | list[str] = ""
    limitations: str | list[str] = ""
    #: Descriptions by column name.
    columns: dict[str, str] = {}

    @property
    def language_codes(self) -> list[str]:
        codes = self.languages.split(",") if isinstance(self.languages, str) else self.languages
        return [code.strip() for code in codes if code.strip()]


def read_card_metadata(source: Mapping[str, Any] | str | PathLike[str] | None) -> CardMetadata:
    name = "card" if source is None or isinstance(source, Mapping) else str(source)
    fields = (source or {}) if source is None or isinstance(source, Mapping) else _read_yaml(Path(source))
    for key in fields:
        if key not in CardMetadata.__struct_fields__:
            raise InputError(f"{name}: {format_unknown_name('field', key, CardMetadata.__struct_fields__)}")
    try:
        metadata = msgspec.convert(fields, CardMetadata)
    except msgspec.ValidationError as error:
        raise InputError(f"{name}: {error}.") from error
    if invalid := [code for code in metadata.language_codes if not re.fullmatch(_LANGUAGE_CODE, code)]:
        raise InputError(f"{name}: languages has {format_examples(invalid)}. Use ISO 639 codes, such as en.")
    return metadata


def _read_yaml(path: Path) -> Mapping[str, Any]:
    try:
        if (byte_count := path.stat().st_size) > MAX_FILE_BYTES:
            raise InputError(f"{path} has {byte_count:,} bytes, and the limit is {MAX_FILE_BYTES:,}.")
        # BaseLoader reads every scalar as a string, so Norwegian's code `no` is not a Boolean.
        fields = yaml.load(path.read_bytes(), yaml.BaseLoader)
    except (OSError, yaml.YAMLError, RecursionError) as error:
        raise InputError(f"Cannot read {path}: {' '.join(str(error).split())}") from error
    if not isinstance(fields, dict):
        raise InputError(f"{path} must be a YAML mapping, with lines such as `description: ...`.")
    return fields
