"""The manual's examples run, and its links lead somewhere."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
CODE_BLOCK = re.compile(r"(?ms)^```(sh|python)\n(.*?)^```$")


@pytest.fixture(scope="module")
def environment():
    return os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


@pytest.fixture(scope="module")
def full_demo(tmp_path_factory, environment):
    directory = tmp_path_factory.mktemp("manual") / "demo"
    subprocess.run(["vqadata", "demo", "-o", directory], check=True, env=environment)
    return directory


@pytest.mark.full
@pytest.mark.parametrize(
    "page", [p for p in PAGES if CODE_BLOCK.search(p.read_text())], ids=lambda page: page.name
)
def test_examples_run(page, full_demo, environment, tmp_path):
    blocks = CODE_BLOCK.findall(page.read_text())
    if not any("vqadata demo -o demo" in code for _, code in blocks):
        shutil.copytree(full_demo, tmp_path / "demo")
    for language, interpreter in {"sh": ["bash", "-euo", "pipefail"], "python": [sys.executable]}.items():
        script = "\n".join(code for kind, code in blocks if kind == language)
        run = subprocess.run(
            [*interpreter, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)[^)]*\)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if page.relative_to(ROOT).as_posix() not in readme] == []


def test_help_imports_nothing_heavy():
    code = "import sys; from vqadata.cli.main import main\n"
    code += "main(['--help'], standalone_mode=False); print(*sys.modules)"
    imported = subprocess.run(
        [sys.executable, "-c", code], check=True, capture_output=True, text=True
    ).stdout.split()
    assert not {"polars", "numpy", "pyarrow", "duckdb", "datasets"} & set(imported)
