import json

import polars as pl
import pytest

import vqadata as vd
from tests.chat_stub import StubResponse

REPLIES = {
    "0": "B",
    "1": "The animal that barks.",
    "2": "The animal that purrs.",
    "3": "Hard to tell from here.",
    "4": "",
}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("judge") / "rows.jsonl"
    rows = [
        {
            "question_id": id,
            "question": f"Which pet is number {id}?",
            "choices": ["cat", "dog"],
            "answer": "dog",
        }
        for id in REPLIES
    ]
    pl.DataFrame(rows).write_ndjson(path)
    return path


def read_reply(request):
    return "B" if "barks" in request.prompt else " Answer: A" if "purrs" in request.prompt else "NO_ANSWER"


def test_the_judge_settles_only_unreadable_replies(source, chat_stub, cli, tmp_path):
    chat_stub.respond = read_reply
    (path := tmp_path / "p.json").write_text(json.dumps(REPLIES))
    command = [
        "score",
        source,
        "--predictions",
        path,
        "--judge-endpoint",
        chat_stub.url,
        "--judge-model",
        "j",
    ]
    result = json.loads(cli(*command, "--json", "-", "--items", tmp_path / "items.jsonl").stdout)
    assert (vd.score(vd.load(source), path).overall, result["overall"]) == (20, 40)
    assert [result["figures"][name] for name in ("sent_to_judge", "settled_by_judge", "unreadable")] == [
        3,
        2,
        2,
    ]
    items = pl.read_ndjson(tmp_path / "items.jsonl")
    assert items["extracted_answer"].to_list() == ["dog", "dog", "cat", None, None]
    assert items["settled_by_judge"].to_list() == [False, True, True, False, False]
    stdout = cli(*command, "--blind", path).stdout
    assert stdout.count("The judge j settled 2 of 3 unreadable replies.") == 2
    assert len(chat_stub.requests) == 3


def test_the_judge_receives_no_reference(source, chat_stub):
    data = vd.load(source)
    for rows in (data, data.with_columns(correct_choice=pl.col("correct_choice") - 1)):
        vd.score(rows, REPLIES, judge_endpoint=chat_stub.url, judge_model="j")
    assert len(chat_stub.requests) == 3  # the second set of requests is identical, and so is cached


def test_the_judge_reads_an_open_answer(chat_stub, tmp_path):
    (path := tmp_path / "rows.csv").write_text(
        "question_id,question,answer\n1,How many dogs?,3\n2,How many cats?,4\n"
    )
    chat_stub.respond = lambda request: "3"
    replies = {"1": "I thought of 2 and of 5 and of 3 in the end", "2": "4"}
    result = vd.score(vd.load(path), replies, metric="relaxed", judge_endpoint=chat_stub.url, judge_model="j")
    assert (result.overall, result.figures["settled_by_judge"]) == (100, 1)


def test_judge_errors(source, chat_stub):
    data = vd.load(source)
    chat_stub.respond = lambda request: StubResponse(status=400)
    for options, message in (
        ({"judge_model": "j"}, "--judge-endpoint"),
        ({"judge_endpoint": chat_stub.url}, "--judge-model"),
        ({"judge_endpoint": chat_stub.url, "judge_model": "j", "as_written": True}, "--as-written"),
        ({"judge_endpoint": chat_stub.url, "judge_model": "j"}, "Every request to the judge failed"),
    ):
        with pytest.raises(vd.VqadataError, match=message):
            vd.score(data, REPLIES, **options)
