import numpy as np
import pandas as pd
import polars as pl
import pytest

import vqadata as vd

OPEN_ENDED_ROWS = {
    "question_id": ["1", "2", "3"],
    "question": "What is it?",
    "answers": [["Pizza", "pie", "Pizza"], ["cat", "cat", "dog"], []],
}
MULTIPLE_CHOICE_ROWS = {"question": ["Which?"], "choices": [["Red", "Blue"]], "correct_choice": [1]}


def select_labels(data):
    return data.select(pl.selectors.by_name("answer", "answers", "correct_choice", require_all=False)).rows()


def test_a_new_answer_replaces_the_old_one_in_the_references():
    data = vd.load(pl.DataFrame(OPEN_ENDED_ROWS))
    expected = [("Pasta", ["Pasta", "pie", "Pasta"]), ("dog", ["dog"] * 3), ("tea", ["tea"])]
    corrections = {"question_id": ["1", "2", "3"], "answer": ["Pasta", "dog", "tea"]}
    assert select_labels(data.with_columns(pl.Series("answer", corrections["answer"]))) == expected
    assert select_labels(data.join(pd.DataFrame(corrections))) == expected
    assert select_labels(data.with_columns(answer=pl.lit(None))) == [(None, [])] * 3


def test_editing_references_updates_the_answer():
    data = vd.load(pl.DataFrame(OPEN_ENDED_ROWS))
    upper = data.with_columns(pl.col("answers").list.eval(pl.element().str.to_uppercase()))
    assert upper.select("answer").to_series().to_list() == ["PIZZA", "CAT", None]


def test_editing_choices_updates_the_answer():
    data = vd.load(pl.DataFrame(MULTIPLE_CHOICE_ROWS))
    assert select_labels(data.with_columns(correct_choice=pl.lit(0))) == [("Red", ["Red"], 0)]
    lower = data.with_columns(pl.col("choices").list.eval(pl.element().str.to_lowercase()))
    assert select_labels(lower) == [("blue", ["blue"], 1)]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"answer": pl.lit("Green")}, "differ from the correct choice"),
        ({"choices": pl.col("choices").list.head(1)}, "differ from the correct choice"),
        ({"choices": [["Azul", "red"]]}, "differ from the correct choice"),
        ({"correct_choice": 2}, "out of range"),
        ({"correct_choice": -1}, "out of range"),
        ({"question_id": None}, "non-null string"),
        ({"answers": pl.col("answer")}, "must have type List"),
    ],
)
def test_inconsistent_label_edits_are_rejected(edit, message):
    with pytest.raises(vd.InputError, match=message):
        vd.load(pl.DataFrame(MULTIPLE_CHOICE_ROWS)).with_columns(**edit)


def test_filter_rejects_a_string_condition():
    with pytest.raises(vd.InputError, match="polars expression"):
        vd.load(pl.DataFrame(OPEN_ENDED_ROWS)).filter("answer <> 'cat'")


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        ({"answer": pl.lit("Red")}, ("Red", ["Red"], 0)),
        ({"answer": None}, (None, [], None)),
        ({"answers": [["teal", "teal"]]}, ("Blue", ["teal", "teal"], 1)),
        ({"choices": [["Blue", "Red"]]}, ("Blue", ["Blue"], 0)),
        ({"choices": [["BLUE", "RED"]]}, ("BLUE", ["BLUE"], 0)),
        ({"choices": [["Rojo", "Azul"]]}, ("Azul", ["Azul"], 1)),
        ({"choices": [["Red", "Green", "Blue"]]}, ("Blue", ["Blue"], 2)),
        ({"choices": None}, ("Blue", ["Blue"], None)),
    ],
)
def test_correct_choice_stays_consistent_with_the_answer(edit, expected):
    assert select_labels(vd.load(pl.DataFrame(MULTIPLE_CHOICE_ROWS)).with_columns(**edit)) == [expected]


def test_labelling_an_unlabelled_row_sets_correct_choice():
    data = vd.load(pl.DataFrame(MULTIPLE_CHOICE_ROWS)).with_columns(answer=None)
    assert select_labels(data.with_columns(answer=["Red"])) == [("Red", ["Red"], 0)]
    with pytest.raises(vd.InputError, match="differ from the correct choice"):
        data.with_columns(answer=["zebra"])


def test_a_partial_join_leaves_unmatched_rows_unchanged():
    data = vd.load(pl.DataFrame(OPEN_ENDED_ROWS))
    corrected = data.join(pd.DataFrame({"question_id": [2.0], "answer": ["lynx"], "note": ["checked"]}))
    assert select_labels(corrected) == [select_labels(data)[0], ("lynx", ["lynx", "lynx", "dog"]), (None, [])]
    assert corrected.select("note").to_series().to_list() == [None, "checked", None]


def test_columns_and_masks_may_be_arrays():
    data = vd.load(pl.DataFrame(OPEN_ENDED_ROWS)).with_columns(pl.Series("a", [1, 2, 3]), b=pl.col("a") + 1)
    data = data.with_columns(c=np.arange(3), d=pd.Series([4, 5, 6]), f=[1, 0.5, 2], e="a").filter(
        np.array([True, False, True])
    )
    assert data.select(*"abcdef").rows() == [(1, 2, 0, 4, 1, 1), (3, 4, 2, 6, 3, 2)]
    with pytest.raises(vd.InputError, match="twice"):
        data.with_columns(question_id="question")
