"""Recovery of the text that was typed in a worksheet cell, from its value and number format."""

import re
from datetime import datetime, time, timedelta
from fractions import Fraction
from typing import Any


class UnreadableCell(str):
    """A cell whose typed text cannot be recovered. Its value is the closest text."""

    reason: str
    remedy: str

    def __new__(cls, text: str, reason: str, remedy: str) -> UnreadableCell:
        cell = super().__new__(cls, text)
        cell.reason, cell.remedy = reason, remedy
        return cell


def format_cell(cell: Any) -> str:
    """Return the text that was typed. Excel stores 10:30, 50%, $5, 1/2 and 007 as numbers with a format."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        return _decode_escapes(value).strip()
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return _format_number(value, cell.number_format)
    if isinstance(value, time):
        return _format_time(value, cell.number_format.lower())
    if isinstance(value, timedelta):
        return _format_duration(value, cell.number_format.lower())
    if isinstance(value, datetime) and value.time() == time():
        return _format_date(value, cell.number_format.lower())
    return str(value)


def _decode_escapes(text: str) -> str:
    """Decode `_x000D_` and the other escapes of characters that XML cannot store.

    openpyxl has already turned the escaped underscore of a literal `_x0041_` into a plain one, so the
    escapes of printable characters, which Excel never writes, are kept.
    """
    if "_x00" not in text:
        return text
    return re.sub(r"_x(00[01][0-9A-Fa-f]|005[Ff])_", lambda match: chr(int(match[1], 16)), text)


def _format_number(value: float, number_format: str) -> str:
    """Apply the percent sign, currency, fraction or zero padding of `number_format`, without rounding."""
    number_format = re.sub(r"[_*].", "", number_format.partition(";")[0]).strip()  # drop alignment codes
    if number_format.endswith("%") and not number_format.endswith("\\%"):
        return f"{100 * value:.15g}%"
    text = str(value) if isinstance(value, int) else f"{value:.15g}"  # Excel displays 15 digits
    if number_format.endswith(("\\%", '"%"')):
        return f"{text}%"
    if currency := re.match(r'(?:\[\$|["\\])?([$£€¥])', number_format):
        amount = f"{value:.2f}" if ".00" in number_format and round(value, 2) == float(text) else text
        return f"{'-' if value < 0 else ''}{currency[1]}{amount.removeprefix('-')}"
    if (fraction := re.fullmatch(r"([#0]\\? )?[?#0]+/([?#]{1,5}|[1-9]\d{0,4})", number_format)) and value % 1:
        return _format_fraction(value, fraction[2], is_mixed=bool(fraction[1])) or text
    return text.zfill(len(number_format)) if set(number_format) == {"0"} else text


def _format_fraction(value: float, denominator_format: str, is_mixed: bool) -> str | None:
    """Return `value` as `1/2` or `1 1/2`, or None if the format's denominator would round it."""
    if denominator_format.isdecimal():
        denominator = int(denominator_format)
    else:
        denominator = Fraction(value).limit_denominator(10 ** len(denominator_format) - 1).denominator
    numerator = round(abs(value) * denominator)
    if abs(numerator / denominator - abs(value)) > 1e-12:
        return None
    whole, numerator = divmod(numerator, denominator) if is_mixed else (0, numerator)
    return f"{'-' if value < 0 else ''}{f'{whole} ' if whole else ''}{numerator}/{denominator}"


def _format_time(value: time, number_format: str) -> str:
    hour, meridiem = value.hour, ""
    if "am/pm" in number_format:
        hour, meridiem = hour % 12 or 12, " AM" if hour < 12 else " PM"
    seconds = f":{value.second:02}" if "s" in number_format or value.second else ""
    return f"{hour:0{2 if 'hh' in number_format else 1}}:{value.minute:02}{seconds}{meridiem}"


def _format_duration(value: timedelta, number_format: str) -> str:
    """Excel stores a typed 25:30 as a duration, and not as a time of day."""
    minutes, seconds = divmod(round(value.total_seconds()), 60)
    if "h" not in number_format:
        return f"{minutes}:{seconds:02}"
    return f"{minutes // 60}:{minutes % 60:02}" + (
        f":{seconds:02}" if seconds or "s" in number_format else ""
    )


def _format_date(value: datetime, number_format: str) -> str:
    """Return an ISO date. Excel converts typed text such as 1/2 or 3-4 to a date without a year or a day."""
    text = value.date().isoformat()
    codes = re.sub(r'\[[^][]*\]|"[^"]*"|\\.', "", number_format)
    if "d" in codes and "y" in codes:
        return text
    return UnreadableCell(
        text,
        reason="a date that Excel made from typed text",
        remedy="The text, such as 1/2 or 3-4, is lost. Format the column as Text and type it again.",
    )
