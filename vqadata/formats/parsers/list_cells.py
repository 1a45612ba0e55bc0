"""Parsing of lists stored in string cells, as JSON or in Python's or NumPy's printed form."""

import ast
import re
import warnings
from contextlib import suppress
from typing import Any

import jiter
import polars as pl

from vqadata.core.schema import TEXT_LIST
from vqadata.errors import format_examples
from vqadata.formats.invalid_rows import InvalidRowsError
from vqadata.formats.limits import MAX_FIELD_BYTES
from vqadata.threads import map_in_threads

_BATCH_SIZE = 10_000
# A string literal without escapes, and a list of only those, can be parsed by a column-wide regex.
_SIMPLE_STRING = r"""'[^'\\]*'|"[^"\\]*\""""
_SIMPLE_LIST = rf"^\[\s*(?:(?:{_SIMPLE_STRING})\s*,?\s*)*\]$"
_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[^\s'"\[\](){},:=]++|\S""", re.DOTALL)
_NAMED_VALUES = {"nan": None, "null": None, "true": True, "false": False}
_NUMPY_CONSTRUCTOR = r"(?:(?:np|numpy)\.\w+|array)"
#: Matches a cell that is unambiguously a list of strings, unlike `[unknown]` or the box `[1, 2, 3, 4]`.
LIST_START_PATTERN = r"""^(?:array\()?\[\s*(?:['"{]|(?:np|numpy)\.\w+\()"""
#: Matches a cell that may be a list.
LIST_PREFIX_PATTERN = r"^(?:array\()?\["


def parse_list_cells(cells: pl.Series) -> pl.Series:
    """Parse each cell as a list of strings. A cell that is not a list becomes a one-element list."""
    with suppress(pl.exceptions.PolarsError):
        if cells.str.contains(r'^\[["\]]').all():
            batches = (cells.slice(start, _BATCH_SIZE) for start in range(0, len(cells) + 1, _BATCH_SIZE))
            return pl.concat(map_in_threads(lambda batch: batch.str.json_decode(TEXT_LIST), batches))
    is_simple = cells.str.contains(_SIMPLE_LIST)
    strings = cells.str.extract_all(_SIMPLE_STRING).list.eval(pl.element().str.slice(1).str.head(-1))
    simple_lists = pl.when(is_simple).then(strings).when(cells.is_not_null()).then(pl.concat_list(cells))
    other_cells = cells.filter(cells.str.contains(LIST_PREFIX_PATTERN) & ~is_simple).unique(
        maintain_order=True
    )
    other_lists = pl.Series(list(map(_parse_cell, other_cells)), dtype=TEXT_LIST)
    is_invalid = other_lists.is_null()
    if cells.name == "choices":  # unlike an answer, they are never plain text in brackets
        is_invalid |= other_lists.list.first() == other_cells
    if len(invalid := other_cells.filter(is_invalid)):
        indices = cells.is_in(invalid.implode()).arg_true()
        raise InvalidRowsError(
            f"record {indices[0] + 1:,} has {format_examples(invalid.head(1))} in column {cells.name!r}, "
            'which is not a complete list of strings. Write it as ["first", "second"].',
            reason=f"{cells.name} is not a complete list of strings",
            row_indices=indices,
        )
    return (
        pl.select(cell=cells, simple=simple_lists)
        .join(pl.DataFrame({"cell": other_cells, "list": other_lists}), "cell", "left", maintain_order="left")
        .select(pl.coalesce("list", "simple").alias(cells.name))
        .to_series()
    )


def parse_literal(cell: str) -> Any:
    """Return the value that `cell` has as JSON, or as Python or NumPy prints it. None if it has none."""
    with suppress(ValueError):
        return jiter.from_json(cell.encode())
    if len(cell) <= MAX_FIELD_BYTES:
        with (
            suppress(ValueError, SyntaxError, TypeError, LookupError, RecursionError, MemoryError),
            warnings.catch_warnings(action="ignore"),  # about escape sequences
        ):
            return _evaluate_node(ast.parse(_insert_commas(cell), mode="eval").body)
    return None


def _parse_cell(cell: str) -> list[str | None] | None:
    """Return the items of `cell`, `[cell]` if it is not a list, or None if it is a malformed list."""
    with suppress(ValueError, TypeError, KeyError):
        if isinstance(items := parse_literal(cell), list):
            return list(map(_format_item, items))
    is_elided = " ... " in cell and re.fullmatch(r"\[[-\d\s.,]+\]", cell)  # NumPy shortens long arrays
    return None if is_elided or re.match(LIST_START_PATTERN, cell) else [cell]


def _insert_commas(cell: str) -> str:
    """Separate adjacent values. NumPy prints no commas, and Python would concatenate adjacent strings."""
    tokens = [""]
    for token in _TOKEN.findall(cell):
        if token in ("'", '"'):
            raise ValueError("unclosed string")
        is_adjacent = tokens[-1] not in ("", *"[({,:=", "u") and token not in tuple("])}(,:=")
        tokens += [",", token] if is_adjacent else [token]
    return "".join(tokens)


def _evaluate_node(node: ast.expr) -> Any:
    """Like `ast.literal_eval`, but also accept `nan`, `np.str_('red')` and `array([1], dtype=object)`."""
    match node:
        case ast.List(items) | ast.Tuple(items):
            return list(map(_evaluate_node, items))
        case ast.Dict(keys, values) if all(keys):
            return dict(
                zip(map(_evaluate_node, filter(None, keys)), map(_evaluate_node, values), strict=True)
            )
        case ast.Name(name):
            return _NAMED_VALUES[name.lower()]
        case ast.Attribute(ast.Name("np"), name):  # np.True_ and np.nan
            return _NAMED_VALUES[name.lower().removesuffix("_")]
        case ast.Call(function, [argument]) if re.fullmatch(_NUMPY_CONSTRUCTOR, ast.unparse(function)):
            return _evaluate_node(argument)
    if not isinstance(value := ast.literal_eval(node), str | int | float | None):
        raise TypeError(f"unsupported literal {value!r}")
    return value


def _format_item(item: Any) -> str | None:
    item = item["answer"] if isinstance(item, dict) else item
    if isinstance(item, list | dict):
        raise TypeError
    if item != item:  # NaN
        return None
    if isinstance(item, bool | float):
        return str(item).lower().removesuffix(".0")
    return None if item is None else str(item).encode().decode()  # a lone surrogate raises ValueError
