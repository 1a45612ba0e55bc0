import polars as pl
import pytest
from polars.testing import assert_frame_equal

import vqadata as vd
from vqadata.formats.base import ReadOptions
from vqadata.formats.table import file_batches
from vqadata.formats.table.generic import TABLE_READER
from vqadata.sources.files import list_source_files


@pytest.fixture(autouse=True)
def batch_three_files(monkeypatch):
    monkeypatch.setattr(file_batches, "MIN_BATCH_FILES", 3)


def write_parts(directory, suffix="csv", **last_cells):
    for index in range(3):
        cells = {"id": f"{index}", "image": f"{index}.png", "question": f"Q{index}?", "answer": "2"}
        rows = pl.DataFrame([cells | last_cells if index == 2 else cells])
        (rows.write_csv if suffix == "csv" else rows.write_ndjson)(directory / f"part{index}.{suffix}")


@pytest.mark.parametrize(
    ("suffix", "last_cells"), [("csv", {}), ("jsonl", {}), ("csv", {"answer": "3.0"}), ("csv", {"id": "0"})]
)
def test_batch_equals_the_files_read_separately(tmp_path, monkeypatch, suffix, last_cells):
    write_parts(tmp_path, suffix, **last_cells)
    batched = vd.load(tmp_path).to_polars().sort("question")
    monkeypatch.setattr(file_batches, "MIN_BATCH_FILES", 4)
    assert_frame_equal(batched, vd.load(tmp_path).to_polars().sort("question"))


@pytest.mark.parametrize(("last_cells", "row_counts"), [({}, [3]), ({"id": "0"}, [1, 1, 1])])
def test_only_conflicting_files_are_separate_outputs(tmp_path, last_cells, row_counts):
    write_parts(tmp_path, **last_cells)
    outputs = TABLE_READER.read_files(list_source_files(tmp_path), ReadOptions())
    assert [len(output.questions) for output in outputs] == row_counts


def test_error_in_a_batch_names_its_file(tmp_path):
    write_parts(tmp_path, image="#REF!")
    with pytest.raises(vd.InputError, match=r"part2\.csv: record 1 "):
        vd.load(tmp_path)
    assert vd.load(tmp_path, drop_invalid=True).dropped["question_id"].to_list() == ["2"]
