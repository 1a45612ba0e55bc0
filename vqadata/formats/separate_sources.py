"""Loading a list of sources as separate datasets, such as several benchmarks."""

from collections.abc import Sequence

from vqadata.core.dataset import Dataset
from vqadata.errors import InputError
from vqadata.formats.load import Source, load


def load_separately(sources: Sequence[Source]) -> list[Dataset]:
    """Return a dataset for each of `sources`.

    A source that cannot be read alone, such as VQA's annotation file, is read with the one before it, or
    else with the one after it.
    """
    datasets: list[Dataset] = []
    previous: list[Source] = []
    pending: list[Source] = []
    for number, source in enumerate(sources, 1):
        pending.append(source)
        try:
            datasets.append(load(*pending, default_split="train"))
            previous, pending = pending, []
        except InputError:
            if previous and (extended := _try_load([*previous, *pending])) is not None:
                datasets[-1], previous, pending = extended, [*previous, *pending], []
            elif number == len(sources):
                raise
    return datasets


def _try_load(sources: Sequence[Source]) -> Dataset | None:
    try:
        return load(*sources, default_split="train")
    except InputError:
        return None
