"""The cache and bundled-data directories, and path traversal checks."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# An absolute path, a drive letter or a `..` component, with either separator.
_UNSAFE_PATH = re.compile(r"^[\\/]|^[A-Za-z]:|(?:^|[\\/])\.\.(?:[\\/]|\Z)")


def get_cache_directory(name: str) -> Path:
    """Create and return the subdirectory `name` of `VQADATA_CACHE`, or of the user's cache directory."""
    from platformdirs import user_cache_path

    directory = Path(os.environ.get("VQADATA_CACHE") or user_cache_path("vqadata")) / name
    directory.mkdir(parents=True, exist_ok=True)
    return directory


@contextmanager
def lock_cache_entry(cache_name: str, key: str) -> Iterator[Path]:
    """Yield the directory for `key` in the cache `cache_name`, locked against other processes."""
    from filelock import FileLock

    directory = get_cache_directory(f"{cache_name}/{hashlib.sha256(key.encode()).hexdigest()[:24]}")
    with FileLock(directory / ".lock"):
        yield directory


def get_bundled_directory(name: str) -> Path:
    """Return `recipes` or `manifests`: inside the package in a wheel, next to it in a checkout."""
    package = Path(__file__).parent.parent
    return package.parent / name if (package.parent / "pyproject.toml").exists() else package / name


def is_unsafe_path(path: str) -> bool:
    """Return whether `path` can escape the directory that it is joined to."""
    return _UNSAFE_PATH.search(path) is not None
