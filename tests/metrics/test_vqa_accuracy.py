import random

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vqadata as vd
from vqadata.metrics.scorer import Scorer, get_default_metric, score_rows
from vqadata.text.normalise import (
    normalise_answer,
    normalise_evalai,
    normalise_official,
    normalised,
    trim_answer,
)


def with_references(*references):
    rows = [
        {"question_id": str(n), "image_id": str(n), "question": "What?", "answers": list(answers)}
        for n, answers in enumerate(references)
    ]
    return vd.load(pl.DataFrame(rows, schema_overrides={"answers": pl.List(pl.String)}))


def compute_leave_one_out(prediction, references):
    others = [references[:n] + references[n + 1 :] for n in range(len(references))]
    return sum(min(1, rest.count(prediction) / 3) for rest in others) / len(references)


@pytest.mark.parametrize(("metric", "column"), [("vqa", "official"), ("evalai", "evalai")])
def test_every_score_of_the_published_evaluators_is_matched(sample, real_data_directory, metric, column):
    published = pl.read_ndjson(real_data_directory / "scoring" / "vqa_v2_sample_scores.jsonl.gz")
    rows = sample.select(pl.col("question_id").cast(pl.Int64)).join(
        published, "question_id", maintain_order="left"
    )
    assert len(rows) == 32_723
    np.testing.assert_allclose(score_rows(sample, rows["answer"], metric), rows[column], atol=1e-9)
    assert vd.score(sample, published, metric=metric).overall == pytest.approx(100 * published[column].mean())


def test_the_tap_model_gets_its_published_textvqa_score(real_data_directory):
    data = vd.load(real_data_directory / "textvqa" / "TextVQA_0.5.1_val.json.gz")
    result = vd.score(data, real_data_directory / "textvqa" / "results" / "tap.json")
    assert (result.metric, result.overall) == ("evalai", pytest.approx(49.846))
    assert 100 * score_rows(data, pl.Series(["yes"] * len(data))).mean() == pytest.approx(5.462)


@pytest.mark.parametrize(
    ("answer", "form"),
    [
        ("t-shirt", "t shirt"),
        ("1,000 t-shirts", "1000 tshirts"),
        ("x - y-z", "x yz"),
        ("a.m.", "am"),
        ("1/2", "1 2"),
        ("no one", "no 1"),
        ("A", ""),
        ("3.5", "3.5"),
        ("10:30", "10:30"),
        ("Dont", "don't"),
    ],
)
def test_official_normalisation(answer, form):
    assert normalise_official(answer) == form


@given(st.lists(st.none() | st.text("aAthe n1.,-'s\t\n\xa0é?", max_size=7)))
def test_columns_are_normalised_just_as_single_answers_are(answers):
    for form in (normalise_official, normalise_evalai, normalise_answer, trim_answer):
        expected = [None if answer is None else form(answer) for answer in answers]
        assert normalised(pl.Series(answers, dtype=pl.String), form).to_list() == expected


def test_any_number_of_references_against_a_loop():
    rng = random.Random(0)
    words = ["two", "2", "Two", " 2", "a dog", "dog", "dog's", "Dog!", "red"]
    references = [rng.choices(words[: rng.choice([1, 4, 9])], k=rng.randint(1, 12)) for _ in range(300)]
    scorers = {
        name: Scorer(with_references(*references), name) for name in ("vqa", "evalai", "plain", "exact")
    }
    for extra in ("THE DOG", "two.", "cat"):  # each round extends the scorers' vocabularies
        predictions = rng.choices([*words, extra], k=300)
        expected = {name: [] for name in scorers}
        for prediction, answers in zip(predictions, references, strict=True):
            form = normalise_official if len(set(map(trim_answer, answers))) > 1 else trim_answer
            expected["vqa"].append(compute_leave_one_out(form(prediction), list(map(form, answers))))
            expected["evalai"].append(
                compute_leave_one_out(normalise_evalai(prediction), list(map(normalise_evalai, answers)))
            )
            matches = list(map(normalise_answer, answers)).count(normalise_answer(prediction))
            expected["plain"].append(min(1, matches / 3))
            expected["exact"].append(matches > 0)
        for name, scorer in scorers.items():
            np.testing.assert_allclose(scorer(pl.Series(predictions)), expected[name], err_msg=name)


def test_missing_predictions_and_unlabelled_rows_score_zero():
    data = with_references([], ["yes"] * 10, [], ["no"] * 10, [])
    for metric in ("vqa", "evalai", "plain", "exact", "anls"):
        assert score_rows(data, pl.Series([None, None, "", "no", "no"]), metric).tolist() == [0, 0, 0, 1, 0]


def test_exact_match_keeps_signs_and_letters_apart():
    data = with_references(["-5"], ["A"], ["B+"], ["Two dogs"], ["caf\xe9"])
    assert score_rows(data, pl.Series(["5", "the", "B", "2 dogs.", "Cafe\u0301"])).tolist() == [0, 0, 0, 1, 1]


@pytest.mark.parametrize(
    ("gold", "correct", "incorrect"),
    [
        ("HER2+", "her2 +", "HER2-"),
        ("CD20-", "cd20-.", "CD20"),
        ("< 5 mm", "<5 mm", "> 5 mm"),
        ("x <= y", "X <= Y.", "x >= y"),
        ("-5 degrees", "-5 Degrees", "5 degrees"),
        ("2x + 3", "2x+3", "2x - 3"),
        ("1/2 cm", "1/2 CM", "1-2 cm"),
        ("Hepatitis A", "hepatitis a.", "hepatitis"),
        ("X-ray", "an x ray", "ray"),
    ],
)
def test_exact_match_preserves_significant_symbols(gold, correct, incorrect):
    assert score_rows(with_references([gold], [gold]), pl.Series([correct, incorrect])).tolist() == [1, 0]


def test_lists_of_acceptable_answers_are_not_taken_for_votes():
    names = [[f"{n} {way}" for way in ("st", "street", "road", "rd")][: 2 + n % 3] for n in range(30)]
    data = with_references(*names)
    assert get_default_metric(data) == "exact"
    assert score_rows(data, pl.Series([variants[-1] for variants in names])).min() == 1
    audit = vd.audit(data)
    assert audit.defects.low_agreement is audit.priors.splits["train"].agreement is None


def test_the_default_metric_gives_a_correct_answer_a_full_score():
    assert get_default_metric(with_references(["a"] * 4, [])) == "vqa"
    assert get_default_metric(with_references(["a"], ["b"] * 3).with_metadata(metric="vqa")) == "exact"
    mixed = with_references(["cat"], ["dog"] * 9 + ["pup"], ["dog"] * 9 + ["pup"]).with_metadata(
        metric="evalai"
    )
    assert get_default_metric(mixed) == "mixed"
    np.testing.assert_allclose(score_rows(mixed, pl.Series(["Cat", "Dog", "pup"])), [1, 1, 0.3])


def test_asking_for_vqa_accuracy_with_one_reference_is_explained():
    result = vd.score(with_references(["cat"]), {"0": "cat"}, metric="vqa")
    assert result.overall == 0
    assert "--metric exact" in result.notes[0]
