"""`view`: serve a dataset's pages on the loopback interface, in a background thread."""

import os
import socket
import threading
from pathlib import Path
from typing import Self

from werkzeug.serving import WSGIRequestHandler, make_server

from vqadata.errors import InputError
from vqadata.formats.load import Source, load
from vqadata.report.source_name import get_source_name
from vqadata.viewer.app import HOST, create_app
from vqadata.viewer.browser import DatasetBrowser
from vqadata.viewer.correction_store import CorrectionStore

_MAX_PORT = 65_535
_POLL_INTERVAL_SECONDS = 0.1


class _SilentRequestHandler(WSGIRequestHandler):
    def log(self, type: str, message: str, *args: object) -> None:
        """Write no access log."""


class Viewer:
    """A running viewer, as returned by `view`. As a context manager, it closes on exit."""

    def __init__(self, browser: DatasetBrowser, name: str, listener: socket.socket) -> None:
        port = listener.getsockname()[1]
        self.url = f"http://{HOST}:{port}/"
        #: The path of the corrections file, which is created at the first correction.
        self.corrections = browser.corrections.path
        self._server = make_server(
            HOST, port, create_app(browser, name), threaded=True,
            request_handler=_SilentRequestHandler, fd=listener.fileno(),
        )  # fmt: skip
        self._thread = threading.Thread(
            target=self._server.serve_forever, args=[_POLL_INTERVAL_SECONDS], daemon=True
        )
        self._thread.start()

    def wait(self) -> None:
        """Block until the viewer is closed, or until Ctrl+C."""
        while self._thread.is_alive():
            self._thread.join(_POLL_INTERVAL_SECONDS)

    def close(self) -> None:
        """Stop the server and release its port."""
        self._server.shutdown()
        self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Viewer({self.url})"

    def _repr_html_(self) -> str:
        return f'<a href="{self.url}" target="_blank">{self.url}</a>'


def view(
    data: Source,
    *,
    port: int = 0,
    corrections: str | os.PathLike[str] | None = None,
    name: str | None = None,
) -> Viewer:
    """Start a local web page for browsing and correcting a dataset, and return at once.

    The result has the page's `url`. It serves until its `close()`, or until Python exits; `wait()` blocks.

    Args:
        data: A dataset, or anything that `load` reads. It is never changed.
        port: The port on 127.0.0.1. 0 selects a free one.
        corrections: The CSV file for corrections. By default `NAME-corrections.csv` in the working directory.
        name: The page's title. By default, the source's name.
    """
    if not 0 <= port <= _MAX_PORT:
        raise InputError(f"--port is {port}, but must be from 0 to {_MAX_PORT}.")
    name = name or get_source_name(data)
    default_path = f"{Path(name).name}-corrections.csv"
    store = CorrectionStore(Path(corrections or default_path).expanduser().absolute())
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise InputError(
            f"Port {port} cannot be used: {os.strerror(error.errno or 0)}. Pass another --port."
        ) from error
    with listener:  # the server duplicates its descriptor
        store.validate_for(dataset := load(data))
        return Viewer(DatasetBrowser(dataset, store), name, listener)
