import gzip
import json
from dataclasses import replace

import polars as pl
import pytest

import vqadata as vd
from tests.blind import predict_baseline, predict_out_of_fold
from tests.steps.derive.english_oracle import Oracle
from vqadata.core.schema import REQUIRED_COLUMNS, make_empty_frame
from vqadata.formats.readers.objects import OBJECTS_DTYPE


def make_scene_pool(graphs, exhaustive, split="train"):
    images = pl.DataFrame(
        {"image_id": list(map(str, range(len(graphs)))), "objects": pl.Series(graphs, dtype=OBJECTS_DTYPE)}
    ).with_columns(exhaustive=exhaustive, split=pl.lit(split))
    return vd.Dataset(make_empty_frame(REQUIRED_COLUMNS).lazy(), images.lazy())


def make_object(name, *attributes, crowd=False):
    return {"name": name, "attributes": list(attributes), "box": None, "crowd": crowd, "relations": []}


def compute_accuracy_by_template(data, predictions):
    rows = (
        data.select("template", "answer")
        .with_columns(is_correct=predictions == pl.col("answer"))
        .drop_nulls()
    )
    return rows.group_by("template").agg(
        accuracy=100 * pl.col("is_correct").mean(), chance=100 / pl.col("answer").n_unique(), rows=pl.len()
    )


@pytest.fixture(scope="module")
def clevr(real_data_directory):
    files = sorted((real_data_directory / "clevr" / "scenes").iterdir())
    scenes = [scene for file in files for scene in json.loads(gzip.decompress(file.read_bytes()))["scenes"]]
    oracles = {scene["image_filename"].removesuffix(".png"): Oracle.from_clevr(scene) for scene in scenes}
    return vd.derive.scene_questions(vd.load(*files)), oracles


@pytest.mark.full
def test_an_independent_reading_of_question_and_program_agrees_with_every_clevr_answer(clevr):
    data, oracles = clevr
    assert data.splits == {"train": 10_000, "validation": 5_000}
    for image_id, question, program, answer in data.select(
        "image_id", "question", "program", "answer"
    ).rows():
        assert oracles[image_id].compute_answer(question) == oracles[image_id].run(program) == answer, (
            question
        )
    assert not data.select("image_id", "question").is_duplicated().any()
    assert len(data.results["templates"]) == 15


@pytest.mark.full
def test_the_question_only_baseline_is_at_chance_on_every_clevr_template(clevr):
    scores = compute_accuracy_by_template(clevr[0], predict_baseline(clevr[0], "question-only"))
    assert (scores["accuracy"] - scores["chance"]).abs().max() < 3, scores


@pytest.mark.full
def test_train_is_balanced_and_its_wording_is_uninformative(clevr):
    train = clevr[0].where(pl.col("split") == "train")
    counts = train.select("template", "answer").group_by("template", "answer").len()
    assert counts.group_by("template").agg(pl.col("len").max() - pl.col("len").min())["len"].max() <= 1
    scores = compute_accuracy_by_template(train, predict_out_of_fold(train)["prediction"])
    gain = (scores["accuracy"] - scores["chance"]) / 100
    error = (scores["chance"] / 100 * (1 - scores["chance"] / 100) / scores["rows"]).sqrt()
    assert abs(gain.mean()) < 0.015
    assert (gain / error).max() < 3


def test_gqa_graphs_are_never_asked_about_absence_or_counts(real_data_directory):
    path = real_data_directory / "gqa" / "debug_sceneGraphs.json"
    graphs = json.loads(path.read_text())
    rows = vd.derive.scene_questions(vd.load(path)).to_polars()
    assert not rows["question"].str.contains("How many|Is there|Are there|object").any()
    colors = rows.filter(template="color")
    assert len(colors) > 3
    for image_id, program, answer in colors.select("image_id", "program", "answer").rows():
        name = json.loads(program)[-3]["value_inputs"][0]
        named = [
            annotation for annotation in graphs[image_id]["objects"].values() if annotation["name"] == name
        ]
        assert any(answer in " ".join(annotation["attributes"]) for annotation in named)


def test_ambiguous_annotations_give_no_question():
    graphs = [
        [make_object("cup", "red")],
        [make_object("cup", "blue")],
        [make_object("cup", "red"), make_object("cup")],
        [make_object("cup", "blue"), make_object("cups", "blue")],
        [make_object("cup", "red", "blue")],
    ]
    rows = vd.derive.scene_questions(make_scene_pool(graphs, False), template="color").select(
        "image_id", "answer"
    )
    assert rows.rows() == [("0", "red"), ("1", "blue")]


def test_a_crowd_is_not_counted():
    graphs = [
        [make_object("dog")],
        [make_object("dog"), make_object("dog")],
        [make_object("dog"), make_object("dog", crowd=True)],
    ]
    rows = vd.derive.scene_questions(make_scene_pool(graphs, True), template="count").select(
        "image_id", "question", "answer"
    )
    assert rows.rows() == [("0", "How many dogs are there?", "1"), ("1", "How many dogs are there?", "2")]


def test_outside_train_each_question_has_each_answer_equally_often(demo):
    data = make_scene_pool(demo.images.select("objects").collect()["objects"], True, "test")
    rows = vd.derive.scene_questions(data, per_image=2, template=["exist", "color"]).to_polars()
    counts = rows.group_by("template", "question", "answer").len()
    per_question = counts.group_by("template", "question").agg(
        answers=pl.len(), even=pl.col("len").n_unique() == 1
    )
    assert len(rows) == 800
    assert per_question["even"].all()
    assert set(per_question.select("template", "answers").rows()) == {("exist", 2), ("color", 6)}


@pytest.mark.full
def test_the_result_depends_on_the_seed_and_not_on_row_order(demo):
    def generate_rows(data, seed):
        new = vd.derive.scene_questions(data, per_image=1, seed=seed).to_polars().slice(len(demo))
        return new.sort("question_id")

    reversed_data = replace(demo, questions=demo.questions.reverse(), images=demo.images.reverse())
    assert generate_rows(demo, 0).equals(generate_rows(reversed_data, 0))
    assert set(generate_rows(demo, 0)["question_id"]) != set(generate_rows(demo, 1)["question_id"])
    assert not len(generate_rows(demo, 0).join(demo.to_polars(), on=["image_id", "question"]))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (vd.load([{"question": "Why?", "answer": "a"}]), {}, "have no objects"),
        (make_scene_pool([[]], True), {}, "No image has objects"),
        (make_scene_pool([[make_object("cup")]], False), {}, "No new unambiguous question"),
        (make_scene_pool([[make_object("cup")]], True), {"template": "colour"}, "Did you mean 'color'"),
        (make_scene_pool([[make_object("cup")]], True), {"split": "test"}, "in the split 'test'"),
    ],
)
def test_unusable_input_is_explained(data, options, message):
    with pytest.raises(vd.InputError, match=message):
        vd.derive.scene_questions(data, **options)
