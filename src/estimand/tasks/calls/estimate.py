"""`estimate`: a function of several independent results, with its interval."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from estimand.bayes.questions import estimate_from_draws
from estimand.bayes.result import Posterior
from estimand.results.division import dividing_by_zero
from estimand.results.estimated import Estimated
from estimand.results.intervals import Side, check_side
from estimand.results.mover import recovered
from estimand.results.product import ProductFit
from estimand.results.ranking import Ranking
from estimand.results.result import Estimate, check_level


def estimate(
    function: Callable[..., Any],
    *results: Any,
    level: float = 0.95,
    method: str | None = None,
    side: Side = None,
    **options: Any,
) -> Estimate:
    """A function of results from independent data, with an interval: `es.estimate(lambda a, b: b.mean / a.mean, a, b)`.

    Args:
        function: To a number or an array. It takes, for each result, what that result's own `estimate` passes.
        *results: Fits of any kind, rankings, posteriors, or regressions `at` some covariates.
        level: The chance that the interval covers the true value.
        method: As for the results' own `estimate`, whose default it has.
        side: "lower" for a one-sided bound in `low`, or "upper" for one in `high`.
        **options: Others of the results' own `estimate`, such as `seed`.
    """
    _check(function, results)
    check_level(level)
    check_side(side, level)
    # A result that is given twice is still one source of uncertainty.
    distinct = list({id(result): result for result in results}.values())
    places = [list(map(id, distinct)).index(id(result)) for result in results]

    @dividing_by_zero
    def of_all(subjects: Sequence[Any]) -> Any:
        return function(*(subjects[place] for place in places))

    options |= {} if method is None else {"method": method}
    if len(distinct) == 1:
        return distinct[0].estimate(lambda subject: of_all([subject]), level, side=side, **options)
    if len({id(own.estimated_by if isinstance(own, Estimated) else own) for own in distinct}) < len(distinct):
        raise ValueError(
            "these results come from one regression, so they are not independent; give all the rows to one at(), "
            "as in fit.at(both).estimate(lambda d: d.mean[1] / d.mean[0])"
        )
    if all(isinstance(own, Posterior) for own in distinct):
        return estimate_from_draws(of_all, distinct, level, side=side, **options)
    if (product := ProductFit.of(distinct, method)) is not None:
        return product.estimate(of_all, level, side=side, **options)
    own_estimates = [partial(own.estimate, **({} if isinstance(own, Posterior) else options)) for own in distinct]
    centres = [(own.best if isinstance(own, Ranking) else own).subject for own in distinct]
    return recovered(of_all, own_estimates, centres, level, side)


def _check(function: Any, results: Sequence[Any]) -> None:
    example = "as in es.estimate(lambda a, b: b.mean - a.mean, fit_a, fit_b)"
    if not (callable(function) and results):
        raise TypeError(f"estimate takes a function and then one result for each of its arguments, {example}")
    for result in results:
        if not isinstance(result, Estimated | Ranking | Posterior):
            raise TypeError(
                f"estimate takes fits, rankings and posteriors, {example}, but not a {type(result).__name__}"
            )
