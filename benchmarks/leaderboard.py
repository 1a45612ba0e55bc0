"""`leaderboard`, `enrich item-statistics` and `sample representative`."""

import polars as pl

import vqadata as vd
from benchmarks.harness import BenchmarkRunner

_MODEL_ANSWERS = ("yes", "no", "2", "white")


def run_benchmarks(bench: BenchmarkRunner) -> None:
    _measure_blink(bench)
    _time_commands(bench)


def _measure_blink(bench: BenchmarkRunner) -> None:
    directory = bench.data_directory / "vlm_benchmarks" / "blink"
    key, predictions = directory / "val_answers.json.gz", directory / "predictions"
    score, leaderboard = bench.time_alternately(
        lambda: bench.time_cli("score", key, "--predictions", predictions / "GPT4o.json.gz"),
        lambda: bench.time_cli("leaderboard", key, "--predictions", predictions),
    )
    ratio = leaderboard.seconds / score.seconds
    measured = f"{ratio:.2f} times as long as one `score` ({leaderboard}; {score})"
    bench.record_result("`leaderboard` of BLINK's 19 models", measured, "under 2", ratio < 2)

    data = vd.enrich.item_statistics(vd.load(key), predictions=predictions)
    results = vd.sample.representative(data, fraction=0.2).results
    error, tau = (results["representative"][name] for name in ("mean_absolute_error", "kendall_tau"))
    name, random = "20% of BLINK, on held-out models", results["random"]
    measured = f"{error:.2f} points; a random subset {random['mean_absolute_error']:.2f}"
    bench.record_result(f"{name}, mean absolute error", measured, "at most 1.7", error <= 1.7)
    measured = f"{tau:.2f}; a random subset {random['kendall_tau']:.2f}"
    bench.record_result(f"{name}, Kendall's tau", measured, "at least 0.75", tau >= 0.75)


def _time_commands(bench: BenchmarkRunner) -> None:
    """Time each command with four constant models, on 100 questions and on the 32,723 of the sample."""
    sources, enriched = {}, {}
    for size, files in {"small": bench.get_vqa_files("small"), "real": [bench.sample_path]}.items():
        sources[size], enriched[size] = (
            bench.scratch_directory / f"{name}-{size}" for name in ("rows", "items")
        )
        (data := vd.load(*files)).save(sources[size])
        (directory := sources[size].with_suffix(".models")).mkdir()
        for answer in _MODEL_ANSWERS:
            data.select("question_id", answer=pl.lit(answer)).write_json(directory / f"{answer}.json")
        vd.enrich.item_statistics(data, predictions=directory).save(enriched[size])
    option, argument = "--predictions {source}.models", "predictions=source + '.models'"
    commands = {
        "leaderboard": (f"{option} --html {{out}}", f"vd.leaderboard(vd.load(source), {argument}).to_html()"),
        "enrich item-statistics": (
            f"{option} -o {{out}}",
            f"vd.enrich.item_statistics(vd.load(source), {argument}).save(out)",
        ),
    }
    for name, (arguments, code) in commands.items():
        bench.time_command(name, f"{name} {{source}} {arguments}", code, full=None, **sources)
    command = "sample representative {source} --fraction 0.2 -o {out}"
    code = "vd.sample.representative(vd.load(source), fraction=0.2).save(out)"
    bench.time_command("sample representative", command, code, full=None, **enriched)
