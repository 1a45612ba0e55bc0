"""Formats rows of strings as a plain-text or Markdown table."""

import re
from collections.abc import Sequence
from itertools import starmap

type TextRows = Sequence[Sequence[str]]


def format_text_table(rows: TextRows, text_column_count: int = 1) -> list[str]:
    """Return one line per row, with the first `text_column_count` columns left-aligned and the rest right."""
    from rich.cells import cell_len  # importing and rendering `rich.table` takes nine times as long

    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def pad_cell(column_index: int, text: str) -> str:
        padding = " " * (widths[column_index] - cell_len(text))  # a Chinese character is two cells wide
        return text + padding if column_index < text_column_count else padding + text

    return ["  ".join(starmap(pad_cell, enumerate(row))).rstrip() for row in rows]


def format_markdown_table(rows: TextRows, text_column_count: int = 1) -> str:
    """Return a Markdown table with `rows[0]` as its header, aligned as by `format_text_table`."""
    header, *body = ("| " + " | ".join(map(escape_markdown, row)) + " |" for row in rows)
    delimiters = ("---" if index < text_column_count else "---:" for index in range(len(rows[0])))
    return "\n".join([header, f"|{'|'.join(delimiters)}|", *body])


def escape_markdown(text: str) -> str:
    """Collapse whitespace, and escape the characters that Markdown would parse as markup or an autolink."""
    return re.sub(r"[\\`*_\[\]<>|&#~$!@{}]|:(?=\S)|(?<=www)\.", r"\\\g<0>", " ".join(text.split()))
