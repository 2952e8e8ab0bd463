"""The Normal with unknown mean, unknown precision or both."""

from typing import Any

import numpy as np
from scipy import special

from estimand.bayes.conjugate import UnivariateConjugate
from estimand.bayes.draws import even_points
from estimand.bayes.errors import improper
from estimand.bayes.rates import Tallied, Tally, gamma_terms
from estimand.bayes.space import POWERS
from estimand.data.rows import Rows
from estimand.data.sample import Sample
from estimand.data.statistics import MOMENTS, Centred, weight_of
from estimand.errors import DataError
from estimand.families.gamma import Gamma, InverseGamma
from estimand.families.marginals import RootInverseGamma
from estimand.families.multivariate.wishart import NormalGamma
from estimand.families.normal import Normal
from estimand.families.symmetric import StudentT
from estimand.numerics.expression import where
from estimand.numerics.special import LOG_SQRT_2PI
from estimand.numerics.types import Array, Value


def spread_name(model: Any) -> str:
    return list(model.spelling.constraints)[1]


class NormalPosterior(UnivariateConjugate):
    """The prior counts as earlier observations, so it merges with the data's moments."""

    @classmethod
    def suits(cls, model: Any, prior: Any) -> bool:
        if type(model) is not Normal:
            return False
        if len(model.holes) == 2 or prior is not None:
            return not model.priors
        (name,) = model.holes
        stated = model.given[name]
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
        return self.statistics.n * member.mean_logpdf_from(self.statistics)

    def solve(self) -> None:
        model, stated, name = self.model, self._stated, spread_name(self.model)
        n, centre, spread = self.statistics or (0.0, 0.0, 0.0)
        if isinstance(stated, str) and not np.all(n):
            raise improper("there are no observations")
        if model.holes == ("mean",):
            self.joint = _mean_given(stated, centre, n * model.given[name] ** (1 / POWERS[name]))
            self.params = {"mean": self.joint}
            return
        if isinstance(stated, NormalGamma):
            count, mean, shape, rate = stated.count, stated.mean, stated.shape, stated.rate
            rate = rate + count * n / (count + n) * (centre - mean) ** 2 / 2
        else:
            count, mean, (shape, rate) = 0.0, centre, gamma_terms(stated, POWERS[name])  # type: ignore[misc]
            if "mean" in model.holes:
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
        if "mean" in model.holes:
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
        if len(model.holes) == 2:
            return self.joint.predictive
        if model.holes == ("mean",):
            return _with_noise(self.joint, model)
        return StudentT(2 * self._precision.shape, model.mean, self._precision.mean**-0.5)


class ErrorBarPosterior(Tallied):
    """Of a Normal's mean, where each row has its own known spread and so counts by its precision."""

    @classmethod
    def suits(cls, model: Any, prior: Any) -> bool:
        by_row = model.holes == ("mean",) and any(map(np.ndim, model.held.values()))
        return by_row and NormalPosterior.suits(model, prior)

    def _anchor(self, tally: Tally) -> Value:
        return np.float64(tally.events) / (tally.rest or 1.0)

    def _change(self, tally: Tally, start: Value, end: Value) -> Value:
        return tally.rest * (start - end) * ((start - self._anchor(tally)) + (end - self._anchor(tally))) / 2

    def _tally(self, model: Any, rows: Rows) -> Tally:
        name, weights = spread_name(model), np.ones(len(rows)) if rows.weights is None else rows.weights
        precision = rows.held.get(name, model.given[name]) ** (1 / POWERS[name])
        tally = Tally(weight_of(rows), np.sum(weights * precision * rows.x), np.sum(weights * precision))
        logs = (np.log(precision) - precision * np.square(rows.x - self._anchor(tally))) / 2 - LOG_SQRT_2PI
        return tally._replace(height=np.sum(weights * logs))

    def _loglik(self, member: Any) -> Value:
        return self._at(self.statistics, member.given["mean"])

    def solve(self) -> None:
        tally = self.statistics or Tally(0, 0, 0)
        self.joint = _mean_given(self._stated, self._anchor(tally), tally.rest)
        self.params = {"mean": self.joint}

    def _predictive(self, model: Any) -> Normal:
        return _with_noise(self.joint, model)


def _mean_given(stated: Any, centre: Value, precision: float) -> Normal:
    mean, weight = (centre, 0.0) if isinstance(stated, str) else (stated.mean, 1 / stated.variance)
    return Normal(_between(mean, weight, centre, precision), (weight + precision) ** -0.5)


def _with_noise(mean: Normal, model: Any) -> Normal:
    return Normal(mean.mean, np.hypot(mean.sd, model.filled({"mean": 0.0}).sd))


def _between(a: Value, a_weight: float, b: Value, b_weight: float) -> Value:
    """A weighted mean, measured from the heavier side so that a remote and weak prior costs no digits."""
    total = a_weight + b_weight
    return where(a_weight < b_weight, b + (a - b) * (a_weight / total), a + (b - a) * (b_weight / total))
