"""A corrupted file of any format either loads or raises InputError."""

import copy
import io
import json
import os
import random
from contextlib import suppress

import openpyxl
import polars as pl
import pytest

import vqadata as vd
from tests.formats.readers.sample_files import SAMPLE_FILES, write_files

FUZZ_VALUES = [
    None,
    "",
    "x",
    "[",
    -1,
    2**70,
    1.5,
    True,
    [],
    [None],
    [[]],
    ["x", 1],
    [7],
    {},
    {"a": {}},
    [{}],
    [{"a": 1}],
]
FUZZ_BYTES = [b"", b'"', b"\n", b"\r", b",", b"\t", b"\x00", b"\xff", b"[", b"{", b"9" * 30, b"\\ud800"]


def iter_binary_samples():
    frame = pl.DataFrame(
        {"question": ["P?", "Q?"], "answers": [["x"], []], "image": [{"bytes": b"a", "path": "a"}] * 2}
    )
    workbook = openpyxl.Workbook()
    for row in (["question", "answer"], ["P?", 2]):
        workbook.active.append(row)
    for name, save in {
        "parquet": frame.write_parquet,
        "arrow": frame.write_ipc,
        "xlsx": workbook.save,
    }.items():
        save(file := io.BytesIO())
        yield name, {f"q.{name}": file.getvalue()}


SAMPLES = SAMPLE_FILES | dict(iter_binary_samples())


def iter_slots(value):
    """Yield every (container, key) pair in a JSON value, recursively."""
    for key in (
        list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    ):
        yield value, key
        yield from iter_slots(value[key])


def mutate_content(content, rng):
    """Delete or replace one JSON value, or truncate or overwrite the bytes."""
    if not isinstance(content, bytes) and rng.random() < 0.8:
        parent, key = rng.choice(list(iter_slots(content := copy.deepcopy(content))))
        if rng.random() < 0.2:
            del parent[key]
        else:
            parent[key] = rng.choice(FUZZ_VALUES)
        return content
    data = content if isinstance(content, bytes) else json.dumps(content).encode()
    offset = rng.randrange(len(data))
    replacement = rng.choice(FUZZ_BYTES)
    return (
        data[:offset]
        if rng.random() < 0.2
        else data[:offset] + replacement + data[offset + rng.choice([0, 1, len(replacement)]) :]
    )


@pytest.mark.full
@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize(
    "seeds",
    [range(5), pytest.param(range(5, int(os.environ.get("VQADATA_FUZZ", 60))), marks=pytest.mark.full)],
    ids=["few", "many"],
)
def test_corrupt_file_loads_or_raises_input_error(name, seeds, tmp_path):
    for seed in seeds:
        rng = random.Random(f"{name} {seed}")
        files = dict(SAMPLES[name])
        file_name = rng.choice(sorted(files))
        files[file_name] = mutate_content(files[file_name], rng)
        directory = write_files(files, tmp_path / str(seed))
        format_name = name if name in SAMPLE_FILES and rng.random() < 0.5 else None
        with suppress(vd.InputError):
            data = vd.load(*(directory / file for file in files), format=format_name)
            data.save(directory / "saved")
            assert data.select("question_id").to_series().is_unique().all()
