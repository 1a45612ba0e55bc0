"""`annotate start` and `annotate collect` as steps, for recipes that are rebuilt as annotations arrive."""

from pathlib import Path

from vqadata.annotate.prepare import compute_source_digest, create_workspace, make_default_rules
from vqadata.annotate.sync import build_round_dataset, sync_round
from vqadata.annotate.workflows import get_workflow
from vqadata.annotate.workspace import Workspace
from vqadata.core.dataset import Dataset
from vqadata.errors import InputError
from vqadata.steps.step import PositiveInt, step


@step
def start(
    data: Dataset,
    *,
    workflow: str,
    folder: str,
    split: str | None = None,
    limit: PositiveInt | None = None,
    workers: dict[str, int] | None = None,
    known: Path | None = None,
    drafts: Path | None = None,
    drafts_by: str = "unnamed",
    seed: int = 0,
) -> Dataset:
    """Create the work directory of an annotation round, unless it exists. The dataset is unchanged.

    Args:
        workflow: rephrasings, pairs, text-questions, counting, explanations or review.
        folder: The work directory.
        limit: Annotate a random sample of this many questions or images.
        workers: The number of workers per task, by stage.
        known: A table of gold (known-answer) tasks, used to screen workers.
        drafts: A table of model-written texts, which replace the first stage.
        drafts_by: The name of the model that wrote the drafts.
    """
    definition = get_workflow(workflow)
    make_default_rules(definition).with_overrides(workers)  # validates `workers` before anything is written
    create_workspace(
        data, definition, Path(folder).expanduser(),
        split=split, limit=limit, seed=seed, gold_table=known, drafts_table=drafts, drafts_by=drafts_by,
    )  # fmt: skip
    with Workspace.open_locked(folder) as workspace:
        workspace.update_settings(rules=workspace.settings.rules.with_overrides(workers))
    return data


@step
def collect(data: Dataset, *, folder: str, pull: bool = True) -> Dataset:
    """Pull a round's annotations, publish the tasks that follow, and return the dataset built so far.

    Subjects with open tasks are omitted, and the results report their number.

    Args:
        folder: The work directory, which must have been created from the same dataset.
        pull: If false, use only the annotations already in the work directory, and publish no tasks.
    """
    with Workspace.open_locked(folder) as workspace:
        if compute_source_digest(data) != workspace.settings.setup.source_digest:
            raise InputError(
                f"The round in {folder} was started from a different dataset. Use a new work directory."
            )
        state = sync_round(workspace) if pull else workspace.compute_state()
        output = build_round_dataset(workspace, state, data)
        if pull:
            workspace.workflow.write_files(output, workspace.directory)
        return output
