"""Install Label Studio in its own virtual environment, because its pins conflict with vqadata's."""

import os
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

from vqadata.errors import VqadataError, import_extra
from vqadata.progress import logger, report_progress
from vqadata.storage.paths import get_cache_directory

_VERSION = "1.23.2"
# Some of Label Studio's dependencies have no wheel for a later Python.
_PYTHON_VERSION = "3.14"
ENVIRONMENT_NAME = f"{_VERSION}-python{_PYTHON_VERSION}"
ENVIRONMENT_VARIABLE = "VQADATA_LABEL_STUDIO"

_DEPENDENCY_OVERRIDES = """
django-environ==0.14.0  # the pinned version imports pkgutil.find_loader, which Python 3.14 removed
numpy==2.6.0  # the other three pins resolve to versions that have no wheel
attr==0.3.2
ordered-set==4.1.0
"""
# These are published only as source archives. They are pure Python, so they need no compiler.
_SOURCE_ONLY_PACKAGES = ("django-ranged-fileresponse", "drf-flex-fields", "drf-generators")


def ensure_server_environment() -> Path:
    """Install Label Studio unless it is installed, and return the path of its Python interpreter."""
    configured = os.environ.get(ENVIRONMENT_VARIABLE)
    directory = (
        Path(configured or get_cache_directory("label-studio") / ENVIRONMENT_NAME).expanduser().absolute()
    )
    python = directory / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    incomplete_marker = directory.with_name(f".{directory.name}.unfinished")
    directory.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(directory.with_name(f".{directory.name}.lock")):
        if incomplete_marker.exists() or not any(python.parent.glob("label-studio*")):
            if not incomplete_marker.exists() and any(directory.glob("*")):
                raise VqadataError(
                    f"{directory} is not empty and has no Label Studio. Set {ENVIRONMENT_VARIABLE} to a "
                    "virtual environment that has it, or to a new directory to install it in."
                )
            incomplete_marker.touch()
            _install_label_studio(directory, python)
            incomplete_marker.unlink()
    return python


def _install_label_studio(directory: Path, python: Path) -> None:
    base_python = sys.executable if sys.version.startswith(f"{_PYTHON_VERSION}.") else _PYTHON_VERSION
    _run_uv(
        [
            "venv",
            "--allow-existing",
            "--no-project",
            "--no-python-downloads",
            "--python",
            base_python,
            directory,
        ],
        f"Cannot create a Python {_PYTHON_VERSION} environment, which Label Studio {_VERSION} requires. Put "
        f"python{_PYTHON_VERSION} on PATH, or run `uv python install {_PYTHON_VERSION}`, and try again.",
    )
    logger.info(f"Installing Label Studio {_VERSION} in {directory}. This happens once and uses 750 MiB.")
    arguments = ["pip", "install", "--python", python, "--overrides", "-", "--only-binary", ":all:"]
    with report_progress("Installing Label Studio"):
        _run_uv(
            [
                *arguments,
                *(f"--no-binary={name}" for name in _SOURCE_ONLY_PACKAGES),
                f"label-studio=={_VERSION}",
            ],
            f"Cannot install Label Studio {_VERSION}.",
            stdin=_DEPENDENCY_OVERRIDES,
        )


def _run_uv(arguments: list[object], error_message: str, stdin: str = "") -> None:
    command = [import_extra("uv", "annotate").find_uv_bin(), "--quiet", *map(str, arguments)]
    process = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
    if process.returncode:
        raise VqadataError(f"{error_message} uv reported:\n{process.stderr[-2000:].strip()}")
