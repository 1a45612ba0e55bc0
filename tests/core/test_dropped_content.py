import polars as pl
import pytest

import vqadata as vd
from vqadata.core.dropped_content import CONTENT_FILENAME, collect_content


@pytest.fixture
def filtered():
    rows = pl.DataFrame(
        {"question_id": list("123"), "question": ["Secret?", "Two?", "Three?"], "answer": list("abc")}
    )
    return vd.load(rows).filter(pl.col("question_id") != "1", "private")


def list_dropped_questions(data):
    return collect_content(data.dropped, data.dropped_content)["question"].to_list()


def test_content_survives_later_steps_and_overwrites(filtered, tmp_path):
    filtered.save(tmp_path / "out")
    vd.load(tmp_path / "out").filter(pl.col("answer") == "c").save(tmp_path / "out", overwrite=True)
    assert list_dropped_questions(vd.load(tmp_path / "out")) == ["Secret?", "Two?"]
    other = vd.load(pl.DataFrame({"question_id": ["9"], "question": ["Nine?"], "answer": ["z"]}))
    assert list_dropped_questions(vd.load(other, tmp_path / "out")) == ["Secret?", "Two?"]
    assert list_dropped_questions(other.concat(filtered)) == ["Secret?"]
    other.save(tmp_path / "out", overwrite=True)
    assert not (tmp_path / "out" / CONTENT_FILENAME).exists()


def test_the_content_file_is_optional(filtered, tmp_path):
    filtered.save(directory := tmp_path / "out")
    vd.verify(directory)
    (directory / CONTENT_FILENAME).write_bytes(b"corrupt")
    with pytest.raises(vd.InputError, match="Delete it"):
        vd.load(directory)
    (directory / CONTENT_FILENAME).unlink()
    vd.verify(directory)
    assert vd.load(directory).dropped["reason"].to_list() == ["private"]


@pytest.mark.parametrize("target", ["hub", "jsonl"])
def test_exports_omit_the_content(filtered, tmp_path, target):
    filtered.save(tmp_path / "out")
    vd.export(vd.load(tmp_path / "out"), tmp_path / "export", to=target)
    files = [path for path in tmp_path.glob("export*/**") if path.is_file()] or [tmp_path / "export"]
    texts = [
        pl.read_parquet(path).write_json() if path.suffix == ".parquet" else path.read_text(errors="replace")
        for path in files
    ]
    assert "Three?" in "".join(texts)
    assert "Secret?" not in "".join(texts)
