"""The fitter for mixtures, which also chooses the number of components."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from estimand.data.censored import Censored
from estimand.data.matrix import NEEDS_BOXES, is_table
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
    if not isinstance(data, Censored | Sample) and (isinstance(model, JointMixture) or is_table(data)):
        if truncated is not None or resolution is not None:
            raise TypeError(f"a mixture of vectors takes neither truncated nor resolution: {NEEDS_BOXES}")
        fit_one, held_out = _for_table(model, data, weights)
    else:
        if isinstance(model, JointMixture):
            raise DataError(f"a mixture of vectors takes a table of exact values: {NEEDS_BOXES}")
        if model.batch_shape and isinstance(model.k, tuple):
            raise ValueError("with a setting that is given row by row, fit each k in turn")
        held = by_row(flatten(model)) if model.batch_shape else None
        fit_one, held_out = _for_column(read_sample(data, weights, truncated, resolution, held))
    with np.errstate(all="ignore"):
        if isinstance(model.k, tuple):
            return _choose(model, fit_one, held_out, criterion or "bic", options)
        return fit_one(model, options)


def fit_candidate(model: Mixture, sample: Sample) -> MixtureFit:
    """The fit of one column for a ranking of several models."""
    if isinstance(model.k, tuple):
        return fit_mixture(model, sample)
    return fit_univariate(model, sample, MixtureOptions(is_candidate=True))


def _for_column(sample: Sample) -> tuple[_Work, _Work]:
    def held_out(model: Any, options: MixtureOptions) -> float:
        split = sample.remember("mixture folds", lambda: Folds(sample, _FOLDS, options.seed))
        return split.deviance(lambda training: fit_univariate(model, training, options))

    return lambda model, options: fit_univariate(model, sample, options), held_out


def _for_table(model: Any, data: Any, weights: Any) -> tuple[_Work, _Work]:
    from estimand.methods.mixture.joint_result import fit_joint, ready_for  # one column does without these modules

    matrix = ready_for(model, read_for(model, data, weights))

    def held_out(model: Any, options: MixtureOptions) -> float:
        return held_out_deviance(lambda rows: fit_joint(model, rows, options), matrix, _FOLDS, options.seed)

    return lambda model, options: fit_joint(model, matrix, options), held_out


def _choose(model: Any, fit_one: _Work, held_out: _Work, criterion: str, options: MixtureOptions) -> Any:
    def entry(k: int, options: MixtureOptions) -> Entry:
        fit = fit_one(sized := model.with_size(k), options)
        return Entry(f"k={k}", fit, held_out(sized, options) if criterion == "cv" else getattr(fit, criterion))

    entries: list[Entry] = []
    errors = {}
    with progress(len(model.k), "components") as advance:
        for k in model.k:
            least = min((own.score for own in entries), default=np.inf)
            try:
                # Once a further component has lost clearly, still more get a short search, unless that comes close.
                if options.starts is None and entries and entries[-1].score > least + PLAUSIBLE:
                    found = entry(k, options._replace(is_brief=True))
                    entries.append(found if found.score > least + PLAUSIBLE else entry(k, options))
                else:
                    entries.append(entry(k, options))
            except (DataError, EstimationError) as error:
                errors[f"k={k}"] = error
            advance(1)
    if not entries:
        raise next(iter(errors.values()))
    ranking = Ranking(entries, {name: str(error) for name, error in errors.items()}, criterion)
    best = ranking.best
    best.ranking = ranking
    chosen = cast(Mixture, best.model).k
    edge = ", the most that was tried" if chosen == model.k[-1] else ""
    best.notes.append(
        f"{criterion.upper()} chose {chosen} of {', '.join(map(str, model.k))} components{edge}; see `ranking`."
    )
    return best
