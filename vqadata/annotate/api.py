"""The public functions: `start`, `serve`, `run`, `status` and `collect`."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from vqadata.annotate import recipe_steps
from vqadata.annotate.annotations import normalise_account
from vqadata.annotate.round_status import Status, summarise_round
from vqadata.annotate.studio.client import connect_server
from vqadata.annotate.studio.server import find_running_server, run_server, wait_for_exit
from vqadata.annotate.sync import sync_round
from vqadata.annotate.workspace import DOCUMENT_ROOT, Workspace
from vqadata.core.dataset import Dataset, open_dataset
from vqadata.errors import InputError, format_unknown_name, import_extra
from vqadata.formats.load import Location
from vqadata.progress import log_lines


def start(
    data: Dataset,
    workflow: str,
    folder: Location,
    *,
    split: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    workers: Mapping[str, int | str] | None = None,
    known: Location | None = None,
    drafts: Location | None = None,
    drafts_by: str = "unnamed",
    picture_url: str | None = None,
    offline: bool = False,
) -> Status:
    """Create a work directory and publish the first tasks. Repeating the call resumes the round.

    Tasks are posted to the server at `LABEL_STUDIO_URL` if that is set, and otherwise written to files.

    Args:
        data: The source questions or images.
        workflow: `rephrasings`, `pairs`, `text-questions`, `counting`, `explanations` or `review`.
        folder: The work directory.
        split: Annotate only this split.
        limit: Annotate a random sample of this many questions or images.
        seed: The random seed of the sample.
        workers: The number of workers per task, by stage, such as `{"answer": 5}`.
        known: A table of gold (known-answer) tasks, used to screen workers.
        drafts: A table of model-written texts, which replace the first stage.
        drafts_by: The name of the model that wrote `drafts`.
        picture_url: The base URL of the files in `pictures/round`, if you host them yourself.
        offline: Write tasks to files, in later calls too, even if `LABEL_STUDIO_URL` is set.
    """
    if picture_url is not None and not picture_url.startswith(("https://", "http://", "/")):
        raise InputError(f"--picture-url is {picture_url!r}, but must start with https:// or http://.")
    start_step: Callable[..., Dataset] = recipe_steps.start
    start_step(
        data, workflow=workflow, folder=str(folder), split=split, limit=limit, seed=seed,
        workers=workers, known=known, drafts=drafts, drafts_by=drafts_by,
    )  # fmt: skip
    with Workspace.open_locked(folder) as workspace:
        workspace.update_settings(offline=offline)
        if picture_url is not None:
            workspace.update_settings(picture_url=picture_url.rstrip("/") + "/")
        return summarise_round(sync_round(workspace, offline=offline))


def status(folder: Location, *, offline: bool = False) -> Status:
    """Return the round's progress, agreement and per-worker statistics.

    New annotations are pulled, from the server too unless `offline`. No task is published.
    """
    with Workspace.open_locked(folder) as workspace:
        return summarise_round(sync_round(workspace, offline=offline, publish_tasks=False))


def collect(
    folder: Location,
    *,
    results: Location | Iterable[Location] = (),
    worker: str | None = None,
    workers: Mapping[str, int | str] | None = None,
    agreement: float | None = None,
    min_known: float | None = None,
    min_seconds: float | None = None,
    model_attempts: int | None = None,
    exclude: str | Iterable[str] = (),
    readmit: str | Iterable[str] = (),
    offline: bool = False,
) -> Dataset:
    """Pull annotations, publish the tasks that follow from them, and return the dataset built so far.

    An acceptance rule passed here is stored, and applies to all annotations, old and new.

    Args:
        folder: The work directory.
        results: Completed spreadsheets, Label Studio JSON exports, or directories of them.
        worker: The author of `results`, if the files do not identify one.
        workers: The number of workers per task, by stage.
        agreement: A task is accepted when more than this fraction of its workers accept it. Initially 0.5.
        min_known: The fraction of gold tasks that a worker must answer correctly. Initially 0.7.
        min_seconds: Annotations that took less time are discarded. Initially 0.
        model_attempts: The number of write tasks that models may do for one subject. Initially 5.
        exclude: Workers whose annotations are discarded, by account or pseudonym.
        readmit: Workers to remove from the excluded list.
        offline: Use no server, and write new tasks to files.
    """
    results = [results] if isinstance(results, str | os.PathLike) else results
    with Workspace.open_locked(folder) as workspace:
        excluded = {*workspace.settings.rules.excluded, *_resolve_pseudonyms(workspace, exclude)}
        rules = workspace.settings.rules.with_overrides(
            workers,
            agreement=agreement,
            min_known=min_known,
            min_seconds=min_seconds,
            model_attempts=model_attempts,
            excluded=sorted(excluded - _resolve_pseudonyms(workspace, readmit)),
        )
        workspace.update_settings(rules=rules)
        sync_round(workspace, results=results, worker=worker, offline=offline)
    source = open_dataset(workspace.directory / "source")
    data = recipe_steps.collect(source, folder=str(workspace.directory.absolute()), pull=False)
    workspace.workflow.write_files(data, workspace.directory)
    return data


def run(
    folder: Location,
    *,
    model: str,
    endpoint: str | None = None,
    stage: str | None = None,
    offline: bool = False,
    concurrency: int | None = None,
    timeout: float | None = None,
    retries: int | None = None,
    max_tokens: int | None = None,
    parameters: Mapping[str, Any] | None = None,
    report: Callable[[list[str]], object] | None = None,
) -> Status:
    """Have a model do the open tasks as one more worker, then publish the tasks that follow.

    The model does gold tasks first, and never checks its own work. Repeating the call resumes it.

    Args:
        folder: The work directory.
        model: The model's name at the endpoint, which is also its name as a worker.
        endpoint: The base URL of an OpenAI-compatible API. By default, `OPENAI_BASE_URL`.
        stage: Do only this stage's tasks.
        offline: Use no Label Studio server, and write new tasks to files.
        concurrency: As in `predict`, like `timeout`, `retries`, `max_tokens`, `parameters` and `report`.
    """
    from vqadata.annotate.model_worker import ModelWorker
    from vqadata.inference.endpoint import resolve_endpoint

    stage_names = [each.name for each in Workspace(folder).workflow.stages]
    if stage is not None and stage not in stage_names:
        raise InputError(format_unknown_name("stage", stage, stage_names))
    target = resolve_endpoint(
        endpoint, model, concurrency=concurrency, timeout=timeout, retries=retries, max_tokens=max_tokens,
        parameters=parameters,
    )  # fmt: skip
    (report or log_lines)(ModelWorker(folder, target, stage).complete_open_tasks(offline=offline))
    with Workspace.open_locked(folder) as workspace:
        return summarise_round(sync_round(workspace, offline=offline))


@dataclass(frozen=True, repr=False)
class Server:
    """A running Label Studio, as yielded by `serve`."""

    url: str
    #: The sign-up URL. Anyone who has it can create an account.
    invitation: str
    #: Blocks until the server exits, and returns its exit code.
    wait: Callable[[], int]


@contextmanager
def serve(folder: Location, *, port: int = 8080) -> Iterator[Server]:
    """Run a Label Studio with the round's tasks until the `with` block exits. `port=0` uses any free port.

    `status` and `collect` connect to it automatically. Annotations are pulled once more before it stops.
    """
    directory = Workspace(folder).directory
    import_extra("label_studio_sdk", "annotate")
    with run_server(directory / "server", directory / DOCUMENT_ROOT, port) as process:
        with Workspace.open_locked(folder) as workspace:
            sync_round(workspace)
        credentials = find_running_server(directory / "server")
        assert credentials is not None
        with connect_server(credentials) as client:
            token = client.request_json("GET", "/api/invite")["token"]
        try:
            yield Server(
                url=credentials.url,
                invitation=f"{credentials.url}/user/signup/?token={token}",
                wait=partial(wait_for_exit, process),
            )
        finally:
            if process.poll() is None:
                status(folder)


def _resolve_pseudonyms(workspace: Workspace, workers: str | Iterable[str]) -> set[str]:
    """Return the pseudonyms of `workers`, each of which is an account name or a pseudonym."""
    names = [normalise_account(name) for name in ([workers] if isinstance(workers, str) else workers)]
    first_annotations = {each.account: each for each in reversed(list(workspace.store))} if names else {}
    pseudonyms = {
        account: workspace.settings.make_pseudonym(first_annotations[account])
        for account in sorted(first_annotations)
    }
    pseudonyms |= {pseudonym: pseudonym for pseudonym in pseudonyms.values()}
    for name in set(names) - pseudonyms.keys():
        raise InputError(
            f"{format_unknown_name('worker', name, pseudonyms)} `vqadata annotate status` lists them."
        )
    return {pseudonyms[name] for name in names}
