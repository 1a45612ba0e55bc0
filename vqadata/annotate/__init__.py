"""Annotation rounds: people and models write and review new data in stages."""

from vqadata.annotate.api import Server, collect, run, serve, start, status
from vqadata.annotate.round_status import Status

__all__ = ["Server", "Status", "collect", "run", "serve", "start", "status"]
