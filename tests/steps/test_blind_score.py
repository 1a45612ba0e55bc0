"""The blind score that every splitter and balancing step records."""

import polars as pl
import pytest

import vqadata as vd
from tests.factories import make_rows
from tests.steps.factories import get_summary, make_dataset, repeat_answers


def score_baseline(data, name, split):
    return vd.score(data, vd.baseline(data, name, split=split), split=split).overall


def test_split_reports_the_strongest_baseline_and_the_floor():
    # The question's last word determines the answer, which the per-type prior cannot see.
    answers = [f"colour{index % 10}" for index in range(600)]
    result = vd.split.iid(make_dataset(answers, question=[f"What is {answer}?" for answer in answers]))
    score = result.results["blind_score"]
    assert score_baseline(result, "prior", "test") < 20
    assert score["before"] == score["after"] == score_baseline(result, "question-only", "test") == 100
    assert score["floor"] == pytest.approx(score_baseline(result, "majority", "test"))
    assert f"Blind score 100.0 -> 100.0, floor {score['floor']:.1f} (on test" in get_summary(result)


def test_split_reports_what_the_inverted_prior_scores():
    # Each question type has one answer in train and the other in test.
    data = make_dataset(["yes", "no"] * 100, question_type=repeat_answers(is_it=100, are_they=100))
    result = vd.split.vqa_cp(data, test=0.5)
    score = result.results["blind_score"]
    assert score["before"] < 65
    assert score["after"] == score_baseline(result, "inverted-prior", "test") == 100
    assert "the prior scores 0.0 and the inverted prior 100.0." in get_summary(result)


def test_random_reference_is_not_the_split_itself():
    score = vd.split.iid(vd.load(make_rows())).results["blind_score"]
    assert score["details"]["before"]["scores"] != score["details"]["after"]["scores"]


def test_splitter_scores_a_split_that_it_made():
    data = vd.load(make_rows(200))
    data = data.with_columns(
        split=pl.when(pl.col("image_id").cast(int) > 150).then(pl.lit("test")).otherwise("split")
    )
    result = vd.split.iid(data, split="train", validation=0.2, test=0)
    assert result.results["blind_score"]["details"]["after"]["split"] == "validation"
    assert list(result.results["diagnostics"]["intervals"]) == ["validation"]


@pytest.mark.parametrize("weights", [False, True])
def test_balancing_is_scored_on_the_kept_or_weighted_rows(weights):
    data = make_dataset(repeat_answers(yes=30, no=10) * 2, split=repeat_answers(train=40, test=40))
    result = vd.balance.priors(data, strength=1, weights=weights, split="test")
    score = result.results["blind_score"]
    assert score["before"] == 75
    assert score["details"]["after"]["scores"]["prior"] == score["floor"] == pytest.approx(50)


def test_balancing_lowers_the_blind_score_of_real_data(sample):
    score = vd.balance.priors(sample.where(pl.int_range(pl.len()) < 4000), strength=1).results["blind_score"]
    assert score["after"] < score["before"]


def test_a_filter_is_reported_beside_random_removal():
    rows = [
        {"image_id": str(n), "question": "Is it red?", "answer": "yes" if n % 5 else "no"} for n in range(400)
    ]
    result = vd.balance.priors(vd.load(rows), strength=1)
    score = result.results["blind_score"]
    assert score["after"] < 65 < 72 < score["random_removal"] < 88
    assert f"Random removal gives {score['random_removal']:.1f}." in get_summary(result)
