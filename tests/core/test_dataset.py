import shutil

import polars as pl
import pytest

import vqadata as vd


@pytest.fixture
def data():
    rows = {
        "question_id": ["1", "2", "3", "4"],
        "image_id": ["a", "a", "b", None],
        "question": ["Is it red?", "How many cats?", "What is it?", "Why?"],
        "answer": ["yes", "2", "cat", None],
        "split": ["train", "val", "train", "test-dev"],
        "note": [1, 2, 3, 4],
    }
    return vd.load(pl.DataFrame(rows))


def test_save_and_load_round_trip(data, tmp_path):
    data.save(tmp_path / "out")
    reloaded = vd.load(tmp_path / "out")
    assert reloaded.splits == {"train": 2, "validation": 1, "test_dev": 1}
    assert reloaded.to_polars().sort("question_id").equals(data.to_polars())
    assert reloaded.metadata == data.metadata


def test_an_open_dataset_is_readable_after_its_directory_is_deleted(data, tmp_path):
    data.save(tmp_path / "out")
    opened = vd.load(tmp_path / "out")
    shutil.rmtree(tmp_path / "out")
    for _ in range(2):
        assert sorted(opened.select("note")["note"]) == [1, 2, 3, 4]


def test_filter_records_each_dropped_row_and_is_not_rebuildable(data):
    kept = data.filter(pl.col("answer") != "yes", reason="too easy")
    assert kept.select("question_id")["question_id"].to_list() == ["2", "3"]
    assert kept.dropped.select("question_id", "reason").rows() == [("1", "too easy"), ("4", "too easy")]
    assert not kept.history[-1].rebuildable


def test_series_columns_stay_aligned_after_filters(data):
    edited = data.with_columns(pl.Series("mark", [10, 20, 30, 40])).filter(pl.col("note") > 1)
    edited = edited.filter(pl.Series([True, False, True])).with_columns(pl.Series("note", ["x", "y"]))
    assert edited.select("question_id", "mark", "note").rows() == [("2", 20, "x"), ("4", 40, "y")]


def test_join_adds_columns_and_rejects_duplicate_keys(data):
    joined = data.join(pl.DataFrame({"question_id": [3, 1], "hard": [True, False]}))
    assert joined.select("hard")["hard"].to_list() == [False, None, True, None]
    with pytest.raises(vd.InputError, match="several rows"):
        data.join(pl.DataFrame({"question_id": ["1", "1"], "hard": [True, False]}))


def test_concat_rejects_duplicate_ids_and_load_prefixes_them(data):
    with pytest.raises(vd.InputError, match="would occur twice"):
        data.concat(data)
    combined = vd.load(data, data.with_columns(pl.col("question") + " Again?")).to_polars()
    assert combined["question_id"].n_unique() == 8
    assert sorted(combined["original_question_id"]) == list("11223344")


def test_concat_merges_metadata_and_rejects_conflicting_image_roots(data):
    rows = {"question_id": ["5"], "question": ["Where?"], "patient": ["P1"]}
    other = vd.load(pl.DataFrame(rows))
    metadata = data.concat(other).metadata
    assert (metadata.groups, metadata.carried) == (("patient",), ("note", "patient"))
    with pytest.raises(vd.InputError, match="is a different directory"):
        data.with_metadata(roots={"images": "/a/images"}).concat(
            other.with_metadata(roots={"images": "/b/images"})
        )


def test_results_are_the_same_before_and_after_a_save(data, tmp_path):
    class SizeResults(vd.Results, frozen=True):
        sizes: tuple[int, ...]

    (reported := data.reporting(SizeResults((1, 2)))).save(tmp_path / "out")
    assert reported.results == vd.load(tmp_path / "out").results == {"sizes": [1, 2]}


def test_rename_splits(data):
    assert data.rename_splits({"val": "Test"}).splits == {"train": 2, "test": 1, "test_dev": 1}


def test_a_manifest_cannot_expose_a_non_image_file(data, tmp_path):
    (tmp_path / "diary").write_text("private")
    locations = pl.DataFrame({"image_id": ["a"], "root": ["home"], "path": ["diary"]})
    data.with_image_columns(locations).with_metadata(roots={"home": str(tmp_path)}).save(
        tmp_path / "untrusted"
    )
    (image,) = vd.load(tmp_path / "untrusted").pictures()
    with pytest.raises(vd.InputError, match="no image file extension"):
        image.read()
