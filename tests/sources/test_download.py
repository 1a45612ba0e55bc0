import hashlib
import io
import json
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest

import vqadata as vd
from tests.factories import make_rows, make_vqa_records
from vqadata.sources import download as downloads
from vqadata.sources.catalogue import load_catalogue
from vqadata.sources.download import download_file

BODY = bytes(range(256)) * 400


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.ranges.append(self.headers["Range"])
        if self.path == "/redirect":
            self.send_response(302)
            self.send_header("Location", "/file")
            return self.end_headers()
        if server.retry_after:
            self.send_response(429)
            self.send_header("Retry-After", server.retry_after.pop())
            return self.end_headers()
        body = server.files.get(unquote(self.path.partition("?")[0][1:]))
        if body is None:
            return self.send_error(404)
        version = f'"{hashlib.sha256(body).hexdigest()}"'
        is_resumed = self.headers["Range"] and server.honours_ranges and self.headers["If-Range"] == version
        self.send_response(206 if is_resumed else 200)
        if is_resumed:
            start, size = int(self.headers["Range"][6:-1]) - server.range_overlap, len(body)
            body = body[start:][: server.max_range_size]
            self.send_header("Content-Range", f"bytes {start}-{start + len(body) - 1}/{size}")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", version)
        self.end_headers()
        return self.wfile.write(body[: server.byte_limits.pop(0)] if server.byte_limits else body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("VQADATA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(downloads, "MAX_STALLED_ATTEMPTS", 2)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.ranges, server.byte_limits, server.honours_ranges = {"file": BODY}, [], [], True
        server.retry_after, server.max_range_size, server.range_overlap = [], None, 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_an_interrupted_download_is_resumed_and_cached(server):
    server.byte_limits = [1000, 5000]
    for _ in range(2):
        assert download_file(f"{server.url}/file").read_bytes() == BODY
    assert server.ranges == [None, "bytes=1000-", "bytes=6000-"]


def test_a_redirected_download_is_resumed(server):
    server.byte_limits = [1000]
    assert download_file(f"{server.url}/redirect").read_bytes() == BODY
    assert server.ranges == [None, None, "bytes=1000-", "bytes=1000-"]


@pytest.mark.parametrize("overlap", [0, 500])
def test_a_partial_response_may_differ_from_the_requested_range(server, overlap):
    server.byte_limits, server.max_range_size, server.range_overlap = [1000], 40_000, overlap
    assert download_file(f"{server.url}/file").read_bytes() == BODY


def test_retry_after_is_honoured_up_to_a_limit(server, monkeypatch):
    monkeypatch.setattr(downloads.time, "sleep", (delays := []).append)
    server.retry_after = ["Fri, 01 Jan 2100 00:00:00 GMT"]
    with pytest.raises(vd.InputError, match=r"HTTP 429.*retry after"):
        download_file(f"{server.url}/file")
    server.retry_after = ["7"]
    assert download_file(f"{server.url}/file").read_bytes() == BODY
    assert delays == [7]


def test_a_url_may_contain_spaces_and_accents(server):
    server.files["mes données.csv"] = b"question,answer\nWhy?,because\n"
    assert len(vd.load(f"{server.url}/mes données.csv")) == 1


def test_a_permanent_error_is_not_retried(server):
    with pytest.raises(vd.InputError, match="HTTP 404 Not Found"):
        download_file(f"{server.url}/absent")
    assert len(server.ranges) == 1


def test_a_download_restarts_if_the_server_ignores_ranges(server):
    server.byte_limits, server.honours_ranges = [1000], False
    assert download_file(f"{server.url}/file").read_bytes() == BODY


@pytest.mark.parametrize("new_body", [BODY, BODY[::-1]], ids=["same file", "changed file"])
def test_a_later_run_resumes_without_splicing_two_versions(server, new_body):
    server.byte_limits = [1000, 0, 0]
    with pytest.raises(vd.InputError, match="again to resume"):
        download_file(f"{server.url}/file")
    server.files["file"] = new_body
    assert download_file(f"{server.url}/file").read_bytes() == new_body
    assert server.ranges[-1] == "bytes=1000-"


@pytest.mark.parametrize(
    ("invalid_body", "message"), [(b"\n<!DOCTYPE html><p>Sign in", "web page"), (b"other", "SHA-256")]
)
def test_invalid_content_is_never_cached(server, invalid_body, message):
    url = f"{server.url}/file#sha256={hashlib.sha256(BODY).hexdigest()}"
    server.files["file"] = invalid_body
    with pytest.raises(vd.InputError, match=message):
        download_file(url)
    server.files["file"] = BODY
    assert download_file(url).read_bytes() == BODY


def test_a_url_token_is_redacted_from_messages_and_the_manifest(server, tmp_path, cli):
    assert "secret" not in cli("import", f"{server.url}/no?token=secret", "-o", tmp_path / "a", code=2).stderr
    server.files["q.csv"] = b"question,answer\nWhy?,because\n"
    cli("import", f"{server.url}/q.csv?token=secret", "-o", tmp_path / "b")
    assert "secret" not in (tmp_path / "b" / "manifest.json").read_text()


@pytest.mark.full
@pytest.mark.parametrize(
    ("recipe", "entry"), [("vqa-cp-v1", "vqa-v1"), ("vqa-cp-v2", "vqa-v2"), ("changing-prior", "vqa-v2")]
)
def test_bundled_recipes_download_their_default_sources(server, tmp_path, monkeypatch, cli, recipe, entry):
    monkeypatch.setenv("VQADATA_MIRROR", server.url)
    questions, annotations = make_vqa_records(make_rows(200))
    for name in load_catalogue()[entry].files:
        key, records = ("questions", questions) if "Questions" in name else ("annotations", annotations)
        split, split_records = ("train2014", records[:300]) if "Train" in name else ("val2014", records[300:])
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            archive.writestr("inner.json", json.dumps({"data_subtype": split, key: split_records}))
        server.files[name] = buffer.getvalue()
    cli("build", recipe, "-o", tmp_path / "out")
    cli("verify", tmp_path / "out", "--rebuild")
    built = vd.load(tmp_path / "out")
    assert len(built) == len(questions)
    assert len(server.ranges) == 4
    assert {file.name: file.sha256 for file in built.metadata.inputs} == {
        name: hashlib.sha256(server.files[name]).hexdigest() for name in load_catalogue()[entry].files
    }
    assert (tmp_path / "out" / "report.html").exists()
