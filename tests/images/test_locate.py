import unicodedata
import zipfile

import polars as pl
import pytest

import vqadata as vd


def make_questions(*names, column="image", **extra_columns):
    return pl.DataFrame(
        {"question": [f"What is in {n}?" for n in range(len(names))], column: names, **extra_columns}
    )


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(name)
    return directory


def read_row_contents(data):
    contents = {image.image_id: image.read().decode() for image in data.pictures()}
    return [contents.get(image_id) for image_id in data.select("image_id").to_series()]


@pytest.mark.parametrize("zipped", [False, True])
def test_ids_and_names_match_their_files(tmp_path, zipped):
    accented = unicodedata.normalize("NFD", "café.png")
    names = [
        "val2014/COCO_val2014_000000000042.jpg",
        "train2017/000000000009.jpg",
        "a/Cat.JPG",
        accented,
        "b/c/d.png",
    ]
    root = create_files(tmp_path / "images", *names)
    if zipped:
        with zipfile.ZipFile(root := tmp_path / "images.zip", "w") as archive:
            for name in names:
                archive.writestr(name, name)
    requested = ["42", "COCO_train2014_000000000009.jpg", "cat", "café.png", r"C:\scans\c\d.png", "absent"]
    assert read_row_contents(vd.load(make_questions(*requested), images=root)) == [*names, None]


def test_equal_file_names_are_resolved_by_directory_or_split_or_rejected(tmp_path):
    root = create_files(tmp_path, "train/1.png", "val/1.png", "val/2.png", "train/2.png")
    assert read_row_contents(vd.load(make_questions("val/1.png", "train/1.png"), images=root)) == [
        "val/1.png",
        "train/1.png",
    ]
    by_split = make_questions("1.png", "2.png", split=["val", "train"])
    assert read_row_contents(vd.load(by_split, images=root)) == ["val/1.png", "train/2.png"]
    with pytest.raises(vd.InputError, match="is ambiguous"):
        vd.load(make_questions("1.png", split=["test"]), images=root)


def test_a_name_never_matches_a_file_in_another_directory(tmp_path):
    root = create_files(tmp_path, "patient1/scan.png", "patient3/other.png")
    rows = make_questions("patient1/scan.png", "patient2/scan.png", "patient4/other.png")
    assert read_row_contents(vd.load(rows, images=root)) == ["patient1/scan.png", None, None]


@pytest.mark.parametrize(
    ("files", "name", "expected"),
    [
        (["cats/1.png", "dogs/2.png"], "dogs/1.png", None),
        (["cats/1.png"], "dogs/1.png", None),
        (["1.png", "dogs/2.png"], "dogs/1.png", None),
        (["p1/scans/1.png", "p2/scans/2.png"], "p2/scans/1.png", None),
        (["000000000001.jpg"], "dogs/1.png", None),
        (["1.png"], "old_name/1.png", "1.png"),
    ],
)
def test_a_directory_is_ignored_only_if_the_root_can_stand_for_it(tmp_path, files, name, expected):
    assert read_row_contents(vd.load(make_questions(name), images=create_files(tmp_path, *files))) == [
        expected
    ]


@pytest.mark.parametrize("name", ["scan.jfif", "scan", "scan.001"])
def test_a_named_image_is_found_whatever_its_extension(tmp_path, name):
    (tmp_path / name).write_bytes(content := b"\xff\xd8\xff\xe0")
    (tmp_path / "notes").write_text("private")
    (rows := make_questions(name, "notes")).write_csv(tmp_path / "rows.csv")
    for data in vd.load(rows, images=tmp_path), vd.load(tmp_path / "rows.csv"):
        assert [image.read() for image in data.pictures()] == [content]


def test_an_export_rejects_images_of_which_none_was_found(tmp_path):
    data = vd.load(make_questions("dogs/1.png"), images=create_files(tmp_path / "images", "cats/1.png"))
    with pytest.raises(vd.InputError, match="Missing 1 of 1 image"):
        vd.export(data, tmp_path / "hub", to="hub")


def test_relative_paths_in_a_list_are_resolved(tmp_path):
    create_files(tmp_path, "a.png", "more/b.png")
    make_questions(["a.png", "more/b.png"], column="images").write_ndjson(tmp_path / "rows.jsonl")
    assert [image.read() for image in vd.load(tmp_path / "rows.jsonl").pictures()] == [
        b"a.png",
        b"more/b.png",
    ]


def test_one_name_in_two_splits_is_two_images_if_each_split_has_a_file(tmp_path):
    root = create_files(tmp_path, "train/1.png", "test/1.png")
    rows = make_questions("1.png", "1.png", split=["train", "test"])
    assert read_row_contents(vd.load(rows, images=root)) == ["train/1.png", "test/1.png"]


@pytest.mark.parametrize("path", ["../secret.png", "{directory}/secret.png", r"..\secret.png"])
def test_a_path_outside_the_root_is_rejected(tmp_path, path):
    create_files(tmp_path, "secret.png", "data/fine.png")
    make_questions("fine.png", path.format(directory=tmp_path)).write_csv(tmp_path / "data" / "rows.csv")
    assert read_row_contents(vd.load(tmp_path / "data" / "rows.csv")) == ["data/fine.png", None]
    with pytest.raises(vd.InputError, match="lead outside"):
        vd.load(tmp_path / "data" / "rows.csv", images=tmp_path / "data")


def test_images_rebinds_a_root_after_a_move_without_changing_the_digest(tmp_path):
    vd.load(make_questions("a.png"), images=create_files(tmp_path / "here", "a.png")).save(tmp_path / "first")
    (tmp_path / "here").rename(tmp_path / "there")
    assert read_row_contents(vd.load(tmp_path / "first")) == [None]
    moved = vd.load(tmp_path / "first", images=tmp_path / "there")
    moved.save(tmp_path / "second")
    assert read_row_contents(moved) == ["a.png"]
    assert list(moved.metadata.roots) == ["there"]
    assert vd.verify(tmp_path / "first").images.digest == vd.verify(tmp_path / "second").images.digest
