"""What blind strategies earn on the default changing-prior split, against a random split."""

import numpy as np
import polars as pl

import vqadata as vd
from benchmarks.harness import BenchmarkRunner
from tests.svm import measure_svm_accuracies

#: The search's constants were tuned on the VQA v2 sample alone.
_HELD_OUT_SOURCES = {
    "COCO-QA": "coco_qa/train",
    "TextVQA": "textvqa/TextVQA_0.5.1_val.json.gz",
    "GQA testdev": "gqa/testdev_flat/blip2_vqa.json.gz",
    "xGQA German": "xgqa/de/dev.json.gz",
    "xGQA Korean": "xgqa/ko/dev.json.gz",
}


def run_benchmarks(bench: BenchmarkRunner) -> None:
    _measure_sample(bench)
    for name, path in _HELD_OUT_SOURCES.items():
        data = vd.load(bench.data_directory / path)
        _measure_svm(bench, name, vd.split.changing_prior(data), vd.split.iid(data))
    rows = vd.split.changing_prior(vd.load(*bench.get_vqa_files("full"))).to_polars("test")
    counts = rows.filter(answer_type="yes/no").group_by("question_type", "answer").len()
    best = 100 * counts.group_by("question_type").agg(pl.max("len"))["len"].sum() / counts["len"].sum()
    bench.record_result("Full size: best yes/no guess by type", f"{best:.1f}", "at most 51.5", best <= 51.5)


def _measure_sample(bench: BenchmarkRunner) -> None:
    data = vd.load(bench.sample_path)
    flat, random = vd.split.changing_prior(data), vd.split.iid(data)
    scores = flat.results["blind_score"]
    measured = f"{scores['after']:.1f} (random split {scores['before']:.1f}, floor {scores['floor']:.1f})"
    bench.record_result("VQA v2: blind score", measured, "at most 28.0", scores["after"] <= 28)
    predictions = vd.baseline(flat, "question-only")
    validation, test = (vd.score(flat, predictions, split=name).overall for name in ("validation", "test"))
    name, measured = "VQA v2: question-only", f"{validation:.1f} on validation, {test:.1f} on test"
    bench.record_result(name, measured, "12 apart or more", validation - test >= 12)
    human, random_human = (_compute_human_score(split) for split in (flat, random))
    measured = f"{human:.1f} (random split {random_human:.1f})"
    bench.record_result("VQA v2: human score", measured, "within 3", abs(human - random_human) <= 3)
    _measure_svm(bench, "VQA v2", flat, random)


def _compute_human_score(data: vd.Dataset) -> float:
    rows = data.to_polars("test")["answers"].to_list()
    return 100 * np.mean([min(1, (answers.count(each) - 1) / 3) for answers in rows for each in answers])


def _measure_svm(bench: BenchmarkRunner, name: str, flat: vd.Dataset, random: vd.Dataset) -> None:
    """Record a linear SVM's accuracies, each as "fitted on train / cross-validated within test"."""
    accuracies, references = (np.array(measure_svm_accuracies(data, yes_no=False)) for data in (flat, random))
    measured = "{:.1f} / {:.1f} (random split {:.1f} / {:.1f})".format(*accuracies, *references)
    passed = (accuracies <= 0.4 * references).all()
    bench.record_result(f"{name}: SVM, other rows", measured, "at most 40% of random", passed)
    if row_count := len(flat.to_polars("test").filter(answer_type="yes/no")):
        accuracies = np.array(measure_svm_accuracies(flat, yes_no=True))
        measured = "{:.1f} / {:.1f}".format(*accuracies) + f" on {row_count:,} rows"
        bench.record_result(f"{name}: SVM, yes/no", measured, "50 ± 2", (abs(accuracies - 50) <= 2).all())
