import polars as pl
import pytest

import vqadata as vd
from tests.factories import write_json

QUESTIONS = [f"What colour is kite {n}?" for n in range(20)]


@pytest.fixture(scope="module")
def data():
    rows = pl.DataFrame({"question": QUESTIONS, "answer": ["teal", "pink"] * 10}).with_row_index(
        "question_id"
    )
    return vd.load(rows.with_columns(image_id="question_id"))


def make_records(prompts):
    return [{"question_id": n, "prompt": prompt, "text": "teal"} for n, prompt in enumerate(prompts)]


@pytest.mark.parametrize(
    "header", ["generation", "generated_text", "model_prediction", "parsed_pred", "filtered_resps"]
)
def test_a_model_column_outranks_the_reference_column(data, header):
    records = data.select("question_id", "answer").with_columns(pl.lit("teal").alias(header))
    assert vd.score(data, records).overall == 50


def test_gold_letters_and_question_files_are_not_scored(data):
    with pytest.raises(vd.InputError, match="holds the references"):
        vd.score(data, data.select("question_id", "image_id", "question", "answer"))
    choice_data = data.with_columns(choices=pl.concat_list("answer", pl.lit("grey")), correct_choice=0)
    with pytest.raises(vd.InputError, match="holds the references"):
        vd.score(choice_data, [{"question_id": n, "answer": "A", "run_7": "B"} for n in range(20)])


def test_another_output_column_is_named(data):
    records = [{"id": n, "response": "It is teal.", "parsed_pred": "teal"} for n in range(20)]
    assert "'parsed_pred'" in vd.score(data, records).notes[0]


def test_prompts_may_add_instructions_or_reword_a_few_questions(data):
    prompts = [f"<image>\n{question.upper()}\nAnswer in one word." for question in QUESTIONS]
    assert not any("differs" in note for note in vd.score(data, make_records(prompts)).notes)
    assert (
        "1 prediction whose" in vd.score(data, make_records(["What color is kite 0?", *prompts[1:]])).notes[0]
    )


@pytest.mark.parametrize(
    "prompts", [[QUESTIONS[1], *QUESTIONS[1:]], [f"Is boat {n} afloat?" for n in range(20)]]
)
def test_prompts_for_other_questions_are_refused(data, prompts):
    with pytest.raises(vd.InputError, match=r"question 0 is 'What colour is kite 0\?'.*--ignore-prompts"):
        vd.score(data, make_records(prompts))
    assert vd.score(data, make_records(prompts), ignore_prompts=True).overall == 50


def test_repeated_files_are_parts_of_one_run(cli, data, tmp_path):
    data.save(tmp_path / "data")
    (tmp_path / "run").mkdir()
    records = make_records(QUESTIONS)
    paths = [write_json(tmp_path / "run" / f"{start}.json", records[start::2]) for start in (0, 1)]
    assert (
        "50.00"
        in cli("score", tmp_path / "data", "--predictions", paths[0], "--predictions", paths[1]).stdout
    )
    assert vd.score(data, tmp_path / "run").overall == 50
    with pytest.raises(vd.InputError, match="repeated id"):
        vd.score(data, [*paths, paths[0]])


def test_results_without_ids_match_by_content_and_then_in_order(tmp_path):
    rows = [("c.png", "Highest?", "2011"), ("c.png", "Highest?", "2011"), ("d.png", "Highest?", "blue")]
    records = [
        {"imgname": image, "query": query, "answer": answer, "prediction": "2011"}
        for image, query, answer in rows
    ]
    data = vd.load(write_json(tmp_path / "results.json", records))
    assert vd.score(data, records[::-1]).overall == pytest.approx(200 / 3)


def test_lmms_eval_logs_give_their_first_response(data):
    records = [{"doc_id": n, "target": "pink", "filtered_resps": ["teal", "grey"]} for n in range(20)]
    assert vd.score(data, records).overall == 50
