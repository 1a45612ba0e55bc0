import polars as pl
import pytest

import vqadata as vd
from tests.factories import get_split_assignment

pytestmark = pytest.mark.usefixtures("without_evaluation")


def make_dataset_with_classes(classes, **columns):
    data = vd.load(
        {"image_id": list(classes), "question": ["What?"] * len(classes), "answer": ["x"] * len(classes)}
        | columns
    )
    return data.with_image_columns(
        pl.DataFrame({"image_id": list(classes), "classes": list(classes.values())})
    )


def check_domains(data):
    novel = set(data.results["novel_classes"])
    classes = dict(data.images.select("image_id", "classes").collect().iter_rows())
    for image_id, split in data.select("image_id", "split").iter_rows():
        shown = {name.lower() for name in classes[image_id]}
        if shown & novel:
            assert split == ("test_near_domain" if shown - novel else "test_out_of_domain")
        else:
            assert split in ("train", "validation", "test_in_domain")


def test_real_captions_are_split_by_image_classes(real_data_directory):
    coco = vd.load(real_data_directory / "coco/coco_mini/annotations")
    data = vd.split.novel_objects(coco)
    check_domains(data)
    assert data.splits["test_near_domain"] + data.splits["test_out_of_domain"] == pytest.approx(
        0.2 * 159, abs=2
    )
    assert get_split_assignment(
        vd.split.novel_objects(vd.load(coco.to_polars().reverse()).with_image_columns(coco.images))
    ) == get_split_assignment(data)
    assert vd.split.novel_objects(coco, seed=1).results["novel_classes"] != data.results["novel_classes"]


def test_a_group_with_a_novel_class_stays_out_of_train_and_mentions_are_counted():
    classes = {"a": ["Zebra"], "b": ["Zebra"], "c": ["Dog"], "d": None} | {name: ["Dog"] for name in "efg"}
    data = make_dataset_with_classes(classes, video=list("1223456"), question=["What?"] * 6 + ["Two zebras?"])
    data = vd.split.novel_objects(data, novel="zebra", validation=0, test=0)
    assert data.select("split").to_series().to_list() == [
        "test_out_of_domain",
        *["test_near_domain"] * 2,
        *["train"] * 3,
    ]
    assert data.dropped["image_id"].to_list() == ["d"]
    assert (data.results["shown_in_train"], data.results["named_in_train"]) == (0, 1)


def test_trained_on_defines_known_classes_by_labels_and_mentions():
    training = make_dataset_with_classes({"t": ["dog"]}, question=["Trees, a tree, a street and a harp?"])
    data = make_dataset_with_classes({"a": ["Dog", "Tree"], "b": ["Tree", "Harp"], "c": ["Harp"]})
    data = vd.split.novel_objects(data, trained_on=training, mentions=1)
    assert data.select("split").to_series().to_list() == [
        "test_in_domain",
        "test_near_domain",
        "test_out_of_domain",
    ]


def test_image_pool_without_questions_is_split(real_data_directory):
    data = vd.split.novel_objects(
        vd.load(real_data_directory / "coco/coco_mini/annotations/instances_val2017.json"), novel=["person"]
    )
    for classes, split in data.images.select("classes", "split").collect().iter_rows():
        assert ("person" in classes) == (split in ("test_near_domain", "test_out_of_domain"))


def test_invalid_input_is_rejected():
    with pytest.raises(vd.InputError, match="have no classes"):
        vd.split.novel_objects(vd.load({"question": ["Q?"], "image_id": ["a"]}))
    dogs = make_dataset_with_classes({"a": ["dog"], "b": ["dog"]})
    for options, message in [
        ({}, "Raise --novel-share"),
        ({"novel": "dogs"}, "mean 'dog'"),
        ({"novel": "dog"}, "none is left"),
    ]:
        with pytest.raises(vd.InputError, match=message):
            vd.split.novel_objects(dogs, **options)


def test_the_recipe_on_demo_data(demo):
    data = vd.build("nocaps", set={"source": demo, "novel": "sign"})
    assert data.splits.keys() >= {"train", "test_in_domain", "test_near_domain"}
    assert data.results["shown_in_train"] == 0


@pytest.mark.full
def test_the_recipe_on_real_data(real_data_directory, cli, tmp_path):
    questions, coco = (
        real_data_directory / "textvqa/TextVQA_0.5.1_val.json.gz",
        real_data_directory / "coco/coco_mini/annotations",
    )
    cli(
        "build",
        "nocaps",
        "--set",
        f"source={questions}",
        "--set",
        f"trained_on={coco}",
        "-o",
        tmp_path / "out",
    )
    data = vd.load(tmp_path / "out")
    check_domains(data)
    assert (len(data), "bottle" in data.results["novel_classes"]) == (5_000, False)
