"""BLEU, ROUGE-L and CIDEr-D as the COCO caption evaluator defines them, and NLTK's METEOR."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from types import SimpleNamespace
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vqadata.core.factorize import Codes, factorize
from vqadata.metrics.accuracy import Scores
from vqadata.metrics.references import References, flatten_lists
from vqadata.text.tokens import tokenise_captions
from vqadata.text.wordnet import load_wordnet

_MAX_NGRAM_ORDER = 4
_ROUGE_BETA = 1.2
_CIDER_SIGMA = 6
# The evaluator adds these to the numerator and the denominator of each BLEU fraction.
_TINY, _SMALL = 1e-15, 1e-9


@dataclass(frozen=True)
class _NgramCounts:
    """The distinct n-grams of each sentence, for one n, sorted by sentence."""

    sentence: Codes
    count: NDArray[np.intp]
    gram: Codes
    #: A code for each distinct (row, n-gram), common to the row's candidate and references.
    slot: Codes


class CaptionCorpus:
    """One candidate per row, and the references, as lists of tokens.

    Sentences are indexed with the candidates first, so a candidate's index is its row's index.
    """

    def __init__(self, candidates: pl.Series, references: pl.Series, reference_to_row: Codes) -> None:
        self._row_count = len(candidates)
        self._sentences = pl.concat([candidates, references])
        self._sentence_to_row = np.concatenate([np.arange(self._row_count), reference_to_row])
        self._lengths = self._sentences.list.len().to_numpy().astype(np.intp)
        self._token_codes = factorize(flatten_lists(self._sentences))[0]

    @classmethod
    def from_references(cls, references: References, predictions: pl.Series) -> Self:
        """Tokenise both. A row with a null prediction does not count towards document frequencies."""
        row = np.repeat(np.arange(len(references)), references.sizes)
        has_prediction = predictions.is_not_null().to_numpy()[row]
        texts = references.raw_answers.gather(references.codes[has_prediction])
        return cls(tokenise_captions(predictions), tokenise_captions(texts), row[has_prediction])

    def compute_bleu(self, group_codes: Codes) -> Scores:
        """Return BLEU-1 to BLEU-4, pooled over the rows of each of `group_codes`."""
        length, reference_length, *matches = (
            np.bincount(group_codes, column.astype(np.float64)) for column in self._bleu_counts
        )
        ngram_counts = [
            np.bincount(group_codes, (self._lengths[: self._row_count] - n).clip(0))
            for n in range(_MAX_NGRAM_ORDER)
        ]
        precisions = (np.transpose(matches) + _TINY) / (np.transpose(ngram_counts) + _SMALL)
        brevity = np.exp(np.minimum(0, 1 - (reference_length + _SMALL) / (length + _TINY)))
        means = precisions.cumprod(axis=1) ** (1 / np.arange(1, _MAX_NGRAM_ORDER + 1))
        return np.asarray(means * brevity[:, None], np.float64)

    @cached_property
    def cider(self) -> Scores:
        row_count, row = self._row_count, self._sentence_to_row
        references = np.bincount(row[row_count:], minlength=row_count)
        similarity = np.zeros(len(row))
        for grams in self._ngram_counts:
            is_candidate = grams.sentence < row_count
            slot_to_gram = np.zeros(len(grams.slot), np.intp)
            slot_to_gram[grams.slot[~is_candidate]] = grams.gram[~is_candidate] + 1
            rows_with_gram = np.bincount(slot_to_gram, minlength=len(grams.gram) + 1)[grams.gram + 1]
            weight = grams.count * np.log(max(1, int(np.count_nonzero(references))) / rows_with_gram.clip(1))
            candidate_weight = np.bincount(grams.slot, weight * is_candidate)[grams.slot]
            dot_product = np.bincount(grams.sentence, np.minimum(candidate_weight, weight) * weight, len(row))
            norm = np.sqrt(np.bincount(grams.sentence, weight**2, len(row)))
            similarity += np.divide(
                dot_product, norm * norm[row], out=np.zeros(len(row)), where=dot_product > 0
            )
        bigrams = (self._lengths - 1).clip(0)
        similarity *= np.exp(-((bigrams - bigrams[row]) ** 2) / (2 * _CIDER_SIGMA**2))
        return np.asarray(
            np.bincount(row[row_count:], similarity[row_count:], row_count)
            * (10 / _MAX_NGRAM_ORDER)
            / references.clip(1)
        )

    @cached_property
    def rouge_l(self) -> Scores:
        from rapidfuzz.distance import LCSseq
        from rapidfuzz.process import cpdist

        words, ends = self._token_codes.tolist(), np.cumsum(self._lengths).tolist()
        sentences = [words[start:end] for start, end in zip([0, *ends], ends, strict=False)]
        row = self._sentence_to_row[self._row_count :]
        candidates = [sentences[index] for index in row.tolist()]
        lcs_lengths = cpdist(candidates, sentences[self._row_count :], scorer=LCSseq.similarity).ravel()
        precision = self._get_row_maxima(lcs_lengths / self._lengths[row].clip(1))
        recall = self._get_row_maxima(lcs_lengths / self._lengths[self._row_count :].clip(1))
        weight = _ROUGE_BETA**2
        return np.asarray((1 + weight) * precision * recall / (recall + weight * precision).clip(_TINY))

    @cached_property
    def meteor(self) -> Scores:
        reader, vocabulary = load_wordnet(), set(flatten_lists(self._sentences).unique())
        from nltk.stem import PorterStemmer
        from nltk.translate.meteor_score import single_meteor_score

        @cache
        def get_synsets(word: str) -> list[SimpleNamespace]:
            """Return one merged synset for `word`, with only the synonyms that occur in the corpus."""
            lemmas = {lemma.name(): lemma for sense in reader.synsets(word) for lemma in sense.lemmas()}
            matchable = [lemma for name, lemma in lemmas.items() if name in stems]
            return [SimpleNamespace(lemmas=matchable.copy)]

        # NLTK would stem and look up every word again for each pair of sentences.
        stemmer = SimpleNamespace(stem=cache(PorterStemmer().stem))
        synonyms, stems = (
            SimpleNamespace(synsets=get_synsets),
            vocabulary | set(map(stemmer.stem, vocabulary)),
        )
        sentences = self._sentences.to_list()
        pairs = zip(
            sentences[self._row_count :], self._sentence_to_row[self._row_count :].tolist(), strict=True
        )
        scores = [single_meteor_score(words, sentences[row], str, stemmer, synonyms) for words, row in pairs]
        return self._get_row_maxima(np.array(scores))

    def _get_row_maxima(self, reference_scores: Scores) -> Scores:
        maxima = np.zeros(self._row_count)
        np.maximum.at(maxima, self._sentence_to_row[self._row_count :], reference_scores)
        return maxima

    @cached_property
    def _bleu_counts(self) -> list[NDArray[np.intp | np.float64]]:
        """For each row: candidate length, nearest reference length, and clipped matches for each n."""
        row_count, row = self._row_count, self._sentence_to_row[self._row_count :]
        lengths = self._lengths[row_count:]
        order = np.lexsort((lengths, np.abs(lengths - self._lengths[row]), row))
        first = order[np.diff(row[order], prepend=-1) > 0]
        columns: list[NDArray[np.intp | np.float64]] = [
            self._lengths[:row_count],
            np.bincount(row[first], lengths[first], row_count),
        ]
        for grams in self._ngram_counts:
            is_candidate = grams.sentence < row_count
            max_reference_counts = np.zeros(len(grams.slot), np.intp)
            np.maximum.at(max_reference_counts, grams.slot[~is_candidate], grams.count[~is_candidate])
            clipped = np.minimum(grams.count, max_reference_counts[grams.slot])[is_candidate]
            columns.append(np.bincount(grams.sentence[is_candidate], clipped, row_count))
        return columns

    @cached_property
    def _ngram_counts(self) -> list[_NgramCounts]:
        sentence = np.repeat(np.arange(len(self._lengths)), self._lengths)
        base = max(1, len(sentence))
        counts_by_order = []
        for start, gram in self._iter_ngrams(np.cumsum(self._lengths)[sentence]):
            pairs, count = np.unique(sentence[start] * base + gram, return_counts=True)
            sentence_codes, gram_codes = np.divmod(pairs, base)
            slot = np.unique(self._sentence_to_row[sentence_codes] * base + gram_codes, return_inverse=True)[
                1
            ]
            counts_by_order.append(_NgramCounts(sentence_codes, count, gram_codes, slot))
        return counts_by_order

    def _iter_ngrams(self, sentence_end: Codes) -> Iterator[tuple[Codes, Codes]]:
        """Yield, for each n, the start indices and codes of the n-grams, built from those of n - 1."""
        start, gram = np.arange(len(self._token_codes)), self._token_codes
        yield start, gram
        for n in range(1, _MAX_NGRAM_ORDER):
            is_within_sentence = start + n < sentence_end[start]
            start = start[is_within_sentence]
            gram = np.unique(
                gram[is_within_sentence] * len(self._token_codes) + self._token_codes[start + n],
                return_inverse=True,
            )[1]
            yield start, gram
