"""The base package works when installed outside the checkout, on every supported Python."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
UV = [sys.executable, "-m", "uv"]

pytestmark = pytest.mark.full


def run_command(*command, cwd, code=0):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    process = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert process.returncode == code, process.stderr
    return process


@pytest.fixture(scope="module", params=["3.14", "3.15"])
def executable(request, tmp_path_factory):
    """The `vqadata` command in a new environment that holds only binary distributions."""
    directory = tmp_path_factory.mktemp("wheel")
    search = subprocess.run([*UV, "python", "find", "--no-project", request.param], capture_output=True)
    if search.returncode and "CI" not in os.environ:
        pytest.skip(f"Python {request.param} is not installed")
    run_command(
        *UV, "build", "--wheel", "--python", sys.executable, "--out-dir", directory, ROOT, cwd=directory
    )
    run_command(*UV, "venv", "--no-project", "--python", request.param, "environment", cwd=directory)
    binaries = directory / "environment" / "bin"
    (wheel,) = directory.glob("*.whl")
    run_command(*UV, "pip", "install", "--no-build", "--python", binaries / "python", wheel, cwd=directory)
    assert list(binaries.parent.glob(f"lib/python{request.param}/site-packages/vqadata/py.typed"))
    return binaries / "vqadata"


def test_the_demo_and_a_bundled_recipe_run(executable, tmp_path):
    def run_vqadata(*arguments, code=0):
        return run_command(executable, *arguments, cwd=tmp_path, code=code)

    demo = run_vqadata("demo", "--scenes", "400", "-o", "demo")
    assert "synthetic" in demo.stdout
    assert "Warning" not in demo.stderr
    run_vqadata("build", "vqa-cp-v2", "--set", "source=demo", "-o", "built")
    assert list(json.loads((tmp_path / "built" / "manifest.json").read_text())["splits"]) == ["train", "test"]
    assert "<svg" in (tmp_path / "built" / "report.html").read_text()
    assert "Did you mean 'vqa-v2'" in run_vqadata("import", "catalogue:vqa-v22", "-o", "x", code=2).stderr
    missing_extra = run_vqadata("enrich", "embeddings", "demo", "-o", "x", code=2)
    assert "pip install 'vqadata[embeddings]'" in missing_extra.stderr


def test_real_data_is_split_and_audited_with_no_warning(executable, real_data_directory, tmp_path):
    source = real_data_directory / "vqa_v2" / "Val.zip"
    split = run_command(executable, "split", "changing-prior", source, "-o", "out", cwd=tmp_path)
    audit = run_command(executable, "audit", "out", "--html", "report.html", cwd=tmp_path)
    assert split.stderr + audit.stderr == ""
    assert "<svg" in (tmp_path / "report.html").read_text()
