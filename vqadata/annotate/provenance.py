"""The column `model_stages`, which records the stages of each row that a model did."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from vqadata.annotate.annotations import MODEL_PREFIX
from vqadata.core.dataset import Dataset
from vqadata.errors import format_count

#: A list of "STAGE: MODEL", or null if only people worked on the row.
MODEL_STAGES = "model_stages"
#: The current round's entries, in a workflow's results and output. It is absent if no model took part.
NEW_MODEL_STAGES = "new_model_stages"
_WRITE_STAGE = "write"


def list_model_stages(row: Mapping[str, Any], worker_keys: Mapping[str, str]) -> list[str]:
    """Return the entries of the result `row`, whose workers are under `worker_keys[stage]`."""
    return [
        f"{stage}: {worker.removeprefix(MODEL_PREFIX)}"
        for stage, key in worker_keys.items()
        for worker in ([row[key]] if isinstance(row[key], str) else row[key])
        if worker.startswith(MODEL_PREFIX)
    ]


def merge_model_stages(data: Dataset) -> Dataset:
    """Append `NEW_MODEL_STAGES` to the entries that the rows have from previous rounds."""
    if NEW_MODEL_STAGES not in data.columns:
        return data
    columns = [
        pl.col(name).fill_null([]) for name in (MODEL_STAGES, NEW_MODEL_STAGES) if name in data.columns
    ]
    entries = pl.concat_list(columns).list.unique(maintain_order=True)
    merged = data.with_columns(pl.when(entries.list.len() > 0).then(entries).alias(MODEL_STAGES))
    return replace(merged, questions=merged.questions.drop(NEW_MODEL_STAGES))


def describe_model_stages(data: Dataset) -> list[str]:
    """Return a sentence on the model-written rows of `data` and one on the model-labelled, if it has any."""
    if data.questions.collect_schema().get(MODEL_STAGES) != pl.List(pl.String):
        return []
    row_counts, entries_by_kind = Counter[str](), defaultdict[str, set[str]](set)
    for entries, row_count in data.select(MODEL_STAGES).to_series().drop_nulls().value_counts().iter_rows():
        kinds = {e: "written" if e.startswith(f"{_WRITE_STAGE}: ") else "labelled" for e in entries if e}
        row_counts.update(dict.fromkeys(kinds.values(), row_count))
        for entry, kind in kinds.items():
            entries_by_kind[kind].add(entry)
    return [
        f"{row_counts[kind]:,} of {format_count(len(data), 'row')} "
        f"{'is' if row_counts[kind] == 1 else 'are'} model-{kind} "
        f"({'; '.join(sorted(entries_by_kind[kind]))})."
        for kind in ("written", "labelled")
        if row_counts[kind]
    ]
