# ruff: noqa: RUF001
import polars as pl
import pytest

import vqadata as vd
from vqadata.text.question_types import infer_answer_types, infer_question_types
from vqadata.text.tokens import tokenise


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("公共汽车是什么颜色的？", "什么颜色"),
        ("這輛車是什麼顏色？", "什么颜色"),
        ("图中有几个人？", "几"),
        ("茶几上有花吗？", "吗"),
        ("你知道这是谁吗？", "谁"),
        ("他为什么在笑？", "为什么"),
        ("这是不是猫?", "是不是"),
        ("描述这张图。", "none of the above"),
        ("What does 什么 mean?", "what"),
    ],
)
def test_the_question_type_is_the_question_word(question, expected):
    assert infer_question_types(pl.Series([question])).to_list() == [expected]


def test_frequent_topics_become_types():
    questions = [
        "图中是什么器官？",
        "左边是什么器官？",
        "它的形状是什么？",
        "肿块的形状是什么？",
        "这是什么动物？",
    ]
    types = infer_question_types(pl.Series([*questions, None]))
    assert types.to_list() == ["什么器官"] * 2 + ["形状是什么"] * 2 + ["什么", "none of the above"]


def test_tokens_are_characters_and_question_words():
    tokens = pl.select(tokenise(pl.lit("这2只猫是什么颜色的CT？"))).item().to_list()
    assert tokens == ["这", "2", "只", "猫", "是", "什么", "颜色", "的", "ct"]


def test_chinese_answer_types():
    answers = pl.Series([["是的。"], ["沒有"], ["两个"], ["十二"], ["三明治"], ["四川"]])
    assert infer_answer_types(answers).to_list() == ["yes/no"] * 2 + ["number"] * 2 + ["other"] * 2


def test_english_answer_types():
    answers = pl.Series([["Yes."], ["no"], ["Two dogs"], ["< 5 mm"], ["None"], ["no one"], ["T2"], []])
    assert infer_answer_types(answers).to_list() == ["yes/no"] * 2 + ["number"] * 2 + ["other"] * 3 + [
        "unknown"
    ]


def test_the_audit_finds_a_chinese_shortcut():
    colours = {"香蕉": "黄色", "天空": "蓝色", "草地": "绿色"}
    rows = [
        {"image_id": f"{noun}{n}", "question": f"第{n}张图片里的{noun}是什么颜色？", "answer": colour}
        for noun, colour in colours.items()
        for n in range(30)
    ]
    audit = vd.audit(rows)
    assert list(audit.priors.by_question_type) == ["什么颜色"]
    assert audit.baselines.values("train")["question-only"] == 100
    rules = {rule.answer: rule.words for rule in audit.shortcuts.strongest}
    assert all(len(rules[colour]) == 1 and rules[colour][0] in noun for noun, colour in colours.items())
