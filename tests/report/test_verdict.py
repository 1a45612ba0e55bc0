"""The sentences of the verdict, and the measures behind them."""

import pytest

import vqadata as vd
from tests.factories import make_rows
from tests.report.samples import make_answer_dataset
from vqadata.report.card import render_card_section


def get_level(audit, prefix):
    (finding,) = (finding for finding in audit.verdict if finding.text.startswith(prefix))
    return finding.level


def test_the_headline_the_blind_measure_and_the_card_include_split_aware_baselines():
    audit = vd.audit(make_answer_dataset(trainval=["yes"] * 18 + ["no"] * 2, test=["no"] * 54 + ["yes"] * 6))
    headline = "The best blind model scores 90.0 on test, where a constant answer scores 10.0."
    assert audit.verdict[0].text == headline
    assert "scores 90.0 on test" in render_card_section(audit)
    assert audit.over({"blind": 89, "floor": 10}) == ["blind is 90 on test, over the limit of 89."]
    assert get_level(audit, "Knowing how test was built gains 80.0 points") == "warning"
    assert audit.shortcuts.mined_on == "trainval"


def test_a_flat_test_split_gets_no_warning():
    audit = vd.audit(make_answer_dataset(train=["yes"] * 160 + ["no"] * 40, test=["yes", "no"] * 100))
    assert audit.verdict[0].text.endswith("scores 50.0 on test, where a constant answer scores 50.0.")
    assert get_level(audit, "Knowing how test was built gains nothing") == "good"
    assert get_level(audit, "Priors change") == "good"
    assert {finding.level for finding in audit.verdict} == {"note", "good"}


def test_every_test_split_gets_its_blind_score():
    data = make_answer_dataset(train=["yes"] * 20, test_a=["no"] * 30, test_b=["yes"] * 15 + ["no"] * 5)
    headline, other = vd.audit(data).verdict[:2]
    assert headline.text.startswith("The best blind model scores 100.0 on test_a,")
    assert other.text == "The best blind model scores 75.0 on test_b."
    within = vd.score(data, vd.baseline(data, "prior", cross_validate=True))
    assert (within.overall, within.splits) == (90, ["test_a", "test_b"])


@pytest.mark.parametrize("seed", [0, 1])
def test_the_random_reference_is_never_the_audited_split(seed):
    audit = vd.audit(vd.split.iid(vd.load(make_rows()), seed=seed), only="priors", seed=seed)
    prior = audit.priors.splits["test"]
    low, high = prior.random_shift_range
    assert low < prior.random_shift < high
    assert prior.shift not in (low, prior.random_shift, high)
    assert f"against {low:.2f} to {high:.2f} for random splits" in audit.verdict[0].text
    assert get_level(audit, "Priors learned on train carry over") == "warning"


def test_noise_is_not_reported_as_a_gain_or_a_shift():
    balanced = vd.audit(make_answer_dataset(train=["yes", "no"] * 20))
    assert balanced.baselines.values("train")["inverted-prior"] >= 60
    assert get_level(balanced, "That is inverted-prior, which cross-validation overrates") == "note"
    small = vd.audit(make_answer_dataset(train=["yes"] * 11 + ["no"] * 9, test=["yes"] * 4 + ["no"] * 6))
    assert small.baselines.values("test")["inverted-prior"] == 60
    assert get_level(small, "Knowing how test was built") == "note"
    assert "Priors change" not in str(small)


def test_distinct_answers_have_no_priors_to_compare():
    audit = vd.audit(make_answer_dataset(train=map(str, range(50)), test=map(str, range(50, 99))))
    assert get_level(audit, "Too few answers recur") == "note"


def test_one_patient_is_too_few_for_a_blind_model():
    rows = [{"image_id": str(n), "question": "Is it?", "answer": "yes", "patient_id": "P"} for n in range(9)]
    assert vd.audit(rows).verdict[-1].text.startswith("No blind model was fitted")
    assert "No blind model" not in str(vd.audit(rows, only="priors"))
