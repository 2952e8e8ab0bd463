"""Fits to a coreset, for tables too long to keep and models that have no sufficient statistics."""

from typing import Any

import numpy as np

from estimand.data.coreset import LARGEST, Coreset
from estimand.data.matrix import Matrix, Names, with_names
from estimand.data.rows import Rows
from estimand.data.weights import FrequencyWeights
from estimand.errors import DataError, EstimationError
from estimand.families.base import Distribution
from estimand.families.mixture import JointMixture
from estimand.methods.fit import fit_model
from estimand.results.fit import FROM_SKETCH, Fit
from estimand.results.table_fit import rows_left_out

# A smaller rise in the variances is not worth another fit.
_NOTICEABLE = 1.02


def _fit(model: Distribution, coreset: Coreset, names: Names, **options: Any) -> Any:
    return fit_model(model, with_names(coreset.x.T, names), weights=FrequencyWeights(coreset.weights), **options)


def widening(coreset: Coreset, found: Fit[Any], names: Names) -> float:
    """The factor by which thinning has raised the variances. Thinning by half again adds at least as much."""
    start = found.dist if isinstance(found.dist, JointMixture) and not found.at_limit else None
    try:
        other = _fit(found.model, coreset.halved(), names, start=start).dist
    except EstimationError:
        return coreset.sampling_effect
    loss = (found.dist.logpdf(coreset.x.T) - other.logpdf(coreset.x.T)) @ coreset.weights
    factor = float(1 + 2 * loss / max(found.n_params, 1))
    return factor if factor > _NOTICEABLE else 1.0


def fit_coreset(model: Distribution, coreset: Coreset, names: Names, **options: Any) -> Any:
    """With standard errors that allow for any thinning."""
    found = _fit(model, coreset, names, **options)
    if coreset.thinned and (factor := widening(coreset, found, names)) > 1:
        found = _fit(model, coreset._replace(weights=coreset.weights / factor), names, **options)
        found.loglik *= factor
        found.notes.append(f"Standard errors are widened by a factor of {factor**0.5:.3g} to allow for the sketch.")
    found.trust_rows()
    return found


def fit_in_pieces(model: Distribution, matrix: Matrix) -> Any:
    """The fit to a coreset of a table that is not in memory. A second pass finds its log-likelihood."""

    def summarise(piece: Matrix) -> tuple[Coreset, float, int]:
        problem = f"a table this long takes finite values up to {LARGEST:g}"
        piece.fold(lambda block: piece.refuse(block, np.abs(block.columns) > LARGEST, problem), lambda *_: None)
        usable = np.flatnonzero(~np.isnan(piece.values).all(axis=1) & (piece.frequencies > 0))
        rows = Rows(piece.values.T, weights=piece.frequencies).take(usable)
        return (
            Coreset.of(rows),
            float(rows.frequencies.sum()),
            rows_left_out(piece, np.all) if len(rows) < len(piece) else 0,
        )

    coreset, n, missing = matrix.fold_pieces(summarise, lambda a, b: (a[0].merge(b[0]), a[1] + b[1], a[2] + b[2]))
    if not n:
        raise DataError("every row is missing or has no weight")
    found = fit_coreset(model, coreset, matrix.names)
    dist = found.dist

    def loglik(piece: Matrix) -> float:
        return np.nansum(dist.logpdf(piece.values) * piece.frequencies)

    found.n, found.n_missing, found.loglik = n, missing, float(matrix.fold_pieces(loglik, np.add))
    found.notes += [FROM_SKETCH] * coreset.thinned
    found.stands_for(matrix.weighting, matrix)
    return found
