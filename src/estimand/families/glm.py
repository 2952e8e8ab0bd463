"""What a family can declare so that its regressions take a quicker way than its density. Subclasses inherit none."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from estimand.numerics.types import Array, Value

# What a kernel is asked for: the loss and the score with the observed or the expected information, or the score alone.
# For the "loss", or for that and the score, which is the "gradient", it may give the rest after them.
Wanted = Literal["observed", "expected", "score", "loss", "gradient"]
# From the responses, what is wanted and any `known` parameter to a function of the linear predictor that gives it, or
# None if it would overflow.
FastKernel = Callable[..., Callable[[Value], Sequence[Array] | None]]


@dataclass(frozen=True, eq=False)
class GLMForm:
    """An exponential family, as a generalised linear model sees it.

    The formulas take the mean and the `known` parameter. Without them the response is a share of successes.
    """

    half_deviance: Callable[[Value, Value, Value], Value] | None = None  # of the response, the mean and `known`
    variance: Callable[[Value, Value], Value] | None = None
    # The link under which the observed information is the expected one.
    canonical: str | None = None
    # A parameter that the variance depends on, and not as a dispersion.
    known: str | None = None
    # Kernels that are written by hand, by link.
    fast: Mapping[str, FastKernel] = field(default_factory=dict)
    # Whether the deviance is a sum of squares.
    is_squares: bool = False
    # The mean half deviance as a function of 1 / dispersion, and its inverse, unless that is half the dispersion.
    mean_half_deviance: tuple[Callable[[Value], Value], Callable[[Value], Value]] | None = None
    # Whether the density's constant has no closed form, so that the best dispersion takes a search.
    has_series: bool = False
    # Another family that estimates the same coefficients, and whose likelihood is easier to climb.
    starts_as: type[Any] | None = None
    # The name of a family that allows more variance, for advice.
    wider: str | None = None


class Shortcut(NamedTuple):
    """A quicker log-likelihood for a regression with the log link, in the family's own spelling."""

    # From the rows' lower ends and any upper ones to two columns, or None if it does not suit those rows.
    columns: Callable[[Array, Array | None], tuple[Array, Array] | None]
    # From a member, the logarithm of its main parameter, and the two columns.
    formula: Callable[[Any, Value, Value, Value], Value]
    # Whether the other parameters may differ from row to row.
    others_may_vary: bool
