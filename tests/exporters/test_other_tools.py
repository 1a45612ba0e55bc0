"""Exports, read in the way that VLMEvalKit and MMF read them."""

import json

import pandas as pd
import polars as pl
import pytest

import vqadata as vd
from vqadata.exporters.prompts import build_prompt


def test_pandas_reads_vlmevalkit_options_as_written(tmp_path):
    choices = [["None", "007", "-5 cm", "2"], ["N/A", "1.50", "=A1", "3"], ["nan", "12", "x"]]
    data = vd.load(
        {
            "question": list("abc"),
            "choices": choices,
            "correct_choice": [0] * 3,
            "category": ["x", None, "NA"],
        }
    )
    vd.export(data, path := tmp_path / "set.tsv", to="vlmevalkit")
    table = pd.read_csv(path, sep="\t")
    assert [
        [str(cell).strip() for cell in row if not pd.isna(cell)] for row in table[list("ABCD")].values
    ] == choices
    assert table["C"][0] == "-5 cm"
    assert all(isinstance(category, str) for category in table["category"])
    assert vd.load(path).select("choices").to_series().to_list() == choices


def test_vlmevalkit_groups_rotations_by_g_index(tmp_path):
    data = vd.derive.circular(
        vd.load({"question": ["a?", "b?"], "choices": [["x", "y", "z"]] * 2, "answer": ["x"] * 2})
    )
    vd.export(data, tmp_path / "set.tsv", to="vlmevalkit")
    table = pd.read_csv(tmp_path / "set.tsv", sep="\t")
    originals = table[table["index"] == table["g_index"]]
    assert list(originals["A"]) == ["x", "x"]
    assert [sorted(table[table["g_index"] == index]["answer"]) for index in originals["index"]] == [
        list("ABC")
    ] * 2


def test_vlmevalkit_gets_open_questions_in_their_own_file(tmp_path):
    data = vd.load(
        {"question": ["a?", "b?"], "choices": [["x", "y"], None], "answer": ["x"] * 2}, as_split="test"
    )
    with pytest.raises(vd.InputError, match="1 question without options"):
        vd.export(data, tmp_path / "set.tsv", to="vlmevalkit")
    vd.export(data, tmp_path / "out", to="vlmevalkit")
    questions = {
        path.name: list(pd.read_csv(path, sep="\t")["question"]) for path in tmp_path.glob("out/*.tsv")
    }
    assert questions == {"test.tsv": ["a?"], "test.open.tsv": ["b?"]}
    assert vd.load(tmp_path / "out").splits == {"test": 2}


def test_vqa_cp_has_int32_question_ids_and_coco_image_ids(tmp_path):
    names = ["COCO_train2014_000000000009.jpg", "val/COCO_val2014_000000000042.jpg"]
    vd.export(
        vd.load({"id": ["a", str(2**40)], "question": ["a?", "b?"], "image": names}),
        tmp_path / "out",
        to="vqa-cp",
    )
    records = json.loads((tmp_path / "out" / "vqacp_v2_train_questions.json").read_text())
    assert all(0 <= record["question_id"] < 2**31 for record in records)
    assert [f"COCO_{r['coco_split']}_{r['image_id']:012}.jpg" for r in records] == [
        n.split("/")[-1] for n in names
    ]


def test_colliding_hashes_get_distinct_integer_ids(tmp_path):
    data = vd.load(pl.select(id=pl.format("q{}", pl.int_range(100_000)), question=pl.lit("a?")))
    vd.export(data, tmp_path / "set.tsv", to="vlmevalkit")
    assert pl.read_csv(tmp_path / "set.tsv", separator="\t")["index"].n_unique() == len(data)


@pytest.mark.parametrize(
    ("row", "metric", "expected"),
    [
        (
            {"question": "Why?", "hint": None},
            None,
            "Why?\nAnswer the question using a single word or phrase.",
        ),
        (
            {"question": "Why?", "hint": "Look.", "choices": ["x", "y"]},
            None,
            "Look.\nWhy?\nA. x\nB. y\nAnswer with",
        ),
        ({"question": "the left dog"}, "iou", "the left dog\nGive the bounding box"),
        ({"question": None}, "cider", "Describe the picture."),
    ],
)
def test_a_prompt_has_the_hint_the_options_and_the_metrics_instruction(row, metric, expected):
    assert build_prompt(row, metric).startswith(expected)
