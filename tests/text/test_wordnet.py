import pytest

from vqadata import VqadataError
from vqadata.text.wordnet import load_wordnet


def test_a_missing_corpus_error_gives_the_install_command(monkeypatch):
    monkeypatch.setattr("nltk.data.path", [])
    with pytest.raises(VqadataError, match=r"nltk\.downloader wordnet"):
        load_wordnet.__wrapped__()


@pytest.mark.full
def test_the_reader_returns_synsets_and_lexicographer_files():
    dog = load_wordnet().synsets("dogs")[0]
    assert (dog.name(), dog.lexname()) == ("dog.n.01", "noun.animal")
    assert dog.wup_similarity(load_wordnet().synset("cat.n.01")) == pytest.approx(6 / 7)


@pytest.mark.full
def test_lookups_match_the_default_nltk_reader():
    from nltk.corpus import wordnet as default_reader

    for word in [
        *sorted(default_reader.all_lemma_names())[::150],
        "geese",
        "better",
        "ran",
        "no such word",
        "",
    ]:
        assert [sense.name() for sense in load_wordnet().synsets(word)] == [
            s.name() for s in default_reader.synsets(word)
        ]
