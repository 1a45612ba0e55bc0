"""A directory written by the first release. Never regenerate it: later releases must open it as it is."""

import io
import json
from pathlib import Path

import pyarrow as pa
from PIL import Image

import vqadata as vd
from tests.factories import find_leaked_values, get_split_assignment

DIRECTORY = Path(__file__).with_name("format-1")


def read_stored_rows(table):
    return [
        row
        for shard in sorted((DIRECTORY / table).iterdir())
        for row in pa.ipc.open_file(shard).read_all().to_pylist()
    ]


def test_format_1_verifies_and_loads_completely():
    assert vd.verify(DIRECTORY).format_version == 1
    data = vd.load(DIRECTORY)
    by_id = {row["question_id"]: row for row in data.to_polars().to_dicts()}
    assert by_id
    assert by_id == {row["question_id"]: row for row in read_stored_rows("data")}
    assert data.dropped.to_dicts() == read_stored_rows("dropped") != []
    assert [step.name for step in data.history] == ["demo", "filter", "split iid"]
    assert [image.read() for image in data.pictures()] == [row["bytes"] for row in read_stored_rows("images")]
    assert Image.open(io.BytesIO(next(data.pictures()).read())).format == "JPEG"


def test_format_1_can_be_split_again_and_audited(tmp_path, cli):
    cli("split", "iid", DIRECTORY, "--seed", 1, "-o", tmp_path / "resplit")
    resplit = vd.load(tmp_path / "resplit")
    stored_assignment = {row["question_id"]: row["split"] for row in read_stored_rows("data")}
    assert get_split_assignment(resplit).keys() == stored_assignment.keys()
    assert get_split_assignment(resplit) != stored_assignment
    assert find_leaked_values(resplit, "image_id") == []
    assert resplit.dropped.to_dicts() == read_stored_rows("dropped")
    assert [step.name for step in resplit.history] == ["demo", "filter", "split iid", "split iid"]

    cli("audit", tmp_path / "resplit", "--json", tmp_path / "audit.json")
    question_types = json.loads((tmp_path / "audit.json").read_text())["priors"]["by_question_type"]
    assert set(question_types) == set(resplit.select("question_type").to_series())
