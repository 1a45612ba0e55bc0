import io
import os
import pickle

import polars as pl
import pytest
from PIL import Image

import vqadata as vd
from tests.formats.readers.benchmark_files import BENCHMARK_COLUMNS
from tests.formats.readers.sample_files import (
    HEADER,
    INSTANCES,
    QUESTION,
    SAMPLE_FILES,
    make_annotation,
    make_votes,
    write_files,
)
from vqadata.formats.registry import discover_readers
from vqadata.images.units import units

# Expected question table columns for each format. The prefix @ selects the image table.
EXPECTED = {
    "vqa": {"answers": [["yes"] * 10], "split": ["validation"], "@collection": ["coco"]},
    "vqa-cp": {"split": ["test"], "coco_split": ["train2014"]},
    "vqa-rephrasings": {"rephrasing_of": [None, "42000"]},
    "ok-vqa": {"answer": ["race"], "raw_answer": [["racing"] * 10]},
    "tdiuc": {"answers": [["doesnotapply"]], "question_type": ["absurd"]},
    "vqa-x": {"image_id": ["42"], "explanations": [["it is a fire engine"]]},
    "textvqa": {"answer": ["acme"], "@classes": [["Tin"]], "@ocr_boxes": [[[50, 50, 100, 25]]]},
    "st-vqa": {"image_id": ["icdar/img_1.jpg"], "answers": [["Acme", "acme co"]]},
    "tallyqa": {
        "answer": ["0", "3"],
        "is_simple": [False, True],
        "image_id": ["90000042", "42"],
        "@aliases": [["visual_genome:42"], None],
        "@collection": [None, "coco"],
    },
    "a-okvqa": {"answer": ["y"], "answers": [["z"] * 10], "explanations": [["so"]]},
    "vizwiz": {"image_id": ["VizWiz_val_00000001.jpg"], "answer": ["tea"], "answerable": [1]},
    "fm-iqa": {"answer": ["狗", "两只"], "split": ["train", "validation"]},
    "lxmert": {"image_id": ["42"], "answers": [["a", "b", "b", "b"]]},
    "gqa": {
        "question_id": ["07"],
        "global_group": [None],
        "question_type": ["verifyAttr"],
        "@classes": [["cup"]],
    },
    "clevr": {
        "question_id": ["train:0", "validation:0"],
        "image_id": ["CLEVR_train_000000", "CLEVR_val_000000"],
        "answer": ["yes", "no"],
        "question_type": ["exist", "exist"],
        "@classes": [None, ["cube"]],
    },
    "visual-genome": {"answer": ["A dog."], "@aliases": [["coco:42"]]},
    "visual7w": {"answer": ["Me."] * 20 + ["[1, 0, 5, 6]"]},
    "fvqa": {"image_id": ["42"], "split": ["test"]},
    "coco-qa": {"answer": ["two"], "question_type": ["number"], "split": ["test"]},
    "daquar": {"image_id": ["image3"], "answer": ["book, tape_dispenser"]},
    "shapes": {"question": ["(is red red)"], "answer": ["yes"], "split": ["validation"]},
    "vcr": {
        "question": ["Why are person0 and dog1 wet ?"],
        "answer": ["dog1 swam"],
        "explanations": [["A lake"]],
    },
    "visdial": {
        "question_id": ["42_1", "42_2"],
        "question": ["red", "day"],
        "choices": [["maybe", "yes"], ["no", "maybe"]],
        "correct_choice": [1, 0],
        "relevance": [None, [1, 0.5]],
        "@collection": ["visdial"],
    },
    "refcoco": {"question": ["Left dog", "a pup"], "box": [[1.5, 2, 30, 40]] * 2, "split": ["test_a"] * 2},
    "coco": {"question": [None], "answers": [["A dog."]], "@classes": [["dog"]], "@exhaustive": [True]},
    "nocaps": {"question_id": ["0"], "image_id": ["00ab"], "domain": ["near-domain"]},
    "karpathy": {"image_id": ["42"], "answers": [["A dog.", "A pup."]], "split": ["train"]},
    "flickr30k": {"image_id": ["10"], "answers": [['A "big" dog .', "A pup ."]]},
    "conceptual-captions": {"answer": ['"a" dog'], "@url": ["http://example.com/a.jpg"]},
    "captions": {"image_id": ["a.jpg", "b.jpg"], "answers": [["A dog.", "A pup."], ["A cat."]]},
    "open-images": {"@classes": [["Tin"], ["Cat, wild"]], "@split": ["validation"] * 2},
    "r2r": {
        "question_id": ["3_0", "3_1"],
        "image_id": ["s"] * 2,
        "answer": ["b"] * 2,
        "split": ["validation_unseen"] * 2,
    },
    "reverie": {"question_id": ["3_9_0"], "answer": ["9"]},
    "eqa": {"image_id": ["h1", "h2"], "split": ["train", "validation"], "question_type": ["color"] * 2},
    "llava": {
        "question_id": ["42-1", "42-2", "t"],
        "image_id": ["42", "42", None],
        "question": ["What?", "Age?", "Hello?"],
        "answer": ["A dog.", "old", None],
    },
    "webdataset": {"answer": ["no"], "sample_key": ["s0"], "split": ["validation"]},
    "llava-questions": {"question_id": ["1"], "question": ["What?"]},
    "vlmevalkit": {"question_id": ["0"], "answer": ["y"], "image_id": ["a.jpg"]},
    "table": {"answer": ["y", "no"], "image_ids": [None, ["a.jpg", "b.jpg"]]},
}
EXPECTED |= BENCHMARK_COLUMNS


@pytest.mark.parametrize("name", discover_readers())
def test_each_format_is_recognised_and_read(name, tmp_path):
    directory = write_files(SAMPLE_FILES[name], tmp_path / "files")
    vd.load(directory).save(tmp_path / "saved")
    for data in vd.load(tmp_path / "saved"), vd.load(directory, format=name):
        assert data.metadata.formats == (name,)
        assert data.metadata.metric == (discover_readers()[name].metric if len(data) else None)
        rows = data.to_polars().sort(
            pl.col("split") != "train", pl.col("split") != "validation", maintain_order=True
        )
        tables = rows.to_dict(as_series=False) | {f"@{c.name}": c.to_list() for c in data.images.collect()}
        assert {column: tables[column] for column in EXPECTED[name]} == EXPECTED[name]


@pytest.fixture
def load(tmp_path):
    return lambda *files: vd.load(
        *(write_files(files_of_source, tmp_path / str(index)) for index, files_of_source in enumerate(files))
    )


def test_formats_lists_every_reader(cli):
    lines = cli("formats").stdout.splitlines()[1:]
    assert [line.split()[0] for line in lines] == sorted(discover_readers())


def test_visual7w_correct_choice_takes_every_index(load):
    assert set(load(SAMPLE_FILES["visual7w"]).select("correct_choice").to_series()) == {0, 1, 2, 3}


def test_shapes_images_are_converted_from_bgr_to_rgb(load):
    (image,) = load(SAMPLE_FILES["shapes"]).pictures()
    assert Image.open(io.BytesIO(image.read())).getpixel((0, 0)) == (255, 0, 0)


def test_an_image_in_both_coco_and_visual_genome_is_one_split_group(load):
    assert len(units(load(SAMPLE_FILES["vqa"], SAMPLE_FILES["visual-genome"]))) == 1


def test_coco_annotations_join_tallyqa_images_without_adding_rows(load):
    data = load(SAMPLE_FILES["tallyqa"], SAMPLE_FILES["coco"])
    assert data.select("image_id").to_series().to_list() == ["90000042", "42"]
    assert data.images.filter(image_id="42").select("classes", "captions").collect().row(0) == (
        ["dog"],
        ["A dog."],
    )


def test_custom_data_in_a_published_layout_gets_neither_its_credit_nor_its_metric(load):
    files = {
        "q.json": HEADER | {"questions": [QUESTION]},
        "a.json": [make_annotation(answers=make_votes("yes", 1))],
    }
    custom_files = {
        f"{split}.json": INSTANCES | {"images": [{"id": 42, "file_name": f"{split}.png"}]}
        for split in ("train", "val")
    }
    data = load(files, custom_files)
    assert (data.metadata.formats, data.metadata.metric) == (("table",), None)
    assert sorted(data.images.collect()["image_id"]) == ["42", "train.png", "val.png"]


def test_a_pickle_cannot_run_code(load, tmp_path):
    class CreatesDirectory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    references = pickle.dumps([{"ref_id": 1, "ann_id": CreatesDirectory()}])
    with pytest.raises(vd.InputError, match="mkdir, which could run code"):
        load(SAMPLE_FILES["refcoco"] | {"refs(unc).p": references})
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("coco-qa", {"test/answers.txt": b"two\nthree\n"}, "equally many lines"),
        (
            "daquar",
            {"qa.37.raw.test.txt": b"what is in the image3 ?\nwhat is in the image4 ?\nbook\n"},
            "line 2",
        ),
        (
            "refcoco",
            {"refs(google).p": SAMPLE_FILES["refcoco"]["refs(unc).p"]},
            "alternative splits",
        ),
        (
            "coco",
            {"instances_val2014.json": INSTANCES | {"images": []}},
            "1 image not listed in `images`: '42'",
        ),
        (
            "visual-genome",
            {"question_answers.json": [{"id": 1, "qas": [{"qa_id": 9}]}]},
            r"`question`.*\$\[0\].qas\[0\]",
        ),
    ],
)
def test_inconsistent_files_are_rejected(load, name, overrides, message):
    with pytest.raises(vd.InputError, match=message):
        load(SAMPLE_FILES[name] | overrides)
