import gzip
import json
from collections import Counter, defaultdict
from pathlib import Path

import polars as pl
import pytest

import vqadata as vd
from tests.factories import write_json
from vqadata.text.counting import describe_complexity, is_simple

LABEL_DIRECTORY = Path(__file__).parents[1] / "data"


def make_dataset(*rows, **columns):
    frame = pl.DataFrame(list(rows), ["image_id", "question", "answers"], orient="row")
    return vd.load(frame.with_columns(**columns))


def count_drop_reasons(data):
    return Counter(data.dropped["reason"])


@pytest.fixture(scope="module")
def counting_set(sample):
    return vd.derive.counting(sample)


@pytest.fixture(scope="module")
def instances(real_data_directory):
    return real_data_directory / "coco" / "tiny_coco" / "annotations" / "instances_train2017.json.gz"


@pytest.fixture
def genome(counting_set, tmp_path):
    """Visual Genome files about 300 of the sample's images, with ids that collide with other COCO images."""
    rows = (
        counting_set.select("image_id", "question").unique("image_id", keep="first").sort("image_id").rows()
    )
    numbers = [int(image_id) for image_id, _ in rows[300:600]]
    images, generated = [], []
    for number, (coco_id, question) in zip(numbers, rows, strict=False):
        size = {"width": 8, "height": 8}
        images.append({"image_id": number, "coco_id": int(coco_id), "flickr_id": None, "url": "", **size})
        questions = [question.upper(), "How many xylophones are there?", "How many gnus are asleep?"]
        pairs = [
            {"qa_id": 3 * number + index, "question": q, "answer": "Two."}
            for index, q in enumerate(questions)
        ]
        generated.append({"id": number, "qas": pairs})
    files = (
        write_json(tmp_path / "question_answers.json", generated),
        write_json(tmp_path / "image_data.json", images),
    )
    return files, {image["image_id"]: image["coco_id"] for image in images}


@pytest.mark.parametrize(
    ("question", "reason"),
    [
        ("How many fire hydrants are in the photo?", "names one kind of thing"),
        ("how many potted plants are there ?", "names one kind of thing"),
        ("How many oranges can you see?", "names one kind of thing"),
        ("What is the number of teddy bears?", "names one kind of thing"),
        ("How many slices of pizza are shown?", "names one kind of thing"),
        ("How many dogs are sitting?", "has an action or state: sitting"),
        ("How many red cars are there?", "has an attribute: red"),
        ("How many cups are on the table?", "has a relation: on"),
        ("How many legs does the cat have?", "has a further clause: does"),
        ("How many dogs sleep?", "has a further clause: sleep"),
    ],
)
def test_the_reason_for_a_label(question, reason):
    assert describe_complexity(question) == reason


@pytest.mark.parametrize(
    ("name", "rows"), [("counting_model_labels", 300), ("counting_model_labels_held_out", 150)]
)
def test_the_rule_agrees_with_the_model_labels(sample, name, rows):
    labels = pl.read_csv(LABEL_DIRECTORY / f"{name}.csv", infer_schema=False)
    labelled = labels.join(sample.select("question_id", "question"), on="question_id")
    agreeing = sum(is_simple(question) == (label == "simple") for _, label, question in labelled.iter_rows())
    print(f"{agreeing} of {rows} agree")
    assert len(labelled) == rows
    assert agreeing >= 0.93 * rows


def test_howmany_qa_selects_the_released_ids(sample, real_data_directory):
    lists = json.loads((real_data_directory / "howmany_qa" / "question_ids.json").read_text())
    released = set(map(str, lists["train"]["vqa"] + lists["dev"] + lists["test"]))
    expected = released & set(sample.select("question_id").to_series())
    assert len(expected) == 3489
    assert set(vd.derive.counting(sample, rule="howmany-qa").select("question_id").to_series()) == expected


def test_answers_become_digits_and_each_filter_gives_its_reason():
    data = vd.derive.counting(
        make_dataset(
            ("a", "How many dogs?", ["Two.", "two", "2", "a pair"]),
            ("b", "How many cats?", ["Fifteen"]),
            ("c", "How many cats?", ["16"]),
            ("d", "How many cats?", ["many"]),
            ("e", "How many cats?", ["1", "1", "2", "3", "4"]),
            ("f", "How many cats?", []),
            ("g", "What number is the bus?", ["7"]),
        )
    )
    assert data.select("answer", "answers").rows() == [("2", ["2", "2", "2", "a pair"]), ("15", ["15"])]
    assert dict(data.dropped.select("image_id", "reason").iter_rows()) == {
        "c": "the count is above 15",
        "d": "the answer is not a count",
        "e": "under 50% of the references agree",
        "f": "no answer",
        "g": "not a counting question",
    }
    with pytest.raises(vd.InputError, match="No counting question is left"):
        vd.derive.counting(make_dataset(("g", "What is it?", ["a bus"])))


def test_tallyqa_keeps_its_own_flag(tmp_path):
    rows = [
        {"question_id": n, "image": f"VG_100K/{n}.jpg", "image_id": 90000000 + n, "answer": n}
        | {"question": "How many red cars are there?", "data_source": "amt", "issimple": flag}
        for n, flag in enumerate([True, False])
    ]
    data = vd.derive.counting(vd.load(write_json(tmp_path / "test.json", rows)))
    assert data.select("is_simple", "complexity_reason", "source").rows() == [
        (True, "flagged so by its source", "tallyqa"),
        (False, "has an attribute: red", "tallyqa"),
    ]


@pytest.mark.full
def test_vqa_and_visual_genome_are_deduplicated_and_leak_no_image_under_either_id(
    real_data_directory, counting_set, genome
):
    files, coco_ids = genome
    selected = vd.derive.counting(vd.load(real_data_directory / "vqa_v2" / "Val.zip", *files))
    assert count_drop_reasons(selected)["asked of the same picture in another source"] == 300
    assert selected.results["sources"] == {"vqa": len(counting_set), "visual-genome": 600}

    data = vd.split.counting(selected, seed=1)
    splits = defaultdict(set)
    for image_id, split, simple in data.select("image_id", "split", "is_simple").iter_rows():
        collection, _, number = image_id.rpartition(":")
        splits[coco_ids[int(number)] if collection == "visual_genome" else int(number)].add(split)
        assert split != ("test_complex" if simple else "test_simple")
    assert len(splits) == counting_set.select("image_id").n_unique()
    assert max(map(len, splits.values())) == 1
    assert list(data.splits) == ["train", "validation", "test_complex", "test_simple"]
    assert len(data) == len(selected)
    assert data.splits["test_simple"] == pytest.approx(0.33 * selected.results["simple"], abs=3)
    assert data.splits["test_complex"] == pytest.approx(0.33 * selected.results["complex"], abs=3)


def test_image_data_links_the_two_tallyqa_ids_of_an_image(tmp_path):
    names = [
        name for n in range(40) for name in (f"VG_100K/{n + 7}.jpg", f"val2014/COCO_val2014_{n:012}.jpg")
    ]
    rows = [
        {"question_id": index, "image": name, "image_id": 90000000 + index, "answer": 1, "data_source": "amt"}
        | {"question": "How many dogs are there?"}
        for index, name in enumerate(names)
    ]
    size = {"flickr_id": None, "url": "", "width": 8, "height": 8}
    images = [{"image_id": n + 7, "coco_id": n, **size} for n in range(40)]
    files = write_json(tmp_path / "train.json", rows), write_json(tmp_path / "image_data.json", images)
    data = vd.split.counting(vd.load(*files))
    split = dict(data.select("question_id", "split").iter_rows())
    assert all(split[str(index)] == split[str(index + 1)] for index in range(0, 80, 2))
    with pytest.raises(vd.InputError, match="40 Visual Genome images"):
        vd.split.counting(vd.load(files[0]))


@pytest.mark.parametrize("splitter", ["counting", "iid", "changing_prior"])
def test_visual_genome_without_image_data_is_rejected(counting_set, genome, splitter):
    with pytest.raises(vd.InputError, match=r"300 Visual Genome images.*image_data\.json"):
        getattr(vd.split, splitter)(vd.derive.counting(vd.load(counting_set, genome[0][0])))


def test_images_with_both_kinds_still_fill_both_test_splits():
    questions = ["How many dogs?", "How many dogs are wet?"]
    data = vd.split.counting(
        make_dataset(*[(str(n), q, ["1"]) for n in range(30) for q in questions]), test=0.2
    )
    assert (data.splits["test_simple"], data.splits["test_complex"], len(data.dropped)) == (6, 6, 12)
    assert data.select("image_id", "split").unique()["image_id"].is_unique().all()


@pytest.mark.full
@pytest.mark.parametrize("splitter", [vd.split.counting, vd.split.odd_even])
def test_counting_splits_ignore_row_order_and_refuse_what_they_cannot_split(counting_set, splitter):
    rows = counting_set.select("question_id", "image_id", "question", "answer")
    one, other = (splitter(vd.load(frame)).select("question_id", "split") for frame in (rows, rows.reverse()))
    assert one.sort("question_id").equals(other.sort("question_id"))
    with pytest.raises(vd.InputError, match="derive counting"):
        splitter(make_dataset(("a", "What is it?", ["a bus"])))
    with pytest.raises(vd.InputError, match="too few"):
        splitter(make_dataset(("a", "How many dogs?", ["1"])))


@pytest.mark.full
@pytest.mark.parametrize("train_on", ["odd", "even"])
def test_odd_even_downsamples_each_count_within_the_existing_splits(counting_set, train_on):
    before = vd.split.counting(counting_set)
    after = vd.split.odd_even(before, train_on=train_on)
    cell = ("split", "answer", "is_simple")
    expected = Counter(before.select(*cell).iter_rows())
    for (split, answer, simple), rows in expected.items():
        if (int(answer) % 2 == (train_on == "odd")) == split.startswith("test"):
            expected[split, answer, simple] = rows // 10 or min(rows, 10)
    assert Counter(after.select(*cell).iter_rows()) == expected
    assert set(after.select("question_id", "split").rows()) < set(
        before.select("question_id", "split").rows()
    )
    odd = after.results["odd"]
    assert (odd["train"] - odd["test_simple"]) * (1 if train_on == "odd" else -1) > 0.6


def test_odd_even_holds_out_validation_and_drops_what_leaks():
    rows = [(str(n // 2), f"How many {n}?", [str(n % 2)]) for n in range(400)]
    split = pl.when(pl.int_range(pl.len()) <= 200).then(pl.lit("train")).otherwise(pl.lit("test"))
    data = vd.split.odd_even(make_dataset(*rows, split=split))
    assert data.splits == {"train": 99, "validation": 11, "test": 99 + 10}
    assert count_drop_reasons(data)["its picture is in a later split too"] == 1


def test_odd_even_fails_where_it_cannot_shift():
    with pytest.raises(vd.InputError, match="cannot be shifted"):
        vd.split.odd_even(make_dataset(*[(str(n), "How many dogs?", ["2"]) for n in range(30)]))


def test_generated_counts_equal_the_annotations(instances):
    coco = json.loads(gzip.decompress(instances.read_bytes()))
    names = {kind["id"]: kind["name"] for kind in coco["categories"]}
    annotations = [
        (str(annotation["image_id"]), names[annotation["category_id"]], annotation["iscrowd"])
        for annotation in coco["annotations"]
    ]
    truth = Counter((image, name) for image, name, _ in annotations)
    crowded = {(image, name) for image, name, crowd in annotations if crowd}
    image_areas = {image["id"]: image["width"] * image["height"] for image in coco["images"]}
    too_small = {
        (str(each["image_id"]), names[each["category_id"]])
        for each in coco["annotations"]
        if each["bbox"][2] * each["bbox"][3] < image_areas[each["image_id"]] / 1000
    }
    data = vd.derive.counting_questions(vd.load(instances), zero_share=0.25)
    generated = {
        (image, name): int(n) for image, name, n in data.select("image_id", "counted", "answer").iter_rows()
    }
    assert crowded
    assert too_small
    assert {key: n for key, n in generated.items() if n} == {
        k: n for k, n in truth.items() if k not in crowded | too_small and n <= 15
    }
    zeros = [key for key, n in generated.items() if n == 0]
    assert len(zeros) == pytest.approx(0.25 * len(generated), abs=1)
    classes_by_image = defaultdict(set)
    for image, name in truth:
        classes_by_image[image].add(name)
    assert not any(name in classes_by_image[image] for image, name in zeros)
    plausible = [
        any(name in other and other & classes_by_image[image] for other in classes_by_image.values())
        for image, name in zeros
    ]
    assert sum(plausible) >= 0.9 * len(zeros)

    questions = data.select("question").to_series()
    assert all(map(is_simple, questions))
    assert all(
        questions.str.contains(f"How many {words} ").any() for words in ("people", "knives", "wine glasses")
    )


def test_generation_needs_complete_objects_and_repeats_nothing(demo):
    unannotated = make_dataset(("a", "How many dogs?", ["1"]))
    with pytest.raises(vd.InputError, match="COCO's instances"):
        vd.derive.counting_questions(unannotated)
    assert len(vd.derive.counting_questions(unannotated, if_possible=True)) == 1
    once = vd.derive.counting_questions(demo, per_image=1, zero_share=0)
    assert len(once) - len(demo) == 400
    twice = vd.derive.counting_questions(once, zero_share=0).to_polars().drop_nulls("counted")
    assert twice.select("image_id", "counted").is_unique().all()
    with pytest.raises(vd.InputError, match="Lower --zero-share"):
        vd.derive.counting_questions(demo, zero_share=0.95)


def test_recipes_on_the_demo(demo):
    assert list(vd.build("howmany-qa", set={"source": demo}).splits) == ["train", "validation", "test"]
    data = vd.build("tallyqa", set={"source": demo})
    assert set(data.splits) == {"train", "validation", "test_simple", "test_complex"}


def test_tallyqa_combines_imported_generated_and_collected_questions(
    real_data_directory, instances, tmp_path
):
    (tmp_path / "collected.csv").write_text("image,question,answer\nx.jpg,How many dogs are wet?,three\n")
    sources = [real_data_directory / "vqa_v2" / "Val.zip", instances]
    data = vd.build("tallyqa", set={"source": sources, "collected": tmp_path / "collected.csv"})
    sources = Counter(data.select("source").to_series())
    assert len(sources) == 3
    assert sources["collected"] == 1
    assert sources["generated"] > 100
    assert data.select("image_id", "split").unique()["image_id"].is_unique().all()
