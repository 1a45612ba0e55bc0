from dataclasses import replace

import polars as pl
import pytest

import vqadata as vd
from tests.blind import predict_baseline
from vqadata.text.normalise import normalised


def make_dataset(*answers):
    rows = [
        {"question": "What is it?", "image_id": str(index), "answers": references}
        for index, references in enumerate(answers)
    ]
    return vd.load(rows)


@pytest.fixture(scope="module")
def derived(sample):
    return vd.derive.choices(sample)


def test_each_answer_is_a_distractor_three_times_per_correct_use(derived, sample):
    rows = derived.to_polars()
    assert len(rows) > 0.85 * sample.select((pl.col("answer_type") != "yes/no").sum()).item()
    assert len(rows) + len(derived.dropped) == len(sample)
    assert rows["choices"].list.get(rows["correct_choice"]).equals(rows["answer"], check_names=False)
    options = rows.explode("choices").group_by("choice_fold", answer="choices").agg(options=pl.len())
    counts = options.join(
        rows.group_by("choice_fold", "answer").len(), on=["choice_fold", "answer"], how="left"
    )
    assert (counts["options"] == 4 * counts["len"].fill_null(0)).all()
    assert rows["correct_choice"].unique_counts().n_unique() == 1


def test_no_distractor_is_a_reference(derived):
    rows = derived.select("question_id", "choices", "answers")
    options, references = (
        rows.select("question_id", text=name).explode("text") for name in ("choices", "answers")
    )
    options, references = (
        frame.with_columns(normalised(frame["text"])).unique() for frame in (options, references)
    )
    assert len(options) == 4 * len(rows)
    assert len(options.join(references, on=["question_id", "text"])) == len(rows)


@pytest.mark.full
def test_choices_only_is_at_chance_whatever_its_folds(derived):
    is_correct = predict_baseline(derived, "choices-only", seed=7) == derived.select("answer").to_series()
    assert abs(100 * is_correct.mean() - 25) < 3


def test_distractors_are_relevant_to_the_question(derived):
    colors = derived.to_polars().filter(question_type="what color is the")["choices"].explode()
    assert (
        colors.str.contains(
            "white|black|red|blue|green|brown|yellow|gr[ae]y|orange|pink|silver|purple|tan"
        ).mean()
        > 0.9
    )


def test_parts_plurals_and_synonyms_are_not_offered_together():
    for one, other in [(["dog"], ["dogs"]), (["tennis"], ["playing tennis"]), (["gray"], ["Grey"])]:
        with pytest.raises(vd.InputError, match="2 different answers"):
            vd.derive.choices(make_dataset(one, other), count=2)
    with pytest.raises(vd.InputError):
        vd.derive.choices(make_dataset(["sofa"], ["couch"], ["couch", "couch", "sofa"]), count=2)
    assert len(vd.derive.choices(make_dataset(["sofa"], ["table"]), count=2)) == 2


def test_a_question_that_names_its_options_is_dropped():
    questions = [("Is it wet or dry?", "dry"), ("What is it?", "cat"), ("What is it?", "dog")]
    data = vd.derive.choices(
        vd.load([{"question": q, "answer": a, "image_id": a} for q, a in questions]), count=2
    )
    assert data.dropped.select("image_id", pl.col("reason").str.contains("either-or")).rows() == [
        ("dry", True)
    ]


def test_sets_stay_inside_a_split_and_ignore_row_order(demo):
    data = vd.split.iid(demo)
    rows = vd.derive.choices(data, count=3).to_polars().sort("question_id")
    assert (
        rows.group_by("split", "choices").agg(pl.col("correct_choice").mean())["correct_choice"].eq(1).all()
    )
    reversed_result = vd.derive.choices(replace(data, questions=data.questions.reverse()), count=3)
    assert reversed_result.to_polars().sort("question_id").equals(rows)


def test_other_splits_and_existing_choices_are_unchanged(demo):
    data = vd.split.iid(demo)
    first = vd.derive.choices(data, count=2, split="test")
    assert first.splits["train"] == data.splits["train"]
    both = vd.derive.choices(first, count=3)
    assert both.to_polars("test").equals(first.to_polars("test"))
    assert set(both.to_polars("train")["choices"].list.len()) == {3}


@pytest.mark.parametrize("answers", [[["yes"], ["no"]] * 4, [["cat"]] * 8, [["cat"]], [[]] * 8])
def test_data_without_enough_answers_is_explained(answers):
    with pytest.raises(vd.InputError, match="Add questions"):
        vd.derive.choices(make_dataset(*answers))
