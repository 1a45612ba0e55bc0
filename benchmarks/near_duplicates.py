"""Near-duplicate detection: recall, CPU time against DINOv2 and against exact copies, and scaling."""

import json
import random
import runpy
import shutil
import subprocess
import sys
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import polars as pl
from PIL import Image

from benchmarks.harness import BenchmarkRunner, Timing

_SEED = 11
_ORIGINAL_COUNT, _DECOY_COUNT, _DINO_ORIGINAL_COUNT = 120, 70, 6
_DINO_MODEL, _DINO_MIN_COSINE = "facebook/dinov2-small", 0.8
_PLANTED_INTERVAL = 50

# Imports are outside the timed code. It prints CPU seconds, and each file's cluster or vector.
_DETECTION_SETUP = """
import json, time, cv2, scipy.sparse.csgraph, polars as pl, vqadata as vd
import vqadata.images.duplicates.detection
from vqadata.images.units import cluster_images, ensure_duplicates_marked
data = vd.load(pl.read_csv({table!r}).select(image="file", question=pl.lit("?")), images={directory!r})
"""
_DETECTION_CODE = """
start = time.process_time()
clusters = cluster_images(ensure_duplicates_marked(data.with_metadata(exact_copies={exact_copies})))
print(json.dumps([time.process_time() - start, dict(clusters.iter_rows())]))
"""
_DINO_CODE = """
import torch
from vqadata.images.embedding_model import VisionModel
torch.set_num_threads(1)  # idle threads would add to its CPU time
model, files = VisionModel({model!r}), list(data.pictures())
model([files[0].read()])
start, vectors = time.process_time(), []
for offset in range(0, len(files), 16):
    vectors += model([file.read() for file in files[offset : offset + 16]])["embedding"].to_list()
print(json.dumps([time.process_time() - start, dict(zip([file.image_id for file in files], vectors))]))
"""


class _Run(NamedTuple):
    #: `file, role, source, edit`, and each file's `result`.
    table: pl.DataFrame
    cpu_ms_per_image: float
    timing: Timing


def run_benchmarks(bench: BenchmarkRunner) -> None:
    script = bench.data_directory.parent / "tools" / "make_image_copies.py"
    directory = bench.scratch_directory / "edited"
    options = ["--seed", _SEED, "--count", _ORIGINAL_COUNT, "--decoys", _DECOY_COUNT]
    command = [sys.executable, script, bench.data_directory / "coco", directory, *map(str, options)]
    subprocess.run(command, check=True)
    measure_edited_photos(bench, directory, script)
    shutil.rmtree(directory)
    measure_scaling(bench, 100_000 if bench.ten_times else 3_000)


def measure_edited_photos(bench: BenchmarkRunner, directory: Path, script: Path) -> None:
    truth = pl.read_csv(directory / "truth.csv")
    run = _detect(bench, directory, truth)
    recall = _compute_recall(run.table)
    for edit, fraction in recall.items():
        _check_recall(bench, f"Edited photos, {edit}", fraction, 0.7 if edit == "screenshot" else 0.95)
    _check_recall(bench, "Edited photos, mean", mean_recall := float(np.mean([*recall.values()])), 0.97)
    _check_false_links(bench, "Edited photos and decoys", run.table)
    _compare_with_dino(bench, directory, truth, run.cpu_ms_per_image, mean_recall)

    unedited = truth.filter(edit="none")
    near, exact = (_detect(bench, directory, unedited, exact_copies) for exact_copies in (False, True))
    ratio = near.cpu_ms_per_image / exact.cpu_ms_per_image
    measured = f"{ratio:.1f} times ({near.cpu_ms_per_image:.1f} and {exact.cpu_ms_per_image:.1f} ms each)"
    name = f"CPU time for {len(unedited)} unrelated photos, relative to --exact-copies"
    bench.record_result(name, measured, "at most 8", ratio <= 8)

    combined = _detect(bench, directory, _write_combined_edits(directory, truth, script)).table
    _check_recall(bench, "Two edits combined", _compute_recall(combined)["combined"], 0.8)
    _check_false_links(bench, "Two edits combined", combined)


def measure_scaling(bench: BenchmarkRunner, image_count: int) -> None:
    """Detect planted near-duplicates among `image_count` synthetic photos, and among a tenth of them."""
    (directory := bench.scratch_directory / "synthetic").mkdir()
    truth = _write_synthetic_photos(directory, image_count)
    small, large = (
        _detect(bench, directory, truth.head(count)) for count in (image_count // 10, image_count)
    )
    name = f"Near-duplicates among {image_count:,} synthetic photos"
    ratio = 10 * large.cpu_ms_per_image / small.cpu_ms_per_image
    measured = f"{ratio:.1f} times the CPU time of a tenth ({large.cpu_ms_per_image:.1f} ms each)"
    bench.record_result(name, measured, "at most 12", ratio <= 12)
    bench.check_memory(name, large.timing, 4e9)
    _check_recall(bench, f"{name}, planted", _compute_recall(large.table)["mirrored crop"], 0.97)
    _check_false_links(bench, name, large.table)
    shutil.rmtree(directory)


def _detect(bench: BenchmarkRunner, directory: Path, truth: pl.DataFrame, exact_copies: bool = False) -> _Run:
    return _run_code(bench, directory, truth, _DETECTION_CODE.format(exact_copies=exact_copies))


def _run_code(bench: BenchmarkRunner, directory: Path, truth: pl.DataFrame, code: str) -> _Run:
    truth.write_csv(path := bench.scratch_directory / "files.csv")
    timing = bench.time_python(code, _DETECTION_SETUP.format(table=str(path), directory=str(directory)))
    cpu_seconds, results = json.loads(timing.stdout.splitlines()[0])
    table = truth.with_columns(result=pl.Series([results[file] for file in truth["file"]]))
    return _Run(table, 1000 * cpu_seconds / len(truth), timing)


def _join_originals(table: pl.DataFrame) -> pl.DataFrame:
    originals = table.filter(edit="none").select("source", original_result="result")
    return table.filter(role="copies").join(originals, on="source")


def _compute_recall(table: pl.DataFrame) -> dict[str, float]:
    """Return, for each edit, the fraction of the copies that are in their original's cluster."""
    is_found = pl.col("result") == pl.col("original_result")
    return dict(_join_originals(table).group_by("edit").agg(is_found.mean()).sort("edit").iter_rows())


def _check_recall(bench: BenchmarkRunner, name: str, fraction: float, minimum: float) -> None:
    bench.record_result(name, f"{fraction:.1%} found", f"at least {minimum:.0%}", fraction >= minimum)


def _check_false_links(bench: BenchmarkRunner, name: str, table: pl.DataFrame) -> None:
    count = int((table.group_by("result").agg(pl.n_unique("source"))["source"] > 1).sum())
    bench.record_result(f"{name}, clusters with different photos", str(count), "none", not count)


def _compare_with_dino(
    bench: BenchmarkRunner, directory: Path, truth: pl.DataFrame, cpu_ms_per_image: float, recall: float
) -> None:
    sources = truth.filter(role="originals")["source"].head(_DINO_ORIGINAL_COUNT)
    sample = truth.filter(pl.col("source").is_in(sources.implode()))
    run = _run_code(bench, directory, sample, _DINO_CODE.format(model=_DINO_MODEL))
    copies = _join_originals(run.table)
    a, b = (np.array(copies[name].to_list()) for name in ("result", "original_result"))
    cosines = (a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
    dino_recall, ratio = np.mean(cosines >= _DINO_MIN_COSINE), cpu_ms_per_image / run.cpu_ms_per_image
    bench.record_result(
        "Edited photos, against DINOv2-small",
        f"{ratio:.3f} of its CPU time ({cpu_ms_per_image:.1f} and {run.cpu_ms_per_image:.0f} ms each); "
        f"{recall:.1%} found, and {dino_recall:.1%} of {len(copies)} by DINOv2",
        "at most 0.1, and more found",
        ratio <= 0.1 and recall > dino_recall,
    )


def _write_combined_edits(directory: Path, truth: pl.DataFrame, script: Path) -> pl.DataFrame:
    """Write three copies of each original, each with two random edits. Return the truth for both."""
    edits, generator = runpy.run_path(str(script))["EDITS"], random.Random(_SEED)
    originals, rows = truth.filter(role="originals"), []
    for file, source in originals.select("file", "source").iter_rows():
        for names in generator.sample(list(combinations(edits, 2)), 3):
            image = Image.open(directory / file)
            for name in names:
                image = edits[name](image.convert("RGB"), generator)
            file_name = f"copies/{source}_{'_'.join(names)}.jpg"
            image.save(directory / file_name, quality=40 if "jpeg40" in names else 85)
            rows.append((file_name, "copies", source, "combined"))
    return pl.concat([originals, pl.DataFrame(rows, truth.schema, orient="row")])


def _write_synthetic_photos(directory: Path, count: int) -> pl.DataFrame:
    """Write noise with detail at every scale. Every `_PLANTED_INTERVAL`th file is an edit of the previous."""
    generator, rows, pixels = np.random.default_rng(_SEED), [], np.empty((0, 0))
    for index in range(count):
        if index % _PLANTED_INTERVAL == 1:
            pixels, row = pixels[30:, :39:-1].copy(), ("copies", index - 1, "mirrored crop")
        else:
            pixels = np.full((3, 4), 128, np.float32)
            for scale in (1, 3, 8, 30, 80):
                pixels = cv2.resize(pixels, (4 * scale, 3 * scale), interpolation=cv2.INTER_CUBIC)
                if scale < 80:
                    pixels += generator.normal(0, 26, pixels.shape)
            pixels, row = pixels.clip(0, 255).astype(np.uint8), ("originals", index, "none")
        cv2.imwrite(str(directory / f"{index}.jpg"), pixels, [cv2.IMWRITE_JPEG_QUALITY, 75])
        rows.append((f"{index}.jpg", *row))
    return pl.DataFrame(rows, ["file", "role", "source", "edit"], orient="row")
