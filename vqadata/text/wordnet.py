"""Loads NLTK's WordNet reader. NLTK's default loader takes over four times as long as this module."""

import importlib
import sys
from collections import defaultdict
from functools import cache
from typing import Any

from vqadata.errors import VqadataError

_blocked_modules: list[str] = []


def skip_optional_nltk_imports() -> None:
    """Stop NLTK from importing the modules that only its classifiers use. For the command line only."""
    _blocked_modules[:] = ["scipy.stats", "sklearn"]


class _LazyLemmaIndex(dict[str, dict[str, list[int]]]):
    """Synset offsets by lemma and part of speech. A lemma's index lines are parsed on first lookup."""

    def __init__(self, lines: list[str], satellite_offsets: set[int]) -> None:
        self._lines, self._satellite_offsets = defaultdict(list), satellite_offsets
        for line in lines:
            self._lines[line.partition(" ")[0]].append(line)
        self._lines.pop("", None)  # the indented licence header

    def __contains__(self, lemma: object) -> bool:
        return lemma in self._lines

    def __missing__(self, lemma: str) -> dict[str, list[int]]:
        entries = map(str.split, self._lines.get(lemma, ()))
        offsets = self[lemma] = {entry[1]: list(map(int, entry[-int(entry[2]) :])) for entry in entries}
        if "a" in offsets:
            offsets["s"] = [offset for offset in offsets["a"] if offset in self._satellite_offsets]
        return offsets


@cache
def load_wordnet() -> Any:
    """Return a `WordNetCorpusReader` for word lookups. Raise `VqadataError` if the corpus is missing."""
    corpus = _import_nltk_corpus()

    class EnglishReader(corpus.WordNetCorpusReader):  # type: ignore[misc, name-defined]
        def map_wn(self, version: str = "wordnet") -> None:
            """Skip the synset map, which only other languages use and which takes half of the load time."""

        def _load_lemma_pos_offset_map(self) -> None:
            index = "".join(self.raw(f"index.{part}") for part in ("adj", "adv", "noun", "verb"))
            self._lemma_pos_offset_map = _LazyLemmaIndex(index.splitlines(), self.satellite_offsets)

    multilingual_reader = corpus.LazyCorpusLoader("omw-2.0", corpus.CorpusReader, r".*\.tab")
    reader = corpus.LazyCorpusLoader("wordnet", EnglishReader, multilingual_reader)
    try:
        reader.ensure_loaded()
    except LookupError as error:
        raise VqadataError(
            "This needs WordNet, which NLTK cannot find. Run: python -m nltk.downloader wordnet\n"
            "If it is installed elsewhere, set NLTK_DATA to the directory that contains corpora/wordnet."
        ) from error
    return reader


def _import_nltk_corpus() -> Any:
    # A None entry in sys.modules makes the import of that module raise ImportError.
    blocked: dict[str, Any] = {name: None for name in _blocked_modules if name not in sys.modules}
    sys.modules.update(blocked)
    try:
        return importlib.import_module("nltk.corpus")
    finally:
        for name in blocked:
            del sys.modules[name]
