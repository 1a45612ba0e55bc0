import json
from dataclasses import replace

import polars as pl
import pytest

import vqadata as vd


def load_version(*rows):
    names = ("question_id", "image_id", "answer", "split")
    return vd.load([dict(zip(names, row, strict=True)) | {"question": f"Item {row[0]}?"} for row in rows])


@pytest.fixture
def old():
    return load_version(
        ("1", "a", "cat", "train"), ("2", "b", "dog", "train"), ("3", "c", "secret", "test"),
        ("4", "d", "cow", "test"), ("5", "e", "hen", "train"),
    )  # fmt: skip


@pytest.fixture
def new():
    return load_version(
        ("6", "f", "fox", "train"), ("4", "d", "cow", "test"), ("3", "c", "hidden", "test"),
        ("2", "b", "dog", "test"), ("1", "a", "lynx", "train"),
    )  # fmt: skip


def test_the_command_lists_rows_with_old_and_new_values(old, new, cli, tmp_path):
    old.save(tmp_path / "old")
    new.save(tmp_path / "new")
    stdout = cli("diff", tmp_path / "old", tmp_path / "new", "--json", tmp_path / "diff.json").stdout
    result = json.loads((tmp_path / "diff.json").read_text())
    lists = [result[key] for key in ("added", "removed", "changed", "moved", "comparable")]
    assert lists == [["6"], ["5"], ["1", "3"], ["2"], False]
    assert result["changes"]["answers"][0] == {"question_id": "1", "old": ["cat"], "new": ["lynx"]}
    assert (result["splits"]["test"]["common"], result["splits"]["test"]["in_old_train"]) == (1, 1)
    for line in ("1: 'cat' -> 'lynx'", "2: train -> test", "Scores on test cannot be compared"):
        assert line in stdout


def test_row_order_train_rows_and_other_columns_leave_scores_comparable(old):
    edited = old.filter(pl.col("question_id") != "1").with_columns(weight=1, question_type=pl.lit("other"))
    result = vd.diff(old, replace(edited, questions=edited.questions.reverse()))
    assert (result.comparable, result.added_columns, list(result.changes)) == (
        True,
        ["weight"],
        ["question_type"],
    )
    assert vd.diff(old.with_columns(level=7), old.with_columns(level=pl.lit("7"))).changed == []


def test_new_options_image_content_or_metric_make_scores_incomparable(old):
    assert not vd.diff(old, old.with_columns(choices=pl.concat_list("answer", pl.lit("sun")))).comparable
    assert not vd.diff(old.with_metadata(metric="exact"), old.with_metadata(metric="anls")).comparable
    first, second = (old.with_image_columns({"image_id": ["c"], "sha256": [digest]}) for digest in "01")
    assert (vd.diff(first, second).changed, vd.diff(first, second).comparable) == (["3"], False)


def test_the_card_lists_changes_but_no_hidden_answer(old, new, tmp_path):
    vd.export(new, tmp_path / "hub", to="hub", previous=old, hide_answers="test")
    card = (tmp_path / "hub" / "README.md").read_text()
    assert "| Item 1? | answer | cat | lynx |" in card
    assert "| test | 2 | 0 | 0 | 1 | 0 | 1 | 3 |" in card
    assert "secret" not in card
    assert "| hidden |" not in card
    with pytest.raises(vd.InputError, match="withheld answers"):
        vd.export(new, tmp_path / "next", to="hub", previous=tmp_path / "hub")


def test_combining_split_datasets_never_leaks_silently(old, cli, caplog, tmp_path):
    leaking, harmless = load_version(("7", "c", "ant", "train")), load_version(("7", "c", "ant", "test"))
    for combine in (vd.load, vd.Dataset.concat):
        caplog.clear()
        combine(old, harmless)
        assert "leakage" not in caplog.text
        combine(old, leaking)
        assert "leakage: 2 rows, such as '3', '7'" in caplog.text
    old.save(tmp_path / "old")
    leaking.select("question", "answer", "image_id").write_csv(tmp_path / "train.csv")
    arguments = "import", tmp_path / "old", tmp_path / "train.csv", "-o", tmp_path / "out"
    assert "split extend" in cli(*arguments, code=2).stderr
    assert "leakage" in cli(*arguments, "--allow-leakage").stderr
