from collections import Counter, defaultdict

import polars as pl
import pytest

import vqadata as vd
from tests.factories import make_rows, write_json
from vqadata.bias.duplicate_rows import find_duplicate_rows


def load_rows(*rows):
    defaults = {"image_id": "a", "question": "What is it?", "split": "train"}
    return vd.load([defaults | {"question_id": str(number)} | row for number, row in enumerate(rows)])


def get_reasons(data):
    return dict(data.dropped.select("question_id", "reason").iter_rows())


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ("majority", {"1": "repeats row 0", "2": "contradicts row 0"}),
        ("keep", {"1": "repeats row 0"}),
        ("drop", {"0": "contradicts row 2", "1": "contradicts row 2", "2": "contradicts row 0"}),
    ],
)
def test_contradictions_follow_the_policy(policy, expected):
    data = load_rows({"answer": "2"}, {"answer": "Two", "question": "what  is it"}, {"answer": "3"})
    assert get_reasons(vd.clean.duplicates(data, contradictions=policy)) == expected


def test_result_equals_a_plain_calculation_and_leaves_the_audit_nothing():
    rows = make_rows(150)
    groups = defaultdict(Counter)
    for row in rows:
        row["image_id"] = str(int(row["image_id"]) % 7)
        groups[row["image_id"], row["question"]][row["answer"]] += 1
    expected = []
    for key, counts in groups.items():
        (answer, count), *others = counts.most_common(2)
        if not others or count > others[0][1]:
            expected.append((*key, answer))
    data = vd.load(rows)
    cleaned = vd.clean.duplicates(data)
    assert sorted(cleaned.select("image_id", "question", "answer").rows()) == sorted(expected)
    before, after = (vd.audit(each, only="leakage").defects for each in (data, cleaned))
    contradicting_count = sum(counts.total() for counts in groups.values() if len(counts) > 1)
    assert (
        before.contradicting.rows
        == find_duplicate_rows(data)["is_contradicting"].sum()
        == contradicting_count
        > 0
    )
    assert (after.repeated.rows, after.contradicting.rows) == (0, 0)


def test_evaluation_row_is_kept_and_unlabelled_rows_are_ignored():
    data = load_rows({"answer": None}, {"answer": "x"}, {"answer": "x", "split": "test"}, {"answer": None})
    assert get_reasons(vd.clean.duplicates(data)) == {"1": "repeats row 2"}
    assert not len(vd.clean.duplicates(data, split="train").dropped)


@pytest.mark.parametrize(
    "rows",
    [
        [{"answer": "x", "hint": "first"}, {"answer": "y", "hint": "second"}],
        [
            {"answer": "x", "image_id": None, "video": "a.mp4"},
            {"answer": "y", "image_id": None, "video": "b.mp4"},
        ],
        [{"answer": "x", "choices": ["x", "y"]}, {"answer": "x", "choices": ["y", "x"]}],
        [{"answer": "big red bus " * 4}, {"answer": "wide busy street " * 4}],
    ],
)
def test_rows_with_another_context_or_description_are_kept(rows):
    assert len(vd.clean.duplicates(load_rows(*rows))) == 2


def test_conversation_is_dropped_only_if_all_of_it_is_repeated(tmp_path):
    def make_record(number, *texts):
        messages = [{"from": ("human", "gpt")[index % 2], "value": text} for index, text in enumerate(texts)]
        return {"id": number, "image": "a.jpg", "conversations": messages}

    texts = ["Who is it?", "a boy", "Why?", "short"]
    records = [
        make_record(1, *texts),
        make_record(2, *texts),
        make_record(3, "Is it day?", "yes", "Why?", "sun"),
    ]
    cleaned = vd.clean.duplicates(vd.load(write_json(tmp_path / "mix.json", records)))
    assert get_reasons(cleaned) == {"2-1": "repeats row 1-1", "2-2": "repeats row 1-2"}


def test_variants_follow_their_original():
    data = load_rows(
        {"answer": "x"},
        {"answer": "x"},
        {"answer": "y"},
        {"answer": "x", "question": "What is that?", "rephrasing_of": "1"},
        {"answer": "y", "question": "What is this?", "rephrasing_of": "2"},
    )
    cleaned = vd.clean.duplicates(data)
    assert cleaned.select("question_id", pl.col("rephrasing_of")).rows() == [("0", None), ("3", "0")]
