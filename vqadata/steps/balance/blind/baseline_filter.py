"""Adversarial filtering against every blind baseline that applies."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec
import numpy as np

from vqadata.baselines.chance import ChanceModel
from vqadata.baselines.context import BaselineContext
from vqadata.baselines.registry import predict_with_confidence, score_predictions, select_baselines
from vqadata.core.dataset import Results
from vqadata.core.factorize import Mask
from vqadata.errors import format_count
from vqadata.progress import report_progress
from vqadata.steps._blind_score import compute_accuracy
from vqadata.steps._labelled_rows import LabelledRows
from vqadata.steps.balance._downsampling import format_kept_rows
from vqadata.steps.balance.blind.surplus import Floats, QuestionIndex, Surplus, bin_confidences, select_drops
from vqadata.text.tables import format_text_table

#: With `strict`, question-only may exceed the floor by this many points.
FLOOR_TOLERANCE = 2
#: The fraction of each surplus that one round removes. The baselines overlap, and change when refitted.
_ROUND_FRACTION = 0.45
_QUESTION_ONLY, _CHANCE, _FLOOR = "question-only", "chance", "floor"


class ScoreChange(msgspec.Struct, frozen=True):
    """A baseline's score on one split, in percent. `chance` and `floor` are listed as baselines too."""

    split: str
    baseline: str
    before: float | None
    after: float | None


class BaselineFilterResults(Results, frozen=True):
    rows: int
    kept: int
    rounds: int
    at_chance: bool
    #: The part of the budget set by `keep` that was not used.
    rows_left_to_drop: int
    scores: list[ScoreChange]
    #: The baselines that are not at chance, with their scores and a remedy.
    shortfall: str | None

    def summary(self) -> list[str]:
        columns: dict[str, dict[str, str]] = {}
        for each in self.scores:
            values = ("-" if value is None else f"{value:.1f}" for value in (each.before, each.after))
            columns.setdefault(each.split, {})[each.baseline] = " -> ".join(values)
        names = dict.fromkeys(each.baseline for each in self.scores)
        table = [
            [name, *(column.get(name, "-") for column in columns.values())]
            for name in sorted(names, key=lambda name: name in (_CHANCE, _FLOOR))
        ]
        return [
            f"Kept {format_kept_rows(self.kept, self.rows)} after {format_count(self.rounds, 'round')}.",
            f"Warning: {self.shortfall}" if self.shortfall else "Every blind baseline is at chance.",
            *format_text_table([["baseline", *columns], *table]),
        ]


@dataclass
class _Evaluation:
    """The baselines, fitted and scored as if only the questions `is_kept` remained."""

    is_kept: Mask
    surpluses: list[Surplus] = field(default_factory=list)
    #: In percent, by split and baseline.
    scores: dict[tuple[str, str], float | None] = field(default_factory=dict)

    @property
    def unexplained(self) -> float:
        """The largest surplus beyond its margins, per kept question; 0 if every baseline is at chance."""
        largest = max((surplus.sum_unexplained(self.is_kept) for surplus in self.surpluses), default=0)
        return round(largest / int(self.is_kept.sum()), 6)


def filter_by_baselines(
    labelled: LabelledRows, budget: int, rounds: int, strict: bool, seed: int
) -> tuple[Mask, BaselineFilterResults]:
    """Return the rows to keep, after dropping at most `budget` of them, and the results."""
    evaluator = _Evaluator(labelled, strict, seed)
    questions = evaluator.questions
    with report_progress("Filtering", rounds + 1, " rounds") as advance:
        first = best = current = evaluator.evaluate(np.ones(len(questions), np.bool_))
        advance(1)
        remaining, best_round, round_count = budget, 0, 0
        while round_count < rounds and current.unexplained:
            candidates = select_drops(
                current.surpluses, questions, current.is_kept, _ROUND_FRACTION, seed, str(round_count)
            )
            costs = questions.row_counts[candidates]
            # Part of the budget is reserved for the biases that later fits uncover.
            round_budget = remaining * max(2 / (rounds - round_count + 1), 0.25)
            dropped = candidates[(costs.cumsum() - costs < round_budget) & (costs.cumsum() <= remaining)]
            if not 0 < len(dropped) < current.is_kept.sum():
                break
            remaining -= int(costs[: len(dropped)].sum())
            is_kept = current.is_kept.copy()
            is_kept[dropped] = False
            current, round_count = evaluator.evaluate(is_kept), round_count + 1
            if current.unexplained < best.unexplained:
                best, best_round = current, round_count
            advance(1)
    is_row_kept, row_count = questions.mask_kept_rows(best.is_kept), int(labelled.is_selected.sum())
    remedy = "More --rounds" if round_count == rounds and remaining > budget / 10 else "A lower --keep"
    advice = (
        f"{remedy} may reduce it." if best_round or not round_count else "Dropping rows did not reduce it."
    )
    return is_row_kept, BaselineFilterResults(
        rows=row_count,
        kept=row_count - int((~is_row_kept).sum()),
        rounds=best_round,
        at_chance=not best.unexplained,
        rows_left_to_drop=budget - int((~is_row_kept).sum()),
        scores=[ScoreChange(*key, before, best.scores.get(key)) for key, before in first.scores.items()],
        shortfall=f"{evaluator.describe_shortfall(best)} {advice}" if best.unexplained else None,
    )


class _Evaluator:
    """Runs the baselines on subsets of the selected questions, encoding the features once."""

    def __init__(self, labelled: LabelledRows, strict: bool, seed: int) -> None:
        context = BaselineContext(labelled.rows, seed=seed)
        if not context.scorer.definition.is_proportion:
            context = BaselineContext(labelled.rows, seed=seed, metric="exact")
        self._context = context
        context.make_cv_folds()  # raises if the data cannot be cross-validated
        self._strict = strict
        self._chance_model = ChanceModel(context)
        self.questions = QuestionIndex(labelled)
        masks = {name: context.mask_split(name) & labelled.is_selected for name in context.data.splits}
        self._split_masks = {name: mask for name, mask in masks.items() if mask.any()}

    def evaluate(self, is_kept: Mask) -> _Evaluation:
        questions, chance_model = self.questions, self._chance_model
        context = self._context.restrict_labels(questions.mask_kept_rows(is_kept))
        evaluation = _Evaluation(is_kept)
        chance = chance_model.compute_scores(context.labelled)
        question_chance = questions.average_rows(chance)
        kinds = chance_model.row_to_kind[questions.originals]
        for split in self._list_predicted_splits():
            row_scores = {_CHANCE: chance}
            for name, scores, confidences, is_cross_validated in self._run_baselines(context, split):
                row_scores[name], is_scored = scores, ~np.isnan(scores)
                fine_strata = chance_model.row_to_type[questions.originals]
                if confidences is not None:
                    fine_strata = bin_confidences(questions.average_rows(confidences), kinds, is_kept)
                values = questions.average_rows(np.where(is_scored, scores - chance, 0))
                variances = question_chance * (1 - question_chance)
                surplus = Surplus(name, values, variances, kinds, fine_strata)
                evaluation.surpluses.append(surplus)
                # A fold deviates in the opposite direction to the others, which is no bias to remove.
                if not is_cross_validated and chance_model.option_counts.any():
                    evaluation.surpluses.append(
                        surplus.invert(chance_model.option_counts[questions.originals])
                    )
            if _QUESTION_ONLY in row_scores:  # a single remaining group cannot be cross-validated
                is_all_choice = context.has_options[~np.isnan(row_scores[_QUESTION_ONLY])].all()
                majority = row_scores["majority"]
                floor = np.where(np.isnan(majority), np.nan, chance) if is_all_choice else majority
                row_scores[_FLOOR] = floor
                if self._strict:
                    evaluation.surpluses.append(self._compare_with_floor(row_scores[_QUESTION_ONLY] - floor))
            for split_name, mask in self._split_masks.items():
                evaluation.scores |= {
                    (split_name, name): compute_accuracy(scores, rows)
                    for name, scores in row_scores.items()
                    if (rows := mask & context.labelled & ~np.isnan(scores)).any()
                }
        return evaluation

    def describe_shortfall(self, evaluation: _Evaluation) -> str:
        """Return a sentence for each split on which a baseline is not at chance."""
        sentences, scores = [], evaluation.scores
        for split, mask in self._split_masks.items():
            is_kept = evaluation.is_kept & mask[self.questions.originals]
            failed = dict.fromkeys(
                each.name for each in evaluation.surpluses if each.sum_unexplained(is_kept)
            )
            if failed:
                fraction = is_kept.sum() / mask[self.questions.originals].sum()
                values = ", ".join(f"{name} scores {scores[split, name]:.1f}" for name in failed)
                names = (name for name in (_CHANCE, _FLOOR) if (split, name) in scores)
                references = ", ".join(f"{name} {scores[split, name]:.1f}" for name in names)
                sentences.append(
                    f"With {fraction:.1%} of its questions, {split} is not at chance, overall or on some "
                    f"kinds of question: {values} ({references})."
                )
        return " ".join(sentences)

    def _list_predicted_splits(self) -> list[str | None]:
        """Return the values of `split` with which the baselines cover the selected rows as in the audit."""
        is_train = self._context.is_train
        if not is_train.any():
            return [None]
        train = [name for name, mask in self._split_masks.items() if (mask & is_train).any()]
        others = [name for name in self._split_masks if name not in train]
        return [*train, *(others if len(others) < 2 else [None])]

    def _run_baselines(
        self, context: BaselineContext, split: str | None
    ) -> Iterator[tuple[str, Floats, Floats | None, bool]]:
        """Yield each baseline's name, row scores and confidences, and whether it was cross-validated."""
        rows = context.mask_evaluation_rows(split) & context.labelled
        is_held_out = context.is_train.any() and not (rows & context.is_train).any()
        for name, definition in select_baselines(context, split).items():
            is_cross_validated = definition.is_fitted and (definition.is_within_split or not is_held_out)
            # Cross-validation overrates inverted-prior, and the more so the flatter the answers are.
            if definition.counts_as_blind and not (name == "inverted-prior" and is_cross_validated):
                output = predict_with_confidence(context, name, split)
                scores = np.where(rows, score_predictions(context, output["prediction"]), np.nan)
                confidences = output["confidence"].fill_null(0).to_numpy() if output.width > 1 else None
                yield name, scores, confidences, is_cross_validated

    def _compare_with_floor(self, gains: Floats) -> Surplus:
        originals = self.questions.originals
        splits = self._context.row_to_split[originals].astype(np.intp)
        values = self.questions.average_rows(np.nan_to_num(gains))
        return Surplus(_QUESTION_ONLY, values, np.zeros(len(values)), splits, splits, FLOOR_TOLERANCE / 100)
