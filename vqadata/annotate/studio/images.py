"""Make a round's images available to a Label Studio server."""

from contextlib import suppress
from itertools import batched
from pathlib import Path
from urllib.parse import quote

from vqadata.annotate.studio.client import StudioClient
from vqadata.annotate.task_files import LOCAL_FILES_URL
from vqadata.annotate.workspace import IMAGE_DIRECTORY, Workspace
from vqadata.progress import report_progress

_UPLOAD_BATCH_SIZE = 50


def publish_images(workspace: Workspace, client: StudioClient, project_id: int) -> dict[str, str]:
    """Return image URLs by image id: under `picture_url`, else in local storage, else of uploaded copies."""
    if not (filenames := workspace.image_filenames):
        return {}
    directory = (workspace.directory / IMAGE_DIRECTORY).resolve()
    sample_path = directory / next(iter(filenames.values()))
    if base_url := workspace.settings.picture_url or _connect_local_storage(client, project_id, sample_path):
        return {image_id: base_url + name for image_id, name in filenames.items()}
    upload_project_id = _ensure_upload_project(workspace, client)
    upload_urls = _list_uploads(client, upload_project_id)
    if missing_paths := [directory / name for name in filenames.values() if name not in upload_urls]:
        with report_progress("Uploading images", len(missing_paths), " images") as advance:
            for batch in batched(missing_paths, _UPLOAD_BATCH_SIZE, strict=False):
                client.upload_files(upload_project_id, batch)
                advance(len(batch))
        upload_urls = _list_uploads(client, upload_project_id)
    return {image_id: upload_urls[name] for image_id, name in filenames.items()}


def _connect_local_storage(client: StudioClient, project_id: int, sample_path: Path) -> str | None:
    """Register the directory of `sample_path`, and return its base URL if the server can serve that file."""
    from label_studio_sdk.core.api_error import ApiError

    storages, directory = client.sdk.import_storage.local, sample_path.parent
    if not any(storage.path == str(directory) for storage in storages.list(project=project_id)):
        with suppress(ApiError):  # local file serving is disabled, or `directory` is outside its root
            storages.create(project=project_id, path=str(directory), title="vqadata images")
    # URLs are relative to the server's document root, which the API does not expose.
    for root in directory.parents:
        base_url = f"{LOCAL_FILES_URL}{quote(directory.relative_to(root).as_posix())}/"
        if client.request("GET", base_url + sample_path.name).status_code == 200:
            return base_url
    return None


def _ensure_upload_project(workspace: Workspace, client: StudioClient) -> int:
    """Return the id of a project for uploads, which Label Studio accepts only with a single data field."""
    tag = f"(vqadata round {workspace.settings.round_id}, pictures)"
    return client.find_projects([tag]).get(tag) or client.create_project(
        title="Image storage: no tasks",
        description=f"The other projects display the files that are stored in this one. {tag}",
        label_config='<View><Image name="picture" value="$picture"/></View>',
    )


def _list_uploads(client: StudioClient, project_id: int) -> dict[str, str]:
    """Return upload URLs by original filename, to which the server adds a random prefix and a hyphen."""
    uploads = client.request_json("GET", f"/api/projects/{project_id}/file-uploads", params={"all": True})
    return {upload["file"].rpartition("-")[2]: f"/data/{upload['file']}" for upload in uploads}
