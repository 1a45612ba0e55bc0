import click

from vqadata.cli.options import print_lines


@click.command("formats")
def command() -> None:
    """List the formats that can be read.

    The format is detected from a file's contents. If they are ambiguous, pass its name as --format.
    """
    from vqadata.formats.registry import discover_readers
    from vqadata.text.tables import format_text_table

    rows = [("FORMAT", "METRIC", "TESTED ON", "READS")] + [
        (
            name,
            reader.metric or "-",
            "real files" if reader.tested_on_real_files else "its layout",
            reader.description,
        )
        for name, reader in sorted(discover_readers().items())
    ]
    print_lines(format_text_table(rows, text_column_count=4))
