import polars as pl
import pytest

import vqadata as vd
from vqadata.text.languages import _load_languages, detect_languages, detect_lexicon


def build_lexicon(question, answers=("x",)):
    return detect_lexicon(pl.Series([question] * len(answers)), pl.Series(answers))


@pytest.mark.parametrize("code", _load_languages())
def test_every_language_has_distinct_yes_and_no_and_the_numbers_to_ten(code):
    language = _load_languages()[code]
    question = f"{language.how_many[0]} x?"
    lexicon = build_lexicon(question)
    assert {lexicon.yes_no[word] for word in language.yes} == {"yes"}
    assert set(range(11)) <= set(lexicon.numbers.values())
    assert lexicon.is_counting_question(pl.Series([question, "x?", None])).to_list() == [True, False, False]


def test_english_data_has_an_empty_lexicon():
    assert not build_lexicon("What does 山 mean in the est. 1990 sign?", ["elf", "on", "sim", "oui", "no"])


def test_leading_number_is_the_longest_number_word():
    answers = pl.Series(["hai mươi mốt con", "hai con", "haiku", None])
    lexicon = build_lexicon("Có bao nhiêu con chó?")
    assert lexicon.parse_leading_number(answers).to_list() == [21, 2, None, None]


def load_questions(rows, **options):
    records = [{"image": f"{n}.jpg", "question": row[0], "answer": row[1]} for n, row in enumerate(rows)]
    return vd.load(records, **options)


@pytest.mark.parametrize(
    "rows",
    [
        [
            ("Đây là con mèo phải không?", "Không", "yes/no"),
            ("Có bao nhiêu con chó?", "không", "number"),
            ("Có mấy người?", "hai người", "number"),
            ("Đây là gì?", "một con mèo", "other"),
        ],
        [
            ("¿Es un gato?", "Sí.", "yes/no"),
            ("¿Cuántos hay?", "once", "number"),
            ("¿Qué es?", "un té", "other"),
        ],
        [
            ("Wie viele Hunde?", "elf", "number"),
            ("Who is the toy?", "elf", "other"),
            ("Rot?", "ja", "yes/no"),
        ],
        [("이것은 개입니까?", "네", "yes/no"), ("개가 몇 마리입니까?", "네 마리", "number")],
        [("هل هذا قط؟", "نعم", "yes/no"), ("كم قطة؟", "٣", "number"), ("ما هذا؟", "قط", "other")],
        [("Сколько кошек?", "Двадцать две", "number"), ("Это кошка?", "Нет", "yes/no")],
        [("Item 1?", "oui", "yes/no"), ("Item 2?", "non", "yes/no")],
        [("Is it on?", "on", "other"), ("What card?", "sim", "other"), ("Name?", "ja", "other")],
    ],
)
def test_answer_types(rows):
    assert load_questions(rows).select("question", "answer", "answer_type").rows() == rows


def test_user_word_lists_are_stored_and_select_counting_questions(tmp_path, cli):
    path = tmp_path / "basque.toml"
    path.write_text('yes = ["bai"]\nno = ["ez"]\nhow_many = ["zenbat"]\nnumbers = { hiru = 3 }')
    load_questions([("Katua da?", "Bai"), ("Zenbat katu?", "hiru")]).to_polars().drop(
        "answer_type"
    ).write_ndjson(tmp_path / "rows.jsonl")
    cli("import", tmp_path / "rows.jsonl", "--word-lists", path, "-o", tmp_path / "data")
    path.write_text("yes = 1")
    assert (
        "basque.toml" in cli("sql", tmp_path / "data", "-q", "select 1", "--word-lists", path, code=2).stderr
    )
    vd.verify(tmp_path / "data", rebuild=True)
    data = vd.load(tmp_path / "data")
    assert set(data.select("answer", "answer_type").rows()) == {("Bai", "yes/no"), ("hiru", "number")}
    counts = vd.derive.counting(data)
    assert counts.select("answer", "is_simple").rows() == [("3", None)]
    with pytest.raises(vd.InputError, match="not in English"):
        vd.split.counting(counts)


def test_the_language_of_real_questions_is_detected(real_data_directory):
    for code in ("de", "ko"):
        data = vd.load(real_data_directory / "xgqa" / code / "dev.json.gz")
        assert detect_languages(*data.select("question", "answer")) == [code]
