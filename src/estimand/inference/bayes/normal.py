"""The Normal with unknown mean, unknown precision or both, in one dimension and in many."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from estimand.data.matrix import Matrix, Scatter
from estimand.data.rows import Rows
from estimand.data.sample import Sample
from estimand.data.statistics import MOMENTS, Centred, weight_of
from estimand.errors import DataError
from estimand.families.compound import InverseWishart, RootInverseGamma
from estimand.families.gamma import Gamma, InverseGamma
from estimand.families.multivariate.normal import MultivariateNormal
from estimand.families.multivariate.student import MultivariateT
from estimand.families.multivariate.wishart import NormalGamma, NormalWishart, Wishart
from estimand.families.normal import Normal
from estimand.families.symmetric import StudentT
from estimand.inference.bayes.conjugate import Conjugate, UnivariateConjugate
from estimand.inference.bayes.gaps import check_gaps
from estimand.inference.bayes.rates import Tallied, Tally, gamma_terms
from estimand.inference.bayes.result import even_points, improper
from estimand.inference.table_fit import rows_left_out
from estimand.numerics.expression import where
from estimand.numerics.linalg import Factor, SingularError
from estimand.numerics.special import LOG_SQRT_2PI
from estimand.numerics.types import Array, Value

# Each way to spell the spread, as a power of the precision.
POWERS = {"precision": 1.0, "variance": -1.0, "sd": -0.5}


def _spread_name(model: Any) -> str:
    return list(model._spelling.constraints)[1]


class NormalPosterior(UnivariateConjugate):
    """The prior counts as earlier observations, so it merges with the data's moments."""

    @classmethod
    def suits(cls, model: Any, prior: Any) -> bool:
        if type(model) is not Normal:
            return False
        if len(model._holes) == 2 or prior is not None:
            return not model._priors
        (name,) = model._holes
        stated = model._given[name]
        return type(stated) is Normal if name == "mean" else gamma_terms(stated, POWERS[name]) is not None

    def _summarise(self, model: Any, sample: Sample) -> Centred | None:
        if not sample.plain or model != self.model:
            return None
        if not np.isfinite((moments := MOMENTS.over(sample)).spread):
            raise DataError("the values are so large that their squares overflow; divide them by a constant")
        return moments

    def _merge(self, a: Centred, b: Centred) -> Centred:
        return MOMENTS.merge(a, b)

    def _loglik(self, member: Any) -> Value:
        return self.statistics.n * member._mean_logpdf(self.statistics)

    def _solve(self) -> None:
        model, stated, name = self.model, self._stated, _spread_name(self.model)
        n, centre, spread = self.statistics or (0.0, 0.0, 0.0)
        if isinstance(stated, str) and not np.all(n):
            raise improper("there are no observations")
        if model._holes == ("mean",):
            self.joint = _mean_given(stated, centre, n * model._given[name] ** (1 / POWERS[name]))
            self.params = {"mean": self.joint}
            return
        if isinstance(stated, NormalGamma):
            count, mean, shape, rate = stated.count, stated.mean, stated.shape, stated.rate
            rate = rate + count * n / (count + n) * (centre - mean) ** 2 / 2
        else:
            count, mean, (shape, rate) = 0.0, centre, gamma_terms(stated, POWERS[name])  # type: ignore[misc]
            if "mean" in model._holes:
                shape -= 0.5
            else:
                rate += n * (centre - model.mean) ** 2 / 2
        shape, rate = shape + n / 2, rate + n * spread / 2
        # A mean of equal values can be off by a rounding, which is no spread.
        if not np.all((shape > 0) & (rate > (n * (4e-16 * centre) ** 2 if isinstance(stated, str) else 0))):
            raise improper("the values do not vary" if np.all(shape > 0) else "there are too few observations")
        self._precision = Gamma(shape, rate)
        marginal = {"precision": Gamma, "variance": InverseGamma, "sd": RootInverseGamma}[name](shape, rate)
        self.joint, self.params = marginal, {name: marginal}
        if "mean" in model._holes:
            self.joint = NormalGamma(_between(mean, count, centre, n), count + n, shape, rate)
            self.params = {"mean": self.joint.marginal("mean"), name: marginal, "precision": self._precision}

    def _spelled(self, mean: Value, precision: Value) -> dict[str, Array]:
        return {name: mean if name == "mean" else precision ** POWERS[name] for name in self.params}

    def _log_ratio(self) -> Value:
        point: tuple[Value, ...]
        if not isinstance(self.joint, NormalGamma):
            (name,), point = self.params, (np.float64(self.joint.median),)
            member = self._member({name: point[0]})
        else:
            point = self.joint.mean, np.float64(self._precision.mean)
            member = self._member(self._spelled(*point))
        return self._loglik(member) + self._stated.logpdf(*point) - self.joint.logpdf(*point)

    def _draw(self, length: int, rng: np.random.Generator) -> dict[str, Array]:
        if not isinstance(self.joint, NormalGamma):
            return super()._draw(length, rng)
        return self._spelled(**self.joint.sample(length, rng))

    def _spread(self, length: int) -> dict[str, Array]:
        if not isinstance(self.joint, NormalGamma):
            return super()._spread(length)
        first, second = even_points(length, 2)
        precision = self._precision.quantile(first)
        return self._spelled(self.joint.mean + special.ndtri(second) / np.sqrt(self.joint.count * precision), precision)

    def _predictive(self, model: Any) -> Any:
        if len(model._holes) == 2:
            return self.joint.predictive
        if model._holes == ("mean",):
            return _with_noise(self.joint, model)
        return StudentT(2 * self._precision.shape, model.mean, self._precision.mean**-0.5)


class ErrorBarPosterior(Tallied):
    """Of a Normal's mean, where each row has its own known spread and so counts by its precision."""

    @classmethod
    def suits(cls, model: Any, prior: Any) -> bool:
        by_row = model._holes == ("mean",) and any(map(np.ndim, model._held.values()))
        return by_row and NormalPosterior.suits(model, prior)

    def _anchor(self, tally: Tally) -> Value:
        return np.float64(tally.events) / (tally.rest or 1.0)

    def _change(self, tally: Tally, start: Value, end: Value) -> Value:
        return tally.rest * (start - end) * ((start - self._anchor(tally)) + (end - self._anchor(tally))) / 2

    def _tally(self, model: Any, rows: Rows) -> Tally:
        name, weights = _spread_name(model), np.ones(len(rows)) if rows.weights is None else rows.weights
        precision = rows.held.get(name, model._given[name]) ** (1 / POWERS[name])
        tally = Tally(weight_of(rows), np.sum(weights * precision * rows.x), np.sum(weights * precision))
        logs = (np.log(precision) - precision * np.square(rows.x - self._anchor(tally))) / 2 - LOG_SQRT_2PI
        return tally._replace(height=np.sum(weights * logs))

    def _loglik(self, member: Any) -> Value:
        return self._at(self.statistics, member._given["mean"])

    def _solve(self) -> None:
        tally = self.statistics or Tally(0, 0, 0)
        self.joint = _mean_given(self._stated, self._anchor(tally), tally.rest)
        self.params = {"mean": self.joint}

    def _predictive(self, model: Any) -> Normal:
        return _with_noise(self.joint, model)


def _mean_given(stated: Any, centre: Value, precision: float) -> Normal:
    mean, weight = (centre, 0.0) if isinstance(stated, str) else (stated.mean, 1 / stated.variance)
    return Normal(_between(mean, weight, centre, precision), (weight + precision) ** -0.5)


def _with_noise(mean: Normal, model: Any) -> Normal:
    return Normal(mean.mean, np.hypot(mean.sd, model._completed({"mean": 0.0}).sd))


def _between(a: Value, a_weight: float, b: Value, b_weight: float) -> Value:
    """A weighted mean, measured from the heavier side so that a remote and weak prior costs no digits."""
    total = a_weight + b_weight
    return where(a_weight < b_weight, b + (a - b) * (a_weight / total), a + (b - a) * (b_weight / total))


def scatter_loglik(scatter: Scatter, mean: Array, precision: Array) -> Value:
    """A multivariate Normal's log-likelihood. The parameters may be stacked along a first axis."""
    offset = scatter.offset_from(mean)
    distances = (precision * scatter.products).sum(axis=(-2, -1))
    distances = distances + scatter.n * np.einsum("...i,...ij,...j", offset, precision, offset)
    return scatter.n * (np.linalg.slogdet(precision)[1] / 2 - len(scatter.origin) * LOG_SQRT_2PI) - distances / 2


def read_scatter(model: Any, data: Any, weights: Any, prior: Any = None) -> tuple[Any, Scatter, int]:
    """The model with the data's column names, the statistics of the complete rows, and the number of others."""
    known = model if model.dim or not isinstance(prior, NormalWishart) else prior
    matrix = Matrix.read(data, weights, known.names, known.dim)
    scatter = matrix.scatter()
    if not scatter.n:
        raise DataError("every row has a missing entry or no weight")
    missing = 0 if weights is None and scatter.n == len(matrix) else rows_left_out(matrix, np.any)
    if missing:
        check_gaps(matrix, scatter)
    return model.replace(names=matrix.names) if matrix.names != model.names else model, scatter, missing


class MultivariateNormalPosterior(Conjugate):
    """Rows with a missing entry are left out, since they have no conjugate update."""

    @classmethod
    def suits(cls, model: Any, prior: Any) -> bool:
        if type(model) is not MultivariateNormal or (model.covariance != "full" and model._holes != ("mean",)):
            return False
        if len(model._holes) == 2 or prior is not None:
            return not model._priors
        (name,) = model._holes
        return type(model._given[name]) is {"mean": MultivariateNormal, "precision": Wishart}.get(name, InverseWishart)

    def _read(self, data: Any, weights: Any) -> tuple[Any, Scatter, int]:
        model, scatter, missing = read_scatter(self.model, data, weights, self.prior)
        if self.statistics is not None and len(scatter.origin) != (width := len(self.statistics.origin)):
            raise DataError(f"the model has {width} dimensions, but the data has {len(scatter.origin)} columns")
        return model, scatter, missing

    def _solve(self) -> None:
        scatter = self.statistics or Scatter.of(np.empty((self._stated.dim, 0)))
        if self.model._holes == ("mean",):
            self.joint = self._mean_given(scatter, self._held(self.model))
            self.params = {"mean": self.joint}
        else:
            self._solve_matrix(scatter)
        if self.n_missing:
            self.notes.append("A row with any missing entry is left out whole.")

    @staticmethod
    def _held(model: Any) -> Factor:
        return model._completed({"mean": np.zeros(model.dim)})._factor

    def _mean_given(self, scatter: Scatter, held: Factor) -> MultivariateNormal:
        stated, names = self._stated, self.model.names
        if isinstance(stated, str):
            return MultivariateNormal._from_factor(scatter.mean, Factor(held.root / np.sqrt(scatter.n)), names)
        if scatter.n:
            stated = stated.observe(scatter.mean, np.eye(stated.dim), noise=held.cov / scatter.n)
        return MultivariateNormal._from_factor(stated.mean, stated._factor, names)

    def _solve_matrix(self, scatter: Scatter) -> None:
        model, stated, width, name = self.model, self._stated, len(scatter.origin), _spread_name(self.model)
        df: Value
        products: Value
        if isinstance(stated, str):
            # Jeffreys' prior is |cov|^(-(d + 1) / 2), which is 1 / sd in one dimension.
            flat = (width + 1) * (1 if name == "precision" else -1)
            df, products = (flat if stated == "flat" else 0) - ("mean" in model._holes), 0.0
        else:
            df = stated.df
            products = stated.scale if type(stated) is InverseWishart else Factor.of(stated.scale).precision
        if isinstance(stated, NormalWishart):
            scatter = scatter.merge(
                Scatter(float(stated.count), stated.mean, np.zeros(width), np.zeros((width, width)))
            )
        df += self.n
        products = products + (scatter.products if "mean" in model._holes else scatter.about(model.mean))
        if df <= width - 1:
            raise improper(f"there are too few rows for {width} columns")
        try:
            self._products = Factor.of(products)
        except SingularError as error:
            raise improper(f"the covariance is singular, as column {error.index} has no spread of its own") from None
        matrices = {"df": np.float64(df), "scale": self._products.precision, "names": model.names}
        self._precision = Wishart._trusted(matrices)
        self.joint = InverseWishart._trusted(matrices | {"scale": products}) if name == "cov" else self._precision
        self.params = {name: self.joint}
        if "mean" in model._holes:
            self.joint = NormalWishart._trusted({"mean": scatter.mean, "count": np.float64(scatter.n)} | matrices)
            self.params = {"mean": self.joint.marginal("mean")} | self.params | {"precision": self._precision}

    def _member(self, values: Mapping[str, Value]) -> Any:
        return self.model._completed({name: np.array(value) for name, value in values.items()})

    def _log_ratio(self) -> Value:
        point: tuple[Array, ...]
        if self.model._holes == ("mean",):
            mean, precision = self.joint.mean, self._held(self.model).precision
            point = (mean,)
        elif isinstance(self.joint, NormalWishart):
            point = mean, precision = self.joint.mean, self._precision.mean
        else:
            mean, precision = self.model.mean, self._precision.mean
            point = (precision if self.joint is self._precision else self._products.cov / self.joint.df,)
        return (
            scatter_loglik(self.statistics, mean, precision) + self._stated.logpdf(*point) - self.joint.logpdf(*point)
        )

    def _draw(self, length: int, rng: np.random.Generator) -> dict[str, Array]:
        if not isinstance(self.joint, NormalWishart):
            return super()._draw(length, rng)
        draws = self.joint.sample(length, rng)
        return draws | {"cov": np.linalg.inv(draws["precision"])} if "cov" in self.params else draws

    def _predictive(self, model: Any) -> Any:
        if len(model._holes) == 2:
            return self.joint.predictive
        if model._holes == ("mean",):
            factor = Factor.of_root(np.c_[self.joint._factor.root, self._held(model).root])
            return MultivariateNormal._from_factor(self.joint.mean, factor, model.names)
        df = self.joint.df - self.joint.dim + 1
        return MultivariateT._from_factor(df, model.mean, Factor(self._products.root / np.sqrt(df)), model.names)
