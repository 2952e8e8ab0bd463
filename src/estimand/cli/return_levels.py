"""The value that is passed once in so many rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from estimand.cli.records import is_posterior
from estimand.results.saved_fit import SavedFit


def _recordable(result: Any) -> tuple[float, float] | None:
    """The range that all the rows were truncated to."""
    if isinstance(result, SavedFit):
        return result.estimation.options.get("truncated")
    if (sample := getattr(result, "fitted_sample", None)) is not None:
        if not sample.source.has_row_windows:
            return sample.source.window
    elif is_posterior(result) and not result.has_covariates:
        from estimand.bayes.far_tails import truncated_weights

        if getattr(result, "terms", None) == []:
            raise ValueError("a saved posterior does not say how its rows were truncated; ask for --quantile instead")
        if not any(truncated_weights(result.model, getattr(result, "terms", []))):
            return None
    else:
        from estimand.methods.regression.response import FLOOR

        if FLOOR not in getattr(getattr(getattr(result, "fit", result), "inputs", None), "options", ()):
            return None
    raise ValueError(
        "--return-period needs the threshold of these truncated rows in the model, as in 'Truncated(Gumbel, low=4)'"
    )


def return_level(result: Any, dist: Any, rows: float, of_minima: bool) -> Callable[[Any], Any]:
    """Peaks over a threshold are counted among those that passed it, as they are in a picture of return periods."""
    if dist.circular:
        raise ValueError("values on a circle have no extremes, so --return-period does not apply")
    low, high = _recordable(result) or (-np.inf, np.inf)

    def level(dist: Any) -> Any:
        if low == -np.inf and high == np.inf:
            return dist.quantile(1 / rows) if of_minima else dist.isf(1 / rows)
        share = dist.probability(low, high) / rows
        return (
            dist.quantile(dist.cdf(np.nextafter(low, -np.inf)) + share)
            if of_minima
            else dist.isf(dist.sf(high) + share)
        )

    return level
