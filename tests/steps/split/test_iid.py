import polars as pl
import pytest
from PIL import Image

import vqadata as vd
from tests.factories import find_leaked_values, get_split_assignment, make_rows

pytestmark = pytest.mark.usefixtures("without_evaluation")

SPLITTERS = ["iid", "changing-prior"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"train": 0.6, "validation": 0.07, "test": 0.33}),
        ({"validation": 0.1, "test": 0.1}, {"train": 0.8, "validation": 0.1, "test": 0.1}),
        ({"train": 0.8, "test": 0.2}, {"train": 0.8, "test": 0.2}),
        ({"train": 0.9, "validation": 0.1}, {"train": 0.9, "validation": 0.1}),
    ],
)
def test_sizes_match_the_requested_fractions(options, expected):
    result = vd.split.iid(vd.load(pl.DataFrame(make_rows())), **options)
    assert {name: rows / len(result) for name, rows in result.splits.items()} == pytest.approx(
        expected, abs=0.005
    )
    assert not find_leaked_values(result, "image_id")


@pytest.mark.parametrize(
    "options", [{"test": 1.5}, {"test": 0.95}, {"train": 0.5, "validation": 0.1, "test": 0.1}]
)
def test_impossible_fractions_are_rejected(options):
    with pytest.raises(vd.InputError, match=r"add up|cannot be"):
        vd.split.iid(vd.load(pl.DataFrame(make_rows(20))), **options)


@pytest.mark.parametrize("method", SPLITTERS)
def test_a_patient_column_is_a_group_by_default(tmp_path, cli, method):
    rows = pl.DataFrame(make_rows()).with_columns(patient=pl.col("image_id").cast(int) % 70)
    inconsistent_ids = (
        pl.when(pl.int_range(pl.len()) % 2 == 0)
        .then(pl.format("P{}", "patient"))
        .otherwise(pl.format("p{} ", "patient"))
    )
    rows.with_columns(inconsistent_ids.alias("Patient ID")).rename({"patient": "truth"}).write_csv(
        tmp_path / "scans.csv"
    )
    output = cli("split", method, tmp_path / "scans.csv", "-o", tmp_path / "out")
    result = vd.load(tmp_path / "out")
    assert "'Patient ID'" in output.stderr
    assert result.metadata.groups == ("Patient ID",)
    assert not find_leaked_values(result, "truth")


@pytest.mark.parametrize("method", SPLITTERS)
@pytest.mark.parametrize("has_images_option", [True, False])
def test_one_file_under_two_names_is_in_one_split(tmp_path, cli, method, has_images_option):
    (tmp_path / "images").mkdir()
    rows = pl.DataFrame(make_rows(60)).with_columns(original=pl.col("image_id").cast(int) % 30)
    for image_id, original in rows.select("image_id", "original").unique().iter_rows():
        Image.new("RGB", (8 + original, 8), (original * 8, 0, 0)).save(
            tmp_path / "images" / f"{image_id}.png"
        )
    prefix = "" if has_images_option else "images/"
    rows.with_columns(image=prefix + pl.col("image_id") + ".png").drop("image_id").write_csv(
        tmp_path / "q.csv"
    )
    cli(
        "split",
        method,
        tmp_path / "q.csv",
        "-o",
        tmp_path / "out",
        *(["--images", tmp_path / "images"] if has_images_option else []),
    )
    assert not find_leaked_values(vd.load(tmp_path / "out"), "original")


def test_unlabelled_rows_stay_out_of_the_new_splits():
    rows = [row | {"split": "train"} for row in make_rows(100)]
    unlabelled = [
        row | {"question_id": f"t{index}", "answer": None, "split": "test"}
        for index, row in enumerate(rows[:9])
    ]
    result = vd.split.iid(vd.load(pl.DataFrame(rows + unlabelled, infer_schema_length=None)))
    assert {get_split_assignment(result)[row["question_id"]] for row in unlabelled} == {"test_unlabelled"}
    assert result.to_polars("test")["answer"].null_count() == 0


def test_split_option_leaves_other_splits_unchanged():
    rows = [row | {"split": "test" if int(row["image_id"]) > 80 else "train"} for row in make_rows(100)]
    result = vd.split.iid(vd.load(pl.DataFrame(rows)), split="train", validation=0.2, test=0)
    assert list(result.splits) == ["train", "validation", "test"]
    assert set(result.to_polars("test")["question_id"]) == {
        row["question_id"] for row in rows if row["split"] == "test"
    }


def test_too_few_images_are_rejected():
    with pytest.raises(vd.InputError, match="only 1 group"):
        vd.split.iid(vd.load(pl.DataFrame(make_rows(1))))
