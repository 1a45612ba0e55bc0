"""Corrupt prediction files, word lists and card files are read or raise `InputError`."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vqadata.errors import InputError
from vqadata.formats.predictions import read_predictions
from vqadata.hub.card_metadata import read_card_metadata
from vqadata.text.languages import read_word_lists

FILES = {
    "run.json": (read_predictions, b'[{"question_id": 1, "answer": "x"}, {"question_id": 2, "answer": [1]}]'),
    "mapping.json": (read_predictions, b'{"1": "x", "2": ["y"], "3": null}'),
    "run.jsonl": (
        read_predictions,
        b'{"doc_id": 0, "filtered_resps": ["A"]}\n{"doc_id": 1, "resps": [["B"]]}\n',
    ),
    "run.csv": (read_predictions, b'index,question,prediction\n1,"Red, or blue?",red\n2,Why?,\n'),
    "words.toml": (read_word_lists, b'yes = ["bai"]\nhow_many = ["zenbat"]\nnumbers = { "bi" = 2 }\n'),
    "card.yaml": (read_card_metadata, b"title: Signs\nlanguages: [en, no]\ncolumns:\n  site: Where\n"),
}
INSERTIONS = [b"", b"\0", b"\xff", b'"', b",", b"\n", b"{", b"]", b"null", b"? ", b"*a", b"[" * 3000]


@pytest.mark.parametrize("name", FILES)
@given(start=st.integers(0, 80), length=st.integers(0, 12), insertion=st.sampled_from(INSERTIONS))
def test_a_corrupt_file_is_read_or_rejected(name, tmp_path_factory, start, length, insertion):
    read_file, content = FILES[name]
    (path := tmp_path_factory.mktemp("file") / name).write_bytes(content)
    read_file(path)
    path.write_bytes(content[:start] + insertion + content[start + length :])
    with suppress(InputError):
        read_file(path)


@pytest.mark.parametrize(("name", "prefix"), [("words.toml", b"yes = "), ("card.yaml", b"title: ")])
def test_deep_nesting_is_rejected(name, prefix, tmp_path):
    (path := tmp_path / name).write_bytes(prefix + b"[" * 3000)
    with pytest.raises(InputError, match=name):
        FILES[name][0](path)
