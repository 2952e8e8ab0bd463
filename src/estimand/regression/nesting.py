"""Likelihood-ratio tests between regressions, which must be nested and fitted to the same rows."""

import copy
from typing import Any

import numpy as np
from scipy import special

from estimand.data.weights import is_sampled
from estimand.errors import DataError
from estimand.families.categorical import Categorical
from estimand.families.counts import NegativeBinomial, Poisson
from estimand.families.normal import Normal
from estimand.families.symmetric import StudentT
from estimand.inference.nested import chi_square_test, likelihood_ratio
from estimand.inference.result import Test
from estimand.numerics.seeds import own_rng
from estimand.numerics.triangle import invert
from estimand.numerics.types import Array
from estimand.regression.basis import Basis
from estimand.regression.estimates import f_test
from estimand.regression.inputs import _ARRAY
from estimand.regression.prediction import fitted
from estimand.regression.recorded import ratio_from_gains, row_logs
from estimand.regression.result import Regression
from estimand.regression.solution import Solution

# The first family is the second at the edge of a parameter's range.
_ON_EDGE = {(Poisson, NegativeBinomial), (Normal, StudentT)}
_NOT_NESTED = "the fits are not nested, since the second cannot reproduce the first; compare their AIC"
_OTHER_ROWS = (
    "a likelihood-ratio test needs two fits of the same rows and weights; "
    "drop the rows with missing values before fitting both"
)


def _same_rows(small: Solution, large: Solution) -> bool:
    first, second = small.response, large.response
    y, other = small.given.observed, large.given.observed
    columns = [
        (getattr(first, name), getattr(second, name)) for name in ("upper", "weight", "floor", "ceiling", "step")
    ]
    return len(y) == len(other) and np.allclose(y, other, 1e-12, 0) and all(np.array_equal(*pair) for pair in columns)


def _spans(basis: Basis, target: Array, weights: Array | None, noise: float = 0.0) -> bool:
    basis, left = basis.changed(inverse=invert(basis.gram(weights))[0]), target
    for _ in range(2):
        left = left - basis.predictor(basis.project(left, weights))
    return bool(np.abs(left).max() <= 1e-5 * np.abs(target).max() + noise)


def _any_predictor(basis: Basis) -> Array:
    return basis.predictor(own_rng().normal(size=basis.size) * np.sqrt(basis.inverse.diagonal()))


def _centre_is_nested(small: Solution, large: Solution) -> bool:
    """Whether the larger model's columns can make any predictor of the smaller, offsets included."""
    basis, own, weights = large.predictors.bases[0], small.predictors.bases[0], large.response.weight
    offsets = [np.zeros(len(s.response.y)) if s.response.offset is None else s.response.offset for s in (small, large)]
    probe = _any_predictor(own)
    if small.model.form.link is not large.model.form.link and (np.ptp(probe) > 0 or np.any(offsets)):
        return False
    gap = offsets[0] - offsets[1]
    return _spans(basis, probe, weights) and _spans(basis, gap, weights, 1e-12 * np.abs(offsets[0]).max())


def _varying(solution: Solution) -> dict[str, Basis]:
    form = solution.model.form
    named = zip(form.varying, solution.predictors.bases[1:], strict=False)
    return {"spread" if name == form.spread else name: basis for name, basis in named}


def _held(solution: Solution) -> dict[str, Any]:
    model = solution.asked
    others = {name: value for name, value in model.held.items() if name != model.form.spread}
    return others | ({"spread": model.dispersion} if model.form.spread in model.held else {})


def _others_are_nested(small: Solution, large: Solution) -> bool:
    """Whether the larger model holds only what the smaller does, and its second formulas contain the smaller's."""
    own, wider, ones = _varying(small), _varying(large), np.ones(len(large.response.y))
    return (
        _held(large).items() <= _held(small).items()
        and own.keys() <= wider.keys()
        and all(
            _spans(basis, _any_predictor(own[name]) if name in own else ones, large.response.weight)
            for name, basis in wider.items()
        )
    )


def _on_one_pilot(restricted: Regression, large: Solution) -> Solution:
    """The smaller fit of a stream, as if of the rows that the larger one started from."""
    from estimand.regression.streamed.pieces import Piece

    small, pilot = copy.copy(restricted._solution), large.response.stream.pilot
    if small.response.stream is None or small.response.n != large.response.n:
        raise ValueError(_OTHER_ROWS)
    options = {
        name: pilot.options.get(name) if own == _ARRAY or name == "weights" else own
        for name, own in restricted._inputs.options.items()
    }
    try:
        _, designs, response = small.response.stream.reader.read(Piece, pilot._replace(options=options))
    except DataError:  # it has a column that the larger lacks
        raise ValueError(_NOT_NESTED) from None
    small.predictors = small.predictors.over(
        [d.stored_like(own) for d, own in zip(designs, small.designs, strict=True)]
    )
    small.response = response.logged() if small.on_logs else response
    return small


def _has_own_errors(fit: Regression) -> bool:
    """Robust ones that the user asked for, and not those that sampling weights always bring."""
    return fit._robust is not None and not (is_sampled(fit.weighting) and fit._clusters is None)


def _row_logs(solution: Solution) -> Array:
    found, response = fitted(solution), solution.given
    if solution.model.form.family is Categorical:
        return np.log(np.take_along_axis(found.means(), response.y.astype(np.intp)[:, None], 1)[:, 0])
    return row_logs(found.plain, response)


def regression_lr_test(restricted: Any, full: Regression) -> Test:
    if not isinstance(restricted, Regression):
        raise TypeError("a regression can be tested only against another regression")
    if any(fit.prior is not None or fit._has_prior or _has_own_errors(fit) for fit in (restricted, full)):
        raise ValueError("a likelihood-ratio test needs two maximum-likelihood fits, without priors or robust errors")
    small, large = restricted._solution, full._solution
    restricted._check_rows()
    full._check_rows()
    if full._inputs.streamed:
        small = _on_one_pilot(restricted, large)
    if not _same_rows(small, large):
        raise ValueError(_OTHER_ROWS)
    statistic, df = likelihood_ratio(restricted, full)
    families = type(restricted.model), type(full.model)
    is_related = (
        families[0] is families[1] or families in _ON_EDGE or families[0] in getattr(families[1], "special_cases", ())
    )
    if not (is_related and _centre_is_nested(small, large) and _others_are_nested(small, large)):
        raise ValueError(_NOT_NESTED)
    if (weights := large.response.sampling) is not None:
        statistic = ratio_from_gains(statistic, _row_logs(large) - _row_logs(small), weights, full.n)
    if families in _ON_EDGE:
        pvalue = 0.5 * (
            special.chdtrc(df, statistic) + (special.chdtrc(df - 1, statistic) if df > 1 else statistic < 1e-9)
        )
        method = f"an even mixture of chi-squares on {df - 1} and {df} degrees of freedom, as at the edge of a range"
        return Test("Likelihood ratio", statistic, float(pvalue), method, df)
    if small.is_quadratic and large.is_quadratic and max(small.df, large.df) < np.inf and not full.at_limit:
        return f_test(statistic, df, full.n, large.df)
    return chi_square_test(statistic, df)
