"""`score` on long free-text replies, and the agreement of extraction with published scores."""

import gzip
import json
import time
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

import vqadata as vd
from benchmarks.harness import BenchmarkRunner
from vqadata.metrics.scorer import Scorer

_ROW_COUNT = 20_000
# Each is repeated to fill a reply, and starts a match of some pattern without completing it.
_ADVERSARIAL_FRAGMENTS = (
    " ", "1", "1,", "(A), ", "not ", "answer is ", "\\boxed{", "\\text{", "<think", "**", "wait, ", "A. x\n",
    "that is not ", "9^", "是",
)  # fmt: skip


def run_benchmarks(bench: BenchmarkRunner) -> None:
    _measure_long_answers(bench)
    _measure_reasoning_replies(bench)
    _measure_adversarial_replies(bench)
    _measure_agreement(bench)


def _list_arguments(bench: BenchmarkRunner, shape: str, row_count: int) -> list[object]:
    directory = bench.ensure_workload(shape, row_count)
    return ["score", directory / "questions.jsonl", "--predictions", directory / "predictions.jsonl"]


def _measure_long_answers(bench: BenchmarkRunner) -> None:
    arguments = _list_arguments(bench, "instruct", _ROW_COUNT)
    timing, reference = bench.time_cli(*arguments, repeat=3), bench.time_release(*arguments)
    bench.check_speedup("`score`, 20,000 answers of 1 KB", timing, "release 0.1.0", reference, 6)


def _measure_reasoning_replies(bench: BenchmarkRunner) -> None:
    small_arguments, arguments = (_list_arguments(bench, "reasoning", _ROW_COUNT // n) for n in (10, 1))
    small, large = bench.time_alternately(
        *(partial(bench.time_cli, *each) for each in (small_arguments, arguments))
    )
    name = "`score`, 20,000 replies of 4 KB"
    if bench.ten_times:
        reference_name, reference = "release 0.1.0", bench.time_release(*arguments)
    else:  # the release takes minutes for all rows
        sample = bench.time_release(*small_arguments)
        reference_name = "release 0.1.0, extrapolated from 2,000 replies"
        reference = replace(sample, seconds=10 * sample.seconds)
    bench.check_speedup(name, large, reference_name, reference, 20)
    ratio = large.seconds / small.seconds
    bench.record_result(f"{name}, against 2,000", f"{ratio:.1f} times as long", "at most 12", ratio <= 12)


def _measure_adversarial_replies(bench: BenchmarkRunner) -> None:
    rows = {"question": ["Is it red?"] * 4, "answer": ["red", "yes", "12", "blue"]}
    rows_with_choices = pl.DataFrame({**rows, "choices": [["red", "blue"], None, None, None]})
    scorer = Scorer(vd.load(rows_with_choices.with_row_index("question_id")))

    def time_extraction(fragment: str, length: int) -> float:
        replies = pl.Series([f"x {fragment * (length // len(fragment))} x"] * 4)
        start = time.process_time()
        scorer.extract_answers(replies)
        return time.process_time() - start

    time_extraction("x", 10)  # imports and compiles the patterns
    ratio = max(
        time_extraction(each, 200_000) / time_extraction(each, 20_000) for each in _ADVERSARIAL_FRAGMENTS
    )
    name = "Extraction from repetitive replies, 200 KB against 20 KB, worst case"
    bench.record_result(name, f"{ratio:.1f} times as long", "at most 12", ratio <= 12)


def _measure_agreement(bench: BenchmarkRunner) -> None:
    directory = bench.data_directory / "vlm_benchmarks"
    data, differences = vd.load(directory / "mathvista" / "testmini.json.gz"), []
    for path in sorted((directory / "mathvista" / "outputs").iterdir()):
        scores_path = directory / "mathvista" / "scores" / path.name.replace("output_", "scores_")
        published = float(json.loads(gzip.decompress(scores_path.read_bytes()))["average"]["accuracy"])
        differences.append(vd.score(data, path, columns={"answer": "response"}).overall - published)
    mean = float(np.abs(differences).mean())
    bench.record_result(
        "MathVista from raw replies, 11 runs", f"{mean:.2f} points apart", "at most 1.5", mean <= 1.5
    )
    runs = {
        "MMMU": (sorted(directory.glob("mmmu/example_outputs/qwen_vl/*/output.json")), 36.11),
        "MMMU-Pro standard": (sorted(directory.glob("mmmu_pro/*standard*")), 40.12),
        "MMMU-Pro vision": (sorted(directory.glob("mmmu_pro/*vision*")), 50.06),
    }
    for name, (paths, published) in runs.items():
        overall = vd.score(vd.load(*paths), paths).overall
        is_close = abs(overall - published) <= 1
        bench.record_result(
            f"{name} from raw replies", f"{overall:.2f}", f"within 1 of {published}", is_close
        )
