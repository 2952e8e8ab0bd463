"""Each observation predicted from all the others."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from estimand.numerics.types import Array
from estimand.results.result import Part, Result

_Z95 = float(special.ndtri(0.975))
# With less than this share of its precision left once the mean is estimated, a row has none but for rounding.
_LEAST_LEFT = 1e-9


def left_out_precisions(diagonal: Array, solved: Array, mean_cov: Array) -> tuple[Array, Array]:
    """From the diagonal of K^-1, and K^-1 times the mean's basis. With them come the rows that have any.

    The only row with some level of a factor cannot be predicted from the others.
    """
    precisions = diagonal - np.vecdot(solved @ mean_cov, solved)
    return precisions, np.flatnonzero(precisions > _LEAST_LEFT * diagonal)


@dataclass(frozen=True, repr=False)
class LeaveOneOut(Result):
    """Each observation predicted from all the others, with the kernel as fitted. `rows` are their positions."""

    rows: Array
    residuals: Array
    mean: Array
    variance: Array
    # Quantile residuals, where the predictions are not Normal.
    scores: Array | None = None

    @property
    def z(self) -> Array:
        """Standard Normal if the model is right."""
        return self.residuals / np.sqrt(self.variance) if self.scores is None else self.scores

    @property
    def rmse(self) -> float:
        return float(np.sqrt(np.mean(self.residuals**2)))

    @property
    def coverage(self) -> float:
        """The share of observations within their 95% bands."""
        return float(np.mean(np.abs(self.z) <= _Z95))

    def _parts(self) -> list[Part]:
        return [
            f"Leave-one-out: RMSE {self.rmse:.4g}; 95% bands cover {self.coverage:.1%};"
            f" mean squared z-score {np.mean(self.z**2):.3g} (1 if calibrated)."
        ]
