import random

import numpy as np
import polars as pl
import pytest
from scipy.sparse import csr_array

import vqadata as vd
from tests.blind import predict_out_of_fold
from tests.factories import make_rows
from vqadata.baselines import question_only
from vqadata.baselines.models.features import TextFeatures
from vqadata.baselines.models.ridge import fit_ridge


def make_dataset(pairs, per_image=1):
    rows = [(str(n), str(n // per_image), *pair) for n, pair in enumerate(pairs)]
    return vd.load(pl.DataFrame(rows, ["question_id", "image_id", "question", "answer"], orient="row"))


def test_accuracy_on_real_questions(sample):
    assert 100 * predict_out_of_fold(sample)["score"].mean() >= 38


def test_ridge_reaches_the_exact_solution():
    rng = np.random.default_rng(0)
    features, counts = (rng.random((40, 6)) < 0.4).astype("f"), rng.integers(1, 4, 40).astype("f")
    sums, penalty = rng.random((40, 3), "f") * np.float32([1, 0, 2]), np.arange(1, 7, dtype="f")
    exact = np.linalg.solve(features.T @ (counts[:, None] * features) + np.diag(penalty), features.T @ sums)
    np.testing.assert_allclose(fit_ridge(csr_array(features), counts, sums, penalty, 30), exact, atol=1e-5)


def test_texts_share_just_the_features_that_they_have_in_common():
    features = TextFeatures.from_texts(pl.Series(["Is it red?", "is it RED", "Is it big?", "Why", None]))
    rows = features.matrix.toarray()[features.row_to_text]
    # Three words, four pairs with the ends, two words after the first, one after the first two.
    assert (rows @ rows[0]).tolist() == [10, 10, 5, 0, 0]


def test_frequent_rare_and_alternative_answers_are_learned():
    rng = random.Random(0)
    pairs = [(f"What does the thing{n} eat?", f"food{n}") for n in range(100)] * 4
    pairs += [("Is it raining?", "No"), ("Is it sunny?", "Yes"), ("这是什么颜色?", "红色")] * 20
    pairs += [(f"Is it a x{(n := rng.randrange(10**6))} or a y{n}?", f"y{n}") for _ in range(60)]
    model = question_only.fit_question_model(make_dataset(pairs))
    questions = [
        "What does the thing77 eat?",
        "Is it raining today?",
        "那是什么颜色?",
        "Is it a cat or a dog?",
    ]
    assert model.predict(questions).to_list() == ["food77", "No", "红色", "dog"]
    correct, incorrect, unknown = model.estimate_scores([questions[0]] * 3, ["Food77", "food78", "zzz"])
    assert correct > incorrect >= unknown == 0


def test_folds_never_train_on_a_rows_own_image():
    pairs = [(f"What is word{n // 4}?", f"answer{n // 4}") for n in range(200)]
    assert predict_out_of_fold(make_dataset(pairs, per_image=4))["score"].sum() == 0
    assert predict_out_of_fold(make_dataset(pairs))["score"].mean() > 0.9


def test_row_order_does_not_change_predictions():
    rows = pl.DataFrame(make_rows())
    forwards, backwards = (predict_out_of_fold(vd.load(table)) for table in (rows, rows.reverse()))
    assert forwards.equals(backwards.reverse())
    assert not forwards.equals(predict_out_of_fold(vd.load(rows), seed=1))


def test_blind_scores_are_cross_validated_within_each_split():
    rows = [
        {"question_id": f"{split}{n}", "question": "Is it?", "answer": answer, "split": split}
        for split, answer, size in [
            ("train", "yes", 50),
            ("val", "no", 1),
            ("test", "no", 10),
            ("test_dev", None, 3),
        ]
        for n in range(size)
    ]
    data = vd.enrich.blind_scores(vd.load(pl.DataFrame(rows)))
    rows = data.select("split", "blind_prediction", "blind_score").unique(maintain_order=True).rows()
    assert rows == [
        ("train", "yes", 1),
        ("validation", None, None),
        ("test", "no", 1),
        ("test_dev", None, None),
    ]
    assert (data.results["by_split"], data.results["skipped"]) == (
        {"train": 100, "test": 100},
        ["validation"],
    )
    with pytest.raises(vd.InputError, match="a split with answers"):
        vd.enrich.blind_scores(data, split="test_dev")


@pytest.mark.filterwarnings("error")
def test_many_rare_answers_raise_no_library_warning(tmp_path, cli):
    rows = [
        {"image": f"{n}.jpg", "question": f"Who is at door {n % 5}?", "answer": f"p{n % 35}"}
        for n in range(105)
    ]
    vd.load(rows).save(tmp_path / "data")
    result = cli("baseline", "question-only", tmp_path / "data", "-o", tmp_path / "run.json")
    assert "Warning" not in result.stderr
    assert (tmp_path / "run.json").read_text().count("question_id") == 105
