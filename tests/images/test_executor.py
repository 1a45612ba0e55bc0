import hashlib
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest
from PIL import ImageOps

import vqadata as vd
from tests.images.image_factories import draw_landscape, encode_image, make_image_dataset, resize_to_half
from vqadata.core.image_file import ImageFile
from vqadata.images import cache, ray_executor
from vqadata.images.decode import InvalidImageError
from vqadata.images.executor import map_pictures


class LengthRecorder:
    """A batch function that records its inputs, and raises KeyboardInterrupt on `interrupt_on`."""

    def __init__(self, interrupt_on=None):
        self.inputs, self.interrupt_on = [], interrupt_on

    def __call__(self, contents):
        if self.interrupt_on in contents:
            raise KeyboardInterrupt
        if b"bad" in contents:
            raise InvalidImageError("truncated: cut short")
        self.inputs += contents
        return pl.DataFrame({"length": list(map(len, contents))})


def test_results_keep_table_order_and_an_invalid_image_does_not_fail_its_batch():
    files = {"z": b"12", "bad": b"bad", "a": b"1234", "copy": b"12", "unrequested": b"1"}
    results = map_pictures(LengthRecorder(), make_image_dataset(files), image_ids=["a", "copy", "bad", "z"])
    assert results.drop("sha256").rows() == [
        ("z", None, 2), ("bad", "truncated: cut short", None), ("a", None, 4), ("copy", None, 2),
    ]  # fmt: skip
    assert results["sha256"][0] == hashlib.sha256(b"12").hexdigest()


def test_an_interrupted_run_resumes_from_a_cache_keyed_by_content():
    files = {str(n): b"x" * n for n in range(1, 301)}
    with pytest.raises(KeyboardInterrupt):
        map_pictures(
            LengthRecorder(interrupt_on=files["201"]),
            make_image_dataset(files),
            cache="resumed",
            batch_size=10,
        )
    renamed = make_image_dataset({f"new {name}": content for name, content in files.items()})
    results = map_pictures(recorder := LengthRecorder(), renamed, cache="resumed")
    assert sorted(map(len, recorder.inputs)) == list(range(201, 301))
    assert results["length"].to_list() == list(range(1, 301))


def test_an_unchanged_file_is_not_read_again_but_a_changed_one_is(tmp_path, monkeypatch):
    for name in "abc":
        (tmp_path / f"{name}.jpg").write_bytes(name.encode())
    data = vd.load(tmp_path)
    map_pictures(LengthRecorder(), data, cache="stamped")
    (tmp_path / "b.jpg").write_bytes(b"longer")
    (tmp_path / "c.jpg").unlink()
    read, original_read = [], ImageFile.read
    monkeypatch.setattr(ImageFile, "read", lambda image: read.append(image.path) or original_read(image))
    results = map_pictures(LengthRecorder(), data, cache="stamped")
    assert read == ["b.jpg", "c.jpg"]
    assert results["length"].to_list() == [1, 6, None]
    assert results["problem"][2].startswith("missing")


def test_the_cache_compacts_its_files_and_ignores_a_corrupt_one(tmp_path, monkeypatch):
    monkeypatch.setenv("VQADATA_CACHE", str(tmp_path))
    keys = pl.Series("key", [bytes([n]) for n in range(40)])
    for index in range(40):
        with cache.ResultCache("merged", "key") as result_cache:
            result_cache.add(keys[index : index + 1].to_frame())
    assert len(list(tmp_path.rglob("*.arrow"))) < 10
    (tmp_path / "pictures" / "merged" / "corrupt.arrow").write_bytes(b"ARROW1")
    assert result_cache.read_keys().sort().equals(keys)


def test_an_unwritable_cache_is_not_an_error(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("VQADATA_CACHE", str(tmp_path / "file"))
    assert map_pictures(LengthRecorder(), make_image_dataset({"a": b"12"}), cache="nowhere")[
        "length"
    ].to_list() == [2]


def test_local_ray_uses_loopback_without_telemetry_or_cloud_detection(monkeypatch):
    init_state = {}

    def record_init(**options):
        init_state.update(
            os.environ, **options, config=Path("~/ray_bootstrap_config.yaml").expanduser().read_text()
        )

    monkeypatch.setattr(os, "environ", {"HOME": "/home/someone"})
    monkeypatch.setitem(sys.modules, "ray", SimpleNamespace(init=record_init, is_initialized=lambda: False))
    ray_executor.connect_to_ray()
    expected = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "DO_NOT_TRACK": "1"}
    expected |= {"address": "local", "include_dashboard": False, "config": "provider: {type: local}\n"}
    assert init_state.items() >= expected.items()
    assert os.environ["HOME"] == init_state["runtime_env"]["env_vars"]["HOME"] == "/home/someone"


_RUN_ON_BOTH_EXECUTORS = """
import os, sys, vqadata as vd
directory, out = sys.argv[1:]
for executor in ("ray", "local"):
    os.environ["VQADATA_CACHE"] = f"{out}/cache-{executor}"
    data = vd.enrich.images(vd.load(directory), executor=executor)
    vd.enrich.ocr(data, executor=executor).save(f"{out}/{executor}")
import ray
assert ray.get(ray.remote(lambda: os.environ["HOME"]).remote()) == os.environ["HOME"]
"""


@pytest.mark.full
def test_a_real_ray_cluster_matches_the_local_executor(real_data_directory, tmp_path):
    (directory := tmp_path / "images").mkdir()
    for number in range(4):
        (directory / f"{number}.jpg").write_bytes(encode_image(draw_landscape(number), "JPEG"))
        (directory / f"{number}.png").write_bytes(encode_image(resize_to_half(draw_landscape(number))))
    (directory / "mirrored.png").write_bytes(encode_image(ImageOps.mirror(draw_landscape(0))))
    (directory / "truncated.jpg").write_bytes((directory / "0.jpg").read_bytes()[:3000])
    (directory / "sign.jpg").write_bytes(
        min((real_data_directory / "scene_text" / "mmocr_toy").rglob("*.jpg")).read_bytes()
    )
    (home := tmp_path / "home").mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    no_telemetry = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "DO_NOT_TRACK": "1",
    }
    environment = os.environ | no_telemetry | {"HOME": str(home), "RAY_ADDRESS": ""}
    subprocess.run(
        [sys.executable, "-c", _RUN_ON_BOTH_EXECUTORS, directory, tmp_path],
        env=environment,
        check=True,
        timeout=120,
    )
    on_ray, local = (vd.load(tmp_path / executor).images.collect() for executor in ("ray", "local"))
    assert on_ray.equals(local)
    assert local.select(pl.col("copy_of", "near_duplicate_of", "problem").count()).row(0) == (8, 9, 1)
    assert local["ocr_tokens"].list.len().max() > 0
