"""`Online`: the fit of every row so far, from a summary of constant size."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from estimand.data.columns import is_number
from estimand.data.grouping import Grouping
from estimand.data.rows import Rows
from estimand.errors import DataError, EstimationError
from estimand.families.base import Distribution
from estimand.families.mixture import JointMixture
from estimand.inference.fit import as_model
from estimand.inference.result import Heading, Part, count
from estimand.inference.streams.buffer import Buffered
from estimand.inference.streams.memory import FORGOTTEN, Memory, State, memory_for, nothing
from estimand.numerics.types import Array, Seed

_OPTIONS = ("half_life", "sketch", "truncated", "resolution", "prior")
_ONLY = 0


class Online(Buffered):
    """Takes rows and forgets them. `fit()` gives at any time what `es.fit` would give on them all.

    Args:
        model: As for `fit`. Without one, the stream keeps a sketch for `select`.
        half_life: The number of later rows after which a row's weight has halved.
        sketch: True keeps the sketch where sufficient statistics would do, for `select`, `gof` and censored rows.
        truncated: `(low, high)`, outside which values could not have been recorded.
        resolution: The step that the values were rounded to.
        prior: As for `posterior`.
    """

    def __new__(cls, model: Any = None, **options: Any) -> Any:
        if not isinstance(model, JointMixture):
            return super().__new__(cls)
        from estimand.inference.streams.approximation import RobbinsMonro

        if unknown := [name for name, value in options.items() if name != "half_life" and value is not None]:
            raise TypeError(f"a stream of a mixture of vectors takes half_life, but not {', '.join(unknown)}")
        if (half_life := options.get("half_life")) is None:
            return RobbinsMonro(model)
        return RobbinsMonro(model, scale=-math.expm1(-_rate(half_life)), power=0, average=False)

    def __init__(
        self,
        model: Distribution | type[Distribution] | None = None,
        *,
        half_life: float | None = None,
        sketch: bool | None = None,
        truncated: Any = None,
        resolution: float | None = None,
        prior: Any = None,
    ) -> None:
        self.model = None if model is None else as_model(model)
        self._options = dict(zip(_OPTIONS, (half_life, sketch, truncated, resolution, prior), strict=True))
        self._decay = 0.0 if half_life is None else _rate(half_life)
        if self.model is not None and self._decay and any(p.irregular == "edge" for p in self.model._declared.values()):
            raise ValueError(f"an edge of {self.model!r} stays at the most extreme row, so it cannot have a half-life")
        if prior is not None:
            from estimand.inference.bayes.posterior import _placed

            _placed(as_model(self.model), prior)
        super().__init__(memory_for(self.model, sketch, truncated, resolution, prior is not None))
        self._states: dict[int, State] = {}
        self._without_key = 0
        # Labels for what has been fed in, for the caller to keep. They are merged and saved with the rest.
        self.sources: list[str] = []

    @property
    def _absorbing_checks(self) -> bool:
        return not self._decay

    def _added(self, state: State, rows: Rows) -> State:
        memory = self._memory
        if self._decay:
            # A row of weight w stands for w rows in succession.
            missing = memory.missing(rows)
            ticks = np.where(missing, 0.0, rows.frequencies)
            later = np.cumsum(ticks[::-1])[::-1]
            weights = np.expm1(-self._decay * ticks) / math.expm1(-self._decay) * np.exp(-self._decay * (later - ticks))
            state = memory.scaled(state, math.exp(-self._decay * later[0]))
            rows = replace(rows, weights=np.where(missing, np.nan, np.where(weights > FORGOTTEN, weights, 0.0)))
        return memory.merge(state, memory.summarise(rows))

    @np.errstate(all="ignore")
    def _absorb(self, rows: Rows, codes: Array | None) -> None:
        if codes is None:
            self._states = {_ONLY: self._added(self._states.get(_ONLY, nothing()), rows)}
            return
        grouping, states = Grouping(codes, len(rows)), dict(self._states)
        rows = rows.take(grouping.order)
        for index, code in enumerate(grouping.keys):
            if code >= 0:
                states[code] = self._added(states.get(code, nothing()), rows.take(grouping.span(index)))
        self._states, self._without_key = states, self._without_key + int(np.count_nonzero(codes < 0))

    def merge(self, other: "Online") -> Self:
        """Add the rows of another stream, which is left as it was. With a half-life, both are taken to end now."""
        if not isinstance(other, Online):
            raise TypeError(f"a stream merges with another, not with {type(other).__name__}; rows go to update")
        if self._decay != other._decay or self._options["prior"] != other._options["prior"]:
            raise ValueError("streams merge only if they have the same half_life and prior")
        if {self._keyed, other._keyed} >= {True, False}:
            raise ValueError("a stream with keys cannot merge with one that has none")
        memory = self._memory.agreed_with(other._memory)
        self._flush()
        other._flush()
        codes, states = dict(self._codes), dict(self._states)
        moved = {code: codes.setdefault(key, len(codes)) for key, code in other._codes.items()} or {_ONLY: _ONLY}
        with np.errstate(all="ignore"):
            for code, state in other._states.items():
                states[moved[code]] = memory.merge(states.get(moved[code], nothing()), state)
        self._key_names = self._key_names if self._codes else other._key_names
        self._memory, self._codes, self._states = memory, codes, states
        self._without_key += other._without_key
        self.sources = self.sources + other.sources
        self._set_keyed(other._keyed if self._keyed is None else self._keyed)
        return self

    @property
    def n(self) -> float:
        """The total weight of the rows so far, after any discounting."""
        self._flush()
        return sum(state["n"] for state in self._states.values())

    @property
    def n_missing(self) -> int:
        self._flush()
        return self._without_key + sum(state["missing"] for state in self._states.values())

    def _answer(self, ask: Callable[[Memory, State], Any], title: str, table: Callable[[int], Any]) -> Any:
        self._flush()
        if not self._keyed:
            return ask(self._memory, self._states.get(_ONLY, nothing()))
        from estimand.inference.groups.parts import one_by_one
        from estimand.inference.groups.result import Groups

        keys = list(self._codes)
        with suppress(TypeError):
            keys = sorted(keys)
        states = [self._states[self._codes[key]] for key in keys]
        result_of, columns = partial(_of_group, ask, self._memory, states), table(len(keys))
        columns["n"][:] = [state["n"] for state in states]
        if "n_missing" in columns:
            columns["n_missing"][:] = [state["missing"] for state in states]
        left = np.ones(len(keys), bool)
        for solved in self._memory.fit_together(states) if ask is _fit else ():
            columns.put_solved(solved)
            left[solved.which] = False
        errors = one_by_one(np.flatnonzero(left).tolist(), result_of, columns.put_result)
        names = self._key_names
        if len(names) > 1 and not all(type(key) is tuple and len(key) == len(names) for key in keys):
            names = ["group"]
        labels: Mapping[Hashable, Any] = dict(zip(names, zip(*keys, strict=True) if names[1:] else [keys], strict=True))
        return Groups(title, keys, labels, columns.finished(), errors, result_of, self._without_key)

    def fit(self) -> Any:
        """The fit of the rows so far, or of each group's."""
        from estimand.inference.groups.tables import FitTable

        model = self._require_model()
        return self._answer(_fit, f"{type(model).__name__}, fitted to", partial(FitTable, model))

    def posterior(self, prior: Any = None) -> Any:
        """The posterior given the rows so far, or each group's. `prior` takes the place of the stream's own."""
        from estimand.inference.groups.tables import PosteriorTable

        title = f"The posterior of {type(self._require_model()).__name__} in"
        return self._answer(
            partial(_posterior, self._options["prior"] if prior is None else prior), title, PosteriorTable
        )

    def select(self, candidates: Iterable[Any] | None = None, criterion: str = "bic", *, seed: Seed = 0) -> Any:
        """Rank families on the sketch, as `es.select` would on the rows."""
        from estimand.inference.groups.tables import RankingTable

        if not getattr(self._memory, "sketched", False):
            raise ValueError(
                "ranking needs the sketch of one column; make the stream with sketch=True, or with no model"
            )
        if criterion == "cv":
            raise ValueError('a stream has no rows to hold out; rank by "bic", "aic" or "aicc"')
        candidates = list(candidates) if isinstance(candidates, Iterable) else candidates
        ask = partial(_select, candidates, criterion, seed)
        return self._answer(ask, "The best model of", partial(RankingTable, criterion))

    def _require_model(self) -> Distribution:
        if self.model is None:
            raise ValueError("this stream has no model; use select(), or make it with one")
        return self.model

    def state(self) -> dict[str, Any]:
        """All that the stream knows: its model and options, and numbers and arrays. `from_state` resumes from it."""
        self._flush()
        return {
            "model": self.model,
            "options": dict(self._options),
            "columns": self._memory.columns,
            "keys": list(self._codes) if self._keyed else None,
            "key_names": list(self._key_names),
            "sources": list(self.sources),
            "without_key": self._without_key,
            "states": [deepcopy(self._states[code]) for code in range(len(self._states))],
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Online":
        stream = cls(state["model"], **state["options"])
        stream._memory = stream._memory.with_columns(state["columns"])
        stream._codes = {key: code for code, key in enumerate(state["keys"] or ())}
        stream._key_names, stream._without_key = list(state["key_names"]), state["without_key"]
        stream.sources = list(state["sources"])
        stream._states = dict(enumerate(deepcopy(state["states"])))
        stream._set_keyed(True if state["keys"] is not None else False if state["states"] else None)
        return stream

    def __reduce__(self) -> tuple[Any, ...]:
        return Online.from_state, (self.state(),)

    def _parts(self) -> list[Part]:
        groups = f" in {count(len(self._codes))} groups" if self._keyed else ""
        title = f"A stream of {count(self.n)} observations{groups}"
        if self.model is None or self._keyed or not self.n:
            return [Heading(title + (f", for {self.model!r}" if self.model else ""))]
        try:
            return [Heading(f"{title}: {self.fit().dist:.6g}")]
        except (DataError, EstimationError) as error:
            return [Heading(title), f"{error}."]


def _rate(half_life: Any) -> float:
    if not (is_number(half_life) and 0 < half_life < math.inf):
        raise ValueError(f"half_life is a positive number of rows, not {half_life!r}")
    return math.log(2) / half_life


def _of_group(ask: Callable[[Memory, State], Any], memory: Memory, states: list[State], index: int) -> Any:
    return ask(memory, states[index])


def _require_rows(state: State) -> None:
    if not state["n"]:
        raise DataError("every row so far is missing" if state["missing"] else "the stream has had no rows yet")


def _fit(memory: Memory, state: State) -> Any:
    _require_rows(state)
    found = memory.fit(state)
    found.n, found.n_missing = state["n"], state["missing"]
    if memory.is_approximate(state):
        found.notes.append("The fit is from a sketch of the stream, so it is close to that of the rows but not equal.")
    return found


def _posterior(prior: Any, memory: Memory, state: State) -> Any:
    from estimand.inference.bayes.posterior import posterior

    found = memory.posterior(state, prior) if state["n"] else posterior(memory.model, [], prior=prior)
    found.n, found.n_missing = state["n"], state["missing"]
    return found


def _select(candidates: Any, criterion: str, seed: Seed, memory: Memory, state: State) -> Any:
    from estimand.inference.select import select

    _require_rows(state)
    ranking = select(memory.arguments(state)[0], candidates, criterion, seed=seed)
    for found in ranking.fits:
        found.n_missing = state["missing"]
    return ranking
