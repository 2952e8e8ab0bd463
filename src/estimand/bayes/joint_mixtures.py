"""The posterior of a mixture of vectors. It keeps a copy of the rows, and an update integrates them all afresh."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from estimand.bayes.draws import DrawnEntries
from estimand.bayes.mixtures import IN_ORDER
from estimand.bayes.numerical import Numerical
from estimand.bayes.reading import only_weights
from estimand.bayes.result import Posterior
from estimand.data.reading import read_matrix
from estimand.errors import DataError
from estimand.families.mixture import JointMixture
from estimand.methods.fit import fit_model
from estimand.methods.mixture.joint.search import rival_mixtures
from estimand.methods.mixture.joint.target import JointMixtureTarget, check_components
from estimand.methods.mixture.result import member_of
from estimand.methods.vectors.stacked import by_pattern, pattern_scatters, rough_estimate, rough_values
from estimand.numerics.types import Array, Value

_MEMBERS = 512


class JointMixturePosterior(Numerical):
    """`params` has the names of the fit's, and the components lie along the first axis of each."""

    anchor: Array

    def __init__(self, model: Any, prior: Any) -> None:
        check_components(model)
        super().__init__(model, prior)
        self._rows: Any = None

    def _values(self, points: Array) -> dict[str, Array]:
        return JointMixtureTarget(self.model, self.anchor, {}).values(points)

    def _member(self, values: Mapping[str, Value]) -> JointMixture:
        return member_of(self.model, values, entries_last=False)

    def _integrate_prior(self) -> NoReturn:
        raise DataError("a mixture of vectors needs some rows, from which the search for its peaks starts")

    def _absorb(self, data: Any, options: dict[str, Any]) -> Posterior:
        batch = read_matrix(data, only_weights(self.model, options), self.model.names, self.model.dim).fetched()
        values, weights = np.array(batch.values, float), batch.frequencies
        if self._rows is not None:
            values, weights = np.r_[self._rows.values, values], np.r_[self._rows.frequencies, weights]
        found, parts = copy.copy(self), [part.replace(names=batch.names) for part in self.model.components]
        vars(found).pop("predictive", None)
        found.model, found._rows = self.model.replace(components=parts), type(batch)(values, weights, batch.names)
        bare = found.model.replace(components=[part.replace(**dict.fromkeys(part.holes)) for part in parts])
        fit = fit_model(bare.replace(weights=None) if "weights" in bare.holes else bare, found._rows)
        if fit.dist.k < self.model.k:
            fit = fit_model(found.model, found._rows)
        if fit.dist.k < self.model.k:
            raise DataError(f"the rows show only {fit.dist.k} components, so there is no peak to start from; use fewer")
        found.n, found.n_missing = fit.n, fit.n_missing
        found.anchor = np.linalg.cholesky(rough_values(rough_estimate(pattern_scatters(found._rows)))["cov"])
        target = JointMixtureTarget(found.model, found.anchor, dict(by_pattern(found._rows.block(slice(None)))))
        target.starts = rival_mixtures(fit.model, fit.fitted_table, fit.dist)
        found._integrated(target)
        found.params, found.notes = found.marginals(), [IN_ORDER] * bool(target.labels.groups) + found.notes
        return found

    def _predictive(self, model: Any) -> JointMixture:
        draws = self._spread(_MEMBERS)
        members = [self._member({name: own[i].copy() for name, own in draws.items()}) for i in range(_MEMBERS)]
        weights = np.concatenate([own.weights for own in members]) / _MEMBERS
        return JointMixture.of_components([part for own in members for part in own.components], weights)

    def marginal_prior(self, name: str) -> None:
        """Putting the components in order changes their priors."""

    def labels(self, name: str | None = None) -> Any:
        return None

    def _distinct(self, index: Sequence[int]) -> bool:
        return list(index[1:]) == sorted(index[1:])

    def marginals(self) -> dict[str, DrawnEntries]:
        return {name: DrawnEntries(own, self.rule.weights) for name, own in self._values(self.rule.points).items()}
