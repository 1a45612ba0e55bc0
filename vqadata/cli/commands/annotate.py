import signal
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vqadata.cli.endpoints import endpoint_options
from vqadata.cli.options import (
    SourceLoader,
    overwrite_option,
    parse_key_values,
    print_lines,
    with_sources,
    write_dataset,
)
from vqadata.cli.reports import emit_result, json_option
from vqadata.errors import VqadataError
from vqadata.progress import suspend_progress

if TYPE_CHECKING:
    from vqadata.core.dataset import Dataset

WORKFLOWS = ("rephrasings", "pairs", "text-questions", "counting", "explanations", "review")
PATH = click.Path(path_type=Path)

work_directory_argument = click.argument("work_directory", metavar="WORKDIR", type=PATH)
offline_option = click.option("--offline", is_flag=True, help="Use no server: exchange tasks as files.")
workers_option = click.option(
    "--workers", multiple=True, metavar="STAGE=N", callback=parse_key_values,
    help="The number of workers per task of a stage. Repeatable.",
)  # fmt: skip


@click.group("annotate")
def command() -> None:
    """Collect and verify annotations, in Label Studio, in spreadsheets or from models.

    `start` a round, `serve` it, and `collect` whenever there are new annotations. To use an existing
    server, set LABEL_STUDIO_URL and LABEL_STUDIO_API_KEY.
    """


@command.command()
@click.argument("workflow", metavar="WORKFLOW", type=click.Choice(WORKFLOWS))
@with_sources
@click.option("-o", "--output", required=True, metavar="WORKDIR", type=PATH, help="The work directory.")
@click.option("--split", metavar="NAME", help="Work on this split only.")
@click.option("--limit", type=int, metavar="N", help="Annotate at most N questions or images.")
@click.option("--seed", type=int, default=0, metavar="N", help="Seed of the --limit sample.")
@workers_option
@click.option("--known", metavar="FILE", help="A table of gold tasks, used to screen workers.")
@click.option("--drafts", metavar="FILE", help="Model-written texts, which replace the first stage.")
@click.option("--drafts-by", default="unnamed", metavar="NAME", help="The model that wrote the drafts.")
@click.option("--picture-url", metavar="URL", help="The base URL that serves WORKDIR/pictures/round.")
@offline_option
def start(load: SourceLoader, workflow: str, output: Path, **options: Any) -> None:
    """Create a work directory and issue the first tasks.

    WORKFLOW is rephrasings, pairs, text-questions, counting, explanations or review. Running the same
    command again continues the round.
    """
    from vqadata import annotate

    print_lines(annotate.start(load(), workflow, output, **options).format_summary())
    if not (output / "server.json").exists():
        print_lines([f"To work in a browser, run: vqadata annotate serve {output}"])


@command.command()
@work_directory_argument
@click.option("--port", type=int, default=8080, metavar="N", help="0 selects a free port.")
def serve(work_directory: Path, port: int) -> None:
    """Run a Label Studio server for this round, until Ctrl+C.

    It listens on 127.0.0.1 only, sends no analytics, takes sign-ups by invitation, and serves only
    the round's images. The first run installs it in the cache, or at VQADATA_LABEL_STUDIO if that is set.
    """
    from vqadata import annotate

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with annotate.serve(work_directory, port=port) as server:
        print_lines(
            [
                f"Label Studio is running at {server.url}. Stop it with Ctrl+C.",
                f"Workers sign up at {server.invitation}",
                f"To advance the stages, run in another terminal: vqadata annotate collect {work_directory}",
            ]
        )
        with suppress(KeyboardInterrupt), suspend_progress():
            server.wait()
            raise VqadataError(f"Label Studio stopped. See {work_directory / 'server' / 'log.txt'}.")


@command.command()
@work_directory_argument
@endpoint_options
@click.option("--stage", metavar="NAME", help="Do only this stage's tasks.")
@offline_option
def run(work_directory: Path, **options: Any) -> None:
    """Have a model do the open tasks, as one more worker.

    It is screened by the gold tasks, and never checks its own work. The API key is read from
    VQADATA_API_KEY, or else OPENAI_API_KEY.
    """
    from vqadata import annotate

    print_lines(annotate.run(work_directory, report=print_lines, **options).format_summary())
    print_lines([f"To write the finished rows, run: vqadata annotate collect {work_directory}"])


@command.command()
@work_directory_argument
@json_option
@offline_option
def status(work_directory: Path, json: Path | None, offline: bool) -> None:
    """Show each stage's progress and agreement, and each worker's rejection rate and time."""
    from vqadata import annotate

    round_status = annotate.status(work_directory, offline=offline)
    emit_result(str(round_status).split("\n"), round_status, json)


@command.command()
@work_directory_argument
@click.option(
    "-o", "--output", metavar="DIR", type=PATH, help="Output directory.  [default: WORKDIR/dataset]"
)
@overwrite_option
@click.option(
    "--results", multiple=True, metavar="PATH", help="A completed spreadsheet or JSON export. Repeatable."
)
@click.option("--worker", metavar="NAME", help="The worker for --results files that name none.")
@workers_option
@click.option(
    "--agreement", type=float, metavar="X",
    help="Accept an item if more than this fraction of workers accept it. Initially 0.5.",
)  # fmt: skip
@click.option("--min-known", type=float, metavar="X", help="Minimum accuracy on gold tasks. Initially 0.7.")
@click.option("--min-seconds", type=float, metavar="X", help="Ignore faster annotations. Initially 0.")
@click.option(
    "--model-attempts", type=int, metavar="N", help="Write tasks per subject for models. Initially 5."
)
@click.option(
    "--exclude", multiple=True, metavar="WORKER", help="Ignore this worker's annotations. Repeatable."
)
@click.option("--readmit", multiple=True, metavar="WORKER", help="Undo --exclude. Repeatable.")
@offline_option
def collect(work_directory: Path, output: Path | None, overwrite: bool, **options: Any) -> None:
    """Fetch annotations, issue follow-up tasks, and write the current dataset.

    A quality rule that is set here is stored, and applies to all annotations, old and new.
    """
    from vqadata import annotate

    def build_dataset() -> Dataset:
        data = annotate.collect(work_directory, **options)
        print_lines(data.history[-1].summary)
        return data

    write_dataset(build_dataset, output or work_directory / "dataset", overwrite or output is None)
