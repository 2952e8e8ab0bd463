"""The block matrices and the splines, against dense algebra and SciPy."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, interpolate, linalg

from estimand.numerics.block_cholesky import BlockCholesky, Ordering
from estimand.numerics.block_matrix import BlockMatrix, Pattern
from estimand.numerics.splines import Spline

ROWS, DENSE = 900, 3
rng = np.random.default_rng(0)
FINE = rng.integers(0, 240, ROWS)
GROUPINGS = {
    "none": [],
    "one": [(FINE, 3)],
    "small and crossed": [(FINE % 20, 2), (rng.integers(0, 7, ROWS), 1)],
    "nested": [(FINE, 2), (FINE // 6, 2), (FINE // 60, 1)],
    "crossed": [(FINE, 2), (rng.integers(0, 30, ROWS), 2), (rng.integers(0, 9, ROWS), 1)],
    "nested and crossed": [(FINE, 1), (rng.integers(0, 70, ROWS), 1), (FINE // 5, 1)],
    "one factor twice": [(FINE, 1), (FINE, 1)],
}


def blocks_of(matrix, pattern, widths):
    numbers = pattern.split(np.arange(len(matrix)), widths)
    found = {}
    for g, h in itertools.combinations_with_replacement(range(len(widths)), 2):
        rows, columns = pattern.links.get((g, h), (slice(None), slice(None)))
        found[g, h] = matrix[numbers[g][:, None, rows], numbers[h][None, :, columns]]
    return found


@pytest.mark.parametrize("name", GROUPINGS)
def test_a_block_factor_is_the_dense_one(name):
    rng, groups = np.random.default_rng(1), GROUPINGS[name]
    levels, widths = [codes.max() + 1 for codes, _ in groups], [width for _, width in groups] + [DENSE]
    parts = [
        np.eye(codes.max() + 1)[codes] * rng.normal(size=(ROWS, 1)) for codes, width in groups for _ in range(width)
    ]
    design = np.hstack([*parts, rng.normal(size=(ROWS, DENSE))])
    whole = design.T @ design + np.eye(design.shape[1])
    pairs = itertools.combinations(range(len(groups)), 2)
    pattern = Pattern(levels, {(g, h): np.unique(groups[g][0] * levels[h] + groups[h][0]) for g, h in pairs})
    matrix, vectors = BlockMatrix(pattern, blocks_of(whole, pattern, widths)), rng.normal(size=(2, len(whole)))
    assert_allclose(matrix.times(vectors), vectors @ whole, atol=1e-9)

    maps = [rng.normal(size=(width, width)) for width in widths]
    spread = linalg.block_diag(*(np.kron(own, np.eye(count)) for own, count in zip(maps, [*levels, 1], strict=True)))
    for pair, block in blocks_of(spread.T @ whole @ spread, pattern, widths).items():
        assert_allclose(matrix.transformed(maps).blocks[pair], block, atol=1e-9)

    factor = BlockCholesky(matrix, Ordering(pattern, widths[:-1]), np.ones(DENSE, bool))
    for kept in ([True] * 3, [True, False, True], [False] * 3):
        own, used = factor.keeping(np.array(kept)), np.r_[np.ones(len(whole) - DENSE, bool), kept]
        inverse = np.zeros(whole.shape)
        inverse[np.ix_(used, used)] = np.linalg.inv(whole[np.ix_(used, used)])
        assert_allclose(own.logdet, np.linalg.slogdet(whole[np.ix_(used, used)])[1], 1e-11)
        assert_allclose(own.solve(vectors), vectors @ inverse, atol=1e-10)
        for pair, block in blocks_of(inverse, pattern, widths).items():
            assert_allclose(own.inverse().blocks[pair], block, atol=1e-10)
    with pytest.raises(np.linalg.LinAlgError):
        BlockCholesky(matrix.scaled(-1.0), Ordering(pattern, widths[:-1]), np.ones(DENSE, bool))


def test_nested_groups_leave_nothing_dense():
    fine = np.arange(6000)
    keys = {
        (0, 1): fine * 600 + fine // 10,
        (0, 2): fine * 6 + fine // 1000,
        (1, 2): np.arange(600) * 6 + np.arange(600) // 100,
    }
    assert Ordering(Pattern([6000, 600, 6], keys), [1, 1, 1]).n_crossed == 0


def values_of(spline, coefficients, x):
    numbers, values = spline.at(x)
    return (values * coefficients[numbers]).sum(axis=0)


@pytest.mark.parametrize("count", [50, 5000])
def test_a_spline_is_scipys_and_then_straight(count):
    rng = np.random.default_rng(0)
    spline = Spline.among(np.sort(rng.lognormal(size=40)), 12)
    coefficients, (low, high) = rng.normal(size=12), spline.knots[[0, -1]]
    expected = interpolate.BSpline(np.pad(spline.knots, 3, "edge"), coefficients, 3)
    x = np.r_[rng.uniform(low, high, count), spline.knots]
    assert_allclose(values_of(spline, coefficients, x), expected(x), atol=1e-12)
    beyond = [expected(low) - 2 * expected(low, 1), expected(high) + 3 * expected(high, 1)]
    assert_allclose(values_of(spline, coefficients, np.array([low - 2, high + 3])), beyond)


@pytest.mark.parametrize("period", [None, 7.0])
def test_the_penalty_is_the_integral_of_the_squared_curvature(period):
    rng = np.random.default_rng(0)
    spline = Spline.among(np.sort(rng.uniform(0, 7, 60)), 9, period)
    (flat, curved), (low, high) = spline.parts, spline.knots[[0, -1]]
    x = np.linspace(low, high, 20001)
    weights = rng.normal(size=curved.shape[1])
    bends = np.diff(values_of(spline, curved @ weights + flat.sum(axis=1), x), 2) * 20000**2
    assert_allclose(integrate.trapezoid(bends**2, dx=1 / 20000), weights @ weights, 2e-3)
    assert flat.shape[1] + curved.shape[1] == spline.size == 9
    if period:
        assert_allclose(
            values_of(spline, curved @ weights, x - 3 * period), values_of(spline, curved @ weights, x), atol=1e-12
        )
