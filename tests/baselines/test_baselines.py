import json
import random

import numpy as np
import polars as pl
import pytest

import vqadata as vd
from tests.factories import count_answers_by, group_rows_by_split, make_rows
from vqadata.baselines.context import BaselineContext
from vqadata.baselines.registry import BASELINES, run_baseline, select_baselines
from vqadata.baselines.upper_bounds import compute_upper_bounds


def score_baseline(data, name, **options):
    return vd.score(data, vd.baseline(data, name, **options))


@pytest.fixture(scope="module")
def iid_split():
    return vd.split.iid(vd.load(pl.DataFrame(make_rows())))


def make_multiple_choice_dataset(gold_text, position=None, size=600):
    rng, rows = random.Random(0), []
    for n in range(size):
        choices, gold = [f"w{word}" for word in rng.sample(range(100, 150), 4)], rng.randrange(4)
        gold = gold if position is None else position
        choices[gold] = gold_text.format(choices[gold])
        rows.append({"question_id": n, "question": "Which?", "choices": choices, "correct_choice": gold})
    return vd.load(pl.DataFrame(rows))


def test_priors_are_counted_on_train_and_predict_the_other_splits(iid_split):
    rows = group_rows_by_split(iid_split)
    by_type, overall = count_answers_by(rows["train"]), count_answers_by(rows["train"], "split")["train"]
    prior, majority = (dict(vd.baseline(iid_split, name).rows()) for name in ("prior", "majority"))
    assert len(prior) == len(rows["validation"]) + len(rows["test"])
    assert set(majority.values()) == {overall.most_common(1)[0][0]}
    for row in rows["validation"] + rows["test"]:
        counts = by_type[row["question_type"]]
        assert counts[prior[row["question_id"]]] == max(counts.values())


@pytest.mark.parametrize("name", ["majority", "prior", "inverted-prior", "question-only"])
def test_the_answers_of_predicted_rows_have_no_effect(iid_split, name):
    is_train = pl.col("split") == "train"
    answer = pl.when(is_train).then("answer").otherwise(pl.col("answer").reverse().str.to_uppercase())
    altered = iid_split.with_columns(answer=answer, answers=pl.concat_list(answer))
    assert vd.baseline(altered, name).equals(vd.baseline(iid_split, name))


@pytest.mark.full
def test_the_inverted_prior_beats_a_changed_prior(sample):
    data = vd.split.changing_prior(sample, shift="max")
    prior, inverted = (score_baseline(data, name).by_answer_type for name in ("prior", "inverted-prior"))
    assert inverted["yes/no"] > 80 > 40 > prior["yes/no"]
    assert inverted["number"] > prior["number"] + 10


def test_with_one_reference_the_inverted_prior_takes_the_opposite_or_the_runner_up():
    train = [("is", "Yes")] * 3 + [("are", "No")] + [("how", "2")] * 3 + [("how", "3")] * 2 + [("how", "9")]
    rows = [(*row, "train") for row in train] + [(kind, "?", "test") for kind in ("is", "are", "how", "new")]
    table = pl.DataFrame(rows, ["question_type", "answer", "split"], orient="row").with_row_index("id")
    data = vd.load(table.with_columns(question="question_type"))
    assert vd.baseline(data, "inverted-prior")["answer"].to_list() == ["No", "Yes", "3", "2"]


@pytest.mark.parametrize(
    ("gold_text", "position", "winners"),
    [
        ("{}", None, set()),
        ("{}", 2, {"gold-position", "choices-only"}),
        ("{} indeed", None, {"longest-option", "choices-only", "majority", "prior", "question-only"}),
    ],
)
def test_each_multiple_choice_baseline_detects_its_own_bias(gold_text, position, winners):
    context = BaselineContext(make_multiple_choice_dataset(gold_text, position))
    for name in set(select_baselines(context)) - {"inverted-prior"}:
        score = context.scorer(run_baseline(context, name)).mean()
        name = name.replace("regularised", "only")
        if name == "shortest-option" and "longest-option" in winners:
            assert score == 0
        else:
            assert score > 0.95 if name in winners else 0.18 < score < 0.32, name


def test_open_and_multiple_choice_rows_together():
    open_rows = pl.DataFrame({"question_id": range(900, 920), "question": "Is it?", "answer": "yes"})
    data = vd.load(make_multiple_choice_dataset("best", size=40), open_rows)
    for name in ("prior", "question-only"):
        result = score_baseline(data, name)
        assert (result.metric, result.overall, result.questions) == ("mixed", 100, 60)


def test_constant_baselines_on_a_counting_set():
    data = vd.load(pl.DataFrame({"id": range(4), "question": "How many?", "answer": ["1", "1", "2", "5"]}))
    assert {"guess-1", "guess-2"} <= set(select_baselines(BaselineContext(data)))
    results = [score_baseline(data, name) for name in ("guess-1", "guess-2")]
    assert [result.overall for result in results] == [50, 25]
    assert [result.figures["rmse"] ** 2 for result in results] == pytest.approx([17 / 4, 11 / 4])


def test_ocr_baselines_and_bounds():
    answers = ["main st", "stop", "b c d e f", "yes", "yes"]
    rows = {"id": range(5), "image_id": list("aabcc"), "question": "What?", "answer": answers}
    tokens = {"image_id": ["a", "b"], "ocr_tokens": [["Main", "St", "STOP", "stop"], list("bcdef")]}
    data = vd.load(pl.DataFrame(rows | {"split": ["test"] * 4 + ["train"]}))
    data = data.with_image_columns(pl.DataFrame(tokens))
    assert vd.baseline(data, "commonest-ocr")["answer"].to_list() == ["STOP", "STOP", "b", ""]
    predictions = {vd.baseline(data, "random-ocr", seed=seed)["answer"][2] for seed in range(25)}
    assert predictions == set("bcdef")
    bounds = compute_upper_bounds(BaselineContext(data))
    assert {name: bound.scores[:4].tolist() for name, bound in bounds.items()} == {
        "ocr-upper-bound": [1, 1, 0, 0],
        "vocabulary-upper-bound": [0, 0, 0, 1],
        "ocr-or-vocabulary-upper-bound": [1, 1, 0, 1],
    }
    bounds = compute_upper_bounds(BaselineContext(data, metric="anls"))
    assert bounds["ocr-upper-bound"].scores[2] == pytest.approx(7 / 9)


def test_real_textvqa_bounds(real_data_directory):
    directory = real_data_directory / "textvqa"
    data = vd.load(directory / "TextVQA_0.5.1_val.json.gz", directory / "ocr" / "val_ocr_tokens.json")
    bounds = compute_upper_bounds(BaselineContext(data))
    assert 100 * bounds["ocr-upper-bound"].scores.mean() == pytest.approx(47.196)
    assert score_baseline(data, "majority").overall == pytest.approx(5.462)


def test_human_accuracy_scores_each_reference_against_the_others():
    references = [["x"] * 10, ["x"] * 5 + ["Y", "y", "y", "z", "w"], ["x"]]
    data = vd.load(pl.DataFrame({"id": range(3), "question": "What?", "answers": references}))
    np.testing.assert_allclose(
        compute_upper_bounds(BaselineContext(data))["human"].scores, [1, (5 + 3 * 2 / 3) / 10, np.nan]
    )


@pytest.mark.parametrize("suffix", ["json", "jsonl", "csv", "tsv"])
def test_score_command_reads_the_baseline_commands_output(cli, iid_split, tmp_path, suffix):
    iid_split.save(directory := tmp_path / "data")
    cli("baseline", "prior", directory, "-o", predictions := tmp_path / f"predictions.{suffix}")
    cli("score", directory, "--predictions", predictions, "--json", tmp_path / "score.json")
    result = json.loads((tmp_path / "score.json").read_text())
    assert (result["overall"], result["splits"]) == (
        score_baseline(iid_split, "prior").overall,
        ["validation", "test"],
    )


def test_a_chosen_split_may_be_unlabelled_or_cross_validated():
    splits = ["train"] * 3 + ["val"] * 3 + ["test"]
    rows = {
        "id": range(7),
        "question": "Is it?",
        "answer": ["yes"] * 3 + ["no"] * 3 + [None],
        "split": splits,
    }
    data = vd.load(pl.DataFrame(rows))
    for name in ("prior", "question-only"):
        assert vd.baseline(data, name, split="test").rows() == [("6", "yes")]
        assert score_baseline(data, name).overall == 0
        assert score_baseline(data, name, cross_validate=True).overall == 100
        assert score_baseline(data, name, split="train").splits == ["train"]


@pytest.mark.parametrize(
    "columns",
    [
        {"image_id": ["1"], "answer": ["2"]},
        {"image_id": ["1"] * 3, "answer": list("xyz")},
        {"image_id": list("123"), "answer": list("xyz")},
        {"image_id": list("12"), "answer": ["x", "x"], "question": ["", "?"]},
        {"image_id": list("12"), "answer": pl.Series([None, None], dtype=pl.String)},
        {"image_id": list("123"), "answers": [list("abcdefghij")] * 3},
        {"image_id": list("123"), "choices": [["x"], [], ["x", "y"]], "answer": ["x", "z", None]},
        {"image_id": list("12"), "choices": [["x", "y"]] * 2},
    ],
)
def test_degenerate_data_gets_answers_or_a_clear_error(columns):
    data = vd.load(pl.DataFrame({"question": "What?"} | columns).with_row_index("id"))
    labelled = data.select("answer").to_series().count()
    applicable = select_baselines(BaselineContext(data))
    for name in BASELINES:
        if (
            name in applicable
            or name.startswith("guess")
            or (name.endswith("within") and "prior" in applicable)
        ):
            assert len(vd.baseline(data, name)) == (labelled or len(data)), name
        else:
            with pytest.raises(vd.InputError):
                vd.baseline(data, name)
        with pytest.raises(vd.InputError):
            vd.baseline(data.filter(pl.lit(False)), name)


def test_option_baselines_answer_open_rows_as_the_prior_does():
    open_rows = pl.DataFrame({"question_id": range(900, 920), "question": "Is it?", "answer": "yes"})
    data = vd.load(make_multiple_choice_dataset("best", size=40), open_rows)
    for name in ("choices-only", "longest-option"):
        answers = dict(vd.baseline(data, name).iter_rows())
        assert {answers[str(number)] for number in range(900, 920)} == {"yes"}
