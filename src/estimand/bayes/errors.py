"""Why a posterior, or its evidence, does not exist."""

from estimand.errors import EstimationError, NoEstimateError

PROPER_OR_MORE = "give a proper prior, or more data"


class NoEvidenceError(NoEstimateError, ValueError):
    """An improper prior has no set height, so the data has no probability under it."""


def improper(why: str, remedy: str = PROPER_OR_MORE) -> NoEstimateError:
    return NoEstimateError(f"the posterior is improper: {why}; {remedy}")


def endless(remedy: str | None) -> EstimationError:
    """For mass that goes on as far as floats reach. There is a `remedy` if some prior is improper."""
    if remedy is None:
        return EstimationError("the posterior has mass beyond the range of floating-point numbers; use a tighter prior")
    return improper("its mass does not fall off as the parameters run to the ends of their ranges", remedy)
