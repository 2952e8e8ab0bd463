"""Check a sketch of long data across a fit's intervals, and refine it where the density is rough.

A sketch is made for smooth functions. Around a kink, a standard error is far narrower than its bins, so a sketch that
is right at the estimate can be wrong just beside it.
"""

from collections.abc import Iterator

import numpy as np

from estimand.data.rows import Kind, Term
from estimand.data.sketch import COARSE_ERROR_RATIO
from estimand.engine.likelihood import UNSEEN_STDERRS, Likelihood, Problem
from estimand.families.family import Family
from estimand.numerics.newton import covariance
from estimand.numerics.solution import Solution
from estimand.numerics.types import Array

# In standard errors: the ends of a 95% interval, where the log-likelihood falls by as much for each further one.
END = 2.0
# A kink's error is only guessed, and the sketch's error rises and falls across each bin, so it is tried at more places.
_KINK_PROBES = (-2.9, -1.7, -0.8, 0.8, 1.7, 2.9)
# Each refinement is one pass, and finds another rough place or comes a hundred times nearer to one.
MOST_REFINEMENTS = 4
# The two-point rule is exact for cubics, so its error follows this derivative.
_ERROR_ORDER = 4


def kinks_of(peak: Solution[Likelihood]) -> dict[str, float]:
    """The estimates at which the density has a kink."""
    irregular = peak.objective.problem.irregular
    return {name: float(value) for name, value in peak.objective.pinned.items() if irregular.get(name) == "kink"}


def rough_kink_stderr(problem: Problem) -> float:
    """About that of the median."""
    return float(problem.spread / np.sqrt(problem.n))


def trusted_problem(peak: Solution[Likelihood]) -> Problem:
    """The peak's problem, in the most compact form that gives the same intervals as the rows."""
    problem, kinks = peak.objective.problem, kinks_of(peak)
    if kinks and problem.summaries:
        # A kink's statistics describe the data only about the estimate.
        problem = Problem(problem.model, problem.sample, summarised=False)
    elif problem.evidence.coarse is None:
        return problem
    if problem.sample.rows is not None:
        return problem
    focus = problem.focus.places or tuple(kinks.values())
    for _ in range(MOST_REFINEMENTS):
        focused = problem.focused(focus) if focus else problem
        if (place := _blurred_place(Likelihood(focused, peak.objective.pinned), peak)) is None:
            return focused
        focus += (place,)
    return problem.on_rows()


def _probes(peak: Solution[Likelihood]) -> Iterator[tuple[Array, Family]]:
    """Members at the ends of the intervals, each with its step in the regular coordinates."""
    likelihood, top = peak.objective, peak
    cov = covariance(top.hessian)
    for step in END * cov / np.sqrt(np.abs(cov.diagonal()))[:, None]:
        yield from ((side * step, likelihood.member(top.point + side * step)) for side in (-1, 1))
    for name, value in kinks_of(peak).items():
        for place in value + rough_kink_stderr(likelihood.problem) * np.array(_KINK_PROBES):
            yield 0 * top.point, likelihood.programs.member(top.point, likelihood.held | {name: place})


def _blurred_place(likelihood: Likelihood, peak: Solution[Likelihood]) -> float | None:
    """Where the sketch is least accurate, if its error would show in an interval."""
    found = likelihood.problem.evidence
    if found.coarse is None:
        return None
    centre, slope, _ = likelihood.sketch_error(peak.point)

    def total(member: Family, terms: list[Term]) -> float:
        return sum(float(likelihood.log_probabilities(member, term) @ term.weights) for term in terms)

    for step, member in _probes(peak):
        error = (total(member, found.terms) - total(member, found.coarse)) / COARSE_ERROR_RATIO
        # Beyond the support the error is NaN, and no interval reaches there.
        if abs(error - centre - slope @ step) > END * UNSEEN_STDERRS:
            return max(_roughest(likelihood, peak.member, member, term) for term in found.terms)[1]
    return None


def _roughest(likelihood: Likelihood, first: Family, second: Family, term: Term) -> tuple[float, float]:
    """The largest error that a term's sketch makes in comparing two members, up to a factor, and where it makes it."""
    x, rows = np.unique(term.columns[0], return_index=True)
    if term.kind is Kind.BETWEEN or len(x) <= _ERROR_ORDER:
        return 0.0, float(x[0])
    differences = (likelihood.log_probabilities(second, term) - likelihood.log_probabilities(first, term))[rows]
    for order in range(1, _ERROR_ORDER + 1):
        differences = np.diff(differences) / (x[order:] - x[:-order])
    middle, widths = slice(_ERROR_ORDER // 2, -_ERROR_ORDER // 2), x[_ERROR_ORDER:] - x[:-_ERROR_ORDER]
    errors = np.nan_to_num(np.abs(differences * widths**_ERROR_ORDER * term.weights[rows][middle]), posinf=0.0)
    return float(errors.max()), float(x[middle][errors.argmax()])
