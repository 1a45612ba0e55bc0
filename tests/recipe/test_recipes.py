import json
import random
import re
import shutil

import polars as pl
import pytest
import yaml

import vqadata as vd
from tests.factories import get_split_assignment, make_rows
from vqadata.recipe.parser import read_recipe

RECIPE = """\
parameters:
  source: rows.csv
  excluded: no
  seed: 0
sources: ${source}
steps:
  - filter: answer <> ${excluded} AND question NOT LIKE '%${excluded}%'
  - sql: SELECT question_id, upper(question) AS question, 1 AS one FROM questions WHERE answer <> 'red'
  - split iid:
      test: 0.2
      seed: ${seed}
outputs:
  report: audit.json
"""
ROWS = make_rows(150)


@pytest.fixture
def recipe(tmp_path):
    pl.DataFrame(ROWS).write_csv(tmp_path / "rows.csv")
    (tmp_path / "recipe.yaml").write_text(RECIPE)
    return tmp_path / "recipe.yaml"


def test_a_recipe_accounts_for_every_row_and_can_be_rebuilt(recipe, tmp_path, cli):
    cli("build", recipe, "-o", tmp_path / "out", "--set", "seed=3")
    data = vd.load(tmp_path / "out")
    steps = {"no": "filter", "red": "sql"}
    expected = {row["question_id"]: steps[row["answer"]] for row in ROWS if row["answer"] in steps}
    assert dict(data.dropped.select("question_id", "step").iter_rows()) == expected
    assert dict(data.select("question_id", "question").iter_rows()) == {
        row["question_id"]: row["question"].upper() for row in ROWS if row["answer"] not in steps
    }
    assert get_split_assignment(data) == get_split_assignment(vd.split.iid(data, test=0.2, seed=3))
    assert json.loads((tmp_path / "out" / "audit.json").read_text())
    cli("verify", tmp_path / "out", "--rebuild")

    pl.DataFrame(ROWS[5:]).write_csv(tmp_path / "rows.csv")
    assert "input rows.csv has changed" in cli("verify", tmp_path / "out", "--rebuild", code=1).stderr


def test_a_chain_of_commands_can_be_rebuilt_but_a_python_edit_cannot(recipe, tmp_path, cli):
    cli("import", tmp_path / "rows.csv", "-o", tmp_path / "a")
    cli(
        "split", "changing-prior", tmp_path / "a", "--group", "image_id", "--shift", 0.6, "-o", tmp_path / "b"
    )
    cli("verify", tmp_path / "b", "--rebuild")
    vd.load(tmp_path / "b").filter(pl.col("answer") != "no").save(tmp_path / "c")
    assert "in Python" in cli("verify", tmp_path / "c", "--rebuild", code=1).stderr


def test_a_parameter_is_a_value_and_never_sql(recipe):
    data = vd.build(recipe, set={"excluded": "x' OR '1'='1"})
    assert data.history[1].rows_dropped == 0
    assert vd.build(recipe, set={"excluded": "yes' AND false --"}).history[1].rows_dropped == 0


def test_set_paths_are_relative_to_the_working_directory(recipe, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    pl.DataFrame(ROWS[:40]).write_csv(tmp_path / "here" / "rows.csv")
    monkeypatch.chdir(tmp_path / "here")
    assert vd.build(recipe).history[0].rows_out == len(ROWS)
    assert vd.build(recipe, set={"source": "rows.csv"}).history[0].rows_out == 40


@pytest.mark.parametrize(
    ("original", "replacement", "message"),
    [
        ("steps:", "stesp:", "line 6: There is no key 'stesp'. Did you mean 'steps'?"),
        ("split iid", "split idd", "line 9: There is no step 'split idd'. Did you mean 'split iid'?"),
        ("test: 0.2", "tset: 0.2", "line 10: split iid: There is no option 'tset'. Did you mean 'test'?"),
        ("test: 0.2", "test: 20", "line 10: --test cannot be 20"),
        ("test: 0.2", "seed: 1", "line 11: duplicate key 'seed'"),
        ("${seed}", "${sead}", "line 11: There is no parameter 'sead'. Did you mean 'seed'?"),
        ("SELECT", "SELEKT", "line 8: The SQL failed"),
        ("audit.json", "../audit.json", "line 13: '../audit.json' must be an unreserved path"),
        ("audit.json", "manifest.json", "line 13: 'manifest.json' must be an unreserved path"),
        ("audit.json", "s3:/bucket/a.json", "line 13: 's3:/bucket/a.json' must be an unreserved path"),
        ("rows.csv", "gone.csv", "gone.csv does not exist"),
        ("rows.csv", "null", "line 2: This recipe needs --set source="),
        ("rows.csv", "!!python/object/apply:os.getcwd []", "line 2: the tag"),
        ("rows.csv", "&loop [*loop]", "may nest"),
    ],
)
def test_recipe_errors_are_reported_before_any_step_runs(
    recipe, tmp_path, cli, original, replacement, message
):
    (tmp_path / "rows.csv").write_text("reading this would be another error")
    recipe.write_text(RECIPE.replace(original, replacement))
    assert message in cli("build", recipe, "-o", tmp_path / "out", code=2).stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "query",
    [
        "SELECT * FROM read_csv('{directory}/rows.csv')",
        "SELECT * FROM '{directory}/rows.csv'",
        "SELECT * FROM glob('{directory}/*')",
        "COPY questions TO '{directory}/written.csv'",
        "SELECT 1; ATTACH '{directory}/written.db'",
        "SET enable_external_access = true",
        "SELECT * FROM enable_logging(storage = 'file', storage_path = '{directory}/written')",
    ],
)
def test_sql_cannot_access_files(recipe, tmp_path, query):
    with pytest.raises(vd.InputError, match="SQL"):
        vd.sql(vd.load(tmp_path / "rows.csv"), query.format(directory=tmp_path))
    assert not list(tmp_path.glob("written*"))


@pytest.mark.parametrize("directory", ["../work", "{tmp}/work", ".hidden", "${{source}}/../../work"])
def test_a_recipe_cannot_create_a_work_directory_outside_the_current_directory(
    recipe, tmp_path, monkeypatch, directory
):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    steps = [{"annotate start": {"workflow": "rephrasings", "folder": directory.format(tmp=tmp_path)}}]
    recipe.write_text(json.dumps({"parameters": {"source": None}, "sources": "${source}", "steps": steps}))
    with pytest.raises(vd.InputError, match="must be a plain name"):
        vd.build(recipe, set={"source": tmp_path / "rows.csv"})
    assert not list(tmp_path.rglob("round.json"))


def test_a_rebuild_creates_no_annotation_round_or_tasks(recipe, tmp_path, monkeypatch):
    monkeypatch.delenv("LABEL_STUDIO_URL", raising=False)
    monkeypatch.chdir(tmp_path)
    vd.build("vqa-rephrasings", "out", set={"source": "rows.csv", "limit": 2})
    work = tmp_path / "vqa-rephrasings-work"
    monkeypatch.chdir(tmp_path / "out")
    shutil.rmtree(work / "tasks")
    vd.verify(tmp_path / "out", rebuild=True)
    assert not (work / "tasks").exists()
    shutil.rmtree(work)
    with pytest.raises(vd.InputError, match=r"not (a|an annotation) work (folder|directory)"):
        vd.verify(tmp_path / "out", rebuild=True)
    assert not work.exists()


def test_a_corrupt_history_is_reported(recipe, tmp_path, cli):
    vd.load(tmp_path / "rows.csv").save(tmp_path / "out")
    manifest = tmp_path / "out" / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"as_split"', '"other"'))
    assert "history is corrupt" in cli("verify", tmp_path / "out", "--rebuild", code=2).stderr


def test_a_step_error_includes_the_step_number_and_name(recipe):
    recipe.write_text(RECIPE.replace("upper(question)", "upper(qestion)"))
    with pytest.raises(vd.InputError, match=r"Step 2 of the recipe, sql: .*qestion"):
        vd.build(recipe)


def test_sql_command_queries_any_source(recipe, tmp_path, cli):
    query = "SELECT count(*) AS n FROM train WHERE list_contains(answers, 'yes')"
    stdout = cli("sql", tmp_path / "rows.csv", "--query", query, "--to", "jsonl").stdout
    assert json.loads(stdout) == {"n": sum(row["answer"] == "yes" for row in ROWS)}


def test_sql_results_are_printed_or_rejected_with_a_remedy(recipe, tmp_path, cli):
    def run_query(query, code=0):
        return cli("sql", tmp_path / "rows.csv", "--query", query, "--to", "jsonl", code=code)

    stdout = run_query("SELECT sum(2) AS n, 0.5 AS half, 'a'::BLOB AS bytes FROM questions").stdout
    assert json.loads(stdout) == {"n": 2 * len(ROWS), "half": 0.5, "bytes": "YQ=="}
    assert "several columns named 'answer'" in run_query("SELECT *, 1 AS answer FROM questions", 2).stderr
    assert "Cast it" in run_query("SELECT INTERVAL 1 DAY", 2).stderr


YAML_FRAGMENTS = [
    *"\n:-[]{}&*!'\"#|>,\0",
    "  ",
    "${seed}",
    "${",
    "null",
    "1e9",
    "[[1]]",
    "{a: 1}",
    "steps",
    "- ",
]


@pytest.mark.full
def test_a_mutated_recipe_keeps_every_step_or_is_rejected_with_its_location(recipe):
    generator, parsed_count, rejected_count = random.Random(0), 0, 0
    for _ in range(120):
        start, length = generator.randint(0, len(RECIPE)), generator.choice([0, 0, 1, 5, 30])
        text = RECIPE[:start] + generator.choice(YAML_FRAGMENTS) + RECIPE[start + length :]
        recipe.write_text(text)
        try:
            steps = read_recipe(recipe, {}).steps
        except vd.InputError as error:
            rejected_count += 1
            location = re.match(
                rf"{re.escape(str(recipe))}(?:, line (\d+): | cannot be read as YAML)", str(error)
            )
            assert location, text
            assert 1 <= int(location[1] or 1) <= text.count("\n") + 1, text
        else:
            parsed_count += 1
            entries = yaml.load(text, yaml.BaseLoader).get("steps") or []
            expected = [re.findall(r"[a-z]+", next(iter(entry))) for entry in entries]
            assert [step.name.split() for step, _ in steps] == expected, text
    assert parsed_count >= 10
    assert rejected_count >= 10


def test_outputs_are_written_and_deleted_atomically_with_the_dataset(recipe, tmp_path, cli, monkeypatch):
    out = tmp_path / "out"
    cli("build", recipe, "-o", out)
    (out / "notes.txt").write_text("user notes")
    before = (out / "manifest.json").read_text()

    def raise_disk_full(*arguments):
        raise OSError("No space left on device")

    monkeypatch.setattr(vd.Audit, "save", raise_disk_full)
    cli("build", recipe, "-o", out, "--overwrite", "--set", "seed=5", code=2)
    assert (out / "manifest.json").read_text() == before

    cli("split", "iid", out, "-o", out, "--overwrite")
    assert [(out / name).exists() for name in ("audit.json", "notes.txt")] == [False, True]


def test_an_export_accepts_options_and_reports_omitted_columns(recipe, tmp_path, cli):
    recipe.write_text(
        "parameters: {hidden: test}\nsources: rows.csv\nsteps:\n"
        "  - sql: SELECT *, 1 AS one, 2 AS two FROM questions\n  - split iid\n"
        "outputs:\n  export:\n    hub: {path: hub, columns: [one], hide_answers: '${hidden}'}\n"
    )
    assert "Omitted the columns two" in cli("build", recipe, "-o", tmp_path / "out").stderr
    test = pl.read_parquet(tmp_path / "out" / "hub" / "data" / "test-*.parquet")
    assert ("one" in test.columns, "two" in test.columns, test["answer"].count()) == (True, False, 0)


def test_an_answer_edited_by_sql_is_used_for_scoring(recipe):
    corrected = "CASE WHEN answer = 'red' THEN 'crimson' ELSE answer END"
    recipe.write_text(
        f"sources: rows.csv\nsteps:\n  - sql: SELECT * REPLACE ({corrected} AS answer) FROM questions"
    )
    predictions = {row["question_id"]: row["answer"].replace("red", "crimson") for row in ROWS}
    assert "crimson" in predictions.values()
    assert vd.score(vd.build(recipe), predictions).overall == 100


@pytest.mark.parametrize("uses_cli", [False, True])
def test_overwriting_replaces_an_export_written_outside_the_recipe(uses_cli, tmp_path, cli):
    data = vd.load({"question": ["A?", "B?"], "answer": "yes", "split": ["train", "test"]})
    data.save(tmp_path / "source")
    data.save(out := tmp_path / "out")
    vd.export(data, out / "tables", to="csv")
    steps = "steps:\n  - filter: split = 'train'\n"
    (recipe := tmp_path / "r.yaml").write_text(
        f"sources: source\n{steps}outputs: {{export: {{csv: tables}}}}"
    )
    if uses_cli:
        cli("build", recipe, "-o", out, "--overwrite")
    else:
        vd.build(recipe, out, overwrite=True)
    assert [file.name for file in out.glob("tables/*.csv")] == ["train.csv"]


def test_overwriting_preserves_images_that_the_new_dataset_references(tmp_path):
    vd.demo(scenes=20).save(tmp_path / "demo")
    (recipe := tmp_path / "r.yaml").write_text(
        "sources: demo\noutputs: {export: {jsonl: all.jsonl, csv: tables}}"
    )
    vd.build(recipe, out := tmp_path / "out")
    vd.export(vd.load(out / "tables"), out / "tables", to="csv", overwrite=True)
    assert len([image.read() for image in vd.load(out / "tables").pictures()]) == 20
    vd.load(out / "all.jsonl").save(out, overwrite=True)
    assert len([image.read() for image in vd.load(out).pictures()]) == 20


def test_an_inapplicable_export_option_is_reported_before_any_step_runs(tmp_path):
    (recipe := tmp_path / "r.yaml").write_text(
        "sources: .\noutputs: {export: {csv: {path: a, license: mit}}}"
    )
    with pytest.raises(vd.InputError, match="line 2: --license has no effect on csv"):
        vd.build(recipe)


def test_a_positional_source_error_suggests_set(recipe, tmp_path, cli):
    assert (
        "--set source=source.csv" in cli("build", recipe, "source.csv", "-o", tmp_path / "out", code=2).stderr
    )
    assert not (tmp_path / "out").exists()
