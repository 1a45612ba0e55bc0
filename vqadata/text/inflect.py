"""Rule-based inflection of English object names. Needs no corpus."""

import re

_IRREGULAR_PLURALS = {
    "cactus": "cacti", "calf": "calves", "child": "children", "foot": "feet", "goose": "geese",
    "half": "halves", "hoof": "hooves", "knife": "knives", "leaf": "leaves", "life": "lives",
    "loaf": "loaves", "man": "men", "mouse": "mice", "ox": "oxen", "person": "people", "scarf": "scarves",
    "shelf": "shelves", "tooth": "teeth", "wife": "wives", "wolf": "wolves", "woman": "women",
    "bookshelf": "bookshelves", "buffalo": "buffaloes", "hero": "heroes", "mango": "mangoes",
    "potato": "potatoes", "tomato": "tomatoes", "volcano": "volcanoes",
}  # fmt: skip
_INVARIANT_NOUNS = """
    aircraft binoculars bison broccoli cattle clothes deer fish goggles goldfish jeans jellyfish moose pants
    scissors series sheep shorts shrimp species starfish sunglasses trousers
"""
# Regular nouns that `_SUFFIX_RULES` would inflect incorrectly.
_SUFFIX_RULE_EXCEPTIONS = """
    beanie bikini bowtie brownie canvas collie cookie emu gas hoodie human iris lens menu moustache movie
    mustache necktie omen pie quiche ramen selfie ski smoothie specimen taxi tie tutu veggie abdomen
    bus circus octopus platypus walrus hippopotamus asparagus campus
"""


def _to_regular_plural(noun: str) -> str:
    if re.search(r"(?:s|x|z|ch|sh)$", noun):
        return noun + "es"
    return noun[:-1] + "ies" if re.search(r"[^aeiou]y$", noun) else noun + "s"


_PLURALS = (
    {noun: _to_regular_plural(noun) for noun in _SUFFIX_RULE_EXCEPTIONS.split()}
    | {noun: noun for noun in _INVARIANT_NOUNS.split()}
    | _IRREGULAR_PLURALS
)
_SINGULARS = {plural: singular for singular, plural in _PLURALS.items()} | {"busses": "bus"}
_SUFFIX_RULES = [
    (r"men$", "man"),
    (r"(?<=\w\w)ies$", "y"),
    (r"(ss|x|zz|ch|sh)es$", r"\1"),
    (r"(?<=\w[^sui])s$", ""),
]


def to_plural(word: str) -> str:
    """Return the plural of a lower-case noun or noun phrase: `wine glass` gives `wine glasses`."""
    before, noun, after = _split_at_head_noun(word)
    if to_singular(noun) != noun:
        return word
    compound = noun[:-3] + "men" if noun.endswith("man") else None
    return before + (_PLURALS.get(noun) or compound or _to_regular_plural(noun)) + after


def to_singular(word: str) -> str:
    """Return the singular of a lower-case noun or noun phrase. A singular is returned unchanged."""
    before, noun, after = _split_at_head_noun(word)
    if noun in _SINGULARS or noun in _PLURALS:
        return before + _SINGULARS.get(noun, noun) + after
    for pattern, replacement in _SUFFIX_RULES:
        if re.search(pattern, noun):
            return before + re.sub(pattern, replacement, noun) + after
    return word


def with_article(phrase: str) -> str:
    """Return `phrase` with its indefinite article: `a cube`, `an orange`."""
    return ("an " if re.match(r"(?!uni|us[eu]|ut|eu|one\b)[aeiou]|hour", phrase) else "a ") + phrase


def _split_at_head_noun(phrase: str) -> tuple[str, str, str]:
    """Return `(before, head noun, after)`: `big slice of pizza` has the head noun `slice`."""
    head, of, rest = phrase.partition(" of ")
    before, space, noun = head.rpartition(" ")
    return before + space, noun, of + rest
