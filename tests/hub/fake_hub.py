"""A loopback server that implements the part of the Hub's API that huggingface_hub needs, without Xet."""

import base64
import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import unquote, urlsplit

TOKEN = "hf_dummy_token_for_tests"


def compute_git_id(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class FakeHub(ThreadingHTTPServer):
    """One dataset repository, `owner/name`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), FakeHubHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.private = None
        self.files, self.lfs_objects, self.requests = {}, {}, []
        self.tags = {}
        #: Reject uploads after this many LFS files.
        self.max_uploads, self.upload_counter = None, count()

    @property
    def commit(self):
        return compute_git_id(
            repr(sorted((name, compute_git_id(content)) for name, content in self.files.items())).encode()
        )

    def write_to(self, directory):
        for name, content in self.files.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_bytes(content)
        return directory


class FakeHubHandler(BaseHTTPRequestHandler):
    def handle_request(self):
        path = unquote(urlsplit(self.path).path)
        self.server.requests.append(f"{self.command} {path}")
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.command != "PUT" and self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.send({"error": "Invalid credentials"}, 401)
        for pattern, action in ROUTES.items():
            if match := re.fullmatch(pattern, path):
                return action(self, self.server, *match.groups())
        return self.send({"error": "Not found"}, 404)

    do_GET = do_HEAD = do_POST = do_PUT = handle_request

    def send(self, content, status=200, headers=()):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def log_message(self, *arguments):
        pass

    def create_repository(self, hub):
        exists = hub.private is not None
        hub.private = hub.private if exists else json.loads(self.body)["visibility"] == "private"
        self.send({"url": f"{hub.url}/datasets/owner/name"}, 409 if exists else 200)

    def send_info(self, hub):
        self.send({"id": "owner/name", "sha": hub.commit, "private": hub.private})

    def send_tree(self, hub):
        self.send(
            [
                {"type": "file", "path": name, "size": len(content), "oid": compute_git_id(content)}
                for name, content in hub.files.items()
            ]
        )

    def send_file(self, hub, name):
        self.send(
            hub.files[name], headers={"X-Repo-Commit": hub.commit, "ETag": compute_git_id(hub.files[name])}
        )

    def send_refs(self, hub):
        tags = [
            {"name": name, "ref": f"refs/tags/{name}", "targetCommit": commit}
            for name, commit in hub.tags.items()
        ]
        self.send({"branches": [], "converts": [], "tags": tags})

    def create_tag(self, hub, commit):
        hub.tags[json.loads(self.body)["tag"]] = commit
        self.send({})

    def send_upload_modes(self, hub):
        paths = [file["path"] for file in json.loads(self.body)["files"]]
        modes = {path: "lfs" if path.endswith(".parquet") else "regular" for path in paths}
        self.send(
            {
                "files": [
                    {"path": path, "uploadMode": mode, "shouldIgnore": False} for path, mode in modes.items()
                ]
            }
        )

    def send_lfs_batch(self, hub):
        objects = json.loads(self.body)["objects"]
        for lfs_object in objects:
            if lfs_object["oid"] not in hub.lfs_objects:
                lfs_object["actions"] = {"upload": {"href": f"{hub.url}/lfs/{lfs_object['oid']}"}}
        self.send({"objects": objects})

    def store_lfs_object(self, hub, oid):
        if hub.max_uploads is not None and next(hub.upload_counter) >= hub.max_uploads:
            return self.send({"error": "The storage quota is used up"}, 403)
        hub.lfs_objects[hashlib.sha256(self.body).hexdigest()] = self.body
        return self.send({})

    def create_commit(self, hub):
        header, *lines = map(json.loads, self.body.splitlines())
        assert header["value"]["parentCommit"] == hub.commit
        for kind, value in ((line["key"], line["value"]) for line in lines):
            if kind == "deletedFile":
                del hub.files[value["path"]]
            else:
                is_lfs = kind == "lfsFile"
                hub.files[value["path"]] = (
                    hub.lfs_objects[value["oid"]] if is_lfs else base64.b64decode(value["content"])
                )
        self.send(
            {"commitUrl": f"{hub.url}/datasets/owner/name/commit/{hub.commit}", "commitOid": hub.commit}
        )


ROUTES = {
    "/api/repos/create": FakeHubHandler.create_repository,
    "/api/validate-yaml": lambda handler, hub: handler.send({}),
    r"/api/datasets/owner/name(?:/revision/\w+)?": FakeHubHandler.send_info,
    "/api/datasets/owner/name/refs": FakeHubHandler.send_refs,
    r"/api/datasets/owner/name/tag/(\w+)": FakeHubHandler.create_tag,
    r"/api/datasets/owner/name/tree/\w+": FakeHubHandler.send_tree,
    r"/datasets/owner/name/resolve/\w+/(.+)": FakeHubHandler.send_file,
    "/api/datasets/owner/name/preupload/main": FakeHubHandler.send_upload_modes,
    "/datasets/owner/name.git/info/lfs/objects/batch": FakeHubHandler.send_lfs_batch,
    r"/lfs/(\w+)": FakeHubHandler.store_lfs_object,
    "/api/datasets/owner/name/commit/main": FakeHubHandler.create_commit,
}
