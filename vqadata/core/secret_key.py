"""The publisher's secret key, from which pseudonyms and the order of hidden rows and options derive."""

import os
import secrets
from functools import cache
from hashlib import blake2b
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vqadata.errors import InputError
from vqadata.progress import logger

KEY_VARIABLE = "VQADATA_KEY"
_MIN_KEY_LENGTH = 32


def get_key_path() -> Path:
    from platformdirs import user_config_path

    return user_config_path("vqadata") / "key"


def has_key() -> bool:
    return bool(os.environ.get(KEY_VARIABLE)) or get_key_path().is_file()


def hash_with_key(texts: pl.Series, purpose: str) -> NDArray[np.uint64]:
    """Return the keyed 64-bit BLAKE2b of each string. Each `purpose` gives independent values."""
    key = blake2b(f"{_load_key()}\x00{purpose}".encode()).digest()
    initial_state = blake2b(key=key, digest_size=8)
    digests = bytearray()
    for text in texts.cast(pl.Binary).to_list():
        state = initial_state.copy()
        state.update(text)
        digests += state.digest()
    return np.frombuffer(digests, "<u8")


def compute_key_fingerprint() -> str:
    """Return a value that identifies the key and does not reveal it."""
    return f"{hash_with_key(pl.Series(['']), 'fingerprint')[0]:016x}"


def _load_key() -> str:
    if key := os.environ.get(KEY_VARIABLE, "").strip():
        location = KEY_VARIABLE
    else:
        key, location = _read_or_create_key(get_key_path()), str(get_key_path())
    if len(key) < _MIN_KEY_LENGTH:
        raise InputError(
            f"The key in {location} has {len(key)} characters, and needs at least {_MIN_KEY_LENGTH}. "
            "Restore it, or generate one with `openssl rand -hex 32`."
        )
    return key


@cache
def _read_or_create_key(path: Path) -> str:
    from filelock import FileLock

    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock")):
                if not path.exists():  # another process may have created it
                    _create_key(path)
        return path.read_text(encoding="utf-8").strip()
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot use the key file {path}: {error}. Set {KEY_VARIABLE} instead.") from error


def _create_key(path: Path) -> None:
    (staging_path := path.with_suffix(".partial")).touch(mode=0o600)
    staging_path.write_text(secrets.token_hex(32) + "\n", encoding="utf-8")
    staging_path.replace(path)
    logger.warning(
        f"Created the secret key {path}. Back it up: it is needed to score submissions for hidden splits, "
        "and to give the next release the same pseudonyms."
    )
