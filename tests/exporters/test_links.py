"""Groups and duplicate images stay linked through every export and import."""

import polars as pl
import pytest

import vqadata as vd
from vqadata.images.units import units

FORMATS = ["csv", "jsonl", "parquet", "hub", "vqa", "vqa-cp", "llava", "messages", "vlmevalkit"]


def list_linked_questions(data):
    rows = data.select("question").with_columns(group=units(data).row_to_group)
    return sorted(rows.group_by("group").agg(pl.col("question").sort())["question"].to_list())


@pytest.mark.full
@pytest.mark.parametrize("to", FORMATS)
def test_groups_and_duplicates_survive_export_and_import(to, tmp_path):
    rows = {
        "question_id": [f"q{n}" for n in range(9)],
        "question": [f"{n}?" for n in range(9)],
        "image": [f"{n}.jpg" for n in range(9)],
        "answer": "no",
        "clinic": ["North01", "north1", *[None] * 7],
        "counterfactual_of": [*[None] * 7, "q6", None],
        "split": ["train", "test"] * 4 + ["train"],
    }
    links = {
        "image_id": [f"{n}.jpg" for n in range(2, 6)],
        "copy_of": ["2.jpg", "2.jpg", None, None],
        "near_duplicate_of": ["2.jpg", "2.jpg", "4.jpg", "4.jpg"],
    }
    data = vd.load(rows, groups="clinic").with_image_columns(pl.DataFrame(links))
    vd.export(data, tmp_path / "out", to=to, images=False)
    loaded = vd.load(tmp_path / "out")
    expected = [["0?", "1?"], ["2?", "3?"], ["4?", "5?"], ["6?", "7?"], ["8?"]]
    assert list_linked_questions(loaded) == expected
    assert loaded.metadata.groups == ("clinic",)
    assert loaded.images.select(pl.col("copy_of", "near_duplicate_of").count()).collect().row(0) == (2, 4)
    assert not {"copy_of", "group:clinic"} & set(loaded.columns)
    assert ("North01" in loaded.select("clinic").to_series()) == (to in ("csv", "jsonl", "parquet"))


@pytest.mark.parametrize("to", ["csv", "jsonl", "hub", "messages"])
def test_a_duplicate_of_a_rows_second_image_stays_linked(to, tmp_path):
    images = [["a.jpg", "b.jpg"], ["c.jpg", "d.jpg"], ["e.jpg"]]
    data = vd.load({"question": ["0?", "1?", "2?"], "images": images, "answer": ["no"] * 3})
    data = data.with_image_columns(pl.DataFrame({"image_id": ["b.jpg", "d.jpg"], "copy_of": "b.jpg"}))
    vd.export(data, tmp_path / "out", to=to, images=False)
    assert list_linked_questions(vd.load(tmp_path / "out")) == [["0?", "1?"], ["2?"]]


def test_imported_links_do_not_suppress_the_detection_of_other_duplicates(demo, tmp_path):
    content = [image.read() for image in demo.pictures(f"scene{n:05}" for n in range(3))]
    for name, index in {"a": 0, "b": 1, "c": 2, "d": 2}.items():
        (tmp_path / f"{name}.jpg").write_bytes(content[index])
    (path := tmp_path / "rows.csv").write_text(
        "question,image,copy_of\na?,a.jpg,a.jpg\nb?,b.jpg,a.jpg\nc?,c.jpg,\nd?,d.jpg,\n"
    )
    assert list_linked_questions(vd.load(path)) == [["a?", "b?"], ["c?", "d?"]]


def test_a_users_column_that_does_not_describe_images_is_kept():
    data = vd.load({"question": ["a?", "b?"], "image": ["1.jpg"] * 2, "copy_of": ["q7", "q8"]})
    assert data.select("copy_of").to_series().to_list() == ["q7", "q8"]
