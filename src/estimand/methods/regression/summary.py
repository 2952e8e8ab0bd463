"""What a regression says of itself: its table, its other parameters and its notes."""

from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from estimand.methods.regression.solution import GLMSolution
from estimand.results.result import Measured, Table, count
from estimand.results.shown_level import end_headings, shown_level

if TYPE_CHECKING:
    from estimand.methods.regression.result import Regression

_LEAST_PVALUE = 1e-300
# Overdispersion is worth a note once it is beyond chance, and widens the errors by this much or more.
_OVERDISPERSED_PVALUE, _OVERDISPERSED = 1e-3, 1.1**2


def overdispersion(fit: "Regression") -> list[str]:
    form, family = fit.solution.model.form, fit.solution.model.form.family
    # The mean alone sets the variance of these, and one trial cannot vary more than it should.
    is_count = form.glm is not None and not (form.spread or form.known or form.has_levels)
    is_count = is_count and ((trials := fit.solution.response.trials) is None or trials.max() > 1)
    ratio = (is_count and fit.robust_kind is None and fit.dispersion) or 0.0
    if not (ratio > _OVERDISPERSED and special.chdtrc(fit._spare, ratio * fit._spare) < _OVERDISPERSED_PVALUE):
        return []
    other = f"family=es.{family.glm.wider}(), or " if family.glm.wider else ""
    return [
        f"The counts are overdispersed: their variance is {ratio:.3g} times a {family.__name__}'s, so the "
        f"standard errors are about {ratio**0.5:.2g} times too small. "
        f"Use {other}{fit._wider_errors} for wider ones."
    ]


def remarks(fit: "Regression") -> list[str]:
    solution, form, notes = fit.solution, fit.solution.model.form, []
    if edges := solution.model.form.edges * bool(solution.corners) or solution.pinned_edges:
        notes.append(f"The estimate of {' and '.join(edges)} is on an edge; at(...).estimate gives its interval.")
    notes += fit.redundancy_notes
    codings = (fit.inputs.formula and fit.inputs.formula.codings) or {}
    if alone := [name for name, coding in codings.items() if len(coding.levels) == 1]:
        notes.append(f"With only one level, these factors have no contrasts to estimate: {', '.join(alone)}.")
    if fit.levels is not None:
        notes.append(
            f"The probability is that of {fit.levels[1]!r}, against {fit.levels[0]!r}."
            if not form.is_softmax
            else f"Each level's coefficients are for its log odds against {fit.levels[0]!r}."
        )
    notes += [*fit.doubts, *solution.response.notes]
    if fit.robust_kind is not None:
        notes.append(f"The standard errors are robust ({fit.robust_kind}).")
    return notes


def overstated(fit: "Regression", table: Table) -> list[str]:
    """Wald's test can find an effect that the calibrated interval beside it does not."""
    rows = () if fit.has_prior else table.rows
    names = [
        name
        for name, _, _, low, high, *_ in rows
        if fit.pvalues[name] < 1 - shown_level() and low.value < 0 < high.value
    ]
    return [f"With so little data, trust the interval rather than the p-value of {', '.join(names)}."] * bool(names)


def coefficient_table(fit: "Regression", label: str, tests: bool) -> Table:
    rows, intervals = [], fit.confint(shown_level())
    for name, value in fit.coef.items():
        error, pvalue = fit.stderr[name], fit.pvalues[name]
        numbers = [Measured(number, error) for number in (value, error, *intervals[name])]
        shown = f"<{_LEAST_PVALUE:g}" if pvalue < _LEAST_PVALUE else float(f"{pvalue:.3g}")
        test = [Measured(value / error, 1.0), shown] if error else [None, None]
        rows.append([name, *numbers, *test * tests])
    headings = ["z" if fit.df == np.inf else "t", "p"] * tests
    return Table([label, "estimate", "stderr", *end_headings(), *headings], rows)


def others_in_words(fit: "Regression") -> list[str]:
    solution = fit.solution
    others = []
    for name, value in solution.params.items():
        if label := solution.model.labels.get(name):
            error, is_given = solution.params_stderr.get(name), name in (solution.on_edges or solution.model).held
            others.append(f"{label} {value:.6g}{' (given)' if is_given else f' (stderr {error:.3g})' if error else ''}")
    if isinstance(solution, GLMSolution):
        others.append(f"deviance {fit.deviance:.6g} on {count(max(fit._spare, 0))} degrees of freedom")
    return others
