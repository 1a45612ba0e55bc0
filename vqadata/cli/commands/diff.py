from pathlib import Path
from typing import Any

import click

from vqadata.cli.options import loader_options, pop_load_options
from vqadata.cli.reports import emit_result, json_option, validate_report_paths


@click.command("diff")
@click.argument("old")
@click.argument("new")
@json_option
@click.option(
    "--limit", default=10, type=click.IntRange(0), metavar="N", help="The rows to print in each list."
)
@loader_options
def command(old: str, new: str, json: Path | None, limit: int, **parameters: Any) -> None:
    """List the rows that differ between two versions of a dataset.

    It also says whether scores on their test splits can be compared. OLD and NEW are each a dataset
    directory, a file, a directory of files, or a URL.
    """
    from vqadata.core.manifest import is_dataset_directory
    from vqadata.formats.load import load
    from vqadata.report.diff import diff

    validate_report_paths(json)
    load_options = pop_load_options(parameters)
    table_only: dict[str, Any] = {"columns": None, "no_header": False}
    result = diff(
        *(
            load(each, **load_options | (table_only if is_dataset_directory(Path(each)) else {}))
            for each in (old, new)
        )
    )
    emit_result(result.summary(limit), result.to_dict() if json else None, json)
