"""`select` for data with several columns."""

import functools
from typing import Any

import numpy as np

from estimand.data.matrix import Matrix, column_label
from estimand.data.reading import read_matrix
from estimand.data.tallies import SUM_TOLERANCE
from estimand.data.tied_columns import as_rounded, constant_columns
from estimand.errors import DataError, EstimationError, NoEstimateError
from estimand.families.base import Distribution
from estimand.families.binomial import Bernoulli
from estimand.families.density.base import Nonparametric
from estimand.families.mixture import BaseMixture, Mixture
from estimand.families.multivariate.base import Multivariate
from estimand.families.multivariate.compositions import Dirichlet, DirichletMultinomial, Multinomial
from estimand.families.multivariate.normal import STRUCTURES, MultivariateNormal
from estimand.families.multivariate.student import MultivariateT
from estimand.methods.fit import fit_model
from estimand.methods.mixture.joint.structures import MOST_ROTATED, likely_mixtures, most_components
from estimand.methods.mixture.rounded import can_round, honouring_steps, ready_for, rounded_if_needed, rounded_losers
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array, Seed
from estimand.progress import progress
from estimand.results.crossval import held_out_deviance
from estimand.results.ranking import Entry, Ranking
from estimand.results.table_rows import measure_of
from estimand.results.verdict import PLAUSIBLE
from estimand.tasks.selection.candidates import by_name, name_of
from estimand.tasks.selection.contest import NOT_CLEARLY
from estimand.tasks.selection.fit import fit_choosing_margins

_ROWS_PER_PARAMETER = 6
_LOOKED_AT = 10_000
_OTHERS, _TOO_FEW = "other mixtures of Normals", "there are too few rows for a mixture"


def _default_candidates(matrix: Matrix) -> tuple[list[Distribution] | None, dict[str, str]]:
    """The models that suit the kind of rows, or None for measurements; and the reasons for leaving out the others."""
    some = matrix.drawn(_LOOKED_AT, own_rng()).values.astype(float)
    seen, totals, width = some[~np.isnan(some)], some[~np.isnan(some).any(axis=1)].sum(axis=1), matrix.width
    are_counts = np.all((seen >= 0) & (seen == np.rint(seen)))
    single: list[Distribution]
    part: Distribution
    if are_counts and len(totals) > 1 and np.ptp(totals) == 0:
        single, part, size = [Multinomial(), DirichletMultinomial()], Multinomial(), width
        skipped = {"other families": "are not for counts with one total"}
    elif are_counts and seen.max(initial=0) == 1:
        single, part, size = [Mixture(Bernoulli(), k=1)], Bernoulli(), width + 1
        skipped = {"other families": "are not for zeros and ones"}
    elif len(totals) and np.all(seen >= 0) and np.all(np.abs(totals - 1) <= SUM_TOLERANCE):
        single, part, size = [Dirichlet()], Dirichlet(), width + 1
        skipped = {"other families": "are not for shares of a whole"}
    else:
        why = "takes each row's total as given; name it in candidates" if are_counts else "is for counts"
        skipped = {"Dirichlet": "is for shares of a whole", "Multinomial": why, "DirichletMultinomial": why}
        return None, skipped
    mixtures = {k: Mixture(part, k=k) for k in (2, 3)}
    for k in [k for k in mixtures if matrix.total_weight < _ROWS_PER_PARAMETER * k * size]:
        skipped[name_of(mixtures.pop(k))] = _TOO_FEW
    return [*single, *mixtures.values()], skipped


def _for_measurements(matrix: Matrix, seed: Seed) -> tuple[dict[Distribution, Any], dict[str, str], list[str]]:
    """The models, each with its fit if the search has made it; the reasons for leaving out others; and any warnings."""
    normals = [MultivariateNormal(covariance=form) for form in STRUCTURES]
    most = most_components(matrix)
    skipped = {_OTHERS: f"none of up to {most} components came near" if most > 1 else _TOO_FEW}
    if matrix.width > MOST_ROTATED:
        skipped["mixtures that tie only one of shape and orientation"] = "take too long with so many columns; name them"
    models: dict[Distribution, Any] = dict.fromkeys([*normals, MultivariateT()])
    notes = []
    try:
        if len(matrix) > matrix.width and not matrix.has_gaps:
            # Its error names a column that the others determine. Diagonal components would only string out along that.
            fit_model(MultivariateNormal(), matrix)
        models |= {fit.model: fit for fit in likely_mixtures(matrix, seed)}
    except (DataError, EstimationError) as error:
        skipped[_OTHERS] = str(error)
        notes.append(f"Clusters were not sought: {error}.")
    return models, skipped, notes


def _is_called_for(mixture: Any, simple_bic: float) -> bool:
    """The best of many mixtures gains by chance, which only BIC allows for, and on few rows not even that."""
    return mixture.bic < simple_bic - PLAUSIBLE * (mixture.n < _ROWS_PER_PARAMETER * mixture.n_params)


def _check_candidates(models: list[Distribution], criterion: str) -> None:
    for model in models:
        if isinstance(model, Nonparametric) and criterion != "cv":
            raise ValueError(f'{type(model).__name__} has no count of parameters to penalise; use criterion="cv"')
        if not isinstance(model, Multivariate | BaseMixture | Nonparametric):
            raise DataError(f"{name_of(model)} is for one column, but the data has several; pick one")
    if len(measures := sorted(set(map(measure_of, models)))) > 1:
        raise ValueError(f"some candidates give {measures[0]} and others {measures[1]}, which cannot be compared")


def select_table(
    data: Any, models: list[Distribution] | None, criterion: str, weights: Any, folds: int, seed: Seed
) -> Ranking:
    matrix = read_matrix(data, weights)
    models, skipped = _default_candidates(matrix) if models is None else (models, {})
    fitted: dict[Distribution, Any] = {}
    notes: list[str] = []
    if models is None:
        if 0 < np.count_nonzero(is_constant := constant_columns(matrix)) < matrix.width:
            return _without_constants(matrix, is_constant, criterion, folds, seed)
        matrix = as_rounded(matrix.kept(), only_if_coarse=True)
        fitted, others, notes = _for_measurements(matrix, seed)
        models, skipped = list(fitted), others | skipped
    else:
        matrix = ready_for(models, matrix)
    _check_candidates(models, criterion)
    rank = functools.partial(_ranked, models, fitted, skipped, criterion, folds, seed)
    has_mixtures = any(isinstance(model, BaseMixture) and can_round(model) for model in models)
    ranking = rounded_if_needed(rank, matrix, lambda found: [found.best]) if has_mixtures else rank(matrix)
    ranking.best.notes.extend(notes)
    return ranking


def _without_constants(matrix: Matrix, is_constant: Array, criterion: str, folds: int, seed: Seed) -> Ranking:
    """They tell nothing, but would rule out the t and have a part in each component's volume and shape."""
    varying = matrix.with_columns(np.flatnonzero(~is_constant).tolist())
    ranking = select_table(varying, None, criterion, None, folds, seed)
    first, *others = np.flatnonzero(is_constant).tolist()
    which = column_label(matrix.names, first) + f" and {len(others)} more" * bool(others)
    for fit in ranking.fits:
        fit.notes.append(f"Left out as constant: {which}.")
    return ranking


def _ranked(
    models: list[Distribution],
    fitted: dict[Distribution, Any],
    skipped: dict[str, str],
    criterion: str,
    folds: int,
    seed: Seed,
    matrix: Matrix,
) -> Ranking:
    """`fitted` has the fits that the default search made. They serve unless the table has been rounded since."""
    entries, errors = [], {}
    with progress(len(models), "fitting") as advance:
        for name, model in by_name(models).items():

            def fit_one(rows: Matrix, model: Distribution = model) -> Any:
                if isinstance(model, Nonparametric):
                    return fit_model(model, rows.values, weights=rows.given_weights)
                return fit_choosing_margins(honouring_steps(model, rows), rows)

            try:
                if (found := fitted.get(model)) is None or (matrix.steps is not None and not found.is_rounded):
                    found = fit_one(matrix)
                if found.dist.dim != matrix.width:
                    raise DataError("it is of only some of the columns")
                score = (
                    held_out_deviance(fit_one, matrix, folds, seed) if criterion == "cv" else getattr(found, criterion)
                )
                entries.append(Entry(name, found, score))
            except (DataError, EstimationError) as error:
                errors[name] = error
            advance(1)
    if not entries:
        kind = DataError if all(isinstance(error, DataError) for error in errors.values()) else NoEstimateError
        raise kind(f"none of the candidates could be fitted: {next(iter(errors.values()))}")
    skipped = {name: str(error) for name, error in errors.items()} | skipped
    most = max(entry.fit.n for entry in entries)
    simple = min((own.fit.bic for own in entries if fitted and not fitted.get(own.fit.model)), default=np.inf)
    for name, found, _ in entries:
        if found.n < most * (1 - 1e-12):
            skipped[name] = "it leaves out rows with missing entries, which other candidates use"
        elif fitted.get(found.model) and not _is_called_for(found, simple):
            skipped[name] = f"it {NOT_CLEARLY}"
        elif found.at_limit and any(
            not e.fit.at_limit and np.isclose(e.fit.loglik, found.loglik, 1e-9) for e in entries
        ):
            skipped[name] = f"its best fit is that of another candidate. {found.notes[0]}".rstrip(".")
    entries = [entry for entry in entries if entry.name not in skipped]
    skipped |= rounded_losers({own.name: own.fit for own in entries}, Ranking(entries, skipped, criterion).best)
    return Ranking([entry for entry in entries if entry.name not in skipped], skipped, criterion, None, seed)
