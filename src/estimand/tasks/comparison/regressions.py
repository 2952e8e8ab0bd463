"""Regressions in a likelihood-ratio test, and whether one set of terms lies within another."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from estimand.data.weights import is_sampled, like
from estimand.errors import DataError
from estimand.families.categorical import Categorical
from estimand.families.family import Family
from estimand.families.mixture import Mixture
from estimand.families.wrapper import Wrapper
from estimand.methods.categorical import CategoricalFit
from estimand.methods.regression.basis import Basis
from estimand.methods.regression.curve import CurveDesign
from estimand.methods.regression.glm import is_normal
from estimand.methods.regression.model import RegressionModel
from estimand.methods.regression.prediction import fitted
from estimand.methods.regression.recorded import row_logs
from estimand.methods.regression.result import Regression
from estimand.methods.regression.solution import RegressionSolution
from estimand.model.limits import limit_families
from estimand.model.links import IDENTITY, LOG, Link
from estimand.numerics.seeds import own_rng
from estimand.numerics.triangle import invert
from estimand.numerics.types import Array
from estimand.results.fit import Estimator, Fit
from estimand.results.nested import chi_square_test
from estimand.results.result import Test
from estimand.tasks.calls.regress import regress
from estimand.tasks.comparison.compared import (
    NEEDS_LIKELIHOOD,
    NO_ROWS,
    NOT_NESTED,
    ComparedColumn,
    ComparedFamily,
    Nesting,
    Side,
)
from estimand.tasks.comparison.sides import OTHER_ROWS

# What is left of a predictor that some columns can make, as a share of its size; and of rounding in an offset.
_UNSPANNED, _ROUNDING = 1e-5, 1e-12
# A statistic below this is zero but for rounding.
_NO_GAIN = 1e-9
# The places of the parameters that correspond across spellings and families.
_CENTRE, _SPREAD = "<centre>", "<spread>"


class _Predictor(NamedTuple):
    """How a parameter varies among a fit's rows. Without a basis it is one number, and then its link is immaterial."""

    basis: Basis | None = None
    link: Link | None = None
    offset: Array | float = 0.0

    def any_value(self, rng: np.random.Generator) -> Array | float:
        """Without the offset."""
        if self.basis is None:
            return 1 + rng.random()
        return self.basis.predictor(rng.normal(size=self.basis.size) * np.sqrt(self.basis.inverse.diagonal()))

    def spans(self, target: Array, weights: Array | None, noise: float = 0.0) -> bool:
        if self.basis is None:
            left = target - target[0]
        else:
            basis, left = self.basis.changed(inverse=invert(self.basis.gram(weights))[0]), target
            for _ in range(2):
                left = left - basis.predictor(basis.project(left, weights))
        return bool(np.abs(left).max() <= _UNSPANNED * np.abs(target).max() + noise)


class _Terms(NamedTuple):
    """What a fit holds and what it estimates, by each parameter's place."""

    model: RegressionModel
    held: dict[str, Any]
    estimated: dict[str, _Predictor]
    weights: Array | None = None


def _terms(model: RegressionModel, predictors: Sequence[_Predictor], weights: Array | None = None) -> _Terms:
    """`predictors` are those of the main formula, and then of any others."""
    form = model.form

    def place(name: str) -> str:
        return _SPREAD if name == form.spread else name

    held = {place(name): model.dispersion if name == form.spread else value for name, value in model.held.items()}
    constant = {place(name): _Predictor() for name in form.constants}
    varying = dict(zip([_CENTRE, *map(place, form.varying)], predictors, strict=False))
    return _Terms(model, held, constant | varying, weights)


def _terms_of_fit(compared: ComparedFamily) -> _Terms:
    """Those of the regression `y ~ 1`. A fit may hold the main parameter too, which a regression cannot."""
    model: Any = compared.fit.model
    main = None if isinstance(model, Mixture) else type(model)(**model.settings).main_parameter()
    if main is None or model.main_parameter() == main:
        return _terms(RegressionModel.of(model, None), [_Predictor()])
    if main not in model.given and model.holes:
        raise ValueError(f"to test it against a regression, spell {model!r} with {main}, which the formula sets")
    freed = model.replace(**{main: None} if main in model.given else dict.fromkeys(model.spelling.constraints))
    terms = _terms(RegressionModel.of(freed, None), [])
    return terms._replace(held=terms.held | {_CENTRE: getattr(compared.fit.dist, main)})


class ComparedRegression(ComparedColumn):
    fit: Regression
    has_covariates = True

    def __init__(self, fit: Regression, solution: RegressionSolution | None = None) -> None:
        """A `solution` stands in for the fit's own."""
        if fit.prior is not None or fit.has_prior or _has_own_errors(fit):
            raise ValueError(NEEDS_LIKELIHOOD)
        fit.check_rows()
        self.solution = solution = solution or fit.solution
        response, self._has_levels = solution.given, solution.model.form.is_softmax
        rows, lattice = response.recorded(self._has_levels or solution.model.form.family.support.whole)
        rows = replace(rows, weights=response.frequency)
        super().__init__(fit, rows, lattice, fit.inputs.rows, trials=response.trials, precision=response.precision)
        self.model, form = fit.model, solution.asked.form
        self.is_irregular = fit.at_limit or bool(form.edges or form.kinks)

    @property
    def terms(self) -> _Terms:
        solution, form = self.solution, self.solution.model.form
        offset = 0.0 if solution.response.offset is None else solution.response.offset
        main, *others = map(_Predictor, solution.bases, (form.link, *map(form.links.get, form.varying)))
        return _terms(solution.asked, [main._replace(offset=offset), *others], solution.response.weight)

    def _fitted(self, rows: Array | None) -> Any:
        """Each row's distribution at the maximum of the likelihood, or for levels their probabilities."""
        found = fitted(self.solution, rows)
        return found.means() if self._has_levels else found.member(list(found.etas), self.solution.params)

    @cached_property
    def _member(self) -> Any:
        return self._fitted(self.observations)

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        member = self._member
        if self._has_levels:
            levels = (member.cumsum(axis=1)[:, :-1] < rng.random((count, len(member), 1))).sum(axis=-1, dtype=float)
            return np.stack([levels, levels], axis=-1)
        rows, lattice = self.solution.given.take(self.observations).recorded(member.support.whole)
        held = {name: np.broadcast_to(value, len(rows)) for name, value in member.given.items() if np.ndim(value)}
        return self._drawn(member, replace(rows, held=held), lattice, rng, count)

    def row_logs(self) -> Array:
        member, response = self._fitted(None), self.solution.given
        if self._has_levels:
            return np.log(np.take_along_axis(member, response.y.astype(np.intp)[:, None], 1)[:, 0])
        return row_logs(member, response)

    def _refitted(self, values: Array) -> float:
        response, (low, high) = self.solution.given.take(self.observations).counted(None), values.T
        y = low.copy() if response.trials is None else low / response.trials
        response = response._replace(y=y, upper=None if np.array_equal(low, high) else high.copy())
        return self.fit.refitted(self.observations, response).loglik

    def nesting(self, restricted: Side, full: Side) -> Nesting:
        is_grouped = len(restricted.fits) + len(full.fits) > 2
        fits: list[Any] = [*restricted.fits, *full.fits]
        if not all(isinstance(own, ComparedRegression | ComparedFamily) for own in fits):
            raise ValueError(NOT_NESTED)
        if is_grouped and any(own.has_covariates and own.fit.solution.response.is_pilot for own in fits):
            raise ValueError(NO_ROWS)
        terms = [own.terms if own.has_covariates else _terms_of_fit(own) for own in fits]
        small, large = terms[: len(restricted.fits)], terms[len(restricted.fits) :]
        lost = _lost_at_limit(small[0].model, large[0].model)
        if not _reproduces(full, large, restricted, [_with_link_for(large[0].model, own) for own in small]):
            raise ValueError(NOT_NESTED)
        is_same = type(small[0].model.family) is type(large[0].model.family) and small[0].held == large[0].held
        if lost is not None:
            is_simple = not is_grouped and len(lost) == 1 and lost <= set(large[0].model.form.constants)
            return Nesting(is_simple and not large[0].model.form.edges, limiting=boundary_test)
        if all(map(_is_least_squares, fits)):
            return _by_least_squares(restricted, full, small[0], large[0])._replace(is_same_model=is_same)
        is_regular = not (is_grouped and any(own.is_irregular for own in fits))
        is_regular &= not _wraps(type(large[0].model.family), type(small[0].model.family))
        return Nesting(is_regular and (is_same or not _frees_an_edge(small[0], large[0])), is_same)


def _wraps(outer: type, inner: type) -> bool:
    return issubclass(outer, Wrapper) and [slot.family for slot in outer.slots] == [inner]


def _with_link_for(large: RegressionModel, small: _Terms) -> _Terms:
    """The log of a scale or a mean is a location of the response's logarithm, which the larger family may set."""
    family, own = large.form.family, small.estimated.get(_CENTRE)
    is_log_location = issubclass(family, Family) and large.form.centre in family.locations and family.support.low == 0
    # A scale is such a location only through its own link.
    is_log_location = is_log_location and large.form.spelling.constraints[large.form.centre].low < 0
    if not (is_log_location and own and own.link is LOG and small.model.form.family is not family):
        return small
    return small._replace(estimated=small.estimated | {_CENTRE: own._replace(link=IDENTITY)})


def _frees_an_edge(small: _Terms, large: _Terms) -> bool:
    return any(name not in small.model.form.edges for name in large.model.form.edges)


def _has_own_errors(fit: Regression) -> bool:
    """Robust ones that the user asked for, and not those that sampling weights always bring."""
    return fit.robust_kind is not None and not (is_sampled(fit.weighting) and fit.clusters is None)


def _lost_at_limit(small: RegressionModel, large: RegressionModel) -> set[str] | None:
    """The parameters that run to a boundary where the larger family becomes the smaller, or None if that is inside it.

    It raises a ValueError if the smaller is in neither place.
    """
    inner, outer = type(small.family), type(large.family)
    if isinstance(large.family, Mixture):
        parts = [
            [type(part) for part in getattr(model.family, "components", [model.family])] for model in (small, large)
        ]
        if parts[0] == parts[1]:
            return None
        if len(parts[0]) == 1 and inner in parts[1]:
            return set()
    elif inner is outer or (issubclass(outer, Family) and inner in outer.special_cases):
        return None
    elif issubclass(outer, Family):
        for limit, family in zip(outer.limits, limit_families(outer), strict=True):
            if family is inner and limit.carries.get(large.form.centre) == small.form.centre:
                return set(large.form.spelling.constraints) - limit.carries.keys()
        if _wraps(outer, inner):
            return None
    raise ValueError(NOT_NESTED)


def _reproduces(full: Side, large: Sequence[_Terms], restricted: Side, small: Sequence[_Terms]) -> bool:
    """Whether each of the larger side's fits can make, on its own rows, any parameters that the smaller side can."""
    held, rng = large[0].held, own_rng()
    if isinstance(large[0].model.family, Mixture) and not isinstance(small[0].model.family, Mixture):
        # The smaller is one component, whose parameters have other names in the mixture.
        if small[0].model.family not in large[0].model.family.components:
            return False
    elif not held.items() <= small[0].held.items():
        return False
    for place in small[0].estimated | large[0].estimated:
        if place in large[0].held:
            return False
        own = [terms.estimated.get(place, _Predictor()) for terms in small]
        wider = [terms.estimated.get(place, _Predictor()) for terms in large]
        if any(p.basis is not None and isinstance(p.basis.design, CurveDesign) for p in (*own, *wider)):
            continue  # only a curve's author can know what it can make
        link, offsets = wider[0].link, restricted.by_row([predictor.offset for predictor in own])
        if place == _CENTRE and place in small[0].held:
            probe = restricted.by_row([0.0] * len(own))
            offsets += restricted.by_row(
                [terms.held[place] if link is None else link.forward(terms.held[place]) for terms in small]
            )
        elif place in small[0].estimated:
            probe = restricted.by_row([predictor.any_value(rng) for predictor in own])
        else:
            probe = np.ones(restricted.length)
        for terms, predictor, rows in zip(large, wider, full.places, strict=True):
            # Only a parameter that is the same in all these rows is the same under every link.
            if own[0].link not in (None, link) and not all(_Predictor().spans(v[rows], None) for v in (probe, offsets)):
                return False
            gap, noise = offsets[rows] - predictor.offset, _ROUNDING * np.abs(offsets[rows]).max()
            if not (predictor.spans(probe[rows], terms.weights) and predictor.spans(gap, terms.weights, noise)):
                return False
    return True


def _is_least_squares(compared: ComparedRegression | ComparedFamily) -> bool:
    if isinstance(compared, ComparedRegression):
        return compared.solution.is_quadratic and not compared.fit.at_limit
    is_exact = compared.is_exchangeable and compared.circumstances["step"] == 0
    return (
        is_normal(getattr(compared.model, "log_family", None) or type(compared.model))
        and is_exact
        and not np.isfinite([compared.circumstances[end] for end in ("floor", "ceiling")]).any()
    )


def _by_least_squares(restricted: Side, full: Side, small: _Terms, large: _Terms) -> Nesting:
    """The sums of squares are independent chi-squares, whatever the coefficients are."""
    if _SPREAD in large.held:
        return Nesting(True, is_exact=True)
    if _SPREAD in small.held or len(restricted.fits) > 1:
        return Nesting(True)
    if len(full.fits) == 1:
        fit: Any = full.fits[0].fit
        return Nesting(True, limiting=partial(_f_test, n=fit.n, spare=getattr(fit, "df", fit.n - 1)), is_exact=True)
    sizes, columns = np.array([[own.fit.n, own.fit.n_params - 1] for own in full.fits]).T
    between = columns.sum() - (restricted.n_params - 1)

    def nulls(count: int, rng: np.random.Generator) -> Iterator[Array]:
        logs, total = np.zeros(count), rng.chisquare(between, count) if between else np.zeros(count)
        for size, spare in zip(sizes, sizes - columns, strict=True):
            squares = rng.chisquare(spare, count)
            logs, total = logs + size * np.log(squares / size), total + squares
        yield sizes.sum() * np.log(total / sizes.sum()) - logs

    return Nesting(True, nulls=nulls)


def _f_test(statistic: float, df: int, n: float, spare: float) -> Test:
    """For least squares the ratio is a function of F, whose distribution is exact for a linear model."""
    ratio = np.expm1(statistic / n) * spare / df
    method = f"F = {ratio:.4g} on {df} and {spare:g} degrees of freedom"
    return Test("Likelihood ratio", statistic, float(special.fdtrc(df, spare, ratio)), method, df)


def boundary_test(statistic: float, df: int, boundaries: int = 1) -> Test:
    """Each parameter that the null puts at an end of its range is as likely as not to stay there, and add nothing."""
    if not boundaries:
        return chi_square_test(statistic, df)
    idle = np.arange(boundaries + 1)
    tails = np.where(idle < df, special.chdtrc(np.maximum(df - idle, 1), statistic), statistic < _NO_GAIN)
    pvalue = float(special.binom(boundaries, idle) @ tails) / 2**boundaries
    method = f"a mixture of chi-squares on {df - boundaries} to {df} degrees of freedom, as at the edge of a range"
    return Test("Likelihood ratio", statistic, min(pvalue, 1.0), method, df)


def _on_one_pilot(restricted: Regression, large: RegressionSolution) -> RegressionSolution:
    """The smaller fit of a stream, as if of the rows that the larger one started from."""
    from estimand.methods.regression.streamed.read import on_same_pilot

    try:
        small = on_same_pilot(restricted.solution, restricted.inputs.options, large.response)
    except DataError:
        raise ValueError(NOT_NESTED) from None
    if small is None:
        raise ValueError(OTHER_ROWS)
    return small


def _without_terms(levels: CategoricalFit, full: Regression) -> Regression:
    """A fit of levels keeps only their counts, so it is made again as `y ~ 1` on the regression's response."""
    full.check_in_memory("testing a fit of levels against a regression")
    if levels.estimator is not Estimator.MAXIMUM_LIKELIHOOD or not levels.n_params:
        raise ValueError("to test it against a regression, leave probs out of the Categorical")
    if full.levels is None:
        raise ValueError(NOT_NESTED)
    response, counts = full.solution.response, dict(zip(levels.dist.levels, levels.counts, strict=True))
    seen = np.bincount(codes := response.y.astype(np.intp), response.frequency)
    if not np.allclose([*(counts.get(level, 0.0) for level in full.levels), levels.n], [*seen, full.n], 1e-9, 0):
        raise ValueError(OTHER_ROWS)
    family = Categorical(levels=full.levels) if (is_softmax := full.solution.model.form.is_softmax) else full.model
    y = np.array(full.levels, object)[codes] if is_softmax else codes
    weights = None if response.frequency is None else like(levels.weighting, response.frequency)
    return regress(X=np.empty((len(y), 0)), y=y, family=family, weights=weights)


@np.errstate(all="ignore")
def remade_for(restricted: Fit, full: Regression) -> ComparedRegression | None:
    """The smaller fit on the regression's own rows, where it has none that can be compared with them."""
    if isinstance(restricted, CategoricalFit):
        return ComparedRegression(_without_terms(restricted, full))
    if not full.solution.response.is_pilot:
        return None
    if not isinstance(restricted, Regression):
        raise ValueError('on scanned files or Dask, write the smaller model as the regression "y ~ 1"')
    restricted.check_rows()
    return ComparedRegression(restricted, _on_one_pilot(restricted, full.solution))
