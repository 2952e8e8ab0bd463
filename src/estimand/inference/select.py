"""`select`: fit every family that suits the data, and rank them."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from estimand.data.arguments import Arguments
from estimand.data.censored import Censored
from estimand.data.columns import as_column, has_labels, is_lazy
from estimand.data.evidence import summarise_at_once
from estimand.data.matrix import is_table
from estimand.data.parts import holds_text
from estimand.data.sample import Sample
from estimand.data.sketch import tabulate
from estimand.errors import DataError, EstimationError, NoEstimateError
from estimand.families.base import Distribution
from estimand.families.categorical import Categorical
from estimand.families.density.base import Tabulated
from estimand.families.density.histogram import Histogram
from estimand.families.density.kde import KDE
from estimand.families.family import Family
from estimand.families.mixture import Mixture
from estimand.inference.candidates import by_name, default_candidates, peak_count
from estimand.inference.crossval import Folds
from estimand.inference.fit import as_model, fit
from estimand.inference.ranking import Entry, Ranking
from estimand.inference.result import CRITERIA
from estimand.inference.univariate import by_row
from estimand.numerics.types import Seed
from estimand.progress import progress


def select(
    data: Any,
    candidates: Iterable[Distribution | type[Distribution]] | None = None,
    criterion: str = "bic",
    *,
    weights: Any = None,
    truncated: Any = None,
    resolution: float | None = None,
    period: float | None = None,
    folds: int | None = None,
    seed: Seed = 0,
    by: Any = None,
) -> Any:
    """Fit each candidate model to `data` and rank them, best first.

    Args:
        data: One column, as for `fit`, or a table of several.
        candidates: Models to compare. By default, every family that suits the data.
        criterion: "bic", "aic", "aicc", or "cv" for cross-validation.
        weights: Frequencies or sampling weights, as for `fit`.
        truncated: `(low, high)`, outside which values could not have been recorded.
        resolution: The step that the data was rounded to.
        period: Makes the default candidates those on a circle: 24 for hours of the day, 360 for degrees.
        folds: The number of parts for cross-validation. By default 5.
        seed: For cross-validation and the verdict.
        by: A key for each row. The result then maps each key to its group's `Ranking`.
    """
    if criterion not in CRITERIA:
        raise ValueError(f"criterion must be one of {', '.join(CRITERIA)}, not {criterion!r}")
    if folds is not None and criterion != "cv":
        raise ValueError('folds is for criterion="cv"')
    if isinstance(candidates, Distribution | type):
        candidates = [candidates]
    models = None if candidates is None else [as_model(model) for model in candidates]
    if models == []:
        raise ValueError("candidates is empty")
    if period is not None and models is not None:
        raise ValueError("period chooses the default candidates; give your own theirs, as in VonMises(period=24)")
    given = Arguments.read(data, {"weights": weights, "truncated": truncated}, by=by, models=models)
    weights = given.options.get("weights")
    if by is not None:
        from estimand.inference.groups.select import select_groups

        return select_groups(data, models, criterion, by, weights, truncated, resolution, folds, seed, period)
    folds = 5 if folds is None else folds
    if is_table(data):
        if any(option is not None for option in (truncated, resolution, period)):
            raise TypeError("truncated, resolution and period are for one column")
        from estimand.inference.table_select import select_table

        return select_table(data, models, criterion, weights, folds, seed)
    data = data if isinstance(data, Censored | Sample) or is_lazy(data) else as_column(data)
    is_text = has_labels(data) if isinstance(data, np.ndarray) else is_lazy(data) and holds_text(data)
    if is_text and all(isinstance(m, Categorical) for m in models or ()):
        if period is not None:
            raise DataError("period is for numbers on a circle, but the data is labels")
        return _select_labels(data, models, criterion, weights=weights, truncated=truncated, resolution=resolution)

    sample = Sample.read(data, weights, truncated, resolution)
    if sample.plain and sample.extent.least_upper == sample.extent.greatest_lower:
        raise NoEstimateError(f"the data is constant, {sample.extent.least_upper:.15g}, so no family can be chosen")
    by_default = models is None
    models, skipped = default_candidates(sample, period) if models is None else (models, {})
    if by_default and criterion == "cv" and sample.plain and not sample.source.window:
        models += [KDE(period=period)] + [Histogram()] * (period is None)
    with np.errstate(all="ignore"):
        if sample.streamed and sample.plain:
            summarise_at_once(sample, [s for m in models if isinstance(m, Family) for s in m._statistics()])
        contest = _Contest(sample, criterion, folds, seed, by_default)
        with progress(len(models), "fitting") as advance:
            # Counts go first: once one of them fits, densities must be scored as probabilities too.
            for name, model in sorted(by_name(models).items(), key=lambda item: not _is_discrete(item[1])):
                own = isinstance(model, Family) and not isinstance(model, Mixture | Tabulated) and by_row(model)
                contest.enter(name, model, Sample.read(data, weights, truncated, resolution, own) if own else sample)
                advance(1)
        return contest.ranking(skipped, seed)


def _select_labels(labels: Any, models: list[Distribution] | None, criterion: str, **options: Any) -> Ranking:
    if criterion == "cv":
        raise ValueError('labels are ranked by "bic", "aic" or "aicc"')
    if (
        models is None
        and not is_lazy(labels)
        and all(_looks_numeric(label) for label in labels[:100].tolist() if isinstance(label, str))
    ):
        raise DataError(
            "the data is numbers written as text; convert them, or fit es.Categorical() to treat them as labels"
        )
    fits = {name: fit(model, labels, **options) for name, model in by_name(models or [Categorical()]).items()}
    entries = [Entry(name, found, getattr(found, criterion)) for name, found in fits.items()]
    return Ranking(entries, {} if models else {"other families": "are for numbers"}, criterion)


def _looks_numeric(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _is_discrete(model: Distribution) -> bool:
    return isinstance(model, Categorical) or (isinstance(model, Family) and model.support.whole)


class _Contest:
    def __init__(self, sample: Sample, criterion: str, folds: int, seed: Seed, by_default: bool) -> None:
        self._by_default = by_default
        self._sample, self._criterion, self._folds, self._seed = sample, criterion, folds, seed
        self._resolution = sample.resolution
        self._entries: list[Entry] = []
        self._errors: dict[str, Exception] = {}

    def enter(self, name: str, model: Distribution, sample: Sample) -> None:
        sample = sample.rounded(self._resolution)
        try:
            found = self._fit(model, sample)
            if self._by_default and isinstance(model, Mixture) and peak_count(found.dist) < 2:
                raise NoEstimateError(
                    "its best fit has one peak, which is work for one family; name it in candidates to rank it"
                )
            if _is_discrete(model):
                self._resolution = 1.0
            self._check_not_spike(found.dist, sample)
            self._entries.append(Entry(name, found, self._score(found, sample)))
        except (DataError, EstimationError) as error:
            self._errors[name] = error

    def _fit(self, model: Distribution, sample: Sample) -> Any:
        if isinstance(model, Categorical) or (isinstance(model, Family) and not isinstance(model, Tabulated)):
            return fit(model, sample)
        if not isinstance(model, Family):
            raise ValueError(f"{type(model).__name__} is not a distribution of one column, so it cannot be ranked")
        if self._criterion != "cv":
            raise ValueError(f'{type(model).__name__} has no count of parameters to penalise; use criterion="cv"')
        if isinstance(model, Histogram) and not model.unseen:
            model = model.replace(unseen=1)  # or a held-out value beyond its edges would be impossible
        return fit(model, sample.rounded(None))

    def _score(self, found: Any, sample: Sample) -> float:
        if self._criterion != "cv":
            return getattr(found, self._criterion)
        split = sample.remember(("folds", sample.resolution), lambda: Folds(sample, self._folds, self._seed))
        try:
            return split.deviance(lambda training: self._fit(found.model, training))
        except EstimationError as error:
            raise EstimationError(f"in cross-validation, {error}") from error

    def _check_not_spike(self, dist: Any, sample: Sample) -> None:
        """A density can gain without limit on tied values. One that claims more than certainty for them is out."""
        if sample.resolution is not None or _is_discrete(dist) or sample.source.held or isinstance(dist, Tabulated):
            return
        if (tie := sample.remember("tie", lambda: _commonest(sample))) is not None:
            value, gap = tie
            if dist._checked_logpdf(value) + np.log(gap) > 0.5:
                raise NoEstimateError(
                    f"the fit is a spike on the repeated value {value:.15g}; if the data was rounded, give resolution"
                )

    def ranking(self, skipped: dict[str, str], seed: Seed) -> Ranking:
        skipped = {name: str(error) for name, error in self._errors.items()} | skipped
        if not self._entries:
            errors = list(self._errors.values())
            kind = DataError if all(isinstance(error, DataError) for error in errors) else NoEstimateError
            reasons = "; ".join(dict.fromkeys(map(str, errors[:3])))
            raise kind(f"none of the candidates could be fitted: {reasons}")
        kept: list[Entry] = []
        for entry in sorted(
            self._entries,
            key=lambda entry: (entry.fit.at_limit, 0 if isinstance(entry.fit.model, Tabulated) else entry.fit.n_params),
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
    if isinstance(a.model, Tabulated) or isinstance(b.model, Tabulated):
        return False
    if not abs(a.loglik - b.loglik) < 1e-6 + 1e-9 * abs(a.loglik) or _is_discrete(a.dist) != _is_discrete(b.dist):
        return False
    if not (a.at_limit or a.n_params == b.n_params) or isinstance(a.dist, Categorical) or a.dist._batch_shape:
        return False
    shares = np.array([0.01, 0.3, 0.7, 0.999])
    return np.allclose(b.dist.cdf(x := a.dist.quantile(shares)), a.dist.cdf(x), rtol=0, atol=1e-5)
