"""The recipes `blind-proof` and `debias-benchmark`, checked by the audit and by independent models."""

import random

import polars as pl
import pytest

import vqadata as vd
from tests.option_classifiers import measure_gains_over_chance
from tests.svm import measure_svm_accuracies
from vqadata.baselines.strongest import measure_blind_score

pytestmark = pytest.mark.usefixtures("without_evaluation")


def make_length_shortcut(shortcut_fraction, row_count=300):
    """Return three-option questions, of which `shortcut_fraction` have the shortest option as gold."""
    generator, rows = random.Random(0), []
    for index in range(row_count):
        choices = [
            f"{generator.choice(['otter', 'lynx', 'vole'])} {generator.randrange(10**6)}" for _ in "abc"
        ]
        short = generator.randrange(3)
        gold = short if generator.random() < shortcut_fraction else generator.randrange(3)
        choices = [text + " next to a fence" * (position != short) for position, text in enumerate(choices)]
        rows.append(
            {"image_id": str(index), "question": "Which fits?", "choices": choices, "answer": choices[gold]}
        )
    return vd.load(rows)


def test_debias_benchmark_removes_a_length_shortcut_without_inverting_it():
    data = vd.build("debias-benchmark", set={"source": make_length_shortcut(0.5)})
    is_shortest = ~data.select("answer").to_series().str.contains("fence")
    assert is_shortest.mean() == pytest.approx(1 / 3, abs=0.06)
    assert len(data) > 0.35 * 900
    assert data.results["at_chance"]
    assert measure_blind_score(data).value < 33.3 + 5


@pytest.mark.full
def test_debias_benchmark_warns_and_keeps_the_rows_if_every_question_has_the_shortcut(cli, tmp_path):
    make_length_shortcut(1, 40).save(tmp_path / "source")
    output = cli(
        "build", "debias-benchmark", "--set", f"source={tmp_path / 'source'}", "-o", tmp_path / "out"
    )
    assert "not at chance" in output.stdout
    assert "shortest-option scores 100.0" in output.stdout
    assert len(vd.load(tmp_path / "out")) == 120


@pytest.mark.full
@pytest.mark.parametrize("name", ["sugarcrepe", "mmbench/llava-v1.5-13b.xlsx"])
def test_other_classifiers_are_at_chance_after_debias_benchmark(name, real_data_directory):
    source = vd.load(real_data_directory / "vlm_benchmarks" / name)
    data = vd.build("debias-benchmark", set={"source": source})
    gains = measure_gains_over_chance(data)
    print(data.history[-1].summary[0], measure_gains_over_chance(source), gains)
    assert all(abs(gain) <= 3 for gain in gains.values())


def assert_test_is_at_chance(data):
    score = measure_blind_score(data)
    chance = next(entry["after"] for entry in data.results["scores"] if entry["baseline"] == "chance")
    assert score.scores["question-only"] <= score.floor + 2
    assert score.value <= chance + 3


@pytest.mark.full
def test_blind_proof_on_repeated_questions(demo):
    data = vd.build("blind-proof", set={"source": demo})
    assert_test_is_at_chance(data)
    assert set(data.dropped["split"]) == {"test"}


def test_blind_proof_fails_with_the_score_if_the_question_determines_the_answer():
    rows = [
        {"image_id": str(n), "question": f"What is item{n % 8}?", "answer": f"name{n % 8}"}
        for n in range(240)
    ]
    with pytest.raises(vd.CheckError, match=r"question-only scores 100\.0"):
        vd.build("blind-proof", set={"source": vd.load(pl.DataFrame(rows))})


@pytest.mark.full
def test_blind_proof_on_real_data(sample):
    data = vd.build("blind-proof", set={"source": sample})
    assert_test_is_at_chance(data)
    yes_no, others = (measure_svm_accuracies(data, yes_no=yes_no) for yes_no in (True, False))
    print(data.history[-1].summary, yes_no, others)
    assert all(abs(accuracy - 50) <= 3 for accuracy in yes_no)
    assert max(others) <= 3
