"""Escaping of CSV and TSV cells that a spreadsheet would evaluate as formulas."""

import polars as pl

# Leading apostrophes are skipped, so that a cell that already looks escaped gets one more and round-trips.
# The last four characters are the full-width forms, which East Asian spreadsheets also evaluate.
_FORMULA_PATTERN = r"^'*(?:[\t\r]|\s*[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}])"
_SIGNED_NUMBER_PATTERN = r"^'*[+-](?:[0-9]*\.?[0-9]+(?:[eE][+-]?[0-9]+)?)?$"


def escape_formulas(text: pl.Expr) -> pl.Expr:
    """Prefix each formula-like cell with an apostrophe. Signed numbers such as `-5` are unchanged."""
    return pl.when(~_is_formula(text)).then(text).otherwise("'" + text)


def unescape_formulas(text: pl.Expr) -> pl.Expr:
    """Invert `escape_formulas` exactly."""
    return pl.when(_is_formula(text)).then(text.str.strip_prefix("'")).otherwise(text)


def _is_formula(text: pl.Expr) -> pl.Expr:
    return text.str.contains(_FORMULA_PATTERN) & ~text.str.contains(_SIGNED_NUMBER_PATTERN)
