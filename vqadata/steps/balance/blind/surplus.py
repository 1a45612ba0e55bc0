"""Selecting the questions whose removal brings a predictor down to chance, and no lower."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vqadata.core.factorize import Codes, Mask, combine_codes
from vqadata.core.hashing import hash_text, uniform
from vqadata.steps._labelled_rows import LabelledRows

type Floats = NDArray[np.float64]

#: A predictor is at chance if its surplus is within this fraction of the questions, or one standard error.
_TOLERANCE = 0.01
#: A fine stratum this many standard errors above chance is filtered even if other strata offset it.
_SIGNIFICANT_ERRORS = 3
_MIN_BIN_SIZE, _MAX_BINS = 100, 10


class QuestionIndex:
    """Maps the selected rows to questions. A question is an original with its rephrasings and rotations.

    Questions are ordered by the hash of their id, so that row order affects no sum and no tie.
    """

    def __init__(self, labelled: LabelledRows, rows: Mask | None = None) -> None:
        self._rows = np.flatnonzero(labelled.is_selected if rows is None else rows)
        originals, row_to_original = np.unique(labelled.row_to_original[self._rows], return_inverse=True)
        hashes = hash_text(labelled.get_column("question_id").gather(originals))
        order = np.argsort(hashes)
        self._hashes, self._row_to_question = hashes[order], np.argsort(order)[row_to_original]
        self._row_to_original = labelled.row_to_original
        #: The row of each question's original.
        self.originals: Codes = originals[order]
        #: The number of rows that are dropped with each question.
        self.row_counts: Codes = np.bincount(labelled.row_to_original)[self.originals]

    def __len__(self) -> int:
        return len(self.originals)

    def average_rows(self, row_values: Floats | Mask) -> Floats:
        sums = np.bincount(self._row_to_question, row_values[self._rows])
        return np.asarray(sums / np.bincount(self._row_to_question)).round(9)

    def mask_kept_rows(self, is_kept: Mask) -> Mask:
        """Return the mask of the labelled rows that remain if only the questions `is_kept` do."""
        is_row_kept = np.ones(len(self._row_to_original), np.bool_)
        is_row_kept[self.originals] = is_kept
        return is_row_kept[self._row_to_original]

    def draw_uniform(self, seed: int, purpose: str) -> Floats:
        return uniform(self._hashes, seed, f"balance blind {purpose}")


@dataclass(frozen=True)
class Surplus:
    """A predictor's score minus chance on each question, with the strata in which it must sum to zero."""

    #: The name of the predictor.
    name: str
    values: Floats
    #: The variance of each value, if the predictor guesses.
    variances: Floats
    coarse_strata: Codes
    #: These must not depend on the gold answer. Each is within one coarse stratum.
    fine_strata: Codes
    tolerance: float = _TOLERANCE

    def invert(self, option_counts: Codes) -> Surplus:
        """Return the surplus of selecting any option except the predicted one."""
        scale = (option_counts > 1) / (option_counts - 1).clip(1)
        return replace(self, values=-self.values * scale, variances=self.variances * scale**2)

    def sum_unexplained(self, is_kept: Mask) -> float:
        """Return the kept questions' surplus in the strata that exceed their margins; 0 means at chance."""
        return float(max(sums.sum() for sums in self._sum_significant(is_kept)))

    def rank_questions(self, is_kept: Mask, draws: Floats) -> Floats:
        """Return for each question the fraction of its stratum's surplus that is gone once it is dropped.

        Dropping all that rank below 1 reaches chance. The others rank at infinity. Questions are taken at
        random within a stratum: taking the most confident would push that kind of question below chance.
        """
        values = self.values * is_kept
        coarse_quotas, fine_quotas = self._sum_significant(is_kept)
        fine_to_coarse = np.zeros(len(fine_quotas), np.intp)
        fine_to_coarse[self.fine_strata] = self.coarse_strata
        fine_sums = np.bincount(self.fine_strata, values).clip(0)
        fractions = coarse_quotas / np.bincount(fine_to_coarse, fine_sums).clip(1e-9)
        quotas = np.maximum(fine_quotas, fine_sums * fractions[fine_to_coarse])

        candidates = np.flatnonzero((values > 0) & (quotas[self.fine_strata] > 0))
        candidates = candidates[np.argsort(draws[candidates] / values[candidates], kind="stable")]
        table = pl.DataFrame({"stratum": self.fine_strata[candidates], "value": values[candidates]})
        midpoints = table.select(pl.col("value").cum_sum().over("stratum") - pl.col("value") / 2)
        ranks = np.full(len(values), np.inf)
        ranks[candidates] = midpoints.to_series().to_numpy() / quotas[self.fine_strata[candidates]]
        return np.where(ranks < 1, ranks, np.inf)

    def _sum_significant(self, is_kept: Mask) -> tuple[Floats, Floats]:
        """Return the surplus of each coarse and each fine stratum, or 0 where it is within the margin."""

        def sum_strata(strata: Codes, error_count: int) -> Floats:
            errors = np.sqrt(np.bincount(strata, self.variances * is_kept))
            margins = np.maximum(error_count * errors, self.tolerance * np.bincount(strata, is_kept))
            sums = np.bincount(strata, self.values * is_kept).round(6)
            return np.where(sums > margins, sums, 0.0)

        return sum_strata(self.coarse_strata, 1), sum_strata(self.fine_strata, _SIGNIFICANT_ERRORS)


def select_drops(
    surpluses: list[Surplus],
    questions: QuestionIndex,
    is_kept: Mask,
    fraction: float,
    seed: int,
    purpose: str,
) -> Codes:
    """Return the questions that remove `fraction` of each surplus, ordered so that a prefix is stratified.

    The largest surplus is first, and each of the others is measured on the questions that remain.
    """
    ranks = np.full(len(questions), np.inf)
    for surplus in sorted(surpluses, key=lambda each: -each.sum_unexplained(is_kept)):
        draws = questions.draw_uniform(seed, f"{purpose} {surplus.name}")
        new_ranks = surplus.rank_questions(is_kept & np.isinf(ranks), draws)
        # One question may hold more than `fraction` of a small surplus.
        limit = max(fraction, new_ranks.min())
        ranks = np.minimum(ranks, np.where(new_ranks <= limit, new_ranks, np.inf))
    return np.argsort(ranks, kind="stable")[: np.isfinite(ranks).sum()]


def bin_confidences(confidences: Floats, strata: Codes, is_kept: Mask) -> Codes:
    """Divide each of `strata` into quantiles of its kept questions' confidence. Ties share a bin."""
    table = pl.DataFrame({"stratum": strata, "confidence": confidences.round(5), "is_kept": is_kept})
    confidence = pl.when("is_kept").then("confidence")
    bin_count = (confidence.count() // _MIN_BIN_SIZE).clip(1, _MAX_BINS)
    bins = ((confidence.rank("min") - 1).cast(pl.Int64) * bin_count // confidence.count()).over("stratum")
    return combine_codes(strata, table.select(bins.fill_null(0)).to_series().to_numpy())
