"""The contract of every step and command, on a valid input and on degenerate versions of it."""

import atexit
import json
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from importlib.metadata import EntryPoint
from tempfile import TemporaryDirectory

import polars as pl
import pytest

import vqadata as vd
from tests.factories import make_rows
from tests.steps.factories import get_question_ids, get_summary, shuffle_rows
from vqadata.core.digest import compute_table_digest
from vqadata.exporters.registry import EXPORTERS
from vqadata.formats.corrections import write_corrections
from vqadata.steps import registry
from vqadata.steps.step import suspend_evaluation
from vqadata.synthetic.demo import generate_demo_pool

NEEDS_DOWNLOAD = {"enrich answer-groups", "enrich ocr"}
STEP_NAMES = [name for name in registry.list_step_names() if name not in NEEDS_DOWNLOAD]
EVALUATED = ("split", "balance")
#: The steps that turn the demo data into a valid input for a step.
PREREQUISITES = {
    "balance choices": "derive choices",
    "balance pairs": "derive pairs",
    "derive circular": "derive choices",
    "derive pair-candidates": "enrich embeddings",
    "sample representative": "enrich item-statistics",
    "split counting": "derive counting",
    "split odd-even": "derive counting",
}
OPTIONS = {
    "balance blind": {"rounds": 2},
    "enrich embeddings": {"model": "builtin"},
    "enrich item-statistics": {"subset": True},
    "sample representative": {"fraction": 0.4},
    "split head-tail": {"by": ["question_type", "keyword+object-pair"], "max_entropy": 1},
    "split novel-objects": {"novel": "triangle"},
    "split odd-even": {"remove": 1},
}

ROW_INDEX, NULL = pl.int_range(pl.len()), pl.lit(None, pl.String)


def set_answers(rows, answer):
    rows = rows.with_columns(answer=answer)
    rows = rows.with_columns(answers=pl.concat_list("answer").list.drop_nulls())
    if "choices" in rows.columns:
        gold = pl.when(pl.col("answer").is_not_null()).then(pl.lit(0, pl.Int32))
        choices = pl.concat_list(pl.col("answer").fill_null("sun"), pl.lit("moon"))
        rows = rows.with_columns(choices=choices, correct_choice=gold)
    return rows


EDGE_CASES = {
    "empty": lambda rows: rows.clear(),
    "one-row": lambda rows: rows.head(1),
    "one-image": lambda rows: rows.with_columns(pl.col("image_id", "split").first()),
    "no-images": lambda rows: rows.with_columns(image_id=NULL),
    "one-answer": lambda rows: set_answers(rows, pl.lit("2")),
    "no-labels": lambda rows: set_answers(rows, NULL),
    "some-labels": lambda rows: set_answers(rows, pl.when(ROW_INDEX % 4 > 0).then("answer")),
    "unique-answers": lambda rows: set_answers(rows, pl.format("thing {}", ROW_INDEX)),
    "no-words": lambda rows: set_answers(rows.with_columns(question=pl.lit("?")), pl.lit(".")),
    "captions": lambda rows: rows.with_columns(question=NULL),
}
#: The edge cases that each step or command rejects. It must succeed on every other.
EXPECTED_ERRORS = {
    "split changing-prior": "empty one-row one-image no-labels",
    "split compositional": "empty one-row no-labels no-words",
    "split counterexamples": "empty one-row one-image no-labels",
    "split counting": "empty one-row one-image no-labels unique-answers no-words",
    "split head-tail": "empty no-labels",
    "split iid": "empty one-row one-image",
    "split k-fold": "empty one-row one-image no-labels",
    "split novel-objects": "one-row one-image no-images",
    "split odd-even": "empty one-row one-image one-answer no-labels unique-answers no-words",
    "split unseen-answers": "empty one-row one-answer no-labels no-words",
    "split vqa-cp": "empty one-row no-labels",
    "balance blind": "empty one-row one-image no-labels",
    "balance choices": "empty no-labels",
    "balance pairs": "empty one-row one-answer no-labels no-words",
    "balance priors": "empty no-labels",
    "balance skew": "empty no-labels",
    "derive choices": "empty one-row one-image one-answer no-labels no-words captions",
    "derive circular": "empty no-labels",
    "derive counterfactuals": "empty no-labels no-words captions",
    "derive counting": "empty no-labels unique-answers no-words captions",
    "derive explanations": "empty captions",
    "derive pair-candidates": "empty one-row one-image no-images",
    "derive pairs": "empty no-labels",
    "enrich blind-scores": "empty one-row one-image no-labels",
    "enrich item-statistics": "empty no-labels",
    "sample representative": "empty one-row",
    "clean corrections": "empty",
    "clean contamination": "empty",
    "leaderboard": "empty no-labels",
    "score": "empty no-labels",
    "baseline prior": "empty one-row one-image no-labels",
    "baseline question-only": "empty one-row one-image no-labels",
    **{f"export --to {name}": "empty" for name in EXPORTERS},
    "export --to lmms-eval": "empty no-labels",
    "export --to training": "empty one-row no-labels unique-answers",
    "export --to vqa": "empty captions",
    "export --to vqa-cp": "empty captions",
}


@cache
def write_model_predictions():
    """Return a temporary directory, removed at exit, with the predictions of three constant models."""
    directory = TemporaryDirectory()
    atexit.register(directory.cleanup)
    for answer in ("yes", "no", "2"):
        rows = make_valid_input().select("question_id", answer=pl.lit(answer))
        rows.write_json(f"{directory.name}/{answer}.json")
    return directory.name


@cache
def write_corrections_file():
    directory = TemporaryDirectory()
    atexit.register(directory.cleanup)
    question_id = make_valid_input().select("question_id").item(0, 0)
    write_corrections([{"question_id": question_id, "answer": "7"}], path := f"{directory.name}/fixes.csv")
    return path


@cache
def make_base():
    """Return a split dataset that shares no id with `make_valid_input`."""
    directory = TemporaryDirectory()
    atexit.register(directory.cleanup)
    pl.DataFrame(make_rows(40)).write_csv(path := f"{directory.name}/base.csv")
    return vd.split.changing_prior(vd.load(path))


def run_step(name, data, **options):
    if name == "split extend":
        options["base"] = make_base()
    if name == "clean contamination":
        options["against"] = generate_demo_pool(scenes=20)
    if name == "clean corrections":
        options["corrections"] = write_corrections_file()
    if name == "enrich item-statistics":
        options["predictions"] = write_model_predictions()
    return registry.find_step(name).run(data, **OPTIONS.get(name, {}), **options)


@cache
def make_valid_input(prerequisite=None):
    if prerequisite:
        return run_step(prerequisite, make_valid_input())
    return vd.split.iid(generate_demo_pool(scenes=60))


def make_edge_case(data, edge_case):
    return replace(data, questions=EDGE_CASES[edge_case](data.to_polars()).lazy())


@pytest.fixture(scope="module")
def file_options(tmp_path_factory):
    path = tmp_path_factory.mktemp("explanations") / "train_exp_anno.json"
    ids = sorted(get_question_ids(make_valid_input()))[::2]
    path.write_text(json.dumps({question_id: ["it is visible"] for question_id in ids}))
    return {"derive explanations": {"explanations": path}}


def assert_rows_accounted_for(data, result):
    assert get_question_ids(data) <= get_question_ids(result) | set(result.dropped["question_id"])
    assert "nan" not in get_summary(result).split()


@pytest.mark.full
@pytest.mark.parametrize("name", STEP_NAMES)
def test_step_ignores_row_order_and_can_be_rebuilt(name, file_options, tmp_path):
    data = make_valid_input(PREREQUISITES.get(name))
    result, reordered = (
        run_step(name, each, **file_options.get(name, {})) for each in (data, shuffle_rows(data))
    )
    assert_rows_accounted_for(data, result)
    assert compute_table_digest(result.questions) == compute_table_digest(reordered.questions)
    assert compute_table_digest(result.images) == compute_table_digest(reordered.images)
    if name.startswith(EVALUATED):
        assert result.results == reordered.results
        assert result.results["blind_score"]["after"] is not None
        assert "Blind score" in get_summary(result)
    result.save(tmp_path / "out")
    assert get_summary(vd.load(tmp_path / "out")) == get_summary(result)
    vd.verify(tmp_path / "out", rebuild=True)


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "is_evaluated"),
    [
        *((name, False) for name in STEP_NAMES),
        *((name, True) for name in STEP_NAMES if name.startswith(EVALUATED)),
    ],
)
def test_step_rejects_only_the_expected_edge_cases(name, is_evaluated, file_options, tmp_path):
    rejected = []
    for edge_case in EDGE_CASES:
        data = make_edge_case(make_valid_input(PREREQUISITES.get(name)), edge_case)
        try:
            with nullcontext() if is_evaluated else suspend_evaluation():
                result = run_step(name, data, **file_options.get(name, {}))
        except vd.InputError:
            rejected.append(edge_case)
            continue
        assert_rows_accounted_for(data, result)
        result.save(tmp_path / edge_case)
    assert rejected == EXPECTED_ERRORS.get(name, "").split()


@pytest.mark.full
@pytest.mark.parametrize("edge_case", EDGE_CASES)
def test_commands_reject_only_the_expected_edge_cases(edge_case, cli, subtests, tmp_path):
    data = make_edge_case(generate_demo_pool(scenes=20), edge_case)
    data.save(source := tmp_path / "source")
    data.select("question_id", answer=pl.lit("yes")).write_json(predictions := tmp_path / "predictions.json")
    commands = {
        "audit": ["--html", tmp_path / "audit.html", "--json", tmp_path / "audit.json"],
        "compare": [source],
        "diff": [source, "--json", tmp_path / "diff.json"],
        "score": ["--predictions", predictions],
        "leaderboard": [
            "--predictions",
            f"a={predictions}",
            f"b={predictions}",
            "--html",
            tmp_path / "l.html",
        ],
        "sql": ["--query", "FROM questions"],
        "verify": [],
        **{f"baseline {name}": ["-o", tmp_path / f"{name}.json"] for name in ("prior", "question-only")},
        **{f"export --to {name}": ["-o", tmp_path / name] for name in EXPORTERS},
    }
    for command, arguments in commands.items():
        with subtests.test(command):
            is_rejected = edge_case in EXPECTED_ERRORS.get(command, "").split()
            result = cli(*command.split(), source, *arguments, code=2 if is_rejected else 0)
            assert "Usage" not in result.stderr


@pytest.mark.parametrize("name", registry.list_step_names())
def test_step_and_its_options_are_documented(name):
    step = registry.find_step(name)
    assert step.description
    assert [option.name for option in step.options.values() if not option.help] == []


@vd.step
def shortest(data: vd.Dataset, *, limit: int = 20) -> vd.Dataset:
    """Keep short questions.

    Args:
        limit: The maximum length.
    """
    return data.filter(pl.col("question").str.len_chars() <= limit, "too long")


def test_none_selects_the_default_unless_the_type_includes_it():
    assert shortest(vd.load(make_rows(3)), limit=None).history[-1].options == {"limit": 20}


@pytest.mark.parametrize("family", ["sample", "balance"])
def test_another_package_can_register_a_step(family, monkeypatch, tmp_path, cli):
    entry = EntryPoint(f"{family}.shortest", f"{__name__}:shortest", "vqadata.steps")
    monkeypatch.setattr(
        "importlib.metadata.entry_points", lambda group: [entry] if group == entry.group else []
    )
    monkeypatch.setattr(registry, "_discover_plugins", registry._discover_plugins.__wrapped__)
    monkeypatch.setattr(shortest.definition, "name", shortest.definition.name)
    rows = pl.DataFrame(make_rows(30))
    rows.write_csv(tmp_path / "rows.csv")
    output = cli(family, "shortest", tmp_path / "rows.csv", "--limit", 15, "-o", tmp_path / "out")
    assert ("Blind score" in output.stdout) == (family == "balance")
    cli("verify", tmp_path / "out", "--rebuild")
    result = vd.load(tmp_path / "out")
    assert len(result) == sum(len(question) <= 15 for question in rows["question"]) > 0
    assert set(result.dropped["step"]) == {f"{family} shortest"}
    assert "The maximum length." in cli(family, "shortest", "--help").stdout
