"""The random effects' standard deviations and correlations, in the user's own columns."""

import itertools

import numpy as np

from estimand.families.constraints import Constraint, positive
from estimand.methods.hierarchical.hierarchy import Hierarchy
from estimand.numerics.types import Array

CORRELATION = Constraint(-1.0, 1.0)


def user_loadings(hierarchy: Hierarchy) -> list[Array]:
    """For each grouping, from its working coefficients to those of the columns as they were written."""
    return [effect.uncentring @ own for effect, own in zip(hierarchy.effects, hierarchy.loadings, strict=False)]


class Components:
    """Their names are as in `sd(Intercept | shop)` and `cor(Intercept, x | shop)`, after any parameter's prefix."""

    def __init__(self, hierarchy: Hierarchy) -> None:
        self._variances, self._loadings = hierarchy.variances, user_loadings(hierarchy)
        self.places: dict[str, tuple[int, int, int]] = {}
        for g, effect in sorted(enumerate(hierarchy.effects), key=lambda own: (own[1].predictor, own[1].place)):
            names, columns = effect.names, range(len(effect.names))
            self.places |= {f"{effect.prefix}sd({names[a]} | {effect.grouping})": (g, a, a) for a in columns}
            for a, b in itertools.combinations(columns, 2) if effect.correlated else ():
                self.places[f"{effect.prefix}cor({names[a]}, {names[b]} | {effect.grouping})"] = g, a, b
        self.spreads = {name for name, (_, a, b) in self.places.items() if a == b}

    def range_of(self, name: str) -> Constraint:
        return positive if name in self.spreads else CORRELATION

    def spreads_of(self, name: str) -> list[str]:
        """The standard deviations that a correlation is between. Anything else has none."""
        g, a, b = self.places.get(name, (0, 0, 0))
        return [other for other, place in self.places.items() if a != b and place in ((g, a, a), (g, b, b))]

    def at(self, theta: Array) -> dict[str, float]:
        """A correlation with something that does not vary is NaN."""
        covs = [
            (root := own @ factor) @ root.T
            for own, factor in zip(self._loadings, self._variances.factors(theta), strict=False)
        ]
        with np.errstate(all="ignore"):
            return {
                name: float(
                    np.sqrt(covs[g][a, a])
                    if a == b
                    else np.clip(covs[g][a, b] / np.sqrt(covs[g][a, a] * covs[g][b, b]), -1, 1)
                )
                for name, (g, a, b) in self.places.items()
            }
