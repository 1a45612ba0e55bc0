"""Synchronise a round: pull annotations, apply the acceptance rules, and publish the resulting tasks."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
import polars as pl

from vqadata.annotate.annotations import MODEL_PREFIX
from vqadata.annotate.provenance import (
    NEW_MODEL_STAGES,
    describe_model_stages,
    list_model_stages,
    merge_model_stages,
)
from vqadata.annotate.round_status import summarise_round
from vqadata.annotate.studio.client import URL_VARIABLE, connect_server, read_environment_credentials
from vqadata.annotate.studio.projects import ProjectSync, read_server_state
from vqadata.annotate.studio.server import find_running_server
from vqadata.annotate.task_files import read_results, write_batch
from vqadata.annotate.workflows.rows import exclude_subjects
from vqadata.annotate.workspace import RoundState, Workspace
from vqadata.core.dataset import Dataset, Results
from vqadata.core.schema import TEXT_LIST
from vqadata.formats.load import Location
from vqadata.progress import logger
from vqadata.sources.download import redact_url

# Stored in server.json in place of a URL, because the managed server's port may change.
_MANAGED_SERVER_NAME = "the work folder's own server"


class RoundResults(Results, frozen=True):
    """The manifest's record of a round. It contains no account names."""

    workflow: str
    subjects: int
    finished: int
    workers: int
    rules: dict[str, Any]
    stages: list[dict[str, Any]]
    rejected: dict[str, int]
    figures: dict[str, float | None]
    lines: list[str]

    def summary(self) -> list[str]:
        return self.lines


def sync_round(
    workspace: Workspace,
    *,
    results: Iterable[Location] = (),
    worker: str | None = None,
    offline: bool = False,
    publish_tasks: bool = True,
) -> RoundState:
    """Store new annotations from the server and from `results`, then publish tasks if `publish_tasks`."""
    with _connect_projects(workspace, offline) as projects:
        if projects:
            projects.pull_annotations()
        server_state = read_server_state(workspace)
        workspace.store.append(read_results(workspace, results, server_state.emails, worker))
        state = workspace.compute_state()
        if projects and publish_tasks:
            projects.push_tasks(state.engine)
        elif not projects and server_state.name and not offline:
            is_managed = server_state.name == _MANAGED_SERVER_NAME
            remedy = "Run `vqadata annotate serve`" if is_managed else f"Set {URL_VARIABLE}"
            logger.warning(
                f"Not connected to {server_state.name}, which has this round's tasks. {remedy} to pull "
                "annotations and post new tasks, or pass --offline to continue with files."
            )
        elif publish_tasks and (batch_directory := write_batch(workspace, state.engine)):
            logger.info(f"Wrote the new tasks to {batch_directory}, as CSV and as Label Studio JSON.")
    return state


def build_round_dataset(workspace: Workspace, state: RoundState, source: Dataset) -> Dataset:
    """Build the output from the finished subjects of `state`, and attach `RoundResults`."""
    pending_ids = pl.Series([id for id, rows in state.results.items() if rows is None], dtype=pl.String)
    is_pending = pl.col("id").is_in(pending_ids.implode())
    subjects = exclude_subjects(workspace.subjects, is_pending, "waiting for annotation")
    empty_ids = [id for id in state.engine.exhausted_subjects if not state.results[id]]
    subjects = exclude_subjects(subjects, pl.col("id").is_in(empty_ids), "no model-written text was accepted")
    output = workspace.workflow.build_output(source, subjects, _build_results(workspace, state))
    data = merge_model_stages(output.data)
    status = summarise_round(state)
    lines = status.format_summary() + (output.summary if status.finished else [])
    lines += describe_model_stages(data)
    if len(pending_ids):
        lines.append(f"The round is not finished. Waiting for annotation: {len(pending_ids):,}.")
    return data.reporting(
        RoundResults(
            workflow=status.workflow,
            subjects=status.subjects,
            finished=status.finished,
            workers=len(status.workers),
            rules=msgspec.to_builtins(workspace.settings.rules),
            stages=msgspec.to_builtins(status.stages),
            rejected=status.rejected,
            figures=output.statistics,
            lines=lines,
        )
    )


def _build_results(workspace: Workspace, state: RoundState) -> pl.DataFrame:
    workflow = workspace.workflow
    rows = [{"subject": id, **row} for id, rows in sorted(state.results.items()) for row in rows or ()]
    results = pl.DataFrame(rows, schema={"subject": pl.String, **workflow.result_schema})
    if not any(worker.startswith(MODEL_PREFIX) for worker in state.engine.workers):
        return results
    entries = [list_model_stages(row, workflow.worker_keys) for row in rows]
    return results.with_columns(pl.Series(NEW_MODEL_STAGES, entries, TEXT_LIST))


@contextmanager
def _connect_projects(workspace: Workspace, offline: bool) -> Iterator[ProjectSync | None]:
    """Connect to the managed server if it is running, else to the one in the environment, else yield None."""
    managed = None if offline else find_running_server(workspace.directory / "server")
    previous_name = read_server_state(workspace).name
    ignore_environment = (
        offline
        or previous_name == _MANAGED_SERVER_NAME
        or (workspace.settings.offline and previous_name is None)
    )
    if credentials := managed or (None if ignore_environment else read_environment_credentials()):
        server_name = _MANAGED_SERVER_NAME if managed else redact_url(credentials.url)
        with connect_server(credentials) as client:
            yield ProjectSync(workspace, client, server_name)
    else:
        yield None
