from pathlib import Path

import numpy as np
import polars as pl
import pytest

import vqadata as vd
from vqadata.core.hashing import uniform
from vqadata.steps.derive.caption_questions.grammar import generate_caption_questions


def make_caption_dataset(*caption_lists):
    rows = pl.DataFrame(
        {"question": "", "image_id": list(map(str, range(len(caption_lists)))), "answers": caption_lists}
    )
    return vd.load(rows).with_columns(question=pl.lit(None, pl.String)).with_metadata(metric="cider")


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        (
            "A black cat sleeps in a sink.",
            {
                "What color is the cat?": "black",
                "What is sleeping in the sink?": "cat",
                "Where is the black cat sleeping?": "sink",
            },
        ),
        (
            "TWO MEN FLYING KITES ON THE BEACH",
            {
                "How many men are flying kites?": "two",
                "What are the men flying?": "kites",
                "Where are the men flying kites?": "beach",
            },
        ),
        (
            "A herd of sheep grazing on a hill",
            {"What is grazing on the hill?": "sheep", "Where are the sheep grazing?": "hill"},
        ),
        ("A man eating a hot dog", {"What is the man eating?": "hot dog"}),
        ("A red and white bus", {}),
        ("A red bus passing a blue bus", {}),
        ("A brown bear", {}),
        ("A white woman in a suit", {}),
        ("A dog is not on the bed", {}),
        ("A boy holding a bat and a ball", {}),
        ("A fruit stand in a market", {}),
        ("Ein Hund im Park", {}),
        ("", {}),
        ("a group of", {}),
        ("red and", {}),
    ],
)
def test_captions_give_these_questions_and_no_others(caption, expected):
    assert {question.text: question.answer for question in generate_caption_questions(caption)} == expected


def test_inconsistent_questions_are_excluded_and_caption_rows_are_dropped():
    data = vd.derive.caption_questions(
        make_caption_dataset(["A red bus.", "A blue bus."], ["A red car.", "a red car"])
    )
    assert data.select("image_id", "question", "answer").rows() == [("1", "What color is the car?", "red")]
    assert (data.results["disputed"], len(data.dropped), data.metadata.metric) == (1, 2, None)


@pytest.mark.full
def test_repeats_are_limited_on_real_captions(real_data_directory):
    source = vd.load(real_data_directory / "karpathy" / "coco_karpathy_val.json.gz")
    rows = vd.derive.caption_questions(source, max_repeats=3, max_share=0.3).to_polars()
    assert set(rows["question_type"]) == {"object", "number", "color", "location"}
    assert rows.group_by("question", "answer").len()["len"].max() == 3
    assert (
        rows.group_by("question_type").agg(pl.col("answer").unique_counts().max() / pl.len())["answer"].max()
        <= 0.3
    )


@pytest.mark.full
def test_the_model_labelled_sample_is_still_what_the_rules_give(real_data_directory):
    """A model judged each question against its caption. After changing the rules, draw and label afresh."""
    labels = pl.read_csv(Path(__file__).parents[1] / "data" / "caption_question_model_labels.csv")
    derived = vd.derive.caption_questions(
        vd.load(real_data_directory / "karpathy" / "coco_karpathy_test.json.gz")
    )
    ids = derived.select("question_id").to_series()
    assert ids[np.argsort(uniform(ids, 1, "caption labels"))[:100]].equals(labels["question_id"])
    assert (labels["label"] == "good").sum() >= 85


def test_captions_that_give_nothing_are_an_error():
    for derive in (vd.derive.caption_questions, vd.derive.blanks):
        with pytest.raises(vd.InputError, match="1 "):
            derive(make_caption_dataset(["Ein Hund"]))
        with pytest.raises(vd.InputError, match="Pass a caption file"):
            derive(vd.load([{"question": "Why?", "answer": "a", "image_id": "1"}]))


def test_blanks_take_whole_words_and_the_longest_phrase():
    data = make_caption_dataset(
        ["A red teddy bear, scattered.", "A dog and a dog in a park", "a cat " + "very " * 9]
    )
    data = vd.derive.blanks(data)
    assert set(data.select("question", "answer", "question_type").rows()) == {
        ("a ____ teddy bear scattered", "red", "attribute"),
        ("a red ____ scattered", "teddy bear", "object"),
        ("a dog and a dog in a ____", "park", "object"),
    }
    assert data.results["too_long"] == 1


def test_blanks_use_the_datasets_own_classes():
    classes = pl.DataFrame({"image_id": ["0"], "classes": [["Aortic Arch"]]})
    data = vd.derive.blanks(make_caption_dataset(["both aortic arches"]).with_image_columns(classes))
    assert data.select("question", "answer").rows() == [("both ____", "aortic arches")]


def test_new_questions_take_the_split_and_group_of_their_image(demo):
    data = demo.with_columns(patient=pl.col("image_id").str.head(-1)).with_metadata(groups=("patient",))
    rows = vd.derive.blanks(vd.split.iid(data)).to_polars()
    assert len(rows) > len(demo)
    assert rows.n_unique(["patient", "split"]) == 40
