import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from vqadata.formats.formula_escaping import escape_formulas, unescape_formulas


def test_formulas_are_escaped_and_numbers_are_not():
    cells = ["=1+1", " @SUM(A1)", "-2+3", "\tx", "'=1", "-5", "+0.5", "-", "it's", "'90s", "", None]
    expected = ["'=1+1", "' @SUM(A1)", "'-2+3", "'\tx", "''=1", *cells[5:]]
    assert pl.DataFrame({"cell": cells}).select(escape_formulas(pl.col("cell")))["cell"].to_list() == expected


@settings(max_examples=50)
@given(st.lists(st.none() | st.text("'=+-@\t\r\n 1.ea", max_size=5), min_size=20))
def test_escaping_round_trips(cells):
    table = pl.DataFrame({"cell": cells}, schema={"cell": pl.String})
    assert table.select(escape_formulas(pl.all())).select(unescape_formulas(pl.all())).equals(table)
