"""`hide_answers` cannot be undone from the exported files, and submissions are scored in one call."""

import random
from collections import Counter
from itertools import pairwise
from string import ascii_uppercase

import polars as pl
import pytest

import vqadata as vd
from vqadata.core import secret_key


def export_hidden(data, directory, to="jsonl", **options):
    vd.export(data, directory, to=to, hide_answers="test", overwrite=True, **options)
    return vd.load(directory).to_polars("test")


def create_choice_dataset(row_count, last_option="z"):
    """The correct option is first, and starts with `key`."""
    rows = [
        {
            "question_id": n,
            "question": f"Box {n}?",
            "answer": f"key{n}",
            "choices": [f"key{n}", "x", "y", last_option],
        }
        for n in range(row_count)
    ]
    return vd.load(rows, as_split="test")


def list_key_indices(rows):
    return [
        next(n for n, text in enumerate(choices) if text.startswith("key")) for choices in rows["choices"]
    ]


@pytest.mark.parametrize("template", ["{label}/{n}.jpg", "{n}.jpg", "{scattered}_{label}.jpg"])
def test_row_order_ids_and_file_names_do_not_reveal_the_answers(template, tmp_path):
    rows = [
        {
            "question_id": n,
            "image": template.format(label="tumour" if n < 60 else "clear", n=n, scattered=n * 7919 % 1000),
            "question": f"Is scan {n * 7919 % 1000} abnormal?",
            "answer": "yes" if n < 60 else "no",
        }
        for n in range(120)
    ]
    answers = {row["question"]: row["answer"] for row in rows}
    published = export_hidden(vd.load(rows, as_split="test"), tmp_path / "out", images=False)
    assert ".jpg" not in (tmp_path / "out" / "test.jsonl").read_text()
    for ordered in (published, published.sort("question_id"), published.sort("image_id")):
        assert sum(answers[a] != answers[b] for a, b in pairwise(ordered["question"])) > 40


def test_file_names_that_reveal_nothing_are_kept(tmp_path):
    rows = [
        {"image": f"{n}.jpg", "question": "Is it?", "answer": random.Random(n).choice(["yes", "no"])}
        for n in range(120)
    ]
    published = export_hidden(vd.load(rows, as_split="test"), tmp_path / "out", images=False)
    assert set(published["image_id"]) == {row["image"] for row in rows}


def test_image_files_are_copied_under_pseudonyms_unless_their_names_are_shown(demo, tmp_path):
    (tmp_path / "tumour").mkdir()
    (tmp_path / "tumour" / "30.jpg").write_bytes(content := next(demo.pictures(["scene00000"])).read())
    data = vd.load(
        [{"image": "tumour/30.jpg", "question": "Is it?", "answer": "yes"}], images=tmp_path, as_split="test"
    )
    export_hidden(data, tmp_path / "out")
    assert "tumour" not in (tmp_path / "out" / "test.jsonl").read_text()
    assert [image.read() for image in vd.load(tmp_path / "out").pictures()] == [content]
    assert export_hidden(data, tmp_path / "shown", show="file_name")["image_id"][0] == "tumour/30.jpg"


@pytest.mark.parametrize(
    ("last_option", "position_count"), [("z", 4), ("None of the above", 3), ("A and B", 1)]
)
def test_options_are_shuffled_as_far_as_their_wording_allows(last_option, position_count, tmp_path):
    data = create_choice_dataset(200, last_option)
    published = export_hidden(data, tmp_path / "out")
    counts = Counter(indices := list_key_indices(published))
    assert sorted(counts) == list(range(position_count))
    assert min(counts.values()) > 120 / position_count
    for shift, expected in ((0, 100), (1, 0)):
        letters = [ascii_uppercase[(index + shift) % 4] for index in indices]
        assert vd.score(data, dict(zip(published["question_id"], letters, strict=True))).overall == expected


def test_the_export_is_the_same_whatever_the_order_of_rows_and_options(tmp_path):
    data = create_choice_dataset(20)
    rows = data.select("question_id", "question", "answer", pl.col("choices").list.reverse()).reverse()
    assert export_hidden(data, tmp_path / "a").equals(
        export_hidden(vd.load(rows, as_split="test"), tmp_path / "b")
    )


def test_rotations_still_put_the_correct_option_in_every_position(tmp_path):
    published = export_hidden(vd.derive.circular(create_choice_dataset(30)), tmp_path / "out")
    published = published.with_columns(index=pl.Series(list_key_indices(published)))
    families = published.group_by(pl.coalesce("rotation_of", "question_id")).agg(pl.col("index").sort())
    assert families["index"].to_list() == [[0, 1, 2, 3]] * 30
    assert published.filter(pl.col("rotation_of").is_null())["index"].n_unique() == 4


@pytest.mark.parametrize("to", ["hub", "llava", "vlmevalkit", "vqa"])
def test_a_submission_is_scored_against_the_private_dataset_in_one_command(to, tmp_path, cli):
    (data := create_choice_dataset(12)).save(tmp_path / "private")
    published = export_hidden(data, tmp_path / "out", to)
    letters = pl.Series([ascii_uppercase[index] for index in list_key_indices(published)])
    published.select("question_id", answer=letters).write_json(submission := tmp_path / "run.json")
    cli("score", tmp_path / "private", "--predictions", submission, "--json", tmp_path / "score.json")
    assert pl.read_json(tmp_path / "score.json")["overall"].item() == 100


@pytest.mark.parametrize("key", ["image_id", "question"])
def test_letters_without_published_ids_are_not_read_in_the_private_order(key, tmp_path):
    data = create_choice_dataset(12)
    data = vd.load(data.select("question", "answer", "choices", image_id="question_id"), as_split="test")
    published = export_hidden(data, tmp_path / "out", show="file_name")
    with pytest.raises(vd.InputError, match="has no question_id"):
        vd.score(data, published.select(key, answer=pl.lit("A")))
    texts = pl.col("choices").list.filter(pl.element().str.starts_with("key")).list.first()
    assert vd.score(data, published.select(key, answer=texts)).overall == 100
    assert vd.score(data, data.select(key, answer=pl.lit("A")), columns={key: key}).overall == 100


def test_a_submission_is_scored_after_a_question_is_dropped_but_not_with_another_key(tmp_path, monkeypatch):
    data = vd.load({"question": ["a?", "b?", "c?"], "answer": ["x", "y", "z"]}, as_split="test")
    submission = export_hidden(data, tmp_path / "out").select("question_id", answer=pl.lit("x"))
    assert vd.score(data.filter(pl.col("answer") != "z"), submission).overall == 50
    monkeypatch.setenv("VQADATA_KEY", "b" * 32)
    with pytest.raises(vd.InputError, match="VQADATA_KEY"):
        vd.score(data, submission)


def test_the_key_is_created_once_and_only_its_owner_can_read_it(tmp_path, monkeypatch):
    monkeypatch.delenv("VQADATA_KEY")
    monkeypatch.setattr(secret_key, "get_key_path", lambda: tmp_path / "config" / "key")
    fingerprint = secret_key.compute_key_fingerprint()
    assert (tmp_path / "config" / "key").stat().st_mode & 0o077 == 0
    monkeypatch.setenv("VQADATA_KEY", (tmp_path / "config" / "key").read_text())
    assert secret_key.compute_key_fingerprint() == fingerprint
    monkeypatch.setenv("VQADATA_KEY", "short")
    with pytest.raises(vd.InputError, match="at least 32"):
        secret_key.compute_key_fingerprint()
