"""Fit candidates to one column, score them alike, and decide which belong in its ranking."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from estimand.data.sample import Sample
from estimand.data.sketch import tabulate
from estimand.errors import DataError, EstimationError, NoEstimateError
from estimand.families.base import Distribution
from estimand.families.bounded import Uniform
from estimand.families.categorical import Categorical
from estimand.families.density.base import Nonparametric
from estimand.families.density.histogram import Histogram
from estimand.families.family import Family
from estimand.families.mixture import Mixture
from estimand.methods.fit import fit_model
from estimand.methods.mixture.fit import fit_candidate
from estimand.model.support import edge_penalty
from estimand.numerics.types import Seed
from estimand.results.crossval import Folds
from estimand.results.ranking import Entry, Ranking
from estimand.results.rounding import needed_resolution
from estimand.results.verdict import PLAUSIBLE
from estimand.tasks.selection.candidates import anchored_uniform, peak_count

_ONE_PEAK = "its best fit has one peak, and does not clearly beat every family; name it in candidates to rank it"


def is_discrete(model: Distribution) -> bool:
    return isinstance(model, Categorical) or (isinstance(model, Family) and model.support.whole)


class Contest:
    def __init__(self, sample: Sample, criterion: str, folds: int, seed: Seed, by_default: bool) -> None:
        self._by_default = by_default
        self._sample, self._criterion, self._folds, self._seed = sample, criterion, folds, seed
        self._resolution = sample.resolution
        self._entries: list[Entry] = []
        self._errors: dict[str, Exception] = {}
        # Default mixtures with one peak, which are ranked only if no family will do.
        self._reserves: dict[str, tuple[Any, Sample]] = {}

    def allow_for_rounding(self, models: Iterable[Distribution]) -> None:
        """Take the values as rounded from here on, if they plainly were and some of these models need that."""
        self._resolution = self._resolution or needed_resolution(self._sample, models)

    def enter(self, name: str, model: Distribution, sample: Sample) -> None:
        sample = sample.rounded(self._resolution)
        try:
            found = self._fit(model, sample)
            if is_discrete(model):
                self._resolution = 1.0
            self.check_not_spike(found.dist, sample)
            if self._by_default and isinstance(model, Mixture) and peak_count(found.dist) < 2:
                self._reserves[name] = found, sample
                raise NoEstimateError(_ONE_PEAK)
            self._entries.append(Entry(name, found, self._score(found, sample)))
        except (DataError, EstimationError) as error:
            self._errors[name] = error

    def entries(self, to_beat: float = np.inf) -> list[Entry]:
        """The fits to rank. `to_beat` is the best score of any families that were fitted elsewhere."""
        entries = list(self._entries)
        bar = (
            min([to_beat, *(e.score for e in entries if not isinstance(e.fit.model, Mixture | Nonparametric))])
            - PLAUSIBLE
        )
        for name, (found, sample) in self._reserves.items():
            # No criterion is below the deviance, and cross-validating a mixture is slow.
            if -2 * found.loglik < bar and not found.at_limit:
                with suppress(DataError, EstimationError):
                    if (score := self._score(found, sample)) < bar:
                        entries.append(Entry(name, found, score))
        best = min((entry.score for entry in entries), default=np.inf)
        return [self._anchored(entry, best) for entry in entries] if self._by_default else entries

    def _anchored(self, entry: Entry, best: float) -> Entry:
        """Beta and GeneralizedPareto are given their ends, so they must not beat a Uniform only because it pays."""
        found, sample = entry.fit, self._sample.rounded(self._resolution)
        if not isinstance(found.model, Uniform) or entry.score == best or sample.source.upper is not None:
            return entry
        model = anchored_uniform(found.dist, found.n, entry.score - best)
        with suppress(DataError, EstimationError):
            if model is not None and (score := self._score(held := self._fit(model, sample), sample)) < best:
                return Entry(entry.name, held, score)
        return entry

    def _fit(self, model: Distribution, sample: Sample) -> Any:
        if isinstance(model, Mixture):
            return fit_candidate(model, sample)
        if isinstance(model, Categorical) or (isinstance(model, Family) and not isinstance(model, Nonparametric)):
            return fit_model(model, sample)
        if not isinstance(model, Family):
            raise ValueError(f"{type(model).__name__} is not a distribution of one column, so it cannot be ranked")
        if self._criterion != "cv":
            raise ValueError(f'{type(model).__name__} has no count of parameters to penalise; use criterion="cv"')
        if isinstance(model, Histogram) and not model.unseen:
            model = model.replace(unseen=1)  # or a held-out value beyond its edges would be impossible
        return fit_model(model, sample.rounded(None))

    def _score(self, found: Any, sample: Sample) -> float:
        penalty = edge_penalty(found.model, found.dist, found.n, self._criterion)
        if self._criterion != "cv":
            return getattr(found, self._criterion) + penalty
        split = sample.remember(("folds", sample.resolution), lambda: Folds(sample, self._folds, self._seed))
        try:
            whole = None if isinstance(found.model, Nonparametric) else found.loglik
            return split.deviance(lambda training: self._fit(found.model, training), whole) + penalty
        except EstimationError as error:
            raise EstimationError(f"in cross-validation, {error}") from error

    def check_not_spike(self, dist: Any, sample: Sample) -> None:
        """A density can gain without limit on tied values. One that claims more than certainty for them is out."""
        if sample.resolution is not None or is_discrete(dist) or sample.source.held or isinstance(dist, Nonparametric):
            return
        if (tie := sample.remember("tie", lambda: _commonest(sample))) is not None:
            value, gap = tie
            if dist.logpdf_anywhere(value) + np.log(gap) > 0.5:
                raise NoEstimateError(
                    f"the fit is a spike on the repeated value {value:.15g}; if the data was rounded, give resolution"
                )

    def ranking(self, skipped: dict[str, str], seed: Seed) -> Ranking:
        entries = self.entries()
        ranked = {entry.name for entry in entries}
        skipped = {name: str(error) for name, error in self._errors.items() if name not in ranked} | skipped
        if not entries:
            errors = list(self._errors.values())
            kind = DataError if all(isinstance(error, DataError) for error in errors) else NoEstimateError
            reasons = "; ".join(dict.fromkeys(map(str, errors[:3])))
            raise kind(f"none of the candidates could be fitted: {reasons}")
        kept: list[Entry] = []
        for entry in sorted(
            entries,
            key=lambda entry: (
                entry.fit.at_limit,
                0 if isinstance(entry.fit.model, Nonparametric) else entry.fit.n_params,
            ),
        ):
            twin = next((other for other in kept if _same_fit(entry.fit, other.fit)), None)
            if twin is None:
                kept.append(entry)
            else:
                why = entry.fit.notes[0] if entry.fit.at_limit else ""
                skipped[entry.name] = f"its best fit is the same as that of {twin.name}. {why}".rstrip(". ")
        return Ranking(kept, skipped, self._criterion, self._resolution, seed)


def _commonest(sample: Sample) -> tuple[np.float64, float] | None:
    """The exact value that repeats most, and the distance to the nearest other."""
    rows = sample.pilot
    exact = rows if rows.upper is None else rows.take(rows.x == rows.upper)
    values, counts = tabulate(exact.x, exact.weights)
    if len(values) < 2 or counts.max() < max(2, 0.02 * counts.sum()):
        return None
    index = counts.argmax()
    return values[index], np.diff(values[max(index - 1, 0) : index + 2]).min()


def _same_fit(a: Any, b: Any) -> bool:
    if isinstance(a.model, Nonparametric) or isinstance(b.model, Nonparametric):
        return False
    if not abs(a.loglik - b.loglik) < 1e-6 + 1e-9 * abs(a.loglik) or is_discrete(a.dist) != is_discrete(b.dist):
        return False
    if not (a.at_limit or a.n_params == b.n_params) or isinstance(a.dist, Categorical) or a.dist.batch_shape:
        return False
    shares = np.array([0.01, 0.3, 0.7, 0.999])
    return np.allclose(b.dist.cdf(x := a.dist.quantile(shares)), a.dist.cdf(x), rtol=0, atol=1e-5)
