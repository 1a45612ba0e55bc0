"""Scripted workers, whose responses depend only on a task's displayed inputs."""

import csv
from zlib import crc32

import vqadata as vd

EMAILS = [f"person{number:02}@example.com" for number in range(12)]
# Scripted reviewers reject this text.
INVALID_TEXT = "Which banana is it?"
PREFIXES = ["Tell me:", "I wonder:", "Please say:", "May I ask:", "Do you know:", "Could you say:"]
_CHOICE_FIELDS = ("grammar", "meaning", "choice", "confidence", "has_text", "problem", "count", "explains")


def make_response(workflow, stage, task):
    """Return field values for `task`. Each workflow's first attempt includes a text that is rejected."""
    question, previous_texts = task.get("question", ""), task.get("earlier", "")
    is_first_attempt = previous_texts == "(none)"
    match workflow, stage:
        case "rephrasings", "write" if is_first_attempt:
            return {
                "rephrasing_1": f"{PREFIXES[0]} {question}",
                "rephrasing_2": INVALID_TEXT,
                "rephrasing_3": question.upper(),
            }
        case "rephrasings", "write":
            unused = [prefix for prefix in PREFIXES if prefix not in previous_texts][: int(task["needed"])]
            return {f"rephrasing_{number}": f"{prefix} {question}" for number, prefix in enumerate(unused, 1)}
        case "rephrasings", "check":
            return {"grammar": "yes", "meaning": "no" if task["rephrasing"] == INVALID_TEXT else "yes"}
        case "pairs", "pick":
            return {"choice": "2" if is_pairable(question) else "not possible"}
        case "pairs", "answer":
            return {"reply": "yes", "confidence": "maybe"}
        case "text-questions", "screen":
            return {"has_text": "yes"}
        case "text-questions", "write":
            return {
                "question_1": "What does the sign say?",
                "answer_1": "SECRET",
                "question_2": INVALID_TEXT,
                "answer_2": "x",
            }
        case "text-questions", "answer":
            return {"problem": "no reading is needed"} if question == INVALID_TEXT else {"reply": "stop"}
        case "counting", "write" if is_first_attempt:
            return {"question": "How many shapes are there?"}
        case "counting", "write":
            return {"question": "How many red shapes are on the left?"}
        case "counting", "count":
            return {"count": "2"}
        case "explanations", "write" if is_first_attempt:
            return {"explanation": INVALID_TEXT}
        case "explanations", "write":
            return {"explanation": f"of visual cue {len(previous_texts.splitlines())}"}
        case "explanations", "check":
            return {"explains": "no" if task["explanation"] == INVALID_TEXT else "yes"}


def is_pairable(question):
    return crc32(question.encode()) % 4 != 0


def read_sheet(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_sheet(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
        writer.writeheader()
        writer.writerows(rows)
    return path


def read_latest_sheet(workdir, stage):
    return read_sheet(max(workdir.glob(f"tasks/*/{stage}.csv")))


def list_stage_workers(stage):
    """Return the workers for `stage`. The first email is reserved for stages that author content."""
    return EMAILS if stage in ("write", "pick") else EMAILS[1:]


def complete_latest_batch(workflow, workdir):
    """Fill in the spreadsheets of the newest batch in place."""
    for path in max(workdir.glob("tasks/*")).glob("*.csv"):
        rows = [
            row | make_response(workflow, path.stem, row) | {"worker": email}
            for row in read_sheet(path)
            for email in list_stage_workers(path.stem)[: int(row["workers_needed"])]
        ]
        write_sheet(path, rows)


def complete_round(workflow, workdir, collect=None):
    """Complete batches until the round is finished, and return its dataset."""
    for _ in range(10):
        complete_latest_batch(workflow, workdir)
        data = collect() if collect else vd.annotate.collect(workdir)
        if data.results["finished"] == data.results["subjects"]:
            return data
    raise AssertionError(data.history[-1].summary)


def to_studio_result(values):
    """Convert field values to the `result` list of a Label Studio annotation."""
    return [
        {
            "from_name": name,
            "to_name": "picture",
            "type": "choices" if name in _CHOICE_FIELDS else "textarea",
            "value": {"choices" if name in _CHOICE_FIELDS else "text": [value]},
        }
        for name, value in values.items()
    ]
