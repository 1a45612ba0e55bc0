import polars as pl
import pytest

import vqadata as vd
from vqadata.metrics.choice import UNREADABLE, OptionTable

OPTIONS = ["red", "dark red", "a blue one", "None of the above"]
REPLIES = {
    "B": 1,
    "b": 1,
    "(C)": 2,
    " D. ": 3,
    "A": 0,
    "Dark Red.": 1,
    "blue one": 2,
    "The answer is (B)": 1,
    "The answer is B.": 1,
    "the answer is (c)": 2,
    "Answer: D": 3,
    "**Answer:** C": 2,
    "The correct answer is option C": 2,
    "The answer is B because (A) is too light.": 1,
    "Option A is wrong, so the answer is C": 2,
    "B. dark red": 1,
    "B.dark red": 1,
    "C) a blue one": 2,
    "A. red\nIt is not dark.": 0,
    "I would pick D": 3,
    "It is **B**": 1,
    "<answer>C</answer>": 2,
    "so \\boxed{D}": 3,
    "答案是B": 1,
    "Let me look.\n\nC": 2,
    "It is not A or B. The answer is D as far as I see": 3,
    "The answer is C the third": 2,
    "A dark red car": 1,
    "The answer is a blue one": 2,
    "The answer is A blue one": 2,
    "I think that it is red": 0,
    "It is not red, it is dark red": 1,
    "It's not a blue one but red": 0,
    "It is not (A). I choose C": 2,
    "The car that is not moving is red.": 0,
    "I can't see it clearly \N{EM DASH} it looks red": 0,
    "I'm not 100% sure - probably red": 0,
    "<think>The answer is C... no, wait.</think>\nB": 1,
    "(C) a blue one is incorrect. (B) dark red is correct.": 1,
    "Option C is wrong. Option B is correct.": 1,
    "The answer is (B) because the first is wrong": 1,
    "(A) is too light. (C) is blue. Therefore, B.": 1,
    '```json\n{"answer": "B"}\n```': 1,
    "B</s>": 1,
    "ASSISTANT: B<|im_end|>": 1,
    "B is correct": 1,
    "The answer is B and the others are wrong.": 1,
    "(B) as the first is incorrect": 1,
    "A is wrong. C is wrong. B is right.": 1,
    "B. dark red. Car A is right of the bus.": 1,
    "I don't think A is correct. It is dark red.": 1,
    "It does not appear that the car is a blue one; it is red.": 0,
    "Either A or B is correct.": UNREADABLE,
    "I cannot determine whether it is red.": UNREADABLE,
    "The picture does not show a car that is red.": UNREADABLE,
    "<think>It may be (A)": UNREADABLE,
    "I don't think it is red": UNREADABLE,
    "I can't tell whether it is red": UNREADABLE,
    "It's neither a blue one, nor red.": UNREADABLE,
    "It can't be (A).": UNREADABLE,
    "It is not red": UNREADABLE,
    "It isn't dark red": UNREADABLE,
    "Not option B": UNREADABLE,
    "E": UNREADABLE,
    "": UNREADABLE,
    "A or B": UNREADABLE,
    "The answer is (A) or (B)": UNREADABLE,
    "red or a blue one": UNREADABLE,
    "A cat": UNREADABLE,
    "I cannot tell": UNREADABLE,
    "bored": UNREADABLE,
    "1": UNREADABLE,
}


def make_choice_dataset(choices, gold_positions):
    rows = pl.DataFrame({"choices": choices, "correct_choice": gold_positions, "question": "Which?"})
    return vd.load(rows.with_row_index("question_id").with_columns(image_id="question_id"))


def test_letters_texts_and_sentences_are_parsed():
    options = OptionTable(make_choice_dataset([OPTIONS] * len(REPLIES), [0] * len(REPLIES)))
    assert (
        dict(zip(REPLIES, options.parse_replies(pl.Series(list(REPLIES))).tolist(), strict=True)) == REPLIES
    )


def test_an_option_may_contain_a_negation():
    options = OptionTable(make_choice_dataset([["sure", "not sure"]] * 2, [0, 0]))
    assert options.parse_replies(pl.Series(["I am not sure about it", "I am sure about it"])).tolist() == [
        1,
        0,
    ]


def test_chinese_replies_are_parsed():
    replies = {"B。": 1, "（C）": 2, "B、深红色": 1, "答案：C": 2, "答案是B选项": 1, "我选A。": 0}  # noqa: RUF001
    replies |= {
        "它是深红色的": 1,
        "它不是红色": UNREADABLE,
        "答案是A或B": UNREADABLE,
        "红色或蓝色": UNREADABLE,
    }
    options = OptionTable(
        make_choice_dataset([["红色", "深红色", "蓝色"]] * len(replies), [0] * len(replies))
    )
    assert (
        dict(zip(replies, options.parse_replies(pl.Series(list(replies))).tolist(), strict=True)) == replies
    )


def test_unreadable_replies_are_wrong_and_counted():
    result = vd.score(
        make_choice_dataset([OPTIONS] * 4, [1] * 4), dict(enumerate(["B", "dark red", "A", "Sorry"]))
    )
    assert (result.metric, result.overall, result.figures) == ("choice", 50, {"unreadable": 1})
    assert "'Sorry'" in result.notes[0]


@pytest.mark.parametrize("replies", [["A", "B", "B"], ["B", "dog", "dog"]])
def test_an_option_that_is_a_letter_is_read_as_the_other_replies_are(replies):
    data = make_choice_dataset([["B", "A"], ["cat", "dog"], ["cat", "dog"]], [0, 1, 1])
    assert vd.score(data, dict(enumerate(replies))).overall == 100


def test_a_repeated_option_is_correct_at_both_positions():
    assert (
        vd.score(make_choice_dataset([["cat", "dog", "cat"]] * 2, [2, 2]), {0: "cat", 1: "A"}).overall == 100
    )


def test_circular_accuracy_requires_every_rotation():
    rotations = [["x", "y"], ["y", "x"]] * 2
    data = make_choice_dataset(rotations, [0, 1, 0, 1]).with_columns(
        rotation_of=pl.Series([None, "0", None, "2"])
    )
    always_first = vd.score(data, dict.fromkeys(range(4), "A"))
    assert (always_first.overall, always_first.figures["circular"]) == (50, 0)
    assert vd.score(data, dict(enumerate("ABAA"))).figures["circular"] == 50


def test_real_choices_are_read_in_every_style(real_data_directory):
    data = vd.load(real_data_directory / "a_okvqa" / "aokvqa_v1p0_val.json.gz")
    rows = data.select("question_id", "answer", "correct_choice").rows()
    for style in ("{text}", "{letter}", "The answer is ({letter}).", "{letter}. {text}"):
        predictions = {id: style.format(text=text, letter="ABCD"[gold]) for id, text, gold in rows}
        assert vd.score(data, predictions).overall == 100, style
    first = 100 * sum(gold == 0 for _, _, gold in rows) / len(rows)
    assert vd.score(data, {id: "A" for id, _, _ in rows}).overall == pytest.approx(first, abs=0.2)


def test_unreadable_blind_replies_are_counted():
    data = make_choice_dataset([OPTIONS] * 3, [0] * 3)
    result = vd.score(data, dict.fromkeys("012", "A"), blind={"0": "A", "1": "I cannot see it", "2": "B"})
    assert result.figures["unreadable"] == 0
    assert "Unreadable replies without the image: 1." in str(result)
