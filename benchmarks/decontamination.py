"""`clean contamination` on a training mix with planted benchmark rows, against the mix's `import`."""

import json
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

import vqadata as vd
from benchmarks.harness import BenchmarkRunner

_CONVERSATION_COUNTS = (600, 600_000)
_PLANTED_INTERVAL = 100
_BENCHMARK_FILE = "gqa/testdev_flat/blip2_vqa.json.gz"
_IMAGE_PATHS = ("gqa/images/{}.jpg", "{}", "data\\eval\\{}.PNG", "https://example.org/{}.jpeg?size=large")
_PROMPTS = (
    "{}\nAnswer the question using a single word or phrase.",
    "Question: {} Short answer:",
    "{}\nA. yes\nB. no\nAnswer with the option's letter from the given choices directly.",
    "Look closely. {} Keep it brief.",
)


def run_benchmarks(bench: BenchmarkRunner) -> None:
    for conversation_count in _CONVERSATION_COUNTS:
        measure_mix(bench, conversation_count)
    bench.time_step("clean duplicates")


def measure_mix(bench: BenchmarkRunner, conversation_count: int, repeat: int = 1) -> None:
    benchmark_path, mix_path = bench.data_directory / _BENCHMARK_FILE, bench.scratch_directory / "mix.jsonl"
    _write_mix(mix_path, vd.load(benchmark_path).to_polars(), conversation_count)
    command = ("clean", "contamination", mix_path, "--against", benchmark_path, "-o", bench.output_path)
    name = f"`clean contamination` of {conversation_count:,} conversations"
    reference, timing = bench.time_alternately(
        lambda: bench.time_cli("import", mix_path, "-o", bench.output_path),
        lambda: bench.time_cli(*command),
        repeat=repeat,
    )
    ratio = timing.seconds / reference.seconds
    bench.record_result(name, f"{ratio:.2f} times its `import` ({timing}; {reference})", "under 2", ratio < 2)
    _check_dropped_rows(bench, name)
    bench.time_cli(*command, "--by", "question")
    _check_dropped_rows(bench, f"{name}, by question")


def _check_dropped_rows(bench: BenchmarkRunner, name: str) -> None:
    cleaned = vd.load(bench.output_path)
    is_planted = pl.col("question_id").str.starts_with("planted")
    missed_count, dropped = cleaned.select(is_planted.sum()).item(), cleaned.dropped
    extra_count = len(dropped.filter(~is_planted))
    measured = f"{len(dropped):,} rows dropped, {missed_count:,} missed, {extra_count:,} not planted"
    bench.record_result(name, measured, "exactly the planted rows", not missed_count and not extra_count)


def _write_mix(path: Path, benchmark: pl.DataFrame, conversation_count: int) -> None:
    with path.open("w") as file:
        file.writelines(json.dumps(record) + "\n" for record in _iter_records(benchmark, conversation_count))


def _iter_records(benchmark: pl.DataFrame, conversation_count: int) -> Iterator[dict[str, Any]]:
    """Yield conversations of benchmark questions. Only a planted one has a question's own image."""
    generator, rows = random.Random(1), benchmark.select("image_id", "question", "answer").rows()
    for index in range(conversation_count):
        turns = generator.choices(rows, k=generator.choice([1, 1, 2, 3, 5, 8]))
        record_id = f"other{index}"
        image = generator.choice(
            [f"coco/train2017/{index:012}.jpg", f"gqa/images/{index}.jpg", f"ocr/{index}.png"]
        )
        if index % _PLANTED_INTERVAL == 0:
            record_id, image = (
                f"planted{index}",
                generator.choice(_IMAGE_PATHS).format(generator.choice(turns)[0]),
            )
        messages = []
        for number, (_, question, answer) in enumerate(turns):
            prompt = ("" if number else "<image>\n") + generator.choice(_PROMPTS).format(question)
            messages += [{"from": "human", "value": prompt}, {"from": "gpt", "value": answer}]
        yield {"id": record_id, "image": image, "conversations": messages}
