import html
import io
import re
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx2
import polars as pl
import pytest
from PIL import Image

import vqadata as vd
from vqadata.core.dropped_content import CONTENT_FILENAME
from vqadata.formats.corrections import read_corrections
from vqadata.viewer import browser
from vqadata.viewer.app import create_app
from vqadata.viewer.correction_store import CorrectionStore


@pytest.fixture
def corrections(tmp_path):
    return tmp_path / "corrections.csv"


@pytest.fixture
def connect(corrections):
    def create_client(source):
        rows = browser.DatasetBrowser(vd.load(source), CorrectionStore(corrections))
        return create_app(rows, "walls").test_client()

    return create_client


@pytest.fixture
def client(connect, directory):
    return connect(directory)


def list_ids(client, path="/", **query):
    response = client.get(path, query_string=query)
    assert response.status_code == 200, response.text
    return list(map(html.unescape, re.findall(r'<a data-row="([^"]*)"', response.text)))


def submit_form(client, question_id, headers=None, **fields):
    token = re.search(
        r'name="token" value="(\w+)"', client.get("/row", query_string={"id": question_id}).text
    )
    form = {"token": token[1], "action": "save"} | fields
    return client.post("/row", query_string={"id": question_id}, data=form, headers=headers)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({}, ["007", "7", "a/b c", "4", "5", "6"]),
        ({"q": "WALL  what"}, ["007", "7", "a/b c"]),
        ({"q": '"colour has"'}, ["4"]),
        ({"q": "l'étoile"}, ["6"]),
        ({"q": "%"}, ["5"]),
        ({"q": "007"}, ["007"]),
        ({"q": "green"}, ["007"]),
        ({"q": "word " * 500}, []),
        ({"filter.split": "test"}, ["5", "6"]),
        ({"filter.answer": "Blue", 'filter.a "b"; --': "y"}, ["4"]),
        ({"sort": "-difficulty"}, ["4", "5", "007", "7", "a/b c", "6"]),
        ({"sort": "difficulty", "q": "wall", "page": "9"}, ["7", "007", "4", "a/b c"]),
        ({"show": "pairs", "q": "green"}, ["007", "7"]),
        ({"show": "variants", "sort": "difficulty"}, ["7", "4"]),
        ({"show": "contradictions"}, ["007", "a/b c"]),
        ({"show": "leakage"}, ["7", "4", "5"]),
        ({"show": "unseen-answers"}, ["5"]),
        ({"show": "unlabelled"}, ["6"]),
    ],
)
def test_query_selects_rows(client, query, expected):
    assert list_ids(client, **query) == expected


def test_row_page_lists_related_rows(client):
    assert list_ids(client, "/row", id="7") == ["007", "4", "4", "5"]
    assert client.get("/row?id=missing").status_code == 404


def test_pages_cover_every_match_once(connect, demo, monkeypatch):
    monkeypatch.setattr(browser, "PAGE_SIZE", 50)
    client = connect(demo)
    expected = [
        id for id, *texts in demo.select("question_id", "question", "answer").rows() if "red" in str(texts)
    ]
    pages = [list_ids(client, q="red", page=number + 1) for number in range(-(-len(expected) // 50))]
    assert len(pages) > 1
    assert [id for page in pages for id in page] == expected


def test_subsets_have_the_rows_that_the_audit_counts(demo):
    data = vd.split.iid(demo.where(pl.int_range(pl.len()) < 500), validation=0)
    references = pl.concat_list("answer", pl.lit("a"), pl.lit("b"), pl.lit("c"))
    is_noisy = pl.int_range(pl.len()) % 9 == 0
    data = data.with_columns(answers=pl.when(is_noisy).then(references).otherwise("answers"))
    findings, rows = vd.audit(data, thumbnails=False), browser.DatasetBrowser(data, None)
    subsets = {name: subset.find_rows(rows._source) for name, subset in rows.subsets.items()}
    assert len(subsets["low-agreement"]) == findings.defects.low_agreement.rows > 0
    assert len(subsets["unseen-answers"]) == findings.defects.coverage["test"].unseen_answers.rows
    assert len(subsets["counterexamples"]) == findings.shortcuts.labels["test"]["counterexample"] > 0
    solved_ids = data.select("question_id")[subsets["solved-blind"]["row"]].to_series()
    assert set() < set(findings.baselines.solved_blind["test"]) <= set(solved_ids)
    supports = [rule.train.support + rule.evaluated["test"].support for rule in findings.shortcuts.strongest]
    assert subsets["shortcuts"].group_by("group").len().sort("group")["len"].to_list() == supports != []


def test_blind_scores_are_computed_on_demand(connect, demo):
    data = demo.where(pl.int_range(pl.len()) < 100)
    scores = (
        vd.enrich.blind_scores(data).to_polars().sort("blind_score", descending=True, maintain_order=True)
    )
    assert (
        list_ids(connect(data), sort="-blind_score") == scores["question_id"][: browser.PAGE_SIZE].to_list()
    )


@pytest.mark.parametrize("row_count", [0, 1])
def test_every_subset_of_a_tiny_dataset_has_a_page(connect, directory, row_count):
    data = vd.load(directory).where(pl.int_range(pl.len()) < row_count)
    client = connect(data)
    for name in ("", "corrected", "dropped", *browser.list_subsets(data)):
        assert client.get("/", query_string={"show": name, "q": "a"}).status_code == 200, name


def test_dropped_rows_show_their_content_if_it_was_stored(client, connect, directory, tmp_path):
    page = client.get("/?show=dropped&q=unwanted&filter.reason=off+topic").text
    assert "Is this row unwanted?" in page
    shutil.copytree(directory, tmp_path / "old")
    (tmp_path / "old" / CONTENT_FILENAME).unlink()
    page = connect(tmp_path / "old").get("/?show=dropped").text
    assert "was not stored" in page
    assert "off topic" in page


def test_user_text_is_escaped(client):
    for url in ("/", "/row?id=5", "/?q=<img src=x>", "/row?id=<img src=x>", '/row?id=5&back="><img src=x>'):
        page = client.get(url).text
        assert "&lt;img" in page
        assert "<img src=x" not in page


def test_only_images_of_the_dataset_are_served(client, directory):
    image_id = vd.load(directory).select("image_id").item(0, 0)
    response = client.get("/image/small", query_string={"id": image_id})
    assert Image.open(io.BytesIO(response.data)).getpixel((5, 5)) == pytest.approx((255, 0, 0), abs=3)
    for name in ("black.png", "black", "../walls/manifest.json", str(directory.parent / "images/red.png")):
        assert client.get("/image/large", query_string={"id": name}).status_code == 404


def test_corrections_apply_and_can_be_undone(client, directory, corrections):
    assert submit_form(client, "7", answer="blue", question=" What colour is\r\nthe wall?").status_code == 303
    assert not corrections.exists()
    submit_form(client, "007", answer="=red")
    submit_form(client, "6", answer="NA", question='Where, "exactly"?')
    submit_form(client, "5", action="drop", reason="markup")
    submit_form(client, "4", action="drop")
    submit_form(client, "4", action="undo")
    assert list_ids(client, show="corrected") == ["007", "5", "6"]
    corrected = vd.clean.corrections(vd.load(directory), corrections=corrections)
    assert corrected.select("answer").to_series().to_list() == ["=red", "blue", "red", "blue", "NA"]
    assert corrected.select("question").item(-1, 0) == 'Where, "exactly"?'
    assert corrected.dropped["reason"][-1] == "markup"
    vd.verify(directory)


def test_invalid_corrections_are_refused(client, connect, corrections):
    assert "cannot be empty" in submit_form(client, "7", answer=" ").text
    rows = {"question_id": ["1"], "question": ["Which?"], "choices": [["x", "y"]], "answer": ["x"]}
    assert "one of the options" in submit_form(connect(pl.DataFrame(rows)), "1", answer="z").text
    assert not corrections.exists()


def test_failed_write_keeps_the_file_and_the_input(client, corrections, monkeypatch):
    def raise_disk_full(*arguments):
        raise OSError("No space left on device")

    submit_form(client, "007", answer="red")
    monkeypatch.setattr(pl.DataFrame, "write_csv", raise_disk_full)
    page = submit_form(client, "7", answer="navy").text
    assert "Nothing was saved" in page
    assert 'value="navy"' in page
    assert read_corrections(corrections)["answer"].to_list() == ["red"]


def test_concurrent_viewers_lose_no_correction(connect, directory, corrections):
    ids = ["007", "7", "4", "5"]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda id: submit_form(connect(directory), id, answer="new"), ids))
    assert set(read_corrections(corrections)["question_id"]) == set(ids)


def test_writes_need_the_pages_token_origin_and_host(client, corrections):
    assert submit_form(client, "7", answer="x", token="é").status_code == 403
    assert submit_form(client, "7", {"Origin": "http://localhost:1"}, answer="x").status_code == 403
    assert submit_form(client, "7", {"Host": "other.test"}, answer="x").status_code == 400
    assert client.get("/", headers={"Host": "other.test"}).status_code == 400
    assert not corrections.exists()


def test_view_serves_until_closed(directory, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    with vd.view(directory) as viewer:
        assert viewer.corrections == tmp_path / "walls-corrections.csv"
        assert "6 rows" in httpx2.get(viewer.url, trust_env=False).text
        port = int(re.fullmatch(r"http://127\.0\.0\.1:(\d+)/", viewer.url)[1])
        assert "another --port" in cli("view", directory, "--port", port, code=2).stderr
    socket.create_server(("127.0.0.1", port)).close()


def test_view_refuses_unsuitable_input(directory, corrections, monkeypatch):
    corrections.write_text("question_id,question,answer\n99,Why?,x\n")
    with pytest.raises(vd.InputError, match="'99', which this dataset lacks"):
        vd.view(directory, corrections=corrections)
    with pytest.raises(vd.InputError, match="must not change"):
        vd.view(corrections, corrections=corrections)
    monkeypatch.setattr(browser, "MAX_ROW_COUNT", 5)
    with pytest.raises(vd.InputError, match="up to 5 rows"):
        vd.view(directory)
