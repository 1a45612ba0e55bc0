"""`push`: upload a Hub export in one commit."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from vqadata.core.dataset import Dataset
from vqadata.core.secret_key import KEY_VARIABLE
from vqadata.core.store import CARD_FILENAME
from vqadata.errors import InputError, format_examples
from vqadata.exporters.export import export
from vqadata.exporters.export_manifest import EXPORT_MANIFEST, ExportManifest, read_export_manifest
from vqadata.exporters.hub_names import validate_licence_id, validate_repository_name
from vqadata.formats.load import Location, load
from vqadata.hub.card_merge import GENERATED_CARD_FILENAME, compute_card_digest, merge_cards, parse_card
from vqadata.progress import logger
from vqadata.sources.locate import resolve_local_path
from vqadata.sources.remote import translate_hub_errors
from vqadata.storage.json_files import format_json
from vqadata.storage.paths import get_cache_directory

if TYPE_CHECKING:
    from huggingface_hub import HfApi

_HUB_FORMATS = ("hub", "lmms-eval")
_TAG = re.compile(r"(?!main$)[A-Za-z0-9]+(?:[._+-][A-Za-z0-9]+)*(?<!\.lock)")


@dataclass(frozen=True)
class PushResult:
    """The uploaded export. After a dry run, nothing was uploaded, and `url` and `private` are None."""

    export: ExportManifest
    url: str | None = None
    private: bool | None = None
    #: The files of the previous push that this one deleted.
    removed: tuple[str, ...] = ()
    #: Whether the repository's hand-written card was kept, with the generated card next to it.
    kept_card: bool = False


@dataclass(frozen=True, kw_only=True)
class _UploadOptions:
    public: bool
    tag: str | None
    replace_card: bool
    replace_pseudonyms: bool


def push(
    source: Dataset | Location,
    repository: str,
    *,
    public: bool = False,
    dry_run: bool = False,
    tag: str | None = None,
    replace_card: bool = False,
    replace_pseudonyms: bool = False,
    **options: Any,
) -> PushResult:
    """Publish a dataset on the Hugging Face Hub, in one commit, so that a failed push changes nothing.

    Stale files of the previous push are deleted. No other remote file is.

    Args:
        source: A Hub export, or a dataset or its location, which is exported first.
        repository: `OWNER/NAME`.
        public: Make a new repository public. An existing one keeps its visibility.
        dry_run: Export, but do not contact the Hub.
        tag: A version, such as `v2.0`, with which to tag the commit. It must not exist yet.
        replace_card: Replace a card that was written or edited on the Hub.
        replace_pseudonyms: Push although the previous release's pseudonyms came from another secret key.
        options: Options of `export`, such as `hide_answers`, `columns` and `images`.
    """
    validate_target(repository, tag)
    with _open_export(source, repository, options) as (directory, manifest):
        sizes = {name: _get_file_size(directory, name) for name in [*manifest.files, EXPORT_MANIFEST]}
        manifest = msgspec.structs.replace(manifest, files=sizes)
        card = _read_card(directory / CARD_FILENAME)
        licences = parse_card(card)[0].get("license") or []  # the card may have been edited
        for licence in licences if isinstance(licences, list) else [licences]:
            validate_licence_id(str(licence))
        if dry_run:
            return PushResult(manifest)
        upload_options = _UploadOptions(
            public=public, tag=tag, replace_card=replace_card, replace_pseudonyms=replace_pseudonyms
        )
        with translate_hub_errors(f"Nothing was committed to {repository}"):
            return _upload_export(directory, manifest, card, repository, upload_options)


def validate_target(repository: str, tag: str | None) -> None:
    validate_repository_name(repository)
    if tag is not None and not _TAG.fullmatch(tag):
        raise InputError(f"{tag!r} is not a valid tag. Use letters, digits and single dots or dashes: v2.0.")


def find_hub_export(source: Dataset | Location) -> ExportManifest | None:
    """Return the manifest of `source` if it is the location of a Hub export, or else None."""
    manifest = None if isinstance(source, Dataset) else read_export_manifest(resolve_local_path(source))
    return manifest if manifest and manifest.format in _HUB_FORMATS else None


@contextmanager
def _open_export(
    source: Dataset | Location, repository: str, options: dict[str, Any]
) -> Iterator[tuple[Path, ExportManifest]]:
    """Yield the directory and manifest of `source`, after a temporary export if it is not a Hub export."""
    if not isinstance(source, Dataset) and (manifest := find_hub_export(source)):
        if options:
            raise InputError(
                f"{source} is exported already, so {format_examples(options)} would have no effect. "
                "Push its source dataset, or export that again with these options."
            )
        directory = resolve_local_path(source)
        if f'"{repository}"' not in _read_card(directory / CARD_FILENAME):
            logger.warning(
                f"The card of {source} does not name {repository}. Export with --name {repository}."
            )
        yield directory, manifest
        return
    data = source if isinstance(source, Dataset) else load(source)
    with tempfile.TemporaryDirectory(dir=get_cache_directory("uploads")) as temporary_directory:
        directory = Path(temporary_directory, "export")
        yield directory, export(data, directory, to="hub", name=repository, **options)


def _get_file_size(directory: Path, name: str) -> int:
    if not (directory / name).is_file():
        raise InputError(f"{directory / name} is missing from the export. Export the dataset again.")
    return (directory / name).stat().st_size


def _read_card(path: Path) -> str:
    """Return the text of the card at `path`, or an empty string if there is none."""
    try:
        return path.read_bytes().decode("utf-8-sig") if path.is_file() else ""
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8: {error}. Save it as UTF-8.") from error


def _upload_export(
    directory: Path, manifest: ExportManifest, card: str, repository: str, options: _UploadOptions
) -> PushResult:
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi

    api = HfApi()
    url = api.create_repo(repository, repo_type="dataset", private=not options.public, exist_ok=True)
    info = api.dataset_info(repository)
    remote_files = set(api.list_repo_files(repository, repo_type="dataset", revision=info.sha))
    with tempfile.TemporaryDirectory() as download_directory:
        for name in remote_files & {EXPORT_MANIFEST, CARD_FILENAME}:
            api.hf_hub_download(
                repository, name, repo_type="dataset", revision=info.sha, local_dir=download_directory
            )
        previous = read_export_manifest(Path(download_directory))
        remote_card = _read_card(Path(download_directory, CARD_FILENAME))
    _validate_release(api, repository, previous, manifest, options)
    cards = merge_cards(card, remote_card, previous, options.replace_card)
    uploads = _list_uploads(directory, manifest, cards)
    previous_files = previous.files.keys() - {CARD_FILENAME} if previous else set()
    stale_files = sorted((remote_files & previous_files) - uploads.keys())
    commit = api.create_commit(
        repository,
        [
            *(CommitOperationDelete(name, is_folder=False) for name in stale_files),
            *(CommitOperationAdd(name, content) for name, content in uploads.items()),
        ],
        commit_message=f"Publish {manifest.size_summary}",
        repo_type="dataset",
        parent_commit=info.sha,
    )
    if options.tag:
        with translate_hub_errors(f"The files were committed to {repository}, but not tagged"):
            api.create_tag(repository, tag=options.tag, revision=commit.oid, repo_type="dataset")
    if previous and _is_withheld_data_in_history(previous, manifest):
        logger.warning(
            "Earlier commits still contain answers or columns that this push withholds. "
            "`HfApi().super_squash_history` removes them."
        )
    is_card_kept = GENERATED_CARD_FILENAME in cards
    return PushResult(manifest, str(url), bool(info.private), tuple(stale_files), is_card_kept)


def _validate_release(
    api: HfApi,
    repository: str,
    previous: ExportManifest | None,
    current: ExportManifest,
    options: _UploadOptions,
) -> None:
    """Raise `InputError` if the push would change the meaning of a published tag or pseudonym."""
    tags = api.list_repo_refs(repository, repo_type="dataset").tags if options.tag else []
    if any(tag.name == options.tag for tag in tags):
        raise InputError(
            f"{repository} already has the tag {options.tag!r}. Nothing was committed. Choose another."
        )
    fingerprints = {current.key_fingerprint, previous.key_fingerprint if previous else None} - {None}
    if len(fingerprints) > 1 and not options.replace_pseudonyms:
        raise InputError(
            f"The previous release of {repository} was exported with another secret key, so every pseudonym "
            f"would change. Nothing was committed. Export with that key in {KEY_VARIABLE}, or pass "
            "--replace-pseudonyms."
        )


def _list_uploads(
    directory: Path, manifest: ExportManifest, cards: dict[str, str]
) -> dict[str, Path | bytes]:
    """Return each file's path or content: the export's, with `cards`, and a manifest that lists them."""
    card_name = GENERATED_CARD_FILENAME if GENERATED_CARD_FILENAME in cards else CARD_FILENAME
    sizes = {
        card_name if name == CARD_FILENAME else name: size
        for name, size in manifest.files.items()
        if name != EXPORT_MANIFEST
    }
    digest = compute_card_digest(cards[card_name])
    stored = msgspec.structs.replace(manifest, files=sizes, left_out=(), card_digest=digest)
    texts = cards | {EXPORT_MANIFEST: format_json(stored)}
    return {name: directory / name for name in sizes} | {name: text.encode() for name, text in texts.items()}


def _is_withheld_data_in_history(previous: ExportManifest, current: ExportManifest) -> bool:
    """Return whether `previous` published answers or columns that `current` withholds."""
    published_splits = previous.splits.keys() - set(previous.hidden)
    return bool(published_splits & set(current.hidden) or set(previous.columns) & set(current.left_out))
