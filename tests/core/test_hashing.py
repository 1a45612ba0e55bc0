import numpy as np
import polars as pl
import xxhash

from vqadata.core.digest import compute_table_digest
from vqadata.core.hashing import uniform


def compute_splitmix64(state):
    state = (state + 0x9E3779B97F4A7C15) % 2**64
    state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    state = (state ^ state >> 27) * 0x94D049BB133111EB % 2**64
    return state ^ state >> 31


def test_uniform_matches_its_specification():
    assert compute_splitmix64(0) == 0xE220A8397B1DCDAF
    assert xxhash.xxh3_64_intdigest(b"") == 0x2D06800538D394C2
    ids = ["7", "007", "猫", ""]
    salt = xxhash.xxh3_64_intdigest(b"folds:3")
    expected = [
        (compute_splitmix64(xxhash.xxh3_64_intdigest(key.encode()) ^ salt) >> 11) / 2**53 for key in ids
    ]
    assert uniform(pl.Series(ids), 3, "folds").tolist() == expected


def test_uniform_is_uniform_and_independent_across_seeds():
    ids = pl.int_range(20_000, eager=True).cast(pl.String)
    first, second = uniform(ids, 0, "x"), uniform(ids, 1, "x")
    assert np.abs(np.histogram(first, 10, (0, 1))[0] - 2000).max() < 150
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03


def test_digest_ignores_row_and_column_order_but_depends_on_every_value():
    rows = pl.LazyFrame(
        {"id": ["1", "2"], "answers": [["a", "b"], []], "box": [[0.5], None], "note": ["", None]}
    )
    assert compute_table_digest(rows) == compute_table_digest(
        rows.reverse().select("note", "box", "answers", "id")
    )
    changes = [
        pl.col("answers").list.reverse(),
        pl.col("box") * 2,
        pl.col("note").reverse(),
        pl.col("id").reverse(),
    ]
    assert (
        len(
            {
                compute_table_digest(rows),
                *(compute_table_digest(rows.with_columns(change)) for change in changes),
            }
        )
        == 5
    )
