"""Answer extraction: from a model's free-text reply to its final answer, or to None if it has none.

Column-wide patterns run in polars, whose engine takes linear time. Python's `re` backtracks, so it sees
only text of bounded length.
"""
