"""The maps between vectors or matrices and the real line, and the chart that joins them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from estimand.families.constraints import interval, positive, real
from estimand.model.chart import REACH, Chart
from estimand.model.transforms import DefiniteMatrix, Entries, Root, Shares, Whitened

ROOT = np.array([[2.0, 0.0, 0.0], [-0.7, 0.5, 0.0], [30.0, 4.0, 9.0]])
ANCHORS = {"full": ROOT, "diagonal": np.diag(ROOT.diagonal()), "spherical": 1.7 * np.eye(3)}
POSSIBLE = np.array([False, True, True, False, True, True])

# Each transform, and the distinct numbers of its value, which a density is of.
WITH_DENSITIES = {
    "real entries": (Entries(real, 3), np.ravel),
    "positive entries": (Entries(positive, 3), np.ravel),
    "bounded entries": (Entries(interval(-1, 4), 2), np.ravel),
    "shares": (Shares(POSSIBLE), lambda shares: shares[POSSIBLE][1:]),
    "whitened": (Whitened(np.array([5.0, -3.0, 100.0]), ROOT), np.ravel),
    "full matrix": (DefiniteMatrix(ROOT), lambda matrix: matrix[np.tril_indices(3)]),
    "diagonal matrix": (DefiniteMatrix(ANCHORS["diagonal"], "diagonal"), np.diag),
    "spherical matrix": (DefiniteMatrix(ANCHORS["spherical"], "spherical"), lambda matrix: matrix[0, :1]),
}
TRANSFORMS = {name: transform for name, (transform, _) in WITH_DENSITIES.items()}
TRANSFORMS |= {f"{structure} root": Root(anchor, structure) for structure, anchor in ANCHORS.items()}


def coordinates(size, *stack):
    return np.random.default_rng(0).normal(scale=0.6, size=(size, *stack))


def log_determinant(function, u, step=1e-6):
    slopes = [(function(u + move) - function(u - move)) / (2 * step) for move in step * np.eye(len(u))]
    return np.linalg.slogdet(slopes)[1]


@pytest.mark.parametrize("stack", [(), (3,), (4, 3)], ids=str)
@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_round_trip_returns_the_coordinates(name, stack):
    transform = TRANSFORMS[name]
    u = coordinates(transform.size, *stack)
    assert_allclose(transform.to_real(transform.from_real(u)), u, atol=1e-11, strict=True)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_stack_gives_what_its_points_do(name):
    transform = TRANSFORMS[name]
    u = coordinates(transform.size, 4, 3)
    values = transform.from_real(u)
    for index in np.ndindex(4, 3):
        assert_allclose(values[index], transform.from_real(u[:, *index]), rtol=1e-12, strict=True)


@pytest.mark.parametrize("name", WITH_DENSITIES)
def test_the_log_stretch_is_that_of_the_numerical_slopes(name):
    transform, distinct = WITH_DENSITIES[name]
    u = coordinates(transform.size, 2, 3)
    found = np.broadcast_to(transform.log_stretch(u), (2, 3))
    for index in np.ndindex(2, 3):
        expected = log_determinant(lambda v: distinct(transform.from_real(v)), u[:, *index])
        assert_allclose([found[index], transform.log_stretch(u[:, *index])], expected, atol=1e-6)


def test_shares_add_up_to_one_and_the_impossible_stay_at_zero():
    shares = Shares(POSSIBLE).from_real(500 * coordinates(3, 5))
    assert_allclose(shares.sum(axis=-1), 1.0)
    assert not shares[:, ~POSSIBLE].any()


def test_columns_in_very_different_units_keep_their_digits():
    root = np.array([1e-90, 1.0, 1e90])[:, None] * ROOT
    for transform in (Whitened(np.zeros(3), root), Root(root), DefiniteMatrix(root)):
        u = coordinates(transform.size)
        assert_allclose(transform.to_real(transform.from_real(u)), u, atol=1e-11)


def test_a_chart_joins_numbers_vectors_and_matrices():
    chart = Chart({"df": positive, "loc": TRANSFORMS["whitened"], "shape": TRANSFORMS["full matrix"]})
    assert chart.places == {"df": 0, "loc": slice(1, 4), "shape": slice(4, 10)}
    assert chart.reach.tolist() == [REACH, *[np.inf] * 3, *[REACH] * 6]
    for point in (coordinates(10), coordinates(10, 5)):
        assert_allclose(chart.point(chart.values(point)), point, atol=1e-11, strict=True)

    def distinct(point):
        df, loc, shape = chart.values(point).values()
        return np.r_[df, loc, shape[np.tril_indices(3)]]

    assert_allclose(chart.log_jacobian(coordinates(10)), log_determinant(distinct, coordinates(10)), atol=1e-6)
