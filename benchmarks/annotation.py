"""A round the size of VQA-Rephrasings on a real Label Studio, and the same commands without a server."""

import itertools
import os
import re
import shutil
from pathlib import Path
from typing import Any
from unittest.mock import patch

import polars as pl

import vqadata as vd
from benchmarks.harness import SIZES, BenchmarkRunner
from vqadata.annotate.studio.client import TOKEN_VARIABLE, URL_VARIABLE, connect_server
from vqadata.annotate.studio.projects import IMPORT_BATCH_SIZE
from vqadata.annotate.studio.server import ServerCredentials, find_running_server, run_server
from vqadata.annotate.workspace import Workspace

_TASK_COUNT = 40_504
_MAX_SECONDS = 120


def run_benchmarks(bench: BenchmarkRunner) -> None:
    with patch.dict(os.environ, {URL_VARIABLE: ""}):
        _measure_offline_commands(bench)
    root = bench.scratch_directory / "annotation"
    source, workdir = _write_source(bench, root), root / "work"
    with run_server(root / "server", root, port=0):
        credentials = find_running_server(root / "server")
        assert credentials is not None
        with patch.dict(os.environ, {URL_VARIABLE: credentials.url, TOKEN_VARIABLE: credentials.token}):
            start = bench.time_cli(
                "annotate", "start", "rephrasings", source, "--images", root / "images", "-o", workdir
            )
            _complete_write_tasks(credentials, workdir)
            collect = bench.time_cli("annotate", "collect", workdir)
    assert re.search(rf"write +1 +{_TASK_COUNT:,}/{_TASK_COUNT:,}", collect.stdout), collect.stdout
    bench.check_duration(
        f"`annotate start`, {_TASK_COUNT:,} tasks with images on Label Studio", start, _MAX_SECONDS
    )
    bench.check_duration(
        f"`annotate collect` of those, posting {3 * _TASK_COUNT:,} checks", collect, _MAX_SECONDS
    )


def _measure_offline_commands(bench: BenchmarkRunner) -> None:
    command = f"annotate start rephrasings {{source}} -o {{out}} --limit {_TASK_COUNT}"
    code = f"vd.annotate.start(vd.load(source), 'rephrasings', out, limit={_TASK_COUNT})"
    bench.time_command("annotate start", command, code)
    workdirs = {size: bench.scratch_directory / f"round-{size}" for size in SIZES}
    for size, workdir in workdirs.items():
        source = bench.ensure_dataset(size)
        bench.time_cli("annotate", "start", "rephrasings", source, "-o", workdir, "--limit", _TASK_COUNT)
    bench.time_command(
        "annotate status", "annotate status {source}", "vd.annotate.status(source)", **workdirs
    )
    code = "vd.annotate.collect(source).save(out)"
    bench.time_command("annotate collect", "annotate collect {source} -o {out}", code, **workdirs)


def _write_source(bench: BenchmarkRunner, root: Path) -> Path:
    """Write a table of real questions, each with its own hard link to a COCO image. Return its path."""
    shutil.copytree(bench.data_directory / "coco" / "train2014", root / "originals")
    (root / "images").mkdir()
    filenames = [f"{index}.jpg" for index in range(_TASK_COUNT)]
    for filename, original in zip(filenames, itertools.cycle(sorted((root / "originals").iterdir()))):
        os.link(original, root / "images" / filename)
    questions = vd.load(bench.sample_path).select("question", "answers")
    rows = pl.concat([questions, questions]).head(_TASK_COUNT).with_columns(image=pl.Series(filenames))
    rows.write_parquet(root / "questions.parquet")
    return root / "questions.parquet"


def _complete_write_tasks(credentials: ServerCredentials, workdir: Path) -> None:
    """Replace the tasks with annotated copies, which is much faster than one request per annotation."""
    tag = f"round {Workspace(workdir).settings.round_id}, stage write"
    with connect_server(credentials) as client:
        project_id = client.find_projects([tag])[tag]
        query = {
            "project": project_id,
            "include": "data",
            "page_size": _TASK_COUNT // 4,
            "resolve_uri": False,
        }
        pages = [
            client.request_json("GET", "/api/tasks/", params=query | {"page": page}) for page in range(1, 5)
        ]
        tasks = [_make_annotated_task(task["data"]) for page in pages for task in page["tasks"]]
        client.request("DELETE", f"/api/projects/{project_id}/tasks/").raise_for_status()
        for batch in itertools.batched(tasks, IMPORT_BATCH_SIZE, strict=False):
            client.request_json("POST", f"/api/projects/{project_id}/import", json=batch)


def _make_annotated_task(data: dict[str, str]) -> dict[str, Any]:
    result = [
        {
            "from_name": f"rephrasing_{number}",
            "to_name": "picture",
            "type": "textarea",
            "value": {"text": [f"{prefix}, {data['question']}"]},
        }
        for number, prefix in enumerate(("So", "Now", "And"), 1)
    ]
    return {"data": data, "annotations": [{"result": result, "lead_time": 30, "ground_truth": False}]}
