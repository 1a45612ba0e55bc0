import pytest

from vqadata.steps.step import suspend_evaluation


@pytest.fixture
def without_evaluation():
    """Skip the blind score and split diagnostics, which take most of a step's time on small data."""
    with suspend_evaluation():
        yield
