"""The viewer as a user runs it: the command in its own process, and headless Chromium."""

import re
import subprocess
import sys
from contextlib import contextmanager

import pytest

import vqadata as vd
from tests.annotate.studio_driver import launch_chromium

pytestmark = pytest.mark.full


@contextmanager
def run_viewer(*arguments):
    command = [sys.executable, "-m", "vqadata", "view", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(r"http://\S+", process.stdout.readline())[0]
        finally:
            process.terminate()
    assert process.returncode == 0


@pytest.fixture
def page():
    """A page that must raise no error or dialog, and request nothing outside the loopback interface."""
    problems = []
    with launch_chromium() as browser:
        page = browser.new_page()
        page.on("request", lambda request: "//127.0.0.1:" in request.url or problems.append(request.url))
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: problems.append(dialog.message))
        yield page
    assert problems == []


def test_search_correct_restart_and_apply(page, directory, tmp_path, cli):
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    corrections = tmp_path / "corrections.csv"
    with run_viewer(directory, "--corrections", corrections) as url:
        page.goto(url)
        expect(page.locator(".row").nth(4)).to_contain_text('<img src=x onerror="alert(1)"> {{ 7*7 }}')
        assert page.locator(".row img").first.evaluate("image => image.naturalWidth") == 64
        page.keyboard.press("/")
        page.keyboard.type("wall green\n")
        expect(page.locator("#row-count")).to_have_text("1 row")
        expect(page.locator(".row a")).to_be_focused()
        page.keyboard.press("Enter")
        page.wait_for_url("**/row?*")
        page.keyboard.type("ered\n")
        expect(page.get_by_role("status")).to_contain_text("Correction saved")
        page.wait_for_load_state()
        page.keyboard.press("Escape")
        expect(page.locator("[name=q]")).to_have_value("wall green")
        expect(page.locator(".row a")).to_be_focused()

    page.set_viewport_size({"width": 360, "height": 740})
    with run_viewer(directory, "--corrections", corrections) as url:
        page.goto(url)
        page.locator("[name=show]").select_option("corrected")
        expect(page.locator("#row-count")).to_have_text("1 row")
        expect(page.locator(".row ins")).to_have_text("red")
        for path in ("", "?show=pairs", "?show=dropped", "row?id=5"):
            page.goto(url + path)
            assert page.evaluate("document.documentElement.scrollWidth") == 360
        page.get_by_role("button", name="Drop row").click()
        expect(page.get_by_role("status")).to_contain_text("Marked to drop")

    cli("clean", "corrections", directory, "--corrections", corrections, "-o", tmp_path / "v2")
    answers = dict(vd.load(tmp_path / "v2").select("question_id", "answer").rows())
    assert answers == {"007": "red", "7": "blue", "a/b c": "red", "4": "blue", "6": None}
    assert vd.load(directory).select("answer").item(0, 0) == "green"
