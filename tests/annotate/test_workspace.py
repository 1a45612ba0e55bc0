"""The work directory and its files: idempotence, interruption, invalid input, and escaping."""

import io
import json
import shutil
from pathlib import Path

import polars as pl
import pytest
from PIL import Image

import vqadata as vd
from tests.annotate.scripted_workers import (
    EMAILS,
    complete_latest_batch,
    complete_round,
    read_latest_sheet,
    read_sheet,
    write_sheet,
)


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_commands_are_idempotent(scenes, workdir):
    vd.annotate.start(scenes, "rephrasings", workdir, limit=3)
    complete_latest_batch("rephrasings", workdir)
    vd.annotate.collect(workdir)
    expected = read_all_files(workdir)
    vd.annotate.start(scenes, "rephrasings", workdir, limit=3)
    vd.annotate.collect(workdir, results=workdir / "tasks" / "001" / "write.csv")
    vd.annotate.status(workdir)
    assert read_all_files(workdir) == expected


@pytest.mark.full
def test_interrupting_any_write_loses_and_duplicates_nothing(scenes, tmp_path, monkeypatch):
    def run_round(workdir):
        vd.annotate.start(scenes, "explanations", workdir, limit=2, split="train")
        if len(list(workdir.glob("tasks/0*"))) == 1:
            response = {"worker": "a", "explanation": "I see it"}
            write_sheet(
                tmp_path / "results.csv", [row | response for row in read_latest_sheet(workdir, "write")]
            )
        return vd.annotate.collect(workdir, results=tmp_path / "results.csv").results

    def wrap_with_interrupt(move):
        def move_or_interrupt(*arguments):
            moves.append(arguments)
            if len(moves) == interrupt_number:
                raise KeyboardInterrupt
            return move(*arguments)

        return move_or_interrupt

    for name in ("rename", "replace"):
        monkeypatch.setattr(Path, name, wrap_with_interrupt(getattr(Path, name)))
    moves, interrupt_number = [], 0
    expected = run_round(tmp_path / "uninterrupted")
    assert moves
    for interrupt_number in range(1, len(moves) + 1):
        moves, workdir = [], tmp_path / str(interrupt_number)
        with pytest.raises(KeyboardInterrupt):
            run_round(workdir)
        assert run_round(workdir) == expected
        assert sorted(len(read_sheet(path)) for path in workdir.glob("tasks/[0-9]*/*.csv")) == [2, 2]


def test_different_setup_and_unrelated_directory_are_rejected(scenes, workdir, tmp_path):
    vd.annotate.start(scenes, "counting", workdir, limit=3)
    with pytest.raises(vd.InputError, match="different workflow and limit"):
        vd.annotate.start(scenes, "pairs", workdir)
    with pytest.raises(vd.InputError, match="different source"):
        vd.annotate.start(scenes.filter(pl.col("answer") != "yes"), "counting", workdir, limit=3)
    expected = read_all_files(tmp_path)
    with pytest.raises(vd.InputError, match=tmp_path.name):
        vd.annotate.start(scenes, "counting", tmp_path)
    assert read_all_files(tmp_path) == expected
    with pytest.raises(vd.InputError, match="not a work directory"):
        vd.annotate.collect(tmp_path)


@pytest.mark.parametrize(
    ("workflow", "options", "message"),
    [
        ("rephrase", {}, "Did you mean 'rephrasings'"),
        ("pairs", {"workers": {"answers": 3}}, "Did you mean 'answer'"),
        ("pairs", {"workers": {"answer": 0}}, "--workers cannot be"),
        ("pairs", {"limit": 0}, "--limit.* 0"),
        ("pairs", {"split": "val"}, "split 'val"),
        ("pairs", {"drafts": __file__}, "does not support --drafts"),
        ("pairs", {"picture_url": "images"}, "must start with"),
    ],
)
def test_invalid_options_create_no_directory(scenes, workdir, workflow, options, message):
    with pytest.raises(vd.InputError, match=message):
        vd.annotate.start(scenes, workflow, workdir, **options)
    assert not workdir.exists()


def test_unsuitable_source_error_gives_the_cause(scenes, workdir):
    text_only = vd.load(pl.DataFrame({"question": ["Why?"], "image_id": ["1"]}))
    for data, workflow, message in [
        (text_only, "counting", "Pass --images"),
        (text_only, "rephrasings", "nothing to annotate: no answer 1"),
        (scenes.filter(pl.lit(False)), "rephrasings", "the source is empty"),
        (vd.Dataset(scenes.questions.drop("pair_candidates"), scenes.images), "pairs", "pair-candidates"),
    ]:
        with pytest.raises(vd.InputError, match=message):
            vd.annotate.start(data, workflow, workdir)


@pytest.mark.parametrize(
    ("option", "table", "message"),
    [
        ("drafts", "question_id,rephrasing\nnone,Why?\n", "record 1: the source has no question_id 'none'"),
        ("drafts", "question_id,words\n1,Why?\n", "no column 'rephrasing'"),
        ("known", "stage,question\nwrite,Why?\n", "only 'check' can"),
        ("known", "stage,question\ncheck,Why?\n", "record 1: .* requires a value for 'answer'"),
        ("known", "stage,image_id,question,answer,rephrasing\ncheck,0,a,b,c\n", "image '0' is not available"),
        ("known", "stage,image_id,question,answer,rephrasing\ncheck,scene00001,a,b,c\n", "answer is missing"),
        (
            "known",
            "stage,image_id,question,answer,rephrasing,meaning\ncheck,scene00001,a,b,c,perhaps\n",
            "'yes', 'no'",
        ),
    ],
)
def test_input_table_error_gives_file_and_cause(scenes, workdir, tmp_path, option, table, message):
    (tmp_path / "table.csv").write_text(table)
    with pytest.raises(vd.InputError, match=rf"table\.csv.*{message}"):
        vd.annotate.start(scenes, "rephrasings", workdir, **{option: tmp_path / "table.csv"})


@pytest.mark.parametrize("workflow", ["counting", "rephrasings"])
def test_results_of_another_round_are_rejected(scenes, workdir, tmp_path, workflow):
    vd.annotate.start(scenes, workflow, workdir, limit=2)
    vd.annotate.start(scenes, "counting", other_workdir := tmp_path / "other", limit=2)
    response = {"worker": "a", "question": "How many stars are red?"}
    path = write_sheet(
        tmp_path / "a.csv", [row | response for row in read_latest_sheet(other_workdir, "write")]
    )
    with pytest.raises(vd.InputError, match=r"a\.csv, record 1: .* is not a task of the round"):
        vd.annotate.collect(workdir, results=path)


def test_results_require_a_worker_name(scenes, workdir, tmp_path):
    vd.annotate.start(scenes, "counting", workdir, limit=2)
    response = {"question": "How many stars are red?"}
    path = write_sheet(tmp_path / "a.csv", [row | response for row in read_latest_sheet(workdir, "write")])
    with pytest.raises(vd.InputError, match="'worker' is empty"):
        vd.annotate.collect(workdir, results=path)
    assert vd.annotate.collect(workdir, results=path, worker="Ada").results["stages"][0]["done"] == 2


def test_export_of_an_unrelated_project_is_rejected(scenes, workdir, real_data_directory):
    vd.annotate.start(scenes, "counting", workdir, limit=1)
    with pytest.raises(vd.InputError, match="not an export of this round's tasks"):
        vd.annotate.collect(workdir, results=real_data_directory / "label_studio" / "export.json")


def test_workbook_in_a_batch_directory_is_read(scenes, workdir):
    import openpyxl

    vd.annotate.start(scenes, "counting", workdir, limit=2)
    rows = [row | {"question": "How many stars are red?"} for row in read_latest_sheet(workdir, "write")]
    rows[0]["worker"] = "Ada"
    workbook = openpyxl.Workbook()
    for row in [[name.title() for name in rows[0]], *(list(row.values()) for row in rows)]:
        workbook.active.append(row)
    workbook.save(workdir / "tasks" / "001" / "write.xlsx")
    (worker,) = vd.annotate.status(workdir).workers
    assert (worker.account, worker.submitted) == ("ada", 2)


def test_worker_text_is_escaped_in_sheets_and_unchanged_in_the_dataset(scenes, workdir, tmp_path):
    texts = ['=HYPERLINK("x", "Which one?")', "@home, is it?", "<b>Is it $question?</b>"]
    vd.annotate.start(scenes, "rephrasings", workdir, limit=1)
    response = {f"rephrasing_{number}": text for number, text in enumerate(texts, 1)} | {"worker": EMAILS[0]}
    path = write_sheet(tmp_path / "results.csv", [read_latest_sheet(workdir, "write")[0] | response])
    vd.annotate.collect(workdir, results=path)
    assert sorted(row["rephrasing"][0] for row in read_latest_sheet(workdir, "check")) == ["'", "'", "<"]
    new_rows = complete_round("rephrasings", workdir).to_polars().drop_nulls("rephrasing_of")
    assert new_rows["question"].to_list() == texts


def test_answer_tasks_contain_only_key_image_and_question(scenes, workdir):
    vd.annotate.start(scenes, "pairs", workdir, limit=8)
    complete_latest_batch("pairs", workdir)
    vd.annotate.collect(workdir)
    tasks = json.loads((workdir / "tasks" / "002" / "answer.json").read_text())
    assert {tuple(task["data"]) for task in tasks} == {("key", "question", "picture")}
    assert "scene" not in "".join(task["data"]["key"] + task["data"]["picture"] for task in tasks)


def test_only_required_images_are_copied_in_browser_formats(tmp_path, workdir):
    filenames = ["tumour.tiff", "healthy.jpg", "unused.png"]
    for filename in filenames:
        Image.new("RGB", (8, 6), "red").save(tmp_path / filename)
    rows = pl.DataFrame({"question": ["Why?"] * 3, "answer": ["so", "so", None], "image": filenames})
    vd.annotate.start(vd.load(rows, images=tmp_path), "explanations", workdir)
    paths = [workdir / "tasks" / "001" / row["picture"] for row in read_latest_sheet(workdir, "write")]
    assert {path.resolve() for path in paths} == set(workdir.glob("pictures/*/*"))
    assert {Image.open(io.BytesIO(path.read_bytes())).format for path in paths} == {"JPEG", "PNG"}
    (tmp_path / "tumour.tiff").write_bytes(b"not an image")
    with pytest.raises(vd.InputError, match=r"tumour.* cannot be decoded"):
        vd.annotate.start(vd.load(rows, images=tmp_path), "explanations", tmp_path / "second")


def test_tasks_refer_to_self_hosted_images_by_url(scenes, workdir):
    vd.annotate.start(scenes, "counting", workdir, limit=1, picture_url="https://example.com/round")
    (image_path,) = workdir.glob("pictures/round/*")
    (task,) = json.loads((workdir / "tasks" / "001" / "write.json").read_text())
    expected = f"https://example.com/round/{image_path.name}"
    assert task["data"]["picture"] == read_latest_sheet(workdir, "write")[0]["picture"] == expected


def test_offline_round_ignores_the_server_url(scenes, workdir, monkeypatch):
    monkeypatch.setenv("LABEL_STUDIO_URL", "not a URL")
    vd.annotate.start(scenes, "counting", workdir, limit=1, offline=True)
    assert len(complete_round("counting", workdir)) == 1
    with pytest.raises(vd.InputError, match="LABEL_STUDIO_URL must start"):
        vd.annotate.start(scenes, "counting", workdir, limit=1)


def test_option_variants_are_parsed_and_invalid_cells_reported(scenes, workdir, tmp_path, cli):
    vd.annotate.start(scenes, "explanations", workdir, limit=4, split="train")
    rows = [row | {"worker": "a", "explanation": "I see it"} for row in read_latest_sheet(workdir, "write")]
    vd.annotate.collect(workdir, results=write_sheet(tmp_path / "a.csv", rows))
    reviews = zip(read_latest_sheet(workdir, "check"), ["Y", "TRUE", "Yes.", "perhaps"], strict=True)
    path = write_sheet(
        tmp_path / "b.csv", [row | {"worker": "b", "explains": value} for row, value in reviews]
    )
    stderr = cli("annotate", "collect", workdir, "--results", path).stderr
    assert "invalid responses: record 4: explains is 'perhaps', but must be 'yes' / 'no'" in stderr
    assert len(vd.load(workdir / "dataset")) == 3


def test_format_1_opens_and_a_newer_format_is_rejected(tmp_path):
    workdir = shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "work")
    questions = vd.annotate.collect(workdir).select("question").to_series()
    assert sorted(questions) == ["Is it a cat?", "Is that a cat?", "Is this a cat?", "Would it be a cat?"]
    settings = json.loads((workdir / "round.json").read_text())
    (workdir / "round.json").write_text(json.dumps(settings | {"format_version": 2}))
    with pytest.raises(vd.InputError, match=r"format.version 2"):
        vd.annotate.status(workdir)
