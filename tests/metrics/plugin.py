"""A metric as another package would define it."""

import vqadata as vd


@vd.metric("first-letter")
def score_first_letter(context, predictions):
    """Accuracy of the first letter."""
    return predictions.str.head(1) == context.data.select("answer").to_series().str.head(1)
