"""`enrich item-statistics`, and `sample representative`, which reads its columns."""

import gzip
import json

import numpy as np
import polars as pl
import pytest
from scipy import stats

import vqadata as vd

ROW_COUNT, MISLABELLED = 300, [3, 4, 5]


@pytest.fixture(scope="module")
def simulation(tmp_path_factory):
    """Nine models of rising ability, whose errors differ. On `MISLABELLED` rows, all but two say "fox"."""
    directory, generator = tmp_path_factory.mktemp("models"), np.random.default_rng(0)
    logits = np.linspace(-1, 2, 9)[:, None] - generator.normal(0, 2, ROW_COUNT)
    is_correct = generator.logistic(size=logits.shape) < logits
    is_correct[:, MISLABELLED] = (np.arange(9) < 2)[:, None]
    for model, row in enumerate(is_correct):
        errors = ["fox" if index in MISLABELLED else f"thing {model}" for index in range(ROW_COUNT)]
        answers = dict(enumerate(np.where(row, "cat", errors).tolist()))
        (directory / f"model{model}.json").write_text(json.dumps(answers))
    records = [
        {"id": index, "question": "Which?", "answer": "cat", "split": "test", "set_id": index // 2}
        for index in range(ROW_COUNT)
    ]
    records.append({"id": "unscored", "question": "Which?", "answer": "cat", "split": "train"})
    return vd.enrich.item_statistics(vd.load(records), predictions=directory), is_correct, directory


def test_statistics_match_an_independent_calculation(simulation):
    data, is_correct, _ = simulation
    rows, totals = data.to_polars("test"), is_correct.sum(axis=1)
    assert rows["difficulty"].to_list() == pytest.approx(1 - is_correct.mean(axis=0), abs=1e-6)
    expected = [
        stats.pointbiserialr(item, totals - item).statistic if 0 < item.sum() < 9 else None
        for item in is_correct.T[:40].astype(int)
    ]
    assert rows["discrimination"].head(40).to_list() == pytest.approx(expected, abs=1e-6)
    assert data.to_polars("train")["difficulty"].to_list() == [None]


def test_only_agreement_on_another_answer_is_a_likely_label_error(simulation):
    marked = simulation[0].to_polars().filter("likely_label_error")
    assert marked.select("question_id", "suggested_answer").rows() == [(str(i), "fox") for i in MISLABELLED]


def test_a_letter_key_gets_only_its_own_letters_as_suggestions(tmp_path):
    (tmp_path / "key.json").write_text(json.dumps({"1": "(B)", "2": "(A)", "3": "(A)"}))
    paths = [tmp_path / f"{name}.json" for name in "ab"]
    for path in paths:
        path.write_text(json.dumps({"1": "(A)", "2": "(Z)", "3": "(A)"}))
    data = vd.enrich.item_statistics(vd.load(tmp_path / "key.json"), predictions=paths)
    assert data.to_polars()["suggested_answer"].to_list() == ["(A)", None, None]


def test_one_model_is_rejected(simulation):
    data, _, directory = simulation
    with pytest.raises(vd.InputError, match="1 model, and item statistics need at least 2"):
        vd.enrich.item_statistics(data, predictions=directory / "model0.json")


def test_a_subset_preserves_difficulty_and_beats_a_random_one(simulation):
    data, is_correct, _ = simulation
    subset = vd.sample.representative(data, fraction=0.2)
    indices = subset.to_polars()["question_id"].cast(pl.Int64).to_numpy()
    assert len(indices) == 60
    assert is_correct[:, indices].mean(axis=1) == pytest.approx(is_correct.mean(axis=1), abs=0.02)
    quartiles = (
        np.percentile(each.mean(axis=0), [25, 50, 75]) for each in (is_correct, is_correct[:, indices])
    )
    assert next(quartiles) == pytest.approx(next(quartiles), abs=0.12)
    errors = {name: subset.results[name]["mean_absolute_error"] for name in ("representative", "random")}
    assert errors["representative"] < 0.9 * errors["random"]
    assert subset.dropped.filter(question_id="unscored")["reason"].item() == "no item statistics"


def test_a_subset_keeps_groups_whole_and_other_splits_unchanged(simulation):
    subset = vd.sample.representative(vd.load(simulation[0], groups="set_id"), fraction=0.2, split="test")
    assert subset.splits == {"train": 1, "test": 60}
    assert subset.to_polars("test")["set_id"].n_unique() == 30


def test_a_subset_needs_item_statistics(demo):
    with pytest.raises(vd.InputError, match="enrich item-statistics"):
        vd.sample.representative(demo, fraction=0.2)


@pytest.mark.full
def test_a_blink_subset_predicts_held_out_models(real_data_directory):
    def read_answers(path):
        return json.loads(gzip.decompress(path.read_bytes()))

    def average_tasks(answers, ids):
        rows = pl.DataFrame(
            {"task": [i.rpartition("_")[0] for i in ids], "hit": [answers[i] == key[i] for i in ids]}
        )
        return 100 * rows.group_by("task").mean()["hit"].mean()

    directory = real_data_directory / "vlm_benchmarks" / "blink"
    key, paths = (
        read_answers(directory / "val_answers.json.gz"),
        sorted((directory / "predictions").iterdir()),
    )
    errors, taus = [], []
    for seed in range(4):
        order = np.random.default_rng(seed).permutation(paths).tolist()
        data = vd.enrich.item_statistics(vd.load(directory / "val_answers.json.gz"), predictions=order[:10])
        ids = vd.sample.representative(data, fraction=0.2, seed=seed).to_polars()["question_id"]
        held_out = list(map(read_answers, order[10:]))
        expected, actual = (
            np.array([average_tasks(answers, each) for answers in held_out]) for each in (key, ids)
        )
        errors.append(np.abs(expected - actual).mean())
        taus.append(stats.kendalltau(expected, actual).statistic)
    assert np.mean(errors) < 1.7
    assert np.mean(taus) >= 0.75
