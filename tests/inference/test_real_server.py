"""`predict`, `audit` and a round of model workers, against `transformers serve` on loopback.

`pytest -rP` shows the scores.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import polars as pl
import pytest

import vqadata as vd

pytestmark = pytest.mark.full

VISION_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
# No worker checks its own work, so a round needs a second model.
CHECKER_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION_COUNT = 12
STARTUP_TIMEOUT_SECONDS = 600


@pytest.fixture(scope="module")
def vision_model(tmp_path_factory):
    """The directory of `VISION_MODEL`, with one tile per image in place of up to seventeen."""
    from huggingface_hub import snapshot_download

    snapshot = snapshot_download(VISION_MODEL, ignore_patterns=["onnx/*"])
    directory = shutil.copytree(snapshot, tmp_path_factory.mktemp("models") / VISION_MODEL.partition("/")[2])
    # Without `do_sample`, this server ignores a request's temperature.
    for name, settings in {
        "preprocessor": {"do_image_splitting": False},
        "generation": {"do_sample": True},
    }.items():
        path = directory / f"{name}_config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | settings))
    return directory


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    pytest.importorskip("uvicorn", reason="install vqadata[test-server]")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    log_path = tmp_path_factory.mktemp("server") / "log.txt"
    command = [
        Path(sys.executable).with_name("transformers"),
        "serve",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    command += ["--device", "cpu", "--dtype", "float32"]
    # Other tests run at the same time, and OpenMP threads that compete for a core spin.
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    with (
        log_path.open("w") as log,
        subprocess.Popen(command, stdout=log, stderr=log, env=environment) as server,
    ):
        try:
            deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
            while not is_listening(port):
                assert server.poll() is None and time.monotonic() < deadline, log_path.read_text()
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def source(real_data_directory, tmp_path_factory):
    """`QUESTION_COUNT` real VQA v2 questions, each about a different COCO photo."""
    data = vd.load(
        real_data_directory / "vqa_v2" / "with_images", images=real_data_directory / "coco" / "train2014"
    )
    photo_ids = [image.image_id for image in data.pictures()]
    is_first = pl.col("image_id").is_first_distinct() & pl.col("image_id").is_in(photo_ids)
    directory = tmp_path_factory.mktemp("source") / "vqa"
    data.filter(is_first & (is_first.cum_sum() <= QUESTION_COUNT)).save(directory)
    return directory


def test_predict_sighted_and_blind_then_audit(source, endpoint, vision_model, cli, tmp_path):
    command = ["predict", source, "--endpoint", endpoint, "--model", vision_model, "--max-tokens", 8]
    sighted_path, blind_path = tmp_path / "sighted.jsonl", tmp_path / "blind.jsonl"
    print(cli(*command, "--concurrency", 1, "-o", sighted_path).stdout)
    print(cli(*command, "--concurrency", 1, "--blind", "-o", blind_path).stdout)
    assert "Sent 0 requests" in cli(*command, "-o", sighted_path).stdout
    sighted, blind = pl.read_ndjson(sighted_path), pl.read_ndjson(blind_path)
    assert len(sighted) == len(blind) == QUESTION_COUNT
    assert {*sighted["status"], *blind["status"]} <= {"ok", "truncated"}
    assert (sighted["prompt_tokens"] > blind["prompt_tokens"]).all()
    for metric in ("vqa", "evalai"):
        print(
            cli(
                "score", source, "--predictions", sighted_path, "--blind", blind_path, "--metric", metric
            ).stdout
        )
    audit = cli("audit", source, "--blind-predictions", f"SmolVLM={blind_path}").stdout
    print(audit)
    assert "SmolVLM" in audit


def test_models_finish_a_rephrasing_round(source, endpoint, vision_model, cli, tmp_path):
    work = tmp_path / "work"
    cli(
        "annotate",
        "start",
        "rephrasings",
        source,
        "-o",
        work,
        "--limit",
        2,
        "--workers",
        "check=1",
        "--offline",
    )
    cli("annotate", "collect", work, "--model-attempts", 1)
    for model, stage, max_tokens in ((vision_model, "write", 48), (CHECKER_MODEL, "check", 6)):
        options = ["--model", model, "--stage", stage, "--max-tokens", max_tokens, "--concurrency", 1]
        options += ["--parameter", "seed=0"]
        print(cli("annotate", "run", work, "--endpoint", endpoint, *options).stdout)
    print(cli("annotate", "collect", work).stdout)
    assert vd.annotate.status(work).is_finished
    rephrasings = vd.load(work / "dataset").to_polars().filter(pl.col("rephrasing_of").is_not_null())
    print(*rephrasings["question"], sep="\n")
    assert len(rephrasings) and rephrasings["model_written"].all()
    for writer, checker in rephrasings["model_stages"]:
        assert writer.endswith(vision_model.name) and checker == f"check: {CHECKER_MODEL}"
    assert "model-written" in (work / "dataset" / "README.md").read_text()
