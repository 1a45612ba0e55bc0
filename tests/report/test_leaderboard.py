import json

import numpy as np
import pytest
from scipy import stats

import vqadata as vd
from vqadata.metrics import model_runs
from vqadata.metrics.model_runs import name_prediction_sources


def make_benchmark(row_count, cluster_size=1, **columns):
    return vd.load(
        [
            {"id": str(index), "image": f"{index // cluster_size}.jpg", "question": "Which?", "answer": "cat"}
            | {name: values[index] for name, values in columns.items()}
            for index in range(row_count)
        ],
        as_split="test",
    )


def make_predictions(is_correct):
    return {str(index): "cat" if value else "dog" for index, value in enumerate(is_correct)}


@pytest.mark.parametrize("cluster_count", [14, 40, 300])
def test_differences_match_a_paired_t_test_on_cluster_means_with_holm_correction(cluster_count):
    uniforms = np.random.default_rng(0).random((3, cluster_count, 2))
    is_correct = dict(zip("abc", uniforms < np.array([0.8, 0.55, 0.5])[:, None, None], strict=True))
    predictions = {name: make_predictions(values.ravel()) for name, values in is_correct.items()}
    data = make_benchmark(2 * cluster_count, cluster_size=2)
    board = vd.leaderboard(data, predictions)
    tests = [
        stats.ttest_rel(*(100 * is_correct[name].mean(axis=1) for name in (pair.first, pair.second)))
        for pair in board.differences
    ]
    for pair, test in zip(board.differences, tests, strict=True):
        assert (pair.low, pair.high) == pytest.approx(test.confidence_interval(), abs=1e-3)
        assert pair.p_value == pytest.approx(test.pvalue, rel=0.01)
    expected = np.maximum.accumulate(np.sort([test.pvalue for test in tests]) * [3, 2, 1]).clip(max=1)
    assert sorted(pair.adjusted_p_value for pair in board.differences) == pytest.approx(expected, rel=0.01)
    for model in board.models:
        score = vd.score(data, predictions[model.name])
        assert (model.overall, model.low, model.high) == (score.overall, score.low, score.high)


def test_equal_scores_share_a_rank_and_a_few_questions_separate_no_models():
    predictions = {
        name: make_predictions(np.arange(200) < count)
        for name, count in {"a": 150, "b": 145, "c": 145, "d": 60}.items()
    }
    board = vd.leaderboard(make_benchmark(200), predictions)
    assert [(m.name, m.rank, m.best_rank, m.worst_rank, m.tied_with_next) for m in board.models] == [
        ("a", 1, 1, 3, True),
        ("b", 2, 1, 3, True),
        ("c", 2, 1, 3, False),
        ("d", 4, 4, 4, False),
    ]
    assert board.differences[0].p_value == stats.binomtest(5, 5).pvalue


def test_a_mean_over_tasks_is_tested_with_its_weights():
    """Each row of the small task weighs nine times as much, so plain accuracy would reverse the ranks."""
    data = make_benchmark(200, sub_task=["small"] * 20 + ["large"] * 180)
    indices = np.arange(200)
    predictions = {"small": make_predictions(indices < 20), "large": make_predictions(indices >= 164)}
    (pair,) = vd.leaderboard(data, predictions, metric="blink").differences
    assert (pair.first, pair.difference) == ("small", pytest.approx(40))
    residuals = np.where(indices < 20, 1, np.where(indices >= 164, -1, 0)) - 0.4
    standard_error = 100 * np.linalg.norm(residuals / np.where(indices < 20, 40, 360)) * np.sqrt(200 / 199)
    assert pair.high - pair.difference == pytest.approx(stats.t.ppf(0.975, 199) * standard_error, rel=1e-4)


def test_a_lower_error_ranks_first():
    data = vd.load([{"id": index, "question": "How many?", "answer": index % 5} for index in range(60)])
    predictions = {
        name: {str(index): str(index % 5 + error * (index % 3)) for index in range(60)}
        for name, error in {"far": 3, "near": 1}.items()
    }
    board = vd.leaderboard(data, predictions, metric="rmse")
    assert [model.name for model in board.models] == ["near", "far"]
    assert board.differences[0].high < 0


def test_the_command_takes_a_glob_and_writes_json_and_html(cli, tmp_path):
    make_benchmark(6, topic=["<b>x</b>", "y"] * 3).save(source := tmp_path / "source")
    paths = [tmp_path / "v1.5.json", tmp_path / "<i>.json"]
    for path, count in zip(paths, (2, 6), strict=True):
        path.write_text(json.dumps(make_predictions(np.arange(6) < count)))
    outputs = ["--json", tmp_path / "out.json", "--html", tmp_path / "out.html"]
    assert "By topic" in cli("leaderboard", source, "--predictions", *paths, "--by", "topic", *outputs).stdout
    models = json.loads((tmp_path / "out.json").read_text())["models"]
    assert [model["name"] for model in models] == ["<i>", "v1.5"]
    assert models[1]["low"] < models[1]["overall"] == pytest.approx(100 / 3)
    assert models[1]["breakdowns"]["topic"]["y"]["rows"] == 3
    html = (tmp_path / "out.html").read_text()
    assert "&lt;b&gt;x" in html
    assert "<b>x</b>" not in html
    assert (
        "vqadata did not write it"
        in cli("leaderboard", source, "--predictions", *paths, "--json", paths[0], code=2).stderr
    )


def test_models_are_compared_on_the_same_questions():
    data = make_benchmark(4)
    predictions = {"all": make_predictions([1, 1, 0, 0]), "half": make_predictions([1, 0])}
    with pytest.raises(vd.InputError, match="2 questions with no prediction"):
        vd.leaderboard(data, predictions)
    board = vd.leaderboard(data, predictions, subset=True)
    assert [model.overall for model in board.models] == [100, 50]
    assert "Excluded 2 questions" in str(board)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["a.json", "llava_v1.5.jsonl.gz", "README.md", ".cache/b.json"], ["a", "llava_v1.5"]),
        (["a/answers.json", "b/answers.json"], ["a", "b"]),
        (["a/7b.json", "a/13b.json", "b/7b.json"], ["a/13b", "a/7b", "b/7b"]),
    ],
)
def test_model_names_come_from_paths(tmp_path, files, expected):
    for name in files:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert list(name_prediction_sources(tmp_path)) == expected


def test_ambiguous_missing_and_too_many_models_are_rejected(tmp_path):
    with pytest.raises(vd.InputError, match="contains no JSON"):
        name_prediction_sources(tmp_path)
    for name in ("a.json", "a.csv"):
        (tmp_path / name).touch()
    with pytest.raises(vd.InputError, match="model name 'a'"):
        name_prediction_sources(tmp_path)
    with pytest.raises(vd.InputError, match="the limit is"):
        name_prediction_sources(dict.fromkeys(range(model_runs.MAX_MODELS + 1)))


@pytest.mark.full
def test_blink_leaderboard_has_the_published_scores(real_data_directory):
    directory = real_data_directory / "vlm_benchmarks" / "blink"
    board = vd.leaderboard(vd.load(directory / "val_answers.json.gz"), directory / "predictions")
    scores = {model.name: round(model.overall, 1) for model in board.models}
    assert (len(scores), scores["GPT4o"], scores["GPT4V"]) == (19, 60.0, 51.1)
