from pathlib import Path
from typing import Any

import click

from vqadata.cli.endpoints import endpoint_options
from vqadata.cli.options import SourceLoader, print_lines, with_sources
from vqadata.cli.reports import validate_output_is_not_input


@click.command("predict")
@with_sources
@endpoint_options
@click.option(
    "-o", "--output", metavar="FILE", type=click.Path(path_type=Path),
    help="The predictions file: JSON Lines, JSON or CSV according to its extension.",
)  # fmt: skip
@click.option("--blind", is_flag=True, help="Omit the images, and change nothing else.")
@click.option("--split", metavar="NAME", help="Predict this split only. It may be unlabelled.")
@click.option("--limit", type=int, metavar="N", help="Predict a random sample of N questions.")
@click.option("--seed", default=0, metavar="N", help="Seed of the --limit sample.")
@click.option(
    "--dry-run", is_flag=True, help="Show the first prompt and the number of requests, and send none."
)
@click.option(
    "--clear-cache", is_flag=True, help="First delete the cached replies of this endpoint and model."
)
def command(load: SourceLoader, output: Path | None, dry_run: bool, **options: Any) -> None:
    """Write the predictions of a model at an OpenAI-compatible endpoint.

    Replies are cached, so running the command again resumes it. The API key is read from
    VQADATA_API_KEY, or else OPENAI_API_KEY.
    """
    from vqadata.prediction import predict

    if output is None and not dry_run:
        raise click.UsageError("Missing option '-o' / '--output'.")
    validate_output_is_not_input(output)
    predict(load(), output=output, dry_run=dry_run, report=print_lines, **options)
