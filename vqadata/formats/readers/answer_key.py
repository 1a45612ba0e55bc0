"""Answer keys of no known benchmark."""

import re

from vqadata.formats.answer_keys import AnswerKeyFormat, is_answer_mapping
from vqadata.formats.base import get_first_value
from vqadata.formats.column_aliases import get_aliases, has_column, normalise_header
from vqadata.formats.parsers.tabular import read_headers
from vqadata.sources.files import SourceFile

_SLICES = ("category", "subject", "task")
_KEY_COLUMNS = ("question_id", "answer", "answers", "question_type", "answer_type", "split")
_KEY_FILENAME = re.compile(r"(?i)(?<![a-z])(?:answers?|key|gt|ground_?truth|gold|solutions?)(?![a-z])")


def _is_answer_key(file: SourceFile) -> bool:
    """A table with any other column is not a key, because that column may be an unrecognised question."""
    if not file.is_explicit and not _KEY_FILENAME.search(file.path.name):
        return False  # predictions and configuration files have the same layout
    if is_answer_mapping(file):
        return True
    headers = read_headers(file)
    known_headers = {"", *_SLICES, *(alias for name in _KEY_COLUMNS for alias in get_aliases(name))}
    return (
        known_headers.issuperset(map(normalise_header, headers))
        and (has_column(headers, "answer") or has_column(headers, "answers"))
        and (has_column(headers, "question_id") or isinstance(get_first_value(file), dict))
    )


READERS = [
    AnswerKeyFormat("", slices=_SLICES).create_reader(
        "answer-key",
        "Ids and answers with no question text, alone or as the labels of another source",
        recognises=_is_answer_key,
        reads_frames=False,
        order=95,
    )
]
