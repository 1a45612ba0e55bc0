from pathlib import Path
from typing import Any

import click

from vqadata.cli.options import SourceLoader, print_lines, with_sources
from vqadata.cli.publishing import format_size, publishing_options, to_export_arguments
from vqadata.exporters.registry import EXPORTERS


class _ExportCommand(click.Command):
    """Lists the formats in its help, so that plugins are imported only if help is requested."""

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Formats"):
            formatter.write_dl([(name, exporter.description) for name, exporter in EXPORTERS.items()])


@click.command("export", cls=_ExportCommand)
@with_sources
@click.option(
    "--to", metavar="FORMAT", help="The format to write. A .jsonl, .csv or .parquet path needs none."
)
@click.option(
    "-o", "--output", required=True, metavar="PATH", type=click.Path(path_type=Path),
    help="The output directory, or a single file if PATH has the format's extension.",
)  # fmt: skip
@click.option("--overwrite", is_flag=True, help="Replace a previous export.")
@publishing_options
@click.option("--name", metavar="OWNER/NAME", help="The target repository of a Hub export.")
@click.option(
    "--min-count", type=click.IntRange(min=1), metavar="N",
    help="For training: an answer's minimum count in train to enter the vocabulary.  [default: 9]",
)  # fmt: skip
@click.option(
    "--partial-conversations", is_flag=True,
    help="For conversations: also write those from which turns were dropped.",
)  # fmt: skip
def command(load: SourceLoader, to: str | None, output: Path, overwrite: bool, **options: Any) -> None:
    """Write a dataset for the Hub, an evaluator or a training script."""
    from vqadata.exporters.export import export, validate_output
    from vqadata.storage.s3 import parse_s3_url

    validate_output(output, to, overwrite)
    manifest = export(load(), output, to=to, overwrite=overwrite, **to_export_arguments(options))
    destination, size = parse_s3_url(output) or output, format_size(sum(manifest.files.values()))
    print_lines([*manifest.describe_omissions(), *manifest.describe_leakage()])
    print_lines([f"Wrote {manifest.size_summary} to {destination} as {manifest.format}, {size}."])
