"""Matching of source headers to the canonical column names of the question table."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache, lru_cache
from itertools import takewhile
from string import ascii_lowercase

import polars as pl

from vqadata.core.schema import QUESTION_COLUMNS
from vqadata.errors import InputError, format_examples, format_unknown_name

#: Space-separated aliases by canonical name, in order of priority. Case and punctuation are ignored.
COLUMN_ALIASES = {
    "question_id": "question_id qid q_id ques_id qa_id id uid",
    "image_id": "image_id img_id picture_id photo_id",
    "file_name": "file_name image_path img_path image_file img_file image_filename image_name img_name "
    "img_filename picture_path photo_path file_path image img picture photo image_url img_url",
    "image_ids": "image_ids images image_paths",
    "question": "question question_text ques query questions",
    "answers": "answers direct_answers references gt_answers",
    "answer": "answer multiple_choice_answer answer_text ans correct_answer gt_answer ground_truth "
    "gold_answer gold gt answer_key correct_option answer_idx answer_index answer_label label",
    "question_type": "question_type q_type ques_type",
    "answer_type": "answer_type a_type ans_type",
    "split": "split data_split set_name partition set",
    "choices": "choices options multiple_choices answer_choices",
    "correct_choice": "correct_choice correct_choice_idx",
    # The 1-based index of the correct choice. It has no aliases, so only --column selects it.
    "choice_number": "",
    "explanations": "explanations explanation rationales",
}
COLUMN_ALIASES |= {name: name for name in QUESTION_COLUMNS if name not in COLUMN_ALIASES}
# Numbered headers, such as answer_1 to answer_10, that together form one list column.
_NUMBERED_HEADER_PATTERNS = {
    "answers": re.compile(r"(?:answers?|ans|reference|ref)(\d{1,2})"),
    "choices": re.compile(r"(?:choices?|options?|opt)(\d{1,2}|[a-z])"),
    "image_ids": re.compile(r"(?:image|img|picture)(?:path|file)?(\d{1,2})"),
}
_GROUP_HEADER_PATTERN = re.compile(
    r"patient|video|mrn|accession|(.*patient|pat|pt|person|participant|subject|subj|study|case|video|exam|visit"
    r"|encounter|hadm|accession|lesion|medicalrecord|patienten)"
    r"(ids?|identifier|no|nr|num|number|nummer|(instance)?uid|code|key|name)"
    r"|(id|cod|codigo|código|numero|número|numéro|mã)?(de|del|do|du)?(patient|paciente|paziente|bệnhnhân)(id)?"
    r"|(患者|病人|病例|受试者|受試者|症例|被験者|환자)(id|编号|編號|号|號|番号|번호|姓名)|患者|病人|환자|住院号|病历号|病案号"
    r"|(id|код|номер)пациента|пациент"
)
# These name a group only if their values are ids: `subject` is often a school subject.
_AMBIGUOUS_GROUP_HEADERS = re.compile(
    r"subject|subj|case|study|person|participant|pat|exam|visit|encounter|病例|症例"
)
# A token with a digit, which may follow one word: 17, P-017, case 17, 1.2.840.113619.
_ID_VALUE = r"^\s*(?:\pL+\.? #?)?\S*\d\S*\s*$"
_MIN_ID_FRACTION = 0.9


@lru_cache(maxsize=4096)  # every reader tests every file's headers
def normalise_header(header: str) -> str:
    """Return `header` case-folded, without punctuation or spaces."""
    return re.sub(r"[\W_]+", "", header.casefold())


@cache
def get_aliases(canonical_name: str | None = None) -> tuple[str, ...]:
    """Return the normalised aliases of `canonical_name`, or of every column if it is None."""
    aliases = COLUMN_ALIASES[canonical_name] if canonical_name else " ".join(COLUMN_ALIASES.values())
    return tuple(map(normalise_header, aliases.split()))


def has_column(headers: Iterable[str], canonical_name: str) -> bool:
    """Return whether any of `headers` is an alias of `canonical_name`."""
    return any(normalise_header(header) in get_aliases(canonical_name) for header in headers)


def match_headers(headers: Iterable[str], mapping: Mapping[str, str], source_name: str) -> dict[str, str]:
    """Map canonical names to `headers`, using the user's `mapping` first and then the aliases."""
    headers = list(headers)
    matches = {}
    for name, requested_header in mapping.items():
        if (header := find_header(requested_header, headers)) is not None:
            matches[resolve_column_name(name)] = header
    unmapped = defaultdict(list)
    for header in headers:
        if header not in matches.values():
            unmapped[normalise_header(header)].append(header)
    for name in COLUMN_ALIASES:
        candidates = next((unmapped[alias] for alias in get_aliases(name) if alias in unmapped), None)
        if name in matches or candidates is None:
            continue
        if len(candidates) > 1 and name not in candidates:
            raise InputError(
                f"{source_name} has several columns that match {name!r}: {format_examples(candidates)}. "
                f"Choose one with --column {name}=HEADER."
            )
        matches[name] = name if name in candidates else candidates[0]
    return matches


def find_numbered_columns(canonical_name: str, headers: Iterable[str]) -> list[str]:
    """Return, in order, the numbered or lettered headers that form the list column `canonical_name`."""
    normalised = {normalise_header(header): header for header in headers}
    pattern = _NUMBERED_HEADER_PATTERNS[canonical_name]
    by_suffix = {
        match[1]: header for name, header in normalised.items() if (match := pattern.fullmatch(name))
    }
    if len(by_suffix) > 1:
        return [by_suffix[suffix] for suffix in sorted(by_suffix, key=lambda suffix: suffix.zfill(2))]
    lettered = [normalised[letter] for letter in takewhile(normalised.__contains__, ascii_lowercase)]
    return lettered if canonical_name == "choices" and len(lettered) > 1 else []


def list_interpreted_headers(headers: Sequence[str], known_headers: Collection[str] = ()) -> list[str]:
    """Return the `headers` that do not merely pass through: groups, list items and `known_headers`."""
    items = {header for name in _NUMBERED_HEADER_PATTERNS for header in find_numbered_columns(name, headers)}
    return [
        header
        for header in headers
        if header in items or is_group_column(header) or normalise_header(header) in known_headers
    ]


def resolve_column_name(name: str) -> str:
    """Return the canonical column for the NAME in `--column NAME=HEADER`, which may be an alias."""
    for canonical_name in COLUMN_ALIASES:
        if normalise_header(name) in (normalise_header(canonical_name), *get_aliases(canonical_name)):
            return canonical_name
    raise InputError(format_unknown_name("column to map called", name, COLUMN_ALIASES))


def find_header(name: str, headers: Iterable[str]) -> str | None:
    """Return the header equal to `name`, or else the first that is equal after normalisation."""
    headers = list(headers)
    matches = (header for header in headers if normalise_header(header) == normalise_header(name))
    return name if name in headers else next(matches, None)


def find_group_columns(rows: pl.LazyFrame) -> list[str]:
    """Return the columns that identify a patient or a similar group, by their header and their values."""

    def has_id_values(name: str) -> bool:
        values = rows.select(pl.selectors.by_name(name).drop_nulls().unique().cast(pl.String)).collect()
        is_id = values.to_series().str.contains(_ID_VALUE)
        return len(is_id) > 1 and is_id.sum() >= _MIN_ID_FRACTION * len(is_id)

    return [
        name
        for name, dtype in rows.collect_schema().items()
        if not dtype.is_nested()
        and (
            is_group_column(name)
            or (_AMBIGUOUS_GROUP_HEADERS.fullmatch(normalise_header(name)) and has_id_values(name))
        )
    ]


def is_group_column(header: str) -> bool:
    """Return whether `header` names a patient, subject, study, case or video identifier."""
    return _GROUP_HEADER_PATTERN.fullmatch(normalise_header(header)) is not None
