"""The predictions of several models, scored on the same rows."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vqadata.core.dataset import Dataset
from vqadata.core.factorize import Codes
from vqadata.errors import InputError, format_count, format_examples
from vqadata.metrics.align import AlignedPredictions
from vqadata.metrics.base import ScoredRows
from vqadata.metrics.runs import RunScorer
from vqadata.metrics.scorer import Scorer
from vqadata.sources.files import is_system_file, walk_directory
from vqadata.sources.locate import is_url, resolve_local_path
from vqadata.threads import map_in_threads

#: A file or a directory of files, a sequence of those, or a mapping from model names to predictions.
type PredictionSources = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | Mapping[str, Any]

# A leaderboard compares every pair of models.
MAX_MODELS = 500
_PREDICTION_SUFFIX = re.compile(r"(?i)\.(?:jsonl?|csv|tsv|xlsx|parquet|arrow)(?:\.gz)?$")


@dataclass(frozen=True)
class ModelRuns:
    """Every model's predictions and scores for the rows of `scorer.data`."""

    scorer: Scorer
    #: The mask that selects `scorer.data` from the whole dataset.
    is_scored: pl.Series
    #: By model name, in alphabetical order.
    models: dict[str, ScoredRows]
    notes: list[str]
    run_scorer: RunScorer

    @property
    def cluster_codes(self) -> Codes:
        """The split group of each scored row."""
        return np.compress(self.is_scored.to_numpy(), self.run_scorer.cluster_codes)

    @cached_property
    def scores(self) -> NDArray[np.float64]:
        """One row per model and one column per scored question."""
        return np.array([rows.scores for rows in self.models.values()])


def score_models(data: Dataset, predictions: PredictionSources, **options: Any) -> ModelRuns:
    """Read, align and score each model's predictions. `options` are the fields of `RunScorer`.

    The models must cover the same questions. With `subset`, the questions that all of them cover are scored.
    """
    sources = name_prediction_sources(predictions)
    run_scorer = RunScorer(data=data, **options)

    def read_aligned(source: Any) -> AlignedPredictions:
        return run_scorer.align_run(run_scorer.read_run(source))

    aligned = dict(zip(sources, map_in_threads(read_aligned, sources.values()), strict=True))
    masks = {name: run_scorer.mask_scored_rows(each) for name, each in aligned.items()}
    is_scored, notes = _intersect_masks(data, masks, run_scorer.subset)
    scorer = run_scorer.create_scorer(is_scored)
    models = {
        name: run_scorer.score_replies(scorer, each.answers, is_scored) for name, each in aligned.items()
    }
    return ModelRuns(scorer, is_scored, models, notes + _merge_notes(aligned), run_scorer)


def name_prediction_sources(predictions: PredictionSources) -> dict[str, Any]:
    """Return each model's predictions by name. Each file in a directory is one model.

    A model is named by `NAME=PATH`, or else by the shortest end of its path that tells the files apart.
    """
    if isinstance(predictions, Mapping):
        named = [(str(name), source) for name, source in predictions.items()]
    else:
        named, paths = [], []
        for location in [predictions] if isinstance(predictions, str | os.PathLike) else predictions:
            if not isinstance(location, str | os.PathLike):
                raise InputError(
                    f"predictions contains a {type(location).__name__}. Pass paths, or a mapping from model "
                    "names to their predictions."
                )
            name, equals, path = str(location).partition("=")
            if equals and name and not is_url(location) and not Path(location).exists():
                named.append((name, path))
            else:
                paths += _list_prediction_files(resolve_local_path(location))
        paths = list({path.resolve(): path for path in paths}.values())
        named += zip(_derive_model_names(paths), paths, strict=True)
    if not named:
        raise InputError("No predictions were given. Pass a file for each model, or a directory of them.")
    if len(named) > MAX_MODELS:
        raise InputError(f"There are predictions of {len(named):,} models, and the limit is {MAX_MODELS:,}.")
    if repeated := [name for name, count in Counter(name for name, _ in named).items() if count > 1]:
        raise InputError(
            f"Several prediction files have the model name {format_examples(repeated)}. Rename the files, or "
            "name each model with NAME=PATH."
        )
    return dict(sorted(named, key=lambda entry: entry[0]))


def _list_prediction_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = [
        directory / name
        for directory, _, names in walk_directory(path)
        for name in names
        if _PREDICTION_SUFFIX.search(name)
        and not is_system_file((directory / name).relative_to(path).as_posix())
    ]
    if not files:
        raise InputError(
            f"{path} contains no JSON, JSON Lines, CSV, TSV, xlsx or Parquet file of predictions."
        )
    return files


def _derive_model_names(paths: Sequence[Path]) -> list[str]:
    components = [(*path.absolute().parent.parts, _PREDICTION_SUFFIX.sub("", path.name)) for path in paths]
    while len(set(components)) > 1 and len({parts[-1] for parts in components}) == 1:
        components = [parts[:-1] for parts in components]  # a/answers.json and b/answers.json are a and b
    length = 1
    while len({parts[-length:] for parts in components}) < len(set(components)):
        length += 1
    return ["/".join(parts[-length:]) for parts in components]


def _intersect_masks(
    data: Dataset, masks: Mapping[str, pl.Series], subset: bool
) -> tuple[pl.Series, list[str]]:
    """Return the rows that every model predicts, and a note if that excludes any model's rows."""
    model_counts = pl.Series(np.sum([mask.to_numpy() for mask in masks.values()], axis=0))
    is_common, is_partial = model_counts == len(masks), (model_counts > 0) & (model_counts < len(masks))
    if is_partial.any() and not subset:
        index = is_partial.arg_true()[0]
        question_id, split = data.select("question_id", "split").row(index)
        present, absent = (
            next(n for n, mask in masks.items() if mask[index] == has) for has in (True, False)
        )
        raise InputError(
            f"The models cover different questions: {present} has a prediction for {question_id!r} in "
            f"{split}, and {absent} has none. Pass a --split that all of them cover."
        )
    if not is_common.any():
        raise InputError("No question that the metric scores has a prediction from every model.")
    excluded = format_count(int(is_partial.sum()), "question")
    return is_common, [f"Excluded {excluded} that only some models predict."] if is_partial.any() else []


def _merge_notes(aligned: Mapping[str, AlignedPredictions]) -> list[str]:
    """Return each distinct note once, with the names of its models unless it applies to all."""
    names_by_note: dict[str, list[str]] = {}
    for name, each in aligned.items():
        for note in each.notes:
            if not note.startswith("Blank predictions"):  # they are among each model's unreadable replies
                names_by_note.setdefault(note, []).append(name)
    return [
        note if len(names) == len(aligned) else f"{format_examples(names, 3)}: {note}"
        for note, names in names_by_note.items()
    ]
