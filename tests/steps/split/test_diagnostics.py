"""What every splitter reports about split size and answer coverage."""

import pytest
from scipy.stats import binomtest

import vqadata as vd
from tests.factories import compute_reference_coverage, group_rows_by_split, make_rows
from tests.steps.factories import get_summary, make_dataset


def test_small_split_is_reported_with_its_interval():
    data = make_dataset(["yes", "no"] * 1000, image_id=[str(index // 4) for index in range(2000)])
    result = vd.split.iid(data)
    row_margin, group_margin = (
        100 * (binomtest(size // 2, size).proportion_ci(method="wilson").high - 0.5) for size in (140, 36)
    )
    interval = result.results["diagnostics"]["intervals"]["validation"]
    assert (interval["rows"], interval["groups"]) == (140, 35)
    assert interval["row_margin"] == pytest.approx(row_margin, abs=0.01)
    assert interval["group_margin"] == pytest.approx(group_margin, abs=0.25)
    summary = get_summary(result)
    assert "Too small to choose models on: validation has 140 rows in 35 groups" in summary
    assert "test has" not in summary
    assert "split k-fold" in summary
    assert "Too small" not in get_summary(vd.split.iid(data, validation=0.2))


def test_many_rows_in_few_groups_are_too_small():
    data = make_dataset(["yes", "no"] * 1000, patient_id=[index // 100 for index in range(2000)])
    assert "test has 1,000 rows in 10 groups" in get_summary(vd.split.iid(data, validation=0, test=0.5))


def test_missed_answer_coverage_is_reported():
    result = vd.split.vqa_cp(vd.load(make_rows()))
    splits = group_rows_by_split(result)
    _, coverage = compute_reference_coverage(splits["train"], splits["test"])
    assert result.results["diagnostics"]["answer_coverage"] == pytest.approx(coverage)
    assert f"missed its tolerance of 5 points: train covers {coverage:.1%}" in get_summary(result)
    assert f"{1 - coverage:.1%} of test rows have an answer that never occurs" in get_summary(result)


@pytest.mark.parametrize("method", ["iid", "unseen_answers"])
def test_coverage_is_not_reported_if_it_is_met_or_waived_by_design(method):
    summary = get_summary(getattr(vd.split, method)(vd.load(make_rows())))
    assert "tolerance" not in summary
    assert "never occurs" not in summary
