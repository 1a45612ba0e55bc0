import json
from collections import Counter

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vqadata as vd
from tests.steps.factories import make_dataset
from vqadata.errors import InputError

pytestmark = pytest.mark.usefixtures("without_evaluation")

ANIMALS = ["cat", "dog", "owl", "bee", "eel"]


def make_choice_dataset(choices, gold, **columns):
    answers = [
        None if position is None else options[position]
        for options, position in zip(choices, gold, strict=True)
    ]
    return make_dataset(answers, choices=choices, correct_choice=gold, **columns)


@given(st.lists(st.tuples(st.integers(1, 5), st.sampled_from(["train", "test"])), min_size=1, max_size=60))
def test_positions_become_even_and_each_question_keeps_its_options_and_answer(rows):
    sizes, splits = zip(*rows, strict=True)
    data = make_choice_dataset([ANIMALS[:size] for size in sizes], [0] * len(rows), split=splits)
    result = vd.balance.choices(data).to_polars()
    for size, (options, gold, answer) in zip(
        sizes, result["choices", "correct_choice", "answer"].rows(), strict=True
    ):
        assert sorted(options) == sorted(ANIMALS[:size])
        assert options[gold] == answer == "cat"
    for (size, _), stratum in result.group_by(pl.col("choices").list.len(), "split"):
        counts = [(stratum["correct_choice"] == position).sum() for position in range(size)]
        assert max(counts) - min(counts) <= 1


ORDER_DEPENDENT_OPTIONS = """both A and B|Both (A) and (C).|A and B|A, B, and C|a & b|
Neither A nor B|B or C|Option A|All of the above|none of the above.|
All the above|None of these|None of the other options|Same as B|A和B|
以上都不对|All of the above are correct|All options are wrong|A and B are correct|None of the answers"""
INDEPENDENT_OPTIONS = """a cat and a dog|above|above the table|both|none|A|Vitamin A|black and white|
a or an|one below zero|both hands|all of the dogs|the answer is a dog|Plan B|two above the door|I and you"""


@pytest.mark.parametrize(
    ("options", "is_skipped"), [(ORDER_DEPENDENT_OPTIONS, True), (INDEPENDENT_OPTIONS, False)]
)
def test_options_that_refer_to_others_are_skipped(options, is_skipped):
    choices = [["cat", "dog", "owl", option.strip()] for option in options.split("|")]
    result = vd.derive.circular(make_choice_dataset(choices, [0] * len(choices)))
    rotated = set(result.to_polars().get_column("rotation_of", default=[]))
    assert [
        row_choices[-1] for index, row_choices in enumerate(choices) if (str(index) in rotated) == is_skipped
    ] == []
    if is_skipped:
        assert vd.balance.choices(result).select("choices").to_series().to_list() == choices


def test_other_questions_compensate_for_skipped_ones():
    fixed = ["cat", "dog", "owl", "all of the above"]
    questions = ["Which?"] * 39 + ["Which?\nA. cat\nB. dog\nC. owl\nD. bee"]
    data = make_choice_dataset([fixed] * 8 + [ANIMALS[:4]] * 32, [3] * 8 + [0] * 32, question=questions)
    result = vd.balance.choices(data)
    assert result.results["after"] == {"4": [10, 10, 10, 10]}
    assert result.results["order_matters"] == 9
    assert Counter(result.to_polars()["correct_choice"]) == dict.fromkeys(range(4), 10)
    assert result.to_polars()["choices"][-1].to_list() == ANIMALS[:4]
    assert result.results["before"] == {"4": [32, 0, 0, 8]}


def test_relevance_moves_with_its_option_and_other_rows_stay():
    gold, splits = [0] * 9 + [None], ["train"] * 3 + ["test"] * 7
    data = make_choice_dataset([ANIMALS] * 10, gold, relevance=[[1.0, 0.5, 0.2, 0.1, 0.0]] * 10, split=splits)
    rows = vd.balance.choices(data, split="test").select("choices", "relevance").rows()
    assert [options != ANIMALS for options, _ in rows] == [False] * 3 + [True] * 6 + [False]
    assert len({frozenset(zip(*row, strict=True)) for row in rows}) == 1


def test_circular_writes_every_rotation_once():
    data = make_choice_dataset([ANIMALS[:3], ["yes", "no"], ANIMALS[:2]], [0, 1, None])
    result = vd.derive.circular(data)
    assert result.select("question_id", "rotation_of", "choices", "correct_choice", "answer").rows()[3:] == [
        ("0-r1", "0", ["dog", "owl", "cat"], 2, "cat"),
        ("1-r1", "1", ["no", "yes"], 0, "no"),
        ("0-r2", "0", ["owl", "cat", "dog"], 1, "cat"),
    ]
    for step in (vd.derive.circular, vd.balance.choices):
        assert step(result).to_polars().equals(result.to_polars())


def test_fixed_letter_scores_zero_under_circular_scoring(cli, tmp_path):
    vd.derive.circular(make_choice_dataset([ANIMALS[:4]] * 4, [0] * 4)).save(tmp_path / "data")
    rows = vd.load(tmp_path / "data").select("question_id", "answer")
    for answer, expected in (("A", 0), ("cat", 100)):
        rows.with_columns(answer=pl.lit(answer)).write_json(tmp_path / "p.json")
        cli("score", tmp_path / "data", "--predictions", tmp_path / "p.json", "--json", tmp_path / "s.json")
        assert json.loads((tmp_path / "s.json").read_text())["figures"]["circular"] == expected


def test_invalid_input_is_rejected():
    with pytest.raises(InputError, match="multiple-choice"):
        vd.balance.choices(make_dataset(["cat"]))
    with pytest.raises(InputError, match="100 options"):
        vd.derive.circular(make_choice_dataset([list(map(str, range(100)))], [0]))
