from collections import Counter
from itertools import combinations

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vqadata as vd
from tests.steps.factories import (
    compute_entropy,
    count_answers,
    get_question_ids,
    make_dataset,
    repeat_answers,
)
from vqadata.errors import InputError

pytestmark = pytest.mark.usefixtures("without_evaluation")


def check_changed_groups(data, result, keeps_ranking):
    """Assert the entropy and ranking guarantees of each changed group, and return their number."""
    before, after = (count_answers(each, "split", "question_type") for each in (data, result))
    changed = [group for group in before if before[group] != after[group]]
    for group in changed:
        old_counts, new_counts = before[group], after[group]
        assert new_counts.keys() == old_counts.keys()
        assert compute_entropy(new_counts) > compute_entropy(old_counts)
        for (a, new_a), (b, new_b) in combinations(
            sorted({(old_counts[answer], new_counts[answer]) for answer in old_counts}), 2
        ):
            assert a < b
            assert new_a < new_b if keeps_ranking else new_a <= new_b
    return len(changed)


@pytest.mark.parametrize("strength", [0.2, 0.9, 1])
def test_entropy_rises_and_ranking_is_kept_on_real_data(sample, strength):
    result = vd.balance.priors(sample, strength=strength)
    assert (
        check_changed_groups(sample, result, keeps_ranking=strength < 1)
        == result.results["changed_groups"]
        > 40
    )
    assert get_question_ids(result) | set(result.dropped["question_id"]) == get_question_ids(sample)
    assert result.dropped.select("step", "reason").unique().rows() == [
        ("balance priors", "its answer is too common in its group")
    ]


@given(st.lists(st.integers(1, 40), min_size=1, max_size=8), st.floats(0, 1), st.floats(0, 1))
def test_guarantees_hold_for_any_counts(counts, strength, tail):
    data = make_dataset(repeat_answers(**{f"x{index}": count for index, count in enumerate(counts)}))
    check_changed_groups(
        data, vd.balance.priors(data, strength=strength, tail=tail), keeps_ranking=strength < 1
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"strength": 0}, (100, 25, 1)),
        ({}, (50, 25, 1)),
        ({"strength": 1}, (25, 25, 1)),
        ({"strength": 1, "tail": 0}, (1, 1, 1)),
    ],
)
def test_rare_answer_does_not_set_the_level(options, expected):
    result = vd.balance.priors(make_dataset(repeat_answers(yes=60, Yes=40, no=25, left=1)), **options)
    assert count_answers(result)[()] == dict(zip(["yes", "no", "left"], expected, strict=True))


def test_weights_flatten_each_group_and_drop_nothing():
    data = make_dataset([*repeat_answers(yes=30, no=10), None])
    result = vd.balance.priors(data, strength=1, weights=True)
    totals = result.to_polars().group_by("answer").agg(pl.col("weight").sum())
    assert dict(totals.rows()) == pytest.approx({"yes": 20, "no": 20, None: 1})
    assert result.results["effective_rows"] == pytest.approx(30)
    with pytest.raises(InputError, match="own column 'weight'"):
        vd.balance.priors(make_dataset(["a", "b"], weight=[70, 80]), weights=True)


def test_each_split_is_smoothed_separately_and_split_limits_the_step():
    data = make_dataset(
        repeat_answers(yes=6, no=2) + repeat_answers(yes=1, no=3), split=repeat_answers(train=8, test=4)
    )
    flat = {("train",): {"yes": 2, "no": 2}, ("test",): {"yes": 1, "no": 1}}
    assert count_answers(vd.balance.priors(data, strength=1), "split") == flat
    result = vd.balance.priors(data, strength=1, split="test")
    assert count_answers(result, "split") == flat | {("train",): {"yes": 6, "no": 2}}


def test_any_columns_form_the_groups():
    data = make_dataset(repeat_answers(yes=3, no=1) + repeat_answers(yes=1, no=3), site=[1] * 4 + [None] * 4)
    assert len(vd.balance.priors(data, strength=1)) == 8
    assert len(vd.balance.priors(data, strength=1, by="question_type+site")) == 4
    with pytest.raises(InputError, match="several values"):
        vd.balance.priors(data, by="answers")


def test_rephrasings_follow_their_original_and_unpaired_rows_drop_first():
    data = make_dataset(
        repeat_answers(yes=8, no=2) * 2,
        rephrasing_of=[None] * 10 + [str(index) for index in range(10)],
        pair_id=["p", "q", *[None] * 6, "p", "q", *[None] * 10],
    )
    assert get_question_ids(vd.balance.priors(data, strength=1)) == {
        "0",
        "1",
        "8",
        "9",
        "10",
        "11",
        "18",
        "19",
    }


def test_skew_favours_one_answer_in_train_and_validation_alike():
    answers = (
        repeat_answers(yes=44, no=40, left=2) + repeat_answers(yes=4, no=6) + repeat_answers(yes=5, no=5)
    )
    data = make_dataset(answers, split=repeat_answers(train=86, validation=10, test=10))
    assert count_answers(vd.balance.skew(data), "split") == {
        ("train",): Counter(yes=44, no=20, left=2),
        ("validation",): Counter(yes=4, no=3),
        ("test",): Counter(yes=5, no=5),
    }
