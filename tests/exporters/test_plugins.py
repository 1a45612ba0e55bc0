"""An exporter that another package defines once works wherever a built-in one does."""

import json

import pytest

import vqadata as vd
from vqadata.exporters.base import Exporter
from vqadata.exporters.registry import EXPORTERS


def write_lines(data, path, context):
    rows = data.select("question", "answer").rows()
    path.write_text("".join(f"{question} {answer}\n" for question, answer in rows))


LINES = Exporter(description="One question and answer per line", write=write_lines, suffix=".txt")


@pytest.fixture
def source(install_plugin, tmp_path):
    install_plugin(EXPORTERS, "vqadata.exporters", "lines", f"{__name__}:LINES")
    (path := tmp_path / "rows.csv").write_text("question,answer,split\nWhy?,rain,train\nWho?,Ada,test\n")
    return path


def test_a_plugin_exporter_runs_from_the_command_line(source, cli, tmp_path):
    cli("export", source, "--to", "lines", "--hide-answers", "test", "-o", tmp_path / "out")
    assert (tmp_path / "out" / "train.txt").read_text() == "Why? rain\n"
    assert (tmp_path / "out" / "test.txt").read_text() == "Who? None\n"
    assert LINES.description in cli("export", "--help").stdout
    result = cli("export", source, "--to", "lines", "--min-count", 2, "-o", tmp_path / "other", code=2)
    assert "--min-count has no effect on lines" in result.stderr


def test_a_plugin_exporter_runs_from_python_and_from_a_recipe(source, tmp_path):
    vd.export(vd.load(source), tmp_path / "test.txt", to="lines", split="test")
    assert (tmp_path / "test.txt").read_text() == "Who? Ada\n"
    recipe = {"sources": str(source), "outputs": {"export": {"lines": "all.txt"}}}
    (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
    vd.build(tmp_path / "recipe.yaml", tmp_path / "built")
    assert (tmp_path / "built" / "all.txt").read_text() == "Why? rain\nWho? Ada\n"
