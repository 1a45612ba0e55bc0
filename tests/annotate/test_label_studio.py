"""All five workflows on a real Label Studio, with signed-up accounts, and every stage in a browser."""

import json
import socket
import subprocess
import sys
import time

import polars as pl
import pytest

import vqadata as vd
from tests.annotate.scripted_workers import EMAILS, INVALID_TEXT, is_pairable, to_studio_result, write_sheet
from tests.annotate.studio_driver import (
    ServeProcess,
    WorkerAccount,
    complete_task_in_browser,
    launch_chromium,
)
from vqadata.annotate.studio.server import find_running_server

pytestmark = pytest.mark.full

MARKUP = '<img src="x" onerror="window.ran=1"> <b>$answer</b> &amp;'


@pytest.fixture(scope="module")
def server(scenes, tmp_path_factory, isolated_environment):
    """The managed server of a rephrasings round. Other rounds use it as an external server."""
    server = ServeProcess(tmp_path_factory.mktemp("server") / "work")
    data = scenes.with_columns(question=pl.col("question") + " " + MARKUP)
    vd.annotate.start(data, "rephrasings", server.workdir, limit=3)
    server.start()
    yield server
    assert server.stop() == 0


@pytest.fixture(scope="module")
def accounts(server):
    accounts = [WorkerAccount(server, email) for email in EMAILS[:11]]
    yield accounts
    for account in accounts:
        account.http.close()


@pytest.fixture(scope="module")
def personal_token(accounts):
    settings = {"api_tokens_enabled": True, "legacy_api_tokens_enabled": True}
    accounts[0].request_json("POST", "/api/jwt/settings", json=settings)
    return accounts[0].request_json("POST", "/api/token/")["token"]


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def external_server(server, accounts, monkeypatch):
    monkeypatch.setenv("LABEL_STUDIO_URL", server.url)
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", accounts[0].token)


def complete_round_on_server(workflow, workdir, accounts, browser, visited_stages=()):
    """Finish the round, with one task in the browser for each stage that is not in `visited_stages`."""
    project_ids, visited_stages = accounts[0].find_projects(workdir), set(visited_stages)
    for _ in range(12):
        data = vd.annotate.collect(workdir)
        if data.results["finished"] == data.results["subjects"]:
            assert visited_stages == set(project_ids)
            assert not any(map(accounts[-1].fetch_next_task, project_ids.values()))
            return data
        for stage in (stage for stage in data.results["stages"] if stage["needed"]):
            name = stage["name"]
            workers = accounts[:1] if name in ("write", "pick") else accounts[1 : 2 + stage["workers"]]
            if name not in visited_stages:
                complete_task_in_browser(browser, workers[0], workflow, name, project_ids[name])
                visited_stages.add(name)
            for worker in workers:
                worker.complete_tasks(workflow, name, project_ids[name])
    raise AssertionError(data.history[-1].summary)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_listening(host, port):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


def score_predictions(cli, workdir, predictions):
    """Score `predictions` against the round's saved dataset, and return the extra metrics."""
    predictions_path, score_path = workdir.parent / "predictions.json", workdir.parent / "score.json"
    predictions_path.write_text(json.dumps(predictions))
    cli("score", workdir / "dataset", "--predictions", predictions_path, "--json", score_path)
    return json.loads(score_path.read_text())["figures"]


def find_files_containing(directory, text):
    return [path for path in directory.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


def test_rephrasings_finish_after_invalid_annotations_and_a_killed_server(server, accounts, browser, cli):
    workdir, (writer, skipper, drafter, editor, *_) = server.workdir, accounts
    project_ids = writer.find_projects(workdir)
    complete_task_in_browser(browser, writer, "rephrasings", "write", project_ids["write"])
    writer.complete_tasks("rephrasings", "write", project_ids["write"])

    # These annotations have not been pulled yet.
    server.process.kill()
    server.process.communicate()
    wait_until(lambda: not is_listening("127.0.0.1", server.port))
    assert "annotate serve" in cli("annotate", "collect", workdir).stderr
    server.start()
    assert len(writer.list_tasks(project_ids["write"])) == 3

    tasks = writer.list_tasks(project_ids["check"])
    assert len(tasks) == 6
    task = next(task for task in tasks if task["data"]["rephrasing"] != INVALID_TEXT)
    rejection = {"grammar": "no", "meaning": "no"}
    writer.submit_annotation(task, rejection)
    skipper.submit_annotation(task, {}, was_cancelled=True)
    drafter.request_json(
        "POST", f"/api/tasks/{task['id']}/drafts", json={"result": to_studio_result(rejection)}
    )
    annotation = editor.submit_annotation(task, rejection)
    check_stage = vd.annotate.status(workdir).stages[1]
    assert (check_stage.used, check_stage.left_out) == (1, {"own work": 1, "skipped": 1, "draft": 1})
    corrected = to_studio_result({"grammar": "yes", "meaning": "yes"})
    editor.request_json("PATCH", f"/api/annotations/{annotation['id']}/", json={"result": corrected})

    # `task` has reached its overlap on the server, so the round finishes only if `collect` reopens it.
    data = complete_round_on_server("rephrasings", workdir, accounts, browser, visited_stages=["write"])
    assert data.results["rejected"] == {"copy": 3, "meaning changed": 3}
    assert [stage["tasks"] for stage in data.results["stages"]] == [6, 12]
    assert [len(writer.list_tasks(project_ids[stage])) for stage in ("write", "check")] == [6, 12]

    cli("annotate", "collect", workdir)
    table = vd.load(workdir / "dataset").to_polars()
    incorrect_id = table.drop_nulls("rephrasing_of")["question_id"][0]
    predictions = [
        {"question_id": id, "answer": "?!" if id == incorrect_id else answer}
        for id, answer in table.select("question_id", "answer").iter_rows()
    ]
    metrics = score_predictions(cli, workdir, predictions)
    # Two groups have four correct answers, and the third has three of four.
    for k, third_group_score in enumerate([3 / 4, 3 / 6, 1 / 4, 0], 1):
        assert metrics[f"consensus_{k}"] == pytest.approx(100 * (2 + third_group_score) / 3)


# label-studio-sdk calls a deprecated pydantic method when it refreshes a personal token.
@pytest.mark.filterwarnings("ignore:The `parse_obj` method is deprecated:DeprecationWarning")
def test_pairs_with_a_personal_token(
    scenes, workdir, external_server, accounts, personal_token, browser, cli, monkeypatch
):
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", personal_token)
    pairable = pl.col("question").map_elements(is_pairable, return_dtype=pl.Boolean)
    vd.annotate.start(scenes.filter(pairable & (pl.col("answer_type") == "other")), "pairs", workdir, limit=2)
    data = complete_round_on_server("pairs", workdir, accounts, browser)
    assert data.results["figures"]["pairs"] == 2
    assert data.to_polars().drop_nulls("picked_by")["answers"].to_list() == [["yes"] * 10] * 2
    cli("annotate", "collect", workdir)
    predictions = [{"question_id": id, "answer": "yes"} for id in data.to_polars()["question_id"]]
    metrics = score_predictions(cli, workdir, predictions)
    assert (metrics["pairs_identical"], metrics["pairs_both_correct"]) == (100, 0)
    assert not find_files_containing(workdir, personal_token)


@pytest.mark.parametrize(
    ("workflow", "column", "expected"),
    [
        ("text-questions", "answers", ["stop"] * 10),
        ("counting", "answers", ["2"]),
        ("explanations", "explanations", ["of visual cue 1"]),
    ],
)
def test_other_workflows_with_a_legacy_token(
    scenes, workdir, external_server, accounts, browser, workflow, column, expected
):
    vd.annotate.start(scenes, workflow, workdir, limit=1, split="train")
    data = complete_round_on_server(workflow, workdir, accounts, browser)
    assert data.to_polars()[column].to_list() == [expected]
    assert sum(data.results["rejected"].values()) == 1
    assert not find_files_containing(workdir, accounts[0].token)


def test_gold_tasks_reach_every_worker_and_rule_changes_reach_the_server(
    scenes, workdir, external_server, accounts
):
    gold_task = {"stage": "screen", "image_id": "scene00001", "has_text": "no"}
    gold_table = write_sheet(workdir.parent / "gold.csv", [gold_task])
    vd.annotate.start(scenes, "text-questions", workdir, limit=2, known=gold_table)
    project_id = accounts[0].find_projects(workdir)["screen"]
    accounts[1].complete_tasks("text-questions", "screen", project_id)  # always answers yes
    assert vd.annotate.collect(workdir).results["stages"][0]["left_out"] == {"failed known answers": 2}
    for worker_count, account in enumerate(accounts[2:4], 1):
        vd.annotate.collect(workdir, workers={"screen": worker_count})
        while task := account.fetch_next_task(project_id):
            account.submit_annotation(task, {"has_text": "no"})
    status = vd.annotate.status(workdir)
    assert status.is_finished
    assert status.stages[0].used == 4
    assert [(worker.known_right, worker.known_done) for worker in status.workers] == [(0, 1), (1, 1), (1, 1)]


def test_restarting_a_killed_start_posts_each_task_once(workdir, external_server, accounts):
    rows = pl.DataFrame({"question": [f"Is it {number}?" for number in range(6000)], "answer": "no"})
    rows.write_csv(source := workdir.parent / "questions.csv")
    command = [sys.executable, "-m", "vqadata", "annotate", "start", "rephrasings", source, "-o", workdir]
    account = accounts[0]

    def count_posted_tasks():
        project_id = (workdir / "round.json").exists() and account.find_projects(workdir).get("write")
        return project_id and account.request_json("GET", f"/api/projects/{project_id}/")["task_number"]

    with subprocess.Popen(command) as process:
        wait_until(count_posted_tasks)
        process.kill()
    assert count_posted_tasks() < 6000
    project_id = account.find_projects(workdir)["write"]
    # Simulate the server completing the killed run's last import late.
    duplicates = [{"data": task["data"]} for task in account.list_tasks(project_id, limit=2)]
    account.request_json("POST", f"/api/projects/{project_id}/import", json=duplicates)
    vd.annotate.start(vd.load(source), "rephrasings", workdir)
    assert count_posted_tasks() == len(set(account.list_task_keys(project_id))) == 6000


def test_task_files_round_trip_through_manual_import_and_export(scenes, workdir, accounts, tmp_path):
    vd.annotate.start(scenes, "counting", workdir, limit=2)
    batch, account = workdir / "tasks" / "001", accounts[1]
    settings = {"title": "Manual", "description": "", "label_config": (batch / "write.xml").read_text()}
    project_id = account.request_json("POST", "/api/projects/", json=settings)["id"]
    files = {"file": ("write.json", (batch / "write.json").read_bytes())}
    account.request_json("POST", f"/api/projects/{project_id}/import", files=files)
    account.complete_tasks("counting", "write", project_id)
    export_path = tmp_path / "export.json"
    export_path.write_bytes(account.http.get(f"/api/projects/{project_id}/export?exportType=JSON").content)
    assert vd.annotate.collect(workdir, results=export_path).results["rejected"] == {"too simple": 2}


def test_invalid_token_and_unreachable_server_are_reported(
    scenes, workdir, external_server, cli, monkeypatch
):
    vd.annotate.start(scenes, "counting", workdir, limit=1)
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", "not-the-token")
    stderr = cli("annotate", "collect", workdir, code=2).stderr
    assert "rejected the token" in stderr
    assert "not-the-token" not in stderr
    with socket.socket() as non_listening:
        non_listening.bind(("127.0.0.1", 0))
        monkeypatch.setenv("LABEL_STUDIO_URL", f"http://127.0.0.1:{non_listening.getsockname()[1]}")
        assert "is unreachable" in cli("annotate", "collect", workdir, code=2).stderr


def test_managed_server_restricts_access(server, accounts, cli):
    import httpx

    image_url = "/data/local-files/?d=round/" + next(server.workdir.glob("pictures/round/*")).name
    assert accounts[1].http.get(image_url).status_code == 200
    assert accounts[1].http.get("/data/local-files/?d=../round.json").status_code >= 400
    assert is_listening("127.0.0.1", server.port)
    assert not is_listening("127.0.0.2", server.port)
    with httpx.Client(base_url=server.url, trust_env=False) as anonymous:
        assert anonymous.get(image_url).status_code == 401
        anonymous.get("/user/signup/")
        form = {"email": "a@example.com", "password": "long enough 123"}
        form["csrfmiddlewaretoken"] = anonymous.cookies["csrftoken"]
        assert anonymous.post("/user/signup/", data=form).status_code == 403
    assert "already running" in cli("annotate", "serve", server.workdir, code=2).stderr

    for token in (find_running_server(server.workdir / "server").token, server.signup_url.rpartition("=")[2]):
        paths = find_files_containing(server.workdir, token)
        assert not [path for path in paths if not path.name.startswith("label_studio.sqlite3")]
