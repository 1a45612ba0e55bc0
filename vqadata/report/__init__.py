"""The audit, as terminal summary, HTML, JSON and card text."""
