"""What a fit with covariates gives its posterior: the log density, and what draws of its parameters say about rows."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, Protocol

import numpy as np

from estimand.data.censoring import Censoring
from estimand.engine.target import Target, Values
from estimand.model.stated import StatedPriors
from estimand.numerics.types import Array


class CheckedRows(Protocol):
    """The rows of the data, for checking a posterior against them."""

    # How many observations each row counts as.
    frequencies: Array
    # What was recorded, with both ends of a range, so that only posteriors of the same rows are compared.
    values: Array
    # The width of the range whose probability is each row's score. It is 0 for a density, and infinite for an atom.
    steps: Array

    @property
    def numbers(self) -> Array | None:
        """Their positions in the data, if that is known to have others too."""

    def row_logs(self, draws: Values, span: slice) -> Array:
        """The log-likelihood of one observation from each of some rows, with a row for each draw."""

    def replicated(self, draw: Values, rng: np.random.Generator) -> tuple[Any, Any, Any]:
        """For one draw: its distribution at each observation, their response, and a new one that is recorded alike."""


class NewPlaces(Protocol):
    """Some covariates."""

    def member(self, values: Values) -> Any:
        """The distribution there, for one value of each parameter."""

    def mean_summary(self, draws: Values, shares: Sequence[float]) -> Array:
        """The posterior mean of the response's mean at each, and then its quantiles."""

    def predictive(self, draws: Values) -> Any: ...


class PosteriorModel:
    """It needs the fitted rows only for its `target` and its `observations`."""

    fit: Any
    title: str
    notes: Sequence[str] = ()
    # Parameters whose default priors are for their values at the average row, and not at zero.
    indirect: Sequence[str] = ()
    # Values that the draws need for predictions, and that mean nothing to a user.
    hidden: Sequence[str] = ()
    # What a question may ask for beside the parameters.
    held: Mapping[str, float] = MappingProxyType({})
    censoring: Censoring | None = None

    def start(self, prior: Any, own: Any) -> Any:
        """The fit whose model has every parameter that these priors determine."""
        return self.fit

    def target(self, prior: Any, own: Any = None) -> tuple[Target, StatedPriors]:
        """`prior` adds to `own`, which is the `prior=` that the user's fit had."""
        raise NotImplementedError

    def improper(self, stated: StatedPriors) -> str | None:
        """Why the prior has no set height, if it has none."""
        return f"the prior is flat in {', '.join(stated.flat):.200}" if stated.flat else None

    def completed(self, draws: Values, rng: np.random.Generator) -> dict[str, Array]:
        """Draws of any parameters that the target has integrated out, given those of the others."""
        return {}

    def labels(self, name: str) -> Sequence[Any] | None:
        """Of a vector's entries."""
        return None

    def at(self, new: Any, **options: Any) -> NewPlaces:
        raise NotImplementedError

    def observations(self) -> CheckedRows:
        raise NotImplementedError
