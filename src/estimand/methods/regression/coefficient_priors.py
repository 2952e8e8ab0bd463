"""The prior of each of a regression's parameters, for its posterior: as it was stated, weak, or flat."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from estimand.data.design import INTERCEPT
from estimand.families.base import Distribution
from estimand.families.constraints import Constraint, real, unit_interval
from estimand.families.family import Family
from estimand.families.multivariate.compositions import Dirichlet
from estimand.families.normal import Normal
from estimand.methods.mixture.labels import stick_priors
from estimand.methods.regression.curve import CurveBasis
from estimand.methods.regression.drawn import PointLayout
from estimand.methods.regression.model import RegressionModel
from estimand.methods.regression.objective import is_intercept
from estimand.methods.regression.priors import keys_of
from estimand.methods.regression.response import Response
from estimand.methods.regression.starts import pooled_values
from estimand.methods.weak_priors import WEIGHT_ALPHA, WIDTH, discernible_change, weak_prior
from estimand.model import holes
from estimand.model.stated import WEAK, StatedPriors, check_named, split_prior
from estimand.numerics.types import Array

_ONE_SD = np.array([0.16, 0.84])


class WeakScales:
    """What weak priors are scaled by: the family's fit to all the rows together, and the spread of each column."""

    def __init__(self, model: RegressionModel, response: Response) -> None:
        self._model, self._response, self._pooled = model, response, dict[Any, Family]()

    def pooled(self, name: str) -> tuple[Family, str]:
        """A rough member of the family that has this parameter, and its name there. A component is taken alone."""
        model, response = self._model, self._response
        owner = holes.owner(model.spelled, name)
        name = holes.own_name(name) if hasattr(model.family, "components") else name
        if owner not in self._pooled:
            own = RegressionModel.of(owner.replace(**dict.fromkeys(owner.priors)), None)
            trials = dict.fromkeys(own.form.trials, None if response.trials is None else response.trials.max())
            values = pooled_values(own, response) | own.held | trials
            self._pooled[owner] = own.form.family.unchecked(values, own.form.spelling)
        return self._pooled[owner], name

    def level_and_unit(self, predictor: int) -> tuple[float, float]:
        """A typical value of a predictor without its offset, and a large change in it."""
        form, response = self._model.form, self._response
        name, link = [*form.links.items()][0 if form.is_softmax else predictor]
        offset = 0.0 if response.offset is None or predictor >= len(form.mains) else float(response.offset.mean())
        if link.for_probabilities or name.startswith("stick["):  # which are log odds
            return 0.0 - offset, 1.0
        member, name = self.pooled(name)
        level = float(link.forward(np.float64(member.given[name])))
        if not link.power:
            return level - offset, 1.0
        unit = discernible_change(
            member,
            lambda change: member.unchecked(member.given | {name: link.inverse(level + change)}, member.spelling),
        )
        # Held parameters can make the pooled distribution far narrower than the data.
        ratio = np.ptp(np.quantile(response.representatives, _ONE_SD)) / np.ptp(member.quantile(_ONE_SD))
        return level - offset, unit * (ratio if 1 < ratio < np.inf else 1.0)

    def of_predictor(self, layout: PointLayout, predictor: int) -> tuple[Array, Array, Array | None]:
        """Each coefficient's weak mean and sd, and the columns' averages if the intercept's prior is for those."""
        basis, part = layout.predictors.bases[predictor], layout.predictors.parts[predictor]
        level, unit = self.level_and_unit(predictor)
        weights, back, length = self._response.frequency, layout.to_working[part, part], len(self._response.y)
        shares = (np.ones(length) if weights is None else weights) / self._response.n
        sums, gram = basis.fold(lambda span: basis.block(span).sums(shares[span]), np.add), basis.gram(shares)
        if not basis.design.intercept:
            centres = layout.to_shown[part, part] @ np.linalg.lstsq(gram, level * sums)[0]
            return centres, WIDTH * unit / np.sqrt(np.vecdot(back.T @ gram, back.T)), None
        at_intercept = np.array(basis.names) == INTERCEPT
        # Taken in the working columns, which are centred where digits would be lost.
        one, averages = back[:, at_intercept.argmax()], sums @ back
        centred = back - np.outer(one, averages)
        spreads = np.sqrt(np.vecdot(centred.T @ gram, centred.T))
        return (
            np.where(at_intercept, level, 0.0),
            WIDTH * unit / np.where(at_intercept | ~(spreads > 0), 1.0, spreads),
            averages,
        )


class GivenPriors:
    """`prior` is what the posterior was given, and `own` what the fit was."""

    def __init__(self, prior: Any, own: Any) -> None:
        (earlier, before), (named, rest) = split_prior(own.lower() if isinstance(own, str) else own), split_prior(prior)
        if isinstance(rest, Distribution):
            earlier = {name: dist for name, dist in earlier.items() if is_intercept(name)}
        self.named, self._earlier = named, earlier
        self._common = next((given for given in (rest, before) if isinstance(given, Distribution)), None)
        self.word = next((given for given in (rest, before) if isinstance(given, str)), None)

    def by_name(self, name: str) -> Any:
        return next((own[key] for own in (self.named, self._earlier) for key in keys_of(name) if key in own), None)

    def of_coefficient(self, name: str) -> Any:
        return self.by_name(name) or (None if is_intercept(name) else self._common)

    def is_proper(self, coefficient: str) -> bool:
        return self.word == WEAK or self.of_coefficient(coefficient) is not None


class RegressionPriors(GivenPriors):
    def __init__(self, layout: PointLayout, fit: Any, prior: Any, own: Any) -> None:
        super().__init__(prior, own)
        self._layout, self._fit, self.scales, form = (
            layout,
            fit,
            WeakScales(layout.model, fit.solution.given),
            layout.form,
        )
        self._constants = dict(zip(layout.names[layout.constants], form.constants, strict=True))
        self.ranges: dict[str, Constraint] = dict.fromkeys(layout.coefficients, real)
        self.ranges |= {label: form.spelling.constraints[name] for label, name in self._constants.items()}
        self.averages: dict[str, Array] = {}

    def _given(self, name: str) -> Any:
        if name in self._layout.coefficients:
            return self.of_coefficient(name)
        in_family = {constant: own.dist for constant, own in self._layout.form.priors.items()}
        return self.by_name(name) or (in_family | self._sticks).get(self._constants.get(name, ""))

    @cached_property
    def _sticks(self) -> dict[str, Any]:
        model = self._layout.mixture
        return stick_priors(model) if model and isinstance(model.weights, Distribution) else {}

    def _predictor_of(self, name: str) -> tuple[int, int]:
        place, predictors = self._layout.coefficients.index(name), self._layout.predictors
        starts = [part.start or 0 for part in predictors.parts]
        predictor = int(np.searchsorted(starts, place, "right")) - 1
        return predictor, place - starts[predictor]

    @cached_property
    def _is_curve(self) -> bool:
        return isinstance(self._layout.predictors.bases[0], CurveBasis)

    @cached_property
    def _weak_predictors(self) -> list[tuple[Array, Array, Array | None]]:
        return [self.scales.of_predictor(self._layout, j) for j in range(len(self._layout.predictors.bases))]

    def _weak(self, name: str) -> Family:
        if (constant := self._constants.get(name)) is not None:
            if self._layout.names.index(name) not in self._layout.sticks:
                return weak_prior(*self.scales.pooled(constant))
            model = self._layout.mixture
            return stick_priors(model.replace(weights=Dirichlet(np.full(model.k, WEIGHT_ALPHA))))[constant]
        if self._is_curve:  # nothing says what its parameters mean, so each is as uncertain as from one observation
            return Normal(self._fit.coef[name], WIDTH * self._fit.stderr[name] * np.sqrt(self._fit.n))
        predictor, place = self._predictor_of(name)
        centres, sds, averages = self._weak_predictors[predictor]
        if averages is not None and is_intercept(name):
            self.averages[name] = np.r_[np.zeros(self._layout.coefficients.index(name) - place), averages]
        return Normal(centres[place], sds[place])

    def _may_be_flat(self, name: str) -> bool:
        """Only where the likelihood falls steeply in each direction in which the fit has a maximum."""
        form = self._layout.form
        if self._layout.mixture:
            return False
        if name not in self._constants and (self._is_curve or getattr(form.family, "circular", False)):
            return False
        if name not in self._constants and (form.is_softmax or self._predictor_of(name)[0] < len(form.mains)):
            return self._fit.solution.given.floor is None
        parameter = self._constants.get(name) or [*form.links][self._predictor_of(name)[0]]
        # With a coefficient for each row, the likelihood does not fall as a scale goes to zero.
        has_spare_rows = self._layout.size - len(self._constants) < self._fit.n
        return (
            has_spare_rows
            and self._fit.solution.given.floor is None
            and parameter in (*form.family.scales, form.spread)
        )

    @property
    def indirect(self) -> list[str]:
        return [name for name, own in self.averages.items() if np.count_nonzero(own) > 1]

    def stated(self, others: Mapping[str, tuple[Constraint, Family]]) -> StatedPriors:
        """`others` has the range and the default prior of each parameter of the penalised terms."""
        self.ranges |= {name: allowed for name, (allowed, _) in others.items()}
        # The partial correlations of a random effect have no names that users know.
        known = [name for name in self.ranges if name not in others or others[name][0] is not unit_interval]
        check_named(self.named, [*known, *(keys_of(name)[1] for name in known)])

        def default(name: str) -> Family | None:
            return others[name][1] if name in others else self._weak(name) if self.word == WEAK else None

        return StatedPriors.of(
            self.ranges, {name: self._given(name) for name in self.ranges}, default, self._may_be_flat
        )
