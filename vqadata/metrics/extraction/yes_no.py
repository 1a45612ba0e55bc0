"""Whether a reply says yes or no."""

import re

from vqadata.metrics.extraction.replies import Reply, find_conclusion, is_refusal, list_words
from vqadata.text.inflect import to_singular

#: The lower-case words that answer a yes/no question, with their meanings.
YES_NO_WORDS = {
    **dict.fromkeys(["yes", "true", "是", "是的", "有", "对", "對"], True),
    **dict.fromkeys(["no", "false", "不是", "不是的", "否", "不", "没有", "沒有", "不对", "不對"], False),
}
_WORD = rf"(?i:{'|'.join(sorted(YES_NO_WORDS, key=len, reverse=True))})"
# "No, it is red" starts with an answer, and "No image was given" does not.
_LEADING_WORD = re.compile(
    rf"\W{{0,5}}({_WORD})(?: ?(?:[^\w\s/]|\n|$)| (?i:it|there|the|they|this|that|he|she|i|because)\b)"
)
_FINAL_WORD = re.compile(rf"(?:\b(?:is|be|say|so|therefore)|[:,]) \W?({_WORD})\W{{0,3}}$")
_BOTH_WORDS = re.compile(r"(?i)\b(?:yes\W{0,2}(?:or|and|/)\W{0,2}no|true\W{0,2}(?:or|and|/)\W{0,2}false)\b")
_NEGATION = re.compile(r"(?i)\b(?:not|no|never|cannot|neither|none)\b|n't\b")
_HEDGE = re.compile(r"(?i)\b(?:if|whether|might|may|could|unclear|determine|question|but|either)\b|[?:]")
_AUXILIARY_VERBS = {"is", "are", "was", "were", "do", "does", "did", "can", "will", "would", "has", "have"}
_IGNORED_WORDS = {
    *_AUXILIARY_VERBS,
    "a",
    "an",
    "the",
    "any",
    "this",
    "that",
    "in",
    "on",
    "of",
    "image",
    "picture",
    "photo",
}


def extract_yes_no(reply: Reply, question: str) -> bool | None:
    """Return the reply's answer to `question`, or None if it gives neither or both."""
    for text in (*reply.iter_marked_spans(), reply.text):
        if match := _LEADING_WORD.match(text):
            return None if _BOTH_WORDS.match(text, match.start(1)) else _get_meaning(match[1])
    sentences = [text for text in reply.sentences if not is_refusal(text) and not _BOTH_WORDS.search(text)]
    matches = (_LEADING_WORD.match(text) or _FINAL_WORD.search(text) for text in sentences)
    if meanings := {_get_meaning(match[1]) for match in matches if match}:
        return meanings.pop() if len(meanings) == 1 else None
    statement = _convert_to_statement(question)
    for candidates in (find_conclusion(sentences), sentences) if statement else ():
        restatements = (text for text in candidates if statement in _join_content_words(text))
        if meanings := {_NEGATION.search(text) is None for text in restatements if not _HEDGE.search(text)}:
            return meanings.pop() if len(meanings) == 1 else None
    return None


def _get_meaning(word: str) -> bool | None:
    return YES_NO_WORDS.get(word.lower())


def _convert_to_statement(question: str) -> str:
    """Return the words that "There is no dog" shares with "Is there a dog?", or "" for another form."""
    request = question.partition("?")[0].rpartition(". ")[2]
    words = list_words(request)
    if not words or words[0] not in _AUXILIARY_VERBS or "or" in words or _NEGATION.search(request):
        return ""
    return statement if (statement := _join_content_words(request)).strip() else ""


def _join_content_words(text: str) -> str:
    words = (word for word in list_words(_NEGATION.sub("", text)) if word not in _IGNORED_WORDS)
    return f" {' '.join(map(to_singular, words))} "
