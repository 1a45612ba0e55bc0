"""SHA-256 of files. This module has no slow imports, so hashing can run while polars is imported."""

import hashlib
import os
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path

_pending_digests: dict[Path, Future[str]] = {}


def compute_file_sha256(path: Path) -> str:
    """Return the hex digest of `path`, reusing the result of `hash_in_background` if there is one."""
    future = _pending_digests.pop(path, None)
    return future.result() if future else _hash_file(path)


@contextmanager
def hash_in_background(paths: Iterable[Path]) -> Iterator[None]:
    """Start hashing the regular files among `paths`, for `compute_file_sha256` calls inside the block."""
    for path in filter(os.path.isfile, paths):
        future = _pending_digests[path] = Future()
        # An executor's threads are joined at exit, which would delay an error until a large file is hashed.
        threading.Thread(target=_resolve_digest, args=(future, path), daemon=True).start()
    try:
        yield
    finally:
        _pending_digests.clear()


def _resolve_digest(future: Future[str], path: Path) -> None:
    try:
        future.set_result(_hash_file(path))
    except OSError as error:
        future.set_exception(error)


def _hash_file(path: Path) -> str:
    with path.open("rb", buffering=0) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
