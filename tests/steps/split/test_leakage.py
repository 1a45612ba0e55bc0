"""No step leaks an image, its duplicate or a patient between splits, or separates a question's variants."""

import json

import polars as pl
import pytest

import vqadata as vd
from tests.factories import find_leaked_values, get_split_assignment, make_rows
from vqadata.synthetic.demo import generate_demo_pool

pytestmark = pytest.mark.usefixtures("without_evaluation")

GENERATORS = ["scene_questions", "counting_questions", "caption_questions", "blanks"]
IMAGE_NUMBER = pl.col("image_id").str.slice(-5).cast(int)


@pytest.fixture(scope="module")
def scenes():
    return generate_demo_pool(scenes=60)


@pytest.fixture(scope="module")
def patients(scenes):
    """A random split with three images per patient."""
    return vd.split.iid(scenes.with_columns(patient=IMAGE_NUMBER // 3).with_metadata(groups=("patient",)))


@pytest.mark.full
@pytest.mark.parametrize("generator", GENERATORS)
def test_new_questions_inherit_the_patient_of_their_image(patients, generator):
    result = getattr(vd.derive, generator)(patients)
    assert len(result) > len(patients)
    assert result.select(pl.col("patient").eq_missing(IMAGE_NUMBER // 3).all()).item()
    assert not find_leaked_values(result, "patient")


@pytest.mark.full
@pytest.mark.parametrize("generator", GENERATORS)
def test_image_with_an_unknown_patient_gets_no_questions(patients, generator):
    result = getattr(vd.derive, generator)(patients.filter(IMAGE_NUMBER % 3 > 0))
    assert not find_leaked_values(result.with_columns(truth=IMAGE_NUMBER // 3), "truth")


@pytest.mark.parametrize("generator", ["caption_questions", "blanks"])
def test_questions_keep_the_patient_of_the_captions_that_they_replace(generator):
    rows = pl.DataFrame({"image_id": list("ab"), "patient_id": list("pq"), "split": ["train", "test"]})
    data = vd.load(rows.with_columns(question=pl.lit("?"), answer=pl.lit("A black cat sleeps in a sink")))
    data = data.with_columns(question=pl.lit(None, pl.String))
    result = getattr(vd.derive, generator)(data)
    assert set(result.select(*rows.columns).rows()) == set(rows.rows())
    assert getattr(vd.derive, generator)(data, split="train").to_polars("test")["question"].to_list() == [
        None
    ]


@pytest.mark.full
@pytest.mark.parametrize("matched_by", ["bytes", "aliases"])
@pytest.mark.parametrize("generator", GENERATORS)
def test_duplicate_without_questions_takes_the_split_of_its_original(scenes, generator, matched_by):
    data = vd.split.iid(scenes)
    images = scenes.images if matched_by == "bytes" else scenes.images.drop("bytes")
    duplicates = images.with_columns(image_id="copy" + pl.col("image_id"), split=pl.lit("train"))
    if matched_by == "aliases":
        duplicates = duplicates.with_columns(
            aliases=pl.concat_list("demo:" + pl.col("image_id").str.slice(4))
        )
    data = vd.Dataset(data.questions, pl.concat([images, duplicates], how="diagonal"))
    result = getattr(vd.derive, generator)(data)
    assert result.select(pl.col("image_id").str.starts_with("copy").any()).item()
    assert not find_leaked_values(result.with_columns(truth=IMAGE_NUMBER), "truth")


@pytest.mark.parametrize("splitter", ["iid", "changing_prior"])
def test_unlabelled_row_follows_its_patient(splitter):
    rows = pl.DataFrame(make_rows(200)).with_columns(patient_id=pl.col("image_id").cast(int) % 50)
    rows = rows.with_columns(answer=pl.when(pl.int_range(pl.len()) % 9 > 0).then("answer"))
    result = getattr(vd.split, splitter)(vd.load(rows))
    assert (result.to_polars()["split"].str.ends_with("_unlabelled") == rows["answer"].is_null()).all()
    merged = result.with_columns(pl.col("split").str.strip_suffix("_unlabelled"))
    assert not find_leaked_values(merged, "patient_id")


def test_folds_of_choices_lie_within_one_split(scenes):
    data = vd.split.iid(scenes, validation=0)
    partly_labelled = data.with_columns(answer=pl.when(split="train").then("answer"))
    for source in (data, partly_labelled):
        assert not find_leaked_values(vd.derive.choices(source, count=2, folds=2), "choice_fold")


def test_masked_question_keeps_all_its_images():
    rows = [
        {"question": "Is it wet?", "answer": "yes", "image_ids": [f"{index}a", f"{index}b"]}
        for index in range(9)
    ]
    result = vd.derive.counterfactuals(vd.load(rows))
    assert result.select(pl.col("image_ids").list.len()).to_series().to_list() == [2] * 18


def test_an_explanation_file_that_names_no_split_moves_nothing(patients, tmp_path):
    ids = patients.select("question_id").to_series()
    for name in ("unnamed", "train", "test"):
        selected_ids = {"unnamed": ids, "train": ids[::2], "test": ids[1::2]}[name]
        (tmp_path / f"{name}_exp_anno.json").write_text(
            json.dumps({key: ["it is plain"] for key in selected_ids})
        )
    result = vd.derive.explanations(patients, explanations=tmp_path / "unnamed_exp_anno.json")
    assert (get_split_assignment(result), result.results["shared"]) == (get_split_assignment(patients), 0)
    result = vd.derive.explanations(patients, explanations=list(tmp_path.glob("t*.json")))
    assert result.results["shared"] == len(find_leaked_values(result, "patient")) > 0


def test_odd_even_keeps_a_question_with_its_rephrasings():
    rows = [
        {
            "question_id": f"{index}{variant}",
            "image_id": str(index),
            "question": f"How many {variant}?",
            "answer": str(index % 4),
        }
        | {"rephrasing_of": None if variant == "a" else f"{index}a"}
        for index in range(200)
        for variant in "abc"
    ]
    result = vd.split.odd_even(vd.load(rows))
    assert len(result.dropped)
    assert set(result.select("image_id").to_series().unique_counts()) == {3}


@pytest.mark.parametrize("splitter", ["vqa_cp", "compositional"])
def test_shared_images_are_counted_under_any_alias(splitter):
    data = vd.load(make_rows(100))
    renamed = data.with_columns(image_id=pl.col("question_id"))
    aliases = data.select(
        image_id=pl.col("question_id"), aliases=pl.concat_list("coco:" + pl.col("image_id"))
    )
    shared_count, shared_count_by_alias = (
        getattr(vd.split, splitter)(source).results["shared_images"]
        for source in (data, vd.Dataset(renamed.questions, aliases.lazy()))
    )
    assert shared_count == shared_count_by_alias > 0


def test_changing_prior_groups_by_several_columns():
    data = vd.load(make_rows()).with_columns(half=pl.col("image_id").cast(int) % 2)
    joined = data.with_columns(both=pl.format("{}\x1f{}", "question_type", "half"))
    by_two_columns = vd.split.changing_prior(data, by="question_type+half")
    assert get_split_assignment(by_two_columns) == get_split_assignment(
        vd.split.changing_prior(joined, by="both")
    )
    with pytest.raises(vd.InputError, match="several values"):
        vd.split.changing_prior(data, by="answers")


@pytest.mark.full
@pytest.mark.parametrize("to", ["hub", "jsonl", "csv", "parquet"])
def test_masked_images_of_one_scene_stay_together_after_an_export(to, tmp_path):
    source = vd.demo(scenes=60)
    masked = vd.derive.counterfactuals(source, mask="objects").filter(
        pl.col("counterfactual_of").is_not_null()
    )
    vd.export(masked, tmp_path / "out", to=to)
    resplit = vd.split.iid(vd.load(tmp_path / "out"))
    scenes = resplit.with_columns(scene=pl.col("image_id").str.split(":masked").list.first())
    assert not find_leaked_values(scenes.filter(pl.col("answer").is_not_null()), "scene")
    assert "made_from" in resplit.image_columns
    assert "made_from" not in resplit.columns
    assert vd.audit(source, against=masked).findings.against.overlaps
