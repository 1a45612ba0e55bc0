"""Indented JSON output."""

import os

import msgspec

from vqadata.storage.atomic import write_file_atomically, write_state_file
from vqadata.storage.ownership import REPORT


def format_json(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value)).decode() + "\n"


def write_json(path: str | os.PathLike[str], value: object) -> None:
    """Write a report to a path from the user. Only a previous report is replaced."""
    with write_file_atomically(path, REPORT) as staging_path:
        staging_path.write_bytes(format_json(value).encode())


def write_state_json(path: str | os.PathLike[str], value: object) -> None:
    """Write or replace a file of vqadata's own state, such as a work directory's settings."""
    with write_state_file(path) as staging_path:
        staging_path.write_bytes(format_json(value).encode())
