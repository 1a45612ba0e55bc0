"""Formatting of numbers and user text, shared by all report formats."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # importing it loads SciPy, which `leaderboard` does not need
    from vqadata.bias.priors import AnswerPrior

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def truncate_text(text: str, length: int = 60) -> str:
    """Return `text` on one line of at most `length` characters, without control characters."""
    line = _UNPRINTABLE.sub("\N{REPLACEMENT CHARACTER}", " ".join(text[: 4 * length].split()))
    return line if len(line) <= length else line[: length - 1] + "…"


def quote_text(text: str) -> str:
    return f'"{truncate_text(text)}"'


def format_random_shift(prior: AnswerPrior, decimals: int) -> str:
    """Return the range of the shift over the random splits."""
    if prior.random_shift_range is None:
        return format_number(prior.random_shift, decimals)
    return " to ".join(dict.fromkeys(format_number(end, decimals) for end in prior.random_shift_range))


def format_percent(fraction: float | None) -> str:
    """Return `fraction` as a percentage with one decimal, never rounded to 0% or 100%."""
    if fraction is None:
        return "-"
    if 0 < fraction < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= fraction < 1 else f"{fraction:.1%}"


def format_number(number: float | None, decimals: int = 1) -> str:
    return "-" if number is None else f"{number:,.{decimals}f}"
