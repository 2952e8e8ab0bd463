"""Rank posteriors of the same rows by how well they predict each from the others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from estimand.bayes.checks import PosteriorLoo, summed
from estimand.bayes.result import Posterior
from estimand.results.result import Heading, Measured, Part, Result, Table

# In standard errors, a difference that chance hardly explains.
_CLEAR = 2.0
_ROUNDING = 1e-13


@dataclass(frozen=True, repr=False)
class LooComparison(Result):
    """Posteriors of the same rows by name, from the one that predicts them best. `scores` has each one's `loo()`."""

    scores: dict[str, PosteriorLoo]

    @property
    def best(self) -> str:
        return next(iter(self.scores))

    @property
    def differences(self) -> dict[str, tuple[float, float]]:
        """How far each is behind the best, with the standard error of that."""
        best = self.scores[self.best]
        return {name: summed(best.pointwise - own.pointwise, own.frequencies) for name, own in self.scores.items()}

    def _parts(self) -> list[Part]:
        rows, close = [], []
        for name, (behind, error) in self.differences.items():
            own = self.scores[name]
            gap = [None, None] if name == self.best else [Measured(behind, error), Measured(error, error)]
            rows.append([name, Measured(own.elpd, min(own.stderr, 1.0)), *gap, round(own.n_params, 1)])
            close += [name] * (name != self.best and behind <= _CLEAR * error)
        return [
            Heading("Posteriors, by how well they predict each row from the others"),
            Table(["model", "log predictive density", "behind", "stderr", "effective parameters"], rows),
            *[f"The data does not tell {self.best} from {', '.join(close)}."] * bool(close),
            *(f"{name}: {note}" for name, own in self.scores.items() for note in own.notes),
        ]


def compare_posteriors(
    posteriors: Mapping[str, Any] | Sequence[Any], data: Any = None, **options: Any
) -> LooComparison:
    """Rank posteriors of the same rows by leave-one-out prediction.

    Args:
        posteriors: A dict of them by name, or a list. Each may also be its `loo()`.
        data: For those that keep no rows, as those of `es.posterior(model, data)` do not.
        **options: Any that went with the data, such as `weights`.
    """
    if not isinstance(posteriors, Mapping):
        titles = [getattr(own, "title", "posterior") for own in posteriors]
        names = [f"{title} ({i + 1})" if titles.count(title) > 1 else title for i, title in enumerate(titles)]
        posteriors = dict(zip(names, posteriors, strict=True))
    scores = {}
    for name, own in posteriors.items():
        if not isinstance(own, PosteriorLoo | Posterior):
            raise TypeError(f"compare_posteriors takes posteriors, not a {type(own).__name__}; a fit has posterior()")
        if isinstance(own, PosteriorLoo):
            scores[str(name)] = own
        else:
            scores[str(name)] = own.loo() if own.has_covariates else own.loo(data, **options)
    if len(scores) < 2:
        raise ValueError("compare_posteriors needs at least two posteriors")
    sums = np.array([own.checksums for own in scores.values()])
    *same_rows, same_steps = np.isclose(sums, sums[0], _ROUNDING, 0).all(axis=(0, 2))
    if not all(same_rows):
        raise ValueError("these posteriors are not of the same rows, so their scores do not compare")
    if not same_steps:
        raise ValueError(
            "these posteriors score the rows in different ways, as by a density and by a probability, so their scores "
            "do not compare; give each continuous family the same resolution=, which for counts is 1"
        )
    return LooComparison(dict(sorted(scores.items(), key=lambda entry: -entry[1].elpd)))
