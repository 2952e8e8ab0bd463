"""The fitter for mixtures, which also chooses the number of components."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from estimand.data.censored import Censored
from estimand.data.matrix import NEEDS_BOXES, Matrix, is_table
from estimand.data.reading import read_sample
from estimand.data.sample import Sample
from estimand.errors import DataError, EstimationError
from estimand.families.flat import flatten
from estimand.families.mixture import JointMixture, Mixture
from estimand.methods.mixture.search import MixtureOptions
from estimand.methods.mixture.univariate_result import MixtureFit, fit_univariate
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


class _Fitter(NamedTuple):
    """What can be done with a model and options, on one column or on the table `matrix`."""

    fit: Callable[[Any, MixtureOptions], Any]
    held_out: Callable[[Any, MixtureOptions], float]
    matrix: Matrix | None = None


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
    if not isinstance(data, Censored | Sample) and (isinstance(model, JointMixture) or is_table(data)):
        if truncated is not None or resolution is not None:
            raise TypeError(f"a mixture of vectors takes neither truncated nor resolution: {NEEDS_BOXES}")
        from estimand.methods.mixture.rounded import ready_for

        rows = _for_table(ready_for([model], read_for(model, data, weights)))
    else:
        if isinstance(model, JointMixture):
            raise DataError(f"a mixture of vectors takes a table of exact values: {NEEDS_BOXES}")
        if model.batch_shape and isinstance(model.k, tuple):
            raise ValueError("with a setting that is given row by row, fit each k in turn")
        held = by_row(flatten(model)) if model.batch_shape else None
        rows = _for_column(read_sample(data, weights, truncated, resolution, held))
    with np.errstate(all="ignore"):
        if isinstance(model.k, tuple):
            return _choose(model, rows, criterion or "bic", options)
        return rows.fit(model, options)


def fit_candidate(model: Mixture, sample: Sample) -> MixtureFit:
    """The fit of one column for a ranking of several models."""
    if isinstance(model.k, tuple):
        return fit_mixture(model, sample)
    return fit_univariate(model, sample, MixtureOptions(is_candidate=True))


def _for_column(sample: Sample) -> _Fitter:
    def held_out(model: Any, options: MixtureOptions) -> float:
        split = sample.remember("mixture folds", lambda: Folds(sample, _FOLDS, options.seed))
        return split.deviance(lambda training: fit_univariate(model, training, options))

    return _Fitter(lambda model, options: fit_univariate(model, sample, options), held_out)


def _for_table(matrix: Matrix) -> _Fitter:
    from estimand.methods.mixture.joint_result import fit_joint  # one column does without these modules

    def held_out(model: Any, options: MixtureOptions) -> float:
        return held_out_deviance(lambda rows: fit_joint(model, rows, options), matrix, _FOLDS, options.seed)

    return _Fitter(lambda model, options: fit_joint(model, matrix, options), held_out, matrix)


class _Sizes:
    """The fits of a model with a range of k, so far."""

    def __init__(self, model: Any, criterion: str, options: MixtureOptions) -> None:
        self._model, self._criterion, self._options = model, criterion, options
        self.entries: dict[int, Entry] = {}
        self.errors: dict[int, Exception] = {}

    @property
    def best(self) -> Entry | None:
        return min(self.entries.values(), key=lambda own: np.nan_to_num(own.score, nan=np.inf), default=None)

    def _entry(self, k: int, rows: _Fitter, **changes: Any) -> Entry:
        fit = rows.fit(sized := self._model.with_size(k), options := self._options._replace(**changes))
        score = rows.held_out(sized, options) if self._criterion == "cv" else getattr(fit, self._criterion)
        return Entry(f"k={k}", fit, score)

    def enter(self, k: int, rows: _Fitter, guess: Any = None) -> None:
        """Once a further component has lost clearly, still more get a short search, unless that comes close."""
        bar = np.inf if self.best is None else self.best.score + PLAUSIBLE
        fewer = max((own for own in self.entries if own < k), default=None)
        has_lost = fewer is not None and self.entries[fewer].score > bar and k > self.best.fit.model.k  # type: ignore[union-attr]
        try:
            found = self._entry(k, rows, is_brief=True) if has_lost and self._options.starts is None else None
            self.entries[k] = found if found and found.score > bar else self._entry(k, rows, guess=guess)
        except (DataError, EstimationError) as error:
            self.errors[k] = error

    def ranking(self, fit: Any) -> Ranking:
        for k in sorted(set(self._model.k) - self.entries.keys() - self.errors.keys()):
            with np.errstate(all="ignore"):
                self.enter(k, _for_table(fit.fitted_table))
        skipped = {f"k={k}": str(error) for k, error in sorted(self.errors.items())}
        return Ranking([self.entries[k] for k in sorted(self.entries)], skipped, self._criterion)


def _choose(model: Any, rows: _Fitter, criterion: str, options: MixtureOptions) -> Any:
    """On a long table, Normal components of a number that cannot win are left until the ranking is asked for."""
    sizes, guess, matrix = _Sizes(model, criterion, options), None, rows.matrix
    if matrix is not None and criterion == "bic" and options.starts is None and getattr(model, "structure", None):
        from estimand.methods.mixture.structures import first_contender, leaves_doubt

        guess = first_contender(model, matrix, options.seed)
    first = 0 if guess is None else model.k.index(guess.k)

    def is_settled(k: int) -> bool:
        leads = guess is not None and sizes.best is sizes.entries.get(k, False)
        return leads and not leaves_doubt(sizes.entries[k].fit, matrix, options.seed)  # type: ignore[arg-type]

    with progress(len(model.k), "components") as advance:
        for k in model.k[first:]:
            sizes.enter(k, rows, guess if k == model.k[first] else None)
            advance(1)
            if is_settled(k):
                break
        else:
            for k in reversed(model.k[:first]):
                if sizes.best is None or sizes.best.fit.model.k == min(sizes.entries):
                    sizes.enter(k, rows)
    if sizes.best is None:
        raise next(iter(sizes.errors.values()))
    best = sizes.best.fit
    best.rank_sizes = functools.partial(sizes.ranking, best)
    edge = ", the most that was tried" if best.model.k == model.k[-1] else ""
    best.notes.append(
        f"{criterion.upper()} chose {best.model.k} of {', '.join(map(str, model.k))} components{edge}; see `ranking`."
    )
    return best
