import gzip
import json
import math
import random

import numpy as np
import polars as pl
import pytest

import vqadata as vd
from vqadata.metrics.captions import CaptionCorpus
from vqadata.text.tokens import tokenise_captions
from vqadata.text.wordnet import load_wordnet


def make_corpus(groups):
    """The first sentence of each group is the candidate."""
    lists = pl.List(pl.String)
    candidates = pl.Series([group[0].split() for group in groups], dtype=lists)
    references = pl.Series([text.split() for group in groups for text in group[1:]], dtype=lists)
    return CaptionCorpus(candidates, references, np.repeat(range(len(groups)), [len(g) - 1 for g in groups]))


@pytest.fixture(scope="module")
def karpathy(real_data_directory):
    rows = json.loads(
        gzip.decompress((real_data_directory / "karpathy" / "coco_karpathy_test.json.gz").read_bytes())
    )
    return [row["caption"] for row in rows]


def tokenise_groups(groups):
    texts = iter(tokenise_captions(pl.Series([text for group in groups for text in group])).list.join(" "))
    return [[next(texts) for _ in group] for group in groups]


def assert_equal_to_pycocoevalcap(groups):
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider
    from pycocoevalcap.rouge.rouge import Rouge

    inputs = [{n: group[part] for n, group in enumerate(groups)} for part in (slice(1, None), slice(1))]
    corpus = make_corpus(groups)
    pooled, by_row = Bleu(4).compute_score(*inputs, verbose=0)
    np.testing.assert_allclose(corpus.compute_bleu(np.zeros(len(groups), int))[0], pooled, atol=1e-9)
    np.testing.assert_allclose(corpus.compute_bleu(np.arange(len(groups))).T, by_row, atol=1e-9)
    np.testing.assert_allclose(corpus.rouge_l, Rouge().compute_score(*inputs)[1], atol=1e-9)
    np.testing.assert_allclose(corpus.cider, Cider().compute_score(*inputs)[1], atol=1e-9)


@pytest.mark.full
def test_real_captions_score_as_in_pycocoevalcap(karpathy):
    assert_equal_to_pycocoevalcap(tokenise_groups(karpathy))


@pytest.mark.full
@pytest.mark.parametrize("seed", range(20))
def test_short_and_repetitive_captions_score_as_in_pycocoevalcap(seed):
    rng = random.Random(seed)

    def draw_sentence(min_length):
        return " ".join(rng.choices("abcd", k=rng.randint(min_length, 1 + seed // 2)))

    groups = [
        [draw_sentence(0), *(draw_sentence(1) for _ in range(rng.randint(1, 4)))] for _ in range(1 + seed)
    ]
    assert_equal_to_pycocoevalcap(groups)


@pytest.mark.full
def test_meteor_equals_nltk(karpathy):
    from nltk.translate.meteor_score import meteor_score

    groups = tokenise_groups(karpathy[:300])
    words = [[text.split() for text in group] for group in groups]
    expected = [meteor_score(group[1:], group[0], wordnet=load_wordnet()) for group in words]
    np.testing.assert_allclose(make_corpus(groups).meteor, expected)


def test_worked_example():
    corpus = make_corpus([["a b c", "a b d e", "x a"], ["f", "f"]])
    assert corpus.compute_bleu(np.array([0, 0]))[0, :2] == pytest.approx([3 / 4, math.sqrt(3 / 4 / 2)])
    assert corpus.rouge_l == pytest.approx([2.44 * (2 / 3) * 0.5 / (0.5 + 1.44 * 2 / 3), 1])
    first = (2 / math.sqrt(12) + 1 / math.sqrt(6) + 1 / math.sqrt(6)) * math.exp(-1 / 72)
    assert corpus.cider == pytest.approx([10 * first / 4 / 2, 2.5])


@pytest.mark.parametrize(
    ("caption", "words"),
    [
        ("A man's dog doesn't sit.", "a man 's dog does n't sit"),
        ('Two black-and-white "T.V." sets, at 5:30!', "two black-and-white t.v. sets at 5:30"),
        ("The dogs' bowls & cups cannot...", "the dogs bowls & cups can not"),
        ("一只狗", "一 只 狗"),
    ],
)
def test_tokens(caption, words):
    assert tokenise_captions(pl.Series([caption]))[0].to_list() == words.split()


def test_coco_results_are_matched_by_image_id(real_data_directory):
    data = vd.load(real_data_directory / "coco" / "coco_mini" / "annotations" / "captions_val2017.json")
    predictions = [
        {"image_id": int(id), "caption": text} for id, text in data.select("image_id", "answer").rows()
    ]
    result = vd.score(data, predictions)
    assert (result.metric, result.overall) == ("cider", pytest.approx(result.figures["cider"]))
    assert [result.figures[name] for name in ("bleu_4", "rouge_l")] == pytest.approx([100, 100])
    assert vd.score(data, predictions, metric="bleu").overall == pytest.approx(100)


def test_explanations_are_scored_where_there_are_any():
    explanations = [["it is wet outside"], None, ["the sun shines on it"]]
    rows = {"question_id": list("123"), "question": "Why?", "answer": "yes", "explanations": explanations}
    predictions = [
        {"question_id": 1, "answer": "yes", "explanation": "It is wet outside."},
        {"question_id": 3, "answer": "yes", "explanation": "no idea"},
    ]
    result = vd.score(vd.load(pl.DataFrame(rows)), predictions, explanations=True, metric="rouge-l")
    assert (result.questions, result.overall) == (2, 50)
