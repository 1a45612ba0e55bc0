"""Resolves a source argument, a path or a URL, to a local path."""

import os
import re
from pathlib import Path

from vqadata.errors import InputError
from vqadata.sources.download import download_file, redact_url
from vqadata.storage.s3 import parse_s3_url


def is_url(source: str | os.PathLike[str]) -> bool:
    return isinstance(source, str) and re.match(r"[a-z][a-z0-9]+://", source) is not None


def resolve_local_path(source: str | os.PathLike[str]) -> Path:
    """Return the local file or directory for `source`, downloading it to the cache if it is a URL."""
    if (s3_url := parse_s3_url(source)) or str(source).startswith("hf://"):
        from vqadata.sources.remote import mirror_hub_source, mirror_s3_source

        return mirror_s3_source(s3_url) if s3_url else mirror_hub_source(str(source))
    if is_url(source):
        if str(source).startswith(("https://", "http://")):
            return download_file(str(source))
        raise InputError(f"{redact_url(str(source))} has an unsupported scheme. Use https, http, s3 or hf.")
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    return path


def format_source_location(source: str | os.PathLike[str]) -> str:
    """Return `source` as the manifest stores it: an absolute path, or a URL without secrets."""
    if (s3_url := parse_s3_url(source)) or str(source).startswith("hf://"):
        return s3_url or str(source)  # not redacted: here `@` and `?` select revisions and files
    if is_url(source):
        return redact_url(str(source))
    if not Path(source).exists() and (named_root := re.fullmatch(r"([\w.-]+)=(.+)", str(source))):
        return f"{named_root[1]}={format_source_location(named_root[2])}"  # --images NAME=PATH
    return str(Path(source).expanduser().absolute())
