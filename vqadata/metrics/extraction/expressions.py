"""The values of numbers and LaTeX expressions, for testing equivalence."""

import math
import re
from functools import lru_cache
from typing import NamedTuple

_MAX_EXPRESSION_LENGTH = 60
_MAX_BRACKET_COUNT = 6
_RELATIVE_TOLERANCE = 1e-9

_DECIMAL = (
    r"(?:\d{1,3}(?:,\d{3}){1,6}(?!\d)(?:\.\d{1,20})?|\d{1,20}(?:\.\d{1,20})?|\.\d{1,20})(?:e[-+]?\d\d?)?"
)
_BRACES = r"\{(?:[^{}]|\{[^{}]{0,20}\}){1,30}\}"
_SYMBOL = rf"(?:\\frac ?{_BRACES} ?{_BRACES}|\\sqrt ?(?:{_BRACES}|{_DECIMAL}|\({_DECIMAL}\))|\\pi\b)"
_TERM = rf"(?:{_DECIMAL}|{_SYMBOL})(?: ?{_SYMBOL}){{0,2}}(?:\^(?:\{{-?\d\d?\}}|-?\d\d?))?"
#: A decimal, or a product or quotient of decimals, fractions, roots and pi.
NUMBER_PATTERN = rf"-?{_TERM}(?:(?: ?/ ?| ?\\times {{0,2}}| ?\\cdot ?){_TERM}){{0,2}}"

_SCALES = {"%": 0.01, "percent": 0.01, "thousand": 1e3, "million": 1e6, "billion": 1e9, "trillion": 1e12}
_MEASURES = (
    "mm cm m km in ft mg g kg lb lbs ml l s ms min h hz v w kw n j pa °c °f ° degrees "
    "meters metres inches feet miles grams pounds seconds minutes hours days years dollars"
)
_UNIT_SYNONYMS = {"percent": "%", "degrees": "°", "meters": "m", "metres": "m", "feet": "ft", "inches": "in"}
UNIT_PATTERN = rf"(?i:{'|'.join([*_SCALES, *_MEASURES.split()])})(?:\^[23]|/[a-z]{{1,3}})?(?!\w)"

_QUANTITY = re.compile(rf"[€£¥+]?({NUMBER_PATTERN}) ?({UNIT_PATTERN})?\.?")
_RATIO = re.compile(rf"(-?{_DECIMAL})(?: ?/ ?({_DECIMAL}))?")
_SIMPLE_FRACTION = re.compile(rf"\\frac\{{({_DECIMAL})\}}\{{({_DECIMAL})\}}")
_BARE_RADICAND = re.compile(rf"\\sqrt ?\(?({_DECIMAL})(?:(?<=\d)\)(?=$|[ /]))?")
# Words, factorials and towers of exponents are excluded, so that evaluation takes bounded time.
_SAFE_EXPRESSION = re.compile(
    r"(?:\\(?:frac|sqrt|pi|times|cdot)|[a-z](?![a-z]{2})|[\d.+\-*/(){} ]"
    r"|\^(?:\d\d?+(?!\d)|\{-?\d\d?\})(?! ?\^))++"
)
_OPERATOR = re.compile(r"[\\^+*/]|\w ?- ?\w")


class Quantity(NamedTuple):
    value: float
    #: In lower case, or "" if there is none.
    unit: str

    def list_values(self) -> list[float]:
        """Return the value as written and, for a unit such as `%` or `million`, the value that it denotes."""
        return [self.value, self.value * _SCALES[self.unit]] if self.unit in _SCALES else [self.value]


def is_close(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=_RELATIVE_TOLERANCE)


@lru_cache(maxsize=65_536)
def parse_quantity(text: str) -> Quantity | None:
    """Parse `text` if all of it is a number with an optional unit."""
    if len(text) > _MAX_EXPRESSION_LENGTH or not (match := _QUANTITY.fullmatch(text)):
        return None
    unit = (match[2] or "").lower()
    value = _evaluate(match[1])
    return None if value is None else Quantity(value, _UNIT_SYNONYMS.get(unit, unit))


def is_code(text: str) -> bool:
    """Return whether `text` has a leading zero, which makes `007` differ from 7."""
    return text[:1] == "0" and text[1:2].isdigit()


def are_equivalent(answer: str, reference: str) -> bool:
    """Return whether two plain texts are the same quantity or the same algebraic expression.

    Units must agree if both have one. `45%` equals both `45` and `0.45`.
    """
    if is_code(reference):
        return answer == reference
    first, second = parse_quantity(answer), parse_quantity(reference)
    if first and second:
        if first.unit and second.unit:
            return first.unit == second.unit and is_close(first.value, second.value)
        return any(is_close(one, other) for one in first.list_values() for other in second.list_values())
    if not (_is_algebraic(answer) and _is_algebraic(reference)):
        return False
    value, reference_value = _evaluate(answer), _evaluate(reference)
    return value is not None and reference_value is not None and is_close(value, reference_value)


def format_like_reference(number: str, reference: str) -> str:
    """Return `number` as a plain decimal if `reference` is one, for the rules that have a tolerance."""
    quantity, expected = parse_quantity(number), parse_quantity(reference)
    if quantity is None or expected is None or expected.unit or quantity.unit in _SCALES:
        return number
    return f"{quantity.value:.15g}"


def _is_algebraic(text: str) -> bool:
    """Return whether `text` is a formula. Ranges, dates and scores such as `3-1` are not."""
    return _is_safe(text) and bool(_OPERATOR.search(text)) and bool(re.search(r"[a-z]", text))


def _is_safe(text: str) -> bool:
    return (
        len(text) <= _MAX_EXPRESSION_LENGTH
        and text.count("(") + text.count("{") <= _MAX_BRACKET_COUNT
        and text.count("^") <= 3
        and _SAFE_EXPRESSION.fullmatch(text) is not None
    )


@lru_cache(maxsize=65_536)
def _evaluate(text: str) -> float | None:
    """Return the value of `text`, with a fixed irrational value for each variable, or None."""
    ratio = _SIMPLE_FRACTION.fullmatch(text) or _RATIO.fullmatch(text)
    if ratio:
        numerator, denominator = (float(part.replace(",", "")) for part in ratio.groups("1"))
        return numerator / denominator if denominator else None
    if not _is_safe(text):
        return None
    from latex2sympy2_extended import latex2sympy  # takes most of a second to import

    try:
        expression = latex2sympy(_BARE_RADICAND.sub(r"\\sqrt{\1}", text))
        variables = {symbol: math.log(ord(symbol.name[0]) - 94.5) for symbol in expression.free_symbols}
        value = float(expression.evalf(subs=variables))
    except Exception:  # the parser raises plain `Exception` for invalid LaTeX
        return None
    return value if math.isfinite(value) else None
