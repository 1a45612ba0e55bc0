"""Import, the three main splitters, and related commands."""

import json
from functools import partial
from typing import Any

from benchmarks.harness import FULL_SIZE, BenchmarkRunner

_DATASETS_CODE = """
import datasets
for path, field in zip({paths}, ["questions", "annotations"]):
    datasets.load_dataset("json", data_files=path, field=field)
"""
_PRIOR_SCORE_CODE = """
import vqadata as vd
data = vd.load({source!r})
print(vd.score(data, vd.baseline(data, "prior"), split="test").overall)
"""


def run_benchmarks(bench: BenchmarkRunner) -> None:
    bench.check_duration("`vqadata --help`", bench.time_cli("--help", repeat=3), 0.4)
    _measure_speed(bench)
    _measure_changing_prior_quality(bench)
    _measure_vqa_cp_quality(bench)
    for name in ("split iid", "split vqa-cp", "split changing-prior", "split k-fold"):
        bench.time_step(name)
    query = "SELECT answer, count(*) FROM questions GROUP BY ALL ORDER BY 2 DESC LIMIT 5"
    bench.time_command("sql", f"sql {{source}} --query '{query}'", f"vd.sql(vd.load(source), '{query}')")
    bench.time_command("verify", "verify {source}", "vd.verify(source)")
    code = "vd.build('changing-prior', out, set={'source': source})"
    bench.time_command("build changing-prior", "build changing-prior --set source={source} -o {out}", code)


def _measure_speed(bench: BenchmarkRunner) -> None:
    paths = bench.get_vqa_files("full")
    commands = ["import"], ["split", "changing-prior"], ["split", "changing-prior", "--shift", "max"]
    timers = (partial(bench.time_cli, *command, *paths, "-o", bench.output_path) for command in commands)
    json_load, import_timing, split_timing, max_timing = bench.time_alternately(bench.time_json_load, *timers)
    bench.check_speedup("`import`", import_timing, "`json.load`", json_load, 4)
    reference = bench.time_python(_DATASETS_CODE.format(paths=paths))
    bench.check_speedup("`import`", import_timing, "`datasets.load_dataset`", reference, 15)
    bench.check_memory("`import`", import_timing, max_bytes=1e9)
    bench.check_speedup("`split changing-prior` from JSON", split_timing, "`json.load`", json_load, 1.5)
    bench.check_speedup("The same with `--shift max`", max_timing, "`json.load`", json_load, 2)
    if bench.ten_times:
        paths = bench.get_vqa_files("tenfold")
        tenfold = bench.time_cli("import", *paths, "-o", bench.output_path, repeat=2)
        bench.check_scaling("`import`", import_timing, tenfold)
        tenfold = bench.time_cli("split", "changing-prior", *paths, "-o", bench.output_path, repeat=2)
        bench.check_scaling("`split changing-prior`", split_timing, tenfold)


def _measure_changing_prior_quality(bench: BenchmarkRunner) -> None:
    for pair_paths in ([], [bench.ensure_generated_input("full") / "pairs.json"]):
        name = "`split changing-prior`" + (" with pairs" if pair_paths else "")
        results = _run_splitter(bench, "changing-prior", *pair_paths, "--shift", "max")
        shift, kept, test = results["shift"], results["kept_fraction"], results["test_fraction"]
        measured = f"shift {shift:.3f}, {kept:.0%} kept, test {test:.1%}"
        passed = shift >= 0.36 and kept == 1 and abs(test - 0.33) <= 0.02
        bench.record_result(
            f"{name}, `--shift max`", measured, "at least 0.36, all kept, test 33 ± 2%", passed
        )
        results = _run_splitter(bench, "changing-prior", *pair_paths, "--shift", 0.6)
        shift, kept, test = results["shift"], results["kept_fraction"], results["test_fraction"]
        measured = f"shift {shift:.3f}, {kept:.1%} kept, test {test:.1%}"
        passed = abs(shift - 0.6) <= 0.02 and kept >= 0.89 and abs(test - 0.33) <= 0.02
        bench.record_result(f"{name}, `--shift 0.6`", measured, "at least 89% kept, test 33 ± 2%", passed)


def _measure_vqa_cp_quality(bench: BenchmarkRunner) -> None:
    results = _run_splitter(bench, "vqa-cp")
    source = bench.output_path.rename(bench.scratch_directory / "vqa-cp")
    prior_score = float(bench.time_python(_PRIOR_SCORE_CODE.format(source=str(source))).stdout)
    test_fraction = results["test_fraction"]
    type_gap = 100 * max(abs(train - test) for train, test in results["answer_types"].values())
    measured = f"test {test_fraction:.1%}, answer types within {type_gap:.1f} points, prior {prior_score:.1f}"
    passed = abs(test_fraction - 0.33) <= 0.01 and type_gap <= 3 and prior_score < 15
    bench.record_result("`split vqa-cp`", measured, "33 ± 1%, within 3, under 15", passed)


def _run_splitter(bench: BenchmarkRunner, method: str, *arguments: object) -> dict[str, Any]:
    """Split the full-size input. Return the step's results, plus `kept_fraction` and `test_fraction`."""
    bench.time_cli("split", method, *bench.get_vqa_files("full"), *arguments, "-o", bench.output_path)
    results = json.loads((bench.output_path / "manifest.json").read_text())["steps"][-1]["results"]
    kept_count = sum(results["sizes"].values())
    return results | {
        "kept_fraction": kept_count / FULL_SIZE,
        "test_fraction": results["sizes"]["test"] / kept_count,
    }
