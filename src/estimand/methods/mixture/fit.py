"""The fitter for mixtures, which also chooses the number of components."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from estimand.data.censored import Censored
from estimand.data.matrix import NEEDS_BOXES, Matrix
from estimand.data.reading import read_sample
from estimand.data.sample import Sample
from estimand.data.tables import is_table
from estimand.errors import DataError, EstimationError
from estimand.families.flat import flatten
from estimand.families.mixture import JointMixture, Mixture
from estimand.families.multivariate.columns import ByColumn, Independent
from estimand.methods.columns.reading import about_piles, by_kind, read_columns
from estimand.methods.mixture.rounded import can_round, ready_for, rounded_if_needed, rounded_losers
from estimand.methods.mixture.search import MixtureOptions
from estimand.methods.mixture.univariate.result import MixtureFit, fit_univariate
from estimand.numerics.types import Seed
from estimand.progress import progress
from estimand.results.crossval import Folds, held_out_deviance
from estimand.results.ranking import Entry, Ranking
from estimand.results.result import CRITERION_NAMES
from estimand.results.table_fit import read_for
from estimand.results.univariate import by_row
from estimand.results.verdict import PLAUSIBLE

_METHODS = ("mle", "em")
_FOLDS = 5

_Work = Callable[[Any, MixtureOptions], Any]


def fit_mixture(
    model: Any,
    data: Any,
    weights: Any = None,
    truncated: Any = None,
    resolution: float | None = None,
    method: str = "mle",
    start: Any = None,
    starts: int | None = None,
    max_iter: int = 1000,
    criterion: str | None = None,
    seed: Seed = None,
) -> Any:
    if method not in _METHODS:
        raise ValueError(
            f'a mixture\'s method is "mle" (EM, then direct maximisation) or "em" (EM alone), not {method!r}'
        )
    for name, value in (("starts", 1 if starts is None else starts), ("max_iter", max_iter)):
        if not (isinstance(value, int | np.integer) and value > 0):
            raise ValueError(f"{name} must be a positive whole number, not {value!r}")
    if start is not None and (starts is not None or seed is not None or isinstance(model.k, tuple)):
        raise ValueError("start is one particular start, so it goes with none of starts, seed and a range of k")
    if criterion is not None and (criterion not in CRITERION_NAMES or not isinstance(model.k, tuple)):
        raise ValueError(f"criterion chooses among a range of k, and is one of {', '.join(CRITERION_NAMES)}")
    is_candidate = isinstance(model.k, tuple)
    options = MixtureOptions(method, start, starts, max_iter, 0 if seed is None else seed, is_candidate=is_candidate)

    @np.errstate(all="ignore")
    def fit_with(fit_one: _Work, held_out: _Work, matrix: Matrix | None = None) -> Any:
        if isinstance(model.k, tuple):
            return choose_size(model, fit_one, held_out, criterion or "bic", options, matrix)
        return fit_one(model, options)

    if not isinstance(data, Censored | Sample) and (isinstance(model, JointMixture) or is_table(data)):
        if truncated is not None or resolution is not None:
            raise TypeError(f"a mixture of vectors takes neither truncated nor resolution: {NEEDS_BOXES}")
        model, matrix = read_table(model, data, weights)
        matrix = ready_for([model], matrix)
        if is_candidate and can_round(model):
            return rounded_if_needed(lambda rows: fit_with(*_for_table(rows), rows), matrix, lambda best: [best])
        with about_piles(model, matrix) as notes:
            found = fit_with(*_for_table(matrix), matrix)
        found.notes.extend(notes)
        return found
    if isinstance(model, JointMixture):
        raise DataError(f"a mixture of vectors takes a table of exact values: {NEEDS_BOXES}")
    if model.batch_shape and isinstance(model.k, tuple):
        raise ValueError("with a setting that is given row by row, fit each k in turn")
    held = by_row(flatten(model)) if model.batch_shape else None
    return fit_with(*_for_column(read_sample(data, weights, truncated, resolution, held)))


def fit_candidate(model: Mixture, sample: Sample, to_reach: float = -np.inf) -> MixtureFit:
    """The fit of one column for a ranking of several models."""
    if isinstance(model.k, tuple):
        return fit_mixture(model, sample)
    return fit_univariate(model, sample, MixtureOptions(is_candidate=True, to_reach=to_reach))


def _for_column(sample: Sample) -> tuple[_Work, _Work]:
    def held_out(model: Any, options: MixtureOptions) -> float:
        split = sample.remember("mixture folds", lambda: Folds(sample, _FOLDS, options.seed))
        return split.deviance(lambda training: fit_univariate(model, training, options))

    return lambda model, options: fit_univariate(model, sample, options), held_out


def read_table(model: Any, data: Any, weights: Any) -> tuple[Any, Matrix]:
    """The data settles the columns and the levels of latent classes."""
    if not isinstance(first := model.components[0], ByColumn):
        return model, read_for(model, data, weights)
    if not isinstance(first, Independent):
        raise TypeError("a mixture of copulas cannot be fitted; use es.Independent components, or one copula")
    part, matrix = read_columns(first, data, weights, by_kind)
    parts = [part if other == first else other for other in model.components]
    return model.replace(components=part if isinstance(model.k, tuple) else parts, k=model.k), matrix


def _for_table(matrix: Matrix) -> tuple[_Work, _Work]:
    from estimand.methods.mixture.joint.result import fit_joint  # one column does without these modules

    def held_out(model: Any, options: MixtureOptions) -> float:
        return held_out_deviance(lambda rows: fit_joint(model, rows, options), matrix, _FOLDS, options.seed)

    return lambda model, options: fit_joint(model, matrix, options), held_out


class _Sizes:
    """The fits of a model with a range of k, so far."""

    def __init__(self, model: Any, fit_one: _Work, held_out: _Work, criterion: str, options: MixtureOptions) -> None:
        self._model, self._fit_one, self._held_out = model, fit_one, held_out
        self._criterion, self._options = criterion, options
        self.entries: dict[int, Entry] = {}
        self.errors: dict[int, Exception] = {}

    @property
    def best(self) -> int | None:
        return min(self.entries, key=lambda k: np.nan_to_num(self.entries[k].score, nan=np.inf), default=None)

    @property
    def untried(self) -> list[int]:
        return [k for k in self._model.k if k not in self.entries and k not in self.errors]

    def _entry(self, k: int, **changes: Any) -> Entry:
        fit = self._fit_one(sized := self._model.with_size(k), options := self._options._replace(**changes))
        score = self._held_out(sized, options) if self._criterion == "cv" else getattr(fit, self._criterion)
        return Entry(f"k={k}", fit, score)

    def enter(self, k: int, guess: Any = None) -> None:
        """Once a further component has lost clearly, still more get a short search, unless that comes close."""
        best = self.best or k
        bar = self.entries[best].score + PLAUSIBLE if self.entries else np.inf
        has_lost = any(self.entries[own].score > bar for own in sorted(self.entries.keys() & range(best, k))[-1:])
        try:
            found = self._entry(k, is_brief=True) if has_lost and self._options.starts is None else None
            self.entries[k] = found if found and found.score > bar else self._entry(k, guess=guess)
        except (DataError, EstimationError) as error:
            self.errors[k] = error

    def enter_contenders(self, matrix: Matrix, advance: Callable[[int], Any]) -> bool:
        """Fit only the numbers of Normal components that might win. False if a survey cannot tell which those are."""
        from estimand.methods.mixture.joint.structures import first_contender, leaves_doubt

        if (guess := first_contender(self._model, matrix, self._options.seed)) is None:
            return False
        for k in (k for k in self.untried if k >= guess.k):
            self.enter(k, guess if k == guess.k else None)
            advance(1)
            if k == self.best and not leaves_doubt(self.entries[k].fit, matrix, self._options.seed):
                return True
        while self.untried and self.best == min(self.entries, default=None):
            self.enter(self.untried[-1])
            advance(1)
        return True

    def ranking(self, chosen: Any) -> Ranking:
        entries = [self.entries[k] for k in sorted(self.entries)]
        skipped = {f"k={k}": str(error) for k, error in sorted(self.errors.items())}
        skipped |= rounded_losers({own.name: own.fit for own in entries}, chosen)
        return Ranking([own for own in entries if own.name not in skipped], skipped, self._criterion)

    @np.errstate(all="ignore")
    def completed_ranking(self, fit: Any) -> Ranking:
        """With the sizes that were left out too, on the rows as `fit` had them."""
        self._fit_one = _for_table(fit.fitted_table)[0]
        for k in self.untried:
            self.enter(k)
        return self.ranking(fit)


def choose_size(
    model: Any, fit_one: _Work, held_out: _Work, criterion: str, options: MixtureOptions, matrix: Matrix | None = None
) -> Any:
    """The best of the fits with each number of components. Those that cannot win may wait for its `ranking`."""
    sizes = _Sizes(model, fit_one, held_out, criterion, options)
    can_screen = criterion == "bic" and options.starts is None and getattr(model, "structure", None)
    with progress(len(model.k), "components") as advance:
        if not (matrix is not None and can_screen and sizes.enter_contenders(matrix, advance)):
            for k in model.k:
                sizes.enter(k)
                advance(1)
    if (chosen := sizes.best) is None:
        raise next(iter(sizes.errors.values()))
    best = sizes.entries[chosen].fit
    if sizes.untried:
        best.rank_sizes = functools.partial(sizes.completed_ranking, best)
    else:
        best.ranking = sizes.ranking(best)
    edge = ", the most that was tried" if chosen == model.k[-1] else ""
    best.notes.append(
        f"{criterion.upper()} chose {chosen} of {', '.join(map(str, model.k))} components{edge}; see `ranking`."
    )
    return best
