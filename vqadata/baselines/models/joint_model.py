"""A small joint-embedding network and its training, plain or against a question-only branch.

Question and image are each embedded, multiplied, and classified through one hidden layer. The
branch reads the question's embedding and sends no gradient back into it. It is used only in training.
"""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import expit, softmax

from vqadata.baselines.models.features import SparseMatrix
from vqadata.baselines.models.ridge import Float32Array
from vqadata.core.hashing import uniform

Debias = Literal["rubi", "lmh"]
ModelWeights = dict[str, Float32Array]

_HIDDEN_SIZE = 128
#: The weight of LMH's entropy penalty, as Clark et al. (2019) set it for VQA-CP.
ENTROPY_WEIGHT = 0.36
_LEARNING_RATE = 0.01
_WEIGHT_DECAY = 0.3
# A group lasso on the embedding's dimensions, which drops those that only help to memorise images.
_SPARSITY = 1.5
_WARM_UP_FRACTION = 0.05


class ProbeBatch(NamedTuple):
    words: SparseMatrix
    images: Float32Array


class Activations(NamedTuple):
    question: Float32Array
    image: Float32Array
    joint: Float32Array
    hidden: Float32Array
    logits: Float32Array


def initialize_weights(word_count: int, embedding_size: int, class_count: int, seed: int) -> ModelWeights:
    # The layer names are hashed to draw the weights, so renaming one changes results.
    shapes = {
        "question": (word_count, _HIDDEN_SIZE),
        "picture": (embedding_size, _HIDDEN_SIZE),
        "hidden": (_HIDDEN_SIZE, _HIDDEN_SIZE),
        "answer": (_HIDDEN_SIZE, class_count),
        "branch": (_HIDDEN_SIZE, class_count),
        "guess": (class_count, class_count),
        "gate": (_HIDDEN_SIZE, 1),
    }
    weights: ModelWeights = {"smoothing": np.full(1, -1, np.float32)}
    for name, (inputs, outputs) in shapes.items():
        draws = uniform(np.arange(inputs * outputs, dtype=np.uint64), seed, f"probe {name}")
        # The word features are sparse, so their number is no measure of fan-in.
        bound = 0.05 if name == "question" else np.sqrt(3 / inputs)
        weights[name] = ((2 * draws - 1) * bound).astype(np.float32).reshape(inputs, outputs)
        weights[f"{name} bias"] = np.full(outputs, 0.5 * (name in ("question", "picture")), np.float32)
    return weights


def compute_activations(weights: ModelWeights, batch: ProbeBatch) -> Activations:
    question = np.maximum(_apply_layer(weights, "question", batch.words), 0)
    image = _apply_layer(weights, "picture", batch.images)
    joint = question * image
    hidden = np.maximum(_apply_layer(weights, "hidden", joint), 0)
    return Activations(question, image, joint, hidden, _apply_layer(weights, "answer", hidden))


def compute_gradients(
    weights: ModelWeights, batch: ProbeBatch, scores: Float32Array, debias: Debias | None
) -> ModelWeights:
    """Return the gradient of the loss on `batch`, given the rows-by-classes target `scores`."""
    gradients: ModelWeights = {}

    def record_gradient(name: str, inputs: Float32Array | SparseMatrix, gradient: Float32Array) -> None:
        gradients[name] = np.asarray(inputs.T @ gradient / len(gradient))
        gradients[f"{name} bias"] = gradient.mean(axis=0)

    layers = compute_activations(weights, batch)
    distribution = scores / scores.sum(axis=1, keepdims=True)
    hidden_gradient = np.zeros_like(layers.hidden)
    if debias == "rubi":
        # Cadene et al. (2019). The branch masks the logits, and answers through a layer of its own.
        branch_logits = _apply_layer(weights, "branch", layers.question)
        mask = expit(branch_logits)
        masked_gradient = softmax(layers.logits * mask, axis=1) - distribution
        head_gradient = softmax(_apply_layer(weights, "guess", branch_logits), axis=1) - distribution
        logit_gradient = masked_gradient * mask
        record_gradient("guess", branch_logits, head_gradient)
        branch_gradient = head_gradient @ weights["guess"].T + logit_gradient * layers.logits * (1 - mask)
        record_gradient("branch", layers.question, branch_gradient)
    elif debias == "lmh":
        # Clark et al. (2019). Each answer is a yes-or-no decision, to whose log-odds a learned multiple
        # of the branch's smoothed log-odds is added. The entropy penalty keeps that multiple above zero.
        prior, smoothing = (
            expit(_apply_layer(weights, "branch", layers.question)),
            expit(weights["smoothing"]),
        )
        yes, no = prior + smoothing, 1 - prior + smoothing
        gate = _apply_layer(weights, "gate", layers.hidden)
        log_odds, gate_scale = np.log(yes / no), np.logaddexp(0, gate)
        bias = gate_scale * log_odds
        logit_gradient = expit(layers.logits + bias) - scores
        bias_gradient = logit_gradient - ENTROPY_WEIGHT / scores.shape[1] * bias * expit(bias) * expit(-bias)
        gate_gradient = (bias_gradient * log_odds).sum(axis=1, keepdims=True) * expit(gate)
        gradients["smoothing"] = (
            (bias_gradient * gate_scale * (1 / yes - 1 / no)).sum()
            / len(scores)
            * smoothing
            * (1 - smoothing)
        )
        record_gradient("branch", layers.question, prior - scores)
        record_gradient("gate", layers.hidden, gate_gradient)
        hidden_gradient += gate_gradient @ weights["gate"].T
    else:
        logit_gradient = softmax(layers.logits, axis=1) - distribution
    record_gradient("answer", layers.hidden, logit_gradient)
    hidden_gradient = (hidden_gradient + logit_gradient @ weights["answer"].T) * (layers.hidden > 0)
    record_gradient("hidden", layers.joint, hidden_gradient)
    joint_gradient = hidden_gradient @ weights["hidden"].T
    record_gradient("question", batch.words, joint_gradient * layers.image * (layers.question > 0))
    record_gradient("picture", batch.images, joint_gradient * layers.question)
    return gradients


def train_model(
    weights: ModelWeights,
    steps: int,
    batches: Iterable[tuple[ProbeBatch, Float32Array]],
    debias: Debias | None,
) -> None:
    """Update `weights` in place by AdamW, with a linear warm-up and decay over `steps` batches."""
    first_moments = {name: np.zeros_like(values) for name, values in weights.items()}
    second_moments = {name: np.zeros_like(values) for name, values in weights.items()}
    for step, (batch, scores) in enumerate(batches, 1):
        rate = _LEARNING_RATE * min(step / (_WARM_UP_FRACTION * steps), 1 - (step - 1) / steps)
        step_size = rate * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
        for name, gradient in compute_gradients(weights, batch, scores, debias).items():
            # The tiny terms keep an unused weight's averages from becoming denormal, which is slow.
            first_moments[name] += 0.1 * (gradient - first_moments[name]) + 1e-20
            second_moments[name] += 0.01 * (gradient * gradient - second_moments[name]) + 1e-20
            weights[name] *= 1 - rate * _WEIGHT_DECAY * (weights[name].ndim > 1)
            weights[name] -= step_size * first_moments[name] / (np.sqrt(second_moments[name]) + 1e-8)
        norms = np.linalg.norm(weights["picture"], axis=1, keepdims=True)
        weights["picture"] *= np.maximum(0, 1 - rate * _SPARSITY / (norms + 1e-9))


def _apply_layer(weights: ModelWeights, name: str, inputs: Float32Array | SparseMatrix) -> Float32Array:
    return np.asarray(inputs @ weights[name] + weights[f"{name} bias"])
