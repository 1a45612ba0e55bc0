from pathlib import Path
from typing import Any

import click

from vqadata.cli.endpoints import judge_options
from vqadata.cli.options import SourceLoader, with_sources
from vqadata.cli.reports import emit_result, json_option, validate_output_is_not_input, validate_report_paths
from vqadata.cli.scoring import scoring_options


@click.command("score")
@with_sources
@click.option(
    "--predictions",
    required=True,
    multiple=True,
    metavar="FILE",
    help="JSON, JSON Lines, CSV or xlsx. Repeat it, or give a directory, for the parts of one run.",
)
@scoring_options
@click.option("--blind", metavar="FILE", help="The same model's predictions without the image.")
@click.option("--explanations", is_flag=True, help="Score explanations, with the caption metrics.")
@click.option(
    "--items",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write each row's reply, extracted answer and score.",
)
@judge_options
@json_option
def command(
    load: SourceLoader,
    predictions: tuple[str, ...],
    by: tuple[str, ...],
    blind: str | None,
    items: Path | None,
    json: Path | None,
    **options: Any,
) -> None:
    """Score predictions, with breakdowns and 95% intervals.

    Each labelled split that has any predictions is scored, and needs a prediction for every question.
    """
    from vqadata.metrics.score import score

    for output in (json, items):
        validate_output_is_not_input(output, *predictions, blind)
    validate_report_paths(json)
    if items and json and items.resolve() == json.resolve():
        raise click.UsageError(f"--items and --json are both {items}. Choose two files.")
    result = score(load(), predictions, by=by, blind=blind, items=items, **options)
    emit_result(result.summary(full_columns=by), result, json)
