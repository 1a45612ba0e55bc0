import asyncio
import io
import json
import os
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import vqadata as vd
from tests.chat_stub import ChatStub, StubResponse, make_completion
from vqadata.exporters.prompts import build_prompt
from vqadata.inference.endpoint import Endpoint
from vqadata.inference.messages import parse_completion
from vqadata.inference.transport import parse_retry_after

ROW_COUNT = 24
API_KEY = "test-key-0123456789"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Question N is "What is item N?", and its answer is "secretN". Two questions share each image."""
    directory = tmp_path_factory.mktemp("predict")
    rows = [
        {
            "question_id": f"q{n}",
            "image": f"{n // 2}.png",
            "question": f"What is item {n}?",
            "answer": f"secret{n}",
        }
        for n in range(ROW_COUNT)
    ]
    for n in range(ROW_COUNT // 2):
        Image.new("RGB", (8, 8), (20 * n, 0, 0)).save(directory / f"{n}.png")
    pl.DataFrame(rows).write_csv(directory / "rows.csv")
    vd.load(directory / "rows.csv", images=directory).save(directory / "data")
    return directory / "data"


@pytest.fixture(scope="module")
def data(source):
    return vd.load(source)


def get_item_number(request):
    return int(request.prompt.partition("item ")[2].partition("?")[0])


def answer_correctly(request):
    return f"secret{get_item_number(request)}"


def predict(data, stub, **options):
    return vd.predict(data, endpoint=stub.url, model="stub", **options)


def test_blind_requests_differ_only_in_their_images(data, source, chat_stub):
    predict(data, chat_stub)
    sighted = sorted(chat_stub.requests, key=get_item_number)
    chat_stub.requests.clear()
    predict(data, chat_stub, blind=True)
    blind = sorted(chat_stub.requests, key=get_item_number)
    for number, (row, first, second) in enumerate(
        zip(data.to_polars().to_dicts(), sighted, blind, strict=True)
    ):
        assert first.prompt == build_prompt(row)
        assert first.images == [(source.parent / f"{number // 2}.png").read_bytes()]
        assert "secret" not in json.dumps(first.body)
        del first.parts[0]
        assert first.body == second.body


@pytest.mark.parametrize("suffix", ["jsonl", "json", "csv"])
def test_a_repeated_run_sends_nothing_and_scores(source, chat_stub, cli, tmp_path, suffix):
    chat_stub.respond = answer_correctly
    command = [
        "predict",
        source,
        "--endpoint",
        chat_stub.url,
        "--model",
        "stub",
        "-o",
        tmp_path / f"p.{suffix}",
    ]
    assert f"Tokens: {10 * ROW_COUNT} prompt, {2 * ROW_COUNT} completion" in cli(*command).stdout
    assert "Sent 0 requests" in cli(*command).stdout
    assert len(chat_stub.requests) == ROW_COUNT
    assert vd.score(vd.load(source), command[-1]).overall == 100
    cli(*command, "--clear-cache")
    assert len(chat_stub.requests) == 2 * ROW_COUNT


def test_transient_errors_lose_no_reply_and_repeat_no_completed_request(data, chat_stub):
    errors = [
        StubResponse(status=429),
        StubResponse(b"overloaded", 503),
        StubResponse(status=500),
        StubResponse(make_completion("wrong").content, is_cut=True),
        None,
        StubResponse(b'{"choices": [{"mess'),
        StubResponse(b'{"error": "busy"}'),
        make_completion(None),
    ]
    attempt_counts = Counter()

    def respond(request):
        attempt_counts[number := get_item_number(request)] += 1
        attempt = attempt_counts[number]
        return errors[(number + attempt) % len(errors)] if attempt < 3 else answer_correctly(request)

    chat_stub.respond = respond
    assert predict(data, chat_stub)["answer"].to_list() == [f"secret{n}" for n in range(ROW_COUNT)]
    assert attempt_counts == dict.fromkeys(range(ROW_COUNT), 3)


def test_retry_after_is_honoured(data, chat_stub):
    limited = StubResponse(status=429, headers={"Retry-After": "0.3"})
    chat_stub.respond = lambda request: limited if len(chat_stub.requests) == 1 else "yes"
    predict(data, chat_stub, limit=1)
    assert chat_stub.requests[1].time - chat_stub.requests[0].time >= 0.29
    assert 90 < parse_retry_after(formatdate(time.time() + 100, usegmt=True)) <= 100
    assert [parse_retry_after(value) for value in (None, "soon", "-1", "nan")] == [0] * 4


def test_a_timeout_is_retried(data, chat_stub):
    retried = threading.Event()

    def respond(request):
        if len(chat_stub.requests) > 1:
            retried.set()
            return "second"
        retried.wait(30)
        return "first"

    chat_stub.respond = respond
    assert predict(data, chat_stub, limit=1, timeout=0.5)["answer"].to_list() == ["second"]


def test_incomplete_replies_are_recorded_and_counted_by_score(data, chat_stub, tmp_path):
    responses = {
        0: make_completion("It could be", "length"),
        1: make_completion(None, refusal="I decline."),
        2: StubResponse(b'{"error": {"code": "content_filter"}}', 400),
        3: StubResponse(b"too long", 400),
        4: StubResponse(status=500),
        5: make_completion("", "content_filter"),
    }
    chat_stub.respond = lambda request: responses.get(get_item_number(request)) or answer_correctly(request)
    predictions = predict(data, chat_stub, retries=1, output=(path := tmp_path / "p.jsonl"))
    expected = ["truncated", "refused", "refused", "failed", "failed", "refused", "ok"]
    assert predictions["status"].to_list()[:7] == expected
    result = vd.score(data, path, blind=path)
    assert [result.figures[name] for name in ("truncated", "refused", "failed")] == [1, 3, 2]
    assert result.overall == 75
    assert sum("Failed requests: 2" in note for note in result.notes) == 2

    chat_stub.requests.clear()
    chat_stub.respond = answer_correctly
    predict(data, chat_stub, output=path)
    assert sorted(map(get_item_number, chat_stub.requests)) == [3, 4]


def test_a_killed_run_resumes(source, data, chat_stub, tmp_path):
    completed_count, concurrency = 10, 4
    all_blocked, killed, lock, arrivals = threading.Event(), threading.Event(), threading.Lock(), []

    def respond(request):
        with lock:
            arrivals.append(get_item_number(request))
            position = len(arrivals)
        if position == completed_count + concurrency:
            all_blocked.set()
        if position > completed_count:
            killed.wait(120)
        return answer_correctly(request)

    chat_stub.respond = respond
    arguments = ["--endpoint", chat_stub.url, "--model", "stub", "--concurrency", str(concurrency)]
    output = tmp_path / "p.jsonl"
    with subprocess.Popen(
        [sys.executable, "-m", "vqadata", "predict", source, *arguments, "-o", output]
    ) as run:
        is_blocked = all_blocked.wait(120)
        run.kill()
    killed.set()
    assert is_blocked and not output.exists()
    assert vd.score(data, predict(data, chat_stub)).overall == 100
    assert sorted(arrivals[:completed_count] + arrivals[completed_count + concurrency :]) == [
        *range(ROW_COUNT)
    ]


def test_identical_requests_are_sent_once(data, chat_stub):
    predictions = predict(data.with_columns(question=pl.lit("Is it?")), chat_stub, blind=True)
    assert (len(chat_stub.requests), predictions["answer"].to_list()) == (1, ["yes"] * ROW_COUNT)


def test_the_key_reaches_only_the_endpoint(source, chat_stub, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", chat_stub.url)
    echo = StubResponse(f"bad key {API_KEY}".encode(), 400)
    chat_stub.respond = lambda request: echo if get_item_number(request) else API_KEY
    output = cli("predict", source, "--model", "stub", "-o", tmp_path / "p.jsonl").output
    assert chat_stub.requests[0].headers["Authorization"] == f"Bearer {API_KEY}"
    echo.status = 401
    output += cli("predict", source, "--model", "stub", "-o", tmp_path / "p.jsonl", code=2).output
    assert "HTTP 401" in output and API_KEY not in output
    files = [tmp_path / "p.jsonl", *Path(os.environ["VQADATA_CACHE"], "replies").iterdir()]
    assert not any(API_KEY.encode() in path.read_bytes() for path in files)


def test_a_redirect_is_not_followed(data, chat_stub):
    with ChatStub() as other:
        chat_stub.respond = lambda request: StubResponse(status=307, headers={"Location": other.url})
        with pytest.raises(vd.VqadataError, match="Redirects are not followed"):
            predict(data, chat_stub)
    assert not other.requests


@pytest.mark.parametrize(
    ("status", "message"), [(503, "is unavailable"), (400, "Every request"), (404, "/v1")]
)
def test_an_unusable_endpoint_writes_no_file(data, chat_stub, tmp_path, status, message):
    chat_stub.respond = lambda request: StubResponse(status=status)
    with pytest.raises(vd.VqadataError, match=message):
        predict(data, chat_stub, concurrency=2, retries=1, output=tmp_path / "p.jsonl")
    assert not (tmp_path / "p.jsonl").exists()


def test_dry_run_and_limit(source, data, chat_stub, cli):
    sample = predict(data, chat_stub, limit=5, seed=1)["question_id"]
    assert sample.equals(predict(data, chat_stub, limit=5, seed=1, dry_run=True)["question_id"])
    assert not sample.equals(predict(data, chat_stub, limit=5, seed=2, dry_run=True)["question_id"])
    stdout = cli("predict", source, "--endpoint", chat_stub.url, "--model", "stub", "--dry-run").stdout
    assert "What is item 0?\nAnswer the question" in stdout and f"{ROW_COUNT - 5} requests" in stdout
    assert len(chat_stub.requests) == 5


def test_invalid_arguments_send_nothing(source, data, chat_stub, cli, tmp_path):
    (foreign_file := tmp_path / "notes.jsonl").write_text("notes")
    base = ["predict", source, "--model", "stub", "-o", tmp_path / "p.jsonl"]
    assert "no default endpoint" in cli(*base, code=2).stderr
    for arguments, message in (
        (["--concurrency", "9999"], "1 to 512"),
        (["--limit", "0"], "--limit is 0"),
        (["--parameter", "messages=[]"], "cannot set"),
        (["--endpoint", chat_stub.url.removeprefix("http://")], "must be a URL"),
        (["--endpoint", chat_stub.url.replace("//", "//name:password@")], "contains credentials"),
        (["-o", foreign_file], "notes.jsonl"),
    ):
        assert message in cli(*base, "--endpoint", chat_stub.url, *arguments, code=2).stderr
    with pytest.raises(vd.InputError, match="Missing 12 of 12 images"):
        predict(data.with_metadata(roots={}), chat_stub)
    with pytest.raises(vd.InputError, match="no questions"):
        predict(data.filter(pl.lit(False)), chat_stub)
    assert not chat_stub.requests


def test_parameters_change_the_request_body(source, chat_stub, cli, tmp_path):
    parameters = ["--parameter", "temperature=null", "--parameter", "max_completion_tokens=9"]
    options = ["--endpoint", chat_stub.url, "--model", "stub", "--limit", "1", "-o", tmp_path / "p.jsonl"]
    cli("predict", source, *options, *parameters)
    assert chat_stub.requests[0].body | {"messages": 0} == {
        "model": "stub",
        "max_completion_tokens": 9,
        "messages": 0,
    }


def test_images_are_sent_upright_opaque_and_without_metadata(chat_stub, tmp_path):
    exif = Image.Exif()
    exif[315] = "Photographer"
    Image.new("RGB", (8, 4)).save(tmp_path / "0.jpg", exif=exif)
    exif[274] = 6
    Image.new("RGB", (8, 4)).save(tmp_path / "1.jpg", exif=exif)
    Image.new("RGBA", (2, 2)).save(tmp_path / "2.png")
    (tmp_path / "3.png").write_bytes(b"corrupt")
    rows = [{"image": path.name, "question": f"item {path.stem}?"} for path in sorted(tmp_path.iterdir())]
    pl.DataFrame(rows).write_csv(tmp_path / "rows.csv")
    predictions = predict(vd.load(tmp_path / "rows.csv", images=tmp_path), chat_stub)
    contents = [request.images[0] for request in sorted(chat_stub.requests, key=get_item_number)]
    images = [Image.open(io.BytesIO(content)) for content in contents]
    assert [image.size for image in images] == [(8, 4), (4, 8), (2, 2)]
    assert images[2].getpixel((0, 0)) == (255, 255, 255)
    assert not any(b"Photographer" in content for content in contents)
    assert predictions["status"].to_list() == ["ok", "ok", "ok", "failed"]


def test_predict_runs_inside_an_event_loop(data, chat_stub):
    async def run_cell():
        return predict(data, chat_stub, limit=1)

    assert asyncio.run(run_cell())["answer"].to_list() == ["yes"]


def test_a_corrupt_cache_is_reported(data, chat_stub, tmp_path, monkeypatch):
    monkeypatch.setenv("VQADATA_CACHE", str(tmp_path))
    predict(data, chat_stub, limit=1)
    next(tmp_path.glob("replies/*.sqlite")).write_bytes(b"corrupt" * 999)
    with pytest.raises(vd.VqadataError, match="delete the file"):
        predict(data, chat_stub, limit=1)


@given(st.integers(0, 150), st.integers(0, 10), st.binary(max_size=6))
def test_a_corrupted_completion_is_parsed_or_rejected(start, length, insertion):
    content = make_completion("yes").content
    try:
        reply = parse_completion(
            content[:start] + insertion + content[start + length :],
            Endpoint(url="http://127.0.0.1", model="m"),
        )
    except ValueError:
        return
    assert isinstance(reply.text, str)


def test_two_runs_share_the_cache_and_the_output(data, chat_stub, tmp_path):
    chat_stub.respond = answer_correctly
    with ThreadPoolExecutor(2) as executor:
        list(executor.map(lambda _: predict(data, chat_stub, output=tmp_path / "p.jsonl"), range(2)))
    assert vd.score(data, tmp_path / "p.jsonl").overall == 100
    assert predict(data, chat_stub)["answer"].to_list() == [f"secret{n}" for n in range(ROW_COUNT)]
