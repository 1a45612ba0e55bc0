import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import datasets
import polars as pl
import pytest
import yaml

import vqadata as vd


def run_task(data, directory, monkeypatch, reply):
    """Call the exported task's functions as lmms-eval does. Return the prompts and the scores by name."""
    vd.export(data, directory, to="lmms-eval")
    monkeypatch.chdir(directory / "lmms_eval")
    spec = importlib.util.spec_from_file_location("functions", "functions.py")
    spec.loader.exec_module(functions := importlib.util.module_from_spec(spec))
    loader = type("Loader", (yaml.SafeLoader,), {})
    loader.add_constructor(
        "!function", lambda _, node: getattr(functions, node.value.removeprefix("functions."))
    )
    task = yaml.load(Path("vqadata_test.yaml").read_text(), loader)
    docs = datasets.load_dataset(task["dataset_path"], split=task["test_split"], **task["dataset_kwargs"])
    assert task["doc_to_visual"](docs[0])[0].mode == "RGB"
    results = [task["process_results"](doc, [reply]) for doc in docs]
    scores = {
        each["metric"]: each["aggregation"]([r[each["metric"]] for r in results])
        for each in task["metric_list"]
    }
    return [task["doc_to_text"](doc) for doc in docs], scores


@pytest.fixture
def image(demo):
    return next(demo.pictures(["scene00000"])).read()


def test_a_gqa_task_has_hints_counts_balanced_rows_and_can_ignore_case(image, tmp_path, monkeypatch):
    rows = {
        "question": ["a?", "b?", "c?"],
        "answer": ["yes", "no", "no"],
        "is_balanced": [True, False, False],
    }
    data = vd.load(pl.DataFrame(rows | {"hint": "Look.", "image": [image] * 3}), as_split="test")
    prompts, scores = run_task(data.with_metadata(metric="gqa"), tmp_path / "hub", monkeypatch, "Yes")
    assert prompts[0].startswith("Look.\na?\n")
    assert scores == {"score": 0, "normalised_score": 100}


def test_a_box_task_asks_for_the_box_that_it_scores(image, tmp_path, monkeypatch):
    rows = [{"question": "the dog", "answer": "[1, 2, 30, 40]", "box": [1, 2, 30, 40], "image": image}]
    data = vd.load(pl.DataFrame(rows), as_split="test").with_metadata(metric="iou")
    prompts, scores = run_task(data, tmp_path / "hub", monkeypatch, "[1, 2, 30, 40]")
    assert "[x, y, width, height]" in prompts[0]
    assert scores == {"score": 100}


@pytest.mark.full
def test_the_real_lmms_eval_gets_the_figure_of_vqadata_score(scenes, tmp_path):
    python = os.environ.get("VQADATA_LMMS_EVAL_PYTHON", sys.executable)
    if python == sys.executable and not importlib.util.find_spec("lmms_eval"):
        pytest.skip("lmms-eval is absent; install the extra, or set VQADATA_LMMS_EVAL_PYTHON")
    vd.export(scenes, tmp_path / "hub", to="lmms-eval")
    arguments = "--model dummy --model_args response=yes --include_path hub/lmms_eval --tasks vqadata_test"
    environment = os.environ | {
        "HF_HOME": str(tmp_path / "cache"),
        "HF_HUB_OFFLINE": "1",
        "WANDB_MODE": "disabled",
    }
    command = [os.path.abspath(python), "-m", "lmms_eval", *arguments.split(), "--output_path", "results"]  # noqa: PTH100
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    paths = list(tmp_path.glob("results/**/*results.json"))
    assert paths, run.stdout + run.stderr  # lmms-eval exits with 0 after an error
    ids = scenes.to_polars("test")["question_id"]
    expected = vd.score(scenes, dict.fromkeys(ids, "yes")).overall
    assert (
        0
        < expected
        == pytest.approx(json.loads(paths[0].read_text())["results"]["vqadata_test"]["score,none"])
    )
