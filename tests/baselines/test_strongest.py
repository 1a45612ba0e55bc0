from dataclasses import replace

import numpy as np
import pytest

import vqadata as vd
from tests.factories import make_rows
from tests.report.samples import make_answer_dataset
from vqadata.baselines import sampling, strongest
from vqadata.baselines.strongest import measure_blind_score


@pytest.fixture(scope="module")
def unsplit():
    return vd.load(make_rows(150))


def add_unlabelled_rows(data):
    return vd.load(vd.split.iid(data), [{"question_id": "u", "question": "Why?", "split": "test_dev"}])


def make_multiple_choice(_):
    options = [["a", "bb", "ccc"], ["dddd", "e", "ff"]]
    return vd.load(
        [{"question": "Which?", "choices": options[n % 2], "correct_choice": n % 3} for n in range(60)]
    )


@pytest.mark.full
@pytest.mark.parametrize(
    "transform",
    [
        lambda data: data,
        vd.split.iid,
        vd.split.changing_prior,
        lambda data: vd.split.iid(data, validation=0).rename_splits({"train": "validation"}),
        add_unlabelled_rows,
        make_multiple_choice,
    ],
)
def test_small_data_gets_the_audits_score(unsplit, transform):
    data = transform(unsplit)
    result, audit = measure_blind_score(data, seed=3), vd.audit(data, only="baselines", seed=3)
    split = audit.findings.main_split
    expected = audit.baselines.find_strongest(split)
    score = expected.scores[split]
    assert (result.split, result.baseline, result.sample_fraction) == (split, expected.name, 1)
    assert (result.value, result.low, result.high) == (score.value, score.low, score.high)
    assert result.scores.items() <= audit.baselines.values(split).items()
    assert (result.floor, result.cross_validated) == (
        audit.baselines.floor[split],
        audit.baselines.cross_validated,
    )


def test_weights_and_subsets_select_the_scored_rows():
    data = make_answer_dataset(train=["yes"] * 10, test=["yes"] * 30 + ["no"] * 10)
    is_no = (data.select("answer").to_series() == "no").to_numpy()
    result = measure_blind_score(data, subsets={"no": is_no, "yes": ~is_no, "none": is_no & ~is_no})
    assert result.value == 75
    assert {name: score.value for name, score in result.by_subset.items()} == {"no": 0, "yes": 100}
    assert measure_blind_score(data, weights=np.where(is_no, 3.0, 1.0)).value == pytest.approx(50)
    assert measure_blind_score(data, weights=~is_no).value == 100
    assert measure_blind_score(data, split="train").cross_validated


@pytest.mark.parametrize("metric", ["bleu", None])
def test_data_without_a_score_gives_none(metric):
    rows = [{"image_id": str(n) if metric else "a", "question": "Why?", "answer": "x"} for n in range(9)]
    assert measure_blind_score(vd.load(rows).with_metadata(metric=metric)) is None


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr(strongest, "MAX_EXACT_ROWS", 100)
    monkeypatch.setattr(sampling, "_TRAINING_ROWS", 100)
    monkeypatch.setattr(sampling, "_SCORED_ROWS", 100)


def test_large_data_is_sampled_whatever_the_row_order(unsplit, small_sample):
    result = measure_blind_score(unsplit)
    assert 95 < round(result.sample_fraction * len(unsplit)) <= 100
    assert "sample" in result.format_summary()
    assert measure_blind_score(replace(unsplit, questions=unsplit.questions.reverse())) == result
    assert measure_blind_score(unsplit, seed=1) != result


def test_a_sample_keeps_the_priors_of_all_training_rows(small_sample):
    data = make_answer_dataset(train=["yes"] * 201 + ["no"] * 200, test=["no"] * 120)
    for seed in range(6):
        scores = measure_blind_score(data, seed=seed).scores
        assert (scores["prior"], scores["inverted-prior"]) == (0, 100)


def test_a_sample_never_fits_on_the_images_that_it_scores(small_sample):
    rows = [
        {
            "image_id": str(n // 4),
            "question": f"What is word{n // 4}?",
            "answer": f"answer{n // 4}",
            "split": split,
        }
        for n, split in enumerate(["train"] * 200 + ["test"] * 400)
    ]
    data = vd.load(rows)
    assert measure_blind_score(data).value == 0
    assert measure_blind_score(data.rename_splits({"test": "train"})).value == 0
