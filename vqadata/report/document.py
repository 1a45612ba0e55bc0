"""The base class of audits and comparisons, which print, render in a notebook and save."""

import html
import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from vqadata.errors import InputError
from vqadata.storage.atomic import validate_output_file, write_file_atomically
from vqadata.storage.json_files import format_json
from vqadata.storage.ownership import REPORT


class Report(ABC):
    @abstractmethod
    def summary(self) -> list[str]:
        """Return the lines that the command prints."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Return the contents of the JSON file."""

    @abstractmethod
    def to_html(self) -> str:
        """Return a self-contained page that needs no network."""

    def to_json(self) -> str:
        return format_json(self.to_dict())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page to a `.html` file, or the results to a `.json` file."""
        renderers = {".html": self.to_html, ".htm": self.to_html, ".json": self.to_json}
        if (render := renderers.get(Path(path).suffix.lower())) is None:
            raise InputError(f"{path} must end in .html or .json, which selects the format.")
        write_report(path, render())

    def __repr__(self) -> str:
        return "\n".join(self.summary())

    def _repr_html_(self) -> str:
        # The frame isolates the page's styles from the notebook's.
        return (
            f'<iframe title="vqadata report" sandbox="allow-scripts" srcdoc="{html.escape(self.to_html())}" '
            'style="width:100%;height:760px;border:0"></iframe>'
        )


def write_report(path: str | os.PathLike[str], text: str) -> None:
    with write_file_atomically(path, REPORT) as staged:
        staged.write_text(text, encoding="utf-8")


def is_report_json(source: object) -> bool:
    """Return whether `source` is the path of a JSON report, whose first key is `vqadata_version`."""
    if not isinstance(source, str | os.PathLike) or not os.path.isfile(source):  # noqa: PTH113 (never raises)
        return False
    with Path(source).open("rb") as file:
        return b'"vqadata_version"' in file.read(32)


def validate_report_path(path: str | os.PathLike[str]) -> None:
    """Refuse to overwrite data, as `audit --json questions.json annotations.json` would."""
    validate_output_file(path, REPORT)
