import re

import polars as pl
import pytest

import vqadata as vd
from tests.annotate.scripted_workers import complete_latest_batch
from tests.chat_stub import StubResponse, make_completion
from vqadata.annotate.model_prompts import parse_field_reply
from vqadata.annotate.stage import CANDIDATES, UnusableAnnotationError
from vqadata.annotate.task_engine import AnnotationTask
from vqadata.annotate.workflows import counting, pairs, rephrasings
from vqadata.inference.messages import ChatReply

REPLIES_BY_PROMPT = {
    "For which picture is the answer different?": "Picture 2",
    "Your question": "How many red shapes are on the left?",
    "First question": "What does the sign say?",
    "Its answer": "stop",
    "Second question (optional)": "NONE",
    "Its answer (needed with a second question)": "None.",
    "Your answer": "2",
}


def fill_field(request):
    """Reply to the form field. A written text differs from every text in its prompt."""
    field_prompt = request.prompt.split("\n\n")[-1].splitlines()[0]
    if field_prompt.startswith(("New question", "This is the answer because")):
        return f'"Variant {len(request.prompt)} of it?"'
    return REPLIES_BY_PROMPT.get(field_prompt, "Yes, it is.")


@pytest.fixture
def run_model(chat_stub, workdir):
    chat_stub.respond = fill_field
    return lambda model, **options: vd.annotate.run(workdir, endpoint=chat_stub.url, model=model, **options)


@pytest.mark.parametrize(
    ("workflow", "expected_stages"),
    [
        ("rephrasings", ["write: A", "check: B"]),
        ("explanations", ["write: A", "check: B"]),
        ("counting", ["write: A", "count: B"]),
        ("pairs", ["pick: A", "answer: B"]),
        ("text-questions", ["screen: A", "write: A", "answer: B"]),
    ],
)
def test_two_models_finish_each_workflow(scenes, workdir, run_model, chat_stub, workflow, expected_stages):
    last_stage = expected_stages[-1].partition(":")[0]
    vd.annotate.start(scenes, workflow, workdir, split="train", limit=2, workers={last_stage: 1})
    status = run_model("A")
    assert (status.finished, status.stages[-1].used) == (0, 0)  # it does not check its own work
    assert run_model("B").is_finished
    data = vd.annotate.collect(workdir)
    stages = data.select("model_stages").to_series().drop_nulls().to_list()
    assert stages == [expected_stages] * (6 if workflow == "rephrasings" else 2)
    assert "new_model_stages" not in data.columns
    summary = " ".join(data.history[-1].summary)
    assert "model-labelled" in summary and ("model-written" in summary) == (workflow != "pairs")
    assert all(request.images for request in chat_stub.requests)
    request_count = len(chat_stub.requests)
    run_model("A")
    assert len(chat_stub.requests) == request_count


def test_people_check_a_model_and_the_cards_say_so(scenes, workdir, chat_stub, cli, tmp_path):
    chat_stub.respond = fill_field
    vd.annotate.start(scenes, "rephrasings", workdir, limit=1)
    model = "/home/ada/models/writer"
    cli("annotate", "run", workdir, "--endpoint", chat_stub.url, "--model", model, "--stage", "write")
    complete_latest_batch("rephrasings", workdir)
    cli("annotate", "collect", workdir)
    data = vd.load(workdir / "dataset")
    rows = data.to_polars().filter(pl.col("model_written"))
    assert rows["written_by"].to_list() == ["model: ~/models/writer"] * 3
    assert all(worker.startswith("worker-") for worker in rows["checked_by"].explode())
    cli("export", workdir / "dataset", "--to", "hub", "-o", tmp_path / "hub")
    for directory in (workdir / "dataset", tmp_path / "hub"):
        card = (directory / "README.md").read_text().replace("\\", "")
        assert "3 of 4 rows are model-written" in card and "model-labelled" not in card
    assert vd.annotate.collect(workdir, exclude="model: ~/models/writer").results["finished"] == 0


def test_a_later_round_keeps_the_previous_provenance(scenes, workdir, run_model, chat_stub, tmp_path):
    vd.annotate.start(scenes, "counting", workdir, split="train", limit=1, workers={"count": 1})
    run_model("A")
    run_model("B")
    vd.annotate.start(vd.annotate.collect(workdir), "explanations", second := tmp_path / "second")
    for model in "CD":
        vd.annotate.run(second, endpoint=chat_stub.url, model=model)
    stages = vd.annotate.collect(second).select("model_stages").to_series().to_list()
    assert stages == [["write: A", "count: B", "write: C", "check: D"]]


def test_a_model_does_not_check_its_own_drafts(scenes, workdir, run_model, chat_stub, tmp_path):
    scenes.select("question_id", explanation=pl.lit("it is visible")).head(1).write_csv(tmp_path / "d.csv")
    vd.annotate.start(scenes, "explanations", workdir, drafts=tmp_path / "d.csv", drafts_by="Writer")
    run_model("writer")
    assert not chat_stub.requests


def test_a_model_that_fails_the_gold_tasks_gets_no_work(scenes, workdir, run_model, chat_stub, tmp_path):
    image_id = scenes.select("image_id").item(0, 0)
    (path := tmp_path / "gold.csv").write_text(f"stage,image_id,has_text\nscreen,{image_id},no\n")
    vd.annotate.start(scenes, "text-questions", workdir, limit=5, known=path)
    status = run_model("A")
    assert (status.workers[0].barred, len(chat_stub.requests)) == ("failed known answers", 1)


def test_rejected_texts_end_at_the_attempt_limit(scenes, workdir, run_model, chat_stub):
    chat_stub.respond = lambda request: "What is it?"
    vd.annotate.start(scenes, "counting", workdir, limit=1)
    status = run_model("A")
    assert (status.is_finished, status.exhausted, len(chat_stub.requests)) == (True, 1, 5)
    assert vd.annotate.collect(workdir).results["figures"] == {"questions": 0, "nothing_to_count": 0}
    assert vd.annotate.collect(workdir, model_attempts=6).results["finished"] == 0


def test_unusable_replies_leave_their_tasks_open(scenes, workdir, run_model, chat_stub):
    vd.annotate.start(scenes, "text-questions", workdir, limit=1)
    for model, response, expected_counts in (
        ("failing", StubResponse(status=400), None),
        ("vague", "A picture of shapes.", {"malformed": 1}),
        ("refusing", make_completion(None, refusal="No."), {"malformed": 1, "skipped": 1}),
    ):
        chat_stub.respond = lambda request, response=response: response
        if expected_counts is None:
            with pytest.raises(vd.VqadataError, match="Every request"):
                run_model(model)
        else:
            screen = run_model(model).stages[0]
            assert (screen.needed, screen.left_out) == (1, expected_counts)
    with pytest.raises(vd.InputError, match=re.escape("Did you mean 'write'?")):
        run_model("A", stage="writ")


@pytest.mark.parametrize(
    ("stage", "text", "status", "expected"),
    [
        (rephrasings.WRITE, 'Sure, here it is:\n\n1. "Is it red?"\n2. More', "ok", "Is it red?"),
        (rephrasings.WRITE, "<think>Hmm.</think>**New question 1:** Is it red?", "ok", "Is it red?"),
        (rephrasings.WRITE, "Is it", "truncated", None),
        (rephrasings.CHECK, " Answer: No", "ok", "no"),
        (rephrasings.CHECK, "Yes, because the", "truncated", "yes"),
        (rephrasings.CHECK, "yes or no", "ok", None),
        (counting.COUNT, "There are three dogs.", "ok", "3"),
        (counting.COUNT, "2 or 3", "ok", None),
        (counting.COUNT, "More than 15.", "ok", "more than 15"),
        (pairs.PICK, "Not possible.", "ok", "not possible"),
        (pairs.PICK, "9", "ok", None),
    ],
)
def test_replies_are_parsed(stage, text, status, expected):
    task = AnnotationTask("key", stage, {CANDIDATES: ["a", "b"]}, [], 1, 0)
    try:
        (value,) = parse_field_reply(task, stage.fields[0], ChatReply(status, text)).values()
    except UnusableAnnotationError:
        value = None
    assert value == expected
