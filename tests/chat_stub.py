"""A scripted OpenAI-compatible endpoint on loopback."""

import base64
import json
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class StubRequest:
    path: str
    headers: dict
    body: dict
    time: float

    @property
    def parts(self):
        return self.body["messages"][0]["content"]

    @property
    def prompt(self):
        return "\n".join(part["text"] for part in self.parts if part["type"] == "text")

    @property
    def images(self):
        urls = [part["image_url"]["url"] for part in self.parts if part["type"] == "image_url"]
        return [base64.b64decode(url.partition(",")[2]) for url in urls]


@dataclass
class StubResponse:
    content: bytes = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    #: Close the connection after half of `content`.
    is_cut: bool = False


def make_completion(text, finish_reason="stop", **message):
    choice = {"message": {"role": "assistant", "content": text, **message}, "finish_reason": finish_reason}
    usage = {"prompt_tokens": 10, "completion_tokens": 2}
    return StubResponse(json.dumps({"choices": [choice], "usage": usage}).encode())


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError, json.JSONDecodeError):  # the client was killed or timed out
            super().handle()

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request := StubRequest(self.path, dict(self.headers), body, time.time()))
        response = self.server.respond(request)
        response = make_completion(response) if isinstance(response, str) else response
        self.close_connection = response is None or response.is_cut
        if response is not None:
            self.send_response(response.status)
            for name, value in {"Content-Length": len(response.content), **response.headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(response.content[: len(response.content) // (2 if response.is_cut else 1)])

    def log_message(self, *arguments):
        pass


class ChatStub(ThreadingHTTPServer):
    """Set `respond` to a function from a `StubRequest` to a text, a `StubResponse`, or None to disconnect."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.requests = []
        self.respond = lambda request: "yes"
        # The path is unique, so a reused port does not find another test's cached replies.
        self.url = f"http://127.0.0.1:{self.server_port}/{uuid.uuid4().hex}/v1"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception_info):
        self.shutdown()
        self.server_close()
