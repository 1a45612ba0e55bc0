"""The structure of a reply: reasoning blocks, markup, answer markers, sentences and refusals."""

import re
from collections.abc import Iterator
from functools import cached_property

import polars as pl

from vqadata.text.normalise import convert_digits_to_ascii

_MAX_SPAN_LENGTH = 300
_MAX_SPAN_COUNT = 8
# Of a longer reply, the rules that need no answer marker read this many characters from each end.
_WINDOW_LENGTH = 2_000

#: Inserted after each answer marker.
_SENTINEL = "\x02"
_WRAPPER = (
    r"(?s)^.*(?:</(?:think|thinking|thought|reasoning)>|\[/THINK\]|◁/think▷)"
    r"|(?:<think(?:ing)?>|\[THINK\]|◁think▷).*$|<\|\w+\|>|</?s>|<end_of_\w+>|^\s*(?i:assistant)\s*:|\x02"
)
_LATEX_TEXT = r"\\(?:text(?:bf|it|rm)?|math(?:rm|bf|it)|operatorname|mbox)\s*\{([^{}]*)\}"
_LATEX_SPACING = r"\\[,;! ]|\\(?:left|right|displaystyle|quad)(?-u:\b)|\\?\$|\\[()\[\]]|```\w*|`"
_ASCII_REPLACEMENTS = {
    r"\dfrac": r"\frac", r"\tfrac": r"\frac", r"^{\circ}": "°", r"^\circ": "°", r"\%": "%", "{,}": ",",
    r"\approx": "=", "\r": "",
}  # fmt: skip
_UNICODE_REPLACEMENTS = {
    "。": ". ", "、": ". ", "【": "[", "】": "]", "²": "^2", "³": "^3", "√": r"\sqrt", "π": r"\pi ", "≈": "=",
    "\N{MULTIPLICATION SIGN}": r"\times ", "\N{MINUS SIGN}": "-", "\N{RIGHT SINGLE QUOTATION MARK}": "'",
    "\N{LEFT DOUBLE QUOTATION MARK}": '"', "\N{RIGHT DOUBLE QUOTATION MARK}": '"',
}  # fmt: skip

_ANSWER_NOUN = (
    r"(?-u:\b)(?:answer(?: (?:to|for) (?:the|this|your) question)?"
    r"|(?:correct|best|right|final|closest|likely|appropriate|accurate) "
    r"(?:answer )?(?:option|choice)(?: letter)?"
    r"|antwort|antwoord|réponse|respuesta|resposta|risposta|odpowiedź|cevap|jawaban|svar|đáp án)"
    r"|ответ|відповідь|उत्तर|الإجابة|الجواب|پاسخ|คำตอบ"
)
_COPULA = r"(?:(?:is|would be|should be|must be|will be|ist|lautet|est|es|adalah)(?-u:\b)|é|è|là|هي|هو)"
_ANSWER_MARKER = "(?i)" + "|".join(
    [
        rf"(?:{_ANSWER_NOUN})(?: (?:correcta|correcte|correta|corretta|finale?))?"
        rf"(?:[ *_\x22']*[:=]|,? (?:therefore,? )?{_COPULA}|\**\n)",
        r"(?:答案|正确选项|正確選項|答え|正解|정답)(?:应该|應該|应|就)?[是为為は은:]?|故选|故選",
        r"<answer>|\\boxed|\\fbox|(?-u:\b)correction:",
        r"(?-u:\b)I(?: would| will|'d|'ll)? (?:choose|pick|select|go with) ",
        # A revision that does not repeat the word "answer".
        r"(?-u:\b)(?:wait|actually|on second thought)[,.!][^\n]{0,60}?"
        r"(?:it's|it is|(?:should|must) be|I mean) ",
    ]
)
_WRONG_ANSWER = r"(?i)(incorrect|wrong|previous|earlier) answer"
# A base model often continues with questions of its own.
_NEXT_QUESTION = re.compile(r"\n(?:Question|Q|Human|User|Hint):")
_SPAN = re.compile(r"[\s:*=]*(?:(?:as follows|therefore)[:,]?\s+)?([^\n]*)")
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!^[A-Z]\.)(?<!^\d\.)(?<!e\.g\.)(?<!i\.e\.) +|\n+", re.MULTILINE)
_BOLD = re.compile(r"\*\*([^*\n]{1,80})\*\*")
_CONCLUSION = re.compile(r"(?i)(?:therefore|thus|hence|so|in conclusion|finally)\b|因此|所以|故")
_REFUSAL = re.compile(
    r"(?i)\b(?:sorry|apologi[sz]e|unable to|(?:not |im)possible to|as an ai|please provide|n/a"
    r"|(?:can ?not|can't|could not|couldn't) (?:be )?(?:\w+ly )?"
    r"(?:answer|determin|tell|see|say|help|provid|read|identif|calculat|view|assist)\w*"
    r"|(?:do not|don't) (?:know|have (?:enough|access))|not sure|(?:not enough|insufficient) information"
    r"|(?:does not|doesn't) (?:provide|specify)|not (?:provided|specified)"
    r"|(?:would )?need (?:more|additional|to know))\b|抱歉|无法|無法"
)
_WORD = re.compile(r"[^\W_]+")


def remove_wrappers(replies: pl.Series) -> pl.Series:
    """Remove reasoning blocks and chat template tokens."""
    return replies.str.replace_all(_WRAPPER, "").str.strip_chars()


def convert_to_plain_text(texts: pl.Series) -> pl.Series:
    """Remove LaTeX's delimiters and text commands, and give each symbol one spelling."""
    if len(indices := (texts.str.len_bytes() != texts.str.len_chars()).arg_true()):
        converted = texts.gather(indices).str.replace_many(_UNICODE_REPLACEMENTS).str.normalize("NFKC")
        texts = texts.clone().scatter(indices, list(map(convert_digits_to_ascii, converted)))
    texts = texts.str.replace_all(r"([A-Z])\\\(", "$1 ")  # a letter followed by its option, as in F\(2/3\)
    texts = texts.str.replace_all(_LATEX_TEXT, "$1").str.replace_all(_LATEX_SPACING, "")
    return texts.str.replace_many(_ASCII_REPLACEMENTS).str.strip_chars()


def parse_replies(replies: pl.Series) -> Iterator[Reply]:
    """Yield each of `replies`, none of which may be null."""
    texts = convert_to_plain_text(remove_wrappers(replies)).str.replace_all(_WRONG_ANSWER, "$1 one")
    return map(Reply, texts.str.replace_all(_ANSWER_MARKER, f"${{0}}{_SENTINEL}"))


def trim_questions(questions: pl.Series) -> pl.Series:
    """Return the end of each question, where it follows any context, or "" for null."""
    return questions.cast(pl.String).str.tail(_WINDOW_LENGTH).fill_null("")


def split_sentences(text: str) -> list[str]:
    return [sentence for part in _SENTENCE_END.split(text) if (sentence := part.strip())]


def list_words(text: str) -> list[str]:
    return _WORD.findall(text.lower())


def is_refusal(text: str) -> bool:
    return _REFUSAL.search(text[:_MAX_SPAN_LENGTH]) is not None


def find_conclusion(sentences: list[str]) -> list[str]:
    """Return the last of `sentences` that starts with "therefore" or a synonym, as a list of at most one."""
    return [sentence for sentence in sentences if _CONCLUSION.match(sentence)][-1:]


class Reply:
    """A reply in plain text, with `_SENTINEL` after each answer marker."""

    def __init__(self, marked_text: str) -> None:
        if match := _NEXT_QUESTION.search(marked_text):
            before = marked_text[: match.start()].rstrip()
            if _SENTINEL in before or (before.endswith(".") and _SENTINEL not in marked_text):
                marked_text = before
        self._marked_text = marked_text

    def iter_marked_spans(self) -> Iterator[str]:
        """Yield the line or the braces after each answer marker, last first, since a later one revises."""
        end = len(self._marked_text)
        for _ in range(_MAX_SPAN_COUNT):
            if (end := self._marked_text.rfind(_SENTINEL, 0, end)) < 0:
                return
            text = self._marked_text[end + 1 : end + _MAX_SPAN_LENGTH].replace(_SENTINEL, "")
            line = match[1] if (match := _SPAN.match(text)) else ""
            if span := _remove_braces(line).partition("</answer>")[0].replace("**", "").strip():
                yield span

    @cached_property
    def text(self) -> str:
        return self._window.replace("**", "")

    @cached_property
    def sentences(self) -> list[str]:
        return split_sentences(self.text)

    @cached_property
    def bold_spans(self) -> list[str]:
        return _BOLD.findall(self._window)

    @cached_property
    def _window(self) -> str:
        text = self._marked_text.replace(_SENTINEL, "")
        if len(text) <= 2 * _WINDOW_LENGTH:
            return text
        return f"{text[:_WINDOW_LENGTH].rpartition(' ')[0]}\n{text[-_WINDOW_LENGTH:].partition(' ')[2]}"


def _remove_braces(text: str) -> str:
    """Return the content of the braces that `text` starts with, or `text` if there are none."""
    depth = 0
    for index, character in enumerate(text if text.startswith("{") else ""):
        depth += (character == "{") - (character == "}")
        if not depth:
            return text[1:index]
    return text
