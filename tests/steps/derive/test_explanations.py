import gzip
import json

import pytest

import vqadata as vd


def test_real_explanations_join_their_questions(real_data_directory, sample):
    path = real_data_directory / "vqa_x" / "textual" / "train_exp_anno.json.gz"
    published = json.loads(gzip.decompress(path.read_bytes()))
    data = vd.derive.explanations(sample, explanations=path)
    assert (data.splits, len(data.dropped)) == ({"train": 1428}, len(sample) - 1428)
    assert data.results["unmatched"] == len(published) - 1428
    assert all(
        published[key] == explanations
        for key, explanations in data.select("question_id", "explanations").rows()
    )
    assert vd.derive.explanations(sample, explanations=path, keep_splits=True).splits == {"validation": 1428}


def test_explanations_in_the_source_select_their_subset():
    rows = [
        {"question": "Why?", "answer": "a", "explanations": explanations}
        for explanations in (["it is wet"], [])
    ]
    assert vd.derive.explanations(vd.load(rows)).select("explanations").rows() == [(["it is wet"],)]


def test_a_join_that_finds_nothing_is_an_error(demo):
    other = vd.load([{"question_id": "x", "question": "Why?", "explanations": ["so"]}])
    with pytest.raises(vd.InputError, match="No question matches the 1 explained id,"):
        vd.derive.explanations(demo, explanations=other)
    with pytest.raises(vd.InputError, match="--explanations"):
        vd.derive.explanations(demo)
