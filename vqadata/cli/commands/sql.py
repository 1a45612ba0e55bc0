import click

from vqadata.cli.options import SourceLoader, print_lines, print_raw, with_sources


@click.command("sql")
@with_sources
@click.option("--query", "-q", required=True, metavar="SQL", help="One SELECT, in DuckDB's dialect.")
@click.option(
    "--to", type=click.Choice(["table", "csv", "jsonl"]), default="table", help="The output format."
)
def command(load: SourceLoader, query: str, to: str) -> None:
    """Query any source with SQL.

    The tables are `questions`, `images`, `dropped`, and one for each split.
    """
    import polars as pl

    from vqadata.recipe.sql import sql, validate_query

    validate_query(query)
    rows = sql(load(), query)
    if to == "jsonl":
        print_raw(rows.with_columns(pl.selectors.binary().bin.encode("base64")).write_ndjson())
    elif to == "csv":
        from vqadata.exporters.tables import to_csv_cells

        print_raw(to_csv_cells(rows.lazy()).collect().write_csv())
    else:
        with pl.Config(
            tbl_rows=-1, tbl_cols=-1, tbl_width_chars=-1, fmt_str_lengths=200, fmt_table_cell_list_len=12,
            tbl_formatting="ASCII_MARKDOWN", tbl_hide_dataframe_shape=True, tbl_hide_column_data_types=True,
            tbl_cell_numeric_alignment="RIGHT",
        ):  # fmt: skip
            print_lines(str(rows).splitlines())
