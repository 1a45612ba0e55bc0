"""Histories that release 0.1.0 recorded rebuild to the same digests. Never regenerate `pinned/`."""

import json
from pathlib import Path

import msgspec
import polars as pl
import pytest

from vqadata.core.digest import compute_table_digest
from vqadata.core.manifest import StepRecord
from vqadata.recipe.verify import replay_history

PINNED_DIRECTORY = Path(__file__).with_name("pinned")
NEEDS_WORDNET = {"enrich-answer-groups"}
# These depend on the PNG encoder's version and on the processor's floating-point kernels.
PLATFORM_COLUMNS = ("bytes", "sha256", "embedding")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(path.stem, marks=[pytest.mark.full] if path.stem in NEEDS_WORDNET else [])
        for path in sorted(PINNED_DIRECTORY.glob("*-*.json"))
    ],
)
def test_a_stored_history_rebuilds_to_its_digests(name, monkeypatch):
    monkeypatch.chdir(PINNED_DIRECTORY)
    manifest = json.loads(Path(f"{name}.json").read_text())
    dataset = replay_history(msgspec.convert(manifest["steps"], list[StepRecord]))
    tables = {
        f"split {split}": dataset.questions.filter(pl.col("split") == split) for split in dataset.splits
    }
    tables["images"] = dataset.images.drop(PLATFORM_COLUMNS, strict=False)
    tables["dropped"] = dataset.dropped.lazy()
    assert {key: compute_table_digest(table) for key, table in tables.items()} == manifest["digests"]
