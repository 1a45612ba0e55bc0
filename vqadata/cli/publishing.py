"""Options that the `export` and `push` commands share."""

from typing import Any

import click

from vqadata.cli.options import combine_options

publishing_options = combine_options(
    click.option("--split", metavar="NAME", help="Export this split only."),
    click.option("--no-images", is_flag=True, help="Export annotations without images."),
    click.option(
        "--hide-answers", multiple=True, metavar="SPLIT",
        help="Withhold this split's answers, and the columns, ids and order that reveal them. Repeatable.",
    ),
    click.option(
        "--columns", multiple=True, metavar="NAME,...",
        help="Custom columns to include. A Hub export omits all others. Repeatable.",
    ),
    click.option(
        "--show", multiple=True, metavar="NAME,...",
        help="Columns to keep in hidden splits too. file_name keeps the images' names. Repeatable.",
    ),
    click.option("--license", metavar="ID", help="The licence for the Hub card, such as cc-by-4.0."),
    click.option("--card", metavar="FILE", help="A YAML file with your own text for the Hub card."),
    click.option("--previous", metavar="DIR", help="The last version, for the Hub card's list of changes."),
)  # fmt: skip


def to_export_arguments(options: dict[str, Any]) -> dict[str, Any]:
    """Convert the command-line options that are set to keyword arguments of `export`."""
    arguments = {name: value for name, value in options.items() if value}
    if arguments.pop("no_images", False):
        arguments["images"] = False
    return arguments


def format_size(byte_count: int) -> str:
    from rich.filesize import decimal

    return decimal(byte_count)
