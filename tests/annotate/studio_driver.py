"""Drive a real Label Studio: an `annotate serve` process, worker accounts, and a browser."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from tests.annotate.scripted_workers import make_response, to_studio_result
from vqadata.annotate.workspace import Workspace

_PASSWORD = "a password for tests"


class ServeProcess:
    """A `vqadata annotate serve` subprocess that can be restarted on the same port."""

    def __init__(self, workdir):
        self.workdir, self.port = workdir, 0

    def start(self):
        command = [
            sys.executable,
            "-m",
            "vqadata",
            "annotate",
            "serve",
            self.workdir,
            "--port",
            str(self.port),
        ]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        stdout = self.process.stdout.readline() + self.process.stdout.readline()
        self.signup_url = re.search(r"\S+/user/signup/\S+", stdout)[0]
        self.port = urlsplit(self.signup_url).port
        self.url = f"http://127.0.0.1:{self.port}"

    def stop(self):
        self.process.terminate()
        self.process.communicate(timeout=120)
        return self.process.returncode


class WorkerAccount:
    """An account created through the sign-up URL, which takes tasks from the server's queue."""

    def __init__(self, server, email):
        import httpx

        self.http = httpx.Client(base_url=server.url, trust_env=False, timeout=120)
        self.http.get(server.signup_url)
        form = {"email": email, "password": _PASSWORD, "csrfmiddlewaretoken": self.http.cookies["csrftoken"]}
        assert self.http.post(server.signup_url, data=form).status_code == 302
        self.token = self.http.get("/api/current-user/token").json()["token"]
        self.cookies = dict(self.http.cookies)
        self.http.cookies.clear()
        self.http.headers["Authorization"] = f"Token {self.token}"

    def request_json(self, method, path, **options):
        return self.http.request(method, path, **options).raise_for_status().json()

    def find_projects(self, workdir):
        """Return the project ids of the round in `workdir`, by stage name."""
        pattern = rf"round {Workspace(workdir).settings.round_id}, stage (\w+)"
        page = self.request_json(
            "GET", "/api/projects/", params={"page_size": 100, "include": "id,description"}
        )
        return {
            match[1]: project["id"]
            for project in page["results"]
            if (match := re.search(pattern, project["description"]))
        }

    def list_tasks(self, project_id, limit=10_000):
        return self.request_json("GET", "/api/tasks/", params={"project": project_id, "page_size": limit})[
            "tasks"
        ]

    def list_task_keys(self, project_id):
        return [task["data"]["key"] for task in self.list_tasks(project_id)]

    def fetch_next_task(self, project_id):
        response = self.http.get(f"/api/projects/{project_id}/next/")
        return None if response.status_code == 404 else response.raise_for_status().json()

    def submit_annotation(self, task, values, **overrides):
        annotation = {"result": to_studio_result(values), "lead_time": 4.0, **overrides}
        return self.request_json("POST", f"/api/tasks/{task['id']}/annotations/", json=annotation)

    def complete_tasks(self, workflow, stage, project_id):
        while task := self.fetch_next_task(project_id):
            self.submit_annotation(task, make_response(workflow, stage, task["data"]))


@contextmanager
def launch_chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser
        browser.close()


def complete_task_in_browser(browser, account, workflow, stage, project_id):
    """Complete one task by clicking and typing. Assert that its inputs render and its values are stored."""
    base_url = str(account.http.base_url).rstrip("/")
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        context.add_cookies(
            [{"name": name, "value": value, "url": base_url} for name, value in account.cookies.items()]
        )
        context.route(
            lambda url: not url.startswith(f"{base_url}/") or "/heidi-tips" in url,
            lambda route: route.abort(),
        )
        page = context.new_page()
        page.set_default_timeout(90_000)
        with page.expect_response(lambda response: "next_task" in response.url) as task_response:
            page.goto(f"{base_url}/projects/{project_id}/data?labeling=1")
        data = task_response.value.json()["data"]
        page.wait_for_function(
            """count => [...document.querySelectorAll('.lsf-main-view img')]
                .filter(image => image.complete && image.naturalWidth > 0).length >= count""",
            arg=1 + sum("html" in candidate for candidate in data.get("candidates", ())),
        )
        values = make_response(workflow, stage, data)
        choice_groups = iter(page.locator(".lsf-choices").all())
        for name, value in values.items():
            if (text_box := page.locator(f".lsf-main-view [name='{name}']")).count():
                text_box.click()
                page.keyboard.type(value)
            else:
                group = page.locator(".lsf-choices").last if name == "problem" else next(choice_groups)
                group.locator(f"label:has(input[name='{value}'])").click()
        page_text = page.locator(".lsf-main-view").inner_text()
        assert all(
            data[name] in page_text for name in ("question", "rephrasing", "explanation") if name in data
        )
        assert not page.evaluate("window.ran")
        if screenshot_directory := os.environ.get("VQADATA_SCREENSHOTS"):
            page.screenshot(path=Path(screenshot_directory, f"{workflow}-{stage}.png"))
        with page.expect_response(
            lambda response: (
                response.request.method == "POST" and re.search(r"/annotations/?(\?|$)", response.url)
            )
        ) as submit_response:
            page.get_by_test_id("bottombar-submit-button").click()
        stored = {item["from_name"]: item["value"] for item in submit_response.value.json()["result"]}
        assert stored == {item["from_name"]: item["value"] for item in to_studio_result(values)}
