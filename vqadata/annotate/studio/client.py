"""A Label Studio API client whose error messages never contain the token."""

import json
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import msgspec

from vqadata.annotate.annotations import ExportedTask
from vqadata.annotate.studio.server import ServerCredentials
from vqadata.errors import InputError, VqadataError, import_extra
from vqadata.sources.download import redact_url

if TYPE_CHECKING:
    import httpx
    from label_studio_sdk import LabelStudio

URL_VARIABLE, TOKEN_VARIABLE = "LABEL_STUDIO_URL", "LABEL_STUDIO_API_KEY"

_TIMEOUT_SECONDS = 600
_PAGE_SIZE = 10_000
_DRAFT_FILTER = {"filter": "filter:tasks:draft_exists", "operator": "equal", "type": "Boolean", "value": True}


class ServerTask(NamedTuple):
    """A task in the server's task list."""

    id: int
    key: str | None
    #: The number of annotations at which the server stops offering the task.
    overlap: int
    annotation_count: int
    skip_count: int
    updated_at: str

    @property
    def version(self) -> str:
        return f"{self.updated_at} {self.annotation_count} {self.skip_count}"

    @property
    def has_activity(self) -> bool:
        return bool(self.annotation_count or self.skip_count)


def read_environment_credentials() -> ServerCredentials | None:
    """Return the URL and token from the environment, or None if `URL_VARIABLE` is not set."""
    if not (url := os.environ.get(URL_VARIABLE, "").strip()):
        return None
    if not url.startswith(("http://", "https://")):
        raise InputError(f"{URL_VARIABLE} must start with http:// or https://.")
    if not (token := os.environ.get(TOKEN_VARIABLE, "").strip()):
        raise InputError(
            f"{URL_VARIABLE} is set, but {TOKEN_VARIABLE} is not. "
            "Copy a token from Account & Settings in Label Studio."
        )
    if not (token.isascii() and token.isprintable()):
        raise InputError(f"{TOKEN_VARIABLE} must contain only printable ASCII. Copy the token again.")
    return ServerCredentials(url.rstrip("/"), token)


class StudioClient:
    """The SDK, plus raw HTTP for bulk requests, where the SDK's typed models are slow."""

    def __init__(self, sdk: LabelStudio, http: httpx.Client) -> None:
        self.sdk, self._http = sdk, http

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        return self._http.request(method, path, headers=self.sdk.get_auth_headers(), **options)

    def request_json(self, method: str, path: str, **options: Any) -> Any:
        return self.request(method, path, **options).raise_for_status().json()

    def fetch_emails(self) -> dict[int, str]:
        """Return each user's email address, by user id."""
        return {user["id"]: user["email"] for user in self.request_json("GET", "/api/users/")}

    def find_projects(self, tags: Collection[str]) -> dict[str, int]:
        """Map each of `tags` to the id of the oldest project whose description contains it."""
        project_ids: dict[str, int] = {}
        for page_number in count(1):
            parameters = {"ordering": "-id", "include": "id,description", "page": page_number}
            page = self.request_json("GET", "/api/projects/", params=parameters)
            for project in page["results"]:
                project_ids |= {tag: project["id"] for tag in tags if tag in (project["description"] or "")}
            if not page["next"]:
                break
        return project_ids

    def create_project(self, **settings: Any) -> int:
        return cast(int, self.sdk.projects.create(**settings).id)

    def iter_task_pages(self, project_id: int, only_with_drafts: bool = False) -> Iterator[list[ServerTask]]:
        """Yield the project's tasks one page at a time, oldest first."""
        query: dict[str, Any] = {"ordering": ["tasks:id"]}
        if only_with_drafts:
            query["filters"] = {"conjunction": "and", "items": [_DRAFT_FILTER]}
        parameters = {
            "project": project_id,
            "query": msgspec.json.encode(query).decode(),
            "include": "id,data,overlap,total_annotations,cancelled_annotations,updated_at",
            "resolve_uri": False,
            "page_size": _PAGE_SIZE,
        }
        page_number, listed_count, total_count = 0, 0, 1
        while listed_count < total_count:
            page_number += 1
            page = self.request_json("GET", "/api/tasks/", params=parameters | {"page": page_number})
            listed_count, total_count = listed_count + len(page["tasks"]), page["total"]
            yield [
                ServerTask(
                    id=task["id"],
                    key=task["data"].get("key"),
                    overlap=task["overlap"],
                    annotation_count=task["total_annotations"],
                    skip_count=task["cancelled_annotations"],
                    updated_at=task["updated_at"],
                )
                for task in page["tasks"]
            ]

    def export_tasks(self, project_id: int, task_ids: Sequence[int]) -> list[ExportedTask]:
        parameters = {
            "exportType": "JSON",
            "download_all_tasks": True,
            "download_resources": False,
            "ids[]": task_ids,
        }
        tasks = self.request_json("GET", f"/api/projects/{project_id}/export", params=parameters)
        return msgspec.convert(tasks, list[ExportedTask])

    def upload_files(self, project_id: int, paths: Sequence[Path]) -> None:
        files = {path.name: (path.name, path.read_bytes()) for path in paths}
        self.request_json(
            "POST", f"/api/projects/{project_id}/import", params={"commit_to_project": False}, files=files
        )


@contextmanager
def connect_server(credentials: ServerCredentials) -> Iterator[StudioClient]:
    """Yield a client, and convert HTTP errors raised in the `with` block to `VqadataError`."""
    sdk = import_extra("label_studio_sdk", "annotate")
    import httpx
    from label_studio_sdk.core.api_error import ApiError

    url, token = credentials
    server_name = f"Label Studio at {redact_url(url)}"
    remedy = "No data is lost: fix the cause and run the command again."
    try:
        is_loopback = httpx.URL(url).host in ("127.0.0.1", "localhost")
        with httpx.Client(base_url=url, timeout=_TIMEOUT_SECONDS, trust_env=not is_loopback) as http:
            # A retried request could create a project twice.
            yield StudioClient(
                sdk.LabelStudio(base_url=url, api_key=token, httpx_client=http, max_retries=0), http
            )
    except (ApiError, httpx.HTTPStatusError) as error:
        response = error.response if isinstance(error, httpx.HTTPStatusError) else error
        if response.status_code in (401, 403):
            raise InputError(
                f"{server_name} rejected the token. Set {TOKEN_VARIABLE} to a valid personal access token, "
                "or to a legacy token if the server allows those."
            ) from None
        body = str(response.body if isinstance(response, ApiError) else response.text).replace(token, "...")
        raise VqadataError(
            f"{server_name} returned HTTP {response.status_code}: {body[:300]!r}. {remedy}"
        ) from None
    except json.JSONDecodeError:
        raise InputError(
            f"There is no {server_name}: the response is not JSON. Check {URL_VARIABLE}."
        ) from None
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise VqadataError(f"{server_name} is unreachable: {error}. {remedy}") from None
