"""Growing a changing-prior split over several releases, and `diff`."""

import numpy as np
import polars as pl

import vqadata as vd
from benchmarks.harness import BenchmarkRunner
from vqadata.baselines.strongest import measure_blind_score
from vqadata.core.hashing import uniform
from vqadata.formats.corrections import write_corrections
from vqadata.steps.step import suspend_evaluation


def run_benchmarks(bench: BenchmarkRunner) -> None:
    _measure_growth(bench)
    _measure_diff(bench)


def grow_in_releases(data: vd.Dataset, column: str, seed: int = 0) -> vd.Dataset:
    """Split a random 80% of the values of `column`, and add the others in four releases."""
    draws = uniform(data.select(column).to_series(), seed, "release")
    releases = pl.Series(np.searchsorted([0.8, 0.85, 0.9, 0.95], draws))
    with suspend_evaluation():
        version = vd.split.changing_prior(data.where(releases == 0), seed=seed)
        for release in range(1, 5):
            version = vd.split.extend(data.where(releases == release), base=version, seed=seed)
    return version


def _measure_growth(bench: BenchmarkRunner) -> None:
    data = vd.load(bench.sample_path)
    fresh_score = vd.split.changing_prior(data).results["blind_score"]["after"]
    for name, column in {"new images": "image_id", "new questions on any image": "question_id"}.items():
        grown = grow_in_releases(data, column)
        score = measure_blind_score(grown).value
        measured = (
            f"{score:.1f} (fresh split {fresh_score:.1f}), test {grown.splits['test'] / len(grown):.1%}"
        )
        bench.record_result(
            f"Blind score after growth by {name}", measured, "within 1", score <= fresh_score + 1
        )


def _measure_diff(bench: BenchmarkRunner) -> None:
    for size in ("small", "full"):
        old, new = bench.ensure_dataset(size), bench.scratch_directory / f"corrected-{size}"
        rows = vd.load(old).select("question_id", answer=pl.lit("corrected")).gather_every(100)
        write_corrections(rows, path := bench.scratch_directory / "corrections.csv")
        print(
            f"     clean corrections, {size}:",
            bench.time_cli("clean", "corrections", old, "--corrections", path, "-o", new),
        )
        timing = bench.time_cli("diff", old, new, "--json", bench.output_path, repeat=3)
        python_timing = bench.time_python(
            f"vd.diff({str(old)!r}, {str(new)!r})", "import vqadata as vd\nvd.diff\n"
        )
        if size == "small":
            bench.check_duration("`diff`, small input", timing, 1.5)
            continue
        bench.check_speedup("`diff`", timing, "`json.load`", bench.json_load_timing, 4)
        bench.check_speedup("`vd.diff`", python_timing, "`json.load`", bench.json_load_timing, 4)
