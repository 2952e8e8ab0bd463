"""Fit candidates to one column, score them alike, and decide which belong in its ranking."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from estimand.data.sample import Sample
from estimand.data.sketch import tabulate
from estimand.errors import DataError, EstimationError, NoEstimateError
from estimand.families.base import Distribution
from estimand.families.bounded import Uniform
from estimand.families.categorical import Categorical
from estimand.families.density.base import Nonparametric
from estimand.families.density.histogram import Histogram
from estimand.families.empirical import Empirical
from estimand.families.family import Family
from estimand.families.mixture import Mixture
from estimand.methods.fit import fit_model
from estimand.methods.mixture.fit import fit_candidate
from estimand.methods.mixture.search import OUTCLASSED
from estimand.model.holes import count_params
from estimand.model.support import edge_penalty, estimated_edges, has_mass_at_zero
from estimand.numerics.types import Seed
from estimand.results.crossval import Folds
from estimand.results.fit import Fit
from estimand.results.ranking import Entry, Ranking
from estimand.results.rounding import needed_resolution, zeros_are_exact
from estimand.results.verdict import PLAUSIBLE
from estimand.tasks.selection.candidates import NO_MASS, anchored_uniform, doubtful_feature
from estimand.tasks.selection.headroom import has_zeros_enough, headroom

NOT_CLEARLY = "does not clearly beat every simpler family; name it in candidates to rank it"


def size_of(model: Distribution, dist: Distribution) -> int:
    """The parameters, with a sharp edge counted twice as the scores count it."""
    return count_params(model, 1) + round(estimated_edges(model, dist))


def is_discrete(model: Distribution) -> bool:
    return isinstance(model, Categorical) or (isinstance(model, Family) and model.support.whole)


def score_of(criterion: str, n: float, n_params: int, loglik: float) -> float:
    scored: Fit[Any] = Fit()
    scored.n, scored.n_params, scored.loglik = n, n_params, loglik
    return getattr(scored, criterion)


class Rival(NamedTuple):
    """A model that has been fitted and scored."""

    model: Distribution
    n_params: int
    score: float
    loglik: float
    dist: Callable[[], Any]


class Contest:
    def __init__(self, sample: Sample, criterion: str, folds: int, seed: Seed, by_default: bool) -> None:
        self._by_default = by_default
        self._sample, self._criterion, self._folds, self._seed = sample, criterion, folds, seed
        self._resolution = sample.resolution
        self._entries: list[Entry] = []
        self._errors: dict[str, Exception] = {}
        # Whether some values are zeros that only a mass at zero can account for.
        self._needs_mass = False
        # Default models whose flexibility is rewarded only if no simpler family will do.
        self._reserves: dict[str, tuple[Any, Sample]] = {}
        # What a default mixture must come near to be fitted. Models that were fitted elsewhere may be added.
        self.rivals: list[Rival] = []
        self._headrooms: dict[float, float] = {}

    def allow_for_rounding(self, models: Sequence[Distribution]) -> None:
        """Take the values as rounded from here on, if they plainly were and some of these models need that."""
        if self._resolution is None:
            masses = [model for model in models if has_mass_at_zero(model)]
            self._needs_mass = bool(masses) and zeros_are_exact(self._sample)
            self._resolution = needed_resolution(self._sample, masses if self._needs_mass else models)

    def enter(self, name: str, model: Distribution, sample: Sample) -> None:
        sample = sample.rounded(self._resolution)
        try:
            if self._needs_mass and not has_mass_at_zero(model):
                raise NoEstimateError(NO_MASS)
            found = self._fit(model, sample, self._to_reach(model, sample))
            if is_discrete(model):
                self._resolution = 1.0
            self.check_not_spike(found.dist, sample)
            if self._by_default and (feature := doubtful_feature(model, found.dist)):
                self._reserves[name] = found, sample
                raise NoEstimateError(f"{feature} {NOT_CLEARLY}")
            self._entries.append(Entry(name, found, score := self._score(found, sample)))
            # Where a mixture of densities fits, it matters how the other numbers of components compare.
            if self._by_default and self._criterion != "cv" and (is_discrete(model) or not isinstance(model, Mixture)):
                self.rivals.append(Rival(model, found.n_params, score, found.loglik, lambda: found.dist))
        except (DataError, EstimationError) as error:
            self._errors[name] = error

    def _to_reach(self, model: Distribution, sample: Sample) -> float:
        """The log-likelihood that makes a default mixture plausible. One that cannot win is spared its search."""
        if not (self._by_default and isinstance(model, Mixture)) or sample.rows is None:
            return -np.inf
        size = count_params(model, 1)
        if not (simpler := [own for own in self.rivals if own.n_params < size]):
            return -np.inf
        rival = min(simpler, key=lambda own: own.score)
        to_win = (score_of(self._criterion, sample.extent.n, size, 0.0) - rival.score) / 2
        if model.is_zero_inflated:
            bases = (own.dist() for own in simpler if own.model == model.components[1])
            is_outclassed = any(has_zeros_enough(base, sample.rows) for base in bases)
        else:
            if rival.score not in self._headrooms:
                self._headrooms[rival.score] = headroom(rival.dist(), sample)
            is_outclassed = rival.loglik + self._headrooms[rival.score] < to_win
        if is_outclassed:
            raise NoEstimateError(OUTCLASSED)
        return to_win - PLAUSIBLE / 2

    def entries(self, others: Iterable[tuple[int, float]] = ()) -> list[Entry]:
        """The fits to rank. `others` has the size and the score of each family that was fitted elsewhere."""
        entries = list(self._entries)
        plain = (entry for entry in entries if not isinstance(entry.fit.model, Mixture | Nonparametric))
        rivals = [*others, *((size_of(e.fit.model, e.fit.dist), e.score) for e in plain)] if self._reserves else []
        for name, (found, sample) in self._reserves.items():
            size = size_of(found.model, found.dist)
            bar = min((score for own, score in rivals if own < size), default=np.inf) - PLAUSIBLE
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

    def _fit(self, model: Distribution, sample: Sample, to_reach: float = -np.inf) -> Any:
        if isinstance(model, Mixture):
            if model.batch_shape and self._criterion == "cv":
                raise ValueError('a mixture with a setting for each row cannot be cross-validated; use criterion="bic"')
            return fit_candidate(model, sample, to_reach)
        if isinstance(model, Categorical) or (isinstance(model, Family) and not isinstance(model, Nonparametric)):
            return fit_model(model, sample)
        if not isinstance(model, Family):
            raise ValueError(f"{type(model).__name__} is not a distribution of one column, so it cannot be ranked")
        if isinstance(model, Empirical):
            raise ValueError("Empirical gives no probability to a value that it has not seen, so it cannot be ranked")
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
        has_mass = has_mass_at_zero(dist)
        if (tie := sample.remember(("tie", has_mass), lambda: _commonest(sample, has_mass))) is not None:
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


def _commonest(sample: Sample, besides_zero: bool) -> tuple[np.float64, float] | None:
    """The exact value that repeats most, and the distance to the nearest other."""
    rows = sample.pilot
    exact = rows if rows.upper is None else rows.take(rows.x == rows.upper)
    exact = exact.take(exact.x != 0) if besides_zero else exact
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
