"""The demo, and the steps that generate new questions."""

import gzip
import json
from pathlib import Path

import polars as pl

import vqadata as vd
from benchmarks.harness import BenchmarkRunner

_LABELS_PATH = Path(__file__).parents[1] / "tests" / "steps" / "data" / "caption_question_model_labels.csv"


def run_benchmarks(bench: BenchmarkRunner) -> None:
    bench.check_duration("`demo`", bench.time_cli("demo", "-o", bench.output_path, repeat=2), 20)
    _measure_scene_questions(bench)
    _measure_quality(bench)
    captions_path = bench.data_directory / "coco" / "coco_mini" / "annotations" / "captions_val2017.json"
    for name in ("derive caption-questions", "derive blanks"):
        bench.time_step(name, small=captions_path, full=None, real=bench.data_directory / "karpathy")
    for name in ("derive choices", "derive counterfactuals", "enrich answer-groups"):
        bench.time_step(name)
    explanations_path = bench.data_directory / "vqa_x" / "textual"
    bench.time_command(
        "derive explanations",
        f"derive explanations {{source}} --explanations '{explanations_path}' -o {{out}}",
        f"vd.derive.explanations(vd.load(source), explanations={str(explanations_path)!r}).save(out)",
        small=None,
        full=None,
        real=bench.ensure_dataset("sample"),
    )


def _measure_scene_questions(bench: BenchmarkRunner) -> None:
    directory = bench.data_directory / "clevr" / "scenes"
    timing = bench.time_cli("derive", "scene-questions", directory, "-o", bench.output_path)
    data = vd.load(bench.output_path)
    name = "`derive scene-questions` on 1,500 CLEVR scenes"
    passed = len(data) >= 15_000 and timing.seconds < 20
    bench.record_result(name, f"{len(data):,} questions, {timing}", "15,000 in under 20 s", passed)
    max_gain = _compute_gains_over_chance(data).abs().max()
    measured = f"at most {max_gain:.1f} points from a template's chance"
    bench.record_result(f"{name}, question-only on validation", measured, "within 3", max_gain <= 3)
    gains = _compute_gains_over_chance(data.where(pl.col("split") == "train"))
    measured = f"{gains.mean():+.1f} points on average, {gains.min():+.1f} to {gains.max():+.1f} by template"
    name += ", question-only cross-validated in train"
    bench.record_result(name, measured, "average within 3", abs(gains.mean()) <= 3)

    document = json.loads(gzip.decompress((directory / "CLEVR_train_scenes_1000.json.gz").read_bytes()))
    small_path = bench.scratch_directory / "scenes.json"
    small_path.write_text(json.dumps(document | {"scenes": document["scenes"][:10]}))
    bench.time_step("derive scene-questions", small=small_path, full=None, real=directory)


def _compute_gains_over_chance(data: vd.Dataset) -> pl.Series:
    """Return question-only accuracy minus chance, in points, for each template."""
    rows = data.select("question_id", "template", "answer")
    rows = rows.join(vd.baseline(data, "question-only"), on="question_id", suffix="_predicted")
    gain = (pl.col("answer") == pl.col("answer_predicted")).mean() - 1 / pl.col("answer").n_unique()
    return rows.group_by("template").agg(gain=100 * gain)["gain"]


def _measure_quality(bench: BenchmarkRunner) -> None:
    data = vd.derive.choices(vd.load(bench.sample_path))
    score = vd.score(data, vd.baseline(data, "choices-only")).overall
    name = "`derive choices` on the VQA v2 sample, choices-only"
    bench.record_result(name, f"{score:.1f} on {len(data):,} questions", "25 ± 3", abs(score - 25) <= 3)
    good_count = int((pl.read_csv(_LABELS_PATH)["label"] == "good").sum())
    name = "`derive caption-questions`, grammatical and correctly answered"
    bench.record_result(name, f"{good_count} of 100 (stored model labels)", "at least 85", good_count >= 85)
