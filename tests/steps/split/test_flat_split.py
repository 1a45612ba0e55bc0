"""The default changing-prior split, attacked by the audit's baselines and by an independent classifier."""

import numpy as np
import polars as pl
import pytest

import vqadata as vd
from tests.factories import find_leaked_values, make_rows
from tests.svm import measure_svm_accuracies
from vqadata.baselines.strongest import measure_blind_score


@pytest.fixture(scope="module")
def flat(sample):
    return vd.split.changing_prior(sample)


def compute_human_score(rows):
    scores = [
        np.mean([min(1, (answers.count(answer) - 1) / 3) for answer in answers])
        for answers in rows["answers"].to_list()
    ]
    return 100 * np.mean(scores)


def test_no_blind_baseline_exceeds_28_on_real_data(flat, sample):
    assert len(flat) == len(sample)
    assert flat.splits["test"] / len(flat) == pytest.approx(0.33, abs=0.02)
    assert not find_leaked_values(flat, "image_id")
    scores = measure_blind_score(flat).scores
    assert {"prior", "inverted-prior", "question-only", "question-only-within"} <= set(scores)
    assert max(scores.values()) <= 28
    validation = vd.score(flat, vd.baseline(flat, "question-only"), split="validation").overall
    assert validation >= scores["question-only"] + 12


def test_humans_score_as_on_a_random_split(flat, sample):
    expected = compute_human_score(vd.split.iid(sample).to_polars("test"))
    assert compute_human_score(flat.to_polars("test")) == pytest.approx(expected, abs=3)


def test_a_linear_svm_is_at_chance_on_yes_no(flat):
    assert measure_svm_accuracies(flat, yes_no=True) == pytest.approx((50, 50), abs=2)


@pytest.mark.full
def test_a_linear_svm_loses_most_of_its_accuracy_on_other_rows(flat, sample):
    accuracies = np.array(
        [measure_svm_accuracies(data, yes_no=False) for data in (flat, vd.split.iid(sample))]
    )
    assert (accuracies[0] <= 0.4 * accuracies[1]).all()


def test_each_yes_no_type_is_balanced_in_test_and_skewed_in_train():
    data = vd.split.changing_prior(vd.load(pl.DataFrame(make_rows(3000))))
    rows = data.to_polars().filter(answer_type="yes/no")
    fractions = rows.group_by("split", "question_type").agg(yes=(pl.col("answer") == "yes").mean())
    assert fractions.filter(split="test")["yes"].to_list() == pytest.approx([0.5, 0.5], abs=0.025)
    assert fractions.filter(split="train")["yes"].min() > 0.6


def test_the_default_is_recorded_by_name_and_rebuilds(tmp_path):
    pl.DataFrame(make_rows(100)).write_csv(tmp_path / "rows.csv")
    data = vd.split.changing_prior(vd.load(tmp_path / "rows.csv"), shift=None)
    assert data.history[-1].options["shift"] == "flat"
    data.save(tmp_path / "out")
    vd.verify(tmp_path / "out", rebuild=True)
