"""Balancing and deriving leave no row or column that contradicts another."""

import polars as pl
import pytest

import vqadata as vd
from tests.factories import write_json
from tests.steps.factories import make_dataset

OPTIONS = ["1", "12", "a cat.", "dog (small)"]


def format_prompt(options):
    lines = (f"({letter}) {option}" for letter, option in zip("ABCD", options, strict=True))
    return "Give the option letter, e.g., A, B, C, D.\nChoices:\n" + "\n".join(lines)


def make_quiz(options=OPTIONS, **columns):
    return make_dataset([options[0]] * 8, choices=[options] * 8, **{k: [v] * 8 for k, v in columns.items()})


@pytest.mark.parametrize("reorder", [vd.balance.choices, vd.derive.circular])
def test_passthrough_columns_follow_the_options(reorder):
    data = make_quiz(
        prompt=format_prompt(OPTIONS), gold_letter="(A)", solution_number=1, difficulty=1,
        option_lengths=list(map(len, OPTIONS)), metadata={"task": "math"},
    )  # fmt: skip
    rows = reorder(data).to_polars()
    assert rows["correct_choice"].n_unique() == 4
    for row in rows.iter_rows(named=True):
        assert row["prompt"] == format_prompt(row["choices"])
        assert row["gold_letter"] == f"({'ABCD'[row['correct_choice']]})"
        assert (row["solution_number"], row["difficulty"]) == (row["correct_choice"] + 1, 1)
        assert row["option_lengths"] == list(map(len, row["choices"]))


@pytest.mark.full
@pytest.mark.parametrize(
    "columns",
    [
        {"options": list("ABCDE")},
        {"options": ["(c)", "(a)", "(b)", "none"]},
        {"options": ["Point A", "Point B", "Point C"]},
        {"notes": "So the answer is A."},
        {"prompt": "Pick one of: " + ", ".join(OPTIONS)},
        {"turns": [{"text": format_prompt(OPTIONS)}]},
    ],
)
def test_options_keep_an_order_that_cannot_be_updated(columns):
    data = make_quiz(**columns)
    assert vd.balance.choices(data).select("choices").equals(data.select("choices"))


@pytest.mark.full
@pytest.mark.parametrize("method", ["priors", "skew", "blind"])
def test_an_unlabelled_counterfactual_is_dropped_with_its_original(method):
    answers = ["red", "red", "red", "blue"] * 30
    data = make_dataset(
        answers + [None] * 120, counterfactual_of=[None] * 120 + list(map(str, range(120))),
        question=["What color is the rose?"] * 240,
    )  # fmt: skip
    rows = getattr(vd.balance, method)(data).to_polars()
    assert len(rows) < 240
    assert set(rows["counterfactual_of"].drop_nulls()) == set(rows.drop_nulls("answer")["question_id"])


@pytest.mark.full
@pytest.mark.parametrize(
    ("answers", "pair_count"),
    [
        (["CT", "CT scan"], 0),
        (["X-ray", "xr - plain film"], 0),
        (["ct w/contrast (iv)", "CT with IV contrast"], 0),
        (["ICU", "intensive care unit"], 0),
        (["CT scan", "MRI scan"], 1),
        (["fracture", "no fracture"], 1),
        (["lung", "left lung", "right lung"], 1),
    ],
)
def test_equivalent_answers_are_not_paired(answers, pair_count):
    assert vd.derive.pairs(make_dataset(answers)).results["pairs"] == pair_count


def test_objects_too_small_to_see_are_not_counted(tmp_path):
    boxes = [(1, 3), (1, 90), (2, 40), (2, 40)]
    instances = {
        "images": [{"id": 1, "file_name": "000000000001.jpg", "width": 640, "height": 480}],
        "annotations": [
            {"id": n, "image_id": 1, "category_id": category, "bbox": [n, 5, side, side], "iscrowd": 0}
            for n, (category, side) in enumerate(boxes)
        ],
        "categories": [{"id": 1, "name": "bicycle"}, {"id": 2, "name": "dog"}],
    }
    data = vd.load(write_json(tmp_path / "instances_train2017.json", instances))
    assert vd.derive.counting_questions(data, zero_share=0).select("counted", "answer").rows() == [
        ("dog", "2")
    ]
    assert (
        len(vd.derive.counting_questions(data, zero_share=0, min_area=0).filter(pl.col("answer") == "2")) == 2
    )
    with pytest.raises(vd.InputError, match="No new unambiguous"):
        vd.derive.scene_questions(data, template="count")
