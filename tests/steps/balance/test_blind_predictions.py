"""`balance blind` and `audit` with the predictions of models, and the recipe `vision-required`."""

import numpy as np
import polars as pl
import pytest

import vqadata as vd
from tests.factories import write_json
from tests.steps.factories import get_question_ids

pytestmark = pytest.mark.usefixtures("without_evaluation")

ROW_COUNT = 1200
IS_OPEN = np.arange(ROW_COUNT) < 200
INDICES = np.arange(ROW_COUNT)
GOLD = np.where(IS_OPEN, np.char.add("thing", INDICES.astype(str)), np.where(INDICES % 2, "yes", "no"))


@pytest.fixture(scope="module")
def data():
    rows = {"question_id": INDICES.astype(str), "image_id": INDICES.astype(str), "answer": GOLD}
    questions = np.where(IS_OPEN, "What is it?", "Is it red?")
    return vd.load(pl.DataFrame(rows | {"question": questions, "split": ["test"] * ROW_COUNT}))


def write_run(path, is_correct):
    errors = np.where(IS_OPEN, "nothing", np.where(GOLD == "yes", "no", "yes"))
    answers = np.where(is_correct, GOLD, errors).tolist()
    return write_json(path, [{"question_id": str(n), "answer": text} for n, text in enumerate(answers)])


def write_models(directory, known_fraction):
    """Write three models that know the same rows and guess the others. Return their correct rows."""
    generator = np.random.default_rng(0)
    is_known = generator.random(ROW_COUNT) < known_fraction
    is_correct = is_known | (generator.random((3, ROW_COUNT)) < np.where(IS_OPEN, 0.1, 0.5))
    for index, mask in enumerate(is_correct):
        write_run(directory / f"model{index}.json", mask)
    return is_correct


def mask_kept(result):
    return np.isin(INDICES.astype(str), list(get_question_ids(result)))


@pytest.mark.parametrize("max_correct", [0, 2])
def test_max_correct_drops_exactly_the_rows_that_more_models_answer(data, max_correct, tmp_path):
    is_correct = write_models(tmp_path, 0.3)
    result = vd.balance.blind(data, blind_predictions=tmp_path, max_correct=max_correct)
    assert (mask_kept(result) == (is_correct.sum(axis=0) <= max_correct)).all()


@pytest.mark.parametrize("known_fraction", [0, 0.4])
def test_default_stops_at_chance_on_yes_no_and_drops_answered_open_rows(data, known_fraction, tmp_path):
    is_correct = write_models(tmp_path, known_fraction)
    is_kept = mask_kept(vd.balance.blind(data, blind_predictions=tmp_path))
    assert (is_kept == ~is_correct.any(axis=0))[IS_OPEN].all()
    remaining = is_correct[:, is_kept & ~IS_OPEN]
    assert remaining.mean(axis=1) == pytest.approx(0.5, abs=0.05)
    assert remaining.all(axis=0).mean() == pytest.approx((~remaining).all(axis=0).mean(), abs=0.04)
    assert is_kept[~IS_OPEN].mean() > 0.9 - known_fraction


def test_keep_drops_first_the_rows_that_most_models_answer(data, tmp_path):
    is_correct = write_models(tmp_path, 0.3)
    result = vd.balance.blind(data, blind_predictions=tmp_path, max_correct=0, keep=0.9)
    assert len(result) == 0.9 * ROW_COUNT
    assert is_correct[:, ~mask_kept(result)].all()
    assert "--keep left" in result.history[-1].summary[1]


def test_audit_counts_the_models_that_answer_each_row(data, tmp_path):
    is_correct = write_models(tmp_path, 0.3)
    audit = vd.audit(data, only="baselines", blind_predictions=tmp_path)
    best = is_correct.mean(axis=1).argmax()
    assert f"model{best}, scores {100 * is_correct[best].mean():.1f}" in audit.verdict[0].text
    comparison = audit.baselines.models["test"]
    expected = [100 * (is_correct.sum(axis=0) >= count).mean() for count in (1, 2, 3)]
    assert comparison.answered.at_least == pytest.approx(expected)
    assert comparison.by_slice["answer_type"][0].chance == [87.5, 50, 12.5]
    assert "Rows that blind models answer" in audit.to_html()


def test_recipe_reports_gain_and_leakage_and_rebuilds(data, cli, tmp_path):
    data.select("question_id", "image_id", "question", "answer", "split").write_csv(tmp_path / "quiz.csv")
    write_run(tmp_path / "blind" / "text.json", INDICES % 10 < 2)
    write_run(tmp_path / "blind" / "vlm-blind.json", INDICES % 10 < 3)
    write_run(tmp_path / "vlm.json", INDICES % 10 < 8)
    parameters = {"source": "quiz.csv", "blind_predictions": "blind", "predictions": "vlm.json"}
    arguments = [f"--set={name}={tmp_path / value}" for name, value in parameters.items()]
    cli("build", "vision-required", *arguments, "--set=max_correct=0", "-o", tmp_path / "out")
    measures = {each["measure"]: each for each in vd.load(tmp_path / "out").results["measures"]}
    gain, leakage = measures["vlm, gain from vision"], measures["vlm, leakage"]
    assert (gain["before"], leakage["before"], leakage["after"]) == (50, 10, 0)
    assert gain["after"] == pytest.approx(500 / 7)
    assert gain["random_removal"] == pytest.approx(50, abs=2)
    assert "vlm, over vlm-blind" in (tmp_path / "out" / "report.html").read_text()
    cli("verify", tmp_path / "out", "--rebuild")
    write_run(tmp_path / "blind" / "text.json", INDICES % 10 < 1)
    assert "text.json has changed" in cli("verify", tmp_path / "out", "--rebuild", code=1).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_correct": 3}, "at most 2"),
        ({"prediction_column": "reply"}, "NAME=HEADER"),
        ({"prediction_column": "answer=reply"}, "reply"),
        ({"strict": True}, "--strict"),
        ({"blind_predictions": (), "max_correct": 0}, "need --blind-predictions"),
    ],
)
def test_conflicting_options_are_rejected(data, options, message, tmp_path):
    write_models(tmp_path, 0)
    with pytest.raises(vd.InputError, match=message):
        vd.balance.blind(data, **{"blind_predictions": tmp_path} | options)


def test_audit_of_predictions_for_train_needs_that_split(data, tmp_path):
    write_models(tmp_path / "runs", 0.3)
    held_out = data.to_polars().head(20).with_columns(question_id=pl.format("new{}", pl.int_range(20)))
    source = data.rename_splits({"test": "train"}).concat(held_out)
    with pytest.raises(vd.InputError, match="--split"):
        vd.audit(source, only="baselines", blind_predictions=tmp_path / "runs")
    audit = vd.audit(source, only="baselines", blind_predictions=tmp_path / "runs", split="train")
    assert audit.baselines.models["train"].answered.questions == ROW_COUNT


def test_filtering_mathvista_halves_the_score_of_a_model_that_had_no_part(real_data_directory):
    directory = real_data_directory / "vlm_benchmarks" / "mathvista"
    runs = {name: directory / "outputs" / f"output_{name}.json.gz" for name in ("chatgpt", "claude", "gpt4")}
    held_out, source = runs.pop("gpt4"), vd.load(directory / "testmini.json.gz")
    result = vd.balance.blind(source, blind_predictions=list(runs.values()), max_correct=0)
    assert vd.score(result, held_out).overall <= vd.score(source, held_out).overall / 2
