"""What a push does with the card that the repository already has."""

import re
from hashlib import sha256
from typing import Any

import yaml

from vqadata.core.store import CARD_FILENAME
from vqadata.errors import InputError
from vqadata.exporters.export_manifest import ExportManifest

#: The name of the generated card in a repository whose own card is kept.
GENERATED_CARD_FILENAME = "vqadata-card.md"
_FRONT_MATTER = re.compile(r"\s*---\r?\n(.*?)^---[^\n]*\n?", re.DOTALL | re.MULTILINE)
# The keys that describe the data files.
_DATA_KEYS = ("configs", "dataset_info")


def parse_card(card: str) -> tuple[dict[str, Any], str]:
    """Return the front matter and the text of `card`."""
    if not (match := _FRONT_MATTER.match(card)):
        return {}, card
    try:
        fields = yaml.safe_load(match[1]) or {}
    except yaml.YAMLError as error:
        raise InputError(f"The front matter of {CARD_FILENAME} is not valid YAML: {error}") from error
    return fields if isinstance(fields, dict) else {}, card[match.end() :]


def compute_card_digest(card: str) -> str:
    """Return a digest of the text of `card`. The front matter is excluded, because pushes merge it."""
    return sha256(" ".join(parse_card(card)[1].split()).encode()).hexdigest()


def merge_cards(
    local_card: str, remote_card: str, previous: ExportManifest | None, replace_card: bool
) -> dict[str, str]:
    """Return the contents of the card files to upload, by name.

    Text that was written on the Hub is kept unless `replace_card`. Front matter that vqadata does not
    write, such as `extra_gated_prompt`, is always kept.
    """
    (local_fields, local_text), (remote_fields, remote_text) = map(parse_card, (local_card, remote_card))
    settings = {key: value for key, value in remote_fields.items() if key not in _DATA_KEYS}
    was_pushed = (
        previous is not None
        and CARD_FILENAME in previous.files
        and previous.card_digest in (None, compute_card_digest(remote_card))  # release 0.1 stored none
    )
    if replace_card or was_pushed or not remote_text.strip():
        added = {key: value for key, value in settings.items() if key not in local_fields}
        return {CARD_FILENAME: _format_card(local_fields | added, local_text) if added else local_card}
    files = {GENERATED_CARD_FILENAME: local_card}
    if remote_fields.keys().isdisjoint(_DATA_KEYS):
        return files  # the Hub finds the shards by their names
    if previous is None:
        raise InputError(
            f"The repository has a hand-written {CARD_FILENAME} that lists other data files, so the new ones "
            "would not load. Nothing was committed. Push to another repository, or pass --replace-card."
        )
    configs = [each for each in remote_fields.get("configs") or () if each.get("config_name") != "default"]
    fields = settings | {"configs": [*local_fields.get("configs", ()), *configs]}
    return files | {CARD_FILENAME: _format_card(fields, remote_text)}


def _format_card(fields: dict[str, Any], text: str) -> str:
    return f"---\n{yaml.safe_dump(fields, sort_keys=False, allow_unicode=True)}---\n{text}"
