import numpy as np
import polars as pl

from vqadata.core.dataset import Dataset, Results
from vqadata.core.factorize import Codes
from vqadata.core.indexing import scatter_values
from vqadata.errors import InputError, format_count
from vqadata.images.units import SplitGroups, units
from vqadata.metrics.score import get_slice_columns
from vqadata.steps.sample.representative.evaluation import (
    SubsetError,
    SubsetScorer,
    evaluate_on_held_out_models,
)
from vqadata.steps.sample.representative.sampler import GroupSampler
from vqadata.steps.step import OpenFraction, step

_SCORE_SCALE = 1000
# A column divides the strata only if its combinations get this many sampled groups on average.
_MIN_GROUPS_PER_CATEGORY = 4


class RepresentativeResults(Results, frozen=True):
    questions: int
    selected: int
    stratified_by: list[str]
    models: int
    held_out_models: int
    trials: int
    representative: SubsetError
    random: SubsetError

    def summary(self) -> list[str]:
        def format_error(error: SubsetError) -> str:
            tau = "" if error.kendall_tau is None else f", Kendall's tau {error.kendall_tau:.2f}"
            return f"mean absolute error {error.mean_absolute_error:.2f} points{tau}"

        return [
            f"Selected {self.selected:,} of {format_count(self.questions, 'question')}, stratified by "
            f"{', '.join(self.stratified_by)}.",
            f"With {self.held_out_models} of {self.models} models held out, in {self.trials} trials:",
            f"  this method: {format_error(self.representative)}",
            f"  a random subset: {format_error(self.random)}",
        ]


@step
def representative(
    data: Dataset, *, fraction: OpenFraction, split: str | None = None, seed: int = 0
) -> Dataset:
    """Draw a subset, stratified by difficulty, on which models score as they do on all rows.

    Run `enrich item-statistics` first. Rows are ordered by split, slice, gold option and difficulty, and cut
    into equal strata. Each stratum gives one question, with its rotations and group, chosen so that the
    known models' scores are preserved. The error on held-out models is reported beside a random subset's.

    Args:
        fraction: The fraction of the questions to keep.
    """
    is_candidate = _select_candidates(data, split)
    rows = data.where(is_candidate)
    model_scores = rows.select("model_scores").to_series()
    if (model_counts := model_scores.list.len()).n_unique() > 1:
        raise InputError("model_scores differs in length between rows. Run `enrich item-statistics` again.")
    scores = model_scores.list.to_array(model_counts[0]).to_numpy().T.astype(np.float64)
    groups = units(data, by_image=False).select_rows(is_candidate.to_numpy())
    if not (sample_size := round(fraction * len(groups))):
        raise InputError(
            f"--fraction {fraction:g} of {format_count(len(groups), 'split group')} selects none."
        )
    columns, category_codes = _encode_categories(rows, groups, sample_size)
    sampler = GroupSampler(groups.keys, groups.sizes, category_codes, sample_size)
    totals = [np.bincount(groups.row_to_group, np.rint(_SCORE_SCALE * row)) for row in scores]
    group_scores = np.column_stack(totals).astype(np.int64)
    is_selected = sampler.draw_representative(group_scores, seed)[groups.row_to_group]
    scorer = SubsetScorer(rows, scores)
    evaluation = evaluate_on_held_out_models(sampler, group_scores, groups.row_to_group, scorer, seed)
    results = RepresentativeResults(
        questions=len(is_selected),
        selected=int(is_selected.sum()),
        stratified_by=[*columns, "difficulty"],
        models=len(scores),
        held_out_models=evaluation.held_out_count,
        trials=evaluation.trial_count,
        representative=evaluation.representative,
        random=evaluation.random,
    )
    is_kept = scatter_values(pl.Series(is_selected), is_candidate.arg_true(), len(data))
    reason = (
        pl.when(~is_kept).then(pl.lit("not in the representative subset"))
        .when(data.in_split(split) & ~is_candidate).then(pl.lit("no item statistics"))
    )  # fmt: skip
    return data.drop(data.select("split").select(reason).to_series()).reporting(results)


def _select_candidates(data: Dataset, split: str | None) -> pl.Series:
    if isinstance(data.questions.collect_schema().get("model_scores"), pl.List):
        is_candidate = data.select(data.in_split(split) & (pl.col("model_scores").list.len() > 1)).to_series()
        if is_candidate.any():
            return is_candidate.fill_null(False)
    raise InputError(
        f"No question{f' of {split}' if split else ''} has item statistics. First run "
        "`vqadata enrich item-statistics SOURCE --predictions DIR -o OUT`."
    )


def _encode_categories(rows: Dataset, groups: SplitGroups, sample_size: int) -> tuple[list[str], Codes]:
    """Return the columns that divide the strata, and each group's rank among their combinations."""
    # Models prefer some option positions, or yes to no, so the gold one predicts who is correct.
    gold_column = "correct_choice" if "correct_choice" in rows.columns else "answer"
    candidates = list(dict.fromkeys(["split", *get_slice_columns(rows), gold_column]))
    table = rows.select("question_id", pl.selectors.by_name(candidates).cast(pl.String))
    table = table.with_columns(__group=groups.row_to_group).sort("__group", "question_id")
    table = table.filter(pl.col("__group").is_first_distinct())
    columns: list[str] = []
    codes = np.zeros(len(groups), np.intp)
    for name in candidates:
        ranks = table[name].rank("dense").fill_null(0).to_numpy()
        combinations, refined = np.unique_inverse(codes * (len(groups) + 1) + ranks)
        is_coarse = name == "split" or len(combinations) * _MIN_GROUPS_PER_CATEGORY <= sample_size
        if is_coarse and len(combinations) > codes.max() + 1:
            columns, codes = [*columns, name], refined
    return columns, codes
