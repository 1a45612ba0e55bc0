"""Options and output functions of the commands that report measurements."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from vqadata.cli.options import combine_options, print_lines, print_raw

if TYPE_CHECKING:
    from vqadata.report.document import Report

_FILE_PATH = click.Path(dir_okay=False, path_type=Path)
STANDARD_OUTPUT = Path("-")
json_option = click.option(
    "--json", metavar="FILE", type=_FILE_PATH, help="Write the full results as JSON; - prints them."
)
html_option = click.option(
    "--html", metavar="FILE", type=_FILE_PATH, help="Write the report as a self-contained HTML page."
)
report_options = combine_options(
    html_option,
    json_option,
    click.option(
        "--only", multiple=True, metavar="SECTIONS", help="A subset of priors,baselines,shortcuts,leakage."
    ),
    click.option("--seed", default=0, metavar="N", help="Seed of the folds and the random split."),
)


def validate_output_is_not_input(output: Path | None, *other_inputs: str | None) -> None:
    """Raise `UsageError` if `output` is one of the command's sources or of `other_inputs`."""
    inputs = filter(None, [*click.get_current_context().params["sources"], *other_inputs])
    if output and output.resolve() in {Path(source).resolve() for source in inputs}:
        raise click.UsageError(f"{output} is an input. Choose another file to write.")


def validate_report_paths(*paths: Path | None) -> None:
    from vqadata.report.document import validate_report_path

    for path in filter(None, paths):
        validate_report_path(path)


def emit_result(summary: list[str], result: object, json_path: Path | None) -> None:
    """Write `result` to `json_path`, if given, and print `summary`. The path `-` prints the JSON instead."""
    from vqadata.storage.json_files import format_json, write_json

    if json_path == STANDARD_OUTPUT:
        return print_raw(format_json(result))
    if json_path:
        write_json(json_path, result)
    return print_lines(summary)


def emit_report(report: Report, html_path: Path | None, json_path: Path | None) -> None:
    """Write `report` to each path that is given, and print its summary. The path `-` prints the report."""
    from vqadata.report.document import write_report

    renderers = {
        path: render for path, render in ((html_path, report.to_html), (json_path, report.to_json)) if path
    }
    render_stdout = renderers.pop(STANDARD_OUTPUT, None)
    for path, render in renderers.items():
        write_report(path, render())
    if render_stdout:
        return print_raw(render_stdout())
    footer = ["", f"Wrote {' and '.join(map(str, renderers))}."] if renderers else []
    return print_lines([*report.summary(), *footer])
