"""Chinese question words. Unlike an English question prefix, they can occur anywhere in the sentence."""

import polars as pl

from vqadata.core.indexing import scatter_values

_TO_SIMPLIFIED = dict(
    zip("麼嗎幾誰兒裡裏為沒顏時個種樣會幹張隻兩對", "么吗几谁儿里里为没颜时个种样会干张只两对", strict=True)
)

# In order of precedence, since a question such as 你知道这是什么吗 has several.
# The 几 of 茶几 (tea table) is not a marker.
_MARKERS = (
    "(为什么|干什么|做什么|什么颜色|什么时候|什么地方|什么"
    "|多少|多[大长高远久]|怎么|怎样|如何|哪里|哪儿|哪|谁|啥)",
    "(?:^|[^茶])(几)[^乎何]",
    "(是不是|有没有|能不能|会不会|在不在|是否|能否|还是)",
    "(吗)",
)
# The marker together with its noun: 什么器官 and 哪个器官, or 形状是什么.
_TOPIC = r"((?:什么|哪[个种些只张]?)[\p{Han}&&[^里儿]]\p{Han}|\p{Han}{2}是什么\W*$)"

YES_OR_NO = ("是", "是的", "不是", "不是的", "否", "不", "有", "没有", "沒有", "对", "對", "不对", "不對")
COUNT = "[零〇一二两兩三四五六七八九十百]+[个個只隻张張条條位名辆輛头頭匹种種本把件块塊人岁歲]?"
#: Multi-character tokens. Every other Chinese character is a token by itself.
QUESTION_WORDS = "[为為]?什[么麼]|怎[么麼]|多少|哪[里裡儿个個些]|是不是|有[没沒]有|是否|[颜顏]色|[图圖照]片"


def extract_question_markers(questions: pl.Series) -> pl.DataFrame:
    """Return the columns `marker` and the more specific `topic`, in simplified characters, or nulls."""
    chinese_indices = questions.str.contains(r"\p{Han}").arg_true()
    text = pl.col("text").str.replace_many(_TO_SIMPLIFIED)
    markers = pl.DataFrame({"text": questions.gather(chinese_indices)}).select(
        marker=pl.coalesce(text.str.extract(marker) for marker in _MARKERS),
        topic=text.str.extract(_TOPIC).str.replace(r"\W+$", ""),
    )
    # Longer markers, such as 为什么 and 什么时候, are specific without a topic.
    markers = markers.with_columns(topic=pl.when(pl.col("marker").is_in(["什么", "哪"])).then("topic"))
    return pl.DataFrame([scatter_values(column, chinese_indices, len(questions)) for column in markers])
