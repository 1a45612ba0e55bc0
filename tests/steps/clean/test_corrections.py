import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vqadata as vd
from vqadata.formats.corrections import read_corrections, write_corrections

ROWS = {
    "question_id": ["007", "7", "8", "9"],
    "image_id": ["a", "b", "c", "a"],
    "question": ["How many cats?", "Is it red?", "What is it?", "Count the cats"],
    "question_type": ["how many", "is it", "object", "none of the above"],
    "answers": [["2", "2", "3"], ["yes"], ["cup"], ["2"]],
    "rephrasing_of": [None, None, None, "007"],
}


def apply_corrections(text, tmp_path, rows=ROWS):
    (tmp_path / "fixes.csv").write_text(text)
    return vd.clean.corrections(vd.load(rows), corrections=tmp_path / "fixes.csv")


def test_labels_types_and_variants_follow_a_correction(tmp_path):
    text = "Question ID;Answer;Question;Drop;Reason\n007;4;;;\n7;5;How many dogs?;no;\n8;;;x;blurred\n"
    result = apply_corrections(text, tmp_path)
    assert result.select("question_id", "answers", "answer", "question_type", "answer_type").rows() == [
        ("007", ["4", "4", "3"], "4", "how many", "number"),
        ("7", ["5"], "5", "how many", "number"),
        ("9", ["4"], "4", "none of the above", "number"),
    ]
    assert result.dropped.select("question_id", "step", "reason").rows() == [
        ("8", "clean corrections", "blurred")
    ]
    assert result.results == {"answers": 3, "questions": 1, "dropped": 1, "unchanged": 0, "variants": 1}


@pytest.mark.parametrize("answer", ["dog", "Dog ", "B", "(b)"])
def test_an_answer_selects_the_correct_choice(answer, tmp_path):
    rows = [{"question_id": "1", "question": "Which?", "choices": ["cat", "dog"], "answer": "cat"}]
    result = apply_corrections(f"question_id,answer\n1,{answer}\n", tmp_path, rows)
    assert result.select("answer", "answers", "correct_choice").row(0) == ("dog", ["dog"], 1)
    with pytest.raises(vd.InputError, match=r"record 1.*'cow' is not an option"):
        apply_corrections("question_id,answer\n1,cow\n", tmp_path, rows)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("question_id,answer\n7,no\n07,no", r"fixes.csv.*record 2.*no question_id '07'"),
        (
            "question_id,old_answer,answer\n7,no,maybe",
            "old_answer is 'no', but question_id '7' now has 'yes'",
        ),
        ("question_id,answer,new_answer\n7,no,maybe", "old_answer is 'no'"),
        ("question_id,old_question,drop\n7,Is it?,true", "old_question is 'Is it\\?'"),
        ("question_id,answer\n7,no\n7,maybe", "records 1 and 2"),
        ("question_id,drop\n7,perhaps", "drop 'perhaps'"),
        ("question_id,answer\n,no", "record 1 has no question_id"),
        ("question_id,anwser\n7,no", "one of answer, question and drop"),
    ],
)
def test_invalid_corrections_are_rejected(text, message, tmp_path):
    with pytest.raises(vd.InputError, match=message):
        apply_corrections(text, tmp_path)


def test_a_file_without_records_changes_nothing(tmp_path):
    write_corrections([], tmp_path / "fixes.csv")
    result = vd.clean.corrections(data := vd.load(ROWS), corrections=tmp_path / "fixes.csv")
    assert result.to_polars().equals(data.to_polars())


@given(st.lists(st.text("ab0=+'\",;\n[é", min_size=1).map(str.strip).filter(bool), min_size=1, max_size=3))
def test_written_corrections_are_read_back(tmp_path_factory, answers):
    path = tmp_path_factory.mktemp("corrections") / "fixes.csv"
    rows = pl.DataFrame({"question_id": [f"0{index}" for index in range(len(answers))], "answer": answers})
    write_corrections(rows.clear(), path)
    write_corrections(rows, path)
    assert read_corrections(path).select(rows.columns).equals(rows)


def test_the_writer_does_not_replace_another_table(tmp_path):
    (path := tmp_path / "data.csv").write_text("question_id,image,answer\n1,a.jpg,yes\n")
    with pytest.raises(vd.InputError, match="would lose its columns 'image'"):
        write_corrections([], path)
