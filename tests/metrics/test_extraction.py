import csv
import json
from dataclasses import replace

import polars as pl
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import vqadata as vd
from tests.factories import write_json
from vqadata.metrics.scorer import Scorer, score_rows
from vqadata.text.normalise import STABLE_LETTERS, normalise_answer

COLOURS = ["red", "blue", "green", "white"]
# (options, reply, the selected option or None)
CHOICE_CASES = [
    (COLOURS, "A. red\nB. blue\nC. green\nD. white\n\n**B**", "blue"),
    (COLOURS, "A. red - incorrect\nB. blue - correct\nC. green - incorrect\nD. white - incorrect", "blue"),
    (COLOURS, "A. red\nB. blue\nC. green\nD. white\n\nThe best match is:\nC. green", "green"),
    (COLOURS, "We can rule out (A). The car is blue.", "blue"),
    (COLOURS, "Answer: A. Wait, I misread the image.\nAnswer: B", "blue"),
    (COLOURS, "The answer is A. Actually, it is green.", "green"),
    (COLOURS, "The answer is (B).\n\nQuestion: And the bus?\nAnswer: (D)", "blue"),
    (COLOURS, "Antwort: B", "blue"),
    (COLOURS, "La respuesta correcta es C.", "green"),
    (COLOURS, "正確答案為 B", "blue"),
    (COLOURS, "정답: B", "blue"),
    (COLOURS, "정답은 D입니다.", "white"),
    (COLOURS, "### Answer\n\nD", "white"),
    (COLOURS, "Answer: \\( \\text{B} \\)", "blue"),
    (COLOURS, "The red one is idle, so we look further.\n\nAnswer: \\(C\\)", "green"),
    (COLOURS, "B. blue, from 500 B.C.E.", "blue"),
    (COLOURS, "The blue car is larger than the red car.", "blue"),
    (COLOURS, "A. red is incorrect", None),
    (COLOURS, "(A), (B) and (D) are incorrect", None),
    (COLOURS, "There is no red car in the picture.", None),
    (COLOURS, "A. red\nB. blue\nC. green\nD. white", None),
    (COLOURS, "(A) red (C) green", None),
    (COLOURS, "A red van is in front. The colour of the car cannot be determined.", None),
    (COLOURS, "The van is red. Answer: purple", None),
    (["Bruno", "Ada"], "It looks like Bruno's kettle.", "Bruno"),
    (["II", "I", "III"], "I'm sorry. I can't read carvings.", None),
    (["S. aureus", "E. coli", "x", "y", "z"], "The answer is E. coli", "E. coli"),
    (["Jar A", "Jar B"], "Jar A holds more than Jar B.", "Jar A"),
    (["Moth", "Snake"], "Moths would be most affected.", "Moth"),
    (["yes", "no"], "A: No, it is not.", "no"),
    (["yes", "no"], "There is no way to tell.", None),
    (["$\\frac{2}{7}$", "$\\frac{3}{7}$"], "\\frac{3}{7}", "$\\frac{3}{7}$"),
    (["$14$", "$14\\sqrt{2}$"], "14", "$14$"),
    (["$\\sqrt{17}$", "$\\sqrt{23}$"], "\\boxed{\\sqrt{23}}", "$\\sqrt{23}$"),
    (["30°", "60°"], "Subtracting 30 from 90, the angle is 60 degrees.", "60°"),
]
# (reference, reply, whether it is correct)
OPEN_CASES = [
    ("yes", "Yes, the gate is open.", True),
    ("no", "No, the lamp is off.", True),
    ("no", "No image was attached, so I cannot tell.", False),
    ("no", "There is no dog in the image.", True),
    ("yes", "There is a dog on the sofa.", True),
    ("yes", "There is a cat, and it might be chasing a dog.", False),
    ("yes", "Yes or no, depending on the breed.", False),
    ("true", "yes", True),
    ("12", "The answer is 12.", True),
    ("12", "The rod is twelve inches long.", True),
    ("12", "4 + 8 = 12", True),
    ("12", "The answer is 12 because 3 rows have 4 each.", True),
    ("12", "It is either 12 or 13.", False),
    ("12", "It is not 12.", False),
    ("12", "more than 12", False),
    ("12", "-12", False),
    ("12", "12:30", False),
    ("12", "Answer: 12. Wait, that is wrong. Answer: 14", False),
    ("12", "Sorry, I cannot read the 12 labels.", False),
    ("0", "There are no dogs.", True),
    ("two", "There are 2 dogs.", True),
    ("0.5", "So the slope is \\boxed{0.5}", True),
    ("0.5", "\\boxed{\\dfrac{1}{2}}", True),
    ("0.45", "It is about 45%.", True),
    ("1200", "It costs $1,200 in total.", True),
    ("5 cm", "The length is 5 cm.", True),
    ("5 cm", "The length is 5 mm.", False),
    ("007", "7", False),
    ("4,2", "42", False),
    ("(B)", "The second image fits best, so the answer is B.", True),
    ("(B)", "A or B", False),
    ("red", "<think>It could be blue.</think> red", True),
    ("red", "<think>It could be red.", False),
    ("red", "The car is red.", True),
    ("red", "The car is not red.", False),
    ("red", "Final answer: **Red**", True),
    ("৩", "৩", True),
    ("7", "\N{FULLWIDTH DIGIT SEVEN}", True),
    ("قطة", "\u200fقطة", True),
    ("काला", "काला।", True),
]


def make_dataset(question="Is there a dog?", **columns):
    rows = pl.DataFrame(columns).with_row_index("question_id")
    return vd.load(rows.with_columns(question=pl.lit(question), image_id="question_id"))


def score_one(record, reply, **options):
    return vd.score(make_dataset(**{name: [value] for name, value in record.items()}), {0: reply}, **options)


def test_the_selected_option_is_extracted():
    options, replies, expected = zip(*CHOICE_CASES, strict=True)
    scorer = Scorer(make_dataset(choices=options, correct_choice=[0] * len(options)))
    actual = scorer.extract_answers(pl.Series(replies))
    assert dict(zip(replies, actual, strict=True)) == dict(zip(replies, expected, strict=True))


def test_open_answers_are_extracted():
    references, replies, expected = zip(*OPEN_CASES, strict=True)
    scores = score_rows(make_dataset(answer=references), pl.Series(replies), "exact")
    assert [case for case, score in zip(OPEN_CASES, scores, strict=True) if score != case[2]] == []
    assert scores.sum() == sum(expected)


def test_equivalent_expressions_match():
    references = ["2\\sqrt{2}", "x^2 + 1", "x^2 + 1", "2-1"]
    replies = ["\\boxed{\\sqrt{8}}", "Answer: $1 + x^{2}$", "Answer: $x^2 - 1$", "3-2"]
    assert score_rows(make_dataset(answer=references), pl.Series(replies)).tolist() == [1, 1, 0, 0]


def test_replies_in_the_language_of_the_dataset_are_read():
    data = make_dataset("¿Cuántos perros hay?", answer=["sí", "no", "2", "1"])
    replies = pl.Series(["Sí, hay un perro.", "Sí, claro.", "Hay dos perros.", "No veo un perro."])
    assert score_rows(data, replies).tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize("reply", ["<think>It could be shut.</think> open all day", "open  all\nday"])
def test_anls_ignores_reasoning_and_spacing(reply):
    assert score_one({"answer": "open all day"}, reply, metric="anls").overall == 100


def test_a_blank_reply_matches_no_reference():
    assert score_one({"answers": ["a"] * 9 + ["b"]}, "").overall == 0


def test_long_answers_are_compared_after_normalisation():
    text = "The pump by the mill is broken, and two men are repairing it. " * 3
    replies = pl.Series(
        [f"<think>No.</think>{text.upper().replace('TWO', '2')}", text.replace("mill", "hill")]
    )
    assert score_rows(make_dataset(answer=[text] * 2), replies).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("metric", "record"), [("vqa", {"answers": ["yes"] * 10}), ("gqa", {"answer": "yes"})]
)
def test_official_rules_stay_exact_and_report_the_normalised_score(metric, record):
    for reply in ("Yes", "Yes, there is a dog."):
        result = score_one(record, reply, metric=metric)
        assert (result.overall, result.figures["normalised"]) == (0, 100)
    assert "normalised" not in score_one(record, "yes", metric=metric).figures


def test_items_and_as_written(cli, tmp_path):
    make_dataset(answer=["12", "yes", "no"]).save(tmp_path / "data")
    replies = {"0": "The answer is 12.", "1": "=I am sorry, I cannot tell.", "2": "no"}
    arguments = "score", tmp_path / "data", "--predictions", write_json(tmp_path / "run.json", replies)
    result = json.loads(cli(*arguments, "--items", tmp_path / "items.csv", "--json", "-").stdout)
    assert result["figures"] == {"extracted": 1, "unreadable": 1}
    with (tmp_path / "items.csv").open() as file:
        items = [(row["reply"], row["extracted_answer"], float(row["score"])) for row in csv.DictReader(file)]
    assert items == [(replies["0"], "12", 1), ("'" + replies["1"], "", 0), ("no", "no", 1)]
    assert json.loads(cli(*arguments, "--as-written", "--json", "-").stdout)["overall"] == pytest.approx(
        100 / 3
    )


@pytest.mark.parametrize(
    ("reply", "options"),
    [
        ("x1=100, y1=50, x2=150, y2=100", {}),
        ('{"ymin": 50, "xmin": 100, "ymax": 100, "xmax": 150}', {}),
        ("Object 1 is at [100, 50, 150, 100].", {"box_format": "xyxy"}),
        ("125 75 50 50", {"box_format": "cxcywh"}),
        ("[250, 200, 500, 300]", {"box_format": "yxyx", "box_scale": 1000}),
    ],
)
def test_boxes_follow_the_stated_convention(reply, options):
    data = make_dataset(answer=["mug"]).with_columns(box=pl.lit([100.0, 50.0, 50.0, 50.0]))
    data = replace(data, images=data.images.with_columns(width=500, height=200))
    assert vd.score(data, {0: reply}, metric="iou", **options).figures["mean_iou"] == pytest.approx(100)


def test_box_errors_and_notes_name_the_option():
    record = {"answer": "mug", "box": [100, 100, 50, 50]}
    assert (
        "With --box-format xyxy, the score is 100.00."
        in score_one(record, "100 100 150 150", metric="iou").notes
    )
    with pytest.raises(vd.InputError, match="needs image sizes"):
        score_one(record, "0 0 1 1", metric="iou", box_scale=1)
    with pytest.raises(vd.InputError, match="box format"):
        score_one(record, "0 0 1 1", metric="iou", box_format="corners")


FRAGMENTS = [
    *"AB(){}[]\\$*:.,=-^/% \n01\x02٣²√是", "answer is", "\\boxed", "\\frac", "\\sqrt", "\\text{",
    "<think>", "</think>", "not ", "yes", "A: ", "red", " or ", "is wrong", "e99", "9^99",
    "Therefore", "\nQuestion:", "twenty", "sorry",
    "\N{LATIN SMALL LETTER LONG S}ix", "F\N{LATIN CAPITAL LETTER I WITH DOT ABOVE}VE",
]  # fmt: skip
REPLIES = st.lists(st.sampled_from(FRAGMENTS), max_size=12).map("".join)


@settings(max_examples=5, derandomize=True, deadline=None, phases=[Phase.generate])
@given(st.lists(REPLIES, min_size=60, max_size=60))
def test_any_reply_gets_a_score(replies):
    answers = ["yes", "12", "(B)", "red", "red", "1/2"] * 10
    choices = [None, None, None, None, COLOURS, ["1/2", "\\sqrt{2}"]] * 10
    data = make_dataset(answer=answers, choices=choices)
    for metric in ("mixed", "mathvista", "mmmu", "relaxed"):
        scores = score_rows(data, pl.Series(replies), metric)
        assert ((scores >= 0) & (scores <= 1)).all()


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*FRAGMENTS, *"PmB", "maam", "somebody'd", "the "]), max_size=8).map("".join))
def test_normalisation_keeps_the_counts_of_stable_letters(text):
    for letter in STABLE_LETTERS:
        assert normalise_answer(text).count(letter) == text.lower().count(letter)
