import pytest

import vqadata as vd


@pytest.mark.full
def test_answers_share_the_hypernyms_that_enough_of_them_have():
    answers = ["White", "red", "blue", "zebra", "horses", "fire engine", "yes", "qzx", None]
    rows = [
        {"question": "What?", "image_id": str(index), "answer": answer}
        for index, answer in enumerate(answers)
    ]
    rows = vd.enrich.answer_groups(vd.load(rows), min_size=2).select(
        "answer", "answer_groups", "answer_group"
    )
    groups = {answer: group_names for answer, group_names, _ in rows.rows()}
    assert groups["red"][0] == groups["blue"][0] == "chromatic_color.n.01"
    assert "color.n.01" in groups["White"]
    assert "equine.n.01" in set(groups["zebra"]) & set(groups["horses"])
    assert "whole.n.02" in groups["fire engine"]
    assert "vehicle.n.01" not in groups["fire engine"]
    assert (groups["yes"], groups["qzx"], groups[None]) == (["all"], ["all"], None)
    assert all(sampled_group in group_names for _, group_names, sampled_group in rows.drop_nulls().rows())


def test_unlabelled_data_is_rejected():
    with pytest.raises(vd.InputError, match="no answers"):
        vd.enrich.answer_groups(vd.load([{"question": "What?"}]))
