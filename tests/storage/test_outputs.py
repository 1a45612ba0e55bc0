"""No command overwrites a file that it did not write, and a failed write changes nothing."""

import resource
import subprocess
import sys
from pathlib import Path

import pytest

import vqadata as vd
from tests.factories import make_rows, write_json

COMMANDS = {
    "baseline": ["baseline", "prior", "rows.json", "-o"],
    "export": ["export", "rows.json", "--to", "llava", "--overwrite", "-o"],
    "audit": ["audit", "rows.json", "--only", "priors", "--json"],
    "page": ["audit", "rows.json", "--only", "priors", "--html"],
    "score": ["score", "rows.json", "--predictions", "model.json", "--subset", "--json"],
}


@pytest.fixture(autouse=True)
def work_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VQADATA_CACHE", str(tmp_path / "cache"))
    write_json(Path("rows.json"), make_rows(20))
    write_json(
        Path("model.json"), [{"question_id": row["question_id"], "answer": "no"} for row in make_rows(30)]
    )


@pytest.mark.parametrize("name", COMMANDS)
def test_only_a_previous_output_is_replaced(cli, name):
    target = Path("out.html" if name == "page" else "out.json")
    target.write_text('[{"question_id": 1, "answer": "from a model"}]')
    assert "did not write it" in cli(*COMMANDS[name], target, code=2).stderr
    assert "from a model" in target.read_text()
    target.write_text("")
    cli(*COMMANDS[name], target)
    previous = target.read_bytes()
    write_json(Path("rows.json"), make_rows(30))
    cli(*COMMANDS[name], target)
    assert target.read_bytes() != previous


def test_an_output_of_another_type_is_not_replaced(cli):
    cli("import", "rows.json", "-o", "data")
    cli(*COMMANDS["export"], "export.json")
    for target in ("data/manifest.json", "export.json"):
        for name in ("baseline", "score"):
            cli(*COMMANDS[name], target, code=2)
    cli("verify", "data")


@pytest.mark.parametrize("name", ["baseline", "audit", "page", "score"])
def test_a_command_can_be_repeated_with_an_empty_cache(cli, monkeypatch, tmp_path, name):
    cli(*COMMANDS[name], "out.json")
    monkeypatch.setenv("VQADATA_CACHE", str(tmp_path / "other"))
    cli(*COMMANDS[name], "out.json")


def test_replacing_a_dataset_deletes_its_reports_and_keeps_other_files(cli):
    cli("import", "rows.json", "-o", "data")
    cli("import", "rows.json", "-o", "data/nested")
    for name, file in [
        ("page", "a.html"),
        ("audit", "b/a.json"),
        ("score", "s.json"),
        ("audit", "nested/a.json"),
    ]:
        cli(*COMMANDS[name], f"data/{file}")
    Path("data/notes.html").write_text("<!doctype html>")
    cli("import", "rows.json", "-o", "data", "--overwrite")
    files = {file.as_posix() for suffix in ("html", "json") for file in Path("data").rglob(f"*.{suffix}")}
    assert files == {
        "data/manifest.json",
        "data/notes.html",
        "data/nested/manifest.json",
        "data/nested/a.json",
    }


def test_a_user_file_in_an_output_directory_is_not_replaced(cli):
    cli("export", "rows.json", "--to", "jsonl", "-o", "export")
    Path("export/train.csv").write_text("mine")
    assert (
        "train.csv" in cli("export", "rows.json", "--to", "csv", "-o", "export", "--overwrite", code=2).stderr
    )
    assert Path("export/train.csv").read_text() == "mine"


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        ({"report": "notes.html"}, "notes.html"),
        ({"report": "files/a.json", "export": {"csv": "files"}}, "overlaps"),
        ({"export": {"csv": {"path": "a.csv", "split": "tset"}}}, "no split 'tset'"),
        ({"export": {"csv": {"path": "a.csv", "columns": "absent"}}}, "no column 'absent'"),
    ],
)
def test_recipe_outputs_are_checked_before_the_steps(cli, outputs, message):
    cli("import", "rows.json", "-o", "data")
    Path("data/notes.html").write_text("mine")
    recipe = {"sources": "rows.json", "steps": ["balance pairs"], "outputs": outputs}  # the step would fail
    with pytest.raises(vd.InputError, match=message):
        vd.build(write_json(Path("recipe.yaml"), recipe), "data", overwrite=True)


def test_an_unwritable_output_is_reported_before_loading(cli):
    assert "not a writable directory" in cli("import", "absent.csv", "-o", "rows.json/out", code=2).stderr


@pytest.mark.full
@pytest.mark.parametrize(
    "arguments",
    [["import", "-o"], ["audit", "--only", "priors", "--html"]]
    + [["export", "--to", name, "-o"] for name in ("csv", "jsonl", "parquet", "vqa", "hub")],
    ids=" ".join,
)
def test_a_full_disk_gives_a_message(arguments):
    result = subprocess.run(
        [sys.executable, "-B", "-m", "vqadata", *arguments, "out", "rows.json"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
        capture_output=True, text=True,
    )  # fmt: skip
    assert (result.returncode, "Traceback" in result.stderr) == (2, False), result.stderr
    assert "Free disk space" in result.stderr
    assert not list(Path().glob("*out*"))
