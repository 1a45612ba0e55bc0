"""An extra field in every record changes neither the reader nor the questions."""

import json

import pytest

import vqadata as vd
from tests.formats.readers.sample_files import HEADER, QUESTION, SAMPLE_FILES, make_annotation, write_files

EXTRA_FIELDS = [{"id": "7", "query": "dog photo", "note": "ok"}, {"query": "Is it?", "text": "STOP"}]
# An object with any of these fields is a record.
RECORD_KEYS = {"question", "question_id", "caption", "instructions", "conversations", "query", "doc_id"}


def add_fields(value, fields):
    if isinstance(value, list):
        return [add_fields(item, fields) for item in value]
    if not isinstance(value, dict):
        return value
    if RECORD_KEYS.isdisjoint(value):
        return {key: add_fields(item, fields) for key, item in value.items()}
    return value | {name: text for name, text in fields.items() if name not in value}


def load_summary(files, directory):
    data = vd.load(write_files(files, directory))
    return data.metadata.formats, data.select("question", "answer", "image_id", "split").rows()


@pytest.mark.full
@pytest.mark.parametrize(
    "name", [name for name, files in SAMPLE_FILES.items() if add_fields(files, {"_": 1}) != files]
)
def test_extra_fields_change_nothing(name, tmp_path):
    files = SAMPLE_FILES[name]
    expected = load_summary(files, tmp_path / "clean")
    # A question beside VSR's label makes a valid question table.
    for index, fields in enumerate(EXTRA_FIELDS[:1] if name == "vsr" else EXTRA_FIELDS):
        assert load_summary(add_fields(files, fields), tmp_path / str(index)) == expected, fields


@pytest.mark.parametrize("name", ["vqa", "vqa-cp", "llava-questions", "sugarcrepe", "r2r"])
@pytest.mark.parametrize("field", ["question", "question_text"])
def test_an_extra_question_field_changes_nothing(name, field, tmp_path):
    files = SAMPLE_FILES[name]
    expected = load_summary(files, tmp_path / "clean")
    assert load_summary(add_fields(files, {field: "extra"}), tmp_path / "extra") == expected


def test_an_extra_id_does_not_replace_the_path_id_of_r2r(tmp_path):
    data = vd.load(write_files(add_fields(SAMPLE_FILES["r2r"], {"id": 5}), tmp_path))
    assert data.select("question_id").to_series().to_list() == ["3_0", "3_1"]


@pytest.mark.parametrize(
    "record",
    [
        {"question_id": 1, "image": "a.jpg", "text": "STOP", "query": "Which sign?"},
        {"question_id": 1, "image": "a.jpg", "text": "Why?", "query": "Which sign?", "answer": "stop"},
        {"image": "a.jpg", "caption": "A sign.", "query": "Which sign?", "label": 1},
        {"image": "a.jpg", "caption": "A sign.", "question": "Which sign?"},
    ],
)
def test_a_question_table_with_the_fields_of_another_format_is_a_table(record, tmp_path):
    (path := tmp_path / "rows.json").write_text(json.dumps([record]))
    for data in vd.load(path), vd.load([record]):
        assert (data.metadata.formats, data.select("question").item()) == (("table",), "Which sign?")


def test_a_labelled_table_of_another_split_is_not_taken_for_annotations(tmp_path):
    files = {
        "test.json": HEADER | {"data_subtype": "test2015", "questions": [QUESTION]},
        "train.json": {"annotations": [make_annotation(query="Is it blue?")]},
    }
    assert set(load_summary(files, tmp_path)[1]) == {
        ("Is it red?", None, "coco:42", "test"),
        ("Is it blue?", "yes", "own:42", "train"),
    }
