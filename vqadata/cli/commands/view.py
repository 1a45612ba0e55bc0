import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import click

from vqadata.cli.options import SourceLoader, print_lines, with_sources
from vqadata.progress import suspend_progress


@click.command("view")
@with_sources
@click.option("--port", type=int, default=0, metavar="N", help="The port on 127.0.0.1. 0 selects a free one.")
@click.option(
    "--corrections", metavar="FILE", type=click.Path(path_type=Path),
    help="The CSV file that corrections are written to.  [default: SOURCE-corrections.csv]",
)  # fmt: skip
@click.option("--no-browser", is_flag=True, help="Only print the URL.")
def command(load: SourceLoader, port: int, corrections: Path | None, no_browser: bool) -> None:
    """Browse, search and correct a dataset in a local web page, until Ctrl+C.

    The dataset is never changed: corrections go to a file, which `clean corrections` applies.
    """
    from vqadata.report.source_name import get_source_name
    from vqadata.viewer.server import view

    name = get_source_name(click.get_current_context().params["sources"])
    with view(load(), port=port, corrections=corrections, name=name) as viewer, suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        print_lines(
            [
                f"The viewer is at {viewer.url} (stop it with Ctrl+C).",
                f"Corrections go to {viewer.corrections}",
            ]
        )
        if not no_browser and sys.stdout.isatty() and _has_desktop():
            click.launch(viewer.url)
        with suspend_progress():
            viewer.wait()


def _has_desktop() -> bool:
    """Return whether a graphical browser can open. A text browser would take over the terminal."""
    return sys.platform != "linux" or bool({"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys())
