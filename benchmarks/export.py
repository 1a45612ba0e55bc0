"""Exports: images against `datasets`, VQA files against `json.dumps`, and the probes."""

import csv
import os
from itertools import cycle, islice
from pathlib import Path

import vqadata as vd
from benchmarks.harness import BenchmarkRunner

_QUESTIONS_PER_IMAGE = 5
_DATASETS_NAME = "datasets' embed and `to_parquet`"
# The work that `push_to_hub` does for each shard.
_DATASETS_SETUP = """
import datasets
from datasets.table import embed_table_storage
datasets.disable_progress_bars()
rows = datasets.Dataset.from_csv({table!r}).cast_column("image", datasets.Image())
"""
_DATASETS_CODE = """
embedded = rows.with_format("arrow").map(embed_table_storage, batched=True, keep_in_memory=True)
embedded.to_parquet({out!r})
"""
_EXPORT_SETUP = """
import vqadata as vd, vqadata.exporters.export, vqadata.hub.repository
data = vd.load({table!r}, images={images!r})
"""
_SHARDS_CODE = """
from pathlib import Path
from vqadata.exporters.image_files import open_image_bytes
from vqadata.hub.shards import write_shards
(directory := Path({out!r})).mkdir()
with open_image_bytes(data, directory, enabled=True) as reader:
    write_shards(data, directory, reader)
"""
_JSON_SETUP = """
import json
documents = [json.load(open(path)) for path in {paths}]
"""
_JSON_CODE = "for document in documents: open({out!r}, 'w').write(json.dumps(document))"
_PROBE_CODE = """
import vqadata as vd
from vqadata.bias import probes
data = vd.enrich.embeddings(vd.demo(), model="builtin")
multimodal = data.select("question_id").with_columns(answer=probes.predict(data, "question-and-image"))
for predictions in vd.baseline(data, "question-only"), multimodal.drop_nulls():
    print(vd.score(data, predictions, split="test").overall)
"""


def run_benchmarks(bench: BenchmarkRunner) -> None:
    os.environ.setdefault("VQADATA_KEY", "a key that only the benchmarks use")
    _measure_image_export(bench)
    if bench.ten_times:
        _measure_large_export_memory(bench)
    _measure_formats(bench)
    _measure_probe_gain(bench)


def _measure_formats(bench: BenchmarkRunner) -> None:
    timings = {}
    for to in ("hub", "vqa", "jsonl", "llava", "training"):
        option, keyword = (" --min-count 1", ", min_count=1") if to == "training" else ("", "")
        timings[to] = bench.time_command(
            f"export --to {to}",
            f"export {{source}} --to {to} -o {{out}}{option}",
            f"vd.export(vd.load(source), out, to={to!r}{keyword})",
        )["full"]
    setup = _JSON_SETUP.format(paths=bench.get_vqa_files("full"))
    reference = bench.time_python(_JSON_CODE.format(out=str(bench.output_path)), setup)
    bench.check_speedup(
        "`export --to vqa`", timings["vqa"], "`json.dumps` of records in memory", reference, 2
    )
    arguments = ("export", bench.ensure_dataset("full"), "--to", "hub", "--hide-answers", "test")
    hidden = bench.time_cli(*arguments, "-o", bench.output_path)
    bench.check_duration("`export --to hub --hide-answers test`", hidden, 1.5 * timings["hub"].seconds)
    code = "vd.push(source, 'owner/name', dry_run=True)"
    bench.time_command("push --dry-run", "push {source} owner/name --dry-run", code, full=None)
    for to in ("hub", "vqa") if bench.ten_times else ():
        tenfold = bench.time_cli(
            "export", bench.ensure_dataset("tenfold"), "--to", to, "-o", bench.output_path
        )
        bench.check_scaling(f"`export --to {to}`", timings[to], tenfold)


def _measure_image_export(bench: BenchmarkRunner) -> None:
    """Time the Hub export with and without its audit and card, a fixed cost that `datasets` does not have."""
    out, coco_count = str(bench.output_path), len(_list_coco_images(bench))
    for image_count in (coco_count, 4 * coco_count):
        table, images = _write_image_table(bench, image_count)
        name = f"Hub export of {image_count:,} COCO images, five questions each"
        reference = bench.time_python(
            _DATASETS_CODE.format(out=out), _DATASETS_SETUP.format(table=str(table)), 3
        )
        setup = _EXPORT_SETUP.format(table=str(table), images=str(images))
        timing = bench.time_python(_SHARDS_CODE.format(out=out), setup, repeat=3)
        bench.check_speedup(f"{name}, without the card", timing, _DATASETS_NAME, reference, 5)
        timing = bench.time_python(f"vd.export(data, {out!r}, to='hub')", setup, repeat=3)
        bench.check_speedup(name, timing, _DATASETS_NAME, reference, 5)
    output_bytes = sum(path.stat().st_size for path in bench.output_path.rglob("*") if path.is_file())
    ratio = output_bytes / sum(path.stat().st_size for path in images.iterdir())
    bench.record_result(f"{name}, size", f"{ratio:.3f} times the images", "at most 1.2", ratio <= 1.2)


def _measure_large_export_memory(bench: BenchmarkRunner) -> None:
    paths = _list_coco_images(bench)
    image_count = int(10e9 * len(paths) / sum(path.stat().st_size for path in paths)) + len(paths)
    table, images = _write_image_table(bench, image_count)
    timing = bench.time_cli("export", table, "--images", images, "--to", "hub", "-o", bench.output_path)
    bench.check_memory(f"Hub export of 10 GB of images ({timing.seconds:.0f} s)", timing, max_bytes=1e9)


def _measure_probe_gain(bench: BenchmarkRunner) -> None:
    blind_score, multimodal_score = map(float, bench.time_python(_PROBE_CODE).stdout.split())
    gain = multimodal_score - blind_score
    measured = f"{gain:.1f} points ({multimodal_score:.1f} against {blind_score:.1f})"
    bench.record_result(
        "Multimodal probe over question-only, demo's test split", measured, "at least 15", gain >= 15
    )


def _list_coco_images(bench: BenchmarkRunner) -> list[Path]:
    return sorted((bench.data_directory / "coco").rglob("*.jpg"))


def _write_image_table(bench: BenchmarkRunner, image_count: int) -> tuple[Path, Path]:
    """Write `image_count` symlinks to COCO images and a CSV of real questions. Return (CSV, directory)."""
    (directory := bench.scratch_directory / f"export-{image_count}" / "images").mkdir(parents=True)
    questions = cycle(vd.load(bench.sample_path).select("question", "answer").rows())
    with (table := directory.with_name("questions.csv")).open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["image", "question", "answer"])
        for index, original in enumerate(islice(cycle(_list_coco_images(bench)), image_count)):
            (link := directory / f"{index}.jpg").symlink_to(original.resolve())
            writer.writerows([link, *row] for row in islice(questions, _QUESTIONS_PER_IMAGE))
    return table, directory
