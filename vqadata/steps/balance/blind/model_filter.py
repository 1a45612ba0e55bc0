"""Filtering by the predictions of models that ran without the images."""

from collections.abc import Iterator
from dataclasses import replace

import msgspec
import numpy as np
import polars as pl

from vqadata.baselines.chance import ChanceModel
from vqadata.baselines.context import BaselineContext
from vqadata.baselines.model_predictions import (
    MIN_CORRECT_SCORE,
    ModelPredictions,
    compute_vision_gains,
    list_model_notes,
)
from vqadata.bias.random_reference import DRAW_COUNT
from vqadata.core.dataset import Results
from vqadata.core.factorize import Codes, Mask, combine_codes, factorize
from vqadata.errors import InputError, format_count
from vqadata.steps._labelled_rows import LabelledRows
from vqadata.steps.balance._downsampling import format_kept_rows
from vqadata.steps.balance.blind.surplus import Floats, QuestionIndex, Surplus, select_drops
from vqadata.text.normalise import normalised
from vqadata.text.tables import format_text_table

# The predictions are fixed, so a pass is cheap. Small passes keep the overlapping models from overshooting.
_MAX_PASSES, _PASS_FRACTION = 40, 0.3


class MeasureChange(msgspec.Struct, frozen=True):
    """A model's score, gain from vision or leakage, in points."""

    measure: str
    before: float
    after: float | None
    #: The mean over several random removals of as many questions.
    random_removal: float | None


class ModelFilterResults(Results, frozen=True):
    rows: int
    kept: int
    blind_models: int
    max_correct: int | None
    #: The rows that the filter selected, and that `keep` prevented it from dropping.
    rows_over_budget: int
    measures: list[MeasureChange]
    notes: list[str]

    def summary(self) -> list[str]:
        models = format_count(self.blind_models, "blind model")
        rule = f"that {models} answer{'s' * (self.blind_models == 1)} beyond guessing"
        if self.max_correct is not None:
            rule = f"answered by more than {self.max_correct} of {models}"
        lines = [f"Kept {format_kept_rows(self.kept, self.rows)}, after dropping questions {rule}."]
        if self.rows_over_budget:
            lines.append(f"Warning: --keep left {format_count(self.rows_over_budget, 'such row')} in.")
        table = [["", "before", "after", "random removal"]]
        for each in self.measures:
            values = (each.before, each.after, each.random_removal)
            table.append([each.measure, *("-" if value is None else f"{value:.1f}" for value in values)])
        return [*lines, *format_text_table(table), *self.notes]


def filter_by_models(
    labelled: LabelledRows,
    blind: ModelPredictions,
    sighted: ModelPredictions | None,
    max_correct: int | None,
    budget: int,
    seed: int,
) -> tuple[Mask, ModelFilterResults]:
    """Return the rows to keep, after dropping at most `budget` of those that `blind` predicts."""
    if max_correct is not None and max_correct >= len(blind.scores):
        raise InputError(
            f"--max-correct {max_correct} would drop nothing with {format_count(len(blind.scores), 'model')} "
            f"in --blind-predictions. Pass at most {len(blind.scores) - 1}."
        )
    questions = QuestionIndex(labelled, blind.is_scored)
    # A model answers a question with rotations or rephrasings if it is correct on most of them.
    is_correct = (questions.average_rows(each >= MIN_CORRECT_SCORE) > 0.5 for each in blind.scores.values())
    correct_counts = np.sum(list(is_correct), axis=0)
    if max_correct is None:
        is_dropped = _select_beyond_guessing(labelled, blind, questions, correct_counts, seed)
    else:
        is_dropped = correct_counts > max_correct
    order = np.lexsort((questions.draw_uniform(seed, "budget"), -correct_counts))
    candidates = order[is_dropped[order]]
    is_affordable = questions.row_counts[candidates].cumsum() <= budget
    is_kept = np.ones(len(questions), np.bool_)
    is_kept[candidates[is_affordable]] = False
    if not is_kept.any():
        raise InputError("The blind models answer every question, so none would remain. Check the files.")

    draws = (questions.draw_uniform(seed, f"random removal {draw}") for draw in range(DRAW_COUNT))
    random_masks = (values.argsort().argsort() < is_kept.sum() for values in draws)
    before, after, *at_random = (
        _measure_models(blind, sighted, questions.mask_kept_rows(mask))
        for mask in (np.ones_like(is_kept), is_kept, *random_masks)
    )
    is_row_kept, row_count = questions.mask_kept_rows(is_kept), int(questions.row_counts.sum())
    return is_row_kept, ModelFilterResults(
        rows=row_count,
        kept=row_count - int((~is_row_kept).sum()),
        blind_models=len(blind.scores),
        max_correct=max_correct,
        rows_over_budget=int(questions.row_counts[candidates[~is_affordable]].sum()),
        measures=[
            MeasureChange(name, value, after.get(name), _average_draws(at_random, name))
            for name, value in before.items()
        ],
        notes=list_model_notes(blind, sighted),
    )


def _select_beyond_guessing(
    labelled: LabelledRows,
    blind: ModelPredictions,
    questions: QuestionIndex,
    correct_counts: Codes,
    seed: int,
) -> Mask:
    """Return the open questions that any model answers, and the others' correct answers beyond chance."""
    context = BaselineContext(labelled.rows, seed=seed)
    chance_model = ChanceModel(context)
    option_counts = chance_model.option_counts[questions.originals]
    surpluses = list(
        _iter_surpluses(blind, chance_model, chance_model.compute_scores(context.labelled), questions)
    )
    is_kept = option_counts > 0
    for index in range(_MAX_PASSES):
        if not len(dropped := select_drops(surpluses, questions, is_kept, _PASS_FRACTION, seed, str(index))):
            break
        is_kept[dropped] = False
    return np.where(option_counts > 0, ~is_kept, correct_counts > 0)


def _iter_surpluses(
    blind: ModelPredictions, chance_model: ChanceModel, chance: Floats, questions: QuestionIndex
) -> Iterator[Surplus]:
    """Yield the surplus of the models' plurality vote, by its number of votes, and that of each model."""
    kinds, option_counts = (
        chance_model.row_to_kind[questions.originals],
        chance_model.option_counts[questions.originals],
    )

    def build_surplus(name: str, scores: Floats, has_answer: Mask, fine_strata: Codes) -> Surplus:
        values = questions.average_rows(np.where(has_answer, scores - chance, 0))
        variances = questions.average_rows(has_answer * chance * (1 - chance))
        return Surplus(name, values, variances, kinds, fine_strata)

    votes = _count_votes(blind)
    top_votes = votes.max(axis=0)
    is_in_plurality = votes == top_votes
    scores = np.nan_to_num(np.array(list(blind.scores.values())))
    plurality_scores = (scores * is_in_plurality).sum(axis=0) / is_in_plurality.sum(axis=0)
    strata = combine_codes(
        kinds, questions.average_rows(top_votes.astype(np.float64)).round().astype(np.intp)
    )
    plurality = build_surplus("plurality", plurality_scores, top_votes > 0, strata)
    yield replace(plurality, coarse_strata=strata)
    for index, name in enumerate(blind.scores):
        yield (surplus := build_surplus(name, scores[index, :], votes[index, :] > 0, strata))
        # Twice the margin, so that only a clear deficit causes a model's errors to be dropped.
        yield replace(surplus, variances=4 * surplus.variances).invert(option_counts)


def _count_votes(blind: ModelPredictions) -> Codes:
    """Return for each model and row how many models give that model's answer; 0 if it gives none."""
    answers = pl.concat(blind.answers.values())
    row_count = len(blind.is_scored)
    cells = combine_codes(
        np.arange(len(answers)) % row_count, factorize(normalised(answers.fill_null("")))[0]
    )
    has_answer = answers.is_not_null().to_numpy()
    return np.asarray(np.bincount(cells, has_answer)[cells] * has_answer, np.intp).reshape(-1, row_count)


def _measure_models(
    blind: ModelPredictions, sighted: ModelPredictions | None, rows: Mask
) -> dict[str, float]:
    measures = {f"{name}, blind": value for name, value in blind.compute_means(rows).items()}
    if sighted:
        rows = rows & blind.is_scored & sighted.is_scored
        sighted_means = sighted.compute_means(rows)
        for each in compute_vision_gains(blind.compute_means(rows), sighted_means):
            measures[f"{each.model}, sighted"] = sighted_means[each.model]
            measures[f"{each.model}, gain from vision"] = each.gain
            if each.leakage is not None:
                measures[f"{each.model}, leakage"] = each.leakage
    return measures


def _average_draws(draws: list[dict[str, float]], name: str) -> float | None:
    values = [draw[name] for draw in draws if name in draw]
    return round(sum(values) / len(values), 6) if values else None
