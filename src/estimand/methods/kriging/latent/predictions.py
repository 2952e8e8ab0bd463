"""From a Normal field at some points to the mean response there, and to new observations."""

from collections.abc import Callable
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import special

from estimand.data.fold import BLOCK, spans
from estimand.families.base import setting
from estimand.families.constraints import counts
from estimand.families.family import Family
from estimand.methods.kriging.latent.rows import RowModel
from estimand.methods.regression.prediction import Prediction, mean_of
from estimand.methods.regression.solution import RowErrors
from estimand.numerics.types import Array, Value

# The trapezoidal rule for a Normal: its reach in standard deviations, and its widest spacing in those or in units.
_REACH, _SPACING, _MOST_NODES = 5.5, 0.9, 200
# In standard deviations, how far a threshold is looked for, and the step for a density.
_FURTHEST, _NUDGE = 12.0, 1e-4
_HALVINGS = 42

# From predictors, with a row for each of some numbered points, to a value for each.
Curve = Callable[[Array, Array], Array]


def _expected(curve: Curve, eta: Array, sds: Array, rows: Array, unit: float) -> Array:
    """Over Normal errors with a standard deviation for each of the rows. A log link leans on the upper tail."""
    if not (widest := np.fmax.reduce(sds, initial=0.0) / unit):
        return curve(eta, rows)
    reach = _REACH + min(widest, _REACH)
    nodes = np.linspace(-reach, reach, 2 * min(int(reach * max(widest, 1.0) / _SPACING) + 1, _MOST_NODES) + 1)
    weights, found = special.softmax(-(nodes**2) / 2), np.empty(eta.shape)
    for span in spans(len(rows), max(BLOCK // (len(nodes) * eta.shape[1]), 1)):
        moved = eta[span, :, None] + sds[span, None, None] * nodes
        found[span] = curve(moved.reshape(len(moved), -1), rows[span]).reshape(moved.shape) @ weights
    return found


class FieldPrediction(Prediction):
    """The field has a `mean` and a `variance` at each point, and a new observation there has a `nugget` as well."""

    def __init__(
        self, rows: RowModel, constants: Array, mean: Array, variance: Array, nugget: Array, trials: Array | None
    ) -> None:
        others = rows.model.held | rows.chart.values(constants)
        self.solution = SimpleNamespace(model=rows.model, others=others, posterior=None)  # type: ignore[assignment]
        self.form, self.trials, self.precision, self._unit = rows.model.form, trials, None, rows.unit
        self.etas, self.length, self.sd, self._nugget = mean[None], len(mean), np.sqrt(variance), nugget
        self._errors = RowErrors((variance + nugget)[:, None, None], np.inf, np.inf)

    def _centre_and_scale(self) -> None:
        return None

    def predictive(self, nodes: None = None) -> Any:  # type: ignore[override]
        """An incomplete point keeps its place."""
        if self.form.has_levels:
            return self.form.weighted({self.form.centre: np.minimum(self.mean, 1.0)}, None)
        return super().predictive()

    def _own_mean(self, eta: Array, rows: Array) -> Array:
        return np.where(np.isnan(eta), np.nan, mean_of(self.member([eta], self.solution.others, (rows, None))))

    def curve(self, eta: Array, rows: Array) -> Array:
        """The mean response for given values of the field. The nugget averages out."""
        return _expected(self._own_mean, eta, np.sqrt(self._nugget[rows]), rows, self._unit)

    def expected(self, curve: Curve, rows: Array) -> Array:
        return _expected(curve, self.etas[0, rows, None], self.sd[rows], rows, self._unit)[:, 0]

    @cached_property
    def mean(self) -> Array:
        sds, rows = np.sqrt(self.cov[:, 0, 0]), np.arange(self.length)
        return _expected(self._own_mean, self.etas.T, sds, rows, self._unit)[:, 0]

    def at_scores(self, scores: Array, rows: Array) -> Array:
        """The mean response at these standard Normal quantiles of its distribution."""
        low, high = self.curve(np.array([[-self._unit, self._unit]]), np.array([self._likeliest]))[0]
        return self.curve((self.etas[0, rows] + np.copysign(self.sd[rows], high - low) * scores)[:, None], rows)[:, 0]

    @cached_property
    def _likeliest(self) -> int:
        """A point at which the mean moves with the field."""
        return int(np.nan_to_num(np.ones(self.length) if self.trials is None else self.trials + self._nugget).argmax())

    def drawn_about(self, fields: Array, rng: np.random.Generator) -> Array:
        """An observation for each value of the field, which has a column for each point."""
        eta = fields + np.sqrt(self._nugget) * rng.standard_normal(fields.shape)
        return self.member([eta], self.solution.others).unchecked_sample(rng, eta.shape)


class MeanResponse(Family):
    """For each `row` of a prediction, what is known of the mean response there."""

    row = setting(counts)
    prediction = setting()

    def _each(self, compute: Callable[[Array, Array], Array], x: Value = 0.0) -> Any:
        x, rows = np.broadcast_arrays(x, self.row)
        return compute(x.ravel(), rows.ravel().astype(np.intp)).reshape(x.shape)

    def _scores(self, x: Array, rows: Array) -> Array:
        found = 0 * (x.clip(0, 0) + self.prediction.mean[rows].clip(0, 0))
        for step in _FURTHEST / 2.0 ** np.arange(1, _HALVINGS):
            found += np.where(self.prediction.at_scores(found, rows) <= x, step, -step)
        return np.where(np.abs(found) > _FURTHEST - _NUDGE, found * np.inf, found)

    def _tails(self, x: Value) -> tuple[Value, Value]:
        scores = self._each(self._scores, x)
        return special.log_ndtr(scores), special.log_ndtr(-scores)

    def _logpdf(self, x: Value) -> Value:
        scores = self._each(self._scores, x)
        below, above = (self._each(self.prediction.at_scores, scores + side) for side in (-_NUDGE, _NUDGE))
        logs = -(scores**2 + np.log(2 * np.pi)) / 2 - np.log((above - below) / (2 * _NUDGE))
        return np.where(np.isinf(scores), -np.inf, logs)

    def _quantile(self, q: Array) -> Array:
        return self._each(self.prediction.at_scores, special.ndtri(q))

    def _mean(self) -> Value:
        return self.prediction.mean[np.asarray(self.row, np.intp)]

    def _variance(self) -> Value:
        def squares(eta: Array, rows: Array) -> Array:
            return (self.prediction.curve(eta, rows) - self.prediction.mean[rows, None]) ** 2

        return self._each(lambda x, rows: partial(self.prediction.expected, squares)(rows))

    def __format__(self, digits: str) -> str:
        return f"<the mean response at each of {np.size(self.row)} points>"
