"""Which solver factorises the covariance."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from estimand.methods.kriging.exact import Exact, refuse_unless_fits
from estimand.methods.kriging.model import CovarianceModel
from estimand.methods.kriging.sites import Sites
from estimand.methods.kriging.waves import has_waves, waves
from estimand.numerics.types import Array

if TYPE_CHECKING:
    from estimand.methods.kriging.state_space import StateSpace
    from estimand.methods.kriging.vecchia import Vecchia

    Solver = Exact | StateSpace | Vecchia

_MOST_EXACT_SITES = 4000
# Up to this many sites of one input, a dense solve costs less than loading the compiled filter.
_MOST_DENSE_TIMES = 1000
_NEIGHBOURS = 30
_MOST_NEIGHBOURS = 250
# The most states that are filtered. That leaves room for a search's trials, and for intervals.
_MOST_STATES = 160
# One run of the filter costs about what a dense solve does if there are so many sites for each state.
_SITES_PER_STATE = 12


class SolverChoice(NamedTuple):
    """The dense solver, unless it has `neighbours` or `is_filtered`."""

    neighbours: int | None = None
    is_filtered: bool = False
    most_states: int = _MOST_STATES

    @classmethod
    def of(cls, solver: "Solver") -> "SolverChoice":
        return cls(getattr(solver, "neighbours", None), solver.is_exact and not isinstance(solver, Exact))

    def is_outgrown(self, model: CovarianceModel, values: Array) -> bool:
        """A cycle may turn out to have too many harmonics to filter."""
        return self.is_filtered and waves(model, values, self.most_states) is None

    def at(self, model: CovarianceModel, sites: Sites, values: Array) -> "SolverChoice":
        """Once the kernel is roughly known."""
        return _for_any_kernel(len(sites.patch)) if self.is_outgrown(model, values) else self

    def solver(self, model: CovarianceModel, sites: Sites, values: Array, restricted: bool = False) -> "Solver":
        """Neighbours are those that are nearest at `values`."""
        if self.is_filtered:
            from estimand.methods.kriging.state_space import StateSpace  # loads Numba, like the next

            return StateSpace(model, sites.patch)
        if self.neighbours is None:
            return Exact(model, sites.patch, restricted)
        from estimand.methods.kriging.vecchia import Vecchia

        return Vecchia(model, sites.patch, sites.spreads, values, self.neighbours)


def _dense(count: int) -> SolverChoice:
    refuse_unless_fits(count, 3, f"an exact solve for {count:,} sites", 'use solver="vecchia", or leave solver out')
    return SolverChoice()


def _for_any_kernel(count: int) -> SolverChoice:
    return SolverChoice(_NEIGHBOURS) if count > _MOST_EXACT_SITES else _dense(count)


def _affordable_states(model: CovarianceModel, count: int) -> int:
    """The filter's cost is the square of its states, for each hole. Its rival's, per site, stops growing at Vecchia."""
    for_one_run = _MOST_STATES if count > _MOST_EXACT_SITES else count / _SITES_PER_STATE
    return min(int(for_one_run / max(len(model.free), 1) ** 0.5), _MOST_STATES)


def choose(solver: str, neighbours: int | None, model: CovarianceModel, count: int) -> SolverChoice:
    """From the user's options, for this many sites."""
    if solver not in ("auto", "exact", "state-space", "vecchia"):
        raise ValueError(f'solver must be "auto", "exact", "state-space" or "vecchia", not {solver!r}')
    if neighbours is not None:
        if solver not in ("auto", "vecchia"):
            raise ValueError(f"neighbours= belongs to Vecchia's approximation; the {solver} solver uses every site")
        if not (isinstance(neighbours, int | np.integer) and 1 <= neighbours <= _MOST_NEIGHBOURS):
            raise ValueError(f"neighbours must be a whole number from 1 to {_MOST_NEIGHBOURS}, not {neighbours!r}")
        return SolverChoice(int(neighbours))
    if solver == "state-space" and not has_waves(model):
        raise ValueError("the state-space solver is for one input, and for sums and products of Matern and Periodic")
    if solver == "state-space":
        return SolverChoice(is_filtered=True)
    if solver == "auto" and count > _MOST_DENSE_TIMES and has_waves(model):
        return SolverChoice(is_filtered=True, most_states=_affordable_states(model, count))
    if solver == "auto":
        return _for_any_kernel(count)
    return _dense(count) if solver == "exact" else SolverChoice(_NEIGHBOURS)
