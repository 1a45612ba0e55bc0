"""Acceptance rules: discarding annotations, screening workers, and changing the rules."""

import json
import random
from contextlib import suppress

import polars as pl
import pytest

import vqadata as vd
from tests.annotate.scripted_workers import (
    EMAILS,
    complete_latest_batch,
    complete_round,
    read_latest_sheet,
    to_studio_result,
    write_sheet,
)
from vqadata.annotate.input_tables import read_drafts
from vqadata.annotate.stage import UnusableAnnotationError
from vqadata.annotate.workflows import counting, explanations, pairs, text_questions

APPROVAL = {"grammar": "yes", "meaning": "yes"}
REJECTION = {"grammar": "no", "meaning": "no"}
REPHRASINGS = {"rephrasing_1": "One?", "rephrasing_2": "Two?", "rephrasing_3": "Three?"}


def make_annotation(id, user_id, values, **overrides):
    defaults = {"unique_id": f"u{id}", "lead_time": 5, "updated_at": "2026-01-01T00:00:00Z"}
    return {"id": id, "completed_by": user_id, "result": to_studio_result(values), **defaults, **overrides}


def collect_export(workdir, key, annotations, drafts=()):
    """Collect a Label Studio export that has one task, with `key`."""
    path = workdir.parent / "export.json"
    path.write_text(json.dumps([{"data": {"key": key}, "annotations": annotations, "drafts": drafts}]))
    return vd.annotate.collect(workdir, results=path)


@pytest.fixture
def check_keys(scenes, workdir):
    """The keys of the check tasks, by rephrasing, after user 1 has rephrased one question."""
    vd.annotate.start(scenes, "rephrasings", workdir, limit=1)
    write_key = read_latest_sheet(workdir, "write")[0]["task"]
    collect_export(workdir, write_key, [make_annotation(100, 1, REPHRASINGS)])
    return {row["rephrasing"]: row["task"] for row in read_latest_sheet(workdir, "check")}


def test_unusable_annotations_are_discarded_and_counted_by_reason(workdir, check_keys):
    annotations = [
        make_annotation(1, 2, REJECTION, was_cancelled=True),
        make_annotation(2, 3, {}),
        make_annotation(3, 4, {"grammar": "no"}),
        make_annotation(4, 5, REJECTION | {"meaning": "perhaps"}),
        make_annotation(5, 6, REJECTION | {"colour": "red"}),
        make_annotation(6, 7, REJECTION, result=[None, 3]),
        make_annotation(7, 1, REJECTION),
        make_annotation(8, 8, APPROVAL),
        make_annotation(9, 8, REJECTION),
        make_annotation(10, 9, APPROVAL),
        make_annotation(11, 10, REJECTION),
    ]
    drafts = [{"id": 1, "user": "someone@example.com", "result": to_studio_result(REJECTION)}]
    results = collect_export(workdir, check_keys["One?"], annotations, drafts).results
    stage = results["stages"][1]
    assert stage["left_out"] == {
        "skipped": 1, "empty": 1, "malformed": 4, "own work": 1, "second from one worker": 1,
        "surplus": 1, "draft": 1,
    }  # fmt: skip
    assert (stage["used"], stage["done"], stage["agreement"], results["rejected"]) == (2, 1, 1, {})


def test_task_with_a_discarded_annotation_is_republished_once(workdir, check_keys):
    key = check_keys["One?"]
    for _ in range(2):
        collect_export(workdir, key, [make_annotation(1, 1, APPROVAL), make_annotation(2, 2, APPROVAL)])
    assert [(row["task"], row["workers_needed"]) for row in read_latest_sheet(workdir, "check")] == [
        (key, "1")
    ]
    assert len(list(workdir.glob("tasks/*"))) == 3


def test_saving_an_older_sheet_does_not_replace_a_later_response(scenes, workdir, tmp_path):
    vd.annotate.start(scenes, "text-questions", workdir, limit=1)
    first = [read_latest_sheet(workdir, "screen")[0] | {"worker": "Ada", "has_text": "perhaps"}]
    vd.annotate.collect(workdir, results=write_sheet(tmp_path / "first.csv", first))
    second = [read_latest_sheet(workdir, "screen")[0] | {"worker": "Ada", "has_text": "no"}]
    vd.annotate.collect(workdir, results=write_sheet(tmp_path / "second.csv", second))
    results = vd.annotate.collect(workdir, results=write_sheet(tmp_path / "first.csv", first)).results
    assert (results["finished"], results["stages"][0]["left_out"]) == (1, {"malformed": 1})


def test_edit_is_applied_and_an_older_export_does_not_revert_it(workdir, check_keys):
    write_key = read_latest_sheet(workdir, "write")[0]["task"]
    collect_export(workdir, check_keys["One?"], [make_annotation(1, 2, APPROVAL)])
    edited = make_annotation(
        100, 1, REPHRASINGS | {"rephrasing_1": "Uno?"}, updated_at="2026-01-02T00:00:00Z"
    )
    collect_export(workdir, write_key, [edited])
    assert [row["rephrasing"] for row in read_latest_sheet(workdir, "check")] == ["Uno?"]
    results = collect_export(workdir, write_key, [make_annotation(100, 1, REPHRASINGS)]).results
    assert results["stages"][1]["left_out"] == {"task no longer needed": 1}
    stored = "".join(path.read_text() for path in workdir.glob("annotations/*"))
    assert stored.count("One?") == stored.count("Uno?") == 1


def test_rule_changes_are_stored_and_reversible(workdir, check_keys):
    for index, key in enumerate(check_keys.values()):
        annotations = [
            make_annotation(index, 2, APPROVAL),
            make_annotation(10 + index, 3, APPROVAL | {"grammar": "no"}, lead_time=1),
        ]
        data = collect_export(workdir, key, annotations)
    assert (len(data), data.results["rejected"]) == (0, {"ungrammatical": 3})
    assert len(vd.annotate.collect(workdir, agreement=0.4)) == len(vd.annotate.collect(workdir)) == 4
    assert len(vd.annotate.collect(workdir, agreement=0.5, workers={"check": 1})) == 4
    assert len(vd.annotate.collect(workdir, exclude="User 2")) == 0
    data = vd.annotate.collect(workdir, readmit="user 2", min_seconds=2)
    assert (len(data), data.results["stages"][1]["left_out"]) == (4, {"too quick": 3})


def test_status_reports_agreement_rejection_rate_and_time(workdir, check_keys, cli, tmp_path):
    first = [make_annotation(1, 2, APPROVAL, lead_time=3), make_annotation(2, 3, APPROVAL)]
    second = [
        make_annotation(3, 2, APPROVAL | {"meaning": "no"}, lead_time=9),
        make_annotation(4, 3, APPROVAL),
    ]
    collect_export(workdir, check_keys["One?"], first)
    collect_export(workdir, check_keys["Two?"], second)
    stdout = cli("annotate", "status", workdir, "--json", tmp_path / "status.json").stdout
    status = json.loads((tmp_path / "status.json").read_text())
    writer, reviewer, _ = status["workers"]
    assert status["stages"][1]["agreement"] == 0.5
    assert (writer["account"], writer["rejection_rate"]) == ("user 1", 1 / 3)
    assert (reviewer["median_seconds"], reviewer["total_seconds"]) == (6, 12)
    assert all(text in stdout for text in ("2/3", "50%", "33%", "6.0 s"))


def test_gold_tasks_screen_workers_without_revealing_answers(scenes, workdir, tmp_path):
    gold_tasks = [
        {
            "stage": "answer",
            "image_id": id,
            "question": f"What is word {index}?",
            "reply": f"zebra{index} | other",
        }
        for index, id in enumerate(scenes.images.head(3).collect()["image_id"])
    ]
    gold_table = write_sheet(tmp_path / "gold.csv", gold_tasks)
    vd.annotate.start(scenes, "text-questions", workdir, limit=1, known=gold_table, workers={"answer": 1})
    for _ in ("screen", "write"):
        complete_latest_batch("text-questions", workdir)
        vd.annotate.collect(workdir)
    assert not any("zebra" in path.read_text() for path in workdir.glob("tasks/*/*"))
    tasks = json.loads(max(workdir.glob("tasks/*/answer.json")).read_text())
    assert len(tasks) == 5
    assert len({(*task["data"], len(task["data"]["key"])) for task in tasks}) == 1

    def submit_answers(worker, get_answer):
        sheet = read_latest_sheet(workdir, "answer")
        rows = [row | {"worker": worker, "reply": get_answer(row["question"])} for row in sheet]
        return vd.annotate.collect(workdir, results=write_sheet(tmp_path / f"{worker}.csv", rows))

    data = submit_answers("inaccurate", lambda question: "zebra0")
    assert (len(data), data.results["stages"][2]["left_out"]) == (0, {"failed known answers": 2})
    assert len(read_latest_sheet(workdir, "answer")) == 5  # the next worker is screened too
    data = submit_answers(
        "accurate", lambda question: f"Zebra{question[-2]}." if "word" in question else "STOP"
    )
    assert data.to_polars()["answer"].to_list() == ["stop", "stop"]
    assert vd.annotate.collect(workdir, min_known=0.3).to_polars()["answer"].to_list() == ["zebra0", "zebra0"]


def test_dataset_contains_no_account_name_or_salt(scenes, workdir, cli):
    vd.annotate.start(scenes, "counting", workdir, limit=2, workers={"count": 4})
    complete_round("counting", workdir)
    cli("annotate", "collect", workdir, "--exclude", EMAILS[4], "--workers", "count=3")
    assert len(vd.load(workdir / "dataset")) == 2
    content = b"".join(path.read_bytes() for path in (workdir / "dataset").rglob("*") if path.is_file())
    assert b"example.com" not in content
    assert json.loads((workdir / "round.json").read_text())["salt"].encode() not in content


def test_arbitrary_results_are_used_or_counted_as_discarded(workdir, check_keys):
    generator = random.Random(0)

    def generate_json(depth=0):
        keys = ["from_name", "value", "choices", "text"]
        scalars = [None, 1, "", "yes", "grammar", "meaning", "\0", "x" * 2000]
        match generator.choice(["scalar", "array", "object"]) if depth < 4 else "scalar":
            case "array":
                return [generate_json(depth + 1) for _ in range(generator.randrange(3))]
            case "object":
                return {key: generate_json(depth + 1) for key in generator.sample(keys, 3)}
        return generator.choice(scalars)

    annotations = [
        make_annotation(id, id + 2, {}, result=[generate_json(1)] if id % 2 else generate_json())
        for id in range(1000, 3000)
    ]
    stage = collect_export(workdir, check_keys["One?"], annotations).results["stages"][1]
    assert stage["used"] + sum(stage["left_out"].values()) == 2000


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        (
            text_questions.SCREEN.fields[0],
            {"N": "no", "True": "yes", "N/A": None, "yes?": None, "Yes!": "yes", "n.a.": None},
        ),
        (
            pairs.PICK.fields[0],
            {
                "picture_4": "4",
                "#2": "2",
                "Two": "2",
                "3.0": "3",
                "1,2": None,
                "(3)": "3",
                "Not-possible!": "not possible",
                "25": None,
            },
        ),
        (counting.WRITE.flag, {"x": "there is nothing to count", "no": None}),
        (explanations.WRITE.fields[0], {"This is the answer because it is wet": "it is wet"}),
    ],
)
def test_field_parses_variants_and_rejects_ambiguous_values(field, expected):
    def try_parse(text):
        with suppress(UnusableAnnotationError):
            return field.parse_value([text], {"candidates": range(24)})

    assert {text: try_parse(text) for text in expected} == expected


def test_pair_answers_use_the_source_spelling():
    source = vd.load({"question": ["A?", "B?", "C?"], "answer": ["No", "No", "no"]})
    raw_answers = pl.Series([["no", "NO.", "Red", "Sitting."]])
    assert pairs._match_source_spelling(source, raw_answers).to_list() == [["No", "No", "red", "sitting"]]


def test_drafts_are_ordered_by_column_number(tmp_path):
    (path := tmp_path / "drafts.csv").write_text("question_id,draft_10,draft_1,draft_2\n1,apple,,zebra\n")
    assert read_drafts(path, pl.Series(["1"])).rows() == [("1", ["zebra", "apple"])]
