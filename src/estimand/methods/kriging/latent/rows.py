"""A family's likelihood of each row, as a function of its linear predictor."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from estimand.errors import NoEstimateError
from estimand.families.constraints import TowardsLimit, positive
from estimand.methods.regression.general import General, pairs
from estimand.methods.regression.model import RegressionModel
from estimand.methods.regression.response import Response
from estimand.model.chart import Chart
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array

# For differences, as a share of the predictor's unit or of a coordinate.
_STEP = 1e-4
# Enough draws to know a row's expected information within a third, even for very clumped counts.
_RESPONSES = 128
# The largest logarithm of a constant that starts on its way to a limit.
_SHORT_OF_LIMIT = 3.0


def check_model(model: RegressionModel) -> None:
    form, title = model.form, type(model.family).__name__
    if form.is_softmax or len(form.links) > 1:
        raise ValueError(f"kriging has one field, and this {title} needs several predictors; use es.regress")
    if irregular := form.edges + form.kinks:
        raise ValueError(f"{title}'s likelihood has a corner in {irregular[0]}, and a latent field needs a smooth one")
    if form.priors:
        raise ValueError(
            f"kriging takes priors on the kernel and the noise only; hold {title}'s parameters, or omit them"
        )
    with np.errstate(all="ignore"):
        reached = form.link.inverse(np.array([-3.0, 1.0, 2.0]))
    if not form.spelling.constraints[form.centre].contains(reached).all() or np.ptp(np.sign(np.diff(reached))):
        raise ValueError(
            f"a Gaussian field takes any value, and the {form.link.name} link does not turn each into a {title}'s"
            f" {model.labels[form.centre]}; leave link= out"
        )


class Bends(NamedTuple):
    """Derivatives beyond a row's score and information. All but the first have a row for each constant."""

    information: Array  # its slope in the predictor
    scores: Array
    cross: Array  # the information between the constant and the predictor
    information_slopes: Array
    own: Array  # the constants' information, summed over the rows


class RowModel:
    """The family's `constants` are coordinates in `chart`. The predictor's `unit` is a change that one row can see."""

    def __init__(self, model: RegressionModel, response: Response, unit: float = 1.0) -> None:
        self.model, self.response, self.unit = model, response, unit
        # Like a kernel's parameter, one that tends to a limit fades out in its logarithm.
        self.fades = np.array([isinstance(own, TowardsLimit) for own in model.form.ranges.values()], bool)
        named = zip(model.form.ranges.items(), self.fades, strict=True)
        self.chart = Chart({name: positive if fades else own for (name, own), fades in named})

    def __reduce__(self) -> tuple[Any, ...]:
        return RowModel, (self.model, self.response, self.unit)

    @property
    def is_binary(self) -> bool:
        trials = self.response.trials
        return self.model.form.has_levels or (trials is not None and trials.max() <= 1)

    @property
    def needs_nugget(self) -> bool:
        """Whether these are counts whose family has no parameter for their scatter."""
        form = self.model.form
        has_dispersion = any(own.high == np.inf for own in form.ranges.values())
        return bool(form.family.support.whole and not (self.is_binary or has_dispersion))

    def check_nugget(self) -> None:
        if self.is_binary:
            raise NoEstimateError("one trial in each row cannot tell a nugget from chance; leave noise_variance out")

    @cached_property
    def _kernel(self) -> Any:
        return General(self.model).bind(self.response)

    def short_of_limits(self, constants: Array) -> Array:
        """For a start: at a limit, no gradient leads back."""
        return np.where(self.fades, np.minimum(constants, _SHORT_OF_LIMIT), constants)

    def coordinates(self, constants: Array) -> list[Any]:
        """As the regression's kernel takes them."""
        return list(np.where(self.fades, np.exp(-constants / 2), constants))

    def __call__(self, eta: Array, coordinates: list[Any]) -> tuple[float, Array, Array]:
        """The log-likelihood, and each row's score and information."""
        loss, score, *rest = self._kernel([eta, *coordinates])
        return -float(loss.sum()), score.copy(), rest[len(coordinates)].copy()

    @cached_property
    def _first_order(self) -> Any:
        return General(self.model).bind(self.response, "gradient")

    def gradients(self, etas: Array, constants: Array) -> list[Array]:
        """For a stack of predictors: each row's loss, its score, and those of the constants."""
        coordinates = self.coordinates(constants)
        loss, score, *others = np.broadcast_arrays(*self._first_order([etas, *coordinates]))
        return [loss, score, *map(np.multiply, others, self._rates(constants))]

    def _rates(self, constants: Array) -> Array:
        return np.where(self.fades, -np.exp(-constants / 2) / 2, 1.0)

    def bends(self, eta: Array, constants: Array) -> Bends:
        count, step, coordinates = len(constants), _STEP * self.unit, self.coordinates(constants)
        ahead, behind = (np.array(self._kernel([eta + side, *coordinates])[1:]) for side in (step, -step))
        here, rates = (ahead + behind) / 2, self._rates(constants)[:, None]
        scores, cross = rates * here[1 : count + 1], rates * here[count + 2 : 2 * count + 2]
        slopes, own = (ahead - behind)[count + 1 : 2 * count + 2] / (2 * step), np.zeros((count, count))
        for (i, j), information in zip(pairs(count), here[2 * count + 2 :], strict=True):
            own[i, j] = own[j, i] = information.sum()
        own = own * (rates @ rates.T) + np.diag(self.fades * scores.sum(axis=1) / 2)
        return Bends(slopes[0], scores, cross, rates * slopes[1:], own)

    def member(self, eta: Array, constants: Array) -> Any:
        model, rows = self.model, self.response
        others = model.held | self.chart.values(constants) | dict.fromkeys(model.form.trials, rows.trials)
        return model.form.member([eta], others, rows.precision)

    def expected_information(self, eta: Array, constants: Array) -> Array:
        """Each row's, over the responses that it might have had."""
        rows = np.tile(np.arange(len(eta)), _RESPONSES)
        tiled = RowModel(self.model, self.response.take(rows), self.unit).drawn(eta[rows], constants, own_rng())
        return np.nanmean(tiled(eta[rows], self.coordinates(constants))[2].reshape(_RESPONSES, -1), axis=0)

    def drawn(self, eta: Array, constants: Array, rng: np.random.Generator) -> "RowModel":
        y, trials = self.member(eta, constants).unchecked_sample(rng, eta.shape).astype(float), self.response.trials
        return RowModel(self.model, self.response._replace(y=y if trials is None else y / trials), self.unit)
