"""Sets of files that could give a partial, doubled or wrongly split dataset."""

import gzip

import polars as pl
import pytest

import vqadata as vd
from tests.formats.readers.sample_files import encode_tar, write_files
from tests.formats.table.test_embedded_images import IMAGE_A, IMAGE_B, IMAGE_C, read_row_images
from tests.formats.test_conversations import make_conversation, make_messages, make_text
from vqadata.formats.source_splits import infer_split_from_path


def make_records(*indices, **fields):
    return [
        {"image": f"{n}.jpg", "question": f"What is on shelf {n}?", "answer": "jar", **fields}
        for n in indices
    ]


@pytest.fixture
def load(tmp_path):
    return lambda files, **options: vd.load(write_files(files, tmp_path / "data"), **options)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("testset test_set testSet testdata teststd eval holdout", "test"),
        ("validate valrep2014 minival devset validationset", "validation"),
        ("testmini", "testmini"),
        ("trainset trainval", "train"),
        ("testimony values device trainer contest retrieval train_val", None),
    ],
)
def test_split_in_a_file_name(names, expected):
    assert {name: infer_split_from_path(f"{name}.json") for name in names.split()} == dict.fromkeys(
        names.split(), expected
    )


def test_a_source_of_unknown_split_is_rejected_beside_named_splits(load):
    files = {"train.json": make_records(0), "testset.json": make_records(1)}
    assert load(files).splits == {"train": 1, "test": 1}
    with pytest.raises(vd.InputError, match=r"extra\.json' cannot be told.*--default-split"):
        load({"extra.json": make_records(2)})
    assert load({}, default_split="val").splits == {"train": 1, "validation": 1, "test": 1}
    assert load({}, as_split="test").splits == {"test": 3}


@pytest.mark.parametrize("layout", [lambda records: {"questions": records}, list])
@pytest.mark.parametrize("extra", [{"split": "val"}, {"image_path": "a.jpg"}, {"length": 4}, {"label": 1}])
def test_vqa_questions_with_an_extra_field_join_their_annotations(load, layout, extra):
    ids = {"question_id": 10, "image_id": 1}
    annotation = ids | {"multiple_choice_answer": "tea", "answers": [{"answer": "tea"}], "caption": "A cup."}
    data = load(
        {"q.json": layout([ids | {"question": "What?"} | extra]), "a.json": {"annotations": [annotation]}}
    )
    assert data.select("answer", "split").rows() == [("tea", "validation" if "split" in extra else "train")]


def test_a_missing_shard_is_rejected_unless_one_is_passed_by_name(load, tmp_path):
    with pytest.raises(vd.InputError, match="one of 3 shards, and these are missing: 1"):
        load({f"train-0000{n}-of-00003.json": make_records(n) for n in (0, 2)})
    assert len(vd.load(tmp_path / "data" / "train-00000-of-00003.json")) == 1
    assert len(load({"train-00001-of-00003.json": make_records(1)})) == 3


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("test.csv", b"image,Frage,answer\n9.jpg,Was,jar\n", "--column question=HEADER"),
        ("more.csv", b"image,Frage,Antwort\n9.jpg,Was?,jar\n", "--column question=HEADER"),
        ("test.csv", b"9.jpg,What is it,jar\n", "no question column"),
        ("more.csv", "image,question,answer\n".encode("utf-16"), "--encoding"),
        ("more.parquet", b"version https://git-lfs.github.com/spec/v1\n", "incomplete download"),
        ("more.parquet", b"<html>", "corrupt"),
        ("more.jsonl.zst", b"\x28\xb5\x2f\xfd", "unsupported format"),
    ],
)
def test_an_unreadable_data_file_in_a_directory_is_rejected(load, name, content, message):
    with pytest.raises(vd.InputError, match=f"{name}.*{message}"):
        load({"train.json": make_records(0), name: content})


def test_other_files_in_a_directory_are_skipped(load):
    others = {
        "predictions.json": [{"question_id": 1, "answer": "a"}],
        "train_sizes.csv": b"image,width\n0.jpg,9\n",
    }
    assert len(load({"train.json": make_records(0), "config.json": {"seed": 1}} | others)) == 1


def test_overlapping_files_give_each_row_once(load):
    subset = make_records(0, 1, status="checked") + make_records(2, answer=None)
    data = load({"all.json": make_records(0, 1, 2, 3, 3, status="draft"), "reviewed.json": subset})
    assert data.select("image_id", "answer").rows() == [(f"{n}.jpg", "jar") for n in (0, 1, 2, 3, 3)]
    assert data.dropped["reason"].to_list() == ["duplicate of a row in all"] * 3
    assert (data.history[0].rows_in, data.history[0].rows_dropped) == (8, 3)
    with pytest.raises(vd.InputError, match=r"different answers to 1 question.*'jar' in .*'cup' in"):
        load({"reviewed.json": make_records(0, answer="cup")})


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (make_records(0, 1, 2), make_records(0, 3, 4, answer="cup")),
        (make_records(0, patient_id="a"), make_records(0, patient_id="b")),
        ([{"question": "What?", "clip": "a"}], [{"question": "What?", "clip": "b"}]),
        ([make_conversation("P?", "x", "Q?", "y", id=1)], [make_conversation("P?", "x", "Q?", "z", id=1)]),
    ],
)
def test_similar_rows_of_different_files_are_kept(load, first, second):
    data = load({"a.json": first, "b.json": second})
    assert not len(data.dropped)
    assert (
        "conversation_id" not in data.columns or data.select(pl.col("conversation_id").n_unique()).item() == 2
    )


def test_a_conversation_in_two_files_is_dropped_whole(load):
    shared, other = make_conversation("P?", "x", "Q?", "y"), make_conversation("P?", "x", "R?", "y")
    data = load({"a.json": [shared, other], "b.json": [shared]})
    assert (len(data), len(data.dropped)) == (4, 2)


def test_a_new_row_leaves_derived_ids_unchanged(load):
    before = load({"train.json": make_records(0, 1), "test.json": make_records(2)}).select(
        "question_id", "split"
    )
    after = load({"test.json": make_records(2, 0)}).select("question_id", "split")
    assert set(before.rows()) < set(after.rows())


def test_language_directories_give_a_config_column(load, tmp_path):
    data = load({f"{name}/test.json": make_records(0, id=1, answer=name) for name in ("en", "fr")})
    expected = [("en:test:1", "en", "en"), ("fr:test:1", "fr", "fr")]
    for loaded in data, vd.load(*tmp_path.glob("data/*/test.json")):
        assert loaded.select("question_id", "answer", "config").rows() == expected
    assert data.metadata.slices == ("config",)


def test_split_directories_give_no_config_column(load):
    assert "config" not in load({"train/q.json": make_records(0), "val2014/q.json": make_records(1)}).columns


def test_webdataset_samples_keep_their_images(load, tmp_path):
    first = {"a.png": IMAGE_A, "a.json": {"question": "P?", "answer": "x", "image": "a.png"}}
    second = {"a.1.png": IMAGE_C, "a.0.png": IMAGE_B, "a.question.txt": b"Q?\n", "a.answer.txt": b"y"}
    shards = {"train-000.tar": encode_tar(first), "train-001.tar.gz": gzip.compress(encode_tar(second))}
    load(shards | {"test-000.tar": encode_tar(first)}).save(tmp_path / "saved")
    data = vd.load(tmp_path / "saved")
    assert data.select("question", "answer", "split").rows() == [
        ("P?", "x", "train"),
        ("Q?", "y", "train"),
        ("P?", "x", "test"),
    ]
    assert read_row_images(data) == [[IMAGE_A], [IMAGE_B, IMAGE_C], [IMAGE_A]]
    with pytest.raises(vd.InputError, match="one of 4 shards"):
        load({"train-003.tar": encode_tar(first)})


@pytest.mark.parametrize(
    "members",
    [{"a.txt": b"red"}, {"a.json": make_messages([{"type": "image"}, make_text("Colour?")], "red")}],
)
def test_webdataset_captions_and_conversations(load, members):
    data = load({"shard.tar": encode_tar({"a.png": IMAGE_A} | members)})
    assert (data.select("answer").item(), read_row_images(data)) == ("red", [[IMAGE_A]])


def test_a_corrupt_webdataset_sample_is_named(load):
    with pytest.raises(vd.InputError, match=r"a\.json in .*shard\.tar cannot be read"):
        load({"shard.tar": encode_tar({"a.png": IMAGE_A, "a.json": b'{"question": '})})
