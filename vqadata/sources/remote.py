"""Local mirrors of sources on S3 and the Hugging Face Hub, synchronised on each use."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from glob import escape
from pathlib import Path, PurePosixPath

import msgspec

from vqadata.core.image_file import has_image_suffix
from vqadata.errors import InputError
from vqadata.progress import report_progress
from vqadata.storage.atomic import write_state_file
from vqadata.storage.json_files import write_state_json
from vqadata.storage.paths import lock_cache_entry
from vqadata.storage.s3 import STAGING_SUFFIX, UPLOAD_MARKER, S3Prefix
from vqadata.threads import map_in_threads


def mirror_s3_source(url: str) -> Path:
    """Return a local copy of the object or prefix at `url`, downloading only the objects that changed."""
    prefix = S3Prefix(url)
    objects = {
        name: info for name, info in prefix.list_objects().items() if not name.endswith(STAGING_SUFFIX)
    }
    if not objects:
        raise InputError(f"{url} does not exist.")
    if UPLOAD_MARKER in objects:
        raise InputError(f"The upload of {url} has not finished. Run the command that writes it again.")
    with lock_cache_entry("mirrors", url) as directory:
        mirror, versions_file = (
            directory / "files" / PurePosixPath(prefix.key).name,
            directory / "versions.json",
        )
        versions = msgspec.json.decode(versions_file.read_bytes()) if versions_file.exists() else {}

        def sync_object(name: str) -> tuple[str, str]:
            version = f"{objects[name].size} {objects[name].mtime_ns}"
            # Listed times have one-second resolution. An ETag costs a request, too slow for every image.
            if not has_image_suffix(name):
                version += prefix.get_etag(name)
            if versions.get(name) != version or not (mirror / name).is_file():
                with write_state_file(mirror / name) as file:
                    prefix.get(name, file)
            return name, version

        _remove_stale_files(mirror, objects)
        try:
            with report_progress("Downloading", sum(info.size for info in objects.values()), "B") as advance:
                for name, version in map_in_threads(sync_object, objects):
                    versions[name] = version
                    advance(objects[name].size)
        finally:
            write_state_json(versions_file, versions)
    return mirror


def mirror_hub_source(url: str) -> Path:
    """Return a local copy of `hf://datasets/OWNER/NAME[@REVISION][/PATH]`. PATH may be a glob pattern."""
    from huggingface_hub import HfApi, parse_hf_uri

    with translate_hub_errors(url), lock_cache_entry("mirrors", url) as directory:
        uri = parse_hf_uri("hf://datasets/" + url.removeprefix("hf://").removeprefix("datasets/").rstrip("/"))
        api, path = HfApi(), uri.path_in_repo
        commit = api.dataset_info(uri.id, revision=uri.revision).sha
        names = api.list_repo_files(uri.id, repo_type="dataset", revision=commit)
        literal_matches = [name for name in names if not path or name == path or name.startswith(f"{path}/")]
        if not (matches := literal_matches or [name for name in names if fnmatchcase(name, path)]):
            raise InputError(f"{url} matches no file of the repository.")
        mirror = directory / "files" / uri.id.rpartition("/")[2]
        patterns = [escape(path), f"{escape(path)}/*"] if literal_matches else [path]
        api.snapshot_download(
            uri.id,
            repo_type="dataset",
            revision=commit,
            local_dir=mirror,
            allow_patterns=patterns if path else None,
        )
        _remove_stale_files(mirror, set(matches))
    return mirror / path if literal_matches else mirror


@contextmanager
def translate_hub_errors(name: str) -> Iterator[None]:
    """Re-raise errors from `huggingface_hub` as an `InputError` about the repository `name`."""
    from httpx2 import HTTPError

    try:
        yield
    except InputError:
        raise
    except (HTTPError, OSError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{name}: {' '.join(str(error).split())}\nCheck the name, your connection and `hf auth login`, "
            "and run the command again."
        ) from error


def _remove_stale_files(mirror: Path, remote_names: Collection[str]) -> None:
    """Delete the files that are not in `remote_names`, so that a deleted shard is not read again."""
    for path in list(mirror.rglob("*")):
        name = path.relative_to(mirror).as_posix()
        if path.is_file() and name not in remote_names and not name.startswith(".cache/"):
            path.unlink()
