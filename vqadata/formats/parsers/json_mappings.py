"""JSON objects that map question ids directly to answers, as answer keys and predictions do."""

from collections.abc import Mapping
from typing import Any

import jiter
import polars as pl

from vqadata.formats.parsers.json_records import convert_records_to_frame
from vqadata.sources.files import SourceFile, make_json_error


def read_answer_mapping(file: SourceFile) -> pl.DataFrame:
    """Read `file` as the columns `question_id` and `answer`. A repeated id is an error."""
    try:
        return convert_answer_mapping(jiter.from_json(file.read_text().encode(), catch_duplicate_keys=True))
    except (ValueError, pl.exceptions.PolarsError) as error:
        raise make_json_error(file, error) from error


def convert_answer_mapping(answers: Mapping[Any, Any]) -> pl.DataFrame:
    """Return one row per id. A value is an answer, or a mapping of more columns."""
    if {*map(type, answers), *map(type, answers.values())} == {str}:
        return pl.DataFrame({"question_id": list(answers), "answer": list(answers.values())})
    return convert_records_to_frame(
        [
            {"question_id": key, **(value if isinstance(value, Mapping) else {"answer": value})}
            for key, value in answers.items()
        ]
    )
