import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vqadata.images.neighbours import find_nearest_neighbours


def search_by_brute_force(vectors, count):
    normalised = vectors / np.linalg.norm(vectors.astype(float), axis=1, keepdims=True)
    similarity = (normalised[:, None] * normalised[None]).sum(axis=2)
    np.fill_diagonal(similarity, -np.inf)
    return np.argsort(-similarity, axis=1, kind="stable")[:, : min(count, len(vectors) - 1)]


@given(st.integers(1, 200), st.integers(1, 30), st.integers(5, 90), st.integers(1, 200), st.integers(0, 99))
def test_agrees_with_brute_force_for_any_block_size_and_with_equal_vectors(
    row_count, count, block_size, distinct_count, seed
):
    rng = np.random.default_rng(seed)
    vectors = rng.normal(size=(distinct_count, 6)).astype(np.float32)[
        rng.permutation(row_count) % distinct_count
    ]
    assert np.array_equal(
        find_nearest_neighbours(vectors, count, block_size=block_size), search_by_brute_force(vectors, count)
    )


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_the_result_is_scale_invariant(scale):
    vectors = np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32)
    assert np.array_equal(
        find_nearest_neighbours(vectors * np.float32(scale), 5), search_by_brute_force(vectors, 5)
    )


def test_a_zero_vector_is_nearer_than_an_opposite_one():
    vectors = np.array([[1, 0], [-1, 0], [0, 0], [1, 1]], np.float32)
    assert find_nearest_neighbours(vectors, 3)[0].tolist() == [3, 2, 1]


def test_memory_is_far_below_that_of_the_whole_matrix():
    vectors = np.random.default_rng(0).normal(size=(4000, 8)).astype(np.float32)
    tracemalloc.start()
    find_nearest_neighbours(vectors, 24, block_size=256)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4000**2 * 4 / 10
