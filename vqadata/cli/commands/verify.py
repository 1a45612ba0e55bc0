import click

from vqadata.cli.options import print_lines
from vqadata.errors import format_count


@click.command("verify")
@click.argument("directory", metavar="DIR")
@click.option("--rebuild", is_flag=True, help="Also rebuild it from its inputs, and compare the rows.")
def command(directory: str, rebuild: bool) -> None:
    """Check a dataset directory against its manifest. Exits 1 if it differs."""
    from vqadata.recipe.verify import verify

    manifest = verify(directory, rebuild=rebuild)
    questions = format_count(sum(split.rows for split in manifest.splits.values()), "question")
    shards = format_count(len(manifest.shards), "shard")
    rebuild_note = ", and a fresh build gives the same rows" if rebuild else ""
    print_lines([f"{directory} matches its manifest: {questions}, {shards}{rebuild_note}."])
