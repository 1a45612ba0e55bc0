"""Filtering against blind baselines and models' predictions: its speed, and what other models still score."""

import vqadata as vd
from benchmarks.harness import BenchmarkRunner
from tests.option_classifiers import measure_gains_over_chance

_BENCHMARKS = {"SugarCrepe": "sugarcrepe", "MMBench": "mmbench/llava-v1.5-13b.xlsx"}


def run_benchmarks(bench: BenchmarkRunner) -> None:
    _measure_debiasing(bench)
    _measure_blind_proof(bench)
    _measure_model_filter(bench)


def _measure_debiasing(bench: BenchmarkRunner) -> None:
    for name, path in _BENCHMARKS.items():
        data = vd.build("debias-benchmark", set={"source": bench.data_directory / "vlm_benchmarks" / path})
        gains = measure_gains_over_chance(data).values()
        kept_fraction = data.results["kept"] / data.results["rows"]
        measured = f"{min(gains):+.1f} to {max(gains):+.1f} points; kept {kept_fraction:.1%}"
        label = f"`debias-benchmark` on {name}: four other options-only classifiers"
        bench.record_result(label, measured, "within 3 points of chance", max(map(abs, gains)) <= 3)


def _measure_blind_proof(bench: BenchmarkRunner) -> None:
    results = vd.build("blind-proof", set={"source": bench.sample_path}).results
    score = results["blind_score"]["details"]["after"]
    value, floor = score["scores"]["question-only"], score["floor"]
    measured = f"{value:.1f}, floor {floor:.1f}; kept {results['kept'] / results['rows']:.1%} of test"
    label = "`blind-proof` on the VQA v2 sample: question-only"
    bench.record_result(label, measured, "within 2 points of the floor", value <= floor + 2)


def _measure_model_filter(bench: BenchmarkRunner) -> None:
    directory = bench.data_directory / "vlm_benchmarks" / "mathvista"
    source = directory / "testmini.json.gz"
    *runs, held_out = (directory / "outputs" / f"output_{n}.json.gz" for n in ("chatgpt", "claude", "gpt4"))
    arguments = ("--blind-predictions", *runs, "--max-correct", 0, "-o", bench.output_path)
    timing = bench.time_cli("balance", "blind", source, *arguments)
    before, after = (vd.score(vd.load(each), held_out).overall for each in (source, bench.output_path))
    label = "`balance blind --blind-predictions` on MathVista"
    bench.record_result(
        f"{label}: blind GPT-4", f"{before:.1f} to {after:.1f}", "halved", after <= before / 2
    )
    bench.check_duration(label, timing, 3)
