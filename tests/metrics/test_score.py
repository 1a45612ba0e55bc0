import json

import numpy as np
import polars as pl
import pytest
from scipy import stats

import vqadata as vd
from tests.factories import make_rows, write_json
from vqadata.metrics.intervals import estimate_mean
from vqadata.metrics.registry import METRICS

ROWS = make_rows(120)
ANSWERS = {row["question_id"]: row["answer"] for row in ROWS}


@pytest.fixture(scope="module")
def data():
    return vd.load(pl.DataFrame(ROWS))


def to_records(predictions):
    return [{"question_id": int(id), "answer": answer} for id, answer in predictions.items()]


def make_two_splits(train, other, split="val"):
    ids = [*train, *other]
    splits = ["train"] * len(train) + [split] * len(other)
    return vd.load(pl.DataFrame({"question_id": ids, "split": splits, "answer": splits, "question": "What?"}))


def test_the_command_prints_and_writes_the_breakdowns(cli, data, tmp_path):
    data.with_slices(pl.Series("even", [n % 2 == 0 for n in range(len(data))])).save(tmp_path / "data")
    path = write_json(tmp_path / "predictions.json", to_records(dict.fromkeys(ANSWERS, "Yes")))
    stdout = cli("score", tmp_path / "data", "--predictions", path, "--json", tmp_path / "score.json").stdout
    result = json.loads((tmp_path / "score.json").read_text())

    def expect_yes_percent(rows):
        return pytest.approx(100 * np.mean([row["answer"] == "yes" for row in rows]))

    assert (result["metric"], result["overall"]) == ("exact", expect_yes_percent(ROWS))
    yes_no = expect_yes_percent([row for row in ROWS if row["answer_type"] == "yes/no"])
    assert result["by_answer_type"] == {"number": 0, "other": 0, "yes/no": yes_no}
    assert result["by_question_type"]["is the"] == expect_yes_percent(
        [r for r in ROWS if r["question_type"] == "is the"]
    )
    assert result["breakdowns"]["even"]["true"]["value"] == expect_yes_percent(ROWS[::2])
    assert stdout.startswith("Metric: exact")
    assert f"{result['overall']:.2f}" in stdout
    assert "By even" in stdout


def test_help_names_every_metric(cli):
    words = cli("score", "--help").stdout.replace("-\n", "-").replace(" ", "")
    assert [name for name in METRICS if name not in words] == []


def test_intervals_cover_the_true_mean_when_scores_correlate_within_images():
    rng = np.random.default_rng(0)
    image_codes = np.repeat(np.arange(200), 8)
    samples = ((rng.random(1600) < rng.beta(0.3, 0.7, 200)[image_codes]).astype(float) for _ in range(400))
    estimates = [
        (estimate_mean(scores, image_codes), estimate_mean(scores, np.arange(1600))) for scores in samples
    ]
    clustered, naive = np.mean(
        [[estimate.low < 30 < estimate.high for estimate in pair] for pair in estimates], axis=0
    )
    assert 0.92 < clustered < 0.98
    assert naive < 0.8


@pytest.mark.parametrize("patients", [2, 3, 5, 10, 11, 80])
def test_few_clusters_get_students_interval(patients):
    scores = np.random.default_rng(0).normal(0, 3, patients)
    result = estimate_mean(scores, np.arange(patients))
    margin = stats.t.ppf(0.975, patients - 1) * stats.sem(scores)
    assert result.high - result.value == pytest.approx(100 * margin, rel=1e-5)


def test_intervals_at_the_edges():
    perfect = estimate_mean(np.ones(10), np.arange(10))
    assert (perfect.low, perfect.high) == pytest.approx((72.2467, 100), abs=1e-4)
    assert estimate_mean(np.array([0.0, 1.0]), np.zeros(2, int)).low is None


def test_repeating_questions_within_images_does_not_narrow_the_interval():
    def measure_width(repeats):
        rows = [(f"{n}-{k}", str(n), "Is it?", "yes") for n in range(60) for k in range(repeats)]
        data = vd.load(pl.DataFrame(rows, ["question_id", "image_id", "question", "answer"], orient="row"))
        result = vd.score(data, {id: "yes" if int(image) % 3 else "no" for id, image, _, _ in rows})
        return result.high - result.low

    assert measure_width(5) == pytest.approx(measure_width(1))


def test_score_is_independent_of_row_order(data):
    predictions = to_records(dict.fromkeys(ANSWERS, "no"))
    assert vd.score(vd.load(pl.DataFrame(ROWS[::-1])), predictions) == vd.score(data, predictions[::-1])


def test_gain_from_vision(data):
    blind = dict.fromkeys(ANSWERS, "yes")
    blind_result, vision = vd.score(data, blind), vd.score(data, ANSWERS, blind=blind).vision
    assert vision.blind.value == blind_result.overall
    assert vision.gain.value == pytest.approx(100 - blind_result.overall)
    assert vision.gain.low < vision.gain.value < vision.gain.high
    assert vision.gain_by_answer_type["other"].value == 100


def test_missing_and_unknown_ids_are_counted_and_shown(data):
    predictions = to_records(ANSWERS)[3:] + to_records({"777": "x", "888": "y"})
    with pytest.raises(vd.InputError, match=r"3 questions .*'1000'.*2 predictions .*'777', '888'.*--subset"):
        vd.score(data, predictions)
    result = vd.score(data, predictions, subset=True)
    assert (result.questions, result.overall) == (len(ROWS) - 3, 100)
    assert result.notes[0].startswith("Only a subset")
    with pytest.raises(vd.InputError, match="unknown id"):
        vd.score(data, {"nobody": "x"}, subset=True)


@pytest.mark.parametrize("subset", [False, True])
def test_repeated_ids_are_refused(data, subset):
    with pytest.raises(vd.InputError, match=r"1 repeated id: '1000'"):
        vd.score(data, to_records(ANSWERS)[:1] + to_records(ANSWERS)[:-1], subset=subset)


def test_ids_from_another_column_are_named(data):
    by_image = [{"question_id": row["image_id"], "answer": "x"} for row in ROWS]
    with pytest.raises(vd.InputError, match="the dataset's image_id"):
        vd.score(data, by_image)
    numbered = [{"id": n, "key": id, "answer": answer} for n, (id, answer) in enumerate(ANSWERS.items())]
    with pytest.raises(vd.InputError, match="--prediction-column question_id=key"):
        vd.score(data, numbered)
    assert vd.score(data, numbered, columns={"question_id": "key"}).overall == 100
    with pytest.raises(vd.InputError, match="row numbers"):
        vd.score(data, dict(enumerate(ANSWERS.values())))


def test_llava_textvqa_ids_are_diagnosed_as_image_ids(real_data_directory):
    data = vd.load(real_data_directory / "textvqa" / "TextVQA_0.5.1_val.json.gz")
    with pytest.raises(vd.InputError, match="the dataset's image_id"):
        vd.score(data, real_data_directory / "textvqa" / "ocr" / "llava_textvqa_val_v051_ocr.jsonl.gz")


def test_only_the_splits_that_predictions_reach_are_scored():
    data = make_two_splits("abc", "de")
    assert vd.score(data, dict.fromkeys("de", "val")).splits == ["validation"]
    assert vd.score(data, dict.fromkeys("abcde", "val")).overall == 40
    assert vd.score(data, dict.fromkeys("ade", "val"), split="val").overall == 100
    with pytest.raises(vd.InputError, match="2 questions with no prediction"):
        vd.score(data, dict.fromkeys("ade", "val"))
    with pytest.raises(vd.InputError, match="3 questions with no prediction"):
        vd.score(data, dict.fromkeys("de", "val"), split="train")


def test_predictions_for_dropped_rows_are_ignored(data):
    result = vd.score(data.filter(pl.col("answer_type") == "number"), ANSWERS)
    assert list(result.by_answer_type) == ["number"]
    assert f"{len(data) - result.questions} predictions" in result.notes[0]


def test_prefixed_ids_may_be_given_as_the_source_had_them():
    data = make_two_splits("123", "12")
    assert vd.score(data, {"validation:1": "val", "validation:2": "val"}).overall == 100
    assert vd.score(data, dict.fromkeys("12", "val")).splits == ["validation"]
    same_ids = make_two_splits("12", "12")
    with pytest.raises(vd.InputError, match="--split"):
        vd.score(same_ids, dict.fromkeys("12", "val"))
    assert vd.score(same_ids, dict.fromkeys("12", "val"), split="val").overall == 100
    with pytest.raises(vd.InputError, match="Use the dataset's question_id"):
        vd.score(same_ids.rename_splits({"val": "train"}), dict.fromkeys("12", "val"))


def test_unlabelled_questions_are_refused_with_the_reason():
    rows = {"question_id": ["1", "2"], "question": "What?", "answer": ["x", None], "split": ["train", "test"]}
    data = vd.load(pl.DataFrame(rows))
    for options in ({}, {"split": "test"}):
        with pytest.raises(vd.InputError, match="no answers for the 1 question of test"):
            vd.score(data, {2: "x"}, **options)
    assert vd.score(data, {1: "x", 2: "x"}).questions == 1
    with pytest.raises(vd.InputError, match="no questions"):
        vd.score(data.filter(pl.lit(False)), {1: "x"})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '[{"question_id": "007", "answer": "None"}, {"question_id": 7, "answer": 2}]'),
        ("a.json", '{"007": "None", "7": 2.0}'),
        ("a.json", '{"007": {"answer": "None"}, "7": {"answer": "2"}}'),
        ("a.json", '{"results": [{"id": "007", "answer": ["None"]}, {"id": "7", "answer": ["2"]}]}'),
        ("a.json", '[{"questionId": "007", "prediction": "None"}, {"questionId": "7", "prediction": "2"}]'),
        ("a.jsonl", '{"question_id": "007", "text": "None"}\r\n\r\n{"question_id": 7, "text": "2"}'),
        ("a.csv", "question_id,answer\n007,None\n7,2\n"),
        ("a.csv", "\ufeffMy run\r\n\r\nQuestion ID;Answer\r\n007;None\r\n;\r\n7; 2\r\n"),
        ("a.tsv", "index\tanswer\tprediction\n007\tgold\tNone\n7\tgold\t2\n"),
    ],
)
def test_prediction_file_variants(tmp_path, name, text):
    data = vd.load(pl.DataFrame({"question_id": ["007", "7"], "question": "What?", "answer": ["none", "2"]}))
    (tmp_path / name).write_text(text, encoding="utf-8", newline="")
    assert vd.score(data, tmp_path / name).overall == 100


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no predictions"),
        ("// my run\n[]", "not valid JSON"),
        ("[]", "no predictions"),
        ('["yes", "no"]', "record"),
        ('[{"question_id": 1000, "answer": "a"}, {"question_id": 10', "truncated"),
        ('[{"question_id": 1000, "guess": "a"}]', "--prediction-column answer=HEADER"),
        ('[{"question_id": 1000, "answer": "a"}, {"answer": "b"}]', "record 2, has no question_id"),
        ('{"1000": "a", "1000": "b"}', "duplicate key"),
    ],
)
def test_bad_prediction_files_are_explained(data, tmp_path, text, message):
    (path := tmp_path / "predictions.json").write_text(text)
    with pytest.raises(vd.InputError, match=message) as caught:
        vd.score(data, path)
    assert "predictions.json" in str(caught.value)


def test_the_reference_column_is_not_scored(data):
    predictions = [{"question_id": id, "answer": answer, "llava": "x"} for id, answer in ANSWERS.items()]
    with pytest.raises(vd.InputError, match=r"holds the references.*'llava'"):
        vd.score(data, predictions)
    assert vd.score(data, predictions, columns={"answer": "answer"}).overall == 100
    assert vd.score(data, predictions, columns={"answer": "llava"}).overall == 0
    assert vd.score(data, to_records(ANSWERS)).notes == []


def test_a_table_without_ids_is_matched_by_image_and_question():
    rows = [{"image": f"{n // 2}.jpg", "question": f"Is it {n % 2}?", "answer": f"a{n}"} for n in range(8)]
    predictions = [row | {"prediction": row["answer"] if n < 6 else "x"} for n, row in enumerate(rows)]
    assert vd.score(vd.load(rows), predictions[::-1]).overall == 75


def test_no_output_replaces_an_input(cli, tmp_path):
    rows, predictions = (
        write_json(tmp_path / "rows.json", ROWS),
        write_json(tmp_path / "p.json", to_records(ANSWERS)),
    )
    before = rows.read_bytes(), predictions.read_bytes()
    assert "is an input" in cli("baseline", "prior", rows, "-o", rows, code=2).stderr
    for target in (rows, predictions):
        assert (
            "is an input" in cli("score", rows, "--predictions", predictions, "--json", target, code=2).stderr
        )
    assert (rows.read_bytes(), predictions.read_bytes()) == before
    assert (
        json.loads(cli("score", rows, "--predictions", predictions, "--json", "-").stdout)["overall"] == 100
    )


def test_a_blank_answer_is_wrong_and_not_missing(data):
    assert vd.score(data, to_records(ANSWERS | {"1000": None})).overall == pytest.approx(
        100 - 100 / len(ROWS)
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "anl"}, "Did you mean 'anls'"),
        ({"metric": "choice"}, "needs the column 'choices'"),
        ({"by": "answers"}, "holds several"),
        ({"explanations": True}, "no explanations"),
    ],
)
def test_bad_options_are_explained(data, options, message):
    with pytest.raises(vd.InputError, match=message):
        vd.score(data, ANSWERS, **options)


def test_answers_and_explanations_are_not_mistaken_for_each_other(caplog):
    data = vd.load([{"question_id": 1, "question": "Why?", "answer": "rain", "explanations": ["it is wet"]}])
    with pytest.raises(vd.InputError, match="pass --explanations"):
        vd.score(data, [{"question_id": 1, "explanation": "it is wet"}])
    vd.score(data, [{"question_id": 1, "answer": "rain"}], explanations=True)
    assert "its answers are scored as explanations" in caplog.text
