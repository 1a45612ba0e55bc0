"""The measurements that `@step` adds to the results of every splitter."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import polars as pl

from vqadata.baselines.answer_index import GroupAnswerIndex
from vqadata.baselines.context import choose_main_split, is_training_split
from vqadata.baselines.strongest import measure_blind_score
from vqadata.bias.random_reference import draw_random_splits
from vqadata.core.dataset import Dataset, Results
from vqadata.core.factorize import Codes, Mask
from vqadata.core.schema import IS_LABELLED, sort_split_names
from vqadata.images.units import SplitGroups, skip_duplicate_detection, units
from vqadata.steps._blind_score import BlindScore, BlindScoreResults, compare_blind_scores
from vqadata.steps._columns import with_values
from vqadata.steps.split._coverage import ItemOccurrences
from vqadata.steps.split._diagnostics import ScoreInterval, SplitDiagnostics, estimate_score_interval


class SplitScoreResults(BlindScoreResults, frozen=True):
    def summary(self) -> list[str]:
        lines = super().summary()
        after = self.blind_score.details.get("after")
        if after and {"prior", "inverted-prior"} <= after.scores.keys():
            lines.append(
                f"On {after.split}, the prior scores {after.scores['prior']:.1f} and the inverted prior "
                f"{after.scores['inverted-prior']:.1f}."
            )
        return lines


class DiagnosticResults(Results, frozen=True):
    diagnostics: SplitDiagnostics

    def summary(self) -> list[str]:
        return self.diagnostics.format_warnings()


def evaluate_split(
    before: Dataset, after: Dataset, options: dict[str, Any], results: dict[str, Any]
) -> list[Results]:
    """Return the `blind_score` and `diagnostics` of a split, unless the step's `results` have them."""
    comparison = _SplitComparison(before, after, options.get("split"), options.get("seed", 0))
    evaluations: list[Results] = []
    if not comparison.sizes:
        return evaluations
    if "blind_score" not in results:
        evaluations.append(SplitScoreResults(comparison.measure_blind_scores()))
    if "diagnostics" not in results:
        coverage: tuple[float | None, float | None]
        if "held_out" in results:  # the step withholds answers by design
            coverage = None, None
        elif "random_answer_coverage" in results:  # the step has applied the tolerance itself
            coverage = results["answer_coverage"], None
        else:
            coverage = comparison.measure_answer_coverage()
        evaluations.append(DiagnosticResults(SplitDiagnostics(comparison.estimate_intervals(), *coverage)))
    return evaluations


class _SplitComparison:
    """Compares the splits that a step made with random splits of its input, in the same proportions."""

    def __init__(self, before: Dataset, after: Dataset, split: str | None, seed: int) -> None:
        # The step has marked the duplicates in `after.images`. If it has not, no image is read for this.
        images = skip_duplicate_detection(after).images
        self._input, self._output = replace(before, images=images), replace(after, images=images)
        self._seed = seed
        self._is_input_row = before.select(IS_LABELLED & before.in_split(split)).to_series()
        is_output_row = IS_LABELLED
        if split is not None:
            input_ids = before.select("question_id").to_series().filter(self._is_input_row)
            is_output_row &= pl.col("question_id").is_in(input_ids.implode())
        #: The split of each output row that the step assigned, and null for the others.
        self._splits = after.select(pl.when(is_output_row).then("split")).to_series()
        sizes = dict(self._splits.drop_nulls().value_counts().iter_rows())
        self.sizes: dict[str, int] = {name: sizes[name] for name in sort_split_names(sizes)}

    def measure_blind_scores(self) -> BlindScore:
        split = choose_main_split(self.sizes)
        measure = partial(measure_blind_score, split=split, seed=self._seed)
        with ThreadPoolExecutor(1) as background:
            pending = background.submit(measure, self._output, groups=self._output_groups)
            names = pl.Series("split", list(self.sizes)).gather(self._random_splits[0])
            reference = with_values(self._input, self._is_input_row.arg_true(), names)
            # With very few groups, a random split can be empty.
            before = measure(reference, groups=self._input_groups) if split in reference.splits else None
        after = pending.result()
        return compare_blind_scores(before, after, "on {split}, random split -> this split")

    def estimate_intervals(self) -> dict[str, ScoreInterval]:
        return {
            name: estimate_score_interval(self._output_groups.row_to_group[self._mask_output(name)])
            for name in self.sizes
            if not is_training_split(name)
        }

    def measure_answer_coverage(self) -> tuple[float | None, float | None]:
        """Return train's coverage of the answers of all test splits, in the output and in random splits."""
        test_splits = [name for name in self.sizes if name.startswith("test")]
        has_questions = self._output.select(pl.col("question").is_not_null().any()).item()
        if "train" not in self.sizes or not test_splits or not has_questions:
            return None, None
        coverage = _index_answers(self._output).compute_coverage(
            self._mask_output("train"), self._mask_output(*test_splits)
        )
        answers = _index_answers(self._input.where(self._is_input_row))
        names = np.array(list(self.sizes))
        is_train, is_test = names == "train", np.isin(names, test_splits)
        coverages = [answers.compute_coverage(is_train[draw], is_test[draw]) for draw in self._random_splits]
        return coverage, float(np.mean(coverages))

    def _mask_output(self, *splits: str) -> Mask:
        return self._splits.is_in(splits).fill_null(False).to_numpy()

    @cached_property
    def _input_groups(self) -> SplitGroups:
        return units(self._input)

    @cached_property
    def _random_splits(self) -> list[Codes]:
        """Several draws, each with an index in `sizes` for every input row that the step pooled."""
        groups = self._input_groups.select_rows(self._is_input_row.to_numpy())
        return draw_random_splits(groups, self.sizes.values(), self._seed)

    @cached_property
    def _output_groups(self) -> SplitGroups:
        same_rows = self._input.select("question_id").equals(self._output.select("question_id"))
        return self._input_groups if same_rows else units(self._output)


def _index_answers(data: Dataset) -> ItemOccurrences:
    index = GroupAnswerIndex.from_dataset(data)
    return ItemOccurrences.from_codes(index.cell_to_answer[index.row_to_cell])
