import json
import shutil

import polars as pl
import pytest

import vqadata as vd
from tests.factories import make_rows, make_vqa_records, write_json
from tests.formats.table.test_embedded_images import IMAGE_A, IMAGE_B, IMAGE_C, read_row_images


def write_table_with_images(directory, *images):
    (directory / "images").mkdir(parents=True)
    for number, image in enumerate(images):
        (directory / "images" / f"{number}.png").write_bytes(image)
    lines = [f"images/{number}.png,What?,x\n" for number in range(len(images))]
    (directory / "q.csv").write_text("image,question,answer\n" + "".join(lines))
    return directory / "q.csv"


def test_different_images_with_one_path_get_prefixed_ids(tmp_path):
    files = (
        write_table_with_images(tmp_path / "test", IMAGE_A, IMAGE_B),
        write_table_with_images(tmp_path / "train", IMAGE_C, IMAGE_B),
    )
    for sources in ([tmp_path], files, files[::-1]):
        data = vd.load(*sources)
        assert read_row_images(data) == [[IMAGE_A], [IMAGE_B], [IMAGE_C], [IMAGE_B]]
        assert data.select("image_id", "split").rows() == [
            ("test:images/0.png", "test"),
            ("images/1.png", "test"),
            ("train:images/0.png", "train"),
            ("images/1.png", "train"),
        ]
    assert vd.load(files[0]).splits == {"train": 2}


def test_embedded_and_on_disk_images_with_one_id_stay_distinct(tmp_path):
    def load_embedded(image, question="What?"):
        return vd.load({"question": [question], "image_id": ["images/0.png"], "image": [image]})

    load_embedded(IMAGE_A).save(tmp_path / "first")
    data = vd.load(
        tmp_path / "first",
        load_embedded(IMAGE_B),
        load_embedded(IMAGE_A, "Why?"),
        write_table_with_images(tmp_path / "files", IMAGE_C),
    )
    assert read_row_images(data) == [[IMAGE_A], [IMAGE_B], [IMAGE_A], [IMAGE_C]]
    assert len(data.images.collect()) == 3


def test_image_directories_with_equal_file_names_keep_every_image(tmp_path):
    for split, image in {"train": IMAGE_A, "val": IMAGE_B}.items():
        (tmp_path / split / "dog").mkdir(parents=True)
        (tmp_path / split / "dog" / "1.png").write_bytes(image)
    assert [image.read() for image in vd.load(tmp_path / "train", tmp_path / "val").pictures()] == [
        IMAGE_A,
        IMAGE_B,
    ]


@pytest.mark.parametrize(
    ("other_name", "expected_image_count"), [("val/0.jpg", 2), ("0.jpg", 1), ("train/0.jpg", 1)]
)
def test_unavailable_images_with_one_id_are_compared_by_file_name(other_name, expected_image_count):
    tables = [{"question": [name], "image_id": [0], "image": [name]} for name in ("train/0.jpg", other_name)]
    assert vd.load(*tables).select(pl.col("image_id").n_unique()).item() == expected_image_count


def test_extracted_archive_and_previous_output_add_no_rows(tmp_path, caplog):
    questions, annotations = make_vqa_records(make_rows(5))
    write_json(tmp_path / "vqa" / "questions.json", questions)
    write_json(tmp_path / "vqa" / "annotations.json", annotations)
    shutil.make_archive(tmp_path / "vqa", "zip", tmp_path / "vqa")
    vd.load(tmp_path).save(tmp_path / "out")
    assert vd.load(tmp_path).select("answer").count().item() == len(vd.load(tmp_path)) == len(questions)
    assert "the same rows as" in caplog.text
    assert "Skipped the dataset" in caplog.text


def test_symlinked_directory_is_read_once(tmp_path):
    write_table_with_images(tmp_path / "elsewhere", IMAGE_A)
    (directory := tmp_path / "data").mkdir()
    (directory / "val").symlink_to(tmp_path / "elsewhere")
    (directory / "loop").symlink_to(directory)
    assert vd.load(directory).splits == {"validation": 1}


def test_named_image_directory_is_recorded_in_the_history(tmp_path):
    data = vd.load(write_table_with_images(tmp_path, IMAGE_A), images=f"scans={tmp_path}")
    assert data.history[-1].options["images"] == [f"scans={tmp_path}"]


def test_annotations_after_a_long_list_of_questions_in_one_file_are_joined(tmp_path):
    questions = [{"question_id": n, "image_id": n, "question": "What is this?"} for n in range(6000)]
    annotations = [{"question_id": n, "multiple_choice_answer": str(n)} for n in range(6000)]
    (tmp_path / "all.json").write_text(json.dumps({"questions": questions, "annotations": annotations}))
    assert vd.load(tmp_path).select(pl.col("answer") == pl.col("question_id")).sum().item() == 6000
