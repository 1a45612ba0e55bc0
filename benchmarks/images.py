"""Image fingerprinting against Pillow and ImageHash, copy detection, OCR sampling and counting."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
from PIL import Image

import vqadata as vd
from benchmarks.harness import BenchmarkRunner
from vqadata.images.duplicates.fingerprint import compute_fingerprints
from vqadata.images.duplicates.hash_search import MAX_HAMMING_DISTANCE
from vqadata.threads import THREAD_COUNT

_FILES_PER_IMAGE = 5
_PLANTED_PAIR_COUNT = 10_000
_FINGERPRINT_SETUP = """
import simplejpeg, vqadata as vd
from vqadata.images.duplicates.fingerprint import get_fingerprints
vd.load
"""
_IMAGEHASH_SETUP = """
import hashlib, io, multiprocessing, pathlib
import imagehash, scipy.fftpack
from PIL import Image
def hash_image(path):
    content = path.read_bytes()
    image = Image.open(io.BytesIO(content))
    image.load()
    return image.size, image.format, hashlib.sha256(content).hexdigest(), str(imagehash.phash(image))
"""
_IMAGEHASH_CODE = """
paths = sorted(pathlib.Path({directory!r}).iterdir())
multiprocessing.get_context("fork").Pool({process_count}).map(hash_image, paths, 32)
"""
_HASH_SEARCH_SETUP = """
import numpy as np
from vqadata.images.duplicates.hash_search import find_hash_matches
hashes = np.load({path!r})
"""


def run_benchmarks(bench: BenchmarkRunner) -> None:
    paths_by_coco_id = {
        path.stem[-12:]: path for path in sorted((bench.data_directory / "coco").rglob("*.jpg"))
    }
    paths = sorted(paths_by_coco_id.values())
    _measure_fingerprinting(bench, paths)
    _measure_hash_search(bench, paths)
    _measure_duplicate_detection(bench, paths)
    _measure_scene_text_steps(bench, paths)
    _measure_counting_steps(bench)


def _measure_fingerprinting(bench: BenchmarkRunner, paths: list[Path]) -> None:
    (directory := bench.scratch_directory / "fingerprinted").mkdir()
    for index in range(_FILES_PER_IMAGE):  # padding after the JPEG end marker makes each file distinct
        for path in paths:
            (directory / f"{index}-{path.name}").write_bytes(path.read_bytes() + bytes(index))
    timing = bench.time_python(f"get_fingerprints(vd.load({str(directory)!r}))", _FINGERPRINT_SETUP, repeat=3)
    code = _IMAGEHASH_CODE.format(process_count=THREAD_COUNT, directory=str(directory))
    reference = bench.time_python(code, _IMAGEHASH_SETUP, repeat=3)
    name = f"Validating and hashing {_FILES_PER_IMAGE * len(paths):,} images"
    bench.check_speedup(name, timing, f"Pillow and ImageHash in {THREAD_COUNT} processes", reference, 2)
    shutil.rmtree(directory)


def _measure_hash_search(bench: BenchmarkRunner, paths: list[Path]) -> None:
    """Search hashes with the bit covariance of real images, and planted pairs within the match distance."""
    real_hashes = compute_fingerprints([path.read_bytes() for path in paths])["phash"].to_numpy()
    bits = np.unpackbits(real_hashes.view(np.uint8)).reshape(-1, 64) - 0.5
    cholesky = np.linalg.cholesky(np.cov(bits.T) + 1e-6 * np.eye(64)).T.astype(np.float32)
    generator = np.random.default_rng(0)
    for hash_count, max_seconds in ((1_000_000, 10), (9_000_000, 300)):
        batches = (
            generator.standard_normal((20_000, 64), np.float32) @ cholesky
            for _ in range(hash_count // 20_000)
        )
        hashes = np.concatenate(
            [np.packbits(batch + bits.mean(axis=0) > 0).view(np.uint64) for batch in batches]
        )
        flips = np.uint64(1) << generator.integers(
            0, 64, (_PLANTED_PAIR_COUNT, MAX_HAMMING_DISTANCE), np.uint64
        )
        hashes[:_PLANTED_PAIR_COUNT] = hashes[-_PLANTED_PAIR_COUNT:] ^ np.bitwise_or.reduce(flips, axis=1)
        np.save(path := bench.scratch_directory / "hashes.npy", hashes)
        code = f"print((find_hash_matches(hashes)[:{_PLANTED_PAIR_COUNT}] >= 0).sum())"
        timing = bench.time_python(code, _HASH_SEARCH_SETUP.format(path=str(path)))
        match_count = int(timing.stdout.split()[0])
        measured = f"{timing}; {match_count:,} of {_PLANTED_PAIR_COUNT:,} planted pairs matched"
        passed = timing.seconds < max_seconds and match_count >= 0.99 * _PLANTED_PAIR_COUNT
        bench.record_result(f"Matching {hash_count:,} hashes", measured, f"under {max_seconds} s", passed)


def _measure_duplicate_detection(bench: BenchmarkRunner, paths: list[Path]) -> None:
    (directory := bench.scratch_directory / "duplicates").mkdir()
    for path in paths:
        shutil.copy(path, directory / f"{path.stem}-a.jpg")
        with Image.open(path) as image:
            image.resize((image.width // 2, image.height // 2)).save(directory / f"{path.stem}-half.jpg")
            image.save(directory / f"{path.stem}-q40.jpg", quality=40)
    timing = bench.time_cli("enrich", "images", directory, "--exact-copies", "-o", bench.output_path)
    pairs = vd.load(bench.output_path).images.select("image_id", "copy_of").drop_nulls().collect().rows()
    match_count = sum(id != copy_of and copy_of == id.rpartition("-")[0] + "-a.jpg" for id, copy_of in pairs)
    false_match_count = sum(id.rpartition("-")[0] != copy_of.rpartition("-")[0] for id, copy_of in pairs)
    bench.record_result(
        f"Copies of {len(paths)} COCO images at half size and at JPEG quality 40",
        f"{match_count} of {2 * len(paths)} detected, {false_match_count} false matches ({timing})",
        "at least 99%, no false match",
        match_count >= 0.99 * 2 * len(paths) and not false_match_count,
    )


def _measure_scene_text_steps(bench: BenchmarkRunner, paths: list[Path]) -> None:
    (single_image_directory := bench.scratch_directory / "single-image").mkdir()
    shutil.copy(paths[0], single_image_directory)
    bench.time_step("enrich images", small=single_image_directory, full=None, real=paths[0].parent)
    scene_text_directory = bench.data_directory / "scene_text" / "mmocr_toy" / "test"
    bench.time_step("enrich ocr", small=None, full=None, real=scene_text_directory)
    textvqa = bench.data_directory / "textvqa"
    data = vd.load(textvqa / "TextVQA_0.5.1_val.json.gz", textvqa / "ocr" / "val_ocr_tokens.json")
    bench.time_step(
        "sample ocr-weighted",
        small=_save_image_pool(bench, data, 100),
        full=_save_image_pool(bench, data, 1_000_000),
        real=_save_dataset(bench, data, "textvqa-pool"),
    )


def _measure_counting_steps(bench: BenchmarkRunner) -> None:
    sources = {size: bench.ensure_dataset(size) for size in ("small", "full")}
    sources["real"] = bench.ensure_dataset("sample")
    bench.time_step("derive counting", **sources)
    counting_sources = {
        size: _save_dataset(bench, vd.derive.counting(vd.load(path)), f"counting-{size}")
        for size, path in sources.items()
    }
    bench.time_step("split counting", **counting_sources)
    # The small input has too few counting questions to downsample.
    bench.time_step("split odd-even", **counting_sources | {"small": None})
    data = vd.load(bench.data_directory / "coco" / "coco_mini" / "annotations" / "instances_train2017.json")
    bench.time_step(
        "derive counting-questions",
        small=_save_image_pool(bench, data, 20),
        full=_save_image_pool(bench, data, 123_287),
        real=_save_dataset(bench, data, "coco-pool"),
    )


def _save_image_pool(bench: BenchmarkRunner, data: vd.Dataset, image_count: int) -> Path:
    """Save `image_count` images that repeat the classes, tokens and objects of `data`, with no questions."""
    columns = pl.selectors.by_name("classes", "ocr_tokens", "objects", "exhaustive", require_all=False)
    images = data.images.select(columns).collect()
    images = images[np.arange(image_count) % len(images)]
    images = images.with_columns(image_id=pl.int_range(image_count).cast(pl.String))
    return _save_dataset(bench, vd.Dataset(data.questions.clear(), images.lazy()), f"pool-{image_count}")


def _save_dataset(bench: BenchmarkRunner, data: vd.Dataset, name: str) -> Path:
    data.save(bench.scratch_directory / name)
    return bench.scratch_directory / name
