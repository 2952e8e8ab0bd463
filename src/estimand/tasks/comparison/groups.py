"""Whether groups differ, in which parameters, and by how much. It chooses among the library's tests."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from estimand.data.censored import Censored
from estimand.data.columns import has_labels, is_missing
from estimand.data.grouping import Grouping
from estimand.data.weights import is_sampled, values_of
from estimand.errors import EstimationError
from estimand.families.binomial import BetaBinomial, Binomial
from estimand.families.categorical import Categorical
from estimand.families.empirical import Empirical
from estimand.families.multivariate.columns import is_by_column
from estimand.families.multivariate.normal import MultivariateNormal
from estimand.families.normal import Normal
from estimand.methods.fit import fit_model
from estimand.model.holes import is_parametric
from estimand.numerics.types import Array
from estimand.results.nested import chi_square_test
from estimand.results.result import Test, count
from estimand.results.univariate import by_row
from estimand.tasks.comparison.lr_test import lr_test
from estimand.tasks.groups.comparison import SIGNIFICANCE
from estimand.tasks.groups.fit import fit_each
from estimand.tasks.groups.parts import Split

# Up to so many rows, permutations take about a second. They make a test hold its level whatever the family.
_MOST_PERMUTED = 5000
# A family is checked on so many of the largest groups, each by so many simulations. It is doubted readily, since a
# needless doubt costs only a little power.
_MOST_CHECKED, _CHECK_REPLICATES, _DOUBT = 5, 199, 0.1
# Normal scores have a variance near 1, and one this small is rounding.
_NO_SPREAD = 1e-10
# How a test says that the data does not allow it.
REFUSALS = (ValueError, EstimationError)


class GroupedRows(NamedTuple):
    """The rows that have a key and a value. `keys` has each row's `group` and `stratum`, as numbers."""

    data: Any
    options: dict[str, Any]
    model: Any
    keys: dict[str, Array]

    @classmethod
    def of(
        cls, data: Any, by: Mapping[Any, Any], options: dict[str, Any], model: Any, strata: list[Any]
    ) -> "GroupedRows":
        values = data.lower if isinstance(data, Censored) else data
        length = len(next(iter(by.values())))
        others = {name: keys for name, keys in by.items() if name not in strata}
        groups = Grouping(others, length).codes
        layers = Grouping({name: by[name] for name in strata}, length).codes if strata else np.zeros(length, int)
        is_kept = (groups >= 0) & (layers >= 0)
        is_kept &= np.asarray(values_of(options.get("weights", 1.0))) > 0
        if isinstance(values, np.ndarray):
            is_kept &= ~(np.array(list(map(is_missing, values))) if values.dtype == object else np.isnan(values))
        split = Split(data, np.where(is_kept, 0.0, np.nan), options, is_by_column(model))
        kept, own = split.in_group(lambda rows, **own: (rows, own), 0)
        return cls(kept, own, model and split.model(model, 0), {"group": groups[is_kept], "stratum": layers[is_kept]})

    @property
    def has_strata(self) -> bool:
        return bool(np.ptp(self.keys["stratum"]))

    @property
    def counts(self) -> Array:
        return np.broadcast_to(values_of(self.options.get("weights", 1.0)), len(self.keys["group"]))

    @property
    def is_plain(self) -> bool:
        """Whether the rows are exact values, or a tally of them."""
        is_tally = not (is_sampled(self.options.get("weights")) or np.any(self.counts % 1))
        return is_tally and not isinstance(self.data, Censored) and self.options.keys() <= {"resolution", "weights"}

    @property
    def can_be_permuted(self) -> bool:
        return self.is_plain and self.counts.sum() <= _MOST_PERMUTED

    def fitted(self, model: Any, by: Any) -> Any:
        return fit_each(model, self.data, by, self.options, False)


def _likelihood_ratio(rows: GroupedRows, model: Any, name: str) -> Test:
    together = (
        rows.fitted(model, rows.keys["stratum"]) if rows.has_strata else fit_model(model, rows.data, **rows.options)
    )
    is_permuted = rows.can_be_permuted and not isinstance(model, Categorical)
    test = lr_test(together, rows.fitted(model, rows.keys), method="simulated" if is_permuted else None)
    return replace(test, name=name)


def _of_ranks(rows: GroupedRows) -> Test:
    """Ranks become Normal scores, whose means and spreads are compared. The log-rank test is weak on spreads."""
    places = np.unique(rows.data, return_inverse=True)[1]
    ties, name = np.bincount(places, rows.counts), "Rank test of level and spread"
    scores = special.ndtri((np.cumsum(ties) - (ties - 1) / 2) / (ties.sum() + 1))[places]
    if not rows.can_be_permuted:
        return replace(_of_moments(np.c_[scores, scores**2], rows), name=name)
    weights = {name: own for name, own in rows.options.items() if name == "weights"}
    return _likelihood_ratio(rows._replace(data=scores, options=weights), Normal(), name)


def _of_moments(scores: Array, rows: GroupedRows) -> Test:
    """The groups' mean scores, against the covariance that permutations would give them. So ties do no harm."""
    statistic, df = 0.0, 0
    for stratum in np.unique(rows.keys["stratum"]):
        inside = rows.keys["stratum"] == stratum
        counts, groups = rows.counts[inside], np.unique(rows.keys["group"][inside], return_inverse=True)[1]
        centred = scores[inside] - np.average(scores[inside], 0, counts)
        spreads, axes = np.linalg.eigh(centred.T * counts @ centred / counts.sum())
        for spread, axis in zip(spreads, axes.T, strict=True):
            if spread > _NO_SPREAD:
                statistic += (
                    np.sum(np.bincount(groups, counts * (centred @ axis)) ** 2 / np.bincount(groups, counts)) / spread
                )
                df += int(groups.max())
    if not df:
        raise ValueError("no stratum has two groups and two values")
    return chi_square_test(float(statistic), df)


def _under_family(rows: GroupedRows, model: Any) -> Test:
    """Without permutations a wrong family makes groups seem to differ, so it must fit them for that to stand."""
    name = type(model).__name__
    test = _likelihood_ratio(rows, model, f"Likelihood ratio under {name}")
    if test.pvalue >= SIGNIFICANCE or (rows.can_be_permuted and not by_row(model)):
        return test
    largest = sorted(rows.fitted(model, rows.keys).values(), key=lambda fit: -fit.n)[:_MOST_CHECKED]
    logs = [np.log(fit.gof(replicates=_CHECK_REPLICATES).pvalue) for fit in largest]
    if special.chdtrc(2 * len(logs), -2 * sum(logs)) < _DOUBT:  # Fisher's combination
        raise ValueError(f"the {name} does not fit them, and a test under it would be misled")
    return test


def _logrank(rows: GroupedRows) -> Test:
    options = {name: value for name, value in rows.options.items() if name != "resolution"}
    curves = rows._replace(options=options).fitted(Empirical(), rows.keys)
    return curves.logrank(strata="stratum" if rows.has_strata else None)


def _is_regular(model: Any) -> bool:
    return is_parametric(model) and bool(model.holes) and not any(own.irregular for own in model.declared.values())


def _is_quick(model: Any) -> bool:
    """Whether a thousand refits are. Some families need several starts, and a mass at zero may need a series."""
    return _is_regular(model) and not (model.multimodal or model.has_mass_at_zero)


def _tests(rows: GroupedRows) -> Iterator[Callable[[], Test]]:
    """In order of preference: under the model that was named, and then without one."""
    model = rows.model
    if isinstance(rows.data, dict):
        if rows.can_be_permuted or isinstance(model, MultivariateNormal):
            yield partial(_likelihood_ratio, rows, MultivariateNormal(), "Likelihood ratio of means and covariances")
    elif isinstance(model, Categorical) or (isinstance(rows.data, np.ndarray) and has_labels(rows.data)):
        yield partial(_likelihood_ratio, rows, Categorical(), "Test of equal shares")
    else:
        # Ranks would ignore what is given row by row, such as each count's trials.
        is_needed = is_parametric(model) and by_row(model)
        if is_needed or (_is_quick(model) and (rows.can_be_permuted or not rows.is_plain)):
            yield partial(_under_family, rows, model)
        if is_needed:
            if isinstance(model, Binomial):  # lots often vary more than it allows
                yield partial(_under_family, rows, BetaBinomial(n=model.n))
            return
        if rows.is_plain and not isinstance(model, Empirical):
            yield partial(_of_ranks, rows)
        yield partial(_logrank, rows)


def one_distribution(rows: GroupedRows) -> Test:
    """That they have one distribution in each stratum, by the first test that the data allows."""
    refusal: Exception = ValueError(f"several columns need up to {count(_MOST_PERMUTED)} plain rows")
    for test in _tests(rows):
        try:
            return test()
        except REFUSALS as error:
            refusal = error
    raise refusal


def shared_parameters(rows: GroupedRows) -> dict[str, Callable[[], Test]]:
    """For each parameter, the test that the groups share it, while the others are each group's own."""
    if not _is_regular(rows.model) or len(rows.model.holes) < 2 or by_row(rows.model):
        return {}
    return {name: partial(_shared, rows, name) for name in rows.model.with_main().holes}


def _shared(rows: GroupedRows, shared: str) -> Test:
    from estimand.tasks.calls.regress import regress

    model, data = rows.model.with_main(), rows.data
    formulas = dict.fromkeys(model.holes, "~ C(cell)") | {shared: "~ C(stratum)" if rows.has_strata else "~ 1"}
    table = {"cell": Grouping(rows.keys, len(data)).codes, "stratum": rows.keys["stratum"]}
    is_censored = isinstance(data, Censored)
    table |= {"lower": data.lower, "upper": data.upper} if is_censored else {"y": data}
    formula = f"{'Censored(lower, upper)' if is_censored else 'y'} {formulas.pop(model.main_parameter())}"
    restricted = regress(formula, table, rows.model.replace(**formulas), **rows.options)
    return lr_test(restricted, rows.fitted(rows.model, rows.keys))
