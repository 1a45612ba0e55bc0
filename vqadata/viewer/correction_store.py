"""The corrections file that the page edits. The file is the only state, so it may be edited elsewhere too."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl
from filelock import FileLock
from xxhash import xxh3_128_hexdigest

from vqadata.core.dataset import Dataset
from vqadata.errors import InputError, format_examples
from vqadata.formats.corrections import (
    CORRECTIONS_SCHEMA,
    EDITABLE_COLUMNS,
    read_corrections,
    write_corrections,
)
from vqadata.storage.paths import get_cache_directory

type Record = dict[str, Any]


class CorrectionStore:
    def __init__(self, path: Path) -> None:
        self.path = path

    def validate_for(self, data: Dataset) -> None:
        """Raise `InputError` unless the file is a place for new corrections to `data`."""
        remedy = "Pass --corrections with another file."
        if self.path.suffix.lower() != ".csv" or self.path.is_dir():
            raise InputError(f"--corrections is {self.path}, but must be a .csv file.")
        if self.path.resolve() in (Path(file.location).resolve() for file in data.metadata.inputs):
            raise InputError(f"The dataset was built from {self.path}, so it must not change. {remedy}")
        ids = self.read_records()["question_id"]
        if len(ids) and len(unknown := ids.filter(~ids.is_in(data.select("question_id")[:, 0].implode()))):
            raise InputError(
                f"{self.path} has question_id {format_examples(unknown)}, which this dataset lacks. {remedy}"
            )

    def read_records(self) -> pl.DataFrame:
        if not self.path.exists() or not self.path.stat().st_size:
            return CORRECTIONS_SCHEMA.to_frame()
        return read_corrections(self.path).drop("record")

    def replace_record(self, question_id: str, record: Record | None) -> None:
        """Set the correction of `question_id`, or remove it if `record` is None."""
        lock_name = xxh3_128_hexdigest(bytes(self.path.resolve()))
        with FileLock(get_cache_directory("locks") / lock_name):
            previous = self.read_records()
            records = previous.filter(pl.col("question_id") != question_id)
            if record:
                records = pl.concat([records, pl.DataFrame([record], CORRECTIONS_SCHEMA)])
            if len(records) or len(previous):
                write_corrections(records, self.path)


def build_record(row: Record, form: Mapping[str, str], drop: bool) -> Record | None:
    """Return the correction that turns `row` into the values of `form`, or None if there is no difference."""
    record: Record = {}
    for name in () if drop else EDITABLE_COLUMNS:
        old_text = row[name] or ""
        new_text = form.get(name, old_text).replace("\r\n", "\n").strip()
        if new_text.split() == old_text.split():  # browsers change line breaks
            continue
        if not new_text:
            raise InputError(f"The {name} cannot be empty. Enter one, or drop the row.")
        record[name] = new_text
    options = [option.strip() for option in row.get("choices") or () if option]
    if options and "answer" in record and record["answer"] not in options:
        raise InputError(f"The answer must be one of the options: {format_examples(options, 10)}.")
    if not record and not drop:
        return None
    old_values = {f"old_{name}": row[name] for name in EDITABLE_COLUMNS}
    reason = form.get("reason", "").strip() or None
    return record | old_values | {"question_id": row["question_id"], "drop": drop, "reason": reason}
