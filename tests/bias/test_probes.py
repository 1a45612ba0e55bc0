from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.sparse import csr_array
from scipy.special import expit, log_expit, log_softmax

import vqadata as vd
from tests.blind import predict_baseline
from vqadata.baselines.models import joint_model
from vqadata.bias import probes
from vqadata.metrics.scorer import score_rows
from vqadata.synthetic.demo import demo as full_demo

COLOURS = ["red", "green", "blue"]


def compute_accuracy(data, predictions, split="test"):
    return (
        100
        * score_rows(data, predictions)[data.select(pl.col("split") == split).to_series().to_numpy()].mean()
    )


def make_two_colour_dataset(image_count=150, informative=True, choices=False):
    """Each image has a left and a right colour, so only question and image together give the answer."""
    rng = np.random.default_rng(0)
    colours = rng.integers(3, size=(image_count, 2))
    rows = [
        {
            "question_id": f"{index}-{side}",
            "image_id": str(index),
            "question": f"What colour is on the {side}?",
            "answer": COLOURS[colours[index, number]],
            "split": "test" if index % 3 == 0 else "train",
            **({"choices": [*COLOURS, "unheard of"]} if choices else {}),
        }
        for index in range(image_count)
        for number, side in enumerate(["left", "right"])
    ]
    vectors = np.eye(3)[colours].reshape(image_count, 6) if informative else rng.normal(size=(image_count, 6))
    table = pl.DataFrame({"image_id": map(str, range(image_count)), "embedding": vectors.astype(np.float32)})
    return vd.load(pl.DataFrame(rows)).with_image_columns(table)


def compute_loss(weights, frozen, batch, scores, debias):
    """The papers' losses, written out. Terms with a stopped gradient use the `frozen` weights."""

    def apply_layer(name, inputs, source=weights):
        return inputs @ source[name] + source[f"{name} bias"]

    def compute_cross_entropy(logits):
        return -(log_softmax(logits, axis=1) * scores / scores.sum(axis=1, keepdims=True)).sum(axis=1).mean()

    def compute_binary_loss(logits, targets):
        return -(targets * log_expit(logits) + (1 - targets) * log_expit(-logits))

    hidden = apply_layer(
        "hidden", apply_layer("question", batch.words).clip(0) * apply_layer("picture", batch.images)
    ).clip(0)
    logits, question = apply_layer("answer", hidden), apply_layer("question", batch.words, frozen).clip(0)
    blind = apply_layer("branch", question)
    if debias == "rubi":
        return compute_cross_entropy(logits * expit(blind)) + compute_cross_entropy(
            apply_layer("guess", blind)
        )
    if debias == "lmh":
        prior, smoothing = expit(apply_layer("branch", question, frozen)), expit(weights["smoothing"])
        added = np.log1p(np.exp(apply_layer("gate", hidden))) * np.log(
            (prior + smoothing) / (1 - prior + smoothing)
        )
        fitting = compute_binary_loss(logits + added, scores) + compute_binary_loss(blind, scores)
        return fitting.sum(axis=1).mean() + 0.36 * compute_binary_loss(added, expit(added)).mean()
    return compute_cross_entropy(logits)


@pytest.mark.parametrize("debias", [None, "rubi", "lmh"])
def test_gradients_equal_finite_differences_of_the_published_losses(debias):
    rng = np.random.default_rng(1)
    weights = {
        name: values.astype(float) for name, values in joint_model.initialize_weights(7, 4, 5, 0).items()
    }
    batch = joint_model.ProbeBatch(csr_array(rng.random((6, 7)).round()), rng.normal(size=(6, 4)))
    scores = rng.random((6, 5))
    gradients = joint_model.compute_gradients(weights, batch, scores, debias)
    for name, values in weights.items():
        step = 1e-7 * rng.normal(size=values.shape)
        up, down = (
            compute_loss(weights | {name: values + s}, weights, batch, scores, debias) for s in (step, -step)
        )
        assert (gradients.get(name, 0) * step).sum() == pytest.approx((up - down) / 2, rel=1e-4, abs=1e-14), (
            name
        )


@pytest.mark.parametrize("choices", [False, True])
def test_only_the_multimodal_probe_solves_a_task_that_needs_both_inputs(choices):
    data = make_two_colour_dataset(choices=choices)
    assert compute_accuracy(data, probes.predict(data, "question-and-image")) == 100
    # The image alone is correct on both sides when they agree, and on one otherwise: two thirds.
    assert 55 < compute_accuracy(data, probes.predict(data, "image-only")) < 78


def test_uninformative_embeddings_do_not_help():
    data = make_two_colour_dataset(informative=False)
    assert compute_accuracy(data, probes.predict(data, "question-and-image")) < 48


def test_neither_row_order_nor_test_answers_change_a_prediction():
    data = make_two_colour_dataset(60, informative=False)
    expected = probes.predict(data, "question-and-image", debias="rubi")
    changed = data.with_columns(
        answer=pl.when(split="test").then(pl.lit("red")).otherwise("answer"),
        answers=pl.when(split="test").then(pl.lit(["red"])).otherwise("answers"),
    )
    reversed_data = replace(changed, questions=changed.questions.reverse(), images=changed.images.reverse())
    assert probes.predict(reversed_data, "question-and-image", debias="rubi").reverse().equals(expected)
    assert expected.is_null().to_list() == data.select(pl.col("split") == "train").to_series().to_list()


def test_one_split_is_cross_validated_and_a_missing_embedding_is_tolerated():
    data = make_two_colour_dataset(20).rename_splits({"test": "train"})
    data = data.with_image_columns(data.images.select("image_id", "embedding").slice(2))
    assert probes.predict(data, "question-and-image", debias="lmh").is_in(COLOURS).sum() == len(data)


def test_invalid_probe_requests_are_rejected(demo):
    with pytest.raises(vd.InputError, match="enrich embeddings"):
        probes.predict(demo, "image-only")
    with pytest.raises(vd.InputError, match="does not read"):
        probes.predict(make_two_colour_dataset(9), "image-only", debias="rubi")


@pytest.mark.full
def test_the_image_gains_15_points_on_the_demo():
    data = vd.enrich.embeddings(full_demo(), model="builtin")
    blind = compute_accuracy(data, predict_baseline(data, "question-only"))
    assert compute_accuracy(data, probes.predict(data, "question-and-image")) >= blind + 15
