"""Each workflow from start to finished dataset, with tasks and results exchanged as spreadsheets."""

import math
from collections import Counter, defaultdict

import polars as pl
import pytest

import vqadata as vd
from tests.annotate.scripted_workers import (
    INVALID_TEXT,
    PREFIXES,
    complete_latest_batch,
    complete_round,
    is_pairable,
    list_stage_workers,
    read_latest_sheet,
    write_sheet,
)
from vqadata.annotate.workflows import WORKFLOWS
from vqadata.annotate.workflows.rows import generate_question_ids, list_image_splits
from vqadata.cli.commands import annotate as commands


def run_round(data, workflow, workdir, **options):
    vd.annotate.start(data, workflow, workdir, **options)
    return complete_round(workflow, workdir)


def submit_responses(workdir, stage, responses):
    """Submit `responses` to the first task in the newest sheet of `stage`, each from a different worker."""
    task, emails = read_latest_sheet(workdir, stage)[0], list_stage_workers(stage)
    rows = [task | response | {"worker": email} for response, email in zip(responses, emails, strict=False)]
    return vd.annotate.collect(workdir, results=write_sheet(workdir.parent / "results.csv", rows))


def read_sampled_ids(workdir):
    return set(pl.read_ipc(workdir / "subjects.arrow").filter(pl.col("reason").is_null())["id"])


def compute_entropy(rows):
    """Return the conditional entropy of the answer given the question type, in bits."""
    answer_counts = defaultdict(Counter)
    for row in rows:
        answer_counts[row["question_type"]][row["answer"].lower()] += 1
    total_bits = sum(
        -count * math.log2(count / counts.total())
        for counts in answer_counts.values()
        for count in counts.values()
    )
    return total_bits / len(rows)


def test_cli_lists_every_workflow():
    assert tuple(WORKFLOWS) == commands.WORKFLOWS


def test_rephrasings_inherit_answers_and_split(scenes, workdir):
    data = run_round(scenes, "rephrasings", workdir)
    table = data.to_polars()
    new_rows = table.drop_nulls("rephrasing_of")
    originals = table.filter(pl.col("rephrasing_of").is_null())
    assert originals["image_id"].n_unique() == len(originals) == 60
    assert len(originals) + len(data.dropped) == len(scenes)
    assert not set(new_rows["question_id"]) & set(scenes.to_polars()["question_id"])
    for original in originals.iter_rows(named=True):
        rephrasings = new_rows.filter(rephrasing_of=original["question_id"])
        assert set(rephrasings["question"]) == {f"{prefix} {original['question']}" for prefix in PREFIXES[:3]}
        for column in ("answers", "answer", "split", "image_id"):
            assert rephrasings[column].to_list() == [original[column]] * 3
    assert data.results["rejected"] == {"copy": 60, "meaning changed": 60}
    assert data.results["stages"][1]["tasks"] == 4 * 60  # duplicates are not sent for review
    assert not new_rows["model_written"].any()


def test_sample_depends_on_seed_and_not_on_row_order(scenes, tmp_path):
    def sample_ids(data, name, seed):
        vd.annotate.start(data, "rephrasings", tmp_path / name, limit=10, seed=seed)
        return read_sampled_ids(tmp_path / name)

    reversed_scenes = vd.Dataset(
        scenes.questions.reverse(), scenes.images.reverse(), metadata=scenes.metadata
    )
    assert sample_ids(scenes, "a", 0) == sample_ids(reversed_scenes, "b", 0) != sample_ids(scenes, "c", 1)


def test_surplus_rephrasing_is_reviewed_before_another_is_requested(scenes, workdir):
    vd.annotate.start(scenes, "rephrasings", workdir, limit=1, workers={"write": 2, "check": 1})
    first = {"rephrasing_1": "One?", "rephrasing_2": "Two?", "rephrasing_3": INVALID_TEXT}
    submit_responses(workdir, "write", [first, {"rephrasing_1": "one", "rephrasing_2": "Surplus?"}])
    assert len(read_latest_sheet(workdir, "check")) == 3
    complete_latest_batch("rephrasings", workdir)
    vd.annotate.collect(workdir)
    assert [row["rephrasing"] for row in read_latest_sheet(workdir, "check")] == ["Surplus?"]
    assert len(list(workdir.glob("tasks/*/write.csv"))) == 1


def test_drafts_replace_the_first_stage_and_are_marked_model_written(scenes, workdir, tmp_path):
    valid_id, invalid_id = scenes.to_polars()["question_id"][:2]
    rephrasings = [["A?", "B?", "C?"], ["D?", "E?", INVALID_TEXT]]
    drafts = pl.DataFrame({"question_id": [valid_id, invalid_id], "rephrasings": rephrasings})
    drafts.write_ndjson(path := tmp_path / "drafts.jsonl")
    status = vd.annotate.start(scenes, "rephrasings", workdir, drafts=path, drafts_by="tiny-lm")
    assert [stage.tasks for stage in status.stages] == [0, 6]
    new_rows = complete_round("rephrasings", workdir).to_polars().drop_nulls("rephrasing_of")
    model_rows = new_rows.filter("model_written")
    assert sorted(model_rows["question"]) == ["A?", "B?", "C?", "D?", "E?"]
    assert set(model_rows["written_by"]) == {"model: tiny-lm"}
    assert new_rows.filter(~pl.col("model_written"))["rephrasing_of"].to_list() == [invalid_id]


def test_generated_ids_avoid_collisions(scenes):
    contents = pl.DataFrame({"text": ["a", "b"]})
    default_ids = generate_question_ids(scenes, contents)
    first_id = scenes.to_polars()["question_id"][0]
    colliding = scenes.with_columns(pl.col("question_id").replace(first_id, default_ids[0]))
    ids = generate_question_ids(colliding, contents)
    assert ids[0] != default_ids[0]
    assert ids[1] == default_ids[1]


def test_pairs_and_their_statistics(scenes, workdir):
    data = run_round(scenes, "pairs", workdir, limit=30)
    source_rows = {row["question_id"]: row for row in scenes.to_polars().to_dicts()}
    rows = data.to_polars().to_dicts()
    new_rows = [row for row in rows if row["question_id"] not in source_rows]
    assert len(rows) == len(source_rows) + len(new_rows)
    image_to_split = {row["image_id"]: row["split"] for row in source_rows.values()}
    unchanged_count = 0
    for row in new_rows:
        (original,) = [other for other in rows if other["pair_id"] == row["pair_id"] and other is not row]
        assert row["image_id"] in original["pair_candidates"]
        assert (row["question"], row["answers"]) == (original["question"], ["yes"] * 10)
        assert row["split"] == original["split"] == image_to_split[row["image_id"]]
        assert len({*row["answered_by"], *row["picked_by"]}) == 11
        unchanged_count += original["answer"] == "yes"
    sampled = [source_rows[id] for id in read_sampled_ids(workdir)]
    assert 0 < unchanged_count < len(new_rows) == sum(is_pairable(row["question"]) for row in sampled) < 30
    statistics = data.results["figures"]
    assert statistics["not_possible_share"] == pytest.approx(1 - len(new_rows) / 30)
    assert statistics["unchanged_share"] == pytest.approx(unchanged_count / len(new_rows))
    expected_gain = compute_entropy(sampled + new_rows) / compute_entropy(sampled) - 1
    assert statistics["entropy_gain"] == pytest.approx(expected_gain)


def test_candidates_from_another_split_are_excluded_after_a_resplit(scenes, workdir):
    resplit = vd.split.iid(scenes, seed=5)
    vd.annotate.start(resplit, "pairs", workdir)
    image_to_split = dict(resplit.select("image_id", "split").iter_rows())
    subjects = pl.read_ipc(workdir / "subjects.arrow").explode("candidates").drop_nulls("candidates")
    assert len(subjects)
    assert subjects["split"].to_list() == [image_to_split[id] for id in subjects["candidates"]]


def test_text_questions_flagged_by_a_majority_are_dropped(scenes, workdir):
    data = run_round(scenes, "text-questions", workdir, limit=3)
    assert data.select("question", "answers").rows() == [("What does the sign say?", ["stop"] * 10)] * 3
    assert Counter(data.dropped["reason"]) == {
        "only its picture was used": len(scenes),
        "flagged: no reading is needed": 3,
    }
    assert set(data.select("image_id", "split").rows()) <= set(scenes.select("image_id", "split").rows())
    assert not any("SECRET" in path.read_text() for path in workdir.glob("tasks/*/answer.*"))


@pytest.mark.parametrize(("flag_count", "expected_row_count"), [(5, 1), (6, 0)])
def test_dropping_a_question_requires_a_strict_majority(scenes, workdir, flag_count, expected_row_count):
    vd.annotate.start(scenes, "text-questions", workdir, limit=1)
    submit_responses(workdir, "screen", [{"has_text": "Yes"}])
    same_answers = {
        "question_1": "What is written?",
        "answer_1": "Exit",
        "question_2": "What word?",
        "answer_2": "exit.",
    }
    results = submit_responses(workdir, "write", [same_answers]).results
    assert results["rejected"] == {"same answer as another question": 1}
    responses = [{"problem": "it cannot be answered"}] * flag_count + [{"reply": "exit"}] * (10 - flag_count)
    assert len(submit_responses(workdir, "answer", responses)) == expected_row_count


def test_image_without_text_finishes_after_screening(scenes, workdir):
    vd.annotate.start(scenes, "text-questions", workdir, limit=1)
    results = submit_responses(workdir, "screen", [{"has_text": "no"}]).results
    assert (results["finished"], results["figures"]["without_text"]) == (1, 1)


def test_counting_accepts_only_complex_questions_with_an_agreed_count(scenes, workdir):
    vd.annotate.start(scenes, "counting", workdir, limit=1)
    for question in ("How many stars are there?", "Count the red stars", "How many stars are red?"):
        submit_responses(workdir, "write", [{"question": question}])
    submit_responses(workdir, "count", [{"count": "1"}, {"count": "2"}, {"problem": "it cannot be told"}])
    submit_responses(workdir, "write", [{"question": "How many stars are blue?"}])
    data = submit_responses(workdir, "count", [{"count": "0"}, {"count": "4"}, {"count": "0.0"}])
    assert data.select("question", "answers", "is_simple").rows() == [
        ("How many stars are blue?", ["0"], False)
    ]
    assert data.results["rejected"] == {"too simple": 1, "not a how-many question": 1, "no agreed count": 1}


def test_new_questions_inherit_the_group_of_their_image(scenes, workdir):
    grouped = vd.load(scenes.with_columns(patient=pl.col("image_id").str.tail(1)), groups="patient")
    table = run_round(grouped, "counting", workdir, limit=4).to_polars()
    assert [id[-1] for id in table["image_id"]] == table["patient"].to_list()


def test_counting_accepts_a_source_with_only_images(scenes, workdir):
    images_only = vd.Dataset(scenes.questions.head(0), scenes.images.head(2))
    assert run_round(images_only, "counting", workdir).splits == {"train": 2}


def test_explanation_count_is_one_in_train_and_three_in_test(scenes, workdir):
    table = run_round(scenes, "explanations", workdir, limit=8).to_polars()
    assert set(table.select("split", pl.col("explanations").list.len()).rows()) == {("train", 1), ("test", 3)}
    assert INVALID_TEXT not in table["explanations"].explode()


@pytest.mark.parametrize("workflow", [name for name in WORKFLOWS if name != "review"])  # see test_review
def test_round_without_annotations_saves_a_loadable_dataset(scenes, workdir, cli, workflow):
    vd.annotate.start(scenes, workflow, workdir, limit=2)
    assert "Waiting for annotation: 2" in cli("annotate", "collect", workdir).stdout
    assert len(vd.load(workdir / "dataset")) == (len(scenes) if workflow == "pairs" else 0)


@pytest.mark.full
@pytest.mark.parametrize(
    ("recipe", "workflow", "column"),
    [("vqa-rephrasings", "rephrasings", "rephrasing_of"), ("vqa-v2-pairs", "pairs", "pair_id")],
)
def test_recipe_finishes_and_round_trips_through_the_vqa_format(scenes, tmp_path, recipe, workflow, column):
    scenes.save(tmp_path / "source")
    parameters = {"source": tmp_path / "source", "work": tmp_path / "work", "limit": 6}
    parameters |= {"model": "builtin"} if workflow == "pairs" else {}
    assert vd.build(recipe, tmp_path / "out", set=parameters).results["finished"] == 0
    data = complete_round(workflow, tmp_path / "work", lambda: vd.build(recipe, set=parameters))
    vd.export(data, tmp_path / "export", to="vqa", images=False)

    def list_linked_groups(dataset):
        group_id = pl.coalesce(column, "question_id") if workflow == "rephrasings" else pl.col(column)
        members = pl.format("{} {}", "question", "answer").sort()
        groups = dataset.to_polars().group_by(group_id=group_id).agg(members=members)
        return sorted(groups.drop_nulls("group_id")["members"].to_list())

    assert list_linked_groups(vd.load(tmp_path / "export")) == list_linked_groups(data) != []


@pytest.mark.full
def test_real_questions_are_rephrased_without_images_and_rebuild(real_data_directory, workdir, cli):
    cli(
        "annotate",
        "start",
        "rephrasings",
        real_data_directory / "vqa_v2" / "Val.zip",
        "-o",
        workdir,
        "--limit",
        5,
    )
    assert "picture" not in read_latest_sheet(workdir, "write")[0]
    assert complete_round("rephrasings", workdir).splits == {"validation": 20}
    cli("annotate", "collect", workdir)
    cli("verify", workdir / "dataset", "--rebuild")


def test_real_images_are_paired(real_data_directory, workdir):
    source = vd.load(
        real_data_directory / "vqa_v2" / "with_images", images=real_data_directory / "coco" / "train2014"
    )
    source = vd.derive.pair_candidates(vd.enrich.embeddings(source, model="builtin"))
    data = run_round(source, "pairs", workdir, limit=5)
    assert len(data) - len(source) == data.results["figures"]["pairs"] > 0


def test_image_without_questions_takes_the_split_of_its_duplicate():
    data = vd.load({"question": ["A?", "B?"], "image_id": ["a", "b"], "split": ["train", "test"]})
    images = pl.LazyFrame({"image_id": ["a", "b", "duplicate"], "copy_of": [None, "b", "b"]})
    splits = list_image_splits(vd.Dataset(data.questions, images)).select("image_id", "split")
    assert dict(splits.iter_rows()) == {"a": "train", "b": "test", "duplicate": "test"}
