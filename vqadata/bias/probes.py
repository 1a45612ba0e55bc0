"""Probes that answer from an image's stored embedding, with or without the question."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

from vqadata.baselines.context import BaselineContext
from vqadata.core.dataset import Dataset
from vqadata.errors import InputError, format_unknown_name

if TYPE_CHECKING:
    from vqadata.baselines.models.joint_model import Debias

IMAGE_ONLY, MULTIMODAL = _PROBES = ("image-only", "question-and-image")
_DEBIAS_TITLES: dict[Debias, str] = {"rubi": "RUBi", "lmh": "LMH"}


class ProbeVariant(NamedTuple):
    description: str
    uses_question: bool = True
    debias: Debias | None = None


PROBE_VARIANTS = {
    IMAGE_ONLY: ProbeVariant("a small model of the image embedding", uses_question=False),
    MULTIMODAL: ProbeVariant("a small model of the question and the image embedding"),
} | {
    f"{MULTIMODAL}-{method}": ProbeVariant(
        f"{MULTIMODAL}, trained against a question-only branch by {title}", debias=method
    )
    for method, title in _DEBIAS_TITLES.items()
}


def predict(data: Dataset, name: str, *, debias: Debias | None = None, seed: int = 0) -> pl.Series:
    """Return the answer of the probe `name` for each row, with null on rows that it does not predict.

    Like the blind baselines, it fits on train and predicts the other splits, or else cross-validates.
    """
    from vqadata.baselines.probe_runner import ProbeRunner

    if name not in _PROBES:
        raise InputError(format_unknown_name("probe", name, _PROBES))
    if debias is not None and debias not in _DEBIAS_TITLES:
        raise InputError(format_unknown_name("debiasing method", debias, _DEBIAS_TITLES))
    if debias and name == IMAGE_ONLY:
        raise InputError(f"debias={debias!r} needs the question, which {IMAGE_ONLY} does not read.")
    return ProbeRunner(BaselineContext(data, seed=seed)).predict(name == MULTIMODAL, debias)


def run_probes(context: BaselineContext, debias: Sequence[str]) -> Iterator[tuple[str, str, pl.Series]]:
    """Yield the name, description and predictions of each probe, if the images have embeddings."""
    if "embedding" not in context.data.image_columns or not context.can_fit():
        return
    from vqadata.baselines.probe_runner import ProbeRunner  # slow to import, and seldom needed

    runner = ProbeRunner(context)
    for name, variant in PROBE_VARIANTS.items():
        if variant.debias in (None, *debias):
            yield name, variant.description, runner.predict(variant.uses_question, variant.debias)


def validate_debias_methods(data: Dataset, debias: Sequence[str]) -> None:
    if unknown := set(debias) - set(_DEBIAS_TITLES):
        raise InputError(f"--debias: {format_unknown_name('method', min(unknown), _DEBIAS_TITLES)}")
    if debias and "embedding" not in data.image_columns:
        raise InputError("--debias needs image embeddings. Run `vqadata enrich embeddings` first.")
