import gzip
import itertools
import json
import math
import random
from collections import Counter, defaultdict

import numpy as np
import polars as pl
import pytest

import vqadata as vd
from vqadata.metrics.scorer import score_rows
from vqadata.text.wordnet import load_wordnet


def make_dataset(**columns):
    rows = pl.DataFrame(columns).with_row_index("question_id")
    return vd.load(rows.with_columns(question=pl.lit("What?"), image_id="question_id"))


def score_in_row_order(data, predictions, **options):
    return vd.score(data, dict(enumerate(predictions)), **options)


def test_anls_takes_the_nearest_reference_and_gives_nothing_at_a_half():
    data = make_dataset(answers=[["Coca Cola", "coke"], ["abcd"], ["abcde"], ["stop"], ["停车场"]])
    scores = score_rows(data, pl.Series(["cocacola", "abxy", "abcxy", " STOP ", "停车"]), "anls")
    np.testing.assert_allclose(scores, [8 / 9, 0, 0.6, 1, 2 / 3])


@pytest.mark.full
@pytest.mark.parametrize("threshold", [0.0, 0.9])
def test_wups_agrees_with_nltk_on_real_answers(real_data_directory, threshold):
    def compute_similarity(a, b):
        senses = itertools.product(load_wordnet().synsets(a, "n"), load_wordnet().synsets(b, "n"))
        value = 1 if a == b else max((x.wup_similarity(y) for x, y in senses), default=0)
        return value if value >= threshold else value / 10

    def compute_coverage(words, by):
        return math.prod(max(compute_similarity(a, b) for b in by.split(", ")) for a in words.split(", "))

    data = vd.load(real_data_directory / "daquar" / "qa.894.raw.train.txt").where(
        pl.int_range(pl.len()) < 500
    )
    gold = data.select("answer").to_series().to_list()
    predictions = random.Random(0).sample(gold, len(gold))
    expected = [
        min(compute_coverage(a, b), compute_coverage(b, a)) for a, b in zip(predictions, gold, strict=True)
    ]
    assert len(set(expected)) > 30
    np.testing.assert_allclose(score_rows(data, pl.Series(predictions), f"wups-{threshold}"), expected)


def test_tdiuc_means():
    data = make_dataset(question_type=list("aaaabb"), answer=["x", "x", "x", "y", "x", "z"])
    result = score_in_row_order(data, "xxxxxz", metric="tdiuc")
    assert result.overall == pytest.approx(500 / 6)
    assert result.figures == pytest.approx(
        {
            "arithmetic_mpt": 87.5,
            "harmonic_mpt": 2 / (1 / 75 + 1 / 100),
            "arithmetic_mpt_normalised": 75,
            "harmonic_mpt_normalised": 2 / (1 / 50 + 1 / 100),
        }
    )
    assert score_in_row_order(data, "xxxxqq", metric="tdiuc").figures["harmonic_mpt"] == 0


def test_counting_error_is_signed_and_reads_words():
    data = make_dataset(answer=["3", "two", "12", "1", "4"])
    predictions = ["1", "There are two dogs.", "twelve", "5", "many"]
    result = score_in_row_order(data, predictions, metric="rmse")
    assert result.overall == pytest.approx(math.sqrt((4 + 0 + 0 + 16 + 16) / 5))
    assert result.low < result.overall < result.high
    assert (result.figures["accuracy"], result.figures["unreadable"]) == (40, 1)
    by_default = score_in_row_order(data.with_metadata(metric="rmse"), predictions)
    assert (by_default.metric, by_default.figures["rmse"]) == ("exact", pytest.approx(result.overall))
    with pytest.raises(vd.InputError, match=r"1 other answer: 'red'"):
        score_in_row_order(make_dataset(answer=["1", "red"]), "12", metric="rmse")


def test_consensus_counts_fully_correct_subsets():
    is_correct = [[1, 1, 1, 0], [1, 1, 1, 1], [0, 1, 0, 0]]
    links = [None if n % 4 == 0 else str(n - n % 4) for n in range(12)]
    data = make_dataset(answers=[["a1"] + ["b1"] * 9] * 13, rephrasing_of=[*links, None])
    figures = score_in_row_order(
        data, ["a1" if ok else "c1" for ok in [*itertools.chain(*is_correct), 0]]
    ).figures
    for k in range(1, 5):
        expected = np.mean(
            [np.mean([all(s) for s in itertools.combinations(group, k)]) for group in is_correct]
        )
        assert figures[f"consensus_{k}"] == pytest.approx(100 * expected)


def test_pairs_count_only_when_both_halves_are_scored():
    data = make_dataset(answer=["yes", "no"] * 5, pair_id=["p", "p", "q", "r", "q", "r", "s", "s", "t", None])
    predictions = ["yes", "no", "Yes", "yes", "yes", "no", "no", "no", "yes", "yes"]
    assert score_in_row_order(data, predictions).figures == {"pairs_both_correct": 50, "pairs_identical": 50}


def test_a_box_is_correct_from_iou_one_half():
    data = (
        make_dataset(answer=["box"] * 5)
        .with_columns(box=pl.lit([0.0, 0.0, 10.0, 10.0]))
        .with_metadata(metric="iou")
    )
    predictions = ["[0, 0, 10, 5]", "x1: 0, y1: 0, w: 10, h: 4.9", "-20 -20 5 5", "the dog", "5, 5, -5, -5"]
    result = score_in_row_order(data, predictions)
    assert (result.overall, result.figures) == (
        20,
        pytest.approx({"mean_iou": 19.8, "extracted": 1, "unreadable": 1}),
    )
    assert vd.score(data, [{"question_id": n, "box": [0, 0, 10.5, 10]} for n in range(5)]).overall == 100


def test_visdial_ranking_against_a_loop():
    rng = random.Random(0)
    rounds = [
        {
            "image_id": str(n // 3),
            "round_id": n % 3 + 1,
            "question_id": str(n),
            "question": "what?",
            "choices": [f"option {k}" for k in range(20)],
            "correct_choice": rng.randrange(20),
            "relevance": rng.choices([0.0, 0.0, 0.4, 1.0], k=20) if n % 3 == 1 else None,
        }
        for n in range(60)
    ]
    ranks = [rng.sample(range(1, 21), 20) for _ in rounds]
    gold = np.array([row_ranks[row["correct_choice"]] for row, row_ranks in zip(rounds, ranks, strict=True)])
    gains = []
    for row, row_ranks in zip(rounds, ranks, strict=True):
        if relevance := row["relevance"]:
            orders = [relevance[row_ranks.index(k)] for k in range(1, 21)], sorted(relevance, reverse=True)
            cut = np.count_nonzero(relevance)
            dcg, ideal = (sum(r / math.log2(k + 2) for k, r in enumerate(o[:cut])) for o in orders)
            gains.append(dcg / ideal)
    predictions = [
        {"image_id": int(row["image_id"]), "round_id": row["round_id"], "ranks": row_ranks}
        for row, row_ranks in zip(rounds, ranks, strict=True)
    ]
    data = vd.load(pl.DataFrame(rounds)).with_metadata(metric="visdial")
    result = vd.score(data, predictions[::-1])
    expected = {f"recall_at_{k}": 100 * np.mean(gold <= k) for k in (1, 5, 10)}
    expected |= {"mean_reciprocal_rank": 100 * np.mean(1 / gold), "mean_rank": gold.mean()}
    assert result.figures == pytest.approx(expected | {"ndcg": 100 * np.mean(gains)})
    assert result.overall == pytest.approx(expected["recall_at_1"])
    predictions[0]["ranks"] = [1] * 20
    with pytest.raises(vd.InputError, match="1 prediction without a distinct rank"):
        vd.score(data, predictions)


def test_gqa_scores_balanced_questions_and_reads_the_others_for_consistency():
    data = make_dataset(
        answer=list("abcde"),
        is_balanced=[True, True, False, False, True],
        entailed=[["0", "2", "3"], ["2"], [], [], ["2", "9"]],
    ).with_metadata(metric="gqa")
    result = score_in_row_order(data, "aBcxe")
    assert (result.questions, result.overall) == (3, pytest.approx(200 / 3))
    assert result.figures["consistency"] == 75
    assert "excludes 1 entailed question " in result.notes[-1]
    assert vd.score(data, {0: "a", 1: "b", 4: "e"}).overall == 100


def test_gqa_on_real_predictions_against_a_loop(real_data_directory):
    files = sorted((real_data_directory / "gqa" / "ood").iterdir())
    questions = {
        id: row for file in files for id, row in json.loads(gzip.decompress(file.read_bytes())).items()
    }
    path = real_data_directory / "gqa" / "testdev_flat" / "blip2_vqa.json.gz"
    predictions = {
        row["question_id"]: row["prediction"].strip()
        for row in json.loads(gzip.decompress(path.read_bytes()))
    }
    gold, predicted, entailed_accuracies = defaultdict(Counter), defaultdict(Counter), []
    for id, row in questions.items():
        if (group := row["groups"]["global"]) is not None:
            gold[group][row["answer"]] += 1
            predicted[group][predictions[id]] += 1
        others = [other for other in row["entailed"] if other != id and other in questions]
        if others and predictions[id] == row["answer"]:
            entailed_accuracies.append(
                np.mean([predictions[other] == questions[other]["answer"] for other in others])
            )
    chi = [sum((predicted[g][a] - n) ** 2 / n for a, n in gold[g].items()) for g in gold]
    result = vd.score(vd.load(*files), path, subset=True)
    assert result.overall == pytest.approx(
        100 * np.mean([predictions[k] == v["answer"] for k, v in questions.items()])
    )
    assert result.figures.pop("normalised") > result.overall + 1
    assert result.figures == pytest.approx(
        {
            "distribution": np.average(chi, weights=[counts.total() for counts in gold.values()]) / 100,
            "consistency": 100 * np.mean(entailed_accuracies),
        }
    )
    assert set(result.breakdowns["head_tail"]) == {"head", "tail"}


def test_a_wups_dataset_is_scored_exactly_where_wordnet_is_absent(monkeypatch, caplog):
    monkeypatch.setattr("nltk.data.path", [])
    load_wordnet.cache_clear()
    data = make_dataset(answer=["chair", "table"]).with_metadata(metric="wups-0.9")
    result = score_in_row_order(data, ["chair", "desk"])
    assert (result.metric, result.overall) == ("exact", 50)
    assert "instead of the dataset's wups-0.9" in caplog.text
    with pytest.raises(vd.VqadataError, match="needs WordNet"):
        score_in_row_order(data, ["chair", "desk"], metric="wups-0.9")
