import base64
import io

import datasets
import polars as pl
import pytest
from PIL import Image

import vqadata as vd


def encode_png(grey_level):
    Image.new("L", (8, 8), grey_level).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


IMAGE_A, IMAGE_B, IMAGE_C = map(encode_png, (0, 100, 200))


def make_hub_dataset(columns, **features):
    def encode_cell(value):
        if isinstance(value, list):
            return list(map(encode_cell, value))
        return {"bytes": value, "path": None} if isinstance(value, bytes) else value

    data = datasets.Dataset.from_dict({name: encode_cell(values) for name, values in columns.items()})
    for name, feature in features.items():
        data = data.cast_column(name, feature)
    return data


def read_row_images(data):
    """Return the bytes of each row's images."""
    bytes_by_id = {image.image_id: image.read() for image in data.pictures()}
    rows = data.to_polars().iter_rows(named=True)
    return [[bytes_by_id[key] for key in row.get("image_ids") or [row["image_id"]] if key] for row in rows]


@pytest.fixture(params=["object", "stream", "shards", "disk"])
def load_hub_dataset(request, tmp_path):
    """Load a `datasets.Dataset` in each of its storage forms, then save and reopen the result."""

    def load_and_reopen(hub):
        if request.param == "shards":
            for index in range(2):
                hub.shard(2, index).to_parquet(tmp_path / "hub" / f"train-0000{index}-of-00002.parquet")
        elif request.param == "disk":
            hub.save_to_disk(tmp_path / "hub")
        source = {"object": hub, "stream": hub.to_iterable_dataset()}.get(request.param, tmp_path / "hub")
        vd.load(source).save(tmp_path / "saved")
        return vd.load(tmp_path / "saved")

    return load_and_reopen


@pytest.mark.full
def test_vqa_v2_keeps_its_ids_and_stores_each_image_once(load_hub_dataset):
    answers = [[{"answer": "yes", "answer_confidence": "maybe", "answer_id": n} for n in range(10)]] * 3
    columns = {"question_id": [1, 2, 3], "image_id": [9, 8, 9], "question": ["P?", "Q?", "R?"]}
    data = load_hub_dataset(
        make_hub_dataset(
            columns | {"answers": answers, "image": [IMAGE_A, IMAGE_B, IMAGE_A]}, image=datasets.Image()
        )
    )
    assert read_row_images(data) == [[IMAGE_A], [IMAGE_B], [IMAGE_A]]
    assert data.images.collect()["image_id"].to_list() == ["9", "8"]
    assert data.select("answers", "answer_confidence").row(0) == (["yes"] * 10, ["maybe"] * 10)
    assert "source" not in data.columns


def test_numbered_image_columns_with_letter_keys(load_hub_dataset):
    columns = {"id": ["a", "b", "c"], "question": ["P?", "Q?", "R?"], "answer": ["B", "3.5", "A"]}
    columns |= {
        "options": ["['x', 'y']", "[]", "['1', '2']"],
        "image_1": [IMAGE_A, IMAGE_B, None],
        "image_2": [IMAGE_B, None, None],
    }
    data = load_hub_dataset(make_hub_dataset(columns, image_1=datasets.Image(), image_2=datasets.Image()))
    assert read_row_images(data) == [[IMAGE_A, IMAGE_B], [IMAGE_B], []]
    assert data.select("answer").to_series().to_list() == ["y", "3.5", "1"]
    assert len(data.images.collect()) == 2


def test_conversations_with_image_lists(load_hub_dataset):
    texts = [
        [{"user": "P?", "assistant": "x"}, {"user": "Q?", "assistant": "y"}],
        [{"user": "R?", "assistant": "z"}],
    ]
    data = load_hub_dataset(
        make_hub_dataset(
            {"images": [[IMAGE_C, IMAGE_A], [IMAGE_A]], "texts": texts},
            images=datasets.List(datasets.Image()),
        )
    )
    assert read_row_images(data) == [[IMAGE_C, IMAGE_A], [IMAGE_C, IMAGE_A], [IMAGE_A]]
    assert data.select("question", "answer").rows() == [("P?", "x"), ("Q?", "y"), ("R?", "z")]


def test_class_labels_become_their_names(load_hub_dataset):
    hub = make_hub_dataset(
        {"question": ["P?", "Q?", "R?"], "label": [1, 0, -1]}, label=datasets.ClassLabel(names=["no", "yes"])
    )
    assert load_hub_dataset(hub).select("answer").to_series().to_list() == ["yes", "no", None]


def test_textvqa_is_detected_by_its_columns(load_hub_dataset):
    columns = {
        "image_id": ["f", "e"],
        "question": ["P?", "Q?"],
        "image": [IMAGE_A, IMAGE_B],
        "answers": [["x"] * 10, [""] * 10],
    }
    columns |= {"image_classes": [["Cat"], []], "ocr_tokens": [["STOP"], []], "set_name": ["val", "test"]}
    data = load_hub_dataset(make_hub_dataset(columns, image=datasets.Image()))
    assert (data.metadata.metric, read_row_images(data)) == ("evalai", [[IMAGE_A], [IMAGE_B]])
    assert data.select("answer", "split").rows() == [("x", "validation"), (None, "test")]
    assert data.images.select("classes", "ocr_tokens").collect().row(0) == (["Cat"], ["STOP"])


def test_gqa_joins_its_image_table(tmp_path):
    groups = [{"global": None, "local": "l"}] * 2
    questions = {"id": ["1", "2"], "imageId": ["n2", "n1"], "question": ["P?", "Q?"], "answer": ["x", "y"]}
    questions |= {"isBalanced": [True, False], "groups": groups, "entailed": ["['2']", "[]"]}
    make_hub_dataset(questions).to_parquet(tmp_path / "instructions" / "testdev-00000-of-00001.parquet")
    images = make_hub_dataset({"id": ["n1", "n2"], "image": [IMAGE_A, IMAGE_B]}, image=datasets.Image())
    images.to_parquet(tmp_path / "images" / "testdev-00000-of-00001.parquet")
    data = vd.load(tmp_path)
    assert (read_row_images(data), data.splits, data.metadata.metric) == (
        [[IMAGE_B], [IMAGE_A]],
        {"test_dev": 2},
        "gqa",
    )
    assert data.select("local_group", "entailed").row(0) == ("l", ["2"])


def test_rows_keep_their_images_when_one_id_has_several():
    def make_split(ids, images):
        columns = {"question": ["P?", "Q?", "R?"], "image_id": ids, "image": images, "split": ["train"] * 3}
        return make_hub_dataset(columns, image=datasets.Image())

    data = vd.load(
        datasets.DatasetDict(
            train=make_split([0, 1, 2], [IMAGE_A, IMAGE_B, IMAGE_A]),
            test=make_split([0, 1, 1], [IMAGE_C, IMAGE_A, IMAGE_C]),
        )
    )
    assert data.splits == {"train": 3, "test": 3}
    assert read_row_images(data) == [[IMAGE_A], [IMAGE_B], [IMAGE_A], [IMAGE_C], [IMAGE_A], [IMAGE_C]]


def test_image_cells_without_bytes_are_file_paths(tmp_path):
    (tmp_path / "a.png").write_bytes(IMAGE_A)
    hub = make_hub_dataset({"question": ["P?"], "image": [str(tmp_path / "a.png")]}, image=datasets.Image())
    assert read_row_images(vd.load(hub, images=tmp_path)) == [[IMAGE_A]]


def test_vlmevalkit_cell_may_refer_to_another_rows_image(tmp_path):
    a, b = (base64.b64encode(image).decode() for image in (IMAGE_A, IMAGE_B))
    rows = pl.DataFrame(
        {"index": [1000001, 1, 2], "question": ["P?", "P?", "Q?"], "A": ["y", "x", "x"], "B": ["x", "y", "y"]}
        | {"answer": ["B", "A", "B"], "category": ["c", "c", "d"], "image": ["1", a, str([b, a])]}
    )
    rows.write_csv(path := tmp_path / "bench.tsv", separator="\t")
    data = vd.load(path)
    assert read_row_images(data) == [[IMAGE_A], [IMAGE_A], [IMAGE_B, IMAGE_A]]
    assert data.select("question_id", "answer", "rotation_of").rows() == [
        ("1000001", "x", "1"),
        ("1", "x", None),
        ("2", "y", None),
    ]
    assert data.metadata.slices == ("category",)
    rows.with_columns(pl.col("image").replace("1", "9")).write_csv(path, separator="\t")
    with pytest.raises(vd.InputError, match=r"bench.tsv: record 1 has '9'"):
        vd.load(path)
