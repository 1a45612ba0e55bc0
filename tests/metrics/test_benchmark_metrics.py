import gzip
import json

import numpy as np
import polars as pl
import pytest

import vqadata as vd
from tests.factories import write_json


def make_dataset(**columns):
    return vd.load(pl.DataFrame({"question": "Is it?", **columns}).with_row_index("question_id"))


def score_in_row_order(data, replies, metric):
    return vd.score(
        data, dict(zip(data.select("question_id").to_series(), replies, strict=True)), metric=metric
    )


def read_json(path):
    return json.loads(gzip.decompress(path.read_bytes()))


def read_json_lines(path):
    return list(map(json.loads, gzip.decompress(path.read_bytes()).splitlines()))


@pytest.fixture
def benchmarks_directory(real_data_directory):
    return real_data_directory / "vlm_benchmarks"


@pytest.mark.parametrize(
    ("metric", "answers", "correct_replies", "wrong_replies"),
    [
        (
            "relaxed",
            ["41.7", "200", "Peru"],
            ["42", "It is about 196 tonnes.", "peru"],
            ["44", "200%", "Per"],
        ),
        ("mmmu", ["0.963", "1/4", "Tampa"], ["0.956", "0.25", "Answer: Tampa Bay"], ["0.95", "4", "Tam"]),
        ("mathvista", ["1.2", "7", "[1, 2]"], ["It is 1.24 m.", "7.9", "[1,2]"], ["1.26", "6.9", "[2, 1]"]),
    ],
)
def test_numeric_tolerances(metric, answers, correct_replies, wrong_replies):
    data = make_dataset(answer=answers, precision=[1, None, None])
    assert score_in_row_order(data, correct_replies, metric).overall == 100
    assert score_in_row_order(data, wrong_replies, metric).overall == 0


def test_an_evaluator_that_guesses_scores_unreadable_replies_at_chance():
    data = make_dataset(choices=[["x", "y"], ["x", "y"], None], answer=["x", "x", "3"])
    result = score_in_row_order(data, ["A", "Sorry, I cannot tell.", "Sorry, I cannot tell."], "mmmu")
    assert (result.overall, result.figures["without_guesses"]) == pytest.approx((50, 100 / 3))
    assert result.figures["unreadable"] == 2


def test_pope_averages_f1_over_subsets():
    data = make_dataset(answer=["yes", "yes", "no", "no", "yes", "no"], category=list("aaaabb"))
    result = score_in_row_order(data, ["Yes.", "No", "No", "No", "yes", "no"], "pope")
    assert result.overall == pytest.approx((200 / 3 + 100) / 2)
    expected = {"accuracy": 500 / 6, "precision": 100, "recall": 200 / 3, "yes_ratio": 100 / 3}
    assert result.figures == pytest.approx(expected)
    assert score_in_row_order(make_dataset(answer=["no", "no"]), ["no", "no"], "pope").overall == 0


def test_circular_compares_letters_where_the_gold_option_is_repeated():
    data = make_dataset(choices=[["x", "y", "x"]] * 3, correct_choice=[2] * 3)
    assert score_in_row_order(data, ["A", "C", "x"], "circular").overall == pytest.approx(200 / 3)


def test_a_letter_past_any_option_is_unreadable():
    result = score_in_row_order(
        make_dataset(answer=["(A)"] * 4, sub_task="a"), ["A", "(A)", "(B)", "(Z)"], "blink"
    )
    assert (result.overall, result.figures["unreadable"]) == (50, 1)


def test_mme_sums_accuracy_and_accuracy_plus_over_tasks():
    category = ["count"] * 4 + ["code_reasoning"] * 2
    data = make_dataset(answer=["yes", "no"] * 3, category=category, image_id=list("aabbcc"))
    result = score_in_row_order(data, ["yes", "no", "yes", "yes", "yes", "no"], "mme")
    assert (result.overall, result.figures["perception"], result.figures["cognition"]) == (325, 75 + 50, 200)


def test_naturalbench_sets():
    data = make_dataset(
        answer=["yes", "no", "no", "yes"] * 2, set_id=[0] * 4 + [1] * 4, image_id=list("ababcdcd"),
        question=["P?", "P?", "Q?", "Q?"] * 2,
    )  # fmt: skip
    result = score_in_row_order(data, ["yes", "no", "no", "yes", "yes", "no", "yes", "no"], "naturalbench")
    assert result.overall == 50
    assert result.figures == {"accuracy": 75, "question_accuracy": 75, "image_accuracy": 50}


def test_hallusionbench_accepts_uncertainty_only_without_the_figure():
    data = make_dataset(
        answer=["yes"] * 4, category="VS", subcategory="map", set_id="0", figure_id=list("0101"),
        question_index=list("0011"),
    )  # fmt: skip
    result = score_in_row_order(data, ["I don't know.", "I don't know.", "yes", "yes"], "hallusionbench")
    assert (result.overall, result.figures["question_accuracy"], result.figures["figure_accuracy"]) == (
        75,
        50,
        0,
    )


def test_vizwiz_always_normalises_the_prediction(tmp_path):
    record = {
        "image": "VizWiz_val_00000001.jpg",
        "question": "What?",
        "answers": [{"answer": "unanswerable"}] * 10,
    }
    data = vd.load(write_json(tmp_path / "val.json", [record]))
    result = vd.score(data, [{"image": record["image"], "answer": "Unanswerable"}])
    assert (result.metric, result.overall) == ("vizwiz", 100)


def test_a_okvqa_direct_answers_exclude_difficult_questions():
    data = make_dataset(
        choices=[["cat", "dog"]] * 2, correct_choice=[0, 0], answers=[["cat"] * 10] * 2,
        difficult_direct_answer=[False, True],
    )  # fmt: skip
    direct = {"0": {"direct_answer": "cat"}, "1": {"direct_answer": "dog"}}
    both = {id: {**record, "multiple_choice": "dog"} for id, record in direct.items()}
    assert vd.score(data, direct).overall == vd.score(data, both, metric="a-okvqa-direct").overall == 100
    assert vd.score(data.with_metadata(metric="choice"), both).overall == 0


def test_visual7w_results_name_a_box_id(tmp_path):
    pairs = [
        {"qa_id": n, "question": "Which?", "type": "which", "answer": 7, "multiple_choices": [8]}
        for n in (1, 2)
    ]
    content = {
        "images": [{"image_id": 1, "filename": "v7w_1.jpg", "split": "test", "qa_pairs": pairs}],
        "boxes": [{"box_id": n, "x": n, "y": 0, "width": 5, "height": 5} for n in (7, 8)],
    }
    results = [{"qa_id": n, "candidates": [{"answer": 6 + n}, {"answer": 9 - n}]} for n in (1, 2)]
    result = vd.score(
        vd.load(write_json(tmp_path / "v7w.json", content)), write_json(tmp_path / "run.json", results)
    )
    assert (result.overall, result.figures["unreadable"]) == (50, 0)


@pytest.mark.parametrize(
    ("source", "predictions", "published"),
    [
        ("chartqa/results.json.gz", None, 87.84),
        ("lmms_eval/samples_scienceqa_img.jsonl.gz", None, 69.51),
        ("blink/val_answers.json.gz", "blink/predictions/GPT4o.json.gz", 60.04),
        ("blink/val_answers.json.gz", "blink/predictions/GPT4V.json.gz", 51.13),
        ("mmmu/answer_dict_val.json.gz", "mmmu/example_outputs/llava1.5_13b_val.json", 36.0),
        pytest.param("mmbench/llava-v1.5-13b.xlsx", None, 67.69, marks=pytest.mark.full),
    ],
)
def test_published_scores(benchmarks_directory, source, predictions, published):
    result = vd.score(vd.load(benchmarks_directory / source), benchmarks_directory / (predictions or source))
    assert result.overall == pytest.approx(published, abs=0.005)


@pytest.mark.full
def test_mathvista_from_parsed_predictions_and_from_raw_replies(benchmarks_directory):
    directory = benchmarks_directory / "mathvista"
    data, differences = vd.load(directory / "testmini.json.gz"), []
    for path in sorted((directory / "outputs").iterdir()):
        scores = read_json(directory / "scores" / path.name.replace("output_", "scores_"))
        published = float(scores["average"]["accuracy"])
        assert vd.score(data, path).overall == pytest.approx(published), path.name
        differences.append(vd.score(data, path, columns={"answer": "response"}).overall - published)
    assert len(differences) == 11
    assert np.abs(differences).mean() < 1.5


@pytest.mark.full
def test_mmmu_from_raw_replies_and_an_answer_key(benchmarks_directory):
    parts = sorted((benchmarks_directory / "mmmu" / "example_outputs" / "qwen_vl").glob("*/output.json"))
    result = vd.score(vd.load(benchmarks_directory / "mmmu" / "answer_dict_val.json.gz"), parts)
    assert result.overall == pytest.approx(36.11, abs=1)


@pytest.mark.full
def test_pope_on_real_replies_against_scikit_learn(benchmarks_directory):
    from sklearn.metrics import f1_score

    source, run = (
        benchmarks_directory / "pope" / name
        for name in ("coco_pope_adversarial.json.gz", "answers_llava-v1.5-13b.jsonl.gz")
    )
    replies = {row["question_id"]: row["text"].lower() for row in read_json_lines(run)}
    labels, predictions = zip(
        *((row["label"], replies[row["question_id"]]) for row in read_json_lines(source)), strict=True
    )
    expected = 100 * f1_score(labels, predictions, pos_label="yes")
    assert vd.score(vd.load(source), run, subset=True).overall == pytest.approx(expected)


def test_docvqa_files_are_scored_by_anls(tmp_path):
    record = {"questionId": 1, "question": "What is in it?", "answers": ["oat bran"], "image": "d/k7.png"}
    (path := tmp_path / "val.json").write_text(json.dumps({"dataset_name": "docvqa", "data": [record]}))
    result = vd.score(vd.load(path), [{"questionId": 1, "answer": "oat brand"}])
    assert (result.metric, result.overall) == ("anls", pytest.approx(100 * (1 - 1 / 9)))
