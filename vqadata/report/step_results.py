"""A step's results, whatever their fields, laid out as scalars, bars and tables."""

from typing import Any, NamedTuple

from vqadata.report.formatting import truncate_text

MAX_TABLE_ROWS = 600
_MAX_TABLE_COLUMNS = 12
# A field named by one of these prefixes and another field's name is that field's random reference.
_REFERENCE_PREFIXES = ("uniform_", "random_")
# These are too deeply nested for a table, and the step's summary lines state them.
_SUMMARISED_FIELDS = ("blind_score", "diagnostics")


class ResultCell(NamedTuple):
    text: str
    #: Null for a cell that is not a number.
    number: float | None


class ResultTable(NamedTuple):
    title: str
    #: A leading # marks a column of numbers.
    header: list[str]
    rows: list[list[ResultCell]]
    total_rows: int
    #: The column that is also drawn as bars, and its largest value.
    bar_column: int | None
    bar_maximum: float


class ResultLayout(NamedTuple):
    scalars: dict[str, str]
    #: Each scalar that has a random reference, with that reference.
    contrasts: dict[str, dict[str, ResultCell]]
    #: From lists of records, and from mappings.
    listings: list[ResultTable]
    tables: list[ResultTable]


def build_result_layout(results: dict[str, Any]) -> ResultLayout:
    layout = ResultLayout({}, {}, [], [])
    remaining = {name: value for name, value in results.items() if name not in _SUMMARISED_FIELDS}
    for name in results:
        for prefix in _REFERENCE_PREFIXES:
            if all(_format_cell(results.get(field)).number is not None for field in (name, prefix + name)):
                pair = {"this step": remaining.pop(name), prefix.rstrip("_"): remaining.pop(prefix + name)}
                layout.contrasts[_format_title(name)] = {
                    label: _format_cell(value) for label, value in pair.items()
                }
                break
    for name, value in remaining.items():
        if isinstance(value, dict) and value:
            layout.tables.append(
                _build_table(name, [{"": key, **_to_record(item)} for key, item in value.items()])
            )
        elif isinstance(value, list | tuple) and value and all(isinstance(item, dict) for item in value):
            layout.listings.append(_build_table(name, list(value)))
        elif value is not None and value not in ([], (), {}):
            layout.scalars[_format_title(name)] = _format_cell(value).text
    return layout


def _to_record(item: Any) -> dict[str, Any]:
    return item if isinstance(item, dict) else {"value": item}


def _build_table(name: str, records: list[dict[str, Any]]) -> ResultTable:
    listed = records[:MAX_TABLE_ROWS]
    header = list(dict.fromkeys(field for record in listed for field in record))[:_MAX_TABLE_COLUMNS]
    rows = [[_format_cell(record.get(field)) for field in header] for record in listed]
    bar_column = next((header.index(field) for field in ("weight", "value") if field in header), None)
    bar_maximum = 0.0 if bar_column is None else max(row[bar_column].number or 0 for row in rows)
    numeric = [any(cell.number is not None for cell in column) for column in zip(*rows, strict=True)]
    titles = [
        ("#" if is_numeric else "") + _format_title(field)
        for field, is_numeric in zip(header, numeric, strict=True)
    ]
    return ResultTable(_format_title(name), titles, rows, len(records), bar_column, bar_maximum)


def _format_title(field: str) -> str:
    return truncate_text(str(field).replace("_", " "))


def _format_cell(value: Any) -> ResultCell:
    if isinstance(value, bool) or value is None:
        return ResultCell({True: "yes", False: "no", None: "-"}[value], None)
    if isinstance(value, int | float):
        is_whole = isinstance(value, int) or abs(value) >= 1_000
        return ResultCell(f"{value:,.0f}" if is_whole else f"{value:.3g}", value)
    if isinstance(value, list | tuple):
        return ResultCell(truncate_text(", ".join(_format_cell(item).text for item in value[:50]), 200), None)
    if isinstance(value, dict):
        return _format_cell([f"{key}: {_format_cell(item).text}" for key, item in value.items()])
    return ResultCell(truncate_text(str(value), 200), None)
