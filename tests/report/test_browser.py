"""The pages in headless Chromium, with no network."""

import shutil

import pytest

import vqadata as vd
from tests.report.samples import MARKUP, make_markup_dataset

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def open_page(browser, tmp_path):
    """Open a page. Afterwards, it must have made no other request and raised no error or dialog."""
    context, problems = browser.new_context(offline=True), []

    def load_page(html, width=1280):
        (path := tmp_path / "page.html").write_text(html, encoding="utf-8")
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.on("request", lambda request: request.url == path.as_uri() or problems.append(request.url))
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.goto(path.as_uri())
        return page

    yield load_page
    context.close()
    assert problems == []


@pytest.fixture(scope="module")
def audit(demo):
    return vd.audit(vd.split.changing_prior(demo))


@pytest.mark.parametrize("width", [360, 1280])
def test_the_pages_fit_the_screen(open_page, audit, demo, width):
    for document in (audit, vd.compare(demo, audit), vd.audit(make_markup_dataset(), name="w" * 200)):
        page = open_page(document.to_html(), width)
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert page.locator("h1").bounding_box()["y"] < 200
        assert page.locator(".prior .stack").first.bounding_box()["width"] > 150


def test_thumbnails_and_the_sunburst_are_drawn(open_page, audit):
    page = open_page(audit.to_html())
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) > 10
    assert min(widths) > 0
    assert page.locator(".sunburst path").first.bounding_box()["width"] > 50


def test_tables_sort_both_ways(open_page, audit):
    table = open_page(audit.to_html()).locator("#priors table")

    def sort_by(name, column):
        table.get_by_role("button", name=name).click()
        return table.locator(f"td:nth-child({column})").all_inner_texts()

    sizes = sorted(by_split["test"].questions for by_split in audit.priors.by_question_type.values())
    assert sort_by("questions", 2) == [str(size) for size in reversed(sizes)]
    assert sort_by("questions", 2) == [str(size) for size in sizes]
    assert sort_by("question type", 1) == sorted(audit.priors.by_question_type)


def test_markup_is_shown_as_text(open_page):
    page = open_page(vd.audit(make_markup_dataset()).to_html())
    assert MARKUP in page.locator("#leakage .example").first.inner_text()
    assert page.locator("img").count() == 0


def test_a_notebook_shows_the_report_and_keeps_its_own_styles(open_page, audit):
    page = open_page(f"<!doctype html><meta charset=utf-8><h1>Notebook</h1>{audit._repr_html_()}")
    frame = page.frame_locator("iframe")
    frame.get_by_role("link", name="Defects").click()
    assert frame.locator("h1").inner_text() == audit.verdict[0].text
    assert frame.locator("body").evaluate("() => window.scrollY") > 1000
    assert page.evaluate("getComputedStyle(document.body).margin") == "8px"


@pytest.mark.parametrize("width", [360, 1280])
def test_the_leaderboard_fits_the_screen_and_sorts(open_page, demo, width):
    answers = {MARKUP: "yes", "w" * 200: "no", "counter": "2"}
    ids = demo.select("question_id").to_series()
    board = vd.leaderboard(demo, {name: dict.fromkeys(ids, answer) for name, answer in answers.items()})
    page = open_page(board.to_html(), width)
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.locator("img").count() == 0
    positions = [point.bounding_box()["x"] for point in page.locator(".plot i").all()]
    assert len(positions) == 3
    assert positions == sorted(positions, reverse=True)
    table = page.locator("#slices table").first
    table.get_by_role("button", name="number").click()
    assert table.locator("td").first.inner_text() == "counter"
