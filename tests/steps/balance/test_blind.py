import numpy as np
import polars as pl
import pytest

import vqadata as vd
from tests.steps.factories import count_answers, get_question_ids, make_dataset

pytestmark = pytest.mark.usefixtures("without_evaluation")


def make_biased_dataset(rows=3000, **columns):
    """Return yes/no questions whose answer is 80% yes for cats, 80% no for dogs and 50% for owls."""
    rng = np.random.default_rng(0)
    animal = rng.choice(["cat", "dog", "owl"], rows)
    is_yes = rng.random(rows) < np.select([animal == "cat", animal == "dog"], [0.8, 0.2], 0.5)
    questions = [f"Is there a {name}?" for name in animal]
    return make_dataset(np.where(is_yes, "yes", "no").tolist(), question=questions, **columns)


def score_baseline(data, name, split=None):
    return vd.score(data, vd.baseline(data, name, split=split), split=split).overall


def compute_yes_fractions(data):
    return {
        question: counts["yes"] / counts.total()
        for (question,), counts in count_answers(data, "question").items()
    }


@pytest.mark.full
@pytest.mark.parametrize("baselines", ["all", "question-only"])
def test_filtering_stops_at_chance_despite_a_large_budget(baselines):
    data = make_biased_dataset()
    result = vd.balance.blind(data, keep=0.1, rounds=20, baselines=baselines)
    assert result.results["at_chance"]
    assert len(result) > 0.5 * len(data)
    assert all(abs(fraction - 0.5) < 0.08 for fraction in compute_yes_fractions(result).values())
    assert 47 < score_baseline(result, "question-only") < 53 < score_baseline(data, "question-only")


def test_keep_limits_the_drops_and_remaining_bias_is_reported():
    result = vd.balance.blind(make_biased_dataset(), keep=0.95, rounds=2)
    assert len(result) == 2850
    assert set(result.dropped["reason"]) == {"answered without the picture"}
    assert "A lower --keep" in result.history[-1].summary[1]
    assert len(vd.balance.blind(make_biased_dataset(), keep=1)) == 3000


def test_split_limits_the_drops_and_variants_follow_their_original():
    originals = [None] * 500 + [str(index) for index in range(500)]
    data = make_biased_dataset(
        2000, split=["test"] * 1000 + ["train"] * 1000, rephrasing_of=originals + [None] * 1000
    )
    result = vd.balance.blind(data, split="test", rounds=2)
    assert result.splits["train"] == 1000
    assert 850 <= result.splits["test"] < 1000
    kept_ids = get_question_ids(result)
    assert all((str(index) in kept_ids) == (str(index + 500) in kept_ids) for index in range(500))


def test_test_split_with_the_opposite_prior_is_filtered_by_its_own():
    answer, flipped = pl.col("answer"), {"yes": "no", "no": "yes"}
    rows = make_biased_dataset(split=["train", "train", "test"] * 1000).select("question", "answer", "split")
    rows = rows.with_columns(pl.when(split="test").then(answer.replace(flipped)).otherwise(answer))
    result = vd.balance.blind(make_dataset(**rows.to_dict()), split="test", keep=0.3)
    before = {entry["baseline"]: entry["before"] for entry in result.results["scores"]}
    assert before["question-only"] < 35 < 65 < before["question-only-within"]
    assert all(
        abs(fraction - 0.5) < 0.12
        for fraction in compute_yes_fractions(result.where(pl.col("split") == "test")).values()
    )


def score_independent_svm(data):
    """Return a cross-validated linear SVM's exact match on yes/no rows and on the others."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.model_selection import GroupKFold
    from sklearn.svm import LinearSVC

    rows = data.select("question", "answer", "answer_type", "image_id")
    features = TfidfVectorizer(ngram_range=(1, 2), min_df=2).fit_transform(rows["question"])
    _, answer, counts = np.unique(rows["answer"], return_inverse=True, return_counts=True)
    is_frequent = np.isin(answer, np.argsort(-counts, kind="stable")[:300])
    is_correct = np.zeros(len(rows), bool)
    for train, test in GroupKFold(5).split(features, groups=rows["image_id"].to_numpy()):
        model = LinearSVC(C=0.3, tol=0.1, dual=True, random_state=0)
        model.fit(features[train[is_frequent[train]]], answer[train[is_frequent[train]]])
        is_correct[test] = model.predict(features[test]) == answer[test]
    is_yes_no = (rows["answer_type"] == "yes/no").to_numpy()
    return 100 * is_correct[is_yes_no].mean(), 100 * is_correct[~is_yes_no].mean()


@pytest.mark.full
def test_independent_model_loses_half_its_accuracy_on_real_data(sample):
    result = vd.balance.blind(sample, keep=0.85)
    before, after = score_independent_svm(sample), score_independent_svm(result)
    print(f"kept {len(result) / len(sample):.1%}; yes/no and rest: {before} -> {after}")
    assert len(result) >= 0.85 * len(sample)
    assert after[1] <= before[1] / 2
    assert abs(after[0] - 50) <= 2


def test_small_question_types_do_not_inflate_chance():
    numbers = pl.int_range(200, eager=True).cast(pl.String)
    types = "type " + (numbers.cast(int) // 2).cast(pl.String)
    rows = {
        "image_id": numbers,
        "question": "What is " + numbers,
        "answer": "thing" + numbers,
        "question_type": types,
    }
    result = vd.balance.blind(vd.load(pl.DataFrame(rows)), baselines="question-only")
    assert result.results["answer_types"]["other"]["chance"] == 0.5
