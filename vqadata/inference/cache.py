"""The replies of one endpoint and model, by request, in an SQLite file in the cache directory."""

import hashlib
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

import msgspec
from filelock import FileLock

from vqadata.errors import VqadataError
from vqadata.inference.endpoint import Endpoint
from vqadata.inference.messages import ChatReply
from vqadata.storage.paths import get_cache_directory

_REPLY_DECODER = msgspec.json.Decoder(ChatReply)
_BUSY_TIMEOUT_SECONDS = 60


class ReplyCache:
    """Each reply is committed when it is added, so it survives a killed process."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def get_reply(self, key: bytes) -> ChatReply | None:
        row = self._connection.execute("SELECT reply FROM replies WHERE key = ?", (key,)).fetchone()
        return _REPLY_DECODER.decode(row[0]) if row else None

    def add_reply(self, key: bytes, reply: ChatReply) -> None:
        self._connection.execute("REPLACE INTO replies VALUES (?, ?)", (key, msgspec.json.encode(reply)))

    def clear(self) -> None:
        self._connection.execute("DELETE FROM replies")


@contextmanager
def open_reply_cache(endpoint: Endpoint) -> Iterator[ReplyCache]:
    """Yield the cache of `endpoint`. Several processes can use it at once."""
    name = hashlib.sha256(f"{endpoint.completions_url}\n{endpoint.model}".encode()).hexdigest()[:24]
    path = get_cache_directory("replies") / f"{name}.sqlite"
    try:
        connection = sqlite3.connect(
            path, timeout=_BUSY_TIMEOUT_SECONDS, autocommit=True, check_same_thread=False
        )
        with closing(connection):
            with FileLock(path.with_suffix(".lock")):  # a change of journal mode ignores the busy timeout
                connection.executescript(
                    "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                    "CREATE TABLE IF NOT EXISTS replies (key BLOB PRIMARY KEY, reply BLOB NOT NULL)"
                )
            yield ReplyCache(connection)
    except sqlite3.Error as error:
        raise VqadataError(
            f"The reply cache {path} cannot be used: {error}. Free disk space, delete the file if it is "
            "corrupt, or set VQADATA_CACHE to another directory."
        ) from error
