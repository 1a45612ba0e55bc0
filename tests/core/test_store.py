import json
import multiprocessing
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import polars as pl
import pyarrow as pa
import pytest

import vqadata as vd
from tests.factories import get_split_assignment, make_rows
from vqadata.core import shards, store
from vqadata.core.arrow import to_standard_arrow
from vqadata.storage import atomic


@pytest.fixture(scope="module")
def data():
    return vd.split.iid(vd.load(pl.DataFrame(make_rows(200))))


@pytest.fixture
def directory(data, tmp_path):
    data.save(tmp_path / "out")
    return tmp_path / "out"


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def test_shards_are_split_by_size_and_load_with_datasets(data, directory, tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(shards, "SHARD_BYTES", 10_000)
    monkeypatch.setattr(store, "_ROWS_PER_BATCH", 50)
    data.save(tmp_path / "small")
    sharded, unsharded = vd.verify(tmp_path / "small").splits["train"], vd.verify(directory).splits["train"]
    assert len(sharded.shards) > 2
    assert sharded.digest == unsharded.digest
    assert next(iter(sharded.shards)) == f"data/train-00000-of-{len(sharded.shards):05}.arrow"
    schema = pa.ipc.open_file(tmp_path / "small" / next(iter(sharded.shards))).schema
    assert (schema.field("question_id").type, schema.field("answers").type) == (
        pa.string(),
        pa.list_(pa.string()),
    )
    opened = datasets.load_dataset(str(tmp_path / "small"))
    assert {name: split.to_list() for name, split in opened.items()} == {
        name: data.to_polars(name).to_dicts() for name in data.splits
    }


def test_overwriting_requires_the_flag_and_a_directory_written_by_vqadata(data, directory, tmp_path):
    with pytest.raises(vd.InputError, match="--overwrite"):
        data.save(directory)
    (tmp_path / "unowned").mkdir()
    (tmp_path / "unowned" / "manifest.json").write_text("{}")
    with pytest.raises(vd.InputError, match="did not write"):
        data.save(tmp_path / "unowned", overwrite=True)
    assert list_names(tmp_path / "unowned") == ["manifest.json"]


@pytest.mark.parametrize("platform", ["linux", "darwin"])
def test_overwriting_the_input_preserves_user_files(data, directory, cli, monkeypatch, platform):
    monkeypatch.setattr(atomic, "sys", type("System", (), {"platform": platform}))
    (directory / "images" / "cat.jpg").write_text("added")
    cli("split", "iid", directory, "-o", directory, "--overwrite", "--validation", 0)
    assert get_split_assignment(vd.load(directory)).keys() == get_split_assignment(data).keys()
    assert list(vd.verify(directory).splits) == ["train", "test"]
    assert (directory / "images" / "cat.jpg").read_text() == "added"
    assert list_names(directory.parent) == ["out"]


def test_the_working_directory_cannot_be_overwritten(directory, cli, monkeypatch):
    monkeypatch.chdir(directory)
    assert "working directory" in cli("split", "iid", ".", "-o", ".", "--overwrite", code=2).stderr


def test_a_file_added_to_the_output_during_the_write_is_preserved(tmp_path):
    with atomic.write_directory_atomically(tmp_path, False, store.match_dataset_files) as staged:
        (staged / "generated").touch()
        (tmp_path / "added").touch()
    assert list_names(tmp_path) == ["added", "generated"]


def test_a_dataset_loads_after_it_is_moved_and_its_source_is_deleted(demo_directory, tmp_path, cli):
    shutil.copytree(demo_directory, tmp_path / "parent")
    cli("split", "iid", tmp_path / "parent", "-o", tmp_path / "child")
    shutil.rmtree(tmp_path / "parent")
    moved = vd.load((tmp_path / "child").rename(tmp_path / "moved"))
    original = {image.image_id: image.read() for image in vd.load(demo_directory).pictures()}
    assert original
    assert {image.image_id: image.read() for image in moved.pictures()} == original
    assert moved.to_hf()["test"][0]["image"].size[0] > 0


def invert_one_bit(shard):
    content = bytearray(shard.read_bytes())
    content[len(content) // 2] ^= 1
    shard.write_bytes(content)


@pytest.mark.parametrize("table", ["data", "images", "dropped"])
@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (invert_one_bit, "has changed"),
        (Path.unlink, "is missing"),
        (lambda shard: shutil.copy(shard, shard.with_name("train-x.arrow")), "is not in the manifest"),
    ],
)
def test_verify_detects_changed_missing_and_extra_shards(directory, cli, table, corrupt, message):
    cli("verify", directory)
    corrupt(min((directory / table).iterdir()))
    assert message in cli("verify", directory, code=1).stderr


@pytest.mark.parametrize(
    ("edit", "code", "message"),
    [
        (lambda m: m.update(format_version=2, splits=7), 2, "format version 2"),
        (lambda m: m["splits"]["train"].update(rows=1), 1, "count and digest"),
        (lambda m: m["images"].update(shards={"../x.arrow": ""}), 2, "outside the dataset directory"),
    ],
)
def test_verify_rejects_an_edited_manifest(directory, cli, edit, code, message):
    manifest = json.loads((directory / "manifest.json").read_text())
    edit(manifest)
    (directory / "manifest.json").write_text(json.dumps(manifest))
    assert message in cli("verify", directory, code=code).stderr


@pytest.mark.parametrize("split", ["../up", None, "Test-Dev"])
def test_a_split_name_set_in_python_cannot_become_a_path(data, tmp_path, split):
    with pytest.raises(vd.InputError, match="split"):
        data.with_columns(split=pl.lit(split, pl.String)).save(tmp_path / "out")
    assert list_names(tmp_path) == []


def save_repeatedly(source, directory, ready):
    versions = [vd.load(source), vd.split.iid(vd.load(source), validation=0)]
    ready.set()
    while True:
        for version in versions:
            version.save(directory, overwrite=True)


@pytest.mark.full
def test_a_killed_or_interrupted_save_leaves_a_valid_dataset(data, directory, tmp_path_factory):
    source = shutil.copytree(directory, tmp_path_factory.mktemp("source") / "data")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "vqadata.steps.split.iid"])
    delays, interrupted_write_count = random.Random(0), 0
    for iteration in range(60):
        ready = context.Event()
        writer = context.Process(target=save_repeatedly, args=(source, directory, ready))
        writer.start()
        assert ready.wait(60)
        time.sleep(delays.uniform(0, 0.06))
        os.kill(writer.pid, signal.SIGKILL if iteration < 50 else signal.SIGINT)
        writer.join(2)
        writer.kill()
        writer.join()
        interrupted_write_count += list_names(directory.parent) != ["out"]
        assert sum(split.rows for split in vd.verify(directory).splits.values()) == len(data)
    data.save(directory, overwrite=True)
    assert interrupted_write_count > 0
    assert list_names(directory.parent) == ["out"]


def start_command(*arguments, **options):
    argv = [sys.executable, "-m", "vqadata", *map(str, arguments)]
    return subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def test_a_failed_write_preserves_the_previous_output(directory):
    before = vd.verify(directory)
    process = start_command(
        "split", "iid", directory, "-o", directory, "--overwrite", "--seed", 5,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)),
    )  # fmt: skip
    error = process.communicate()[1]
    assert process.returncode == 2
    assert "too large" in error
    assert "Traceback" not in error
    assert vd.verify(directory) == before
    assert list_names(directory.parent) == ["out"]


@pytest.mark.full
@pytest.mark.parametrize(("flags", "codes"), [([], [0, 2, 2]), (["--overwrite"], [0, 0, 0])])
def test_concurrent_writes_to_one_output_leave_one_valid_dataset(data, directory, flags, codes):
    target = directory.with_name("shared")
    processes = [
        start_command("split", "iid", directory, "-o", target, "--seed", seed, *flags) for seed in range(3)
    ]
    for process in processes:
        process.communicate()
    assert sorted(process.returncode for process in processes) == codes
    vd.verify(target)
    written = vd.load(target)
    assert get_split_assignment(written) == get_split_assignment(
        vd.split.iid(data, seed=written.history[-1].options["seed"])
    )
    assert list_names(directory.parent) == ["out", "shared"]


def test_converting_a_sliced_list_column_copies_only_the_slice():
    rows = pl.DataFrame({"answers": [["yes", "no"]] * 10_000})[5_000:5_010]
    table = to_standard_arrow(rows)
    assert table["answers"].to_pylist() == [["yes", "no"]] * 10
    assert table.get_total_buffer_size() < 1_000
