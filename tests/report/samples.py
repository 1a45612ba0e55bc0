import vqadata as vd

MARKUP = """</script>"'><img src=x onerror=alert(1)>[a](b){{7}}"""


def make_markup_dataset():
    """Return a dataset with leakage, in which every displayed text has markup and a control character."""
    text = MARKUP + "\x1b"
    rows = [
        {
            "question_id": f"{text}{n}",
            "image_id": f"{text}{n % 25}",
            "question": f"{text} {'ab'[n % 2]}",
            "answers": [f"{text}{n % 2}"] * 4 + [text],
            "question_type": text,
            "answer_type": f"{text}{n % 2}",
            "split": "train" if n < 40 else "test",
            text: str(n % 7),
        }
        for n in range(60)
    ]
    return vd.load(rows, groups=text)


def make_answer_dataset(**splits):
    """Return a dataset with one question text, and an image for each of each split's answers."""
    rows = [(split, answer) for split, answers in splits.items() for answer in answers]
    return vd.load(
        [
            {"image_id": str(n), "question": "Is it?", "answer": answer, "split": split}
            for n, (split, answer) in enumerate(rows)
        ]
    )
