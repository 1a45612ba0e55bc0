"""Atomic writes of files and directories, on disk or on S3."""

import ctypes
import errno
import filecmp
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from vqadata.errors import InputError, VqadataError
from vqadata.storage import s3
from vqadata.storage.ownership import (
    DATA,
    REPORT,
    FilePredicate,
    OwnershipCheck,
    is_previous_output,
    is_report_name,
    make_foreign_file_error,
    record_output,
    validate_no_conflicts,
    validate_overwrite,
)

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_OUT_OF_SPACE_MESSAGES = tuple(map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)))


def validate_output_file(target: str | os.PathLike[str], kind: str = DATA) -> None:
    """Raise `InputError` if `write_file_atomically` would refuse `target`. Call it before slow work."""
    if url := s3.parse_s3_url(target):
        s3.S3Prefix(url).validate_replaceable_object(kind)
        return
    if (path := Path(target)).is_dir():
        raise InputError(f"{target} is a directory. Pass the path of a file.")
    if path.is_file() and path.stat().st_size and not is_previous_output(path, kind):
        raise make_foreign_file_error(path)
    if path.is_file() or not path.exists():
        _validate_writable_parent(path)


@contextmanager
def write_file_atomically(target: str | os.PathLike[str], kind: str = DATA) -> Iterator[Path]:
    """Yield a staging path for a file that the user named, on disk or on S3.

    It replaces `target` if the block succeeds, but only if `target` is empty, has the same contents, or is a
    previous output of type `kind`, such as `REPORT`.
    """
    if url := s3.parse_s3_url(target):
        with _translate_full_disk(url), s3.upload_file_on_exit(url, kind) as staging_path:
            yield staging_path
        return
    with write_state_file(path := Path(target)) as staging_path:
        yield staging_path
        if staging_path.is_file():
            if path.is_file() and not filecmp.cmp(staging_path, path, shallow=False):
                validate_output_file(path, kind)
            record_output(staging_path, kind)


@contextmanager
def write_state_file(target: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a staging path, which replaces `target` if the block succeeds.

    This is for vqadata's own state, such as a cache. Use `write_file_atomically` for a path from the user.
    """
    if (path := Path(target)).is_dir():
        raise InputError(f"{target} is a directory. Pass the path of a file.")
    if path.exists() and not path.is_file():
        with _translate_full_disk(path):
            yield path  # a pipe or device, which a rename would destroy
    else:
        with _lock_staging_path(path := path.resolve()) as staging_path:
            yield staging_path
            staging_path.replace(path)


def check_replaceable(target: Path, overwrite: bool, ownership: OwnershipCheck) -> None:
    """Raise the `InputError` that `write_directory_atomically` would raise for these arguments."""
    if url := s3.parse_s3_url(target):
        s3.S3Prefix(url).list_replaceable_objects(overwrite, ownership)
        return
    if not (path := target.resolve()).exists():
        _validate_writable_parent(target)
        return
    if Path.cwd().is_relative_to(path) or os.path.ismount(path):
        raise InputError(
            f"{target} cannot be replaced, because it is a mount point or contains the working directory. "
            f"Choose another output, such as {target / 'out'}."
        )
    if not path.is_dir() or any(path.iterdir()):
        is_owned = path.is_dir() and ownership(path) is not None
        validate_overwrite(target, is_owned=is_owned, overwrite=overwrite)
    _validate_writable_parent(target)


def list_user_files(directory: Path, ownership: OwnershipCheck) -> list[Path]:
    """Return the relative paths of the files that are preserved when `directory` is replaced."""
    is_owned: FilePredicate = ownership(directory) or (lambda file: False)
    files = (path for path in directory.rglob("*") if path.is_symlink() or not path.is_dir())
    names = {file.relative_to(directory).as_posix() for file in files}
    return [
        Path(name)
        for name in sorted(names)
        if not is_owned(Path(name))
        and not (is_report_name(name, names) and is_previous_output(directory / name, REPORT))
    ]


@contextmanager
def write_directory_atomically(
    target: str | os.PathLike[str], overwrite: bool, ownership: OwnershipCheck
) -> Iterator[Path]:
    """Yield an empty staging directory, which replaces `target` if the block succeeds.

    Files in `target` that `ownership` does not attribute to vqadata are preserved, except for
    vqadata's reports, which describe the previous rows.
    """
    if url := s3.parse_s3_url(target):
        with (
            _translate_full_disk(url),
            s3.upload_directory_on_exit(url, overwrite, ownership) as staging_path,
        ):
            yield staging_path
        return
    _validate_writable_parent(Path(target))
    with _lock_staging_path(path := Path(target).resolve()) as staging_path:
        check_replaceable(Path(target), overwrite, ownership)
        staging_path.mkdir()
        yield staging_path
        if path.exists():
            _copy_user_files(path, staging_path, ownership)
            _swap_directories(staging_path, path)
        else:
            staging_path.rename(path)


@contextmanager
def _lock_staging_path(target: Path) -> Iterator[Path]:
    """Lock `target`, recover from an interrupted write, and yield a staging path that is removed on exit."""
    from filelock import FileLock

    with _translate_full_disk(target):
        target.parent.mkdir(parents=True, exist_ok=True)
    staging_path, lock_path = _get_hidden_sibling(target, "partial"), _get_hidden_sibling(target, "lock")
    with _translate_full_disk(target), FileLock(lock_path):
        if (backup := _get_backup_path(target)).exists() and not target.exists():
            backup.rename(target)
        _remove_path(staging_path)
        try:
            yield staging_path
        finally:
            _remove_path(staging_path)
            with suppress(OSError):  # Windows cannot remove an open file
                lock_path.unlink()


@contextmanager
def _translate_full_disk(target: str | Path) -> Iterator[None]:
    """Re-raise an out-of-space error as a `VqadataError`. polars and duckdb report it without an errno."""
    try:
        yield
    except Exception as error:
        cause = next((message for message in _OUT_OF_SPACE_MESSAGES if message in str(error)), None)
        if cause is None or isinstance(error, VqadataError):
            raise
        raise VqadataError(
            f"{target} could not be written: {cause}. It is unchanged. Free disk space, or choose another "
            "output."
        ) from error


def _validate_writable_parent(target: Path) -> None:
    parent = next(parent for parent in target.resolve().parents if parent.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK | os.X_OK):
        raise InputError(f"{target} cannot be written, because {parent} is not a writable directory.")


def _get_hidden_sibling(target: Path, suffix: str) -> Path:
    return target.with_name(f".{target.name}.{suffix}")


def _get_backup_path(target: Path) -> Path:
    return _get_hidden_sibling(target, "earlier")


def _remove_path(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def _copy_user_files(source: Path, destination: Path, ownership: OwnershipCheck) -> None:
    conflicting_files = []
    for file in list_user_files(source, ownership):
        if any((destination / parent).is_file() for parent in file.parents):
            conflicting_files.append(file)
        elif not (copy_path := destination / file).exists():
            copy_path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source / file, copy_path, follow_symlinks=False)
        elif not filecmp.cmp(source / file, copy_path, shallow=False):
            conflicting_files.append(file)
    validate_no_conflicts(source, conflicting_files)


def _swap_directories(staging_path: Path, target: Path) -> None:
    """Swap two directories: atomically on Linux, elsewhere by renames that the next run can roll back."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    if rename and rename(_AT_FDCWD, bytes(staging_path), _AT_FDCWD, bytes(target), _RENAME_EXCHANGE) == 0:
        return
    _remove_path(backup := _get_backup_path(target))
    target.rename(backup)
    staging_path.rename(target)
    backup.rename(staging_path)
