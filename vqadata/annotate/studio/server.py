"""Run a round's managed Label Studio: loopback only, no analytics, sign-up by invitation."""

import os
import secrets
import socket
import sqlite3
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from vqadata.annotate.studio.install import ensure_server_environment
from vqadata.errors import InputError, VqadataError
from vqadata.progress import report_progress
from vqadata.storage.atomic import write_state_file

_HOST = "127.0.0.1"
_OWNER_EMAIL = "vqadata@localhost"
_STARTUP_TIMEOUT_SECONDS = 600
# Label Studio also reads unprefixed variables such as HOST and DEBUG, so it inherits only these.
_INHERITED_VARIABLES = (
    "PATH", "HOME", "LANG", "LC_ALL", "TMPDIR", "TEMP", "SYSTEMROOT", "USERPROFILE", "LOCALAPPDATA",
)  # fmt: skip


class ServerCredentials(NamedTuple):
    url: str
    token: str

    def __repr__(self) -> str:
        return f"ServerCredentials({self.url!r})"


def find_running_server(directory: Path) -> ServerCredentials | None:
    """Return the credentials of the server that uses the data `directory`, or None if it is not running.

    The token is read from the server's database, so that vqadata never stores a copy.
    """
    if not (directory / "url").exists():
        return None
    with suppress(Timeout), FileLock(directory / "lock", timeout=0):
        return None
    with closing(sqlite3.connect(directory / "label_studio.sqlite3", timeout=60)) as database:
        query = "SELECT key FROM authtoken_token JOIN htx_user ON htx_user.id = user_id WHERE email = ?"
        (token,) = database.execute(query, [_OWNER_EMAIL]).fetchone()
    return ServerCredentials((directory / "url").read_text(), token)


@contextmanager
def run_server(directory: Path, document_root: Path, port: int) -> Iterator[subprocess.Popen[bytes]]:
    """Run a server with its data in `directory` until the `with` block or this process exits.

    It serves local files only from `document_root`. `port=0` uses any free port.
    """
    directory.mkdir(mode=0o700, exist_ok=True)
    try:
        lock = FileLock(directory / "lock", timeout=1).acquire()
    except Timeout:
        raise InputError(f"A server is already running for {directory.parent}.") from None
    with lock, (directory / "log.txt").open("wb") as log:
        (directory / "url").unlink(missing_ok=True)
        port, python = _resolve_port(port), ensure_server_environment()
        _ensure_secret_key(directory / ".env")
        command = [python, "-I", Path(__file__).with_name("launch.py"), "start", "--no-browser"]
        command += ["--internal-host", _HOST, "--port", str(port), "--enable-legacy-api-token"]
        with subprocess.Popen(
            list(map(str, command)), env=_build_environment(directory, document_root), cwd=directory,
            stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True,
        ) as process:  # fmt: skip
            try:
                _wait_until_healthy(process, port, directory / "log.txt")
                (directory / "url").write_text(f"http://{_HOST}:{port}")
                yield process
            finally:
                (directory / "url").unlink(missing_ok=True)
                process.terminate()


def wait_for_exit(process: subprocess.Popen[bytes]) -> int:
    """Poll `process` until it exits, and return its exit code.

    Ctrl+C would not interrupt `process.wait()`: polars' SIGINT handler restarts system calls.
    """
    while (exit_code := process.poll()) is None:
        time.sleep(0.2)
    return exit_code


def _resolve_port(port: int) -> int:
    """Return `port`, or a free port for 0. Raise if it is in use: Label Studio would silently use another."""
    try:
        with socket.create_server((_HOST, port)) as probe:
            return int(probe.getsockname()[1])
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on port {port}: {error}. Choose another with --port.") from error


def _ensure_secret_key(env_path: Path) -> None:
    """Write a hex SECRET_KEY. Label Studio misreads its own key if it starts with $, ending all sessions."""
    if not env_path.exists():
        with write_state_file(env_path) as staging_path:
            staging_path.write_text(f"SECRET_KEY={secrets.token_hex(32)}\n")


def _build_environment(directory: Path, document_root: Path) -> dict[str, str]:
    settings = {
        "BASE_DATA_DIR": str(directory.absolute()),
        "USERNAME": _OWNER_EMAIL,
        "PASSWORD": secrets.token_urlsafe(),  # the owner account never logs in
        "ALLOWED_HOSTS": f"{_HOST},localhost",
        "COLLECT_ANALYTICS": "false",
        "LATEST_VERSION_CHECK": "false",
        "SENTRY_DSN": "",
        "FRONTEND_SENTRY_DSN": "",
        "DISABLE_SIGNUP_WITHOUT_LINK": "true",
        "LOCAL_FILES_SERVING_ENABLED": "true",
        "LOCAL_FILES_DOCUMENT_ROOT": str(document_root.resolve()),
        "AZURE_MOUNT_FIX": "true",  # enables SQLite's write-ahead log, so that reads do not block workers
    }
    inherited = {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ}
    return inherited | {f"LABEL_STUDIO_{name}": value for name, value in settings.items()}


def _wait_until_healthy(process: subprocess.Popen[bytes], port: int, log_path: Path) -> None:
    deadline = time.monotonic() + _STARTUP_TIMEOUT_SECONDS
    with report_progress("Starting Label Studio"):
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError, HTTPException), closing(HTTPConnection(_HOST, port, timeout=30)) as server:
                server.request("GET", "/health/")
                if server.getresponse().status == 200:
                    return
            time.sleep(0.2)
    raise VqadataError(f"Label Studio did not start. See {log_path}.")
