"""Importing generic tables and a real dataset, against `datasets.load_dataset`."""

import gzip
from pathlib import Path

import polars as pl

import vqadata as vd
from benchmarks.harness import BenchmarkRunner


def run_benchmarks(bench: BenchmarkRunner) -> None:
    data = vd.load(*bench.get_vqa_files("full"))
    rows = data.select("question_id", "image_id", "question", "answers", "answer")
    paths = {suffix: bench.scratch_directory / f"table.{suffix}" for suffix in ("csv", "jsonl", "parquet")}
    answers_json = pl.struct("answers").struct.json_encode().str.slice(len('{"answers":')).str.head(-1)
    rows.with_columns(answers_json).write_csv(paths["csv"])
    rows.write_ndjson(paths["jsonl"])
    rows.write_parquet(paths["parquet"])
    for suffix, builder in {"csv": "csv", "jsonl": "json", "parquet": "parquet"}.items():
        _compare_with_datasets(bench, f"a full-size {suffix} table", paths[suffix], builder)

    for file_count in (200, 2000):
        directory = bench.ensure_workload("files", file_count) / "input"
        _compare_with_datasets(bench, f"{file_count:,} small CSV files", directory, "csv")

    textvqa_path = bench.scratch_directory / "TextVQA_0.5.1_val.json"
    compressed = (bench.data_directory / "textvqa" / f"{textvqa_path.name}.gz").read_bytes()
    textvqa_path.write_bytes(gzip.decompress(compressed))
    _compare_with_datasets(bench, "TextVQA's validation set", textvqa_path, "json", field="data")

    small_source = bench.data_directory / "coco" / "tiny_coco" / "annotations"
    bench.time_step("split novel-objects", small=small_source, full=_save_dataset_with_classes(bench))
    bench.check_duration("`formats`", bench.time_cli("formats", repeat=3), 1.5)


def _compare_with_datasets(
    bench: BenchmarkRunner, name: str, path: Path, builder: str, **options: str
) -> None:
    """Both write Arrow files. Only vqadata also validates ids, derives types and hashes its output."""
    pattern = str(path / "*" if path.is_dir() else path)
    code = f"import datasets\ndatasets.load_dataset({builder!r}, data_files={pattern!r}, **{options})"
    timing, reference = bench.time_alternately(
        lambda: bench.time_cli("import", path, "-o", bench.output_path), lambda: bench.time_python(code)
    )
    bench.check_speedup(f"`import` of {name}", timing, "datasets.load_dataset", reference, 2)


def _save_dataset_with_classes(bench: BenchmarkRunner) -> Path:
    """Save the full-size dataset, with each image's classes sampled from real TextVQA images."""
    data, directory = vd.load(bench.ensure_dataset("full")), bench.scratch_directory / "with-classes"
    classes = vd.load(bench.ensure_dataset("real")).images.select("classes").collect().to_series()
    images = data.images.select("image_id").collect()
    images = images.with_columns(classes.sample(len(images), with_replacement=True, seed=0))
    data.with_image_columns(images).save(directory)
    return directory
