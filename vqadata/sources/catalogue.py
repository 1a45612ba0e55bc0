"""The catalogue of official download URLs."""

import os
from collections.abc import Iterable
from functools import cache

import msgspec

from vqadata.errors import InputError, format_unknown_name
from vqadata.storage.paths import get_bundled_directory

PREFIX = "catalogue:"


class CatalogueEntry(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    description: str
    base: str
    files: tuple[str, ...]
    confirmed: bool = True


@cache
def load_catalogue() -> dict[str, CatalogueEntry]:
    path = get_bundled_directory("manifests") / "catalogue.yaml"
    return msgspec.yaml.decode(path.read_bytes(), type=dict[str, CatalogueEntry])


def expand_catalogue_sources[Source](sources: Iterable[Source]) -> list[Source | str]:
    """Replace each `catalogue:NAME` with the URLs of its files. `VQADATA_MIRROR` overrides the base URL."""
    expanded: list[Source | str] = []
    for source in sources:
        if not (isinstance(source, str) and source.startswith(PREFIX)):
            expanded.append(source)
        elif entry := load_catalogue().get(source.removeprefix(PREFIX)):
            base_url = os.environ.get("VQADATA_MIRROR") or entry.base
            expanded += [f"{base_url.rstrip('/')}/{file}" for file in entry.files]
        else:
            raise InputError(
                format_unknown_name("catalogue entry", source.removeprefix(PREFIX), load_catalogue())
            )
    return expanded
