import numpy as np
import polars as pl
import pytest

import vqadata as vd
from tests.factories import (
    compute_answer_type_gap,
    compute_reference_prior_score,
    find_leaked_values,
    group_rows_by_split,
    make_rows,
)
from vqadata.steps.split._greedy import select_test_groups

pytestmark = pytest.mark.usefixtures("without_evaluation")


@pytest.mark.full
@pytest.mark.parametrize("seed", range(3))
def test_real_sample_keeps_the_mix_and_defeats_the_prior(sample, seed):
    result = vd.split.vqa_cp(sample, seed=seed)
    splits = group_rows_by_split(result)
    train, test = splits["train"], splits["test"]
    assert len(train) + len(test) == len(sample)
    assert len(test) / len(sample) == pytest.approx(0.33, abs=0.01)
    assert compute_answer_type_gap(train + test, test) <= 0.03
    assert compute_reference_prior_score(train, test) < 15
    groups = [{(row["question_type"], row["answer"]) for row in rows} for rows in (train, test)]
    assert not groups[0] & groups[1]
    assert result.results["shared_images"] == len(find_leaked_values(result, "image_id")) > 0


def test_coverage_matches_a_reference_count():
    result = vd.split.vqa_cp(vd.load(pl.DataFrame(make_rows())))
    splits = group_rows_by_split(result)
    train, test = (
        [word for row in splits[name] for word in f"{row['question_type']} {row['answer']}".split()]
        for name in ("train", "test")
    )
    assert result.results["concept_coverage"] == pytest.approx(np.isin(test, train).mean())
    assert result.results["distinct_concept_coverage"] == pytest.approx(
        len({*test} & {*train}) / len({*test})
    )
    assert "99.01%" in " ".join(result.history[-1].summary)


def test_train_gets_the_group_that_covers_most_before_test_can():
    concepts = pl.Series([["red", "car"], ["red", "car", "wheel"], ["red"], ["dog"]])
    priorities = np.array([0.1, 0.2, 0.3, 0.4])
    in_test = select_test_groups(concepts, np.arange(4), np.zeros(4, int), priorities, test_fraction=0.5)
    assert in_test.tolist() == [True, False, True, False]


def test_groups_are_separated_only_with_part_groups():
    data = vd.load(pl.DataFrame(make_rows()).with_columns(patient_id="image_id"))
    with pytest.raises(vd.InputError, match="patient_id"):
        vd.split.vqa_cp(data)
    assert vd.split.vqa_cp(data, part_groups=True).metadata.groups == ("patient_id",)
