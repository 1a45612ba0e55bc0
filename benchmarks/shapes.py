"""Data that is shaped unlike VQA v2, against release 0.1.0."""

from functools import partial

from benchmarks.harness import BenchmarkRunner

#: Workload, its size and description, the command, and the required speedup.
_CASES = [
    ("instruct", 20_000, "rows with 1 KB answers", ("split", "changing-prior"), 6),
    ("instruct", 20_000, "rows with 1 KB answers", ("audit",), 6),
    ("types", 50_000, "question types", ("audit",), 3),
]


def run_benchmarks(bench: BenchmarkRunner) -> None:
    for shape, count, description, command, min_speedup in _CASES:
        output = ("-o", bench.output_path) if command[0] == "split" else ()
        small, large = (
            bench.ensure_workload(shape, size) / "questions.jsonl" for size in (count // 10, count)
        )
        timers = (partial(timer, *command, large, *output) for timer in (bench.time_cli, bench.time_release))
        timing, reference = bench.time_alternately(*timers)
        name = f"`{' '.join(command)}`, {count:,} {description}"
        bench.check_speedup(name, timing, "release 0.1.0", reference, min_speedup)
        ratio = timing.seconds / bench.time_cli(*command, small, *output).seconds
        bench.record_result(
            f"{name}, against a tenth", f"{ratio:.1f} times as long", "at most 12", ratio <= 12
        )
