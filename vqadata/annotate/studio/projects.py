"""Synchronise a work directory with its Label Studio projects, one per stage.

The server's task list decides what is posted, so a repeated or killed run posts no task twice.
"""

from collections import defaultdict
from html import escape
from itertools import batched

import msgspec

from vqadata.annotate.annotations import extract_annotations
from vqadata.annotate.label_config import build_task_data, render_label_config
from vqadata.annotate.stage import Stage
from vqadata.annotate.studio.client import ServerTask, StudioClient
from vqadata.annotate.studio.images import publish_images
from vqadata.annotate.task_engine import AnnotationTask, TaskEngine, is_round_key
from vqadata.annotate.workspace import Workspace
from vqadata.errors import InputError
from vqadata.progress import report_progress
from vqadata.storage.json_files import write_state_json

IMPORT_BATCH_SIZE = 2500
# Task ids are sent in the URL, and common web servers reject a request line over 4,094 bytes.
_EXPORT_BATCH_SIZE = 200
_STATE_FILE = "server.json"
# Large enough that a gold task stays open to every worker.
_GOLD_TASK_OVERLAP = 10_000


class ServerState(msgspec.Struct):
    """The contents of server.json."""

    #: The server that has the round's tasks.
    name: str | None = None
    #: By user id.
    emails: dict[int, str] = {}
    #: The last pulled `ServerTask.version`, by task id.
    pulled: dict[int, str] = {}


def read_server_state(workspace: Workspace) -> ServerState:
    return workspace.read_json(_STATE_FILE, ServerState, ServerState())


class ProjectSync:
    """Pulls annotations from one server and pushes tasks to it. Call `pull_annotations` first."""

    def __init__(self, workspace: Workspace, client: StudioClient, server_name: str) -> None:
        self.workspace, self.client = workspace, client
        self.state, self.state_path = read_server_state(workspace), workspace.directory / _STATE_FILE
        stage_names = {self._format_tag(stage): stage.name for stage in workspace.workflow.stages}
        self.project_ids = {stage_names[tag]: id for tag, id in client.find_projects(stage_names).items()}
        if self.state.name not in (None, server_name) and not self.project_ids:
            raise InputError(
                f"This round's tasks are on {self.state.name}, and posting them to {server_name} would "
                f"duplicate them. To move the round, collect it and then delete {self.state_path}."
            )
        self.state.name = server_name
        self.server_tasks: dict[str, list[ServerTask]] = {}

    def pull_annotations(self) -> None:
        """Store every annotation that was created or edited since the last pull."""
        self.server_tasks = {stage_name: self._list_tasks(stage_name) for stage_name in self.project_ids}
        for stage_name, project_id in self.project_ids.items():
            draft_pages = self.client.iter_task_pages(project_id, only_with_drafts=True)
            draft_task_ids = {task.id for page in draft_pages for task in page}
            changed_tasks = [
                task
                for task in self.server_tasks[stage_name]
                if task.id in draft_task_ids
                or (task.has_activity and self.state.pulled.get(task.id) != task.version)
            ]
            if not changed_tasks:
                continue
            exported_tasks = []
            with report_progress(
                f"Pulling annotations of {stage_name}", len(changed_tasks), " tasks"
            ) as advance:
                for batch in batched(changed_tasks, _EXPORT_BATCH_SIZE, strict=False):
                    exported_tasks += self.client.export_tasks(project_id, [task.id for task in batch])
                    advance(len(batch))
            self.state.emails |= self.client.fetch_emails()
            self.workspace.store.append(extract_annotations(exported_tasks, self.state.emails))
            self.state.pulled |= {task.id: task.version for task in changed_tasks}
            write_state_json(self.state_path, self.state)

    def push_tasks(self, engine: TaskEngine) -> None:
        """Post the new tasks of `engine`, and set each task's overlap to the responses it still requires."""
        write_state_json(self.state_path, self.state)
        stages = self.workspace.workflow.stages
        for stage in reversed(stages):  # Label Studio lists the newest project first
            self._ensure_project(stage)
        image_urls = None
        for stage in stages:
            project_id, server_tasks = self.project_ids[stage.name], self.server_tasks[stage.name]
            posted_keys = {task.key for task in server_tasks}
            new_tasks = [
                task
                for task in engine.tasks.values()
                if task.stage is stage
                and task.key not in posted_keys
                and (task.missing_count or task.is_gold)
            ]
            if new_tasks:
                image_urls = image_urls or publish_images(
                    self.workspace, self.client, self.project_ids[stages[0].name]
                )
                self._post_tasks(project_id, new_tasks, image_urls)
                # Listing is slow, so repeat it only if an overlap must change or there may be duplicates.
                if any(task.missing_count != engine.rules.workers[stage.name] for task in new_tasks) or (
                    self.client.sdk.projects.get(project_id).task_number != len(server_tasks) + len(new_tasks)
                ):
                    server_tasks = self._list_tasks(stage.name)
            self._update_overlaps(server_tasks, engine)

    def _format_tag(self, stage: Stage) -> str:
        """Return the text that identifies a project by its description, since users may edit its title."""
        return f"(vqadata round {self.workspace.settings.round_id}, stage {stage.name})"

    def _ensure_project(self, stage: Stage) -> None:
        """Create the project of `stage`, or update its number of workers per task."""
        projects, worker_count = self.client.sdk.projects, self.workspace.settings.rules.workers[stage.name]
        if stage.name not in self.project_ids:
            self.server_tasks[stage.name] = []
            self.project_ids[stage.name] = self.client.create_project(
                title=f"{self.workspace.workflow.stages.index(stage) + 1}. {stage.heading}",
                description=f"{stage.instructions[0]} {self._format_tag(stage)}",
                label_config=render_label_config(stage, bool(self.workspace.image_filenames)),
                expert_instruction="".join(f"<p>{escape(line)}</p>" for line in stage.instructions),
                maximum_annotations=worker_count,
            )
        elif projects.get(self.project_ids[stage.name]).maximum_annotations != worker_count:
            # Label Studio applies maximum_annotations to all existing tasks only if it is first set to 1.
            for count in sorted({1, worker_count}):
                projects.update(self.project_ids[stage.name], maximum_annotations=count)
            self.server_tasks[stage.name] = self._list_tasks(stage.name)

    def _list_tasks(self, stage_name: str) -> list[ServerTask]:
        tasks, settings = [], self.workspace.settings
        with report_progress(f"Listing tasks of {stage_name}", unit=" tasks") as advance:
            for page in self.client.iter_task_pages(self.project_ids[stage_name]):
                tasks += [
                    task for task in page if isinstance(task.key, str) and is_round_key(task.key, settings)
                ]
                advance(len(page))
        return tasks

    def _post_tasks(self, project_id: int, tasks: list[AnnotationTask], image_urls: dict[str, str]) -> None:
        with report_progress(f"Posting tasks of {tasks[0].stage.name}", len(tasks), " tasks") as advance:
            for batch in batched(tasks, IMPORT_BATCH_SIZE, strict=False):
                records = [{"data": build_task_data(task, image_urls)} for task in batch]
                self.client.request_json("POST", f"/api/projects/{project_id}/import", json=records)
                advance(len(batch))

    def _update_overlaps(self, server_tasks: list[ServerTask], engine: TaskEngine) -> None:
        """Reopen tasks whose annotations were discarded, close obsolete ones, and remove duplicates."""
        tasks_by_key: dict[str | None, list[ServerTask]] = defaultdict(list)
        for server_task in server_tasks:
            tasks_by_key[server_task.key].append(server_task)
        open_counts: dict[ServerTask, int] = {}
        for key, group in tasks_by_key.items():
            # Duplicates arise when the server completes a killed run's import after the next run's listing.
            primary, *duplicates = sorted(group, key=lambda server_task: not server_task.has_activity)
            for duplicate in duplicates:
                if duplicate.has_activity:
                    open_counts[duplicate] = 0
                else:
                    self.client.sdk.tasks.delete(str(duplicate.id))
            if (task := engine.tasks.get(key or "")) and task.is_gold:
                open_counts[primary] = _GOLD_TASK_OVERLAP - primary.annotation_count
            else:
                open_counts[primary] = task.missing_count if task else 0
        updates = {
            server_task.id: {"overlap": server_task.annotation_count + count, "is_labeled": not count}
            for server_task, count in open_counts.items()
            if count != max(0, server_task.overlap - server_task.annotation_count)
        }
        with report_progress("Reopening and closing tasks", len(updates), " tasks") as advance:
            for task_id, update in updates.items():
                self.client.request_json("PATCH", f"/api/tasks/{task_id}/", json=update)
                advance(1)
