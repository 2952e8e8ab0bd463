"""Exponential families in their common form: log p(x) = natural . statistics(x) - log_partition + log_base(x)."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from estimand.families.base import Distribution
from estimand.families.binomial import Bernoulli, Binomial, log_binomial
from estimand.families.bounded import Beta
from estimand.families.categorical import Categorical
from estimand.families.circular import VonMises
from estimand.families.constraints import real
from estimand.families.counts import Geometric, Poisson
from estimand.families.gamma import Exponential, Gamma, InverseGamma
from estimand.families.inverse_gaussian import InverseGaussian
from estimand.families.multivariate.compositions import Dirichlet, Multinomial
from estimand.families.multivariate.normal import MultivariateNormal
from estimand.families.normal import LogNormal, Normal
from estimand.numerics.derivatives import Differentiator, taylor
from estimand.numerics.expression import Graph
from estimand.numerics.program import Program
from estimand.numerics.special import LOG_2, LOG_SQRT_2PI, log1mexp, log_i0e, sigmoid, softplus
from estimand.numerics.types import Array, Value


class ExponentialFamily:
    """One distribution as a member of its exponential family. `names` describes the sufficient statistics."""

    dist: Any
    names: Sequence[str]
    natural: Array
    log_partition: float
    # The mean of the sufficient statistics, and their covariance: the log partition's gradient and Hessian.
    mean_statistics: Array
    fisher_information: Array

    def _from_natural(self, natural: Array) -> Any:
        raise NotImplementedError

    def from_natural(self, natural: Any) -> Any:
        """The member of the same family that has these natural parameters."""
        natural = np.atleast_1d(real.coerce(natural, "a natural parameter"))
        if len(natural) != len(self.names):
            raise ValueError(f"there are {len(self.names)} natural parameters, not {len(natural)}")
        try:
            with np.errstate(all="ignore"):
                return self._from_natural(natural)
        except ValueError as error:
            raise ValueError(f"no {type(self.dist).__name__} has these natural parameters: {error}") from None

    def statistics(self, x: Any) -> Array:
        """The sufficient statistics of each observation, along a new last axis."""
        raise NotImplementedError

    def log_base(self, x: Any) -> Value:
        """The log of the base measure."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{self.dist:.6g}: statistics ({', '.join(self.names)}), natural parameters {self.natural}"


class _Formulas(NamedTuple):
    """Each function takes the distribution first, for its settings."""

    names: tuple[str, ...]
    statistics: Callable[..., tuple[Value, ...]]
    natural: Callable[..., tuple[Value, ...]]
    declared: Callable[..., tuple[Value, ...]]
    log_partition: Callable[..., Value]
    log_base: Callable[..., Value] = lambda d, x: 0 * x


def _normal_form(
    names: tuple[str, str], of: Callable[[Array], Array], log_slope: Callable[[Array], Array]
) -> _Formulas:
    def natural(d: Any) -> tuple[Value, Value]:
        mean, sd = d.spelled(d.standard_spelling).values()
        return mean / (sd * sd), -0.5 / (sd * sd)

    return _Formulas(
        names,
        lambda d, x: (of(x), of(x) ** 2),
        natural,
        lambda d, a, b: (-a / (2 * b), (-2 * b) ** -0.5),
        lambda d, a, b: -a * a / (4 * b) - 0.5 * np.log(-2 * b),
        lambda d, x: log_slope(x) - LOG_SQRT_2PI,
    )


def _radians(d: VonMises, x: Value) -> Value:
    return x * (2 * np.pi / d.period)


_COIN = _Formulas(
    ("x",),
    lambda d, x: (x,),
    lambda d: (special.logit(d.p),),
    lambda d, a: (sigmoid(a),),
    lambda d, a: getattr(d, "n", 1.0) * softplus(a),
)
_FORMS: dict[type, _Formulas] = {
    Normal: _normal_form(("x", "x^2"), lambda x: x, lambda x: 0 * x),
    LogNormal: _normal_form(("log x", "(log x)^2"), np.log, lambda x: -np.log(x)),
    Exponential: _Formulas(
        ("x",), _COIN.statistics, lambda d: (-d.rate,), lambda d, a: (-a,), lambda d, a: -np.log(-a)
    ),
    Gamma: _Formulas(
        ("log x", "x"),
        lambda d, x: (np.log(x), x),
        lambda d: (d.shape - 1, -d.rate),
        lambda d, a, b: (a + 1, -b),
        lambda d, a, b: special.gammaln(a + 1) - (a + 1) * np.log(-b),
    ),
    InverseGamma: _Formulas(
        ("log x", "1 / x"),
        lambda d, x: (np.log(x), 1 / x),
        lambda d: (-d.shape - 1, -d.scale),
        lambda d, a, b: (-a - 1, -b),
        lambda d, a, b: special.gammaln(-a - 1) + (a + 1) * np.log(-b),
    ),
    InverseGaussian: _Formulas(
        ("x", "1 / x"),
        lambda d, x: (x, 1 / x),
        lambda d: (-d.shape / (2 * d.mean * d.mean), -d.shape / 2),
        lambda d, a, b: (np.sqrt(b / a), -2 * b),
        lambda d, a, b: -2 * np.sqrt(a * b) - 0.5 * np.log(-2 * b),
        lambda d, x: -1.5 * np.log(x) - LOG_SQRT_2PI,
    ),
    Beta: _Formulas(
        ("log x", "log(1 - x)"),
        lambda d, x: (np.log(x), np.log1p(-x)),
        lambda d: (d.a - 1, d.b - 1),
        lambda d, a, b: (a + 1, b + 1),
        lambda d, a, b: special.betaln(a + 1, b + 1),
    ),
    VonMises: _Formulas(
        ("cos", "sin"),
        lambda d, x: (np.cos(_radians(d, x)), np.sin(_radians(d, x))),
        lambda d: (d.kappa * np.cos(_radians(d, d.mean)), d.kappa * np.sin(_radians(d, d.mean))),
        lambda d, a, b: (np.arctan2(b, a) / _radians(d, 1.0), np.hypot(a, b)),
        lambda d, a, b: log_i0e(np.hypot(a, b)) + np.hypot(a, b),
        lambda d, x: 0 * x - np.log(d.period),
    ),
    Bernoulli: _COIN,
    Binomial: _COIN._replace(log_base=lambda d, x: log_binomial(x, d.n, 0.5, 0.5) + d.n * LOG_2),
    Poisson: _Formulas(
        ("x",),
        _COIN.statistics,
        lambda d: (np.log(d.rate),),
        lambda d, a: (np.exp(a),),
        lambda d, a: np.exp(a),
        lambda d, x: -special.gammaln(x + 1),
    ),
    Geometric: _Formulas(
        ("x",), _COIN.statistics, lambda d: (np.log1p(-d.p),), lambda d, a: (-np.expm1(a),), lambda d, a: -log1mexp(a)
    ),
}


class _Univariate(ExponentialFamily):
    def __init__(self, dist: Any) -> None:
        self.dist, self._form = dist, _FORMS[type(dist)]
        self.names = self._form.names
        with np.errstate(all="ignore"):
            self.natural = np.array(self._form.natural(dist))
        if not np.isfinite(self.natural).all():
            raise ValueError(f"{dist!r} is on the edge of its family, where the natural parameter is infinite")
        self.log_partition, *derivatives = self._taylor().tolist()
        self.mean_statistics = np.array(derivatives[: len(self.names)])
        self.fisher_information = np.reshape(derivatives[len(self.names) :], (len(self.names), -1))

    def _from_natural(self, natural: Array) -> Any:
        family, spelling = type(self.dist), self.dist.spelling
        found = family(
            **dict(zip(family.standard_spelling.constraints, self._form.declared(self.dist, *natural), strict=True)),
            **self.dist.settings,
        )
        return self.dist.replace(**found.spelled(spelling))

    def _taylor(self) -> Array:
        graph = Graph()
        point = [graph.input(free=True) for _ in self.names]
        with np.errstate(all="ignore"):
            program = Program([], point, taylor(self._form.log_partition(self.dist, *point), point))
            found = np.array(program.bind()(list(self.natural)))
        # A uniform circle has no direction to differentiate along.
        return np.array([0, 0, 0, 0.5, 0, 0, 0.5]) if self.dist.circular and not self.dist.kappa else found

    def statistics(self, x: Any) -> Array:
        with np.errstate(all="ignore"):
            return np.stack(self._form.statistics(self.dist, np.asarray(x, float)), axis=-1)

    def log_base(self, x: Any) -> Value:
        return self.dist._evaluate(lambda d, x: np.where(d.logpdf(x) == -np.inf, -np.inf, self._form.log_base(d, x)), x)


class _CategoricalForm(ExponentialFamily):
    """The last category is the reference, and has no statistic of its own."""

    def __init__(self, dist: Any) -> None:
        if not dist.probs.all():
            raise ValueError("a probability of zero has an infinite natural parameter")
        self.dist, self._labelled = dist, isinstance(dist, Categorical)
        labels = dist.levels if self._labelled else dist.names or range(dist.dim)
        self.names = [f"count of {label}" for label in labels[:-1]]
        self.natural = np.log(dist.probs[:-1] / dist.probs[-1])

    @property
    def _trials(self) -> int:
        return 1 if self._labelled else self.dist._total

    def _from_natural(self, natural: Array) -> Any:
        return self.dist.replace(probs=special.softmax(np.r_[natural, 0.0]))

    @property
    def log_partition(self) -> float:  # type: ignore[override]
        return float(-self._trials * np.log(self.dist.probs[-1]))

    @property
    def mean_statistics(self) -> Array:  # type: ignore[override]
        return self._trials * self.dist.probs[:-1]

    @property
    def fisher_information(self) -> Array:  # type: ignore[override]
        return np.diag(self.mean_statistics) - np.outer(self.mean_statistics, self.dist.probs[:-1])

    def statistics(self, x: Any) -> Array:
        if self._labelled:
            return 1.0 * (np.asarray(x, object)[..., None] == np.array(self.dist.levels[:-1], object))
        return self.dist._points(x)[..., :-1].astype(float)

    def log_base(self, x: Any) -> Value:
        if self._labelled:
            return np.where(self.dist.pdf(x) > 0, 0.0, -np.inf)[()]
        return self.dist.logpdf(x) - self.dist._points(x) @ np.log(self.dist.probs)


class _DirichletForm(ExponentialFamily):
    def __init__(self, dist: Dirichlet) -> None:
        self.dist, self.natural, self.log_partition = dist, dist.alpha - 1, dist.log_normaliser
        self.names = [f"log x[{name}]" for name in dist.names or range(dist.dim)]
        self.mean_statistics = special.psi(dist.alpha) - special.psi(dist.concentration)
        self.fisher_information = np.diag(special.zeta(2, dist.alpha)) - special.zeta(2, dist.concentration)

    def _from_natural(self, natural: Array) -> Any:
        return self.dist.replace(alpha=natural + 1)

    def statistics(self, x: Any) -> Array:
        return special.xlogy(1.0, self.dist._points(x))

    def log_base(self, x: Any) -> Value:
        return np.where(self.dist.logpdf(x) == -np.inf, -np.inf, 0.0)[()]


class _MultivariateNormalForm(ExponentialFamily):
    """The statistics are the entries, then the products x[i] x[j] for i <= j."""

    def __init__(self, dist: MultivariateNormal) -> None:
        self.dist, labels = dist, dist.names or range(dist.dim)
        i, j = self._pairs = np.triu_indices(dist.dim)
        self.names = [f"x[{a}]" for a in labels] + [f"x[{labels[a]}] x[{labels[b]}]" for a, b in zip(i, j, strict=True)]
        self.natural = np.r_[dist.precision @ dist.mean, -dist.precision[i, j] / (1 + (i == j))]
        self.log_partition = float(dist.mean @ self.natural[: dist.dim] + dist.cholesky.log_det) / 2
        self.mean_statistics = np.r_[dist.mean, dist.cov[i, j] + dist.mean[i] * dist.mean[j]]

    def _from_natural(self, natural: Array) -> Any:
        dist, half = self.dist, np.zeros((self.dist.dim, self.dist.dim))
        half[self._pairs] = -natural[dist.dim :]
        centred = MultivariateNormal(0 * dist.mean, precision=half + half.T)
        matrix = {dist.matrix_name: getattr(centred, dist.matrix_name)}
        return dist.replace(mean=centred.cov @ natural[: dist.dim], covariance="full", **matrix)

    @property
    def fisher_information(self) -> Array:  # type: ignore[override]
        (i, j), mean, cov, unit = self._pairs, self.dist.mean, self.dist.cov, np.eye(self.dist.dim)
        linear = np.r_[unit, mean[i, None] * unit[j] + mean[j, None] * unit[i]]
        found = linear @ cov @ linear.T
        found[len(mean) :, len(mean) :] += cov[np.ix_(i, i)] * cov[np.ix_(j, j)] + cov[np.ix_(i, j)] * cov[np.ix_(j, i)]
        return found

    def statistics(self, x: Any) -> Array:
        x = self.dist._points(x).astype(float)
        return np.concatenate([x, x[..., self._pairs[0]] * x[..., self._pairs[1]]], axis=-1)

    def log_base(self, x: Any) -> Value:
        return np.full(self.dist._points(x).shape[:-1], -self.dist.dim * LOG_SQRT_2PI)[()]


_STRUCTURES: dict[type, Callable[[Any], ExponentialFamily]] = dict.fromkeys(_FORMS, _Univariate)
_STRUCTURES |= {
    Categorical: _CategoricalForm,
    Multinomial: _CategoricalForm,
    Dirichlet: _DirichletForm,
    MultivariateNormal: _MultivariateNormalForm,
}


def exponential_family(dist: Distribution) -> ExponentialFamily:
    """The natural parameters, sufficient statistics, log partition, base measure and Fisher information of `dist`."""
    if type(dist) not in _STRUCTURES:
        known = ", ".join(sorted(family.__name__ for family in _STRUCTURES))
        raise TypeError(f"{dist!r:.60} is not a member of one of the exponential families {known}")
    dist.require_complete()
    if getattr(dist, "batch_shape", ()):
        raise ValueError("exponential_family takes one distribution, not one with arrays of parameters")
    return _STRUCTURES[type(dist)](dist)


def information_of(model: Any, names: Sequence[str]) -> Callable[[Sequence[Array]], Array] | None:
    """From arrays of a univariate model's holes to the Fisher information in `names`, along two last axes."""
    if (form := _FORMS.get(type(model))) is None or any(np.ndim(value) for value in model.held.values()):
        return None
    graph = Graph()
    holes, point = ([graph.input(free=True) for _ in part] for part in (model.holes, form.names))
    natural = form.natural(model.filled(dict(zip(model.holes, holes, strict=True))))
    along = [Differentiator(holes[model.holes.index(name)]) for name in names]
    to_natural = Program([], holes, [*natural, *(derive(value) for derive in along for value in natural)]).bind()
    size = len(point)
    curvature = Program([], point, taylor(form.log_partition(model, *point), point)[1 + size :]).bind()

    def information(values: Sequence[Array]) -> Array:
        found = np.broadcast_arrays(*to_natural(values), values[0])[:-1]
        slopes = np.reshape(found[size:], (len(names), size, -1))
        hessian = np.reshape(np.broadcast_arrays(*curvature(found[:size])), (size, size, -1))
        return np.einsum("aim,ijm,bjm->mab", slopes, hessian, slopes)

    return information
