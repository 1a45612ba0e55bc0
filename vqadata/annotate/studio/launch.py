"""The server's entry script. It runs in Label Studio's environment, where vqadata is not installed."""

import gc
import importlib
import logging
import os
import socket
import sys
import threading
from typing import Any

_getaddrinfo = socket.getaddrinfo


def _resolve_loopback_only(host: Any, *arguments: Any, **options: Any) -> Any:
    """Resolve only loopback hosts. Label Studio fetches tips from GitHub regardless of its settings."""
    if host not in ("127.0.0.1", "localhost"):
        raise socket.gaierror(socket.EAI_NONAME, "outbound connections are disabled")
    return _getaddrinfo(host, *arguments, **options)


def _wait_for_parent_exit() -> None:
    """Exit this process when stdin closes, which happens even if the parent is killed."""
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    socket.getaddrinfo = _resolve_loopback_only
    threading.Thread(target=_wait_for_parent_exit, daemon=True).start()
    logging.disable(logging.WARNING)  # lower levels log request URLs, which include the invitation token
    gc.set_threshold(100_000)  # at the default, garbage collection dominates large imports and listings
    importlib.import_module("label_studio.server").main()
