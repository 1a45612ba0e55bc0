"""lmms-eval tasks for a Hub export, and the functions that they call."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl
import yaml

from vqadata.core.dataset import Dataset
from vqadata.core.schema import IS_LABELLED
from vqadata.errors import InputError
from vqadata.exporters.prompts import build_prompt, get_option_letters
from vqadata.metrics.registry import METRICS
from vqadata.metrics.scorer import get_default_metric

_TASK_DIRECTORY = "lmms_eval"
# Official metrics that count "Yes" as a wrong answer for "yes", and their equivalents that do not.
_NORMALISED_METRICS = {"vqa": "evalai", "gqa": "exact"}
_FUNCTIONS_MODULE = '''"""Functions for the tasks in this directory. Scores equal those of `vqadata score`."""

from vqadata.exporters.prompts import build_prompt
from vqadata.hub import lmms_eval
from vqadata.hub.lmms_eval import doc_to_visual


def doc_to_text(doc, lmms_eval_specific_kwargs=None):
    return build_prompt(doc, {official_metric!r})


def process_results(doc, results):
    return lmms_eval.process_results(doc, results, {names!r})
'''
_AGGREGATE_FUNCTION = """

def aggregate_{name}(results):
    return lmms_eval.aggregate(results, {official_metric!r}, {override!r})
"""


class _FunctionTag(str):
    """A string that is dumped with lmms-eval's `!function` tag."""


class _TaskDumper(yaml.SafeDumper):
    pass


_TaskDumper.add_representer(_FunctionTag, lambda dumper, name: dumper.represent_scalar("!function", name))


def select_task_splits(data: Dataset, has_images: bool) -> list[str]:
    """Return the labelled splits except train, or train if there is no other."""
    labelled_splits = list(data.where(IS_LABELLED).splits)
    if not labelled_splits or not has_images:
        raise InputError("An lmms-eval task needs images and a split with answers. Export --to hub instead.")
    get_option_letters(data)  # raises if there are more options than there are letters
    return [name for name in labelled_splits if name != "train"] or labelled_splits


def write_tasks(
    data: Dataset, directory: Path, repository: str | None, shards: Mapping[str, list[str]]
) -> None:
    """Write a task for each split in `shards`. It reads `repository`, or the local shards if that is None."""
    metric = get_default_metric(data)
    (directory / _TASK_DIRECTORY).mkdir()
    metrics: dict[str, str | None] = {"score": None}
    if metric in _NORMALISED_METRICS:
        metrics["normalised_score"] = _NORMALISED_METRICS[metric]
    module = _FUNCTIONS_MODULE.format(official_metric=data.metadata.metric, names=list(metrics))
    module += "".join(
        _AGGREGATE_FUNCTION.format(name=name, official_metric=data.metadata.metric, override=each)
        for name, each in metrics.items()
    )
    (directory / _TASK_DIRECTORY / "functions.py").write_text(module, encoding="utf-8")
    for split, files in shards.items():
        stem = re.sub(r"\W", "_", (repository or "vqadata").rpartition("/")[2].lower())
        task = {
            "task": f"{stem}_{split}",
            **({"dataset_path": repository} if repository else _build_local_source(split, files)),
            "test_split": split,
            "output_type": "generate_until",
            **{
                name: _FunctionTag(f"functions.{name}")
                for name in ("doc_to_visual", "doc_to_text", "process_results")
            },
            "doc_to_target": "answer",
            "generation_kwargs": {"max_new_tokens": 64, "do_sample": False},
            "metric_list": [
                {
                    "metric": name,
                    "aggregation": _FunctionTag(f"functions.aggregate_{name}"),
                    "higher_is_better": METRICS[metric].higher_is_better,
                }
                for name in metrics
            ],
            "metadata": {"version": 2},
        }
        text = yaml.dump(task, Dumper=_TaskDumper, sort_keys=False)
        (directory / _TASK_DIRECTORY / f"{task['task']}.yaml").write_text(text, encoding="utf-8")


def _build_local_source(split: str, files: list[str]) -> dict[str, Any]:
    """Return the task keys that load `files`. lmms-eval resolves paths from the task's directory."""
    return {
        "dataset_path": "parquet",
        "dataset_kwargs": {"data_files": {split: [f"../{name}" for name in files]}},
    }


def doc_to_visual(doc: Mapping[str, Any]) -> list[Any]:
    return [image.convert("RGB") for image in doc.get("images") or [doc["image"]] if image is not None]


def doc_to_text(doc: Mapping[str, Any], lmms_eval_specific_kwargs: Mapping[str, str] | None = None) -> str:
    """The tasks that release 0.1 published import this function."""
    return build_prompt(doc)


def process_results(
    doc: Mapping[str, Any], results: Sequence[str], names: Sequence[str] = ("score",)
) -> dict[str, Any]:
    row = {name: value for name, value in doc.items() if name not in ("image", "images")}
    return {name: {"row": row, "prediction": results[0]} for name in names}


def aggregate(results: Sequence[Mapping[str, Any]], metric: str | None, override: str | None = None) -> float:
    """Score all rows at once, since metrics such as CIDEr and TDIUC's are not means of per-row scores.

    `metric` is the dataset's official one, if it has one. `override` scores the same rows by another.
    """
    from vqadata.formats.assemble import assemble_dataset
    from vqadata.formats.base import ReaderOutput, ReadOptions
    from vqadata.metrics.score import score

    rows = pl.DataFrame([result["row"] for result in results], infer_schema_length=None)
    data = assemble_dataset([ReaderOutput("lmms-eval", rows, metric=metric)], ReadOptions())
    predictions = rows.select("question_id", answer=pl.Series([result["prediction"] for result in results]))
    if override and metric and (select_rows := METRICS[metric].select_rows):
        data = data.filter(select_rows(data))
    return float(score(data, predictions, metric=override).overall)
