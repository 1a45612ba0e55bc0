"""The scores, on each evaluation split, of every baseline that applies to a dataset."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl

from vqadata.baselines.base import BaselineKind
from vqadata.baselines.model_predictions import list_model_notes
from vqadata.baselines.models.arrays import find_top_indices
from vqadata.baselines.registry import BASELINES, run_baseline, score_predictions, select_baselines
from vqadata.baselines.strongest import compute_chance, compute_floor
from vqadata.baselines.upper_bounds import COPYING_BOUNDS, HUMAN, compute_upper_bounds
from vqadata.bias.audit_context import AuditContext
from vqadata.bias.model_comparison import AuditedModels, ModelComparison
from vqadata.bias.probes import PROBE_VARIANTS, run_probes
from vqadata.core.factorize import Codes, Mask, factorize
from vqadata.metrics.accuracy import Scores
from vqadata.metrics.counting import compute_count_errors, is_counting_set
from vqadata.metrics.intervals import estimate_group_means, estimate_mean
from vqadata.metrics.registry import METRICS
from vqadata.metrics.score import get_slice_columns

_MAX_GROUPS = 1_000
_MAX_ANSWER_TYPES = 12
_EXAMPLE_COUNT = 6
# A question type is ranked only if it has this many rows, and this fraction of the split.
_MIN_TYPE_ROWS, _MIN_TYPE_FRACTION = 10, 0.005


class SplitScore(msgspec.Struct, frozen=True):
    """In percent, with a 95% interval clustered by split group."""

    value: float
    low: float | None
    high: float | None
    by_answer_type: dict[str, float]
    #: On counting sets only.
    rmse: float | None


class BaselineResult(msgspec.Struct, frozen=True):
    name: str
    kind: BaselineKind
    description: str
    scores: dict[str, SplitScore]
    #: True for a random draw, which never counts as the strongest blind baseline.
    is_random: bool = False


class GroupScore(msgspec.Struct, frozen=True):
    name: str
    questions: int
    score: float


class BaselineScores(msgspec.Struct, frozen=True):
    metric: str
    metric_description: str
    #: False if the baselines were fitted on train.
    cross_validated: bool
    splits: list[str]
    baselines: list[BaselineResult]
    #: For each split, the blind baseline that the next three fields describe: the best non-constant one.
    analysed: dict[str, str] = {}
    #: For each split, its score on each question type, largest type first.
    by_question_type: dict[str, list[GroupScore]] = {}
    #: The same for the values of each slice column.
    by_slice: dict[str, dict[str, list[GroupScore]]] = {}
    #: For each split, question ids of rows on which it scores 100, from its best question types.
    solved_blind: dict[str, list[str]] = {}
    #: For each split with options, the number of rows with the gold option at each position.
    gold_positions: dict[str, list[int]] = {}
    #: For each split that is entirely multiple choice or has two answers, the score of a random guess.
    chance: dict[str, float] = {}
    #: For each split, `chance` if it is multiple choice, else the score of the best constant baseline.
    floor: dict[str, float] = {}
    #: For each split that the models of `blind_predictions` predict.
    models: dict[str, ModelComparison] = {}
    #: What those models' scores omit, such as rows without a prediction.
    model_notes: list[str] = []

    def select_results(self, split: str, *kinds: BaselineKind) -> list[BaselineResult]:
        """Return the results that have a score on `split`: those of `kinds`, or by default all."""
        return [each for each in self.baselines if split in each.scores and (not kinds or each.kind in kinds)]

    def is_multiple_choice(self, split: str) -> bool:
        return split in self.chance and split in self.gold_positions

    def values(self, split: str) -> dict[str, float]:
        """Return each baseline's score on `split`."""
        return {result.name: result.scores[split].value for result in self.select_results(split)}

    def find_strongest(self, split: str, *kinds: BaselineKind) -> BaselineResult | None:
        """Return the best baseline of `kinds` on `split`. By default, of all that never see the image."""
        results = (
            self.select_results(split, *kinds) if kinds else self.select_results(split, "blind", "trick")
        )
        candidates = (result for result in results if not result.is_random)
        return max(candidates, key=lambda result: result.scores[split].value, default=None)

    def rank_question_types(self, split: str) -> list[GroupScore]:
        """Return the sufficiently large question types of `split`, highest blind score first."""
        types = self.by_question_type.get(split, [])
        min_rows = max(_MIN_TYPE_ROWS, _MIN_TYPE_FRACTION * sum(each.questions for each in types))
        return sorted((t for t in types if t.questions >= min_rows and t.score > 0), key=lambda t: -t.score)


class _RowScores(NamedTuple):
    name: str
    kind: BaselineKind
    description: str
    #: For each row; NaN on rows that were not predicted.
    scores: Scores
    predictions: pl.Series | None = None


def list_baseline_names() -> list[str]:
    """Return every name that the audit's table of baselines can contain."""
    return [*BASELINES, *PROBE_VARIANTS, HUMAN, *COPYING_BOUNDS]


def score_baselines(
    context: AuditContext, debias: Sequence[str] = (), models: AuditedModels | None = None
) -> BaselineScores | None:
    """Score the baselines on a context of labelled rows. Return None if none applies."""
    data, metric = context.data, context.scorer.get_mean_metric()
    if metric == "iou":  # the baselines predict text, not boxes
        return None
    is_evaluated = context.mask_evaluation_rows()
    models = models or AuditedModels()
    models.validate_coverage(is_evaluated)
    splits = {name: rows for name in data.splits if (rows := context.mask_split(name) & is_evaluated).any()}
    answer_types, is_counting = factorize(data.select("answer_type").to_series()), is_counting_set(data)
    results: list[BaselineResult] = []
    # For each split: the rank, name and row scores of the baseline to analyse.
    leaders: dict[str, tuple[tuple[bool, float], str, Scores]] = {}
    for name, kind, description, scores, predictions in _iter_row_scores(context, debias, models):
        errors = compute_count_errors(data, predictions) if is_counting and predictions is not None else None
        by_split = {
            split: _score_split(context, np.flatnonzero(scored), scores, errors, *answer_types)
            for split, rows in splits.items()
            if (scored := rows & ~np.isnan(scores)).any()
        }
        definition = BASELINES.get(name)
        results.append(
            BaselineResult(name, kind, description, by_split, bool(definition and definition.is_random))
        )
        if definition.counts_as_blind if definition else kind == "blind":
            for split, score in by_split.items():
                rank = (not (definition and definition.is_constant), score.value)
                if split not in leaders or rank > leaders[split][0]:
                    leaders[split] = rank, name, scores
    if not results:
        return None
    result = BaselineScores(
        metric=metric,
        metric_description=METRICS[metric].description,
        cross_validated=context.reference_split in splits,
        splits=list(splits),
        baselines=results,
        gold_positions=_count_gold_positions(context),
        models=models.compare_models(context, splits),
        model_notes=list_model_notes(models.blind, models.sighted),
    )
    for split, rows in splits.items():
        if chance := compute_chance(context, rows) or _compute_binary_chance(context, rows):
            result.chance[split] = chance
        if (floor := compute_floor(context, rows, result.values(split))) is not None:
            result.floor[split] = floor
    for split, (_, name, scores) in leaders.items():
        rows = splits[split] & ~np.isnan(scores)
        result.analysed[split] = name
        result.by_question_type[split] = _score_groups(context, scores, rows, "question_type")
        result.by_slice[split] = {c: _score_groups(context, scores, rows, c) for c in get_slice_columns(data)}
        result.solved_blind[split] = _select_solved_ids(context, rows & (scores >= 1), result, split)
    return result


def _iter_row_scores(
    context: AuditContext, debias: Sequence[str], models: AuditedModels
) -> Iterator[_RowScores]:
    for name, definition in select_baselines(context).items():
        predictions = run_baseline(context, name)
        scores = score_predictions(context, predictions)
        yield _RowScores(name, definition.kind, definition.description, scores, predictions)
    for name, scores in models.blind.scores.items() if models.blind else ():
        yield _RowScores(name, "blind", "a model that ran without the images", scores)
    for name, scores in models.sighted.scores.items() if models.sighted else ():
        yield _RowScores(name, "picture", "a model that saw the images", scores)
    for name, description, predictions in run_probes(context, debias):
        yield _RowScores(name, "picture", description, score_predictions(context, predictions), predictions)
    for name, (description, scores) in compute_upper_bounds(context).items():
        yield _RowScores(name, "ceiling", description, scores)


def _compute_binary_chance(context: AuditContext, rows: Mask) -> float | None:
    """Return 50 if `rows` have two distinct answers and one reference each."""
    has_two_answers = np.count_nonzero(np.bincount(context.row_to_answer[rows])) == 2
    return 50.0 if has_two_answers and (context.scorer.references.sizes[rows] == 1).all() else None


def _score_split(
    context: AuditContext,
    rows: Codes,
    scores: Scores,
    count_errors: Scores | None,
    row_to_type: Codes,
    answer_types: pl.Series,
) -> SplitScore:
    overall = estimate_mean(scores[rows], context.units.row_to_group[rows])
    sizes, sums = np.bincount(row_to_type[rows]), np.bincount(row_to_type[rows], scores[rows])
    return SplitScore(
        value=overall.value,
        low=overall.low,
        high=overall.high,
        by_answer_type={
            answer_types[index]: round(float(100 * sums[index] / sizes[index]), 9)
            for index in find_top_indices(sizes, _MAX_ANSWER_TYPES).tolist()
        },
        rmse=None if count_errors is None else float(np.sqrt(np.mean(count_errors[rows] ** 2))),
    )


def _score_groups(context: AuditContext, scores: Scores, rows: Mask, column: str) -> list[GroupScore]:
    """Return the mean score of `rows` for each value of `column`, most frequent value first."""
    codes, names = factorize(context.data.select(column).to_series().filter(rows))
    estimates = estimate_group_means(scores[rows], context.units.row_to_group[rows], codes)
    largest = sorted(estimates.items(), key=lambda item: -item[1].rows)[:_MAX_GROUPS]
    return [
        GroupScore(names[code], each.rows, each.value) for code, each in largest if names[code] is not None
    ]


def _select_solved_ids(
    context: AuditContext, is_solved: Mask, scores: BaselineScores, split: str
) -> list[str]:
    """Return the id of one solved row from each of the question types with the highest blind scores."""
    index, solved = context.answer_index, np.flatnonzero(is_solved)
    types = index.cell_to_group[index.row_to_cell[solved]]
    return [
        question_id
        for each in scores.rank_question_types(split)[:_EXAMPLE_COUNT]
        for question_id in context.select_example_ids(solved[types == index.groups.index_of(each.name)], 1)
    ]


def _count_gold_positions(context: AuditContext) -> dict[str, list[int]]:
    if "correct_choice" not in context.data.columns:
        return {}
    gold = context.data.select(pl.col("correct_choice").fill_null(-1)).to_series().to_numpy()
    counts = {name: np.bincount(gold[context.mask_split(name) & (gold >= 0)]) for name in context.data.splits}
    return {split: positions.tolist() for split, positions in counts.items() if len(positions)}
