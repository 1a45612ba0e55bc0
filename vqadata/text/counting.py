"""Classifies counting questions as simple or complex, following TallyQA (Acharya et al. 2019).

A simple question needs only object detection. A complex one also involves an attribute, an action or a
relation. The classifier uses word lists and suffixes, and needs no corpus.
"""

import re
from itertools import pairwise

from vqadata.text.inflect import to_singular

SIMPLE_REASON = "names one kind of thing"

_IMAGE_NOUNS = "picture|photo|photograph|image|scene|shot|pic|frame|view|foto"
_COUNTING_PREFIX = re.compile(
    r"^(?:(?:about|approximately|roughly|exactly) )?(?:how many|(?:what is|what's|count) the"
    r" (?:total )?(?:number|amount|count) of)(?: total)?\b"
)
# Phrases that do not restrict what is counted.
_FILLER = re.compile(
    rf"\b(?:(?:in|on|within) (?:the |this |that )?(?:{_IMAGE_NOUNS})(?! frame)|in total|in all|in sight"
    r"|altogether|total$|(?:can|do|could) (?:you|we|i|one) (?:see|count|spot|find)"
    r"|can be (?:seen|counted|found|spotted)|does (?:the|this) (?:picture|photo|image) (?:show|have|contain)"
    r"|there|here|visible|shown|showing|seen|pictured|present|depicted|photographed|featured|appears?$)\b"
)
_TRAILING_VERB = re.compile(r"(?: (?:are|is|were|was|appears?))+$")

_PREPOSITIONS = """
    above across against along among around at atop behind below beneath beside between by for from in
    inside into near next off on onto out outside over per through to toward towards under underneath up
    with within without
"""
_CLAUSE_WORDS = """
    are is was were be been do does did can could will would should has have had that which who whose where
    when if and or not than the this these those a an his her its their he she it they you
"""
_ATTRIBUTES = """
    red orange yellow green blue purple pink brown black white gray grey silver gold golden tan beige dark
    bright big small large little tall short long tiny huge giant thin thick wide narrow round square oval
    circular rectangular triangular flat wood wooden metal plastic leather brick empty full open whole half
    different same distinct separate other identical young old adult baby male female new clean dirty wet
    dry ripe fresh raw real live dead lit broken blond blonde bald front back rear left right top bottom
    upper lower middle vertical horizontal plain colorful chocolate shiny fluffy sunny blank clear
    type types kind kinds sort sorts variety varieties species breeds color colors colour colours more fewer
"""
# Parts of object names that would otherwise be classified as attributes or actions.
_COMPOUND_NOUNS = re.compile(
    r"\b(?:(?:potted|dining|parking|stuffed|cutting|baking|frying|sleeping|shopping|washing|swimming|"
    r"rocking|serving|running|steering|bowling|fishing|sewing|vending|living|wedding|ceiling|building|"
    r"topping|clothing|string|spring|sports|tennis|christmas|police|flower|gas) (?=\w)|orange slices|"
    r"green beans|polar bears?|gold ?fish|hot air|walk ?ways?)"
)
_PARTICIPLE = re.compile(r"\w{3,}(?:ing|(?<!e)ed)$")
_PARTICIPLE_LIKE_NOUNS = "building ceiling clothing painting railing awning topping earring duckling moped"

_WORD_CATEGORIES = {
    **dict.fromkeys(_ATTRIBUTES.split(), "an attribute"),
    **dict.fromkeys(_CLAUSE_WORDS.split(), "a further clause"),
    **dict.fromkeys(_PREPOSITIONS.split(), "a relation"),
    **dict.fromkeys(_PARTICIPLE_LIKE_NOUNS.split(), None),
}


def extract_counted_phrase(question: str) -> str:
    """Return the phrase to be counted: `How many dogs are in the photo?` gives `dogs`."""
    words = " ".join(re.findall(r"\w+(?:'\w+)?", question.lower()))
    return _TRAILING_VERB.sub("", " ".join(_FILLER.sub("", _COUNTING_PREFIX.sub("", words)).split()))


def describe_complexity(question: str) -> str:
    """Return the reason why a counting question is complex, or `SIMPLE_REASON`."""
    words = _COMPOUND_NOUNS.sub("", extract_counted_phrase(question)).split()
    if len(words) <= 1:
        return SIMPLE_REASON
    first_words = {category: word for word in reversed(words) if (category := _classify_word(word))}
    for category in ("an attribute", "an action or state", "a relation", "a further clause"):
        if category in first_words:
            return f"has {category}: {first_words[category]}"
    # In a compound noun such as "fire hydrants", only the last word is plural.
    for word, next_word in pairwise(words):
        if to_singular(word) != word and next_word != "of":
            return f"has a further clause: {next_word}"
    return SIMPLE_REASON


def is_simple(question: str) -> bool:
    return describe_complexity(question) == SIMPLE_REASON


def _classify_word(word: str) -> str | None:
    if word in _WORD_CATEGORIES:
        return _WORD_CATEGORIES[word]
    if word.endswith("'s"):
        return "a relation"
    return "an action or state" if _PARTICIPLE.match(word) else None
