"""Answer parsing for the splitters of counting questions."""

import numpy as np
from numpy.typing import NDArray

from vqadata.core.dataset import Dataset
from vqadata.errors import InputError, format_count, format_examples
from vqadata.metrics.counting import parse_counts


def parse_answer_counts(labelled: Dataset) -> NDArray[np.int64]:
    """Return each row's answer as an integer, or raise InputError if any answer is not a count."""
    answers = labelled.select("answer").to_series()
    counts = parse_counts(answers)
    if len(invalid := answers.filter(np.isnan(counts))):
        raise InputError(
            f"{format_count(len(invalid), 'answer is not a count', 'answers are not counts')}, such as "
            f"{format_examples(invalid.unique().sort(), 3)}. "
            "Select the counting questions first, with `vqadata derive counting`."
        )
    return counts.astype(np.int64)
