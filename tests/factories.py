"""Small seeded datasets, and plain-Python reference implementations of the library's statistics."""

import json
import random
import re
from collections import Counter, defaultdict

import polars as pl

ANSWERS_BY_PREFIX = {
    "is the": ("yes/no", ["yes", "no"]),
    "are there": ("yes/no", ["yes", "no"]),
    "how many": ("number", list("213405")),
    "what color is the": ("other", ["white", "red", "blue", "green", "pink"]),
    "what is the": ("other", [f"thing{n}" for n in range(150)]),
}


def make_rows(image_count=400, seed=0, max_per_image=5):
    generator = random.Random(seed)
    rows = []
    for image in range(1, image_count + 1):
        for number in range(generator.randint(1, max_per_image)):
            prefix = generator.choice(list(ANSWERS_BY_PREFIX))
            answer_type, answers = ANSWERS_BY_PREFIX[prefix]
            rows.append(
                {
                    "question_id": str(image * 1000 + number),
                    "image_id": str(image),
                    "question": f"{prefix.capitalize()} word{int(generator.paretovariate(0.6))}?",
                    "answer": generator.choices(answers, [1 / (n + 2) for n in range(len(answers))])[0],
                    "question_type": prefix,
                    "answer_type": answer_type,
                }
            )
    return rows


def make_vqa_records(rows):
    """Return `rows` as the question records and annotation records of the native VQA files."""
    questions, annotations = [], []
    for row in rows:
        ids = {"question_id": int(row["question_id"]), "image_id": int(row["image_id"])}
        answers = [
            {"answer": row["answer"], "answer_confidence": "yes", "answer_id": n} for n in range(1, 11)
        ]
        types = {key: row[key] for key in ("question_type", "answer_type")}
        questions.append(ids | {"question": row["question"]})
        annotations.append(types | {"multiple_choice_answer": row["answer"], "answers": answers} | ids)
    return questions, annotations


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))
    return path


def group_rows_by_split(data):
    splits = defaultdict(list)
    for row in data.to_polars().iter_rows(named=True):
        splits[row["split"]].append(row)
    return splits


def get_split_assignment(data):
    return dict(data.select("question_id", "split").iter_rows())


def find_leaked_values(data, column):
    """Return the values of `column` that occur in more than one split."""
    split_counts = data.select(column, "split").drop_nulls().unique().group_by(column).len()
    return split_counts.filter(pl.col("len") > 1)[column].to_list()


def count_answers_by(rows, column="question_type"):
    counts = defaultdict(Counter)
    for row in rows:
        counts[row[column]][row["answer"]] += 1
    return counts


def compute_reference_shift(first, second, by="question_type"):
    """Return the total variation distance of the answers in each group, weighted by its size in `second`."""
    before, total = count_answers_by(first, by), 0.0
    for group, after in count_answers_by(second, by).items():
        a, b = before[group].total(), after.total()
        differences = [
            abs(before[group][answer] / a - after[answer] / b) for answer in before[group] | after if a
        ]
        total += b * (sum(differences) / 2 if a else 1)
    return total / len(second)


def compute_reference_coverage(train, test):
    """Return the fractions of the words and of the answers in `test` that occur in `train`."""

    def list_words(rows):
        return [word for row in rows for word in re.findall(r"[\w']+", row["question"].lower())]

    known_words, known_answers = set(list_words(train)), {row["answer"] for row in train}
    return (
        sum(word in known_words for word in list_words(test)) / len(list_words(test)),
        sum(row["answer"] in known_answers for row in test) / len(test),
    )


def compute_reference_prior_score(train, test):
    """Return the VQA accuracy on `test` of each question type's most frequent answer in `train`."""
    predictions = {group: counts.most_common(1)[0][0] for group, counts in count_answers_by(train).items()}
    matches = [row["answers"].count(predictions.get(row["question_type"], "yes")) for row in test]
    return 100 * sum(min(1, 0.3 * count) for count in matches) / len(test)


def compute_answer_type_gap(rows, test):
    """Return the largest difference in an answer type's fraction between `rows` and `test`."""
    overall_counts, test_counts = (Counter(row["answer_type"] for row in part) for part in (rows, test))
    return max(
        abs(overall_counts[kind] / len(rows) - test_counts[kind] / len(test)) for kind in overall_counts
    )
