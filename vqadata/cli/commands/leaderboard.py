from pathlib import Path
from typing import Any

import click

from vqadata.cli.options import SourceLoader, with_sources
from vqadata.cli.reports import emit_report, html_option, json_option, validate_report_paths
from vqadata.cli.scoring import scoring_options
from vqadata.cli.variadic import VariadicCommand


@click.command("leaderboard", cls=VariadicCommand)
@with_sources
@click.option(
    "--predictions", required=True, multiple=True, metavar="FILE_OR_DIR...",
    help="One file per model, or directories of them. NAME=PATH names a model. Repeatable.",
)  # fmt: skip
@scoring_options
@html_option
@json_option
def command(
    load: SourceLoader, predictions: tuple[str, ...], html: Path | None, json: Path | None, **options: Any
) -> None:
    """Rank several models, with intervals, paired tests and scores by slice.

    The tests are corrected for multiple comparisons, and show which neighbours cannot be told apart.
    """
    from vqadata.report.leaderboard.leaderboard import leaderboard

    validate_report_paths(html, json)
    name = Path(click.get_current_context().params["sources"][0].partition("?")[0]).name
    emit_report(leaderboard(load(), predictions, name=name, **options), html, json)
