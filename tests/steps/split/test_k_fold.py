from collections import Counter

import polars as pl
import pytest

import vqadata as vd
from tests.factories import get_split_assignment, make_rows
from tests.steps.factories import count_answers, get_summary, make_dataset, repeat_answers
from vqadata.steps.split import k_fold


def compute_max_answer_gap(data):
    overall = count_answers(data)[()]
    return max(
        abs(counts[answer] / counts.total() - overall[answer] / overall.total())
        for counts in count_answers(data, "fold").values()
        for answer in overall
    )


@pytest.mark.parametrize(("folds", "greedy_group_count"), [(2, 1000), (5, 1000), (7, 1000), (5, 200)])
def test_folds_are_grouped_and_balanced(folds, greedy_group_count, monkeypatch):
    monkeypatch.setattr(k_fold, "_MAX_GREEDY_GROUPS", greedy_group_count)
    data = vd.load(pl.DataFrame(make_rows()).with_columns(patient_id=pl.col("image_id").cast(int) % 300))
    result = vd.split.k_fold(data, folds=folds)
    rows = result.to_polars()
    assert rows.group_by("patient_id").agg(pl.col("fold").n_unique())["fold"].max() == 1
    sizes = Counter(rows["fold"])
    assert [sizes[fold] for fold in range(folds)] == result.results["fold_sizes"]
    assert max(sizes.values()) - min(sizes.values()) <= 3
    gap = compute_max_answer_gap(result)
    assert result.results["max_answer_gap"] == pytest.approx(gap)
    assert gap < compute_max_answer_gap(data.with_columns(fold=pl.col("patient_id") % folds)) / 2
    assert get_split_assignment(result) == get_split_assignment(data)


def test_single_row_groups_are_stratified_exactly():
    data = make_dataset(repeat_answers(yes=50, no=25, left=5))
    result, reseeded = vd.split.k_fold(data), vd.split.k_fold(data, seed=1)
    assert list(count_answers(result, "fold").values()) == [{"yes": 10, "no": 5, "left": 1}] * 5
    assert not result.select("fold").equals(reseeded.select("fold"))


def test_only_the_selected_labelled_rows_and_their_variants_get_a_fold():
    data = make_dataset(
        ["a", "b", None, None, "c"],
        rephrasing_of=[None, None, "1", None, None],
        split=repeat_answers(train=4, test=1),
    )
    first, second, *others = vd.split.k_fold(data, folds=2, split="train").select("fold").to_series()
    assert {first, second} == {0, 1}
    assert others == [second, None, None]


def test_answers_that_no_other_fold_has_are_reported():
    result = vd.split.k_fold(make_dataset(["yes"] * 10 + [f"thing{index}" for index in range(10)]))
    assert result.results["diagnostics"]["answer_coverage"] == 0.5
    assert "50.0% of test rows have an answer that never occurs in train" in get_summary(result)
    assert "split k-fold" not in get_summary(result)


@pytest.mark.parametrize(
    ("columns", "message"),
    [({"image_id": list("aabbcc")}, "only 3 groups.*5 folds"), ({"fold": [1] * 6}, "own column 'fold'")],
)
def test_invalid_input_is_rejected(columns, message):
    with pytest.raises(vd.InputError, match=message):
        vd.split.k_fold(make_dataset(["yes", "no"] * 3, **columns))


def test_command_writes_folds_that_can_be_replaced(cli, tmp_path):
    pl.DataFrame(make_rows(30)).write_csv(tmp_path / "rows.csv")
    cli("split", "k-fold", tmp_path / "rows.csv", "-o", tmp_path / "five")
    cli("split", "k-fold", tmp_path / "five", "--folds", 3, "-o", tmp_path / "three")
    assert set(vd.load(tmp_path / "five").to_polars()["fold"]) == set(range(5))
    assert set(vd.load(tmp_path / "three").to_polars()["fold"]) == set(range(3))
