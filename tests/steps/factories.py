"""Small datasets, and reference counts, for the tests of the steps."""

import math
from collections import Counter, defaultdict
from dataclasses import replace

import polars as pl

import vqadata as vd
from vqadata.text.normalise import normalise_answer


def make_dataset(answer, **columns):
    """Return a dataset with one image per row and a constant question, unless `columns` override them."""
    ids = [str(index) for index in range(len(answer))]
    defaults = {"question_id": ids, "image_id": ids, "question": "What is it?", "question_type": "what"}
    return vd.load(pl.DataFrame(defaults | {"answer": answer} | columns))


def repeat_answers(**counts):
    return [answer for answer, count in counts.items() for _ in range(count)]


def count_answers(data, *by):
    counts = defaultdict(Counter)
    for *group, answer in data.select(*by, "answer").drop_nulls("answer").iter_rows():
        counts[tuple(group)][normalise_answer(answer)] += 1
    return counts


def compute_entropy(counts):
    total = sum(counts.values())
    return -sum(count / total * math.log2(count / total) for count in counts.values())


def get_question_ids(data):
    return set(data.select("question_id").to_series())


def get_summary(data):
    return "\n".join(data.history[-1].summary)


def shuffle_rows(data):
    rows = data.to_polars().sample(fraction=1, shuffle=True, seed=1)
    return replace(data, questions=rows.lazy(), images=data.images.collect().reverse().lazy())
