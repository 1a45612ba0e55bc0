"""A Hub export, opened with the tools that its users have."""

import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import datasets
import polars as pl
import pyarrow.parquet as pq
import pytest
from PIL import Image

import vqadata as vd
from vqadata.hub import card_statistics, shards


@pytest.fixture
def image_dataset(demo, tmp_path):
    """A dataset with five interleaved questions about each of twelve image files, and the files' bytes."""
    (directory := tmp_path / "source" / "photos").mkdir(parents=True)
    content = {f"{p.image_id}.jpg": p.read() for p in demo.pictures(f"scene{n:05}" for n in range(12))}
    for name, image in content.items():
        (directory / name).write_bytes(image)
    rows = [
        {
            "question": f"Question {n} about {name}",
            "image": name,
            "answer": str(n),
            "split": "test-dev" if index < 4 else "train",
        }
        for n in range(5)
        for index, name in enumerate(content)
    ]
    return vd.load(pl.DataFrame(rows), images=directory), content


@pytest.mark.parametrize("streaming", [False, True])
def test_datasets_opens_it_with_the_original_bytes_after_the_images_are_deleted(
    image_dataset, streaming, tmp_path, monkeypatch
):
    data, content = image_dataset
    for name, value in {"GROUP_BYTES": 10_000, "SHARD_BYTES": 15_000, "ROWS_IN_MEMORY": 17}.items():
        monkeypatch.setattr(shards, name, value)
    manifest = vd.export(data, tmp_path / "hub", to="hub")
    shutil.rmtree(tmp_path / "source")
    assert sum(name.startswith("data/train") for name in manifest.files) > 1
    loaded = datasets.load_dataset(str(tmp_path / "hub"), streaming=streaming)
    assert isinstance(next(iter(loaded["test_dev"]))["image"], Image.Image)
    undecoded = loaded.cast_column("image", datasets.Image(decode=False))
    rows = [(split, row) for split in undecoded for row in undecoded[split]]
    assert sorted((split, row["question_id"]) for split, row in rows) == sorted(
        data.select("split", "question_id").rows()
    )
    assert all(row["image"]["bytes"] == content[row["question"].split()[-1]] for _, row in rows)
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("hub/data/*"))
    assert [stored.count(image) for image in content.values()] == [1] * 12


def test_an_image_with_too_many_questions_for_one_row_group_gets_several(
    image_dataset, tmp_path, monkeypatch
):
    data, content = image_dataset
    monkeypatch.setattr(shards, "EXPANDED_GROUP_BYTES", len(content["scene00000.jpg"]) // 2)
    vd.export(data.where(pl.col("image_id") == "scene00000.jpg"), tmp_path / "hub", to="hub")
    file = pq.ParquetFile(next(tmp_path.glob("hub/data/*")))
    assert (file.num_row_groups, file.metadata.num_rows) == (3, 5)


def test_datasets_does_not_serve_a_previous_directory_of_the_same_name_from_its_cache(tmp_path):
    for answer in ("yes", "nay"):
        data = vd.load(pl.DataFrame({"question": ["Is it?"], "answer": answer}))
        vd.export(data, tmp_path / "hub", to="hub", overwrite=True)
        data.save(tmp_path / "saved", overwrite=True)
        for name in ("hub", "saved"):
            assert datasets.load_dataset(str(tmp_path / name))["train"][0]["answer"] == answer


def test_rows_may_have_several_images_or_none(image_dataset, tmp_path):
    _, content = image_dataset
    image_names = [list(content)[:3], [], list(content)[1:2]]
    data = vd.load(
        pl.DataFrame({"question": list("abc"), "images": image_names, "answer": "x"}),
        images=tmp_path / "source",
    )
    vd.export(data, tmp_path / "hub", to="hub")
    rows = datasets.load_dataset(str(tmp_path / "hub"), split="train")
    assert rows[1]["image"] is None
    assert rows[0]["images"][2].size == Image.open(io.BytesIO(content[image_names[0][2]])).size
    assert [[cell["bytes"] for cell in cells] for cells in rows.data["images"].to_pylist()] == [
        [content[name] for name in names] for names in image_names
    ]
    assert (
        vd.load(tmp_path / "hub").select(pl.col("image_ids").fill_null([])).to_series().to_list()
        == image_names
    )


def test_real_photos_export_to_at_most_120_percent_of_their_size(real_data_directory, tmp_path):
    paths = sorted((real_data_directory / "coco" / "train2014").glob("*.jpg"))
    rows = [
        {"image": path.name, "question": f"Question {n}?", "answer": "yes"}
        for n in range(5)
        for path in paths
    ]
    manifest = vd.export(vd.load(pl.DataFrame(rows), images=paths[0].parent), tmp_path / "hub", to="hub")
    assert 1 < sum(manifest.files.values()) / sum(path.stat().st_size for path in paths) < 1.2


def test_missing_images_are_an_error_unless_images_is_false(image_dataset, tmp_path):
    data, _ = image_dataset
    (tmp_path / "source" / "photos" / "scene00003.jpg").unlink()
    with pytest.raises(vd.InputError, match=r"Missing 1 of 12 images.*scene00003.*--no-images"):
        vd.export(data, tmp_path / "hub", to="hub")
    assert not (tmp_path / "hub").exists()
    manifest = vd.export(data, tmp_path / "hub", to="hub", images=False)
    assert "image" not in manifest.columns
    assert pl.read_parquet(tmp_path / "hub" / "data")["file_name"].n_unique() == 12


@pytest.mark.parametrize("to", ["hub", "vlmevalkit"])
def test_a_path_outside_the_image_directory_is_rejected(image_dataset, to, tmp_path, cli):
    (tmp_path / "outside.jpg").write_bytes(b"private")
    (table := tmp_path / "source" / "questions.csv").write_text("question,image\nWhy?,../outside.jpg\n")
    for images in ([], ["--images", tmp_path / "source"]):
        assert "outside" in cli("export", table, *images, "--to", to, "-o", tmp_path / "out", code=2).stderr
    assert not (tmp_path / "out").exists()


def test_only_a_previous_export_is_replaced_and_only_with_overwrite(scenes, tmp_path):
    scenes.save(tmp_path / "data")
    with pytest.raises(vd.InputError, match="Choose another output"):
        vd.export(scenes, tmp_path / "data", to="hub", overwrite=True)
    vd.export(scenes, tmp_path / "out", to="csv", images=False)
    (tmp_path / "out" / "notes.txt").write_text("mine")
    with pytest.raises(vd.InputError, match="--overwrite"):
        vd.export(scenes, tmp_path / "out", to="csv")
    vd.export(scenes, tmp_path / "out", to="csv", split="test", images=False, overwrite=True)
    assert sorted(path.name for path in tmp_path.glob("out/[!.]*")) == ["notes.txt", "test.csv"]
    with pytest.raises(vd.InputError, match="--overwrite"):
        vd.export(scenes, tmp_path / "out" / "test.csv")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Choose the format"),
        ({"to": "lava"}, "Did you mean 'llava'"),
        ({"to": "hub", "hide_answers": "tset"}, "no split 'tset'"),
        ({"to": "hub", "columns": "bytes"}, "no column 'bytes'"),
        ({"to": "hub", "hide_answers": "test", "show": "answer"}, "cannot name"),
        ({"to": "vqa", "min_count": 3}, "no effect"),
        ({"to": "training", "split": "test"}, "rows of train"),
    ],
)
def test_invalid_options_are_rejected(scenes, tmp_path, options, message):
    with pytest.raises(vd.InputError, match=message):
        vd.export(scenes, tmp_path / "out", **options)


def test_the_card_has_the_blind_baselines_and_a_chart(scenes, tmp_path, monkeypatch):
    vd.export(scenes, tmp_path / "hub", to="hub")
    text = (tmp_path / "hub" / "README.md").read_text()
    prior = vd.score(scenes, vd.baseline(scenes, "prior"), split="test").overall
    assert f"{prior:.1f}" in next(line for line in text.splitlines() if line.startswith("| prior"))
    assert "(priors.svg)" in text
    assert ElementTree.parse(tmp_path / "hub" / "priors.svg").getroot().tag.endswith("svg")
    monkeypatch.setattr(card_statistics, "MAX_AUDITED_ROWS", len(scenes) // 2)
    vd.export(scenes, tmp_path / "large", to="hub")
    assert "a random 50% of the images" in (tmp_path / "large" / "README.md").read_text()


@pytest.mark.parametrize("answers", [[None], ["yes"], ["a", "b", "c"]])
def test_tiny_datasets_get_a_card(answers, tmp_path):
    data = vd.load(
        pl.DataFrame({"question": list("xyz")[: len(answers)], "image_id": "1", "answer": answers})
    )
    vd.export(data, tmp_path / "hub", to="hub")
    assert f"| train | {len(answers)} | 1 |" in (tmp_path / "hub" / "README.md").read_text()
    with pytest.raises(vd.InputError, match="no questions"):
        vd.export(data.filter(pl.lit(False)), tmp_path / "empty", to="hub")


@pytest.mark.full
@pytest.mark.filterwarnings("ignore:ConjunctiveGraph is deprecated:DeprecationWarning")  # inside rdflib
@pytest.mark.filterwarnings("ignore:The inplace keyword in DataFrame.reset_index")  # inside mlcroissant
def test_mlcroissant_validates_the_metadata_and_reads_the_rows(scenes, tmp_path):
    import mlcroissant

    data = scenes.with_columns(pl.lit(1.5).alias("odd name/é"))
    vd.export(data, tmp_path / "hub", to="hub", columns=["odd name/é", "width"], name="a/b", license="mit")
    loaded = mlcroissant.Dataset(tmp_path / "hub" / "croissant.json")
    assert not loaded.metadata.ctx.issues.errors
    records = list(loaded.records("questions"))
    assert sorted(record["questions/question_id"].decode() for record in records) == sorted(
        scenes.select("question_id").to_series()
    )
    assert records[0]["questions/image"].size[0] == records[0]["questions/width"]
    assert len(records[0]["questions/answers"]) == 10


@pytest.mark.full
def test_the_commands_on_the_card_rebuild_the_same_shards(real_data_directory, tmp_path):
    source = shutil.copy(real_data_directory / "vqa_v2" / "Val.zip", tmp_path)
    steps = [{"filter": "image_id LIKE '%17' AND answer <> 'it''s'"}, {"split iid": {"seed": 3}}]
    (recipe := tmp_path / "recipe.yaml").write_text(json.dumps({"sources": str(source), "steps": steps}))
    vd.export(vd.build(recipe), tmp_path / "first", to="hub", images=False)
    text = (tmp_path / "first" / "README.md").read_text()
    assert "Goyal" in text
    assert str(tmp_path) not in text
    script = "\n".join(
        line[4:] for line in text.partition("These commands rebuild it")[2].splitlines() if line[:4] == "    "
    )
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True, env=os.environ | path)
    for shard in tmp_path.glob("first/data/*"):
        assert pl.read_parquet(tmp_path / "hub" / "data" / shard.name).equals(pl.read_parquet(shard))
