from pathlib import Path

import click

from vqadata.cli.options import SourceLoader, output_directory_options, with_sources, write_dataset


@click.command("import")
@with_sources
@output_directory_options
@click.option("--as-split", metavar="NAME", help="Assign every row to this split.")
@click.option(
    "--allow-leakage", is_flag=True, help="Combine a split dataset with sources that leak into its splits."
)
def command(
    load: SourceLoader, output: Path, overwrite: bool, as_split: str | None, allow_leakage: bool
) -> None:
    """Read native files or tables into a dataset directory."""
    write_dataset(lambda: load(as_split=as_split, allow_leakage=allow_leakage), output, overwrite)
